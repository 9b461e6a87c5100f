"""Reads a local file, checking it against the `.name.crc` that Hadoop writes beside it, as Hail does.

That holds a CRC-32 for each 512 bytes. Those of many chunks are combined, so that one fast library call checks them.
"""

from __future__ import annotations

import functools
import os
from typing import Any

import deflate
import numpy as np
from numba import njit, types

from sciduck_nb.formats.hail.frames import allocate
from sciduck_nb.formats.hail.metadata import Damage
from sciduck_nb.storage import Location

CHUNK = 512
HEADER = b"crc\0" + CHUNK.to_bytes(4, "big")
HEADER_BYTES = len(HEADER)

pread: Any = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


def read_checked(file: Location, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Bytes that hold these increasing ranges, and where each starts in them. None if there are no checksums."""
    if file.local_path is None or not hasattr(os, "pread"):
        return None
    folder, name = os.path.split(file.local_path)
    if not os.access(sidecar := os.path.join(folder, f".{name}.crc"), os.R_OK):
        return None
    with open(sidecar, "rb", buffering=0) as sums, open(file.local_path, "rb", buffering=0) as data:
        if sums.read(HEADER_BYTES) != HEADER:
            return None
        read = allocate(int((stops - starts).sum()) + 2 * CHUNK * len(starts))
        places, size, crc, last_crc = _read(data.fileno(), sums.fileno(), starts, stops, _shifts(), read.ctypes.data)
    whole = size - size % CHUNK
    if (deflate.crc32(read[:whole]), deflate.crc32(read[whole:size])) != (crc, last_crc):
        raise Damage(f"it is truncated or changed, since it does not match its checksums in .{name}.crc")
    return read[:size], places


def read_ranges(file: Location, ranges: list[tuple[int, int]]) -> list[np.ndarray]:
    """Like `Location.read_ranges`, for increasing ranges."""
    if (checked := read_checked(file, *np.array(ranges).T.copy())) is None:
        return [np.frombuffer(content, np.uint8) for content in file.read_ranges(ranges)]
    read, places = checked
    return [read[at : at + stop - start] for at, (start, stop) in zip(places.tolist(), ranges, strict=True)]


@functools.cache
def _shifts() -> np.ndarray:
    """What each byte of a checksum adds to the checksum of the same data followed by one more chunk."""
    blank = bytes(CHUNK)
    moved = [deflate.crc32(blank, value << shift) for shift in (0, 8, 16, 24) for value in range(256)]
    return np.array(moved, np.int64).reshape(4, 256) ^ deflate.crc32(blank)


@njit(cache=True, nogil=True)
def _read(
    data: int, sums: int, starts: np.ndarray, stops: np.ndarray, shifts: np.ndarray, target: int
) -> tuple[np.ndarray, int, int, int]:
    """Reads each chunk that the ranges touch, end to end.

    Gives where each range starts, the size read, the checksum due from the whole chunks, and that of a short last one.
    """
    places, size, reached, crc, last_crc = np.empty(len(starts), np.int64), 0, 0, 0, 0
    for i in range(len(starts)):
        first = max(starts[i] // CHUNK, reached)
        reached = max(first, -(-stops[i] // CHUNK))
        places[i] = size + starts[i] - first * CHUNK
        got = max(0, pread(data, target + size, (reached - first) * CHUNK, first * CHUNK))
        size += got
        stored = np.zeros(-(-got // CHUNK), np.uint32)
        pread(sums, stored.ctypes.data, 4 * len(stored), HEADER_BYTES + 4 * first)
        for n in range(len(stored)):
            own: Any = np.int64(stored[n])
            own = own >> 24 | own >> 8 & 0xFF00 | own << 8 & 0xFF0000 | own << 24 & 0xFF000000
            if n == got // CHUNK:
                last_crc = own
            else:
                own ^= shifts[0, crc & 255] ^ shifts[1, crc >> 8 & 255]
                crc = own ^ shifts[2, crc >> 16 & 255] ^ shifts[3, crc >> 24]
        if got < (reached - first) * CHUNK:
            places[i + 1 :] = size + starts[i + 1 :] - (first * CHUNK + got)
            break
    return places, size, crc, last_crc
