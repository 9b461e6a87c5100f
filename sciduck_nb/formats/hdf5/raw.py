"""Finds where a dataset's bytes are without h5py, where its lock or its one request at a time would cost too much.

It knows only the format that HDF5 writes by default: a version 0 superblock, symbol tables and version 1 B-trees.
Anything else gives None, and is left to the library.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from sciduck_nb.formats.hdf5.files import Hdf5File, encoded
from sciduck_nb.formats.hdf5.headers import shape_in
from sciduck_nb.formats.hdf5.structures import (
    CHUNKED,
    CONTIGUOUS,
    DATASPACE,
    DATATYPE,
    FILTERS,
    LAYOUT,
    SHARED,
    SYMBOL_TABLE,
    UNUSUAL,
    Structures,
)

_LARGEST_NAMES = 1 << 18
_DEEPEST = 8
_NODE_CHILDREN = 64

#: By a written chunk's first cell: its address, stored size and filter mask.
ChunkIndex = dict[tuple[int, ...], tuple[int, int, int]]


class _Unusual(ValueError):
    """The library has to look at this file."""


@dataclass(frozen=True)
class Stored:
    #: The type, and for chunks the filters and shape, as the file has them.
    form: tuple[bytes | None, ...]
    shape: tuple[int, ...]
    address: int | None = None
    index: ChunkIndex | None = None


def stored_in(file: Hdf5File, paths: list[str]) -> list[Stored] | None:
    try:
        with file.location.open() as stream:
            reader = _Reader(stream)
            return [reader.dataset(encoded(path)) for path in paths]
    except (OSError, *UNUSUAL):
        return None


def remote_index(file: Hdf5File, layout: bytes, rank: int) -> ChunkIndex | None:
    """The library asks for a chunk B-tree's nodes one by one. This asks for a level at a time."""
    entry, index = struct.Struct(f"<II{rank}Q8xQ"), ChunkIndex()
    try:
        if not layout.startswith(CHUNKED) or layout[2] != rank + 1:
            return None
        addresses = list(struct.unpack_from("<Q", layout, 3))
        for _ in range(_DEEPEST):
            if len(set(addresses)) < len(addresses) or max(addresses) >= file.location.size():
                return None
            nodes = file.location.read_ranges([(a, a + 24 + _NODE_CHILDREN * entry.size) for a in addresses])
            addresses = []
            for node in nodes:
                signature, level, count = struct.unpack_from("<5sBH", node)
                if signature != b"TREE\x01" or 24 + count * entry.size > len(node):
                    return None
                for size, skipped, *corner, start in entry.iter_unpack(node[24 : 24 + count * entry.size]):
                    if level:
                        addresses.append(start)
                    else:
                        index[tuple(corner)] = start, size, skipped
            if not addresses:
                return index
    except UNUSUAL:
        pass
    return None


class _Reader(Structures):
    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        start = self.block(0, 72, b"\x89HDF\r\n\x1a\n\0")
        base, _, end, _, _, self.root = struct.unpack_from("<6Q", start, 24)
        if start[13:15] != b"\x08\x08" or base or end > self.size:
            raise _Unusual

    def node(self, address: int, key_bytes: int) -> tuple[int, int, bytes]:
        """A B-tree node's level, its number of children, and its keys and children, in turn."""
        level, count = struct.unpack_from("<BH", self.block(address, 8, b"TREE"), 5)
        return level, count, self.block(address + 24, count * (key_bytes + 8) + key_bytes)

    def member(self, group: int, name: bytes) -> int:
        address, heap = struct.unpack_from("<QQ", dict(self.messages(group))[SYMBOL_TABLE])
        size, _, start = struct.unpack_from("<3Q", self.block(heap, 32, b"HEAP"), 8)
        if size > _LARGEST_NAMES:
            raise _Unusual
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

    def find(self, path: bytes) -> int:
        return functools.reduce(self.member, filter(None, path.split(b"/")), self.root)

    def dataset(self, path: bytes) -> Stored:
        messages = dict(self.messages(self.find(path)))
        layout, shape, type = messages[LAYOUT], shape_in(messages[DATASPACE]), messages[DATATYPE]
        if shape is None or SHARED in messages:
            raise _Unusual
        if layout.startswith(CONTIGUOUS):
            start, size = struct.unpack_from("<QQ", layout, 2)
            if start + size > self.size or size != math.prod(shape) * int.from_bytes(type[4:8], "little"):
                raise _Unusual
            return Stored((type,), shape, address=start)
        if not layout.startswith(CHUNKED) or layout[2] != len(shape) + 1:
            raise _Unusual
        index = dict(self.chunks(int.from_bytes(layout[3:11], "little"), len(shape)))
        return Stored((type, messages.get(FILTERS), layout[11:]), shape, index=index)

    def chunks(self, address: int, rank: int) -> Iterator[tuple[tuple[int, ...], tuple[int, int, int]]]:
        key_bytes = 16 + 8 * rank
        level, count, body = self.node(address, key_bytes)
        if level or count > _NODE_CHILDREN:
            raise _Unusual
        for size, skipped, *corner, start in struct.iter_unpack(f"<II{rank}Q8xQ", body[:-key_bytes]):
            yield tuple(corner), (start, size, skipped)
