"""What the storage layer promises on this machine's own disks."""

import os
import shutil

import pyarrow.parquet as pq
import pytest

import sciduck_nb
from tests.conftest import FIXTURES
from tests.faults import outcomes


def test_an_output_follows_a_link_and_stays_private(con, tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    con.sql("SELECT 7 AS n").to_parquet(tmp_path / "link")
    assert pq.read_table(tmp_path / "private").to_pylist() == [{"n": 7}]
    assert (tmp_path / "link").is_symlink() and (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_an_output_does_not_replace_a_pipe(con, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(sciduck_nb.OutputError, match="not an ordinary file"):
        con.sql("SELECT 7").to_parquet(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_closed_folders_are_not_skipped_and_read_only_files_not_replaced(tmp_path):
    for name in ("open", "closed"):
        (tmp_path / name).mkdir()
        shutil.copy(FIXTURES / "hdf5" / "run1.h5", tmp_path / name)
    (tmp_path / "closed").chmod(0)
    (tmp_path / "kept").touch(0o444)
    steps = [f"FROM h5_tree('{tmp_path}/{pattern}')" for pattern in ("*/run1.h5", "*/*.h5", "**/run1.h5")]
    *globs, written = outcomes([*steps, f"con.sql('SELECT 7').to_parquet('{tmp_path}/kept')"])
    (tmp_path / "closed").chmod(0o700)
    assert all("Permission denied" in message and "closed" in message for message in globs)
    assert "read-only" in written and (tmp_path / "kept").read_bytes() == b""
