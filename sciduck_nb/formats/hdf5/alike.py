"""Describes the files of a glob without h5py, whose cost to open a small file exceeds that of reading it.

It knows only the format that HDF5 writes by default: a version 0 superblock, symbol tables and version 1 headers. A
dataset is taken only if its type, filters and chunk shape are, byte for byte, those of one that h5py has described.
Anything else gives None, and is left to the library.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

from h5py import h5f

from sciduck_nb.formats.hdf5.arrays import FEW_CHUNKS, ChunkIndex, Hdf5Array
from sciduck_nb.formats.hdf5.datasets import Dataset
from sciduck_nb.formats.hdf5.files import Hdf5File, encoded
from sciduck_nb.formats.hdf5.headers import DATASPACE, DATATYPE, MESSAGE_V1, SHARED, SYMBOL_TABLE, shape_in

_LAYOUT, _FILTERS, _CONTINUATION = 0x08, 0x0B, 0x10
_CONTIGUOUS, _CHUNKED = b"\x03\x01", b"\x03\x02"
_LARGEST_BLOCK = 1 << 18
_DEEPEST = 8


class _Unusual(Exception):
    """The library has to look at this file."""


@dataclass(frozen=True)
class _Stored:
    #: What must equal the model's.
    form: tuple[bytes | None, ...]
    shape: tuple[int, ...]
    address: int | None = None
    index: ChunkIndex | None = None


class Models:
    """Datasets that h5py has described in one file, by the path that other files have them at."""

    def __init__(self, file: Hdf5File, datasets: dict[str, Dataset]) -> None:
        self.datasets = datasets
        # A writer in this process may hold more than its file shows.
        writing = any(each.get_intent() & h5f.ACC_RDWR for each in h5f.get_obj_ids(types=h5f.OBJ_FILE))
        direct = all(isinstance(each.array, Hdf5Array) and each.array.direct for each in datasets.values())
        self.stored = _stored_in(file, list(datasets)) if direct and not writing and not file.swmr else None

    def describe(self, file: Hdf5File) -> dict[str, Dataset] | None:
        stamp = None if file.remote else file.location.stamp()
        if self.stored is None or (found := _stored_in(file, list(self.datasets))) is None:
            return None
        described = {}
        for (path, model), expected, own in zip(self.datasets.items(), self.stored, found, strict=True):
            if own.form != expected.form or len(own.shape) != len(expected.shape):
                return None
            assert isinstance(model.array, Hdf5Array)
            array = model.array.moved(file, stamp, path, own.shape, own.address, own.index)
            described[path] = replace(model, file=file, path=array.path, shape=own.shape, array=array)
        return described


def _stored_in(file: Hdf5File, paths: list[str]) -> list[_Stored] | None:
    try:
        with file.location.open() as stream:
            reader = _Reader(stream)
            return [reader.dataset(encoded(path)) for path in paths]
    except (_Unusual, OSError, LookupError, ValueError, struct.error):
        return None


class _Reader:
    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.size = stream, stream.seek(0, 2)
        start = self.block(0, 72, b"\x89HDF\r\n\x1a\n\0")
        base, _, end, _, _, self.root = struct.unpack_from("<6Q", start, 24)
        if start[13:15] != b"\x08\x08" or base or end > self.size:
            raise _Unusual

    def block(self, address: int, size: int, signature: bytes = b"") -> bytes:
        if size > _LARGEST_BLOCK or address + size > self.size:
            raise _Unusual
        self.stream.seek(address)
        if not (data := self.stream.read(size)).startswith(signature):
            raise _Unusual
        return data

    def messages(self, address: int) -> dict[int, bytes]:
        found, blocks = {}, [(address + 16, *struct.unpack_from("<I", self.block(address, 16, b"\x01"), 8))]
        for start, length in blocks:
            data, place = self.block(start, length), 0
            while place + 8 <= length:
                number, size, flags = MESSAGE_V1.unpack_from(data, place)
                found[number] = data[place + 8 : place + 8 + size]
                place += 8 + size
                if flags & SHARED or len(blocks) > 8 * _DEEPEST:
                    raise _Unusual
                if number == _CONTINUATION:
                    blocks.append(struct.unpack_from("<QQ", found[number]))
        return found

    def node(self, address: int, key_bytes: int) -> tuple[int, int, bytes]:
        """A B-tree node's level, its number of children, and its keys and children, in turn."""
        level, count = struct.unpack_from("<BH", self.block(address, 8, b"TREE"), 5)
        return level, count, self.block(address + 24, count * (key_bytes + 8) + key_bytes)

    def member(self, group: int, name: bytes) -> int:
        address, heap = struct.unpack_from("<QQ", self.messages(group)[SYMBOL_TABLE])
        size, _, start = struct.unpack_from("<3Q", self.block(heap, 32, b"HEAP"), 8)
        names = self.block(start, size)
        for _ in range(_DEEPEST):
            level, _, body = self.node(address, 8)
            pairs = struct.iter_unpack("<QQ", body[8:])
            address = next((child for child, last in pairs if name <= names[last : names.index(0, last)]), self.size)
            if level == 0:
                break
        (count,) = struct.unpack_from("<H", self.block(address, 8, b"SNOD"), 6)
        for offset, header in struct.iter_unpack("<QQ24x", self.block(address + 8, 40 * count)):
            if names.startswith(name + b"\0", offset):
                return header  # A soft link has none, and so fails where it is read.
        raise _Unusual

    def dataset(self, path: bytes) -> _Stored:
        address = self.root
        for name in filter(None, path.split(b"/")):
            address = self.member(address, name)
        messages = self.messages(address)
        layout, shape, type = messages[_LAYOUT], shape_in(messages[DATASPACE]), messages[DATATYPE]
        if shape is None:
            raise _Unusual
        if layout.startswith(_CONTIGUOUS):
            start, size = struct.unpack_from("<QQ", layout, 2)
            if start + size > self.size or size != math.prod(shape) * int.from_bytes(type[4:8], "little"):
                raise _Unusual
            return _Stored((type,), shape, address=start)
        if not layout.startswith(_CHUNKED) or layout[2] != len(shape) + 1:
            raise _Unusual
        index = dict(self.chunks(int.from_bytes(layout[3:11], "little"), len(shape)))
        return _Stored((type, messages.get(_FILTERS), layout[11:]), shape, index=index)

    def chunks(self, address: int, rank: int) -> Iterator[tuple[tuple[int, ...], tuple[int, int, int]]]:
        key_bytes = 16 + 8 * rank
        level, count, body = self.node(address, key_bytes)
        if level or count > FEW_CHUNKS:
            raise _Unusual
        for size, skipped, *corner, start in struct.iter_unpack(f"<II{rank}Q8xQ", body[:-key_bytes]):
            yield tuple(corner), (start, size, skipped)
