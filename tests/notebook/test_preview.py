import time

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sciduck_nb.display import progress


def lines(result):
    return [" ".join(line.split()) for line in repr(result).splitlines()]


def test_types_units_nulls_and_cost(weather):
    data = weather.chunk(time=6).assign(air=lambda d: d.air * 0 + 280.25, sst=lambda d: d.sst * np.nan)
    data.air.attrs["units"] = "K"
    shown = lines(
        data.sql("SELECT time, avg(air) AS air, max(sst) AS sst FROM ds WHERE time < '2000-02-01' GROUP BY 1")
    )
    assert shown[:2] == ["time air sst", "timestamp double · K float"]
    assert shown[3] == "2000-01-01 280.25 NULL"
    assert shown[4].startswith("1 row · ") and "2 of 8 chunks read" in shown[4]


def test_null_differs_from_the_word(con):
    html = con.sql("SELECT NULL AS a, 'NULL' AS b")._repr_html_()
    assert html.count("NULL</i>") == 1 and html.count(">NULL</td>") == 1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("1 / 3, 100.5", ["0.333", "100.500"]),
        ("1e-9, 2.5", ["1e-09", "2.5"]),
        ("1700000000.25::DOUBLE, 'nan', '-inf'", ["1700000000.25", "nan", "-inf"]),
        ("0, 2", ["0.0", "2.0"]),
    ],
)
def test_numbers_are_rounded_alike(con, values, expected):
    assert lines(con.sql(f"SELECT unnest([{values}]::DOUBLE[])"))[3:-1] == expected


def test_nested_and_long_values_are_shortened(con):
    shown = lines(con.sql("SELECT range(1000) AS list, {'a': [1 / 3]} AS nested, repeat('x', 9999) AS text"))
    assert "bigint[] struct" in shown[1]
    assert "[0, 1, 2," in shown[3] and ", …] {'a': [0.3333]}" in shown[3]
    assert max(map(len, shown)) <= 125


def test_names_values_and_units_stay_text():
    markup = '<script>"$x$\x1b[2J'
    data = xr.Dataset({markup: ("i", [markup], {"units": markup, "long_name": markup})})
    result = data.sql("FROM ds")
    html = result._repr_html_()
    assert "<script" not in html and "&lt;script&gt;&quot;" in html and "\x1b" not in html + repr(result)


def test_wide_results_wrap_in_a_terminal(con, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    text = repr(con.sql("SELECT " + ", ".join(f"{n} AS column_{n}" for n in range(20))))
    assert max(map(len, text.splitlines())) <= 60 and all(f"column_{n}" in text for n in range(20))


def test_a_terabyte_is_previewed_from_its_first_chunks():
    huge = xr.Dataset({"v": (("t", "y", "x"), dask.array.ones((125_000, 1000, 1000), chunks=(1, 1000, 1000)))})
    result = huge.sql("SELECT * FROM ds")
    assert "first 10 rows" in repr(result)
    assert result.stats.chunks_read < 10 and result.stats.chunks_total == 125_000


def counting(reads, pause=0.0):
    def read(block):
        reads.append(1)
        time.sleep(pause)
        return block

    return xr.Dataset({"v": ("i", dask.array.ones(8, chunks=1).map_blocks(read, meta=np.ones(0)))})


def test_a_result_that_fitted_is_not_computed_again(notebook):
    notebook.variables["counted"] = counting(reads := [])
    notebook.run("%%scisql -o total --rows 3\nSELECT sum(v) FROM counted")
    assert notebook.run("total").fetchall() == [(8.0,)]
    assert len(reads) == 8


def test_the_preview_names_the_table_a_bare_name_chose(weather):
    assert "its table lat_lon, without air, sst" in repr(weather.sql("SELECT area FROM ds"))


def test_model_dates_show_as_dates():
    days = xr.date_range("2000-02-29", periods=2, calendar="360_day", use_cftime=True)
    data = xr.Dataset({"v": ("time", [1, 2])}, {"time": days})
    shown = lines(data.sql("FROM ds"))
    assert shown[1].startswith("360_day date") and shown[4] == "2000-02-30 2"
    assert "[2000-02-29 00:00:00, 2000-02-30" in repr(data.sql("SELECT list(time ORDER BY time) FROM ds"))


def test_plans_and_descriptions_are_shown_whole(con):
    assert len(lines(con.sql("EXPLAIN SELECT sum(range) FROM range(9)"))) > 6
    assert "30 rows" in repr(con.sql("DESCRIBE SELECT " + ", ".join(map(str, range(30)))))


def test_empty_results_and_statements(con):
    assert lines(con.sql("FROM t WHERE x > 9", tables={"t": pd.DataFrame({"x": [1.5]})}))[-1].startswith("0 rows")
    assert repr(con.sql("CREATE TABLE t (x INT)")).startswith("Done")


@pytest.fixture
def drawn(notebook, monkeypatch):
    """Every state of the bar, as a kernel would publish it."""
    states = []
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(notebook.shell, "kernel", None, raising=False)
    monkeypatch.setattr(notebook.shell.display_pub, "publish", lambda data, **_: states.append(data["text/plain"]))
    notebook.variables["slow"] = counting([], pause=0.15)
    return states


@pytest.mark.parametrize(
    "cell",
    [
        "%%scisql\nSELECT sum(v) FROM slow",
        "slow.sql('FROM ds').to_pandas()",
        "reader = slow.sql('FROM ds').to_reader(); next(reader)",
    ],
)
def test_progress_counts_chunks_and_goes_away(notebook, drawn, cell):
    notebook.run(cell)
    assert any(" of 8 chunks" in state for state in drawn) and drawn[-1] == ""


def test_progress_can_be_turned_off(notebook, drawn):
    notebook.run("%config Scisql.progress = False\nslow.sql('FROM ds').to_pandas()")
    assert drawn == []
