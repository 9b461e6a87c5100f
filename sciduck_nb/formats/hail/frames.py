"""Buffer specs: how a file's frames become a stream of bytes.

Many blocks are decompressed in one library call, outside the GIL. Zstandard frames only need joining, and raw
LZ4 blocks are joined under one LZ4 frame header.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import lz4.frame
import numpy as np
import pyarrow as pa
from numba import njit

from sciduck_nb.formats.hail.memory import copy, load8, load32, store32
from sciduck_nb.formats.hail.metadata import Damage

MOST_BLOCK_BYTES = 1 << 16
#: A block that does not compress grows a little.
MOST_FRAME_BYTES = MOST_BLOCK_BYTES + 1024
#: Room for the header and the end mark of an LZ4 frame.
MARGIN = 16

UNFRAMED, INT32_FRAMES, VARINT_FRAMES = range(3)
PLAIN, LZ4, LZ4_IF_LARGE, ZSTD = range(4)
#: The columns of a frame table: where a frame starts and stops, where its data starts, and its block's size.
START, STOP, DATA, SIZE, COMPRESSED = range(5)

_FRAMINGS = {
    "StreamBufferSpec": UNFRAMED,
    "StreamBlockBufferSpec": INT32_FRAMES,
    "StreamBlockBufferSpec2": VARINT_FRAMES,
}
_COMPRESSORS = {
    "LZ4BlockBufferSpec": LZ4,
    "LZ4HCBlockBufferSpec": LZ4,
    "LZ4FastBlockBufferSpec": LZ4,
    "LZ4SizeBasedBlockBufferSpec": LZ4_IF_LARGE,
    "ZstdBlockBufferSpec": ZSTD,
}


@dataclass(frozen=True)
class BufferSpec:
    framing: int
    compressor: int = PLAIN
    #: Whether ints and longs are varints.
    leb128: bool = False

    @staticmethod
    def parse(spec: Any) -> BufferSpec:
        names = []
        while spec is not None:
            names.append(spec["name"])
            spec = spec.get("child")
        chain = " > ".join(names)
        leb128 = names[0] == "LEB128BufferSpec"
        match names[leb128:]:
            case ["StreamBufferSpec"]:
                return BufferSpec(UNFRAMED, PLAIN, leb128)
            case ["BlockingBufferSpec", last] if _FRAMINGS.get(last):
                return BufferSpec(_FRAMINGS[last], PLAIN, leb128)
            case ["BlockingBufferSpec", compressor, last] if _FRAMINGS.get(last) and compressor in _COMPRESSORS:
                return BufferSpec(_FRAMINGS[last], _COMPRESSORS[compressor], leb128)
        raise Damage(f"the buffer spec {chain[:300]} is unknown")


BLOCK_MATRIX_SPEC = BufferSpec(INT32_FRAMES, LZ4)


def find_frames(raw: np.ndarray, spec: BufferSpec, before: int | None = None) -> np.ndarray:
    """A row for each whole frame of bytes that begin with one. Frames that start at `before` or later are left out."""
    frames, bad = _find(
        raw.ctypes.data, len(raw), len(raw) if before is None else before, spec.framing, spec.compressor
    )
    if bad:
        raise Damage("a frame has an impossible length")
    return frames


def decompress(raw: np.ndarray, frames: np.ndarray, spec: BufferSpec, in_place: bool = False) -> np.ndarray:
    """The blocks of any rows of `find_frames(raw)`, end to end.

    `in_place` saves a copy by spoiling `raw`, which must have a MARGIN on each side of the frames.
    """
    size = int(frames[:, SIZE].sum())
    if size == 0:
        return np.empty(0, np.uint8)
    as_lz4 = spec.compressor in (LZ4, LZ4_IF_LARGE)
    # With the size in its header, the library checks that the blocks fill it exactly.
    header = (
        lz4.frame.LZ4FrameCompressor(lz4.frame.BLOCKSIZE_MAX256KB, block_linked=False).begin(size) if as_lz4 else b""
    )
    if in_place:
        joined = raw[frames[0, START] - len(header) :]
    else:
        joined = allocate(len(header) + int((frames[:, STOP] - frames[:, DATA]).sum()) + 4 * len(frames) + 4)
    joined[: len(header)] = np.frombuffer(header, np.uint8)
    used = len(header) + _join(raw.ctypes.data, np.ascontiguousarray(frames), joined.ctypes.data + len(header), as_lz4)
    if spec.compressor == PLAIN:
        return joined[:used]
    try:
        return np.frombuffer(pa.decompress(joined[:used], size, "lz4" if as_lz4 else "zstd"), np.uint8)
    except (OSError, pa.ArrowInvalid) as error:
        raise Damage(f"a block does not decompress ({error})") from None


def allocate(size: int) -> np.ndarray:
    """Uninitialised bytes from Arrow's pool, which reuses pages where NumPy would fault in new ones."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


@njit(cache=True, nogil=True)
def _find(base: int, size: int, before: int, framing: int, compressor: int) -> tuple[np.ndarray, bool]:
    frames, count, start = np.empty((64, 5), np.int64), 0, 0
    while start < before:
        data, length = start, 0
        if framing == INT32_FRAMES:
            if start + 4 > size:
                break
            data, length = start + 4, load32(base + start)
        else:
            byte = 128
            while byte >= 128 and data < size and data - start < 5:
                byte = load8(base + data)
                length |= (byte & 127) << 7 * (data - start)
                data += 1
            if byte >= 128:
                return frames[:count], data - start == 5
        stop = data + length
        if not 0 <= length <= MOST_FRAME_BYTES:
            return frames[:count], True
        if stop > size:
            break
        compressed = compressor != PLAIN
        if compressor == LZ4_IF_LARGE:
            if length < 4 or not 0 <= load32(base + data) <= 1:
                return frames[:count], True
            compressed = load32(base + data) == 1
            data += 4
        block = stop - data
        if compressed:
            if block < 5:
                return frames[:count], True
            block = load32(base + data)
            data += 4
        if not 0 <= block <= MOST_BLOCK_BYTES:
            return frames[:count], True
        if count == len(frames):
            larger = np.empty((4 * count, 5), np.int64)
            copy(larger.ctypes.data, frames.ctypes.data, count * 40)
            frames = larger
        frames[count, START], frames[count, STOP], frames[count, DATA] = start, stop, data
        frames[count, SIZE], frames[count, COMPRESSED] = block, compressed
        count, start = count + 1, stop
    return frames[:count], False


@njit(cache=True, nogil=True)
def _join(base: int, frames: np.ndarray, target: int, as_lz4: bool) -> int:
    at = target
    for i in range(len(frames)):
        source, length = base + frames[i, DATA], frames[i, STOP] - frames[i, DATA]
        if frames[i, SIZE] == 0:
            continue
        if as_lz4:
            # Hail's header is four bytes longer than LZ4's. An empty block takes them up, so that nothing need move.
            if at + 8 == source:
                store32(at, 1 << 31)
                at += 4
            store32(at, length if frames[i, COMPRESSED] else length | 1 << 31)
            at += 4
        if at != source:
            copy(at, source, length)
        at += length
    if as_lz4:
        store32(at, 0)
        at += 4
    return at - target
