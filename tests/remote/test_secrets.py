"""A secret goes only to its scope, and is never shown."""

import base64
import logging
import pickle
import traceback

import h5py
import pytest
import xarray as xr

import sciduck_nb
from sciduck_nb.errors import SqlError
from sciduck_nb.storage import Access, redact
from tests.conftest import OFFLINE
from tests.remote.web import WebServer

WORD = "hunter2"


def sent(access, server, path="data.bin", header="Authorization"):
    access.locate(f"{server.url}/{path}").exists()
    return server.requests[-1].headers.get(header)


def test_the_longest_scope_wins_until_it_is_dropped(con, access, server):
    con.sql("CREATE SECRET (TYPE http, BEARER_TOKEN 'any')")
    con.sql("CREATE SECRET Host (TYPE http, BEARER_TOKEN 'host', SCOPE $url)", {"url": server.url})
    con.sql("CREATE TEMPORARY SECRET a (TYPE HTTP, BEARER_TOKEN ?, SCOPE [? || '/a/'])", ["inner", server.url])
    paths = ["a/x", "ab", "a/../x", "a/%2e%2e/x"]
    assert [sent(access, server, path) for path in paths] == ["Bearer inner", *["Bearer host"] * 3]
    assert con.sql(f"SELECT name FROM which_secret('{server.url}/a/x', 'http')").fetchall() == [("a",)]
    con.sql("DROP SECRET a; DROP SECRET IF EXISTS a; DROP SECRET host")
    assert sent(access, server, "a/x") == "Bearer any"
    with pytest.raises(SqlError, match="non-existent secret"):
        con.sql("DROP SECRET host")


def test_replacing_needs_saying_so(con, access, server, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "3")
    con.sql(
        "CREATE SECRET s (TYPE http, BEARER_TOKEN '1'); CREATE SECRET IF NOT EXISTS s (TYPE http, BEARER_TOKEN '2')"
    )
    with pytest.raises(SqlError, match="already exists"):
        con.sql("CREATE SECRET s (TYPE http)")
    assert sent(access, server) == "Bearer 1"
    headers = "EXTRA_HTTP_HEADERS MAP {'X-Key': 'it''s'}"
    con.sql(f"CREATE OR REPLACE SECRET s (TYPE http, {headers}, BEARER_TOKEN getenv('LAB_TOKEN'))")
    assert (sent(access, server), sent(access, server, header="X-Key")) == ("Bearer 3", "it's")
    with sciduck_nb.connect(**OFFLINE) as other:
        assert other.sql("FROM duckdb_secrets()").fetchall() == []


@pytest.mark.parametrize(
    ("scope", "url"),
    [
        ("https://lab.test", "https://lab.test.other.test/x"),
        ("https://lab.test", "https://lab.test:8443/x"),
        ("https://lab.test", "https://lab.test@other.test/x"),
        ("https://lab.test", "http://lab.test/x"),
        ("https://", "http://lab.test/x"),
        ("s3://bucket", "s3://bucket2/x"),
    ],
)
def test_a_location_outside_the_scope_does_not_carry_the_secret(con, access, scope, url):
    kind, field = ("s3", "KEY_ID 'k', SECRET") if scope[0] == "s" else ("http", "BEARER_TOKEN")
    con.sql(f"CREATE SECRET (TYPE {kind}, SCOPE '{scope}', {field} '{WORD}')")
    inside = scope + ("lab.test/x" if scope.endswith("/") else "/x")
    assert WORD.encode() in pickle.dumps(access.locate(inside))
    assert WORD.encode() not in pickle.dumps(access.locate(url))


def test_redirects_and_links_do_not_take_a_secret_out_of_its_scope(con, access, server):
    con.sql(f"CREATE SECRET (TYPE http, SCOPE '{server.url}/in', EXTRA_HTTP_HEADERS MAP {{'X-Key': '{WORD}'}})")
    with WebServer(server.root) as other:
        server.redirects = {"/in/far": f"{other.url}/data.bin", "/in/near": "/data.bin"}
        inside = access.locate(f"{server.url}/in")
        for location in (inside.child("far"), inside.child("near"), inside.sibling("data.bin")):
            location.read_range(0, 1)
    seen = [request.path for request in server.requests + other.requests if "X-Key" in request.headers]
    assert seen == ["/in/far", "/in/near"]


def test_credentials_in_a_url_or_in_options_are_sent(server):
    location = Access().locate(server.url.replace("://", "://me:p%40ss@") + "/?sig=a%2Fb").child("data.bin")
    location.read()
    assert server.requests[0].headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert (server.requests[0].query, str(location)) == ("sig=a%2Fb", f"{server.url}/data.bin")
    assert sent(Access(storage_options={"headers": {"Authorization": "x"}}), server) == "x"
    with pytest.raises(SqlError, match="Did you mean bearer_token"):
        Access(storage_options={"bearertoken": WORD}).locate(server.url)


def everything_about(error):
    return "".join(traceback.format_exception(type(error), error, None)) + repr(error)


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE SECRET (TYPE s3, KEY_ID 'k' SECRET '{}')",
        "CREATE SECRET (TYPE s3, KEY_ID 'k', SECRET '{}'",
        "CREATE SECRET (TYPE s3, KEY_ID 'k', SECRET '{})",
        "CREATE SECRET (TYPE s3, KEY_ID 'k', SECRET 'a' '{}'); SELECT 1",
        "CREATE SECRET (TYPE s3, KEY_ID 'k', SECRET '{}'); SELEC 1",
        "CREATE SECRET (TYPE s3, KEY_ID 'k', SECRET '{}'); SELECT absent",
        "CREATE SECRET (TYPE s3, KEY_ID 'k', SECRET '{}'::INT)",
        "CREATE SECRET (TYPE s3, KEY_ID 'k', SECRET, '{}')",
        "CREATE SECRET (TYPE s3, KEY_ID 'k', SECRETS '{}')",
        "CREATE SECRET (TYPE s4, KEY_ID 'k', SECRET '{}')",
        "CREATE SECRET (TYPE s3, USE_SSL '{}')",
        "CREATE SECRET (KEY_ID 'k', SECRET '{}')",
        "CREATE SECRET a b (TYPE s3, KEY_ID 'k', SECRET '{}')",
        "CREAT SECRET (TYPE s3, KEY_ID 'k', SECRET '{}')",
        "CREATE SECRETS (TYPE s3, KEY_ID 'k', SECRET '{}')",
        "CREATE PERSISTENT SECRET (TYPE s3, KEY_ID 'k', SECRET '{}')",
        "CREATE SECRET (TYPE http, BEARER_TOKEN '{}\nmore')",
        "CREATE SECRET (TYPE http, SCOPE 'https://me:{}@127.0.0.1')",
    ],
)
def test_a_bad_statement_does_not_echo_its_secret(con, statement):
    with pytest.raises(SqlError) as caught:
        con.sql(statement.format(WORD))
    assert WORD not in everything_about(caught.value)


def test_listings_are_redacted(con):
    con.sql("CALL enable_logging('QueryLog')")
    made = con.sql(f"CREATE SECRET s (TYPE s3, KEY_ID '{WORD}', SECRET '{WORD}', REGION 'eu', SCOPE 's3://b')")
    ((name, scope, text),) = con.sql("SELECT s.name, scope, secret_string FROM duckdb_secrets() s").fetchall()
    assert (name, scope) == ("s", ["s3://b"]) and "region=eu" in text and "secret=redacted" in text
    text += str(con.sql("SELECT message FROM duckdb_logs").fetchall())
    assert WORD not in text + repr(made) + made._statement.text + repr(con._core.catalog.state)


def test_duckdbs_own_readers_are_given_the_secret_when_they_need_it(con, server):
    theirs = "SELECT name FROM system.main.duckdb_secrets()"
    con.sql("CREATE SECRET web (TYPE http, EXTRA_HTTP_HEADERS MAP {'X-Key': 'k'})")
    assert con.sql(theirs).fetchall() == []
    con.sql(f"SELECT '{server.url}/table.parquet'")
    assert con.sql(theirs).fetchall() == con.sql("SELECT name FROM duckdb_secrets()").fetchall() == [("web",)]
    con.sql("DROP SECRET web")
    assert con.sql(theirs).fetchall() == []


@pytest.mark.parametrize("form", ["http://me:{word}@{host}/{name}", "http://{host}/{name}?sig={word}"])
def test_a_signed_url_is_never_shown(con, server, form, caplog):
    xr.Dataset({"v": ("x", [1.5, 2.5])}).to_zarr(server.root / "s.zarr", zarr_format=2)
    caplog.set_level(logging.DEBUG)

    def url(name):
        return form.format(word=WORD, host=server.url.removeprefix("http://"), name=name)

    shown = []
    for source in (f"'{url('s.zarr')}'", f"read_zarr('{url('s.zarr')}')"):
        result = con.sql(f"FROM {source}")
        shown += [repr(result), result._repr_html_(), str(result.explain()), repr(result.to_xarray())]
    failing = ["SELECT absent FROM '{}'", "SELECT FROM FROM '{}'", "FROM read_zarr('{}', 'absent')", "FROM 1 '{}'"]
    failing = [text.format(url("s.zarr")) for text in [*failing, "SELECT t.v FROM '{}'", "CREATE VIEW v AS FROM '{}'"]]
    failing += [f"FROM '{url(name)}'" for name in ("no.zarr", "no.h5", "no.nc", "no.h5ad", "no.ht", "no.mt", "no.xyz")]
    failing += [f"FROM h5_read('{url('data.bin')}', '/x')", f"FROM h5_tree('{url('*.h5')}')"]
    server.fail("/v/0", 403)
    for statement in [*failing, f"FROM '{url('s.zarr')}'"]:
        with pytest.raises(sciduck_nb.Error) as caught:
            con.sql(statement).fetchall()
        shown.append(everything_about(caught.value))
    assert [text for text in [*shown, caplog.text] if WORD in text] == []


@pytest.mark.parametrize(
    "query",
    [
        "SELECT h5_read('{0}', '/x')",
        "SELECT h5_read('{0}', '/x') IS NULL GROUP BY h5_read('{0}', '/x') IS NULL",
        "SELECT h5_ls('{0}', '/', h5_attr('units'))",
        "SELECT (SELECT max(x) FROM h5_read(['{0}'], '/x'))",
        "CREATE TABLE t AS SELECT h5_read('{0}', '/x'); FROM t",
    ],
)
def test_a_signed_url_is_in_no_column_name_and_not_in_the_query_log(con, server, query):
    with h5py.File(server.root / "f.h5", "w") as file:
        file["x"] = [1, 2]
    server.allows = lambda request: request.query == f"sig={WORD}"
    con.sql("CALL enable_logging('QueryLog')")
    rows = con.sql(query.format(f"{server.url}/f.h5?sig={WORD}")).to_arrow()
    log = con.sql("SELECT message FROM duckdb_logs").fetchall()
    assert len(rows) == 1 and log and WORD not in str([rows.column_names, log])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Cannot open https://u:p@h/a b.h5?X-Sig=1&k=2: gone.", "Cannot open https://h/a b.h5: gone."),
        ("'s3://b/k?s3_secret_access_key=x', 'az://c/k?sp=r&sig=x'", "'s3://b/k', 'az://c/k'"),
        ("s3://b/run_?.h5 and abfss://box@lab/x", "s3://b/run_?.h5 and abfss://box@lab/x"),
    ],
)
def test_redaction(text, shown):
    assert redact(text) == shown


def test_a_secret_repeated_to_duckdb_keeps_its_host_and_stays_out_of_the_log(con):
    con.sql("CALL enable_logging('QueryLog')")
    headers = f"EXTRA_HTTP_HEADERS MAP {{'X-Key': '{WORD}'}}"
    con.sql(f"CREATE SECRET s (TYPE http, SCOPE 'https://lab.test', BEARER_TOKEN '{WORD}', {headers})")
    con.sql("SELECT 'https://lab.test/table.parquet'")
    theirs = "SELECT name FROM system.main.which_secret('https://{}/table.parquet', 'http')"
    assert [con.sql(theirs.format(host)).fetchall() for host in ("lab.test", "lab.test.other.test")] == [[("s",)], []]
    assert WORD not in str(con.sql("SELECT message FROM duckdb_logs").fetchall())


@pytest.mark.parametrize("setting", ["http_proxy=other.test", "account_id=other.test/", "region=other.test/"])
def test_a_url_cannot_divert_a_secret(setting):
    with pytest.raises(sciduck_nb.Error, match=r"The settings in|REGION is"):
        Access().locate(f"s3://bucket/x?s3_{setting}")


@pytest.mark.parametrize("options", [{"account_name": "other"}, {"account_name": "lab", "account_key": "own"}])
def test_the_environments_azure_login_does_not_replace_a_given_one(monkeypatch, options):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"AccountName=lab;SharedAccessSignature={WORD}")
    assert WORD.encode() in pickle.dumps(Access(storage_options={"account_name": "lab"}).locate("az://box/x"))
    assert WORD.encode() not in pickle.dumps(Access(storage_options=options).locate("az://box/x"))


@pytest.mark.parametrize("form", ["http://{word}@{host}/a.h5", "http://{host}/[ab].h5?sig={word}"])
def test_a_view_does_not_store_a_token(con, server, form):
    h5py.File(server.root / "a.h5", "w").close()
    server.listing, url = True, form.format(word=WORD, host=server.url.removeprefix("http://"))
    with pytest.raises(SqlError, match="would store these credentials"):
        con.sql(f"CREATE VIEW v AS FROM h5_tree('{url}')")


def test_a_view_may_hold_a_question_mark_that_is_a_wildcard(con, sftp, tmp_path):
    with h5py.File(tmp_path / "run_1.h5", "w") as file:
        file["x"] = [7]
    con.sql(f"CREATE SECRET ({sftp.secret})")
    con.sql(f"CREATE VIEW v AS FROM h5_read('sftp://127.0.0.1{tmp_path}/run_?.h5', '/x')")
    assert con.sql("FROM v").fetchall() == [(7,)]
