"""Small partitions share a task, and give what each would alone."""

import numpy as np
import pytest

from sciduck_nb import ReadError
from sciduck_nb.formats.hail.store import open_table
from sciduck_nb.storage import LocalLocation
from tests.benchmarks.hail_writer import frame, write_table

POSITIONS = np.arange(1, 401, dtype=np.int32).reshape(40, 10)
VALUES = np.random.default_rng(0).random(POSITIONS.shape)


@pytest.fixture
def store(tmp_path):
    write_table(tmp_path / "t.ht", POSITIONS, VALUES)
    return tmp_path / "t.ht"


def test_they_share_tasks(store):
    assert len(list(open_table(LocalLocation(str(store))).work(["AF"]).tasks)) == 6


@pytest.mark.parametrize("limit", [None, "stream.SMALL_FILE_BYTES", "stream.WINDOW_BYTES", "decode.BATCH_BYTES"])
def test_rows_keep_their_order_even_if_they_prove_large(con, store, monkeypatch, limit):
    if limit:
        monkeypatch.setattr(f"sciduck_nb.formats.hail.{limit}", 100)
        monkeypatch.setattr("sciduck_nb.formats.hail.partition.PIECE_BYTES", 1)
    result = con.sql("SELECT AF FROM t WHERE locus.contig = 'chr1' AND locus.position > 15", tables={"t": store})
    np.testing.assert_array_equal(result.to_arrow()["AF"], VALUES.ravel()[15:])
    assert result.stats.chunks_read == 39


@pytest.mark.parametrize(
    "change",
    [lambda old: b"", lambda old: old[:-1], lambda old: old * 2, lambda old: frame(b"\0"), lambda old: frame(b"")],
)
def test_a_damaged_one_is_named(con, store, change):
    part = store / "rows/parts/part-00020"
    part.write_bytes(change(part.read_bytes()))
    with pytest.raises(ReadError, match="part-00020"):
        con.sql("FROM t", tables={"t": store}).to_arrow()
