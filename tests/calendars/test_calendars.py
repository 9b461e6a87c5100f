"""Model calendars against cftime."""

import datetime

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sciduck_nb
from tests.conftest import OFFLINE

CALENDARS = ["noleap", "all_leap", "360_day", "julian", "standard"]
pytestmark = pytest.mark.filterwarnings("ignore::cftime.CFWarning")


def scattered(calendar):
    """Random instants from before year 0 to far ahead, and each day of some awkward years."""
    rng = np.random.default_rng(1)
    day = 86_400_000_000
    counts = [rng.integers(-900_000 * day, 900_000 * day, 500)]
    counts += [np.arange(start, start + 800) * day for start in (-719_900, -141_800, -25_600, -400, 10_700)]
    return cftime.num2date(np.unique(np.concatenate(counts)), "microseconds since 1970-01-01", calendar)


def series(times):
    return xr.Dataset({"v": ("time", np.arange(len(times), dtype=float))}, {"time": times})


def daily(calendar, days=720):
    return series(xr.date_range("2000-01-01", periods=days, calendar=calendar, use_cftime=True))


def column(ds, expression, **more):
    return [row[0] for row in ds.sql(f"SELECT {expression} FROM ds ORDER BY time", **more).fetchall()]


def iso(date):
    text = date.isoformat(" ")
    return text.rstrip("0") if "." in text else text


@pytest.mark.parametrize("calendar", CALENDARS)
def test_parts_agree_with_cftime(calendar):
    times = scattered(calendar)
    parts = """year(time), month(time), day(time), hour(time), minute(time), dayofyear(time), quarter(time),
        extract(second FROM time), date_part('doy', time), time.month(), time::VARCHAR, strftime(time, '%j of %m')"""
    expected = [
        (
            t.year, t.month, t.day, t.hour, t.minute, t.dayofyr, (t.month + 2) // 3,
            t.second, t.dayofyr, t.month, iso(t), f"{t.dayofyr:03} of {t.month:02}",
        )
        for t in times
    ]  # fmt: skip
    assert series(times[::-1]).sql(f"SELECT {parts} FROM ds ORDER BY time").fetchall() == expected


@pytest.mark.parametrize("calendar", CALENDARS)
def test_truncation_agrees_with_cftime(calendar):
    times = scattered(calendar)
    ds, midnight = series(times), {"hour": 0, "minute": 0, "second": 0, "microsecond": 0}
    expected = {
        "year": [t.replace(month=1, day=1, **midnight) for t in times],
        "quarter": [t.replace(month=(t.month - 1) // 3 * 3 + 1, day=1, **midnight) for t in times],
        "month": [t.replace(day=1, **midnight) for t in times],
        "day": [t.replace(**midnight) for t in times],
        "hour": [t.replace(minute=0, second=0, microsecond=0) for t in times],
    }
    for part, dates in expected.items():
        assert column(ds, f"date_trunc('{part}', time)::VARCHAR") == list(map(iso, dates)), part


@pytest.mark.parametrize("calendar", CALENDARS)
def test_arithmetic_agrees_with_cftime(calendar):
    times = scattered(calendar)
    ds, step = series(times), datetime.timedelta(days=45, hours=5)
    assert column(ds, "(time + INTERVAL '45 days 5 hours')::VARCHAR") == [iso(t + step) for t in times]
    assert column(ds, "(time - $step)::VARCHAR", params={"step": step}) == [iso(t - step) for t in times]
    assert column(ds, "time - lag(time) OVER (ORDER BY time)")[1:] == list(np.diff(times))
    assert all(column(ds, f"model_date(time::VARCHAR, '{calendar}') = time"))


@pytest.mark.parametrize("calendar", CALENDARS[:4])
def test_months_are_added_as_xarray_adds_them(calendar):
    ds = daily(calendar)
    times = list(ds.time.values)
    starts = [t.replace(year=t.year + t.month // 12 + 1, month=t.month % 12 + 1, day=1) for t in times]
    expected = [s.replace(day=min(t.day, s.daysinmonth)) for s, t in zip(starts, times, strict=True)]
    assert column(ds, "(time + INTERVAL 13 MONTH)::VARCHAR") == list(map(iso, expected))
    assert column(ds, "days_in_month(time)") == column(ds, "day(last_day(time))") == [t.daysinmonth for t in times]
    assert column(ds, "date_diff('day', DATE '2000-01-01', time)") == list(range(len(times)))
    assert column(ds, "date_diff('month', '2000-01-20', time)") == [t.year * 12 + t.month - 24001 for t in times]


@pytest.mark.parametrize(
    ("condition", "params", "days"),
    [
        ("time = '2000-02-30'", None, [59]),
        ("time = DATE '2000-02-30'", None, [59]),
        ("TIMESTAMP '2000-01-02 00:00:01' > time", None, [0, 1]),
        ("time BETWEEN '2000-02-29' AND '2000-03-01'", None, [58, 59, 60]),
        ("time BETWEEN '2000-12-29' AND '2000-12-31'", None, [358, 359]),
        ("time >= '2000-01-31' AND time < make_date(2000, 2, 2)", None, [30]),
        ("'2000-01-31' < time AND '2000-02-01' >= time", None, [30]),
        ("time IN ('2000-02-30', DATE '2001-01-01', NULL)", None, [59, 360]),
        ("time = ?", ["2000-02-30"], [59]),
        ("time = ?", [datetime.date(2000, 3, 1)], [60]),
        ("time <= ?", [np.datetime64("2000-01-02")], [0, 1]),
        ("time = ?", [pd.Timestamp("2000-03-01")], [60]),
        ("time = ?", [cftime.Datetime360Day(2000, 2, 30)], [59]),
        ("time IN ?", [[cftime.Datetime360Day(2000, 2, 30)]], [59]),
        ("time IN ?", [["2000-02-30", "2000-01-01"]], [0, 59]),
        ("time = (SELECT max(time) FROM ds) - INTERVAL 1 YEAR", None, [359]),
        ("time IN (SELECT min(time) FROM ds)", None, [0]),
        ("date_trunc('month', time) = '2000-02-01' AND day(time) > 28", None, [58, 59]),
        ("time::VARCHAR LIKE '2000-02-3%'", None, [59]),
        ("TRY_CAST(time AS DATE) IS NULL", None, [59, 418, 419]),
    ],
)
def test_comparisons(condition, params, days):
    rows = daily("360_day").sql(f"SELECT v FROM ds WHERE {condition} ORDER BY time", params).fetchall()
    assert [row[0] for row in rows] == days


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM a WHERE time = '2000-01-31'", "360_day calendar has no date 2000-01-31"),
        ("FROM b WHERE time = DATE '2000-02-29'", "noleap calendar has no date"),
        ("FROM a WHERE time > '2000-13-01'", "has no date"),
        ("FROM a WHERE time > '2000'", "not a date"),
        ("FROM a JOIN b USING (time)", "360_day date with a noleap date"),
        ("FROM a NATURAL JOIN b", "360_day date with a noleap date"),
        ("FROM a JOIN b ON a.time < b.time", "Cannot compare"),
        ("FROM a WHERE time IN (SELECT time FROM b)", "Cannot compare"),
        ("FROM (SELECT max(time) t FROM a), (SELECT date_trunc('day', time) u FROM b) WHERE t > u", "Cannot compare"),
        ("FROM a JOIN real USING (time)", "model_date"),
        ("FROM a JOIN real ON a.time = real.time", "model_date"),
        ("SELECT dayofweek(time) FROM a", "no meaning"),
        ("SELECT epoch(time) FROM a", "no meaning"),
        ("SELECT date_trunc('week', time) FROM a", "has no week"),
        ("SELECT strftime(time, '%A') FROM a", "cannot write %A"),
        ("SELECT time + 1 FROM a", "INTERVAL"),
        ("SELECT time + to_months(v::INT) FROM a", "constant INTERVAL"),
        ("SELECT time::TIMESTAMP FROM a", "2000-02-30"),
        ("SELECT avg(time) FROM a", "avg"),
    ],
)
def test_what_cannot_be_right_raises(con, query, message):
    real = pd.DataFrame({"time": pd.to_datetime(["2000-01-01"])})
    with pytest.raises(sciduck_nb.Error, match=message):
        con.sql(query, tables={"a": daily("360_day"), "b": daily("noleap"), "real": real}).fetchall()


def test_model_date_joins_observations():
    days = pd.DataFrame({"day": pd.to_datetime(["2000-02-28", "2000-02-29", "2000-03-01", None])})
    query = "SELECT v FROM days LEFT JOIN ds ON time = model_date(day, 'noleap') ORDER BY day"
    assert daily("noleap").sql(query, tables={"days": days}).fetchall() == [(58,), (None,), (59,), (None,)]


def test_aliases_subqueries_and_windows():
    ds = daily("360_day")
    query = """SELECT date_trunc('month', time) AS m, month(m), count(*) FROM ds
        GROUP BY 1 HAVING m >= '2001-11-01' ORDER BY year(m), month(m)"""
    assert [row[1:] for row in ds.sql(query).fetchall()] == [(11, 30), (12, 30)]
    query = "WITH t(d) AS (SELECT time FROM ds) SELECT day(max(d)), 'to ' || max(d) FROM t WHERE d < '2000-03-01'"
    assert ds.sql(query).fetchall() == [(30, "to 2000-02-30 00:00:00")]
    assert column(ds, "sum(v) OVER (ORDER BY time RANGE INTERVAL 1 DAY PRECEDING)")[59:61] == [58 + 59, 59 + 60]
    assert column(ds, "day(CASE WHEN v = 0 THEN time ELSE '2000-02-30' END)")[:2] == [1, 30]
    assert ds.sql("SELECT month(time), year(time) FROM ds").columns == ['"month"("time")', '"year"("time")']


def test_dates_stay_dates_in_a_reopened_database(tmp_path):
    with sciduck_nb.connect(tmp_path / "db", **OFFLINE) as con:
        con.sql("CREATE TABLE kept AS FROM ds", tables={"ds": daily("360_day")})
    with sciduck_nb.connect(tmp_path / "db", **OFFLINE) as con:
        assert con.sql("SELECT time::VARCHAR FROM kept WHERE v = 59").fetchall() == [("2000-02-30 00:00:00",)]
        assert con.sql("SELECT day(time), v FROM kept WHERE time = '2000-02-30'").fetchall() == [(30, 59)]


def test_months_prune_and_fold():
    ds = daily("360_day").expand_dims(x=500).chunk(time=30)
    february = ds.sql("SELECT avg(v) FROM ds WHERE month(time) = 2 AND time < '2001-01-01'")
    assert february.fetchall() == [(44.5,)]
    assert february.stats.chunks_read == 1
    monthly = ds.sql("SELECT month(time) AS month, avg(v) AS v FROM ds GROUP BY 1")
    assert "not folded" not in str(monthly.explain())
    np.testing.assert_allclose(monthly.to_xarray().v, ds.v.groupby("time.month").mean(...))


@pytest.mark.parametrize("calendar", [*CALENDARS, "proleptic_gregorian"])
def test_to_xarray_restores_cftime(calendar):
    ds = daily(calendar)
    xr.testing.assert_identical(ds.sql("FROM ds").to_xarray(), ds)
    if calendar in CALENDARS[:4]:
        monthly = ds.sql("SELECT date_trunc('month', time) AS time, avg(v) AS v FROM ds GROUP BY 1").to_xarray()
        xr.testing.assert_allclose(monthly, ds.resample(time="MS").mean())


def test_standard_objects_are_timestamps():
    result = daily("standard").sql("SELECT time FROM ds WHERE time = ?", [cftime.DatetimeGregorian(2000, 2, 29)])
    assert result.fetchall() == [(datetime.datetime(2000, 2, 29),)]


@pytest.mark.parametrize("lazy", [False, True])
def test_variables_of_dates_with_gaps(lazy):
    ds = daily("noleap", 4)
    ds["onset"] = ("time", np.array([ds.time.values[3], np.nan, None, ds.time.values[0]]))
    ds = ds.chunk(time=2) if lazy else ds
    assert column(ds, "day(onset)") == [4, None, None, 1]
    assert column(ds, "date_trunc('year', onset) IS NULL") == [False, True, True, False]
    assert column(ds, "(onset + INTERVAL 1 MONTH)::VARCHAR")[:2] == ["2000-02-04 00:00:00", None]


def test_how_dates_leave():
    result = daily("360_day").sql("SELECT time FROM ds WHERE v = 59")
    date = cftime.Datetime360Day(2000, 2, 30)
    assert "2000-02-30" in repr(result)
    assert "2000-02-30" in result._repr_html_()
    assert result.fetchall() == [(date,)]
    assert list(result.to_pandas()["time"]) == [date]
    count = result.to_arrow()["time"][0]["cftime_360_day"].as_py()
    assert cftime.num2date(count, "microseconds since 1970-01-01", "360_day") == date


def test_to_zarr_keeps_the_calendar(con, tmp_path):
    ds = daily("360_day", 90)
    ds.sql("FROM ds").to_zarr(tmp_path / "a.zarr")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "a.zarr"), ds)
    assert con.sql(f"SELECT v FROM '{tmp_path}/a.zarr' WHERE time = '2000-02-30'").fetchall() == [(59,)]


def test_join_conditions_on_computed_dates():
    query = """WITH m AS (SELECT date_trunc('month', time) AS start, avg(v) AS mean FROM ds GROUP BY 1)
        SELECT max(v - mean) FROM ds JOIN m ON month(time) = month(m.start) AND year(start) = $year AND v < 360"""
    assert daily("360_day").sql(query, {"year": 2000}).fetchall() == [(14.5,)]
    query = """WITH m AS (SELECT DISTINCT date_trunc('month', time) AS start FROM ds)
        SELECT max(day(time) - day(start)) FROM ds ASOF JOIN m ON time >= start + INTERVAL 1 DAY"""
    assert daily("360_day").sql(query).fetchall() == [(29,)]


def test_string_agg_writes_iso_dates():
    joined = daily("360_day", 2).sql("SELECT string_agg(time, ';' ORDER BY time) FROM ds").fetchall()
    assert joined == [("2000-01-01 00:00:00;2000-01-02 00:00:00",)]


@pytest.mark.parametrize("operator", ["UNION ALL", "UNION BY NAME", "INTERSECT", "EXCEPT"])
def test_set_operations_need_one_calendar(operator):
    query = f"SELECT time FROM ds {operator} SELECT time FROM other ORDER BY time"
    with pytest.raises(sciduck_nb.Error, match="mixes the calendars"):
        daily("noleap", 3).sql(query, tables={"other": daily("360_day", 2)})
    assert daily("noleap", 3).sql(query, tables={"other": daily("noleap", 2)}).fetchall()


@pytest.mark.parametrize(
    ("constant", "expected"),
    [
        ("DATE '2001-02-28' + INTERVAL 2 DAY", "2001-02-30"),
        ("2 + make_date(2001, 2, 28)", "2001-02-30"),
        ("make_date(2001, 2, 30)", "2001-02-30"),
        ("last_day(DATE '2001-02-01')", "2001-02-30"),
        ("$start - INTERVAL 1 DAY", "2001-02-30"),
        ("(strptime('28/02/2001 20', '%d/%m/%Y %H') + INTERVAL 30 HOUR)::DATE", "2001-02-30"),
        ("date_trunc('year', DATE '2000-01-01' + 360) + INTERVAL 1 MONTH", "2001-02-01"),
    ],
)
def test_constants_are_worked_out_in_the_calendar(constant, expected):
    query = f"SELECT strftime(time, '%Y-%m-%d') FROM ds WHERE time = {constant}"
    params = {"start": datetime.date(2001, 3, 1)} if "$" in constant else None
    assert daily("360_day").sql(query, params).fetchall() == [(expected,)]


@pytest.mark.parametrize(
    "constant",
    [
        "time_bucket(INTERVAL 1 WEEK, DATE '2001-02-28')",
        "(DATE '2001-02-28' + 2)::VARCHAR",
        "DATE '2001-01-01' + (DATE '2001-03-01' - DATE '2001-02-28')::INTEGER",
    ],
)
def test_other_gregorian_arithmetic_raises(constant):
    with pytest.raises(sciduck_nb.Error, match="Gregorian"):
        daily("360_day").sql(f"FROM ds WHERE time = {constant}")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("to_json(time)", '"@"'),
        ("json_object('at', [time, NULL])", '{"at":["@",null]}'),
        ("to_json(ds)", '{"time":"@","v":59.0}'),
        ("time::JSON ->> '$'", "@"),
        ("json_group_array(time)", '["@"]'),
        ("{t: time}::VARCHAR", "{'t': @}"),
        ("COLUMNS(*)::VARCHAR", "@"),
        ("list_transform([time], lambda t: t::VARCHAR)[1]", "@"),
        ("([time]::VARCHAR[])[1]", "@"),
        ("array_to_string(list(time), ',')", "@"),
    ],
)
def test_dates_inside_text_are_spelled_out(expression, expected):
    (row,) = daily("360_day").sql(f"SELECT {expression} FROM ds WHERE v = 59").fetchall()
    assert row[0] == expected.replace("@", "2000-02-30 00:00:00")


def test_summarize_shows_dates():
    rows = daily("360_day", 60).sql("SUMMARIZE ds").fetchall()
    assert [row[2:4] for row in rows] == [("2000-01-01 00:00:00", "2000-02-30 00:00:00"), ("0.0", "59.0")]


@pytest.fixture(params=["parquet", "arrow", "database", "result"])
def stored(request, con, tmp_path):
    """Runs a query on `a` and `b`, which another connection wrote. No column's name suggests a date."""
    written = {
        name: daily(calendar, 60).sql("SELECT time AS t, v FROM ds")
        for name, calendar in (("a", "360_day"), ("b", "noleap"))
    }
    if request.param == "database":
        with sciduck_nb.connect(tmp_path / "d.db", **OFFLINE) as writer:
            writer.sql(
                "CREATE TABLE a AS FROM x; CREATE TABLE b AS FROM y", tables={"x": written["a"], "y": written["b"]}
            )
        con.sql(f"ATTACH '{tmp_path}/d.db'; USE d")
        return con.sql
    if request.param == "arrow":
        return lambda query: con.sql(query, tables={name: result.to_arrow() for name, result in written.items()})
    for name, result in written.items():
        result.to_parquet(tmp_path / f"{name}.parquet")
    if request.param == "result":
        results = {name: con.sql(f"FROM '{tmp_path}/{name}.parquet'") for name in written}
        return lambda query: con.sql(query, tables=results)
    files = ", ".join(f"{name} AS (FROM '{tmp_path}/{name}.parquet')" for name in written)
    return lambda query: con.sql(f"WITH {files} {query}")


@pytest.mark.parametrize(
    "query",
    [
        "FROM a JOIN b USING (t)",
        "FROM a JOIN b ON a.t = b.t",
        "FROM a JOIN b ON (a.t, a.v) = (b.t, b.v)",
        "FROM a WHERE (t, v) IN (SELECT t, v FROM b)",
        "FROM a INTERSECT FROM b",
    ],
)
def test_stored_calendars_do_not_meet(stored, query):
    with pytest.raises(sciduck_nb.Error, match="model_date"):
        stored(query)


def test_stored_dates_are_known_to_a_new_connection(stored):
    assert stored("SELECT concat(t, 'Z') FROM a WHERE v = 59").fetchall() == [("2000-02-30 00:00:00Z",)]


@pytest.mark.parametrize("source", ["(FROM ds WHERE v = 59)", "kept"])
def test_copy_writes_text_but_keeps_the_type_in_parquet(con, tmp_path, source):
    con.register("ds", daily("360_day"))
    con.sql("CREATE TABLE kept AS FROM ds WHERE v = 59")
    for suffix in ("csv", "json", "parquet"):
        con.sql(f"COPY {source} TO ?", [str(tmp_path / f"a.{suffix}")])
    assert (tmp_path / "a.csv").read_text() == "time,v\n2000-02-30 00:00:00,59.0\n"
    assert (tmp_path / "a.json").read_text() == '{"time":"2000-02-30 00:00:00","v":59.0}\n'
    assert con.sql(f"SELECT day(time) FROM '{tmp_path}/a.parquet'").fetchall() == [(30,)]


def test_views_and_changes_of_a_stored_table(con):
    con.sql("CREATE TABLE kept AS FROM ds", tables={"ds": daily("360_day", 60)})
    con.sql("CREATE VIEW last AS SELECT time::VARCHAR, month(time) FROM kept WHERE time = '2000-02-30'")
    assert con.sql("FROM last").fetchall() == [("2000-02-30 00:00:00", 2)]
    for text in ("time::VARCHAR", "concat(kept.time, 'Z')", "('' || time)"):
        for start in ("DELETE", "WITH unused AS (SELECT 1) DELETE"):
            with pytest.raises(sciduck_nb.Error, match="cannot cast the model date"):
                con.sql(f"{start} FROM kept WHERE {text} NOT LIKE '2000-01%'")
    con.sql("DELETE FROM kept WHERE time IN (SELECT time FROM kept WHERE month(time) = 1)")
    assert con.sql("SELECT count(*) FROM kept").fetchall() == [(30,)]


def test_nested_dates_leave_as_cftime():
    ds = daily("360_day", 2)
    first, last = ds.time.values
    result = ds.sql("SELECT [min(time), NULL] AS l, {'at': [max(time)], 'n': 1} AS s, NULL::INT[] AS n FROM ds")
    assert result.fetchall() == [([first, None], {"at": [last], "n": 1}, None)]
    assert result.to_pandas().l[0].tolist() == result.to_xarray().l.item() == [first, None]
    assert list(result.to_pandas().s[0]["at"]) == [last]


@pytest.mark.parametrize(
    "insert",
    [
        "INSERT INTO log SELECT time, time, [time] FROM ds",
        "INSERT INTO main.log (days, said, kept) (SELECT [time], time, time FROM ds)",
        "INSERT INTO log BY NAME SELECT time AS said, [time] AS days, time AS kept FROM ds RETURNING said",
    ],
)
def test_a_date_inserted_into_text_is_spelled_out(con, insert):
    ds = daily("360_day", 60).isel(time=[-1])
    con.sql("CREATE TABLE log (kept STRUCT(cftime_360_day BIGINT), said VARCHAR, days VARCHAR[])")
    con.sql(insert, tables={"ds": ds})
    assert con.sql("FROM log").fetchall() == [(ds.time.item(), "2000-02-30 00:00:00", ["2000-02-30 00:00:00"])]
