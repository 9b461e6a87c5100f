"""A flipped bit is noticed wherever Hadoop's checksum files were kept."""

import shutil
import zlib

import numpy as np
import pytest

from sciduck_nb import ReadError
from sciduck_nb.formats.hail import checksums
from sciduck_nb.formats.hail.metadata import Damage
from sciduck_nb.storage import LocalLocation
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
def test_only_the_chunks_that_are_read_count(tmp_path, monkeypatch, size):
    monkeypatch.setattr(checksums, "BATCH", 3)
    rng, file = np.random.default_rng(size), tmp_path / "part"
    file.write_bytes(rng.bytes(size))
    add_checksums(file)
    for _ in range(30):
        starts, stops = np.sort(rng.choice(size + 600, 4, replace=False)).reshape(2, 2).T.copy()
        flip(file, at := rng.integers(size))
        if ((starts // 512 <= at // 512) & (at // 512 <= (stops - 1) // 512)).any():
            with pytest.raises(Damage):
                checksums.verify(LocalLocation(str(file)), starts, stops)
        else:
            checksums.verify(LocalLocation(str(file)), starts, stops)
        flip(file, at)


@pytest.mark.parametrize("store", [HAIL / "variants.ht", HAIL / "cohort.mt", HAIL.parent / "ld" / "ld.bm"])
def test_stores(con, tmp_path, store):
    copy = shutil.copytree(store, tmp_path / store.name)
    for file in (parts := list(copy.glob("**/part-*"))):
        add_checksums(file)
    assert len(con.sql(f"FROM '{copy}'").to_arrow()) == len(con.sql(f"FROM '{store}'").to_arrow())
    largest = max((file for file in parts if file.parent.name == "parts"), key=lambda file: file.stat().st_size)
    flip(largest, -3)
    with pytest.raises(ReadError, match=f"{largest.name}.*does not match its checksums"):
        con.sql(f"FROM '{copy}'").to_arrow()
