"""Two grids joined on their coordinates, against plain DuckDB. SCIDUCK_SEEDS=100 tries a hundred times as many."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sciduck_nb.plan import alignment, slices, small_sides
from sciduck_nb.scan import aligned, blocks
from tests.core import generated
from tests.core.counting import recorded
from tests.core.test_properties import SEEDS, shrink_limits
from tests.oracle import assert_same, native

NORMAL = "(SELECT month(time) AS m, lat, lon, max(u) AS u, min(v) AS v, max(nullif(k, 3)) AS k FROM ds GROUP BY ALL)"
PLAIN = "time, lat, lon, u, v, k"
SAME_PLACE = "a.lat = b.lat AND b.lon = a.lon"
JOINS = [
    "ds a JOIN other b USING (time, lat, lon)",
    "other a JOIN ds b USING (time, lat, lon)",
    "ds a JOIN other b USING (lat, lon)",
    f"ds a JOIN other b ON {SAME_PLACE} AND a.time = b.time + INTERVAL 20 DAY",
    f"ds a JOIN other b ON {SAME_PLACE} AND b.time = '2000-11-01' AND a.k <> b.k",
    f"ds a JOIN other b ON {SAME_PLACE} AND b.time = date_trunc('month', a.time)",
    f"ds a JOIN other b ON {SAME_PLACE} AND month(a.time) = month(b.time)",
    "ds a JOIN ds b ON a.time = b.time AND a.lat = -b.lat AND (a.lon + 20) % 40 = b.lon",
    "ds a JOIN ds b ON a.time = b.time AND a.lon = b.lon AND a.lat > b.lat AND a.lat <= b.lat + 11",
    "ds a JOIN other b ON a.time = b.time AND a.zone = b.zone AND a.lon = b.lon",
    "ds a JOIN (SELECT time, lat, lon - 8 AS lon, -u AS u, v, k FROM other WHERE flag) b USING (time, lat, lon)",
    f"(SELECT {PLAIN} FROM ds WHERE lon > 4) a NATURAL JOIN (SELECT {PLAIN} FROM other) b",
    "ds a JOIN other b USING (time, lat, lon) JOIN ds c USING (time, lat, lon)",
    "ds a JOIN other b USING (time, lat, lon) JOIN places p ON p.lon = b.lon",
    "ds a JOIN other b USING (time, lat, lon) FULL JOIN boxes ON b.lat BETWEEN south AND north",
    f"places p LEFT JOIN (ds a CROSS JOIN other b) ON p.lon = a.lon AND {SAME_PLACE} AND a.time = b.time",
    "ds a LEFT JOIN other b USING (time, lat, lon)",
    "other a LEFT JOIN ds b USING (time, lat, lon)",
    f"other a LEFT JOIN ds b ON {SAME_PLACE} AND a.time = b.time AND a.k > 1",
    "other a LEFT JOIN (FROM ds WHERE flag) b USING (time, lat, lon)",
    f"ds a LEFT JOIN {NORMAL} b ON {SAME_PLACE} AND month(a.time) = m",
    f"ds a JOIN {NORMAL} b ON {SAME_PLACE} AND month(a.time) = m",
    f"{NORMAL} a JOIN other b ON {SAME_PLACE} AND m = month(b.time) - 1",
    f"ds a JOIN (FROM {NORMAL} WHERE k > 1) b ON {SAME_PLACE} AND month(a.time) = m",
]
FILTERS = [
    "true", "true", "a.lat > -20", "b.lon < 100", "b.u > 0", "a.v > b.v", "a.k = b.k",
    "b.lat IN (SELECT lat FROM places)", "b.k IS NULL", "b.k > 2",
]  # fmt: skip
QUERIES = [
    "SELECT avg(a.u - b.u), count(b.v), sum(b.k), count(*) FROM {}",
    "SELECT a.lat, max(a.v * b.k), min(b.lon) FROM {} GROUP BY a.lat ORDER BY ALL",
    "SELECT b.lon AS lat, b.k, weighted_avg(a.u, abs(b.u)) AS u FROM {} GROUP BY ALL HAVING max(b.u) > 0",
    "SELECT a.lat, b.lon, a.u - b.u, b.v, a.v FROM {}",
    "SELECT b.k AS u, a.k + b.k AS k FROM {} ORDER BY b.u, a.u, k, u LIMIT 5",
    "SELECT a.lon, sum(a.k * b.k) OVER (PARTITION BY b.lat) FROM {}",
    "SELECT a.lon, (SELECT count(*) FROM places q WHERE q.lon = b.lon), a.k - b.k FROM {}",
    "SELECT list_transform([{{'k': 1}}], lambda b: b.k + a.k)[1], a.k - b.k FROM {}",
]


@pytest.fixture(autouse=True)
def _small_grids_align(monkeypatch):
    monkeypatch.setattr(alignment, "FEWEST_CELLS", 0)


def related(rng, dataset):
    """Other values on some of the same coordinates, in another order and other chunks."""

    def picked(size):
        every = np.arange(size)
        ways = [every, every, every[::-1], every[size // 3 :], np.roll(every, 2), rng.permutation(size), every // 2]
        return ways[rng.choice(len(ways), p=[0.2, 0.2, 0.15, 0.15, 0.15, 0.1, 0.05])]

    other = dataset.isel({dim: picked(size) for dim, size in dataset.sizes.items()})
    other = other.assign(u=other.u * 2 + 1, k=-other.k)
    return other, other.chunk({dim: int(rng.integers(1 + size // 4, 2 + size)) for dim, size in other.sizes.items()})


@pytest.mark.parametrize("seed", range(4 * SEEDS))
def test_generated_joins(con, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    shrink_limits(rng, monkeypatch)
    monkeypatch.setattr(aligned, "MOST_LABEL_CELLS", int(rng.choice([0, 10**6])))
    monkeypatch.setattr(alignment, "LEAST_GAIN", 1 + 3 * (seed % 2))
    dataset, chunked = generated.grid(rng)
    (other, other_chunked), small = related(rng, dataset), generated.small_tables(rng)
    tables = {"ds": chunked, "other": other_chunked if rng.random() < 0.7 else other, **small}
    reference = native(ds=dataset, other=other, **small)
    for join in rng.permutation(JOINS)[:10]:
        query = rng.choice(QUERIES).format(f"{join} WHERE {rng.choice(FILTERS)}")
        assert_same(con.sql(query, tables=tables), reference, query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT time, avg(a.air - b.air) FROM ds a JOIN other b USING (time, lat, lon) GROUP BY time",
        "SELECT count(*), max(b.air) FROM ds a, other b WHERE a.time = b.time AND a.lat = b.lat AND a.lon = b.lon",
        "SELECT lat, avg(a.air - b.air) FROM other a LEFT JOIN ds b USING (time, lat, lon) GROUP BY lat",
        "SELECT lat, sum(air * area) FROM ds JOIN areas USING (lat, lon) GROUP BY lat",
        "SELECT time, avg(air - height) FROM ds JOIN heights USING (lat, lon) GROUP BY time",
        "SELECT year(time), avg(a.air - b.air) FROM ds a JOIN normal b ON month(time) = month AND a.lat = b.lat "
        "AND a.lon = b.lon GROUP BY 1",
    ],
)
def test_the_join_is_folded(con, weather, query):
    air = weather[["air"]].reset_coords(drop=True)
    tables = {
        "ds": air,
        "other": (air + 1).isel(lat=slice(None, None, -1), time=slice(3, None)),
        "areas": air.isel(time=0, drop=True).rename(air="area"),
        "normal": air.groupby("time.month").mean(),
    }
    heights = {"heights": weather.area.to_dataframe("height").reset_index()}
    result = con.sql(query, tables={name: table.chunk(lat=2) for name, table in tables.items()} | heights)
    assert_same(result, native(**tables, **heights), query)
    assert result.explain().count(" aligned with ") == result.explain().count("; folded") == 1
    assert result.stats.chunks_read == result.stats.chunks_planned


@pytest.mark.parametrize(
    "items",
    ["*", "a.*, b.air", "* EXCLUDE (lon)", "a", "#2", "COLUMNS('^l')", "b.air.abs()", "air_1: b.air, time, b.time"],
)
def test_any_select_list_keeps_its_meaning(con, weather, items):
    air = weather[["air"]].reset_coords(drop=True)
    tables = {"ds": air, "other": air.isel(lon=slice(1, None)) * 2}
    query = f"SELECT {items} FROM ds a JOIN other b USING (time, lat, lon)"
    assert_same(con.sql(query, tables=tables), native(**tables), query)


def test_only_chunks_that_both_grids_cover_are_read(con, weather):
    (model, read), (seen, seen_read) = (
        recorded(d[["air"]], time=2) for d in (weather, weather.isel(time=slice(20, 24)))
    )
    query = "SELECT max(abs(a.air - b.air)) FROM a JOIN b USING (time, lat, lon)"
    assert con.sql(query, tables={"a": model, "b": seen}).fetchall() == [(0,)]
    assert (len(read), len(seen_read)) == (2, 2)


def test_filters_hold_when_a_join_does_not_align(con, weather):
    query = "SELECT sum(a.air - b.air) FROM ds a JOIN ds b ON year(a.time) = year(b.time) WHERE month(b.time) > 7"
    assert_same(con.sql(query, tables={"ds": weather.chunk(time=2)}), native(ds=weather), query)


def test_explain_does_not_compute_a_large_climatology(con, weather, monkeypatch):
    monkeypatch.setattr(small_sides, "MOST_ROWS", 0)
    query = """
        WITH normal AS (SELECT month(time) AS m, lat, lon, avg(sst) AS mean FROM ds GROUP BY ALL)
        SELECT time, max(sst - mean) FROM ds JOIN normal n ON month(time) = m AND ds.lat = n.lat AND ds.lon = n.lon
        GROUP BY time"""
    hours = [weather[["sst"]].assign_coords(time=weather.time + np.timedelta64(n, "h")) for n in range(3)]
    watched, read = recorded(long := xr.concat(hours, "time"), time=24)
    result = con.sql(query, tables={"ds": watched})
    assert "aligned with n instead" in result.explain()
    assert not read
    assert_same(result, native(ds=long), query)
    assert len(read) == 2 * 3


def test_a_filter_on_a_climatology_narrows_its_grid(con, weather, monkeypatch):
    monkeypatch.setattr(small_sides, "MOST_ROWS", 0)
    query = """
        WITH n AS (SELECT lat, lon, max(air) AS most FROM ds GROUP BY ALL)
        SELECT min(air - most) FROM ds JOIN n USING (lat, lon) WHERE n.lon = 0"""
    watched, read = recorded(weather[["air"]], lon=2)
    assert_same(con.sql(query, tables={"ds": watched}), native(ds=weather), query)
    assert set(read) == {("air", 0, 0, 0)}


def test_a_difference_comes_back_as_a_dataset(con, weather, monkeypatch):
    monkeypatch.setattr(slices, "FEWEST_CELLS", 0)
    other = (weather * 2).isel(time=slice(5, None), lat=slice(None, None, -1))
    query = "SELECT time, lat, lon, b.air - a.air AS air FROM a JOIN b USING (time, lat, lon)"
    got = con.sql(query, tables={"a": weather, "b": other}).to_xarray()
    xr.testing.assert_equal(got.air, weather.air.isel(time=slice(5, None)).reset_coords(drop=True))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(a.air - b.air) FROM (FROM other WHERE EXISTS (FROM normal WHERE mean > air + 9)) a "
        "JOIN ds b USING (time, lat, lon)",
        "SELECT -a.air AS air, b.air FROM ds a JOIN other b USING (time, lat, lon) ORDER BY air LIMIT 3",
        "SELECT to_json(struct_pack(b.air))::VARCHAR AS text FROM ds a JOIN other b USING (time, lat, lon)",
        "SELECT count(*) FROM ds a JOIN other b USING (time, lat, lon) "
        "WHERE (a.air + b.air - 570)::UINT8 > 1 AND floor(a.air) > 285 AND floor(b.air) > 285",
        "SELECT sum(air - mean), max(normal.rowid) FROM ds JOIN normal USING (lat, lon)",
        "SELECT sum(air - main.normal.mean) FROM ds JOIN main.normal USING (lat, lon)",
        "SELECT air - mean, lat AS spread FROM ds JOIN normal USING (lat, lon) ORDER BY -spread, 1 LIMIT 3",
    ],
)
def test_names_and_guards_keep_their_meaning(con, weather, query):
    air = weather[["air"]].reset_coords(drop=True)
    tables = {"ds": air, "other": air.isel(time=slice(1, None)).roll(lon=1)}
    for name, table in tables.items():
        con.register(name, table)
    for connection in (con, reference := native(**tables)):
        connection.sql("CREATE TABLE normal AS SELECT lat, lon, max(air) mean, min(air) spread FROM ds GROUP BY ALL")
    assert_same(con.sql(query), reference, query)


@pytest.mark.parametrize(
    ("query", "chunks"),
    [
        ("SELECT avg(air - y) FROM ds JOIN track t ON ds.time = t.time AND abs(lat - y) < 1 AND abs(lon - x) < 1", 2),
        ("SELECT avg(air - area) FROM ds JOIN cells USING (lat, lon) WHERE corner IN (1, 2)", 2 * 2),
        ("SELECT avg(air - area) FROM ds JOIN cells USING (lat, lon) WHERE corner IN (3, 4)", 0),
        ("SELECT avg(air * area) FROM ds JOIN areas USING (lat, lon) WHERE lat > 45 AND lon < 5", 2 + 1),
        ("SELECT avg(air * area) FROM ds JOIN areas USING (lat, lon) JOIN track ON lat = y AND lon = x", 2 * 2 + 2),
    ],
)
def test_a_few_places_read_only_their_chunks(con, weather, query, chunks):
    plain = {"ds": weather[["air"]], "areas": weather[["area"]]}
    (grid, read), (areas, areas_read) = (recorded(table, time=12, lat=2, lon=2) for table in plain.values())
    cells = weather.area.to_dataframe().reset_index().assign(corner=[1, *[0] * 46, 2], name="unused")
    ends = {"time": weather.time[[0, -1]], "y": weather.lat[[0, -1]], "x": weather.lon[[0, -1]]}
    small = {"cells": cells, "track": pd.DataFrame({name: values.values for name, values in ends.items()})}
    assert_same(con.sql(query, tables={"ds": grid, "areas": areas, **small}), native(**plain, **small), query)
    assert len(read) + len(areas_read) == chunks


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(a.air - b.air * c.air) FROM ds a JOIN ds b USING (lat, lon) "
        "JOIN ds c ON c.time = a.time AND c.time = b.time AND c.lat = a.lat AND c.lon = a.lon",
        "FROM (SELECT a.time AS x, b.time AS y, a.air - b.air FROM ds a JOIN ds b USING (lat, lon)) WHERE x = y",
    ],
)
def test_a_dimension_that_is_tied_later_is_not_squared(con, weather, query):
    assert "aligned" not in con.sql(query, tables={"ds": weather}).explain()


@pytest.mark.parametrize(
    ("chunks", "order", "where", "is_aligned"),
    [
        ({"time": 7}, slice(None, None, -1), "true", True),
        ({"lat": 1, "lon": 1}, slice(None), "true", False),
        ({"lat": 1, "lon": 1}, slice(None), "lat < 8 AND lon = 0", False),
        ({"time": 30}, np.random.default_rng(0).permutation(60), "true", False),
    ],
)
def test_chunks_that_would_be_read_over_and_over_are_left_to_duckdb(con, monkeypatch, chunks, order, where, is_aligned):
    monkeypatch.setattr(aligned, "CACHE_BYTES", 10_000)
    monkeypatch.setattr(blocks, "TARGET_CELLS", 1)
    sizes = {"time": 60, "lat": 8, "lon": 6}
    grid = xr.Dataset({"v": (sizes, np.ones([*sizes.values()]))}, {dim: range(size) for dim, size in sizes.items()})
    tables = {"maps": grid.chunk(time=1), "other": grid.isel(time=order).chunk(chunks)}
    query = f"SELECT max(a.v - b.v) FROM maps a JOIN other b USING (time, lat, lon) WHERE {where}"
    assert ("aligned" in con.sql(query, tables=tables).explain()) == is_aligned
