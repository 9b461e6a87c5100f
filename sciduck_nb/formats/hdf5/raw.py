"""Finds where a dataset's bytes are without h5py, where its lock or its one request at a time would cost too much.

It knows the symbol tables and version 1 B-trees that HDF5 writes by default, and the small groups of its later formats.
Anything else gives None, and is left to the library.
"""

from __future__ import annotations

import bisect
import functools
import math
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from sciduck_nb.formats.hdf5.files import Hdf5File, encoded
from sciduck_nb.formats.hdf5.headers import shape_in
from sciduck_nb.formats.hdf5.structures import (
    CHUNKED,
    CONTIGUOUS,
    DATASPACE,
    DATATYPE,
    FILTERS,
    LAYOUT,
    LINK,
    SHARED,
    SYMBOL_TABLE,
    UNUSUAL,
    Structures,
    has_right_checksum,
)
from sciduck_nb.storage import Location
from sciduck_nb.tables import Shared

_LARGEST_NAMES = 1 << 18
_DEEPEST = 8
_NODE_CHILDREN = 64
_NEIGHBOURS = 8
#: The flag of a link message that states its kind, which a hard link does not.
_NOT_HARD = 8

#: A chunk's address, stored size and filter mask.
Place = tuple[int, int, int]
#: By a written chunk's first cell.
ChunkIndex = dict[tuple[int, ...], Place]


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


class _Node(NamedTuple):
    """Of a chunk B-tree. The places of a leaf are chunks, and those of any other node are nodes."""

    level: int
    corners: list[tuple[int, ...]]
    places: list[Place]

    @classmethod
    def parse(cls, data: Any, rank: int) -> _Node:
        signature, level, count = struct.unpack_from("<5sBH", data)
        if signature != b"TREE\x01" or _node_bytes(rank, count) > len(data):
            raise _Unusual
        entries = list(struct.iter_unpack(f"<II{rank}Q8xQ", data[24 : _node_bytes(rank, count)]))
        return cls(level, [entry[2:-1] for entry in entries], [(entry[-1], *entry[:2]) for entry in entries])


def _node_bytes(rank: int, children: int = _NODE_CHILDREN) -> int:
    return 24 + children * (24 + 8 * rank)


def remote_place(location: Location, layout: bytes, corner: tuple[int, ...], shared: Shared) -> Place | None:
    """Where a chunk is, if it has been written. Raises one of `UNUSUAL` unless a version 1 B-tree tells.

    The library would ask for every node of the tree in turn. This asks for those on the way, with some neighbours.
    """

    def fetch(addresses: tuple[int, ...]) -> list[_Node]:
        parts = location.read_ranges([(address, address + _node_bytes(len(corner))) for address in addresses])
        return [_Node.parse(part, len(corner)) for part in parts]

    if not layout.startswith(CHUNKED) or layout[2] != len(corner) + 1:
        raise _Unusual
    addresses, number = struct.unpack_from("<Q", layout, 3), 0
    for _ in range(_DEEPEST):
        node = shared.cached((location, addresses), functools.partial(fetch, addresses))[number % _NEIGHBOURS]
        number = max(bisect.bisect(node.corners, corner) - 1, 0)
        if not node.level:
            return node.places[number] if node.corners[number] == corner else None
        first = number - number % _NEIGHBOURS
        addresses = tuple(place[0] for place in node.places[first : first + _NEIGHBOURS])
    raise _Unusual


class _Reader(Structures):
    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        start = self.block(0, 72, b"\x89HDF\r\n\x1a\n")
        if start[8] >= 2:
            base, _, end, self.root = struct.unpack_from("<4Q", start, 12)
            # The byte after the sizes says that a writer has the file open.
            is_usual = start[9:12] == b"\x08\x08\0" and has_right_checksum(start[:48])
        else:
            base, _, end, _, _, self.root = struct.unpack_from("<6Q", start, 24)
            is_usual = not start[8] and start[13:15] == b"\x08\x08"
        if not is_usual or base or end > self.size:
            raise _Unusual

    def member(self, group: int, name: bytes) -> int:
        messages = list(self.messages(group))
        for link in (body for number, body in messages if number == LINK and not body[1] & _NOT_HARD):
            start = 2 + 8 * (link[1] >> 2 & 1) + (link[1] >> 4 & 1)
            stop = start + (1 << (link[1] & 3))
            if int.from_bytes(link[start:stop], "little") == len(name) and link.startswith(name, stop):
                return struct.unpack_from("<Q", link, stop + len(name))[0]
        address, heap = struct.unpack_from("<QQ", dict(messages)[SYMBOL_TABLE])
        size, _, start = struct.unpack_from("<3Q", self.block(heap, 32, b"HEAP"), 8)
        if size > _LARGEST_NAMES:
            raise _Unusual
        names = self.block(start, size)
        for _ in range(_DEEPEST):
            level, count = struct.unpack_from("<BH", self.block(address, 8, b"TREE"), 5)
            pairs = struct.iter_unpack("<QQ", self.block(address + 32, 16 * count))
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
        address = int.from_bytes(layout[3:11], "little")
        root = _Node.parse(self.block(address, _node_bytes(len(shape))), len(shape))
        if root.level:
            raise _Unusual
        index = dict(zip(root.corners, root.places, strict=True))
        return Stored((type, messages.get(FILTERS), layout[11:]), shape, index=index)
