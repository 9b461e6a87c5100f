"""Finds the frames of a local block from their headers, with nothing read in between.

A block has thousands of frames. A Python loop would give up the GIL for each, and might wait milliseconds for it.
"""

import numpy as np
from numba import njit

from sciduck_nb.formats.hail.checksums import pread
from sciduck_nb.formats.hail.frames import MOST_BLOCK_BYTES, MOST_FRAME_BYTES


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
