import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import sciduck_nb
from tests.conftest import shared


def one(result):
    return result.fetchall()[0][0]


def test_a_bare_name_is_the_smallest_table_that_covers_the_query(weather):
    assert one(weather.sql("SELECT count(area) FROM ds")) == 48
    assert one(weather.sql("SELECT count(*) FROM ds")) == 1152
    assert one(weather.sql("SELECT count(*) FROM ds.lat_lon")) == 48
    assert weather.sql("FROM ds").columns == ["time", "lat", "lon", "air", "sst", "area"]
    assert weather.sql("FROM ds.time_lat_lon").columns == ["time", "lat", "lon", "air", "sst"]
    assert one(weather.sql("SELECT count(*) FROM ds a JOIN ds b USING (lat, lon) WHERE a.air > b.area")) == 1152


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(main.g.v) FROM g",
        "SELECT sum(main.g.v) FROM main.g",
        "SELECT sum(main.w.v) FROM w",
        "SELECT sum(memory.s.w.v) / 2 FROM s.w",
        "SELECT sum(s.w.v - main.w.v) FROM main.w JOIN s.w USING (x)",
    ],
)
def test_a_column_may_be_qualified_by_its_schema(con, query):
    con.register("g", xr.Dataset({"v": ("x", [1, 2, 4])}))
    con.sql("CREATE SCHEMA s; CREATE VIEW w AS FROM g; CREATE VIEW s.w AS SELECT x, 2 * v AS v FROM g")
    assert one(con.sql(query)) == 7


def test_variables_that_share_no_table_and_ties_raise():
    ds = xr.Dataset({"a": ("x", [1, 2]), "b": ("y", [3, 4])})
    with pytest.raises(sciduck_nb.Error, match=r"x \(a\), y \(b\)"):
        ds.sql("SELECT a, b FROM ds")
    with pytest.raises(sciduck_nb.Error, match="any of x, y"):
        ds.sql("FROM ds")


def test_an_empty_dimension_does_not_capture_a_variable():
    ds = xr.Dataset({"day": ("profile", [1, 2]), "note": (("history", "profile"), np.empty((0, 2)))})
    assert ds.sql("SELECT day FROM ds").fetchall() == [(1,), (2,)]


def test_bounds_are_never_the_bare_table():
    ds = xr.Dataset(
        {"a": ("x", [1, 2]), "x_bnds": (("x", "nv"), [[0, 1], [1, 2]])}, {"x": ("x", [0, 1], {"bounds": "x_bnds"})}
    )
    assert ds.sql("FROM ds").columns == ["x", "a"]
    assert one(ds.sql("SELECT count(x_bnds) FROM ds.x_nv")) == 4


def test_a_broadcast_total_raises_unless_the_extra_dimensions_are_pinned(weather):
    with pytest.raises(sciduck_nb.Error, match="weighted_avg.*ds.lat_lon"):
        weather.sql("SELECT sum(air * area) / sum(area) FROM ds")
    for pinned in ("GROUP BY time", "WHERE time = '2000-01-01'"):
        assert one(weather.sql(f"SELECT sum(area), avg(air) FROM ds {pinned}")) == pytest.approx(weather.area.sum())
    expected = weather.sst.weighted(weather.area).mean()
    assert one(weather.sql("SELECT weighted_avg(sst, area) FROM ds")) == pytest.approx(expected)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(area), avg(air) FROM (SELECT area, air FROM ds WHERE lat > 5)",
        "WITH c AS (FROM ds), d AS (FROM c) SELECT count(area) FROM d",
        "SELECT sum(area), avg(air) FROM ds GROUP BY ROLLUP (time)",
    ],
)
def test_a_broadcast_total_raises_however_it_is_reached(weather, query):
    with pytest.raises(sciduck_nb.Error, match="broadcast"):
        weather.sql(query)


def test_a_subquery_can_pin_a_broadcast_total(weather):
    query = "SELECT sum(area) FROM (FROM ds WHERE time = '2000-01-01')"
    assert one(weather.sql(query)) == pytest.approx(weather.area.sum())


@pytest.mark.parametrize(
    "condition", ["IN (SELECT 40.1::DOUBLE, 10)", "IN ((40.1::DOUBLE, 10), (0.5, 1))", "= (40.1::DOUBLE, 10)"]
)
def test_float32_coordinates_meet_doubles_in_pairs(weather, condition):
    assert one(weather.sql(f"SELECT count(air) FROM ds WHERE (lat, lon) {condition}")) == 24


def test_hidden_columns_appear_only_when_named(weather):
    table = "ds.time_lat_lon"
    assert weather.sql(f"SELECT * FROM {table} WHERE area > 0.5").columns == ["time", "lat", "lon", "air", "sst"]
    assert weather.sql(f"SELECT area, COLUMNS('^a') FROM {table}").columns == ["area", "air"]
    assert list(one(weather.sql(f"SELECT t FROM {table} t WHERE area > 0"))) == ["time", "lat", "lon", "air", "sst"]
    assert one(weather.sql(f"SELECT max(area) FROM {table}, (SELECT 7 AS area)")) == 7


@pytest.mark.parametrize(
    "query",
    [
        "ds WHERE lat = $y",
        "ds WHERE lat IN ($y)",
        "ds WHERE lat IN $list",
        "ds WHERE lat BETWEEN $y AND $y",
        "ds WHERE lat = 40.1::DOUBLE",
        "ds WHERE lat IN (SELECT lat FROM places)",
        "ds JOIN places USING (lat)",
        "places NATURAL JOIN ds",
        "(FROM ds) d JOIN places p ON p.lat = d.lat",
        "ds WHERE EXISTS (FROM places WHERE places.lat = ds.lat)",
    ],
)
def test_float32_coordinates_meet_doubles(weather, query):
    params, tables = {"y": 40.1, "list": [40.1]}, {"places": pd.DataFrame({"lat": [40.1]})}
    assert one(weather.sql(f"SELECT count(air) FROM {query}", params, tables)) == 24 * 8


def test_types_and_missing_values():
    stamps = np.array(["2000-01-01T00:00:00.000000001", "2000-01-02"], "M8[ns]")
    values = {
        "half": np.float16([1.5, np.nan]),
        "big": np.array([1, 2], ">i4"),
        "text": np.array(["é", None], object),
        "fixed": np.array(["a", "bc"]),
        "z": np.array([1 + 2j, np.nan]),
        "lag": np.array([1, "NaT"], "m8[h]").astype("m8[ns]"),
        "when": np.array(["1500-01-01", "NaT"], "M8[s]"),
        "kind": pd.Categorical(["b", None], categories=["b", "a"]),
    }
    result = xr.Dataset({name: ("t", array) for name, array in values.items()}, {"t": stamps}).sql("FROM ds")
    assert result.types[0] == "TIMESTAMP_NS"
    assert result.types[-1] == "ENUM('b', 'a')"
    hour, year = pd.Timedelta(hours=1), pd.Timestamp("1500-01-01")
    assert [row[1:] for row in result.fetchall()] == [
        (1.5, 1, "é", "a", {"real": 1, "imag": 2}, hour, year, "b"),
        (None, 2, None, "bc", None, None, None, None),
    ]


def test_odd_shapes_and_names():
    assert xr.Dataset({"a": 3}).sql("SELECT a, sum(a) FROM ds GROUP BY a").fetchall() == [(3, 3)]
    assert xr.Dataset({"a": 3}).sql("SELECT count(*), avg(a) FROM ds").fetchall() == [(1, 3)]
    empty = xr.Dataset({"a": (("x", "y"), np.zeros((0, 3)))})
    assert empty.sql("SELECT count(*), sum(a), max(y) FROM ds").fetchall() == [(0, None, None)]
    assert empty.sql("SELECT count(*), max(y) FROM ds").fetchall() == [(0, None)]
    cased = xr.Dataset({"T": ("select", [1]), "t": ("select", [2]), 'a"b': ("select", [3])})
    assert cased.sql("FROM ds").to_pandas().to_dict("records") == [{"select": 0, "T": 1, "t_1": 2, 'a"b': 3}]
    assert one(cased.sql('SELECT avg("a""b" + T) FROM ds GROUP BY "select"')) == 4


def test_data_arrays_trees_and_multi_indexes(weather):
    assert (weather.air - 1).rename(None).sql("FROM ds").columns[-1] == "value"
    stacked = weather.air.stack(cell=["lat", "lon"])
    assert one(stacked.sql("SELECT max(air) FROM ds WHERE lon = 10")) == weather.air.sel(lon=10).max()
    tree = xr.DataTree.from_dict(
        {"/": weather.coords.to_dataset(), "sea": weather[["sst"]], "sky/low": weather[["air"]]}
    )
    assert (
        one(tree.sql("SELECT max(air) FROM ds.sky.low"))
        == one(tree.sql("SELECT max(air) FROM ds"))
        == weather.air.max()
    )
    assert one(tree.sql("SELECT count(*) FROM ds.sea.time_lat_lon")) == 1152


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])
def test_frames(weather, make):
    tables = {"wanted": make({"lon": [10.0, 20.0]})}
    assert one(weather.sql("SELECT count(air) FROM ds JOIN wanted USING (lon)", tables=tables)) == 288


@pytest.mark.parametrize("chunks", [None, {}, {"time": 5}])
def test_values_are_those_of_the_object_however_it_was_edited(weather, tmp_path, chunks):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -9999, "chunks": (4, 3, 8)}
    weather.to_zarr(tmp_path / "w.zarr", encoding={"sst": packing}, consolidated=False)
    opened = xr.open_zarr(tmp_path / "w.zarr", chunks=chunks, consolidated=False)
    assigned = opened.copy(deep=True)
    assigned.sst[0] = 1
    for ds in (
        opened,
        opened * 2,
        assigned,
        opened.isel(time=slice(3, 9)),
        opened.isel(lon=[5, 1]),
        opened.transpose(),
    ):
        got = ds.sql("SELECT time, lat, lon, sst FROM ds").to_xarray()
        xr.testing.assert_equal(got.sst, ds.sst.transpose(*got.sst.dims).compute())


def test_a_stable_variance():
    values = np.random.default_rng(1).normal(1e6, 1, (400, 300)).astype("f4")
    got = (
        xr.DataArray(values, dims=("x", "y"), name="v").chunk(x=70).sql("SELECT var_pop(v), avg(v) FROM ds").fetchall()
    )
    assert got[0] == pytest.approx((values.astype("f8").var(), values.astype("f8").mean()), rel=1e-10)


def test_a_variance_that_overflows_is_infinite():
    ds = xr.Dataset({"v": (("x", "y"), np.tile([0, 1e160, 1e160], (20_000, 1)))})
    result = ds.sql("SELECT var_pop(v) FROM ds")
    assert "; folded" in result.explain()
    assert result.fetchall() == [(np.inf,)]


def test_nan_as_a_value(weather):
    nan_at_ten = "air * (lon - 10) / (lon - 10)"
    low, high, total = weather.sql(
        f"SELECT min({nan_at_ten}), max({nan_at_ten}), sum({nan_at_ten}) FROM ds"
    ).fetchall()[0]
    assert low == pytest.approx(weather.air.drop_sel(lon=10).min())
    assert np.isnan(high) and np.isnan(total)


def test_a_real_file():
    with xr.open_dataset(shared("real/netcdf/ostia_monthly.nc")) as ds:
        query = "SELECT count(*), count(surface_temperature), avg(surface_temperature) FROM ds"
        assert ds.sql(query).fetchall() == [(419904, 308934, pytest.approx(300.80844))]


def test_columns_may_be_qualified_by_their_source(weather):
    query = "SELECT max(ds.lat_lon.area - b.lat_lon.area) FROM ds.lat_lon JOIN b.lat_lon USING (lat, lon)"
    assert one(weather.sql(query, tables={"b": weather - 2})) == pytest.approx(2)


@pytest.mark.parametrize("inner", ["ds WHERE lon = 10", "ds JOIN (SELECT 10 AS lon) USING (lon)", "ds ORDER BY air"])
def test_a_broadcast_total_raises_through_any_subquery_that_keeps_the_repeats(weather, inner):
    with pytest.raises(sciduck_nb.Error, match="once for each time"):
        weather.sql(f"SELECT sum(a) FROM (FROM (SELECT area AS a, air FROM {inner}))")
    assert one(weather.sql(f"SELECT count(area) FROM (SELECT DISTINCT lat, lon, area FROM (FROM {inner}))")) in (6, 48)
