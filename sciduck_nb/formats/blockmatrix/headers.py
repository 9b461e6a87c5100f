"""Steps from each frame's header to the next in a local file, reading nothing in between.

A block has thousands of frames. A Python loop would give up the GIL for each, and might wait milliseconds for it.
"""

import numpy as np
from numba import njit, types

from sciduck_nb.formats.hail.frames import MOST_BLOCK_BYTES, MOST_FRAME_BYTES

_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


@njit(cache=True, nogil=True)
def frame_ends(descriptor: int, wanted: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Where each frame ends, in the file and decompressed, until `wanted` bytes are covered or the file ends.

    The flag says that a header was impossible.
    """
    header = np.zeros(2, np.int32)
    places, offsets = [0], [0]
    impossible = False
    while offsets[-1] < wanted and _pread(descriptor, header.ctypes.data, 8, places[-1]) == 8:
        length, size = header
        impossible = not (4 < length <= MOST_FRAME_BYTES and 0 <= size <= MOST_BLOCK_BYTES)
        if impossible:
            break
        places.append(places[-1] + 4 + length)
        offsets.append(offsets[-1] + size)
    return np.array(places)[1:], np.array(offsets)[1:], impossible
