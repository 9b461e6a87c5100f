"""Checks a local file against the `.name.crc` that Hadoop writes beside it, as Hail does.

It holds a CRC-32 for each 512 bytes. Those of many chunks are combined, so that one fast library call checks them all.
"""

from __future__ import annotations

import functools
import itertools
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
#: Chunks checked at a time, few enough to stay in the processor's cache.
BATCH = 1024

pread: Any = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


def verify(file: Location, starts: np.ndarray, stops: np.ndarray) -> None:
    """Raises if the chunks that hold these increasing ranges differ from what was written."""
    if file.local_path is None or not hasattr(os, "pread"):
        return
    folder, name = os.path.split(file.local_path)
    if not os.access(sidecar := os.path.join(folder, f".{name}.crc"), os.R_OK):
        return
    with open(sidecar, "rb", buffering=0) as sums, open(file.local_path, "rb", buffering=0) as data:
        if sums.read(len(HEADER)) != HEADER:
            return
        size = data.seek(0, os.SEEK_END)
        chunks = _chunks(starts, np.minimum(stops, size))
        if not len(chunks):
            return
        first, count = int(chunks[0]), int(chunks[-1] - chunks[0]) + 1
        stored = os.pread(sums.fileno(), 4 * count, len(HEADER) + 4 * first).ljust(4 * count, b"\0")
        expected = np.frombuffer(stored, ">u4")[chunks - first].astype(np.int64)
        scratch, whole = allocate(CHUNK * min(BATCH, len(chunks))), int(chunks.searchsorted(size // CHUNK))
        # Only the file's last chunk can be short, and it is checked alone.
        edges = sorted({*range(0, whole, BATCH), whole, len(chunks)})
        for low, high in itertools.pairwise(edges):
            read, combined = _read(data.fileno(), chunks[low:high], expected[low:high], _shifts(), scratch.ctypes.data)
            if deflate.crc32(scratch[:read]) != combined:
                raise Damage(f"it is truncated or changed, since it does not match its checksums in .{name}.crc")


@functools.cache
def _shifts() -> np.ndarray:
    """What each byte of a checksum adds to the checksum of the same data followed by one more chunk."""
    blank = bytes(CHUNK)
    moved = [deflate.crc32(blank, value << shift) for shift in (0, 8, 16, 24) for value in range(256)]
    return np.array(moved, np.int64).reshape(4, 256) ^ deflate.crc32(blank)


@njit(cache=True, nogil=True)
def _chunks(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    chunks = [-1]
    for i in range(len(starts)):
        for chunk in range(max(starts[i] // CHUNK, chunks[-1] + 1), -(-stops[i] // CHUNK)):
            chunks.append(chunk)
    return np.array(chunks)[1:]


@njit(cache=True, nogil=True)
def _read(descriptor: int, chunks: np.ndarray, sums: np.ndarray, shifts: np.ndarray, target: int) -> tuple[int, int]:
    """Reads chunks end to end. Gives their size, and the checksum that they should have together."""
    size = first = crc = 0
    for i in range(len(chunks)):
        crc = shifts[0, crc & 255] ^ shifts[1, crc >> 8 & 255] ^ shifts[2, crc >> 16 & 255] ^ shifts[3, crc >> 24]
        crc ^= sums[i]
        if i + 1 == len(chunks) or chunks[i + 1] != chunks[i] + 1:
            size += max(0, pread(descriptor, target + size, (i + 1 - first) * CHUNK, chunks[first] * CHUNK))
            first = i + 1
    return size, crc
