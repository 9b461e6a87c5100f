"""Datasets shaped as archives and xarray's own operations leave them, taken out each way."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sciduck_nb import Error

NOLEAP = xr.date_range("2003-12-01", periods=4, freq="60D", calendar="noleap", use_cftime=True)


@pytest.mark.parametrize(
    "labels",
    [pd.to_timedelta([36, 0, 24], "h"), pd.CategoricalIndex(["low", "high", "mid"], ["low", "mid", "high"])],
    ids=["lead times", "categories"],
)
def test_an_axis_keeps_its_order(labels, tmp_path):
    ds = pd.DataFrame({"v": [1.0, 2.0, 3.0]}, labels.rename("k")).to_xarray()
    for query in ("FROM ds", "SELECT k, max(v) AS v FROM ds GROUP BY k"):
        assert ds.sql(query).to_xarray().v.values.tolist() == [1, 2, 3]
        ds.sql(query).to_zarr(tmp_path / "k.zarr", overwrite=True)
        assert xr.open_zarr(tmp_path / "k.zarr").v.values.tolist() == [1, 2, 3]


def test_bins_sort_by_their_edges():
    binned = xr.DataArray([1.0, 2.0, 3.0], {"x": [1, 7, 15]}, name="v").groupby_bins("x", [0, 5, 10, 20]).mean()
    assert binned.sql("FROM ds ORDER BY x_bins").fetchall() == [("(0, 5]", 1), ("(5, 10]", 2), ("(10, 20]", 3)]
    assert binned.sql("SELECT v FROM ds WHERE x_bins = '(5, 10]'").fetchall() == [(2,)]


def test_categories_of_durations_are_intervals():
    ds = pd.DataFrame({"lag": pd.Categorical(pd.to_timedelta([1, None, 30], "h"))}).to_xarray()
    assert ds.sql("SELECT max(lag), count(lag) FROM ds").fetchall() == [(datetime.timedelta(hours=30), 2)]
    np.testing.assert_array_equal(ds.sql("FROM ds").to_xarray().lag, np.array([1, "NaT", 30], "m8[h]"))


def test_stacked_levels_keep_their_types():
    instants = pd.to_datetime([1, 2])
    days = [datetime.date(2000, 1, 1)]
    grid = xr.DataArray(np.zeros((2, 2, 2, 1)), {"a": NOLEAP[:2], "b": NOLEAP[2:], "c": instants, "d": days})
    grid.a.encoding["units"] = "days since 2000-01-01"
    query = "SELECT max(a), max(b), count(DISTINCT c), max(d) FROM ds"
    assert grid.stack(s=[...]).sql(query).fetchall() == [(NOLEAP[1], NOLEAP[3], 2, days[0])]


def test_model_dates_are_known_when_the_first_is_masked_or_none_is_selected():
    ds = xr.Dataset({"v": (("time", "x"), [[np.nan, 1.0], [np.nan, 2.0]])}, {"time": NOLEAP[:2]})
    peak = ds.v.idxmax("time").chunk()
    assert peak.sql("SELECT time FROM ds ORDER BY x").fetchall() == [(None,), (NOLEAP[1],)]
    ds.time.encoding.update(units="days since 2000-01-01", calendar="365_day")
    assert ds.isel(time=slice(0)).sql("SELECT year(time), avg(v) FROM ds GROUP BY 1").fetchall() == []


@pytest.mark.parametrize("type", ["BIGINT", "UBIGINT", "HUGEINT"])
def test_a_null_does_not_round_large_integers(con, type):
    result = con.sql(f"SELECT i, ([{2**60 + 1}, NULL][i])::{type} AS id, [7, NULL][i] AS n FROM range(1, 3) t(i)")
    ds = result.to_xarray("i")
    assert (ds.id.values[0], ds.id.isnull().values.tolist(), ds.n.dtype) == (2**60 + 1, [False, True], "f8")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("dtype", "nodata"), [("u2", 0), ("i2", -9999), ("f4", -9999)])
def test_an_undecoded_raster_keeps_its_meaning(con, tmp_path, zarr_format, dtype, nodata):
    attrs = {"_FillValue": np.dtype(dtype).type(nodata), "scale_factor": 0.5, "add_offset": 1.0}
    raw = xr.Dataset({"band": (("y", "x"), np.array([[nodata, 2], [4, 6]], dtype), attrs)})
    raw.sql("FROM ds WHERE band <> 6").to_zarr(tmp_path / "r.zarr", zarr_format=zarr_format)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "r.zarr").band, [[np.nan, 2], [3, np.nan]])
    assert con.sql(f"SELECT list(band ORDER BY y, x) FROM '{tmp_path}/r.zarr'").fetchall() == [([None, 2, 3, None],)]


def test_an_aggregate_of_undecoded_times_keeps_its_calendar():
    raw = xr.Dataset({"onset": ("x", [10, 90], {"units": "days since 2003-12-01", "calendar": "360_day"})})
    latest = raw.sql("SELECT max(onset) AS onset FROM ds").to_xarray()
    assert xr.decode_cf(latest).onset.item() == xr.decode_cf(raw).onset.values[1]


def test_characters_are_written_as_text(tmp_path):
    ds = xr.Dataset({"v": ("basin", [1.0, 2.0])}, {"basin": [b"indian", b"atlantic"], "type": np.bytes_(b"sea")})
    ds.sql("FROM ds").to_zarr(tmp_path / "b.zarr")
    written = xr.open_zarr(tmp_path / "b.zarr").load()
    assert (written.basin.values.tolist(), written.type.item()) == (["indian", "atlantic"], "sea")


@pytest.mark.parametrize("value", ["union_value(a := 1)", "{'a': INTERVAL 1 DAY}", "1::BIGNUM", "'infinity'::DATE"])
def test_what_cannot_be_an_axis_is_refused(con, tmp_path, value):
    result = con.sql(f"SELECT {value} AS k, 1 AS v")
    with pytest.raises(Error):
        result.to_xarray("k")
    with pytest.raises(Error):
        result.to_zarr(tmp_path / "k.zarr", dims="k")


def test_bytes_that_are_not_text(con, tmp_path):
    result = con.sql(r"SELECT '\xFF'::BLOB AS k, 1 AS v")
    with pytest.raises(Error, match="not text"):
        result.to_zarr(tmp_path / "k.zarr", dims="k")


@pytest.mark.parametrize(
    ("labels", "asked", "expected"),
    [
        ([b"03772", b"03775", b"03900"], ["03775", "03773"], [2, None]),
        (["03772", "03775", "03900"], [b"03775", b"03773"], [2, None]),
        ([2**60, 2**60 + 1, 2**60 + 2], [2**60 + 1, 2**60 + 2], [2, 3]),
        (pd.to_datetime([1, 2, 3]), pd.to_datetime([2, 3]), [2, 3]),
        ([datetime.date(2000, 1, day) for day in (1, 2, 3)], pd.to_datetime(["2000-01-02T01", None]), [2, None]),
    ],
    ids=["characters", "text", "identifiers", "nanoseconds", "dates"],
)
def test_nearest_tells_labels_apart(labels, asked, expected):
    ds = xr.Dataset({"v": ("k", [1, 2, 3])}, {"k": labels})
    found = ds.sql("SELECT list(v ORDER BY point) FROM nearest(ds, p)", tables={"p": pd.DataFrame({"k": asked})})
    assert found.fetchall() == [(expected,)]


@pytest.mark.parametrize("calendar", ["360_day", "standard"])
def test_a_frame_of_model_dates_meets_its_dataset(calendar):
    times = xr.date_range("2000-02-29", periods=3, calendar=calendar, use_cftime=True)
    ds = xr.Dataset({"v": ("time", [1.0, np.nan, 3.0])}, {"time": times})
    frame = ds.to_dataframe().assign(due=[None, times[0], times[0]], note=[1, "a", None])
    query = "SELECT day(due), f.v, note FROM f JOIN ds USING (time) ORDER BY time"
    expected = [(None, 1, "1"), (times[0].day, None, "a"), (times[0].day, 3, None)]
    assert ds.sql(query, tables={"f": frame}).fetchall() == expected


def test_intervals_reach_polars_as_durations(con):
    frame = con.sql("SELECT unnest([INTERVAL 36 HOUR, NULL, INTERVAL 2 DAY]) AS step").to_polars()
    assert frame["step"].to_list() == [datetime.timedelta(hours=36), None, datetime.timedelta(days=2)]
    for value in ("INTERVAL 1 MONTH", "[INTERVAL 1 DAY]"):
        with pytest.raises(Error, match="(?i)interval"):
            con.sql(f"SELECT {value}").to_polars()


@pytest.mark.parametrize("times", [NOLEAP, pd.date_range("2000", periods=4)], ids=["model", "real"])
def test_points_given_as_a_parameter_are_the_same_table(times):
    ds = xr.Dataset({"v": ("time", [1, 2, 3, 4])}, {"time": times})
    points = pd.DataFrame({"time": times, "note": [1, "a", None, 2]}).iloc[[3, 0, 1]]
    by_name = ds.sql("FROM nearest(ds, p) ORDER BY point", tables={"p": points}).fetchall()
    assert ds.sql("FROM nearest(ds, $p) ORDER BY point", {"p": points}).fetchall() == by_name
    assert [row[-1] for row in by_name] == [4, 1, 2]


def both_ways(result, path, dims=None):
    result.to_zarr(path / "out.zarr", dims=dims, overwrite=True)
    return result.to_xarray(dims), xr.open_zarr(path / "out.zarr").load()


def test_a_coordinate_is_missing_where_no_row_gives_it(tmp_path):
    valid = (("time", "step"), [[10, 11], [12, 13]])
    ds = xr.Dataset({"t": (("member", "time", "step"), np.ones((2, 2, 2)))}, {"valid": valid, "height": 2.0})
    for found in both_ways(ds.sql("FROM ds WHERE valid IN (10, 13)"), tmp_path):
        np.testing.assert_array_equal(found.valid, [[10, np.nan], [np.nan, 13]])
    for found in both_ways(ds.sql("FROM ds WHERE t < 0"), tmp_path):
        assert found.height.isnull()


def test_a_coordinate_on_which_rows_disagree_keeps_every_value(tmp_path):
    first = xr.Dataset({"v": ("x", [1.0, 2.0])}, {"height": 2.0, "site": ("x", ["a", "b"]), "lat": ("x", [5, np.nan])})
    tables = {"second": first.assign_coords(height=10.0, site=("x", ["a", "c"]))}
    runs = first.sql("SELECT 1 AS run, * FROM ds UNION ALL SELECT 2, * FROM second", tables=tables)
    for found in both_ways(runs, tmp_path, ["run", "x"]):
        assert found.height.values.tolist() == [[2, 2], [10, 10]]
        assert (found.site.values.tolist(), found.lat.dims) == ([["a", "b"], ["a", "c"]], ("x",))
    for found in both_ways(first.sql("SELECT k, height, v FROM range(3) t(k) LEFT JOIN ds ON k = x"), tmp_path, "k"):
        np.testing.assert_array_equal(found.height, [2, 2, np.nan])
