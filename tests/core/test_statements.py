import numpy as np
import pandas as pd
import pytest

import sciduck_nb
from tests.conftest import OFFLINE
from tests.oracle import assert_same, native


@pytest.fixture
def store(weather, tmp_path):
    path = tmp_path / "it's a é.zarr"
    weather[["air"]].to_zarr(path, consolidated=False)
    return "'" + str(path).replace("'", "''") + "'"


@pytest.mark.parametrize(
    "script",
    [
        "SHOW ds",
        "FROM query('SELECT max(air) FROM ds')",
        pytest.param("FROM (" * 120 + "SELECT max(air) FROM ds" + ")" * 120, id="deep subqueries"),
        pytest.param("SELECT max(" + " + ".join(["lon"] * 120) + ") AS total FROM ds", id="long sum"),
        pytest.param("SELECT count(air) FROM ds WHERE " + " OR ".join(f"lon = {i}" for i in range(1100)), id="long or"),
        "SUMMARIZE SELECT lat, lon FROM ds",
        "PIVOT ds ON year(time) USING max(air) GROUP BY lat",
        "PIVOT (SELECT lat, lon, air FROM ds WHERE lon < 20) ON lon USING min(air)",
        "FROM (SELECT lat, lon, air FROM ds) PIVOT (max(air) FOR lon IN (0, 10))",
        "UNPIVOT ds ON air, lon",
        "CREATE TABLE t AS SELECT lat, avg(air) FROM ds GROUP BY lat; FROM t",
        "CREATE TABLE t AS FROM ds WITH NO DATA; INSERT INTO t FROM ds WHERE lon = 10; FROM t",
        "CREATE TABLE t(k FLOAT PRIMARY KEY); INSERT INTO t SELECT DISTINCT lat FROM ds ON CONFLICT DO NOTHING; FROM t",
        "CREATE TABLE t AS SELECT 10 AS x, 0.0::FLOAT AS y; UPDATE t SET y = air FROM ds "
        "WHERE lon = x AND lat > 50 AND time = '2000-01-01'; FROM t",
        "CREATE TABLE t AS FROM range(30) r(x); DELETE FROM t USING ds d WHERE d.lon = x; FROM t",
        "CREATE TABLE t AS FROM range(30) r(x); DELETE FROM t WHERE x IN (SELECT lon FROM ds); FROM t",
        "CREATE TABLE t(x INT); WITH ds AS (SELECT 1 AS lon) INSERT INTO t SELECT lon FROM ds; FROM t",
        "CREATE TABLE t(x DOUBLE); MERGE INTO t USING ds ON x = lon WHEN NOT MATCHED THEN INSERT VALUES (lon); FROM t",
        "CREATE VIEW v(a, b) AS SELECT lat, air FROM ds; CREATE VIEW w AS FROM v WHERE a > 20; SELECT max(b) FROM w",
        "CREATE VIEW v AS SELECT 1 AS air; CREATE VIEW w AS FROM v; CREATE OR REPLACE VIEW v AS SELECT air FROM ds; FROM w",
        "CREATE VIEW v AS FROM ds; DESCRIBE v",
        "CREATE MACRO m(y, x := 10) AS TABLE SELECT air FROM ds WHERE lat > y AND lon = x; FROM m(30)",
        "CREATE MACRO m(y) AS (SELECT max(air) FROM ds WHERE lat > y); SELECT m(5) AS a, m(i) AS b FROM range(2) r(i)",
        "PREPARE p AS SELECT count(air) FROM ds WHERE lat > ? AND lon = ?; EXECUTE p(20, 10)",
        "BEGIN; CREATE TABLE t AS FROM ds; ROLLBACK; SELECT count(*) FROM ds",
        "WITH ds AS (SELECT lat + 1 AS lat FROM ds) SELECT max(lat) FROM ds /* FROM ds */ -- ds",
        "WITH RECURSIVE r(i) AS (SELECT min(lon) FROM ds UNION SELECT lon FROM ds, r WHERE lon = i + 10) FROM r",
        "SELECT (SELECT max(air) FROM ds WHERE lon = i) FROM range(20) r(i)",
        "SELECT max(COLUMNS('^l')), count(ds) FROM ds",
        "SELECT lat, list(air ORDER BY time, lon)[1] FROM ds GROUP BY ALL",
        "SELECT x, avg(z) FROM ds AS d(t, x, y, z) WHERE y > 10 GROUP BY x ORDER BY ALL",
        "SELECT month(time) AS m, avg(air) AS air FROM ds WHERE m < 3 GROUP BY m HAVING avg(air) > 0 ORDER BY air",
        "FROM query_table('ds') WHERE lon = 0",
        "SELECT extract(year FROM time) AS \"é;?\", count(*) FROM DS GROUP BY 1;;",
        "SELECT r.i, air FROM range(3) r(i) ASOF JOIN (FROM ds WHERE lat > 50 AND month(time) = 1 AND year(time) = 2000) "
        "ON r.i * 15 >= lon",
    ],
)  # fmt: skip
def test_a_source_works_in_any_statement(con, weather, script):
    source = weather[["air"]]
    assert_same(con.sql(script, tables={"ds": source}), native(ds=source), script)


def test_copy_runs_once_when_submitted(con, weather, tmp_path):
    target = tmp_path / "out.csv"
    result = con.sql(f"COPY ds TO '{target}'", tables={"ds": weather})
    assert len(pd.read_csv(target)) == 1152
    target.unlink()
    assert result.fetchall() == [(1152,)]
    assert not target.exists()


def test_every_way_to_name_a_store(con, weather, store):
    path = store[1:-1].replace("''", "'")
    con.register("named", path)
    con.sql(f"SET VARIABLE place = {store}; CREATE MACRO opened(p) AS TABLE FROM read_zarr(p)")
    sources = [store, "named", f"read_zarr({store})", "read_zarr(getvariable('place'))", "read_zarr($p || '')"]
    for source in [*sources, "opened($p)", "named.time_lat_lon", f"{store}.time_lat_lon"]:
        assert con.sql(f"SELECT max(air) FROM {source}", {"p": path}).fetchall() == [(weather.air.max(),)]


def test_views_and_macros_survive_reopening(weather, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sciduck_nb.connect("kept.duckdb", **OFFLINE) as con:
        con.sql("CREATE VIEW v AS FROM 'it''s a é.zarr'; CREATE MACRO m(y) AS TABLE FROM v WHERE lat > y")
    monkeypatch.chdir("/")
    with sciduck_nb.connect(tmp_path / "kept.duckdb", read_only=True, **OFFLINE) as con:
        assert con.sql("SELECT count(air) FROM m(45)").fetchall() == [(192,)]
    with sciduck_nb.connect(**OFFLINE) as con:
        con.sql(f"ATTACH '{tmp_path}/kept.duckdb' AS other")
        assert con.sql("SELECT count(air) FROM other.v").fetchall() == [(1152,)]


def test_version_one_of_a_stored_view_still_opens(con, store):
    marker = "This reads a scientific source. Name it directly in a sciduck_nb query. Definition: "
    body = f'{{"version": 1, "sql": "SELECT air FROM {store}", "directory": "/", "pin": null, "choices": ["time_lat_lon"], "parameters": []}}'
    con._core.engine.rows(f"CREATE VIEW old AS SELECT NULL::FLOAT AS air WHERE error($${marker}{body}$$)")
    assert con.sql("SELECT count(air) FROM old").fetchall() == [(1152,)]


def test_names_resolve_in_order(con):
    def frame(value):
        return pd.DataFrame({"x": [value]})

    con.sql("CREATE TABLE t AS SELECT 'catalog' AS x")
    assert con.sql("FROM t").fetchall() == [("catalog",)]
    assert con.sql("FROM t", tables={"t": frame("call")}).fetchall() == [("call",)]
    assert con.sql("WITH t AS (SELECT 'cte') FROM t", tables={"t": frame("call")}).fetchall() == [("cte",)]
    local = frame("local")  # noqa: F841
    with pytest.raises(sciduck_nb.SqlError, match="local"):
        con.sql("FROM local")


def test_values_are_bound_not_pasted(con):
    hostile = "'; DROP TABLE t; --"
    values = [hostile, np.float32(1.5), np.datetime64("2000-01-02", "ns"), np.arange(2)]
    assert con.sql("SELECT ?, ?, ?, ?", values).fetchall() == [(hostile, 1.5, pd.Timestamp("2000-01-02"), [0, 1])]
    con.sql("CREATE VIEW v AS SELECT $text AS x", {"text": hostile})
    assert con.sql("FROM v").fetchall() == [(hostile,)]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT ari FROM ds", "Did you mean air"),
        ("SELEC 1", "syntax error"),
        ("FROM ds.nothing", "time_lat_lon"),
        ("FROM read_zarr('/no/such.zarr')", "/no/such.zarr"),
        ("SELECT $south", "south"),
        ("CREATE TABLE t(x INT); SELEC", "syntax error"),
        ("", "no statement"),
        ("DELETE FROM ds", "read-only"),
        ("FROM (VALUES ('a.zarr')) t(f), read_zarr(f)", "f is a column"),
        pytest.param("SELECT " + " + ".join(["air"] * 5000) + " FROM ds", "depth|deep", id="too deep"),
    ],
)
def test_mistakes_raise_at_once_and_leave_the_connection_usable(con, weather, query, message):
    with pytest.raises(sciduck_nb.Error, match=message) as caught:
        con.sql(query, tables={"ds": weather})
    assert "sciduck_" not in str(caught.value)
    assert con.sql("SHOW TABLES").fetchall() == []


def test_a_macro_takes_parameters_and_subqueries(con, weather):
    con.sql("CREATE MACRO m(y) AS TABLE SELECT max(lon) + y FROM ds", tables={"ds": weather})
    assert con.sql("FROM m($y + (SELECT max(lon) FROM w))", {"y": 1}, {"w": weather}).fetchall() == [(141,)]


def test_show_tables(con, weather):
    con.register("w", weather)
    assert con.sql("CREATE TABLE t(x INT); SHOW TABLES").fetchall() == [("t",), ("w",)]
    assert {"time_lat_lon", "lat_lon"} <= set(con.sql("SHOW TABLES FROM w").to_pandas().name)
