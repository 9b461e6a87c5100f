import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import sciduck_nb

ZONAL = "SELECT lat, avg(air) AS air FROM ds GROUP BY lat ORDER BY lat"


def test_a_cell_returns_a_result(notebook, weather):
    result = notebook.run(f"%%scisql\n{ZONAL};")
    assert isinstance(result, sciduck_nb.Result)
    np.testing.assert_allclose(result.to_pandas().air, weather.air.mean(["time", "lon"]).sortby("lat"), rtol=1e-6)
    assert "6 rows" in notebook.captured.stdout


@pytest.mark.parametrize(
    ("flag", "kind"),
    [
        ("", sciduck_nb.Result),
        ("--as pandas", pd.DataFrame),
        ("--as=polars", pl.DataFrame),
        ("--as arrow", pa.Table),
        ("--as xarray", xr.Dataset),
        ("--dims lat", xr.Dataset),
    ],
)
def test_output_is_stored_in_its_form_and_can_be_queried(notebook, weather, flag, kind):
    shown = notebook.run(f"%%scisql -o zonal {flag}\n{ZONAL}")
    assert isinstance(shown, kind) and shown is notebook.variables["zonal"]
    mean = notebook.run("%scisql SELECT avg(air) FROM zonal").fetchall()[0][0]
    assert mean == pytest.approx(float(weather.air.mean()))


@pytest.mark.parametrize("dims", ["lon,lat", "lon, lat", '"lon","lat"'])
def test_dims_order_the_dataset(notebook, dims):
    got = notebook.run(f"%%scisql --dims {dims} --rows 3\nSELECT lat, lon, max(air) AS top FROM ds GROUP BY ALL")
    assert got.top.dims == ("lon", "lat")


def test_no_flag_outlives_its_cell(notebook, con):
    notebook.variables["other"] = con
    con.sql("CREATE TABLE mine AS FROM range(50)")
    assert notebook.run("%%scisql -o kept --as pandas --rows 2 -q --con other\nFROM mine") is None
    kept = notebook.variables["kept"]
    assert "first 10 rows" in notebook.shown("%%scisql\nFROM range(50)")
    assert notebook.variables["kept"] is kept
    assert "mine does not exist" in notebook.failure("%%scisql\nFROM mine")


def test_rows_applies_to_the_cell_and_not_to_the_stored_result(notebook):
    assert "first 3 rows" in notebook.shown("%%scisql --rows 3 -o all_of_it\nFROM ds")
    assert "first 10 rows" in notebook.shown("all_of_it")
    assert "first 0 rows" in notebook.shown("%scisql --rows 0 FROM ds")
    assert len(notebook.variables["all_of_it"].to_arrow()) == 24 * 6 * 8


@pytest.mark.parametrize(
    "cell", [f"%%scisql -q -o r\n{ZONAL}", f"r = %scisql {ZONAL}", f"%%scisql --explain -o r\n{ZONAL}"]
)
def test_a_result_that_is_not_shown_is_not_computed(notebook, cell):
    notebook.run(cell)
    assert notebook.variables["r"].stats.chunks_read == 0
    assert len(notebook.variables["r"].fetchall()) == 6


def test_explain(notebook):
    assert "reads 1 of 4 chunks" in notebook.shown("%%scisql --explain\nSELECT air FROM ds WHERE time < '2000-03-01'")


def test_plot(notebook):
    notebook.run(f"%%scisql --plot -o zonal\n{ZONAL}")
    assert list(plt.gca().lines[0].get_ydata()) == [air for _, air in notebook.variables["zonal"].fetchall()]


def test_a_side_effect_happens_once_and_shows_nothing(notebook, con):
    notebook.variables["other"] = con
    assert notebook.run("%%scisql --con other\nCREATE TABLE t (x INT); INSERT INTO t VALUES (1)") is None
    notebook.run("%%scisql --con other --as pandas -q\nINSERT INTO t VALUES (2)")
    notebook.run("%scisql --con other INSERT INTO t VALUES (3) RETURNING x")
    assert con.sql("FROM t ORDER BY x").fetchall() == [(1,), (2,), (3,)]


@pytest.mark.parametrize("form", ["%%scisql\n", "%scisql "])
@pytest.mark.parametrize("value", ["x'; DROP TABLE t; --", "{ds}", "$other", 1.5, None, [1, 2]])
def test_variables_are_bound_and_text_is_left_alone(notebook, form, value):
    notebook.variables["v"] = value
    rows = notebook.run(form + r"""SELECT $v, '$v {v} \n "#" %s', {'v': 1}.v""").fetchall()
    assert rows == [(value, r'$v {v} \n "#" %s', 1)]


def test_a_result_keeps_the_variables_it_was_given(notebook):
    notebook.run("south = 30")
    query = "SELECT count(*) FROM ds WHERE lat > $south"
    notebook.run(f"%%scisql -q -o before\n{query}")
    notebook.run("south = 45; ds = ds.isel(time=[0])")
    assert notebook.run(f"%%scisql\n{query}").fetchall() == [(8,)]
    assert notebook.variables["before"].fetchall() == [(24 * 3 * 8,)]
    notebook.run("del ds")
    assert "ds does not exist" in notebook.failure(f"%%scisql\n{query}")


def test_a_cell_may_replace_the_variable_it_reads(notebook):
    notebook.run("%%scisql -o n\nSELECT 1 AS x")
    for _ in range(2):
        notebook.run("%%scisql -o n\nSELECT x + 1 AS x FROM n")
    assert notebook.variables["n"].fetchall() == [(3,)]


def test_a_function_sees_its_own_variables(notebook):
    notebook.run("def count(south):\n    r = %scisql SELECT count(*) FROM ds WHERE lat > $south\n    return r")
    assert notebook.run("count(45).fetchall()") == [(24 * 8,)]


@pytest.mark.parametrize("first", ["SELECT 1,", "--rows 1 SELECT 1,", "# a remark\nSELECT 1,", "-- remark\nSELECT 1,"])
def test_the_first_line_may_hold_sql_or_a_remark(notebook, first):
    assert notebook.run(f"%%scisql {first}\n2").fetchall() == [(1, 2)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--plt", "Did you mean --plot"),
        ("-o", "-o takes a variable's name"),
        ("-o -q", "-o takes a variable's name"),
        ("-o 1x", "not 1x"),
        ("--as numpy", "pandas, polars, arrow, xarray"),
        ("--rows -1", "whole number"),
        ("--as pandas --dims lat", "cannot go with"),
        ("--con ds", "must name a variable that holds"),
    ],
)
def test_bad_flags(notebook, flags, message):
    shown = notebook.failure(f"%%scisql {flags}\nSELECT 1")
    assert message in shown and shown.count("\n") == 1


def test_a_query_that_fails_as_it_runs_fails_its_cell_and_stores_nothing(notebook):
    assert "Conversion Error" in notebook.failure("%%scisql -o r\nSELECT ('x' || lat)::INT FROM ds")
    assert "r" not in notebook.variables


def test_config_sets_the_defaults(notebook):
    notebook.run("%config Scisql.rows = 4\n%config Scisql.columns = 2")
    assert "first 4 rows" in notebook.shown("%%scisql\nFROM ds")
    assert "4 more columns: lon, air" in notebook.shown("ds.sql('FROM ds')")
    notebook.run("%config Scisql.form = 'pandas'")
    assert isinstance(notebook.run("%%scisql\nSELECT 1"), pd.DataFrame)
    assert isinstance(notebook.run("%%scisql --as arrow\nSELECT 1"), pa.Table)


def test_help_describes_every_flag(notebook):
    from sciduck_nb.doors.flags import FLAGS

    page = notebook.shell.object_inspect_text("%%scisql")
    assert all(f"  {flag} " in page for flag in FLAGS)


def test_a_bare_magic_lists_what_can_be_queried(notebook, con, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    reader = pa.table({"batch_column": [1]}).to_reader()
    notebook.variables.update(other=con, frame=pd.DataFrame({"name": ["a"]}), reader=reader, number=1, gone="no.zarr")
    con.sql("CREATE TABLE stored (inside INT)")
    shown = " ".join(notebook.shown("%scisql --con other").split())
    assert "ds.time_lat_lon 1,152 time=24, lat=6, lon=8 4 of 6 \N{MULTIPLICATION SIGN} 6" in shown
    for part in ["air [K]", "ds.lat_lon", "frame 1 name", "stored inside", "batch_column", "no.zarr"]:
        assert part in shown
    assert "number" not in shown
    assert len(reader.read_all()) == 1


@pytest.mark.parametrize("written", ["{}", "'{}'", "{}/", "$path", "path"])
def test_a_path_lists_its_tables(notebook, weather, tmp_path, written):
    path = notebook.variables["path"] = tmp_path / "my store.zarr"
    weather.to_zarr(path, consolidated=False)
    shown = notebook.shown("%scisql " + written.format(path))
    assert "time_lat_lon" in shown and "air [K]" in shown


def test_a_missing_path_says_so(notebook):
    assert "nowhere.zarr" in notebook.failure("%scisql nowhere.zarr")


def test_listing_reads_no_chunk(notebook, weather):
    notebook.variables["ds"] = weather.assign(
        air=weather.air.copy(data=weather.air.chunk().data.map_blocks(lambda b: 1 / 0, meta=weather.air.data))
    )
    assert "air [K]" in notebook.shown("%scisql")
