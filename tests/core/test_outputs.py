"""An output appears whole or not at all, whatever goes wrong."""

import os

import pytest

from tests.faults import outcomes

ROWS = "SELECT i, hash(i) AS h, i % 3 AS part FROM range(400000) AS t(i)"
FAILING = "SELECT CASE WHEN i = 399999 THEN error('late') ELSE i END AS i, i % 3 AS part FROM range(400000) AS t(i)"


def writers(folder, query):
    return [
        f"con.sql({query!r}).to_parquet({str(folder / 'out.parquet')!r})",
        f"COPY ({query}) TO '{folder}/out.parquet'",
        f"COPY ({query}) TO '{folder}/out.csv'",
        f"COPY ({query}) TO '{folder}/out.json'",
    ]


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_full_disk_or_a_closed_folder_changes_nothing(tmp_path):
    empty, taken, closed = folders = [tmp_path / name for name in ("empty", "taken", "closed")]
    for folder in folders:
        folder.mkdir()
    for suffix in ("parquet", "csv", "json"):
        (taken / f"out.{suffix}").write_text("earlier")
    closed.chmod(0o555)
    before = contents(tmp_path)
    steps = [step for folder in folders for step in writers(folder, ROWS)]
    steps.append(f"COPY ({ROWS}) TO '{empty}/parts' (FORMAT parquet, PARTITION_BY part)")
    for step, message in zip(steps, outcomes(steps, file_bytes=100_000), strict=True):
        assert message and str(tmp_path) in message and ".sciduck-" not in message, step
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "options",
    ["FORMAT csv", "FORMAT parquet, PARTITION_BY part", "FORMAT csv, PER_THREAD_OUTPUT", "USE_TMP_FILE false"],
)
def test_a_query_that_fails_late_writes_nothing(con, tmp_path, options):
    with pytest.raises(Exception, match="late"):
        con.sql(f"COPY ({FAILING}) TO '{tmp_path}/out' ({options})")
    assert os.listdir(tmp_path) == []
