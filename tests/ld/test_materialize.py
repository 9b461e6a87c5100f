import os
import shutil
import signal
import threading

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sciduck_nb import OutputError, ReadError
from sciduck_nb.formats.ld import outputs, pairs
from sciduck_nb.quoting import quote_text
from tests.faults import outcomes
from tests.ld.truth import MATRIX, REQUESTS, ROWS, TABLE, expected_pairs, listed_requests

CALL = "hail_ld_materialize($ht, $bm, $requests, $ld, $status)"
LD_TYPES = [pa.string(), pa.int64(), pa.int64(), pa.float64()]


@pytest.fixture
def paths(tmp_path):
    (out := tmp_path / "out").mkdir()
    return {"ht": TABLE, "bm": MATRIX, "requests": REQUESTS, "ld": out / "it's ld", "status": out / "status.parquet"}


def contents(paths):
    return {path.name: path.read_bytes() for path in paths["ld"].parent.iterdir()}


def rows(path):
    return [tuple(row.values()) for row in pq.read_table(path).to_pylist()]


@pytest.mark.parametrize("small_pieces", [False, True])
def test_both_files_hold_the_correlations_in_order(con, paths, monkeypatch, small_pieces):
    if small_pieces:
        monkeypatch.setattr(pairs, "TASK_CELLS", 500)
        monkeypatch.setattr(outputs, "ROW_GROUP_ROWS", 2000)
    result = con.sql(f"FROM {CALL}", paths | {"requests": pa.Table.from_pylist(listed_requests()[::-1])})
    expected = expected_pairs()
    assert rows(paths["ld"]) == expected
    assert pq.read_schema(paths["ld"]).types == LD_TYPES
    assert duckdb.read_parquet(str(paths["ld"])).fetchall() == expected
    assert [row[:2] for row in rows(paths["status"])] == sorted((locus_id, id) for locus_id, _, id in ROWS)
    assert result.columns == ["ld_pairs_written", "status_rows_written"]
    assert result.fetchall() == [(len(expected), len(ROWS))]


def test_empty_files_keep_their_schemas(con, paths):
    none = pa.Table.from_pylist(listed_requests()).slice(0, 0)
    assert con.sql(f"FROM {CALL}", paths | {"requests": none}).fetchall() == [(0, 0)]
    assert pq.read_table(paths["ld"]).schema.types == LD_TYPES
    assert pq.read_table(paths["status"]).shape == (0, 7)


@pytest.mark.parametrize(
    "statement",
    [
        "FROM {}",
        "CALL {}",
        "FROM {} LIMIT 0",
        "CREATE TABLE done AS FROM {} WHERE false",
        "SELECT count(*) FROM {}",
        "CREATE TABLE done AS FROM {}",
        "WITH m AS NOT MATERIALIZED (FROM {}) FROM m a, m b",
    ],
)
def test_it_runs_once_when_submitted(con, paths, monkeypatch, statement):
    runs, write = [], outputs.write_pairs
    monkeypatch.setattr(outputs, "write_pairs", lambda *arguments: runs.append(1) or write(*arguments))
    result = con.sql(statement.format(CALL), paths)
    assert len(contents(paths)) == 2
    result.fetchall(), result.to_pandas(), repr(result)
    assert runs == [1]


@pytest.mark.parametrize("statement", ["DESCRIBE FROM {}", "EXPLAIN FROM {}", "CREATE VIEW v AS FROM {}"])
def test_describing_it_writes_nothing(con, paths, statement):
    con.sql(statement.format(CALL), paths).fetchall()
    assert contents(paths) == {}


def test_relative_outputs_follow_the_working_directory(con, paths, monkeypatch):
    monkeypatch.chdir(paths["ld"].parent)
    con.sql(f"FROM {CALL}", paths | {"ld": "a", "status": "b"})
    assert sorted(contents(paths)) == ["a", "b"]


def test_a_damaged_block_leaves_existing_outputs_alone(con, paths, tmp_path):
    paths["ld"].write_text("old")
    paths["bm"] = shutil.copytree(MATRIX, tmp_path / "ld.bm")
    for part in sorted((paths["bm"] / "parts").iterdir())[-8:]:
        part.write_bytes(part.read_bytes()[:100])
    with pytest.raises(ReadError, match="truncated"):
        con.sql(f"FROM {CALL}", paths)
    assert contents(paths) == {"it's ld": b"old"}


@pytest.mark.parametrize("existing", [{}, {"it's ld": b"old", "status.parquet": b"older"}])
def test_the_first_file_is_put_back_if_the_second_cannot_follow(con, paths, monkeypatch, existing):
    for name, content in existing.items():
        (paths["ld"].parent / name).write_bytes(content)
    replace = os.replace

    def refuse(source, target):
        if source.endswith("new") and target == str(paths["status"]):
            raise PermissionError(13, "Permission denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(OutputError, match="Permission denied. Nothing was changed"):
        con.sql(f"FROM {CALL}", paths)
    assert contents(paths) == existing


@pytest.mark.parametrize(
    ("status", "message"),
    [
        ("out/../out/it's ld", "are both"),
        ("out", "not an ordinary file"),
        ("absent/status.parquet", "No such file"),
        ("requests.csv", "would change the input"),
        ("ld.bm/metadata.json", "would change the input"),
    ],
)
def test_unsafe_outputs_are_refused(con, paths, tmp_path, status, message):
    copies = {"requests": shutil.copy(REQUESTS, tmp_path), "bm": shutil.copytree(MATRIX, tmp_path / "ld.bm")}
    with pytest.raises(OutputError, match=message):
        con.sql(f"FROM {CALL}", paths | copies | {"status": tmp_path / status})
    assert contents(paths) == {}


def test_a_full_disk_or_no_permission_changes_nothing(con, paths, tmp_path):
    def call(**changes):
        return f"FROM hail_ld_materialize({', '.join(quote_text(str(path)) for path in (paths | changes).values())})"

    # The child cannot write numba's cache, so that is filled here.
    con.sql(call(ld=tmp_path / "ld", status=tmp_path / "status"))
    paths["ld"].write_text("old")
    (locked := tmp_path / "locked").mkdir(0o500)
    unreadable = shutil.copytree(MATRIX, tmp_path / "ld.bm")
    for part in (unreadable / "parts").iterdir():
        part.chmod(0)
    full, refused, unread = outcomes([call(), call(status=locked / "s"), call(bm=unreadable)], file_bytes=20_000)
    assert "it's ld" in full and "Nothing was changed" in full
    assert "Permission denied. Nothing was changed" in refused
    assert "Permission denied" in unread and "ld.bm/parts" in unread
    assert contents(paths) == {"it's ld": b"old"}


def test_an_interrupt_changes_nothing(con, paths, monkeypatch):
    paths["ld"].write_text("old")
    interrupted, groups = threading.Event(), outputs._row_groups

    def halting(batches):
        yield from groups(batches)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        interrupted.wait(60)

    monkeypatch.setattr(outputs, "_row_groups", halting)
    with pytest.raises(KeyboardInterrupt):
        con.sql(f"FROM {CALL}", paths)
    interrupted.set()
    assert con.sql("SELECT 1").fetchall() == [(1,)]
    assert contents(paths) == {"it's ld": b"old"}
