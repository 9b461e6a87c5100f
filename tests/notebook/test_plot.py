import dask.array
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import sciduck_nb
from sciduck_nb.display import plot


def test_a_series_is_a_line_in_order_with_units(weather):
    ax = weather.sql("SELECT avg(air) AS air, time FROM ds GROUP BY time").plot()
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), weather.time)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), weather.air.mean(["lat", "lon"]), rtol=1e-6)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time", "air [K]")


@pytest.mark.parametrize("columns", ["time, lat, lon, sst", "lon, lat, sst, time"])
def test_two_dimensions_are_a_map_with_north_up(weather, columns):
    ax = weather.sql(f"SELECT {columns} FROM ds WHERE time = '2000-03-01'").plot()
    pixels = ax.collections[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(pixels, weather.sst.isel(time=2).sortby("lat"))
    assert (ax.get_ylabel(), ax.get_title()) == ("lat [degrees_north]", "time = 2000-03-01")
    assert not ax.yaxis_inverted()


def test_anomalies_are_centred_on_zero(weather):
    mesh = weather.sql("SELECT lat, lon, avg(air) - 285 FROM ds GROUP BY ALL").plot().collections[0]
    assert mesh.norm.vmin == -mesh.norm.vmax


def test_categories_are_bars_in_the_order_given(con):
    ax = con.sql("FROM (VALUES ('$b_$', 2), ('a', 5), (NULL, 1)) t(kind, n)").plot()
    assert [bar.get_width() for bar in ax.patches] == [2, 5, 1]
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$b_\$", "a", "NULL"]
    ax.figure.canvas.draw()


def test_a_few_groups_are_a_line_each(weather):
    ax = weather.sql("SELECT year(time) AS year, month(time) AS month, avg(air) FROM ds GROUP BY ALL").plot()
    assert [line.get_label() for line in ax.lines] == ["2000", "2001"] and ax.get_xlabel() == "month"


def test_different_units_get_their_own_panels(weather):
    ax = weather.sql("SELECT lat, min(air) AS low, max(air) AS high, count(*) AS n FROM ds GROUP BY lat").plot()
    assert [(len(panel.lines), panel.get_ylabel()) for panel in ax.figure.axes] == [(2, "K"), (1, "n")]


def test_unordered_points_are_a_scatter_coloured_by_category(con):
    ax = con.sql("SELECT sin(i) AS a, cos(i) AS b, i % 2 = 0 AS even FROM range(50) t(i)").plot()
    assert [len(dots.get_offsets()) for dots in ax.collections] == [25, 25] and not ax.lines


def test_one_column_is_a_histogram(weather):
    assert sum(bar.get_height() for bar in weather.sql("SELECT sst FROM ds").plot().patches) == weather.sst.count()


def test_a_model_calendar_is_drawn_in_years():
    days = xr.date_range("2000-01-01", periods=3, freq="180D", calendar="360_day", use_cftime=True)
    ax = xr.Dataset({"v": ("time", [1, 2, 3])}, {"time": days}).sql("FROM ds").plot()
    assert list(ax.lines[0].get_xdata()) == [2000, 2000.5, 2001]


def test_options_override_the_choice(weather):
    _, ax = plt.subplots()
    result = weather.sql("FROM ds")
    assert result.plot(kind="scatter", x="air", y="sst", color="lat", ax=ax, title="Sea", alpha=0.5) is ax
    assert (ax.get_title(), ax.get_xlabel(), ax.collections[0].get_alpha()) == ("Sea", "air [K]", 0.5)


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("FROM ds", {}, "vary along time, lat, lon"),
        ("FROM ds WHERE lat > 99", {}, "no rows"),
        ("SELECT 'a', 'b'", {}, "no column of numbers"),
        ("SELECT [1]", {}, "nested"),
        ("FROM ds", {"x": "lta"}, "Did you mean lat"),
        ("FROM ds", {"kind": "pie"}, "Choose from: line"),
        ("FROM ds", {"kind": "image", "x": "lon", "y": "lat"}, "do not identify rows"),
        ("SELECT i::VARCHAR, i FROM range(500) t(i)", {}, "too many for bars"),
    ],
)
def test_what_cannot_be_drawn_says_why(weather, query, options, message):
    with pytest.raises(sciduck_nb.ResultShapeError, match=message):
        weather.sql(query).plot(**options)
    assert not plt.get_fignums()


def test_a_huge_result_is_refused_early(monkeypatch):
    monkeypatch.setattr(plot, "MOST_ROWS", 1000)
    result = xr.Dataset({"v": ("i", dask.array.ones(10**10, chunks=10**6))}).sql("SELECT v FROM ds")
    with pytest.raises(sciduck_nb.ResultShapeError, match="too many to draw"):
        result.plot()
    assert result.stats.chunks_read < 100


def test_bytes_label_bars_with_escapes(con):
    axes = con.sql(r"SELECT '\xFF'::BLOB AS k, 1 AS v").plot()
    assert r"\xff" in [label.get_text() for label in (*axes.get_xticklabels(), *axes.get_yticklabels())]
