"""Undoes h5py's LZF filter outside its lock."""

from typing import Any

import numba
import numpy as np


@numba.njit(nogil=True, cache=True)
def unpack(source: np.ndarray, target: np.ndarray) -> int:
    """The number of bytes written, or -1 if the source is damaged or too long for the target."""
    read = written = 0
    while read < len(source):
        control: Any = np.int64(source[np.uintp(read)])
        read += 1
        if control < 32:
            length = control + 1
            if read + length > len(source) or written + length > len(target):
                return -1
            for i in range(length):
                target[np.uintp(written + i)] = source[np.uintp(read + i)]
            read += length
        else:
            length = (control >> 5) + 2
            if read + (length == 9) >= len(source):
                return -1
            if length == 9:
                length += source[np.uintp(read)]
                read += 1
            start = written - ((control & 31) << 8) - source[np.uintp(read)] - 1
            read += 1
            if start < 0 or written + length > len(target):
                return -1
            for i in range(length):
                target[np.uintp(written + i)] = target[np.uintp(start + i)]
        written += length
    return written
