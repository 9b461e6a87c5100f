import pytest

import sciduck_nb


def marked(message):
    """The line's number, and the text above the marks."""
    *_, line, marks = message.rstrip().splitlines()
    return int(line.split()[1].rstrip(":")), line[marks.index("^") : len(marks)]


@pytest.mark.parametrize(
    ("query", "place", "hint"),
    [
        ("SELECT lat,\n\tavg(aer)\nFROM ds GROUP BY lat", (2, "aer"), "Did you mean air"),
        ("SELECT 1 AS dss\nFROM dss", (2, "dss"), "Did you mean ds?"),
        ("FROM elsewhere", (1, "elsewhere"), "Choose from: ds"),
        ("SELECT 'é', avgg(air) FROM ds", (1, "avgg"), "Did you mean avg"),
        ("FROM read_zar('x')", (1, "read_zar"), "Did you mean read_zarr"),
        ("SELECT 1;\nSELECT lat,, air FROM ds", (2, ","), "syntax error"),
        ("\n-- a remark\nSELECT air FROM ds WHERE", (3, "WHERE"), "syntax error"),
        ("SELECT avg(air),\n  air FROM ds", (2, "air"), "GROUP BY"),
        ("SELECT d.aera FROM ds.time_lat_lon d", (1, "aera"), "Did you mean area"),
        ("SELECT air + DATE '2000-01-01' FROM ds", (1, "+"), "more"),
        ("SELECT air FROM ds\nWHERE time > 'May'", (2, "'May'"), "timestamp"),
        ("SELECT ('x' || lat)::INT FROM ds", (1, "('x' || lat)"), "convert"),
        ("CREATE TABLE t AS SELECT nope FROM ds", (1, "nope"), "not found"),
        ("SELECT lat FROM ds\nWHERE lat > $suth", (2, "suth"), "Did you mean south"),
        ("FROM dss.time_lat_lon", (1, "dss"), "Did you mean ds?"),
        ("FROM ds.time_lat", (1, "time_lat"), "time_lat_lon"),
        ("SELECT " + "lat, " * 80 + "nope" + ", lat" * 80 + " FROM ds", (1, "nope"), "not found"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_is_a_few_lines_about_the_users_sql(con, weather, query, place, hint):
    with pytest.raises(sciduck_nb.Error) as caught:
        con.sql(query, {"south": 1}, {"ds": weather}).fetchall()
    message = str(caught.value)
    assert marked(message) == place and hint in message
    assert len(message.splitlines()) <= 10 and len(message.splitlines()[-2]) < 120
    assert not any(internal in message for internal in ("sciduck_", "__duckdb", "sqlite_", '"time", lat'))
    assert con.sql("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize(
    "query",
    [
        "CREATE SECRET (TYPE s3, SECRET 'hunter2', KEY_IDD 'me')",
        "CREATE SECRET (TYPE s3, SECRET 'a' 'hunter2')",
        "SET s3_secret_access_key 'hunter2'",
        "SELECT nope, 'http://me:hunter2@127.0.0.1/a'",
        "SELECT 'http://127.0.0.1/a?token=hunter2'::INT",
    ],
)
def test_a_statement_that_may_hold_credentials_is_not_quoted(con, query):
    with pytest.raises(sciduck_nb.Error) as caught:
        con.sql(query).fetchall()
    assert "hunter2" not in str(caught.value)


def test_near_matches_open_no_store_that_is_only_a_value(con, weather, tmp_path):
    weather[["air"]].to_zarr(path := tmp_path / "weather.zarr", consolidated=False)
    for query, offered in [(f"SELECT aer FROM '{path}'", True), (f"SELECT aer, '{path}'", False)]:
        with pytest.raises(sciduck_nb.SqlError) as caught:
            con.sql(query)
        assert ("Did you mean air" in str(caught.value)) == offered


def test_an_error_from_one_of_our_functions_keeps_its_type_and_words(con, tmp_path):
    with pytest.raises(sciduck_nb.SourceError, match=r"^Cannot open .*absent\.h5"):
        con.sql("SELECT h5_read($path, 'x')", {"path": tmp_path / "absent.h5"}).fetchall()


def test_the_magic_shows_no_traceback(notebook):
    shown = notebook.failure("%%scisql\nSELECT air\nFROM dz")
    assert shown.startswith("SqlError: ") and len(shown.splitlines()) == 5 and marked(shown) == (2, "dz")


def test_python_calls_show_only_the_users_own_frames(notebook):
    shown = notebook.failure("def ask():\n    return ds.sql('SELECT aer FROM ds')\nask()").splitlines()
    assert shown[0].endswith("line 3: ask()") and "line 2: return ds.sql" in shown[1]
    assert shown[2].startswith("SqlError: ")


def test_verbose_mode_shows_the_whole_traceback(notebook):
    notebook.run("%xmode Verbose")
    assert "connection.py" in notebook.failure("%%scisql\nFROM dz")


def test_a_lazy_result_that_fails_when_shown_says_so_once(notebook):
    notebook.attempt("""ds.sql("SELECT ('x' || lat)::INT FROM ds")""")
    assert notebook.captured.stdout.count("Conversion Error") == 1


def test_a_python_line_or_a_heading_that_may_hold_credentials_is_not_quoted(notebook):
    shown = notebook.failure("""ds.sql("CREATE SECRET (TYPE s3, SECRET 'hunter2')")""")
    shown += notebook.shown("%scisql SELECT length('http://127.0.0.1/a?sig=hunter2')", "text/html")
    assert "line 1\nSqlError" in shown and "127.0.0.1/a" in shown and "hunter2" not in shown
