"""Tells what an object is, and what attributes it has, from its header. That is ten times faster than opening it.

Whatever is unusual gives None, and is left to the library.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from sciduck_nb.formats.hdf5.datatypes import dtype_text
from sciduck_nb.formats.hdf5.structures import (
    ALL_ONES,
    ATTRIBUTE,
    ATTRIBUTE_INFO,
    DATASPACE,
    DATATYPE,
    LAYOUT,
    LINK_INFO,
    SHARED,
    SYMBOL_TABLE,
    UNUSUAL,
    VIRTUAL,
    Structures,
)


class Summary(NamedTuple):
    """The columns that listings give for an object."""

    type: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


GROUP = Summary("group")


def summarise(messages: Iterator[tuple[int, bytes]], sees_sources: bool) -> Summary | None:
    """The shape of an unlimited virtual dataset depends on its sources, for a library that can see them."""
    space = type = b""
    try:
        for number, body in messages:
            if number == DATASPACE:
                space = body
            elif number == DATATYPE:
                type = body[:8]
            elif number in (SYMBOL_TABLE, LINK_INFO):
                return GROUP
            if space and type:
                if sees_sources and ALL_ONES in space and dict(messages)[LAYOUT].startswith(VIRTUAL):
                    return None
                return _dataset(space, type)
    except UNUSUAL:
        pass
    return None


@functools.lru_cache(maxsize=1024)
def _dataset(space: bytes, type: bytes) -> Summary:
    return Summary("dataset", dtype_text(type), shape_in(space))


def attribute_forms(structures: Structures, address: int) -> dict[bytes, Hashable] | None:
    """By name, something that is equal for two attributes of one file only if their values are."""
    forms: dict[bytes, Hashable] = {}
    try:
        for number, body in structures.messages(address):
            # Many attributes are kept outside the header.
            if number == SHARED or (
                number == ATTRIBUTE_INFO and not body.startswith(ALL_ONES, 4 if body[1] & 1 else 2)
            ):
                return None
            if number == ATTRIBUTE:
                version, flags, *sizes = struct.unpack_from("<BBHHH", body)
                name_size, type_size, space_size = [size + 7 & ~7 for size in sizes] if version == 1 else sizes
                start = {1: 8, 2: 8, 3: 9}[version]
                name, type, space = body[start : start + sizes[0] - 1], start + name_size, start + name_size + type_size
                forms[name], value = body, space + space_size
                # One string of variable length, which is a length and a place in a heap.
                if not flags and body[type] & 15 == 9 and not body[space + 1] and len(body) >= value + 16:
                    length, heap, index = struct.unpack_from("<IQI", body, value)
                    forms[name] = body[: value + 4], length and structures.heap_object(heap, index)
    except UNUSUAL:
        return None
    return forms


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
