"""Masking and unpacking in one pass. NumPy's several passes cost more than decompression does."""

import numba
import numpy as np


@numba.njit(nogil=True, cache=True)
def unpack(stored: np.ndarray, sentinels: np.ndarray, scale: float, offset: float, values: np.ndarray) -> None:
    """Takes up to two sentinels, which become NaN."""
    if len(sentinels) == 0:
        for i in range(len(stored)):
            values[i] = np.float64(stored[i]) * scale + offset
        return
    first, last = sentinels[0], sentinels[-1]
    for i in range(len(stored)):
        values[i] = np.nan if (stored[i] == first) | (stored[i] == last) else np.float64(stored[i]) * scale + offset
