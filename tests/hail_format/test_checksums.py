"""A flipped bit is noticed wherever Hadoop's checksum files were kept."""

import shutil

import numpy as np
import pytest

from sciduck_nb import ReadError
from sciduck_nb.formats.hail import checksums
from sciduck_nb.formats.hail.metadata import Damage
from sciduck_nb.storage import LocalLocation
from tests.blockmatrix_format.writer import add_checksums, write_matrix
from tests.hail_format.expected import HAIL


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("size", [100, 512, 5000, 5120])
def test_only_the_chunks_that_are_read_count(tmp_path, size):
    rng, file = np.random.default_rng(size), tmp_path / "part"
    file.write_bytes(rng.bytes(size))
    add_checksums(tmp_path)
    location = LocalLocation(str(file))
    for _ in range(30):
        ranges = [(start, start + int(rng.integers(1, 900))) for start in sorted(rng.choice(size + 600, 3).tolist())]
        flip(file, at := rng.integers(size))
        if any(start // 512 <= at // 512 <= (stop - 1) // 512 for start, stop in ranges):
            with pytest.raises(Damage):
                checksums.read_ranges(location, ranges)
        else:
            assert list(map(bytes, checksums.read_ranges(location, ranges))) == location.read_ranges(ranges)
        flip(file, at)


@pytest.mark.parametrize("store", [HAIL / "variants.ht", HAIL / "cohort.mt"])
def test_stores(con, tmp_path, store):
    copy = shutil.copytree(store, tmp_path / store.name)
    add_checksums(copy)
    assert repr(con.sql(f"FROM '{copy}'").fetchall()) == repr(con.sql(f"FROM '{store}'").fetchall())
    largest = max(copy.glob("**/parts/part-*"), key=lambda file: file.stat().st_size)
    flip(largest, -3)
    with pytest.raises(ReadError, match=f"{largest.name}.*does not match its checksums"):
        con.sql(f"FROM '{copy}'").to_arrow()


def test_scattered_frames_of_a_block(con, tmp_path):
    values = np.random.default_rng(0).random((64, 64))
    write_matrix(tmp_path / "m.bm", values, 64, frame=300)
    add_checksums(tmp_path)
    query = f"SELECT value FROM '{tmp_path}/m.bm' WHERE col_idx IN (1, 3, 4, 30, 63) ORDER BY row_idx, col_idx"
    np.testing.assert_array_equal(con.sql(query).to_arrow()[0], values[:, [1, 3, 4, 30, 63]].ravel())
    flip(tmp_path / "m.bm/parts/part-0", -3)
    with pytest.raises(ReadError, match="part-0.*does not match its checksums"):
        con.sql(query).to_arrow()
