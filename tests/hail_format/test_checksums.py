"""A flipped bit is noticed wherever Hadoop's checksum files were kept."""

import shutil
import zlib

import numpy as np
import pytest

from sciduck_nb import ReadError
from sciduck_nb.formats.hail import checksums
from sciduck_nb.formats.hail.metadata import Damage
from sciduck_nb.storage import LocalLocation
from tests.blockmatrix_format.writer import write_matrix
from tests.hail_format.expected import HAIL


def add_checksums(file):
    data = file.read_bytes()
    sums = (zlib.crc32(data[at : at + 512]).to_bytes(4, "big") for at in range(0, len(data), 512))
    file.with_name(f".{file.name}.crc").write_bytes(b"crc\0\0\0\2\0" + b"".join(sums))


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("size", [100, 512, 5000, 5120])
def test_only_the_chunks_that_are_read_count(tmp_path, size):
    rng, file = np.random.default_rng(size), tmp_path / "part"
    file.write_bytes(rng.bytes(size))
    add_checksums(file)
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
    for file in (parts := list(copy.glob("**/part-*"))):
        add_checksums(file)
    assert repr(con.sql(f"FROM '{copy}'").fetchall()) == repr(con.sql(f"FROM '{store}'").fetchall())
    largest = max((file for file in parts if file.parent.name == "parts"), key=lambda file: file.stat().st_size)
    flip(largest, -3)
    with pytest.raises(ReadError, match=f"{largest.name}.*does not match its checksums"):
        con.sql(f"FROM '{copy}'").to_arrow()


def test_scattered_frames_of_a_block(con, tmp_path):
    values = np.random.default_rng(0).random((64, 64))
    write_matrix(tmp_path / "m.bm", values, 64, frame=300)
    add_checksums(part := tmp_path / "m.bm/parts/part-0")
    query = f"SELECT value FROM '{tmp_path}/m.bm' WHERE col_idx IN (1, 3, 4, 30, 63) ORDER BY row_idx, col_idx"
    np.testing.assert_array_equal(con.sql(query).to_arrow()[0], values[:, [1, 3, 4, 30, 63]].ravel())
    flip(part, -3)
    with pytest.raises(ReadError, match="part-0.*does not match its checksums"):
        con.sql(query).to_arrow()
