"""Queries in which pruning or folding could change the answer."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sciduck_nb
from tests.conftest import OFFLINE
from tests.oracle import assert_same, native

PLACES = pd.DataFrame({"lon": [0, 10, 10, None, 99], "name": list("abcde"), "weight": [1, 2, 3, 4, None]})
QUERIES = """
SELECT max(lon, 3), arg_max(lon, lon, 2) FROM ds
SELECT list(DISTINCT lon ORDER BY lon), count(*) FROM ds WHERE air > 300
SELECT lon FROM ds GROUP BY lon ORDER BY avg(air) LIMIT 2
SELECT lon, grouping(lon, year(time)), sum(air) FROM ds GROUP BY CUBE (lon, year(time))
SELECT lon, avg(air) - lag(avg(air)) OVER w FROM ds GROUP BY lon WINDOW w AS (ORDER BY lon)
SELECT lon, avg(air) AS a FROM ds GROUP BY lon QUALIFY rank() OVER (ORDER BY a) < 3
SELECT lon, avg(air) AS air FROM ds GROUP BY lon HAVING air > 285
SELECT avg(air) AS lon FROM ds GROUP BY lon
SELECT lon // 20 AS lon, count(*) FROM ds GROUP BY lon
SELECT lon // 20 AS lon, count(*) FROM ds WHERE lon > 1 GROUP BY 1
SELECT air - 273 AS c, c * 2 FROM ds WHERE c > 30
SELECT avg(air) AS a, a * 2, count() FROM ds
SELECT #3, count(*) FROM ds GROUP BY 1
SELECT avg(COLUMNS('air|sst')) FROM ds
SELECT air.max(), lon.abs() FROM ds WHERE lon.abs() > 10 GROUP BY ALL
SELECT geomean(air), avg(ds.sst) FROM ds
SELECT sum(air ORDER BY lon), sum(DISTINCT lon), avg(DISTINCT lon) FROM ds
SELECT count(*) FROM ds WHERE list_filter([10, 20], lambda lon: lon > 15)[1] = lon
SELECT count(*), (SELECT max(air)) FROM ds
SELECT lon, (SELECT count(*) FROM places p WHERE p.lon = ds.lon), avg(air) FROM ds GROUP BY lon
SELECT count(air) FROM ds WHERE EXISTS (FROM places WHERE places.lon = ds.lon)
SELECT count(air) FROM ds WHERE lon NOT IN (SELECT lon FROM places)
SELECT count(air) FROM ds WHERE lon > ALL (SELECT weight FROM places WHERE weight > 0)
SELECT count(air) FROM ds WHERE lon = (SELECT lon FROM places WHERE false)
SELECT count(air) FROM ds WHERE air IN (SELECT max(air) FROM ds GROUP BY lon)
SELECT name, count(*), count(air) FROM places LEFT JOIN ds USING (lon) GROUP BY name
SELECT name FROM places LEFT JOIN ds USING (lon) WHERE lat IS NULL
SELECT name, count(lat) FROM places LEFT JOIN ds ON ds.lon = places.lon AND lat > 45 GROUP BY name
SELECT count(*), count(name) FROM ds LEFT JOIN places ON ds.lon = places.lon AND lat > 45 AND air > 285
SELECT count(*), count(air) FROM ds FULL JOIN places USING (lon) WHERE lon > 50
SELECT count(*) FROM ds LEFT JOIN places USING (lon) WHERE name IS NULL
SELECT count(air) FROM ds JOIN places ON ds.lon IS NOT DISTINCT FROM coalesce(places.lon, 70)
SELECT count(air) FROM ds, (VALUES (1)) v(k) LEFT JOIN places ON k = 7 WHERE ds.lon = coalesce(places.lon, 70)
SELECT sum(weight), avg(weight), sum(air * weight), weighted_avg(air, weight), max(name) FROM ds JOIN places USING (lon)
SELECT name, avg(air) FROM ds JOIN places ON air > 280 + weight GROUP BY name
SELECT name, avg(air) FROM ds JOIN places ON ds.lon = places.lon OR lat < weight GROUP BY name
SELECT lon::VARCHAR, count(air) FROM (VALUES (10), (20)) v(lon) JOIN ds USING (lon) WHERE lon::VARCHAR = '10' GROUP BY 1
SELECT count(air) FROM ds NATURAL JOIN places
SELECT name, count(*) FROM ds ASOF JOIN (FROM places WHERE name <> 'c') p ON ds.lon >= p.lon GROUP BY name
SELECT count(*), sum(x) FROM ds, range(lon::INT // 20) r(x) WHERE lat > 45
SELECT count(*), sum(x) FROM ds, LATERAL (SELECT air + lon AS x) WHERE lat > 45
SELECT count(*) FROM (SELECT unnest([lon, lon + 1]) AS lon FROM ds) WHERE lon = 11
SELECT count(*) FROM (FROM ds ORDER BY time, lat, lon LIMIT 20) WHERE lon = 10
SELECT count(*) FROM (SELECT lon, row_number() OVER (ORDER BY time, lat, lon) AS n FROM ds) WHERE lon = 10 AND n < 20
SELECT lat, avg(air) FROM (SELECT lon AS lat, lat AS lon, -air AS air FROM ds WHERE lat > 20) WHERE lat > 20 GROUP BY lat
SELECT k, sum(one) FROM (SELECT 1 AS one, 'k' AS k FROM ds) GROUP BY k
SELECT count(*) FROM (SELECT * EXCLUDE (lon) RENAME (lat AS lon) FROM ds) WHERE lon > 35
SELECT count(*), max(air) FROM (SELECT time, air FROM ds UNION ALL BY NAME SELECT sst AS air FROM ds) WHERE time > '2001-06-01'
WITH c AS (FROM ds WHERE lon > 10) SELECT (WITH c AS (SELECT 1) SELECT count(*) FROM c), count(*) FROM c
WITH places AS (SELECT 70 AS lon) SELECT count(air) FROM ds JOIN places USING (lon)
WITH m AS (SELECT lon, avg(air) AS mean FROM ds GROUP BY lon) SELECT time, avg(air - mean) FROM ds JOIN m USING (lon) GROUP BY 1
SELECT count(*) FROM ds a JOIN ds b ON a.time = b.time + INTERVAL 1 MONTH AND a.lat = b.lat AND a.lon = b.lon WHERE a.air > b.air
SELECT DISTINCT ON (lon) lon, air FROM ds ORDER BY lon, air
SELECT DISTINCT lon, count(*) OVER () FROM ds
SELECT DISTINCT max(air) > 0 FROM ds GROUP BY lon
SELECT -air AS air FROM ds ORDER BY air LIMIT 3 OFFSET 2
SELECT sst FROM ds ORDER BY sst NULLS FIRST LIMIT 3
SELECT sst FROM ds WHERE lat > 45 AND lon < 30 AND month(time) = 1 ORDER BY sst DESC LIMIT 6
SELECT lon FROM (SELECT lon, air FROM ds) ORDER BY air DESC, count(*) OVER (PARTITION BY lon) LIMIT 2
SELECT air, sum(air) OVER () FROM ds ORDER BY air LIMIT 2
SELECT count(*) FROM ds WHERE air > 285.123456789 AND sst < 3e2 AND air <> 1e60 AND sst > NULL IS NULL
SELECT count(*) FROM ds WHERE air < 'nan'::FLOAT AND air > '285'
SELECT sum(air), min(time), stddev(air), count(*), bool_or(air > 0) FROM ds WHERE false
SELECT stddev(air), stddev_pop(air), var_samp(sst) FROM ds GROUP BY time, lat, lon
SELECT avg(time), max(time - INTERVAL 1 DAY), min(time::DATE) FILTER (air > 310), max(air::VARCHAR) FROM ds
SELECT sum(air::DECIMAL(9, 3)), min(air::DECIMAL(30, 20)), sum(air::HUGEINT), sum(air > 285), sum(NULL) FROM ds
SELECT sum(1), sum(0.1), avg(2), count(NULL), count(1), max('a'), var_pop(3) FROM ds
SELECT CASE WHEN lon > 0 THEN 100 // lon::INT END, count(air) FROM ds GROUP BY ALL
SELECT avg(air) + lon, max(lat) FROM ds GROUP BY lon
SELECT 1 FROM ds HAVING count(air) > 1
SELECT count(*) FROM ds GROUP BY ()
SELECT min(if(lon > 0, 'a', 'B') COLLATE NOCASE) FROM ds
SELECT name, count(*) FILTER (air IS NULL), count(coalesce(air, 0)), count(lon) FROM places LEFT JOIN ds USING (lon) GROUP BY 1
SELECT name, count(*) FROM places LEFT JOIN ds USING (lon) WHERE air IS NULL GROUP BY 1
SELECT lat, max(COLUMNS('air|sst')) FROM ds GROUP BY lat HAVING air > 300 ORDER BY sst
SELECT sum(air::HUGEINT * 10000000000000000000) FROM ds
SELECT time, air FROM ds ORDER BY time DESC, air LIMIT 3 OFFSET 47
SELECT time, air FROM ds WHERE air > 300 ORDER BY time DESC, air LIMIT 30
SELECT time, air FROM ds ORDER BY month(time), air LIMIT 3
SELECT -lon AS lon, air FROM ds ORDER BY lon, air LIMIT 3
SELECT -lon AS lon, air FROM ds ORDER BY lon + 1, air LIMIT 3
SELECT lon, air FROM ds ORDER BY nullif(lon, 30) NULLS FIRST, air LIMIT 3
SELECT lon, air FROM ds ORDER BY if(lon > 0, 'a', 'A') COLLATE NOCASE, air LIMIT 3
FROM ds ORDER BY abs(lat - 25) + abs(lon - 21), air LIMIT 30
SELECT lon FROM ds EXCEPT ALL SELECT lon FROM places
SELECT band + avg(air) FROM (SELECT lat // 20 AS band, air FROM ds JOIN places USING (lon)) GROUP BY band
SELECT median(lat), count(DISTINCT lat) FROM ds WHERE air > 310
SELECT lat > 25, median(lat) FROM ds GROUP BY 1
SELECT lon, count(*) FROM (FROM places FULL JOIN ds USING (lon) JOIN (SELECT 10 AS lat) t ON t.lat = ds.lat) GROUP BY 1
SELECT k, count(air) FROM (SELECT 1 + 1 AS k, air FROM ds JOIN places USING (lon) WHERE lat > 99) GROUP BY ALL
SELECT lon // 20 AS lat, avg(air) FROM (SELECT lon, air FROM ds JOIN places USING (lon)) GROUP BY lat
SELECT max(air) AS lat FROM (SELECT -lat AS y, air FROM ds JOIN places USING (lon)) GROUP BY y ORDER BY y LIMIT 2
SELECT y, max(air) AS air FROM (SELECT -lat AS y, -air AS air FROM ds JOIN places USING (lon)) GROUP BY y HAVING air < -262
SELECT sum(c) AS d FROM (SELECT air - 1 AS d, d * 2 AS c FROM ds JOIN places USING (lon) WHERE d > 280)
SELECT a, b, count(*) FROM (SELECT lat AS a, lat AS b FROM ds JOIN places USING (lon)) GROUP BY ROLLUP (a, b)
SELECT count(*), sum((SELECT lat)) FROM (SELECT -lat AS lat FROM ds JOIN places USING (lon))
SELECT count(one), count(*) FROM (SELECT coalesce(weight, 1) AS one FROM ds LEFT JOIN places USING (lon))
WITH j AS (FROM ds JOIN places USING (lon)) SELECT count(*) / (SELECT count(*) FROM j) FROM j WHERE air > 290
WITH j AS (FROM ds JOIN range(3) r(lon) USING (lon)) SELECT max(j.air), min(j) IS NULL FROM j
"""
FOLDED = """
SELECT name, count(*), avg(air), stddev(sst), sum(weight) FROM places LEFT JOIN ds USING (lon) GROUP BY name
SELECT count(*), count(air) FROM places LEFT JOIN ds USING (lon)
SELECT count(*), count(air) FROM ds RIGHT JOIN places ON ds.lon = places.lon AND air > 305
SELECT count(*), sum(one), count(a) FROM places LEFT JOIN (SELECT lon, 1 AS one, coalesce(sst, 0) AS a FROM ds) USING (lon)
SELECT lat, avg(COLUMNS('air|sst')), max(COLUMNS(lambda c: c = 'air')) AS "top_\\0" FROM ds GROUP BY ALL
SELECT m, avg(air), max(k) FROM (SELECT month(time) AS m, m * 2 AS k, air FROM ds WHERE k > 4) GROUP BY 1
SELECT avg(celsius(air)), max(fahrenheit(sst)) FROM ds WHERE celsius(sst) > 10
SELECT sum(air::HUGEINT), max(DATE '2000-01-01' + air::INT) FROM ds
SELECT lat FROM ds UNION SELECT lon FROM ds
SELECT year(time), count(DISTINCT time), count(DISTINCT lat), count(DISTINCT lon // 20) FROM ds GROUP BY ROLLUP (1)
SELECT count(DISTINCT lat), count(DISTINCT lon), count(*) FROM ds WHERE lat > 99
SELECT count(DISTINCT lat), count(DISTINCT lon), count(DISTINCT time) FROM ds WHERE lat > lon
SELECT name FROM places WHERE lon IN (SELECT lon FROM ds)
SELECT median(lat), median(time), count(DISTINCT (lat, lon)), count(DISTINCT time), avg(air) FROM ds
SELECT name, median(time), median(lat::VARCHAR), count(DISTINCT lon) FROM ds JOIN places USING (lon) GROUP BY ROLLUP (1)
SELECT median(lat), approx_count_distinct(lat) FROM ds WHERE lon > 99
WITH j AS (FROM ds LEFT JOIN places ON ds.lon = places.lon) SELECT lon, lon_1, avg(air) FROM j GROUP BY ALL
SELECT weighted_avg(CASE WHEN lat > 0 THEN air END, 1 / lat) FROM ds
SELECT DISTINCT ON (year(time)) time, lat FROM ds ORDER BY year(time), month(time) DESC, lat
WITH j AS (FROM ds JOIN places USING (lon)) SELECT name, month(time), avg(air) AS air FROM j GROUP BY ALL ORDER BY ALL
WITH p AS (FROM places WHERE weight < 4), j AS (SELECT g.*, upper(name) AS site FROM ds g JOIN p ON g.lon = p.lon), c AS (SELECT site, time, air - 273 AS air FROM j WHERE lat > 5) SELECT site, max(air) AS air FROM c WHERE year(time) = 2001 GROUP BY site HAVING count(air) > 1 ORDER BY air, site LIMIT 2
"""
MACROS = "CREATE OR REPLACE MACRO celsius(x) AS x - 273.15; CREATE OR REPLACE MACRO fahrenheit(air) AS celsius(air) * 1.8 + 32"


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(5)
    air = rng.normal(285, 10, (24, 6, 8)).astype("f4")
    dims = "time", "lat", "lon"
    coords = {
        "time": pd.date_range("2000", periods=24, freq="MS"),
        "lat": np.arange(50.0, -1, -10),
        "lon": np.arange(0, 80, 10),
    }
    dataset = xr.Dataset({"air": (dims, air), "sst": (dims, np.where(air > 290, np.nan, air))}, coords)
    return {"ds": dataset.chunk(time=12, lon=3), "places": PLACES}, native(ds=dataset, places=PLACES)


@pytest.mark.parametrize("query", QUERIES.strip().splitlines())
def test_same_as_duckdb(tables, query):
    sources, reference = tables
    assert_same(sciduck_nb.sql(query, tables=sources), reference, query)


@pytest.mark.parametrize(
    ("setup", "query"),
    [
        ("SET default_order = 'DESC'", "SELECT month(time) < 4, avg(air) FROM ds GROUP BY 1"),
        ("SET default_order = 'DESC'", "SELECT year(time), max(time) FROM ds GROUP BY 1"),
        ("SET default_order = 'DESC'", "SELECT lon, air FROM ds ORDER BY lon, air LIMIT 3"),
        ("SET integer_division = true", "SELECT lon / 30 AS k, avg(air), avg(air::INT / 2) AS a FROM ds GROUP BY 1"),
        ("CREATE MACRO weighted_avg(w, x) AS sum(w * x) / sum(w)", "SELECT weighted_avg(lat, air) FROM ds"),
        ("SET arrow_output_version = '1.4'; SET produce_arrow_string_view = true", "SELECT min(lon::TEXT) FROM ds"),
        ("CREATE MACRO log(x) AS ln(x)", "SELECT avg(log(air)) FROM ds WHERE log(lat + 1) > 3"),
        ("CREATE MACRO sum(x) AS max(x)", "SELECT count(air) FROM ds"),
    ],
)
def test_follows_the_settings_and_macros_of_its_connection(con, tables, setup, query):
    sources, _ = tables
    reference = native(ds=sources["ds"])
    reference.execute(setup)
    con.sql(setup)
    assert_same(con.sql(query, tables=sources), reference, query)


def test_a_stored_macro_that_replaces_a_function_is_followed(tables, tmp_path):
    with sciduck_nb.connect(str(tmp_path / "a.db"), **OFFLINE) as con:
        con.sql("CREATE MACRO log(x) AS 7")
    with sciduck_nb.connect(str(tmp_path / "a.db"), **OFFLINE) as con:
        assert con.sql("SELECT max(log(air) + 0 * air) FROM ds", tables=tables[0]).fetchall() == [(7,)]


@pytest.mark.parametrize("query", FOLDED.strip().splitlines())
def test_folds_to_the_same(con, tables, query):
    sources, reference = tables
    reference.execute(MACROS)
    con.sql(MACROS)
    result = con.sql(query, tables=sources)
    assert_same(result, reference, query)
    assert "; folded" in result.explain()
    assert "not folded" not in result.explain()
