import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.core.counting import recorded
from tests.oracle import assert_same, native

CORNERS = pd.DataFrame({"lat": np.float32([50.1, 0.1]), "lon": [0.0, 70.0], "name": ["a", "b"]})


@pytest.mark.parametrize(
    ("query", "chunks"),
    [
        ("SELECT air FROM ds", 96),
        ("SELECT air FROM ds WHERE month(time) = 7", 8),
        ("SELECT air FROM ds WHERE abs(lat - 10) < 5 AND lon IN (0, 10)", 24),
        ("SELECT air FROM ds WHERE band = 'north' AND time = '2000-03-01'", 2),
        ("SELECT air FROM ds WHERE lat = 40.1 AND year(time) = 2001", 24),
        ("SELECT air FROM ds WHERE lat > 99", 0),
        ("SELECT air FROM ds WHERE distance < 15", 24),
        ("SELECT air FROM ds WHERE (lat > 50 AND lon = 0) OR (lat < 1 AND lon = 70)", 48),
        ("SELECT a FROM (SELECT time AS t, air AS a FROM ds) WHERE month(t) = 7", 8),
        ("WITH c AS (FROM ds) SELECT avg(air) FROM c WHERE time < '2000-02-01'", 4),
        ("FROM (SELECT time, median(air) FROM ds GROUP BY time) WHERE time < '2000-02-01'", 4),
        ("FROM (SELECT time, avg(air) FROM ds GROUP BY time) WHERE time < '2000-02-01'", 4),
        ("SELECT a.air - b.air FROM ds a JOIN ds b USING (lat, lon) WHERE a.time = '2000-01-01' AND b.time = '2001-01-01'", 8),
        ("SELECT name, time, air FROM ds JOIN corners USING (lat, lon)", 48),
        ("SELECT name, avg(air) FROM corners c JOIN ds ON c.lat = ds.lat AND c.lon = ds.lon GROUP BY name", 48),
        ("SELECT name, air FROM corners LEFT JOIN ds USING (lat, lon)", 48),
        ("SELECT air FROM ds JOIN corners USING (lat, lon) WHERE name = 'a'", 24),
        ("WITH j AS (FROM ds JOIN corners USING (lat, lon)) SELECT max(air) FROM j WHERE name = 'a' AND month(time) = 1", 2),
        ("SELECT name, air FROM ds LEFT JOIN corners USING (lat, lon)", 96),
        ("SELECT air FROM ds WHERE (lat, lon) IN (SELECT lat, lon FROM corners)", 48),
        ("SELECT air FROM ds WHERE time = (SELECT max(time) FROM ds)", 4),
        ("SELECT count(*), min(time), max(lat), avg(lon) FROM ds", 0),
        ("SELECT DISTINCT lat FROM ds", 0),
        ("SELECT air FROM ds ORDER BY time DESC, air LIMIT 5", 4),
        ("SELECT air FROM ds ORDER BY abs(lat - 41) + abs(lon - 12), time LIMIT 5", 24),
        ("SELECT air FROM (FROM ds JOIN corners USING (lat, lon))", 48),
        ("WITH c AS (FROM ds ORDER BY time, lat, lon) SELECT lon, air FROM c", 96),
        ("SELECT lon, air.abs() AS a FROM (FROM ds ORDER BY lon)", 96),
        ("SELECT c FROM (SELECT lon, air FROM (FROM ds) ORDER BY lon) c", 96),
        ("DESCRIBE ds", 0),
    ],
)  # fmt: skip
def test_reads_only_the_chunks_needed_once(con, weather, query, chunks):
    weather = weather[["air", "sst"]].assign_coords(
        band=("lat", ["north"] * 3 + ["south"] * 3), distance=(weather.lat + weather.lon).astype("f8")
    )
    chunked, log = recorded(weather, time=1, lat=3, lon=4)
    result = con.sql(query, tables={"ds": chunked, "corners": CORNERS})
    assert not log
    assert_same(result, native(ds=weather, corners=CORNERS), query)
    assert len(log) == len(set(log)) == chunks == result.stats.chunks_read
    assert {entry[0] for entry in log} <= {"air"}
    if "(FROM ds" in query:
        assert f"reads {chunks} of" in result.explain()


def test_variables_chunked_differently_are_each_read_once(con, weather):
    by_time, first = recorded(weather[["air"]], time=5)
    by_place, second = recorded(weather[["sst", "area"]], lat=2, lon=3)
    query = "SELECT sum(air * area - sst) FROM ds"
    assert_same(con.sql(query, tables={"ds": by_time.assign(by_place.data_vars)}), native(ds=weather), query)
    assert (len(first), len(second)) == (5, 18)


def test_a_view_prunes_and_folds(con, weather):
    chunked, log = recorded(weather, time=1)
    con.sql("CREATE VIEW celsius AS SELECT time AS t, air - 273.15 AS c FROM ds", tables={"ds": chunked})
    result = con.sql("SELECT avg(c) FROM celsius WHERE month(t) = 1")
    assert result.fetchall()[0][0] == pytest.approx(float(weather.air[::12].mean() - 273.15), rel=1e-5)
    assert len(log) == 2
    assert "reads 2 of 24 chunks; folded" in result.explain()


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT median(air) FROM ds", "median has no partial state"),
        ("SELECT round(air), count(*) FROM ds GROUP BY 1", "uses the variable air"),
        ("SELECT avg(air * random()) FROM ds", "volatile"),
        ("SELECT air FROM ds", "does not aggregate"),
    ],
)
def test_explain_says_why_not(con, weather, query, reason):
    assert reason in con.sql(query, tables={"ds": weather}).explain()


def test_a_small_aggregate_does_not_wait_for_numba():
    code = (
        "import sys, xarray, sciduck_nb; ds = xarray.Dataset({'v': ('x', [1.0, 2.0, 6.0])}); "
        "assert ds.sql('SELECT avg(v) FROM ds').fetchall() == [(3.0,)]; assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_expression_that_fails_only_on_excluded_cells(con, weather):
    weather["air"][:, 0] = -1
    query = "SELECT avg(ln(air)) FROM ds WHERE lat + lon * 0 < 45"
    assert_same(con.sql(query, tables={"ds": weather}), native(ds=weather), query)


def test_a_grid_is_never_the_build_side(con, weather):
    big = weather.air.isel(time=np.arange(2400) % 24).to_dataset()
    query = "EXPLAIN (FORMAT json) SELECT air, name FROM corners JOIN ds ON corners.lon = ds.air"
    plan = con.sql(query, tables={"ds": big, "corners": CORNERS}).fetchall()[0][1]
    assert plan.index("115200") < plan.rindex('"2"')


@pytest.mark.parametrize("negated", ["", "NOT"])
def test_long_lists(con, negated):
    ds = xr.Dataset(
        {"v": ("i", np.arange(40_000.0))}, {"name": ("i", np.arange(40_000).astype(str)), "n": ("i", np.arange(40_000))}
    )
    reference, wanted = native(ds=ds), list(range(-6, 900, 3))
    for column, values in (("i", wanted), ("n", wanted), ("name", list(map(str, wanted)))):
        query = f"SELECT sum(v) FROM ds WHERE {column} {negated} IN {tuple(values)}"
        assert_same(con.sql(query, tables={"ds": ds}), reference, query)
        bound = con.sql(f"SELECT sum(v) FROM ds WHERE {column} {negated} IN $values", {"values": values}, {"ds": ds})
        assert_same(bound, reference, query)


def test_a_dimension_too_long_to_list_still_prunes(con):
    line = xr.DataArray(da.arange(10**11, chunks=10**6), dims="i", name="v")
    for test in (
        "i BETWEEN 5e10 AND 5e10 + 1",
        "i IN (50000000000, 50000000001)",
        "i IN (FROM range(50000000000, 50000000002))",
    ):
        result = con.sql(f"SELECT sum(v) FROM ds WHERE {test}", tables={"ds": line})
        assert (result.fetchall(), result.stats.chunks_read) == ([(10**11 + 1,)], 1)
    result = con.sql("SELECT sum(v) FROM ds JOIN (VALUES (7), (7), (9e10), (-1)) t(i) USING (i)", tables={"ds": line})
    assert (result.fetchall(), result.stats.chunks_read) == ([(9 * 10**10 + 14,)], 2)


def test_counting_the_values_of_each_axis_does_not_list_the_grid(con):
    axes = {dim: np.arange(10_000) for dim in "xyz"}
    huge = xr.Dataset({"v": (tuple(axes), da.zeros((10_000,) * 3, chunks=1000))}, axes)
    query = "SELECT count(DISTINCT x), count(DISTINCT y), count(DISTINCT z), count(*) FROM ds"
    assert con.sql(query, tables={"ds": huge}).fetchall() == [(10_000, 10_000, 10_000, 10**12)]


def test_a_sample_can_be_explained(weather):
    assert "reads 12 of 12 chunks" in weather.chunk(time=2).sql("SELECT air FROM ds USING SAMPLE 10").explain()


@pytest.mark.parametrize(
    ("column", "table"), [("filename", "read_parquet('{}')"), ("unnamed_subquery.lon", "(SELECT 20 AS lon)")]
)
def test_a_joined_table_keeps_its_implicit_names(weather, tmp_path, column, table):
    CORNERS.to_parquet(path := tmp_path / "corners.parquet")
    query = f"SELECT max(air), max({column}) FROM ds JOIN {table.format(path)} USING (lon)"
    assert_same(weather.chunk(lon=2).sql(query), native(ds=weather), query)
