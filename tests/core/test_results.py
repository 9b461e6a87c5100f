import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import sciduck_nb
from sciduck_nb.session.to_xarray import values_of
from sciduck_nb.sql.scope import Origin
from tests.oracle import native


def test_every_way_out_gives_the_same_rows(weather, tmp_path):
    result = weather.sql("SELECT lon, max(sst) AS top FROM ds GROUP BY lon ORDER BY lon")
    expected = weather.sst.max(["time", "lat"]).values.tolist()
    result.to_parquet(tmp_path / "out.parquet")
    frames = [result.to_pandas(), result.to_polars(), result.to_xarray(), pd.read_parquet(tmp_path / "out.parquet")]
    tables = [result.to_arrow(), result.to_reader().read_all(), pa.table(result)]
    for got in frames + tables:
        assert np.asarray(got["top"]).tolist() == expected
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"]


def test_a_failed_export_leaves_the_old_file(weather, tmp_path):
    (target := tmp_path / "out.parquet").write_text("old")
    with pytest.raises(sciduck_nb.Error, match="stop"):
        weather.sql("SELECT CASE WHEN lon > 60 THEN error('stop') END FROM ds").to_parquet(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_result_is_a_table(con, weather):
    warm = con.sql("SELECT lat, air FROM ds WHERE air > $least", {"least": 290}, {"ds": weather})
    for connection in (con, sciduck_nb):
        counted = connection.sql("SELECT count(*) FROM warm WHERE lat > ?", [45], {"warm": warm})
        assert counted.fetchall() == [((weather.air[:, 0] > 290).sum(),)]
    con.sql("CREATE TABLE t AS SELECT 1 AS x")
    assert con.sql("WITH t AS (SELECT 2 AS x) FROM r", tables={"r": con.sql("FROM t")}).fetchall() == [(1,)]


def test_a_result_holds_a_snapshot_and_the_next_query_sees_edits(weather):
    before = weather.sql("SELECT max(air) FROM ds")
    top = weather.air.max().item()
    weather["air"] = weather.air * 0
    assert (before.fetchall(), weather.sql("SELECT max(air) FROM ds").fetchall()) == ([(top,)], [(0,)])


@pytest.mark.parametrize("query", ["SELECT random() FROM ds", "FROM ds USING SAMPLE 5", "SELECT now()::VARCHAR"])
def test_a_volatile_query_runs_once(weather, query):
    result = weather.sql(query)
    assert result.fetchall() == result.fetchall() == sciduck_nb.sql("FROM r", tables={"r": result}).fetchall()


def test_a_changed_table_or_store_is_an_error(con, weather, tmp_path):
    weather.to_zarr(path := tmp_path / "w.zarr", consolidated=False)
    con.register("w", path)
    con.sql("CREATE TABLE t AS SELECT 1 AS x; CREATE VIEW v AS FROM t")
    table, view, store, kept = con.sql("FROM t"), con.sql("FROM v"), con.sql("FROM w"), con.sql("FROM t").persist()
    con.sql("CREATE TABLE other AS FROM t")
    assert table.fetchall() == [(1,)]
    con.sql("INSERT INTO t VALUES (2)")
    (weather * 0).to_zarr(path, mode="w", consolidated=False)
    for result in (table, view, store):
        with pytest.raises(sciduck_nb.StaleResultError):
            result.fetchall()
    assert kept.fetchall() == [(1,)]
    assert con.sql("SELECT max(air) FROM w").fetchall() == [(0,)]


def test_to_xarray_keeps_axis_order_and_true_attributes(weather):
    weather = weather.assign_coords(band=("lat", list("aabbcc")))
    xr.testing.assert_identical(
        weather.sql("SELECT * EXCLUDE (area) FROM ds ORDER BY air").to_xarray(), weather.drop_vars("area")
    )
    got = weather.sql(
        "SELECT month(time) AS m, lat, avg(air) AS mean, max(air - 273.15) AS air FROM ds GROUP BY ALL"
    ).to_xarray()
    np.testing.assert_allclose(got["mean"], weather.air.groupby("time.month").mean(["time", "lon"]), rtol=1e-6)
    assert (got["mean"].dims, got["mean"].attrs, got.air.attrs) == (("m", "lat"), {"units": "K"}, {})
    assert got.lat.attrs == {"units": "degrees_north"}
    assert weather.sql("SELECT avg(air) AS air FROM ds").to_xarray().air.dims == ()


def test_to_xarray_fills_gaps_with_nan(weather):
    got = weather.sql("SELECT time, lat, lon, air FROM ds WHERE air > 285").to_xarray()
    xr.testing.assert_equal(got.air, weather.air.where(weather.air > 285))


def test_to_xarray_refuses_what_is_not_a_grid(weather):
    with pytest.raises(sciduck_nb.ResultShapeError, match="appears 24 times"):
        weather.sql("SELECT lat, lon, air FROM ds").to_xarray()
    with pytest.raises(sciduck_nb.ResultShapeError, match="to_pandas"):
        weather.sql("SELECT i AS x, i AS y, i AS z, 1 AS v FROM range(5000) r(i)").to_xarray(["x", "y", "z"])
    with pytest.raises(sciduck_nb.ResultShapeError, match="Did you mean lat"):
        weather.sql("FROM ds").to_xarray("latt")


def test_an_interval_can_be_an_axis(weather):
    lead = weather.sql("SELECT time - TIMESTAMP '2000-01-01' AS lead, avg(air) FROM ds GROUP BY 1").to_xarray().lead
    assert (lead.values == (weather.time - weather.time[0]).values).all()


def test_what_lies_under_a_null_interval_is_ignored():
    values = pa.array([pa.MonthDayNano([0, 2, 1000]), pa.MonthDayNano([7, 2**31 - 1, 2**63 - 1])])
    column = pa.Array.from_buffers(values.type, 2, [pa.py_buffer(b"\1"), values.buffers()[1]])
    assert values_of(column, Origin()).tolist() == [datetime.timedelta(days=2, microseconds=1), None]


def test_a_small_source_is_aggregated_in_order():
    ds = xr.Dataset({"v": ("x", np.arange(9000))}).chunk(2048)
    for _ in range(10):
        assert ds.sql("SELECT list(v) FROM ds").fetchall() == [(list(range(9000)),)]


def test_a_rollup_keeps_the_order_of_its_axis(weather):
    lat = weather.sql("SELECT lat, avg(air) FROM ds GROUP BY ROLLUP (lat)").to_xarray().lat
    assert lat[:-1].values.tolist() == weather.lat.values.tolist()
    assert lat[-1].isnull()


@pytest.mark.parametrize("rows", [1, 3, 5000])
def test_to_pandas_matches_duckdb_and_can_be_edited(con, rows):
    query = f"""
        SELECT nullif(9007199254740993 + i, 9007199254740994) AS n, i / 2 AS x, nullif(i, 1)::FLOAT AS f, i, i = 1 AS b,
               nullif(i, 2) = 1 AS maybe, 'é' || nullif(i, 1) AS text, 'é' || (i % 2) AS repeated, '[1]'::JSON AS json,
               ['a', 'b'][i + 1]::ENUM('b', 'a', 'z') AS label, make_timestamp_ns(nullif(i, 1)) AS moment
        FROM range({rows}) r(i)"""
    frame = con.sql(query).to_pandas()
    pd.testing.assert_frame_equal(frame, native().sql(query).df())
    frame.iloc[0] = frame.iloc[-1]
    assert frame.i[0] == rows - 1


def test_an_empty_frame_keeps_its_categories(con):
    frame = con.sql("SELECT 'a'::ENUM('b', 'a') AS label, 1 AS n WHERE false").to_pandas()
    assert (list(frame.label.cat.categories), frame.n.dtype, len(frame)) == (["b", "a"], "int32", 0)


def test_a_failed_stream_never_looks_complete(con):
    ds = xr.DataArray(np.zeros(20_000_000, "i1"), dims="i", name="v")
    query = "SELECT i, (i // 150000)::TINYINT AS overflows FROM ds"
    reader = con.sql(query, tables={"ds": ds}).to_reader()
    for _ in range(2):
        with pytest.raises(sciduck_nb.Error):
            reader.read_all()


@pytest.mark.parametrize(
    "change", ["INSERT INTO temp VALUES (2)", "EXPLAIN ANALYZE DELETE FROM temp", "SET schema = s"]
)
def test_less_obvious_changes_are_noticed(con, change):
    result = con.sql("CREATE SCHEMA s; CREATE TABLE temp AS SELECT 1 AS x; FROM temp")
    con.sql(change)
    with pytest.raises(sciduck_nb.StaleResultError):
        result.fetchall()


def test_a_parameter_keeps_its_nanoseconds():
    ds = xr.Dataset({"v": ("t", [1, 2])}, {"t": np.array([1, 2], "M8[ns]")})
    assert ds.sql("SELECT v FROM ds WHERE t = ?", [ds.t[1]]).fetchall() == [(2,)]
