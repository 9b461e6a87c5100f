"""The loops behind the bitshuffle filter, which Dectris detectors use."""

from typing import Any

import numba
import numpy as np

_kernel: Any = numba.njit(nogil=True, cache=True)
_word = np.uint64


@_kernel
def reverse_lengths(blocks: np.ndarray, count: int) -> int:
    """Makes the length before each block little-endian, as in an LZ4 frame. Gives where the blocks end."""
    place: Any = 0
    for _ in range(count):
        if place + 4 > len(blocks):
            return len(blocks) + 1
        a, b, c, d = blocks[place], blocks[place + 1], blocks[place + 2], blocks[place + 3]
        blocks[place], blocks[place + 1], blocks[place + 2], blocks[place + 3] = d, c, b, a
        place += 4 + (np.int64(a) << 24 | np.int64(b) << 16 | np.int64(c) << 8 | np.int64(d))
    return place


@_kernel
def gather_bits(source: np.ndarray, planes: np.ndarray, block: int) -> None:
    """Fills row n of `planes` with byte n of every item, eight to a word.

    In the source, each `block` words' worth of items has a row for each bit of an item.
    """
    width, length = planes.shape
    for first in range(0, length, block):
        count = min(block, length - first)
        for byte in range(width):
            rows, words = source[8 * (first * width + byte * count) :], planes[byte, first : first + count]
            for i in range(count):
                word = _word(0)
                for bit in range(8):
                    word |= _word(rows[np.uintp(bit * count + i)]) << _word(8 * bit)
                word = _swapped(word, 7, 0x00AA00AA00AA00AA)
                word = _swapped(word, 14, 0x0000CCCC0000CCCC)
                words[i] = _swapped(word, 28, 0x00000000F0F0F0F0)


@_kernel
def _swapped(word: Any, distance: int, mask: int) -> Any:
    """Three of these transpose a word as a square of bits."""
    changed = (word ^ word >> _word(distance)) & _word(mask)
    return word ^ changed ^ changed << _word(distance)
