"""Tells what an object is from the start of its header, ten times faster than opening it.

The layouts are those of "Data Object Headers" in the HDF5 file format specification. Whatever is unusual gives None,
and is left to the library.
"""

from __future__ import annotations

import functools
import struct
from typing import Any, NamedTuple

from sciduck_nb.formats.hdf5.datatypes import dtype_text

#: How much of a header to fetch.
PEEK_BYTES = 512
DATASPACE, _LINK_INFO, DATATYPE, SYMBOL_TABLE = 0x01, 0x02, 0x03, 0x11
SHARED = 2
MESSAGE_V1, _MESSAGE_V2 = struct.Struct("<HHB"), struct.Struct("<BHB")


class Summary(NamedTuple):
    """The columns that listings give for an object."""

    type: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


GROUP = Summary("group")


def summarise(header: bytes) -> Summary | None:
    try:
        if header[0] == 1:
            return _from_messages(header, 16, 16 + int.from_bytes(header[8:12], "little"), MESSAGE_V1, 8)
        if header[:5] != b"OHDR\x02":
            return None
        flags = header[5]
        place = 6 + 16 * (flags >> 5 & 1) + 4 * (flags >> 4 & 1)
        start = place + (1 << (flags & 3))
        stop = start + int.from_bytes(header[place:start], "little")
        if stop + 4 > len(header) or _checksum()(header[:stop]) != int.from_bytes(header[stop : stop + 4], "little"):
            return None
        return _from_messages(header, start, stop, _MESSAGE_V2, 6 if flags & 4 else 4)
    except (IndexError, ValueError, struct.error):
        return None


@functools.cache
def _checksum() -> Any:
    from numcodecs.jenkins import jenkins_lookup3

    return jenkins_lookup3


def _from_messages(header: bytes, place: int, stop: int, layout: struct.Struct, prefix: int) -> Summary | None:
    space = type = None
    while place + prefix <= stop:
        number, size, flags = layout.unpack_from(header, place)
        place += prefix
        if number in (SYMBOL_TABLE, _LINK_INFO):
            return GROUP
        if number in (DATASPACE, DATATYPE):
            if flags & SHARED or place + (size if number == DATASPACE else 8) > len(header):
                return None
            if number == DATASPACE:
                space = header[place : place + size]
            else:
                type = header[place : place + 8]
            if space and type:
                return _dataset(space, type)
        place += size
    return None


@functools.lru_cache(maxsize=1024)
def _dataset(space: bytes, type: bytes) -> Summary:
    return Summary("dataset", dtype_text(type), shape_in(space))


def shape_in(space: bytes) -> tuple[int, ...] | None:
    """The shape that a dataspace message gives. It is None for a null dataspace."""
    version, rank = space[0], space[1]
    if version not in (1, 2):
        raise ValueError(f"a dataspace has version {version}")
    start = 8 if version == 1 else 4
    shape = struct.unpack_from(f"<{rank}Q", space, start)
    if space[2] & 1 and any(map(int.__gt__, shape, struct.unpack_from(f"<{rank}Q", space, start + 8 * rank))):
        raise ValueError("a dataspace is larger than its own limit")
    return None if version == 2 and space[3] == 2 else shape
