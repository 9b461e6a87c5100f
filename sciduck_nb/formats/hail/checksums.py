"""Reads a local file, checking it against the `.name.crc` that Hadoop writes beside it, as Hail does.

That holds a CRC-32 for each 512 bytes. Those of many chunks are combined, so that one fast library call checks them.
"""

from __future__ import annotations

import functools
import os
from contextlib import ExitStack, suppress
from typing import Any

import deflate
import numpy as np
from numba import njit, types

from sciduck_nb.formats.hail.frames import MARGIN, allocate
from sciduck_nb.formats.hail.metadata import Damage
from sciduck_nb.storage import Location

CHUNK = 512
HEADER = b"crc\0" + CHUNK.to_bytes(4, "big")
HEADER_BYTES = len(HEADER)

pread: Any = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


def local_path(file: Location) -> str | None:
    """The path to give `read_local`, if it can read this file."""
    return file.local_path if hasattr(os, "pread") else None


def read_local(path: str, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Bytes that hold these increasing ranges between two MARGINs, where each starts in them, and where they end."""
    folder, name = os.path.split(path)
    read = allocate(int((stops - starts).sum()) + 2 * CHUNK * len(starts) + 2 * MARGIN)
    with ExitStack() as files:
        data, sums = files.enter_context(open(path, "rb", buffering=0)).fileno(), -1
        with suppress(OSError):
            sidecar = files.enter_context(open(os.path.join(folder, f".{name}.crc"), "rb", buffering=0))
            sums = sidecar.fileno() if sidecar.read(HEADER_BYTES) == HEADER else -1
        places, size, crc, last_crc = _read(data, sums, starts, stops, _shifts(), read.ctypes.data + MARGIN)
    whole, end = MARGIN + size - size % CHUNK, MARGIN + size
    if sums >= 0 and (deflate.crc32(read[MARGIN:whole]), deflate.crc32(read[whole:end])) != (crc, last_crc):
        raise Damage(f"it is truncated or changed, since it does not match its checksums in .{name}.crc")
    return read, places + MARGIN, end


def read_ranges(file: Location, ranges: list[tuple[int, int]]) -> list[np.ndarray]:
    """Like `Location.read_ranges`, for increasing ranges."""
    if (path := local_path(file)) is None:
        return [np.frombuffer(content, np.uint8) for content in file.read_ranges(ranges)]
    read, places, end = read_local(path, *np.array(ranges).T.copy())
    return [read[at : min(at + stop - start, end)] for at, (start, stop) in zip(places.tolist(), ranges, strict=True)]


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
    """Reads each chunk that the ranges touch, end to end. `sums` is -1 if there are none, and a chunk is then a byte.

    Gives where each range starts, the size read, the checksum due from the whole chunks, and that of a short last one.
    """
    places, size, reached, crc, last_crc = np.empty(len(starts), np.int64), 0, 0, 0, 0
    chunk = CHUNK if sums >= 0 else 1
    for i in range(len(starts)):
        first = max(starts[i] // chunk, reached)
        reached = max(first, -(-stops[i] // chunk))
        places[i] = size + starts[i] - first * chunk
        got = pread(data, target + size, (reached - first) * chunk, first * chunk)
        if got < 0:
            raise OSError("the system failed to read it")
        size += got
        stored = np.zeros(-(-got // CHUNK) if sums >= 0 else 0, np.uint32)
        if len(stored):
            pread(sums, stored.ctypes.data, 4 * len(stored), HEADER_BYTES + 4 * first)
        for n in range(len(stored)):
            own: Any = np.int64(stored[n])
            own = own >> 24 | own >> 8 & 0xFF00 | own << 8 & 0xFF0000 | own << 24 & 0xFF000000
            if n == got // CHUNK:
                last_crc = own
            else:
                own ^= shifts[0, crc & 255] ^ shifts[1, crc >> 8 & 255]
                crc = own ^ shifts[2, crc >> 16 & 255] ^ shifts[3, crc >> 24]
        if got < (reached - first) * chunk:
            places[i + 1 :] = size + starts[i + 1 :] - (first * chunk + got)
            break
    return places, size, crc, last_crc
