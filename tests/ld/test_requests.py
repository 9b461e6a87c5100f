"""Every form of request gives the same status rows, or a message that names the cause."""

import gzip

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sciduck_nb import LimitError, SourceError
from sciduck_nb.formats.ld import inputs
from tests.ld.truth import REQUESTS, ROWS, listed_requests

QUERY = "SELECT locus_id, requested_variant_id, status_code FROM hail_ld_preflight_requests(?)"
EXPECTED = [(locus_id, id, 5 if id.startswith("rs") else 3 if "_1_" in id else 0) for locus_id, _, id in ROWS]
LISTED = pa.Table.from_pylist(listed_requests())
TEXT = REQUESTS.read_text()


@pytest.mark.parametrize(
    "frame",
    [LISTED, LISTED.to_pandas(), pl.from_arrow(LISTED), pd.read_csv(REQUESTS, dtype="category", index_col="locus_id")],
    ids=["arrow", "pandas", "polars", "a row for each variant"],
)
def test_data_frames(con, frame):
    assert con.sql(QUERY, [frame]).fetchall() == EXPECTED
    assert con.sql(QUERY.replace("?", "mine"), tables={"mine": frame}).fetchall() == EXPECTED


@pytest.mark.parametrize("name", ["kept", "KEPT", "main.kept", "select", "it's a view", '"a.b"'])
def test_tables_and_views(con, name):
    con.sql("CREATE TABLE kept AS FROM given", tables={"given": LISTED})
    con.sql("""CREATE VIEW "select" AS FROM kept; CREATE VIEW "it's a view" AS FROM kept""")
    con.sql('CREATE VIEW "a.b" AS FROM kept')
    assert con.sql(QUERY, [name]).fetchall() == EXPECTED


def test_a_result_or_a_cte(con):
    result = con.sql("FROM given", tables={"given": LISTED})
    assert con.sql(QUERY, [result]).fetchall() == EXPECTED
    for name in ("'mine'", "mine"):
        query = f"WITH first AS (FROM given), mine AS (FROM first) {QUERY.replace('?', name)}"
        assert con.sql(query, tables={"given": result, "mine": LISTED[:1]}).fetchall() == EXPECTED


@pytest.mark.parametrize("name", ["r.parquet", "r.csv.gz"])
def test_too_many_requests(con, tmp_path, monkeypatch, name):
    monkeypatch.setattr(inputs, "MOST_IDS", len(ROWS) - 1)
    pq.write_table(LISTED, tmp_path / "r.parquet")
    (tmp_path / "r.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    with pytest.raises(LimitError, match=f"{name} hold over"):
        con.sql(QUERY, [tmp_path / name])


@pytest.mark.parametrize("name", ["r.parquet", "no suffix", "it's [é].pq"])
def test_parquet(con, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    pq.write_table(LISTED, name)
    assert con.sql(QUERY, [name]).fetchall() == EXPECTED


def test_a_folder_or_pattern_of_parquet_files(con, tmp_path):
    for number in range(len(LISTED)):
        pq.write_table(LISTED.slice(number, 1), tmp_path / f"part-{number}.parquet")
    assert con.sql(QUERY, [tmp_path]).fetchall() == con.sql(QUERY, [tmp_path / "part-*"]).fetchall() == EXPECTED


TEXTS = {
    "r[1].csv": TEXT.encode(),
    "r.tsv": TEXT.replace(",", "\t").encode(),
    "r.tsv.gz": gzip.compress(TEXT.replace(",", "\t").encode()),
    "excel.csv": (TEXT.replace(",", ";") + ";;;\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "typed.csv": TEXT.replace("locus_id,locus,variant_id", "Locus ID,LOCUS,Variant").replace(",", ", ").encode(),
    "pasted.csv": ("# Loci to fine-map\n\n" + TEXT.replace("\n", "\r\n  \n", 3)).encode(),
    "from_r.txt": pd.read_csv(REQUESTS).to_csv(sep=" ", index=False, quoting=1).encode(),
    "plural.csv": TEXT.replace("variant_id", "variant_ids").encode(),
    "lists.csv": pd.DataFrame(listed_requests()).to_csv().encode(),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_files(con, tmp_path, name):
    (tmp_path / "r1.csv").write_text("a decoy for the name that looks like a pattern")
    (tmp_path / name).write_bytes(TEXTS[name])
    assert con.sql(QUERY, [tmp_path / name]).fetchall() == EXPECTED


def test_labels_stay_text(con, tmp_path):
    (tmp_path / "r.csv").write_text("locus_id,locus,variant_id\n007,1:10-20,1_12_A_C\n7,1:10-20,1_12_A_C\n")
    assert con.sql(QUERY, [tmp_path / "r.csv"]).fetchall() == [("007", "1_12_A_C", 0), ("7", "1_12_A_C", 0)]


def test_no_requests_give_no_rows(con, tmp_path):
    pq.write_table(LISTED.slice(0, 0), tmp_path / "r.parquet")
    (tmp_path / "r.csv").write_text("locus_id,locus,variant_id\n")
    assert [con.sql(QUERY, [tmp_path / name]).fetchall() for name in ("r.parquet", "r.csv")] == [[], []]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"locus_id": ["a", "a"]}, "locus_id 'a' is repeated"),
        ({"locus_id": ["a", "a"], "locus": ["1:1-2", "1:3-4"], "variant_ids": ["x", "y"]}, "'a' is repeated"),
        ({"locus_id": ["a", None]}, "row 2 .* NULL locus_id"),
        ({"locus": [None, "1:1-2"]}, "row 1 .* NULL locus"),
        ({"variant_ids": [[], None]}, "NULL variant_ids"),
        ({"variant_ids": [[], ["x", None]]}, "NULL inside variant_ids"),
        ({"locus": ["1:1-2", "1:2"]}, "malformed locus range '1:2' for the locus_id 'b'"),
        ({"LOCUS ": ["1:1-2", "1:1-2"]}, "several locus columns"),
    ],
)
def test_bad_requests(con, tmp_path, columns, message):
    sound = {"locus_id": ["a", "b"], "locus": ["1:1-2"] * 2, "variant_ids": [["x"], ["y"]]}
    pq.write_table(pa.table(sound | columns), tmp_path / "r.parquet")
    with pytest.raises(SourceError, match=message):
        con.sql(QUERY, [tmp_path / "r.parquet"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.parquet", None, "r.parquet: there is no such file"),
        ("r.parquet", b"PAR1 and no more", "Cannot read the requests .*r.parquet"),
        ("r.csv", b"locus_id,locus\na,1:1-2\n", "no column variant_ids, only: locus_id, locus"),
        ("r.csv", b"", "are an empty file"),
        ("r.csv", b"locus_id,locus,variant_id\na,1:1-2,x\n,1:1-2,y\n", "row 2 .* NULL locus_id"),
        ("r.csv", b"locus_id,locus,variant_id\na,1:1-2,\n", "row 1 .* NULL variant_id"),
        ("r.csv", b"locus_id,locus,variant_id\na,1:1-2,x\na,1:1-2,y,z\n", "(?s)Line: 3.*Columns: 3 Found: 4"),
        ("r.csv", "locus_id,locus,variant_id\né,1:1-2,x\n".encode("latin-1"), "(?i)utf-8"),
        ("nowhere", None, "Cannot read the requests 'nowhere' as a file, table or view"),
    ],
)
def test_unreadable_requests(con, tmp_path, monkeypatch, name, content, message):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SourceError, match=message):
        con.sql(QUERY, [name])


@pytest.mark.parametrize("form", ["utf-16", "row numbers", "binary"])
def test_requests_as_other_tools_write_them(con, tmp_path, form):
    path, names = tmp_path / "requests", ["locus_id", "locus", "variant_id"]
    if form == "utf-16":
        path.write_text("\r\n".join(map("\t".join, [names, *ROWS])), "utf-16")
    elif form == "row numbers":
        rows = [names, *([number, *row] for number, row in enumerate(ROWS, 1))]
        path.write_text("\n".join(" ".join(f'"{cell}"' for cell in row) for row in rows))
    else:
        pq.write_table(pa.table([pa.array(column, pa.binary()) for column in zip(*ROWS, strict=True)], names), path)
    query = "SELECT locus_id, requested_variant_id FROM hail_ld_preflight_requests(?)"
    assert sorted(con.sql(query, [path]).fetchall()) == sorted((locus_id, id) for locus_id, _, id in ROWS)
