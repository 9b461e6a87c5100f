"""Checks each global heap on its way to the library, which loops for ever over some damaged ones.

Heaps hold variable-length values, region references and the sources of virtual datasets, and have no checksum. Their
layout is that of "Global Heap" in the HDF5 file format specification.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, BinaryIO

_SIGNATURE = b"GCOL\x01"
#: Of a heap, and of each object in it. Both end in a length.
_HEADER_BYTES = 16
_WINDOW_BYTES = 64 << 10
#: A run of short objects, which this passes over several times faster than a loop would.
_SHORT_OBJECTS = re.compile(
    rb"(?:(?!\0\0).{8}(?:\0{8}|%b))*+"
    % b"|".join(rb"[\x%02x-\x%02x]\0{7}.{%d}" % (size - 7, size, size) for size in range(8, 129, 8)),
    re.DOTALL,
)
_fetched: ContextVar[dict[int, Any] | None] = ContextVar("fetched", default=None)


@contextmanager
def already_fetched(chunks: dict[int, Any]) -> Iterator[None]:
    """The library's reads from this thread find these bytes, by their address, without another request."""
    token = _fetched.set(chunks)
    try:
        yield
    finally:
        _fetched.reset(token)


class Damaged(OSError):
    """h5py passes this on from a file object unchanged."""


class HeapChecker:
    """A file for h5py's file-object driver. The library reads a heap from its start, and only then parses it."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream: Any = stream
        self.seek, self.tell = stream.seek, stream.tell
        #: The size of a length in this file.
        self.length_bytes = 8

    def readinto(self, buffer: Any) -> int:
        if (chunks := _fetched.get()) and len(chunk := chunks.get(self.tell(), b"")) == len(buffer):
            memoryview(buffer).cast("B")[:] = memoryview(chunk).cast("B")
            return len(chunk)
        count: int = self.stream.readinto(buffer)
        if memoryview(buffer)[:5].tobytes() == _SIGNATURE and not self._is_sound(start := self.tell() - count):
            raise Damaged(f"the file is damaged, in the heap at byte {start}. Copy it again")
        return count

    def _is_sound(self, start: int) -> bool:
        """Whether its objects, followed by their lengths, lead to its end."""
        stop, place = start + self._length(self._read(start, _HEADER_BYTES)), start + _HEADER_BYTES
        if stop > self.seek(0, 2):
            return False
        while place + _HEADER_BYTES <= stop:
            window, inside = self._read(place, min(stop - place, _WINDOW_BYTES)), 0
            while inside < len(window):
                inside = _SHORT_OBJECTS.match(window, inside).end()  # type: ignore[union-attr]
                if len(header := window[inside : inside + _HEADER_BYTES]) < _HEADER_BYTES:
                    break
                # Object 0 is the free space, whose length includes its header.
                step = _HEADER_BYTES + (self._length(header) + 7 & ~7) if any(header[:2]) else self._length(header)
                if step < _HEADER_BYTES or place + inside + step > stop:
                    return False
                inside += step
            if not inside:
                return False
            place += inside
        return True

    def _length(self, header: bytes) -> int:
        return int.from_bytes(header[8 : 8 + self.length_bytes], "little")

    def _read(self, start: int, count: int) -> bytes:
        self.seek(start)
        return self.stream.read(count)
