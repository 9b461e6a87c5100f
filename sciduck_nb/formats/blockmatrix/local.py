"""Finds and reads single frames of a local block, with nothing read in between.

A block has thousands of frames. A Python loop would give up the GIL for each, and might wait milliseconds for it.
"""

import lz4.frame
import numpy as np
import pyarrow as pa
from numba import njit

from sciduck_nb.formats.hail.checksums import pread
from sciduck_nb.formats.hail.frames import MOST_BLOCK_BYTES, MOST_FRAME_BYTES, allocate
from sciduck_nb.formats.hail.memory import load32, store32
from sciduck_nb.formats.hail.metadata import Damage


@njit(cache=True, nogil=True)
def frame_ends(descriptor: int, wanted: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Where each frame ends, in the file and decompressed, until `wanted` bytes are covered or the file ends.

    The flag says that a header was impossible.
    """
    header = np.zeros(2, np.int32)
    places, offsets = [0], [0]
    impossible = False
    while offsets[-1] < wanted and pread(descriptor, header.ctypes.data, 8, places[-1]) == 8:
        length, size = int(header[0]), int(header[1])
        impossible = not (4 < length <= MOST_FRAME_BYTES and 0 <= size <= MOST_BLOCK_BYTES)
        if impossible:
            break
        places.append(places[-1] + 4 + length)
        offsets.append(offsets[-1] + size)
    return np.array(places)[1:], np.array(offsets)[1:], impossible


def read_frames(descriptor: int, places: np.ndarray, lengths: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Frames of known place, length and size, decompressed. They are read straight into one standard LZ4 frame."""
    size = int(sizes.sum())
    header = lz4.frame.LZ4FrameCompressor(lz4.frame.BLOCKSIZE_MAX256KB, block_linked=False).begin(size)
    joined = allocate(len(header) + int(lengths.sum()) + 4)
    joined[: len(header)] = np.frombuffer(header, np.uint8)
    used = _gather(descriptor, places, lengths, sizes, joined.ctypes.data + len(header))
    if used < 0:
        raise Damage("it changed while it was being read")
    try:
        return np.frombuffer(pa.decompress(joined[: len(header) + used], size, "lz4"), np.uint8)
    except (OSError, pa.ArrowInvalid) as error:
        raise Damage(f"a frame does not decompress ({error})") from None


@njit(cache=True, nogil=True)
def _gather(descriptor: int, places: np.ndarray, lengths: np.ndarray, sizes: np.ndarray, target: int) -> int:
    """Where Hail gives a block's decompressed size, LZ4 wants its compressed one."""
    at = target
    for i in range(len(places)):
        count = lengths[i] - 4
        if sizes[i]:
            if pread(descriptor, at, count, places[i] + 4) != count or load32(at) != sizes[i]:
                return -1
            store32(at, count - 4)
            at += count
    store32(at, 0)
    return at + 4 - target
