"""Loops that reduce a block into per-class states. They are compiled once per dtype, and release the GIL.

A block arrives as a 2-D array. Row r, from `starts[s]` to `stops[s]`, goes to state `rows[r] + targets[s]`: all of
the segment into that one state, or with `spread`, each element into the next. `valid` may be None.
"""

from typing import Any

import numba
import numpy as np

# Reassociation lets sums vectorise. The other fast-math flags would break NaN.
_kernel: Any = numba.njit(nogil=True, cache=True, fastmath={"reassoc", "nsz"})
Array = np.ndarray


@_kernel
def add_up(
    values: Array, valid: Any, keep_nan: bool, rows: Array, starts: Array, stops: Array, targets: Array, spread: bool,
    counts: Array, totals: Array,
) -> None:  # fmt: skip
    zero = totals.dtype.type(0)
    for row in range(len(rows)):
        for segment in range(len(starts)):
            start, stop, target = starts[segment], stops[segment], rows[row] + targets[segment]
            part = values[row, start:stop]
            if valid is not None:
                present = valid[row, start:stop]
            if spread:
                count_part, total_part = counts[target:], totals[target:]
                for i in range(len(part)):
                    counted = keep_nan | (part[i] == part[i])
                    if valid is not None:
                        counted &= present[i]
                    count_part[i] += counted
                    total_part[i] += totals.dtype.type(part[i]) if counted else zero
            else:
                count, total = 0, zero
                for i in range(len(part)):
                    counted = keep_nan | (part[i] == part[i])
                    if valid is not None:
                        counted &= present[i]
                    count += counted
                    total += totals.dtype.type(part[i]) if counted else zero
                counts[target] += count
                totals[target] += total


@_kernel
def add_moments(
    values: Array, valid: Any, keep_nan: bool, rows: Array, starts: Array, stops: Array, targets: Array, spread: bool,
    counts: Array, shifts: Array, totals: Array, squares: Array,
) -> None:  # fmt: skip
    """Sums of differences from each state's first value, which keeps a variance stable in one pass."""
    for row in range(len(rows)):
        for segment in range(len(starts)):
            start, stop, target = starts[segment], stops[segment], rows[row] + targets[segment]
            part = values[row, start:stop]
            if valid is not None:
                present = valid[row, start:stop]
            if spread:
                count_part, shift_part = counts[target:], shifts[target:]
                total_part, square_part = totals[target:], squares[target:]
                for i in range(len(part)):
                    value = np.float64(part[i])
                    counted = keep_nan | (value == value)
                    if valid is not None:
                        counted &= present[i]
                    shift = shift_part[i] if count_part[i] else value
                    difference = _difference(value, shift) if counted else 0.0
                    shift_part[i] = shift
                    count_part[i] += counted
                    total_part[i] += difference
                    square_part[i] += difference * difference
                continue
            for i in range(len(part) if counts[target] == 0 else 0):
                counted = keep_nan | (part[i] == part[i])
                if valid is not None:
                    counted &= present[i]
                if counted:
                    shifts[target] = part[i]
                    break
            shift, count, total, square = shifts[target], 0, 0.0, 0.0
            for i in range(len(part)):
                counted = keep_nan | (part[i] == part[i])
                if valid is not None:
                    counted &= present[i]
                difference = _difference(np.float64(part[i]), shift) if counted else 0.0
                count += counted
                total += difference
                square += difference * difference
            counts[target] += count
            totals[target] += total
            squares[target] += square


@numba.njit(nogil=True, cache=True, fastmath=False)
def _difference(value: float, shift: float) -> float:
    """Compiled apart, so that this subtraction is not reassociated away."""
    return value - shift


@_kernel
def raise_highest(
    bits: Array, valid: Any, keep_nan: bool, rows: Array, starts: Array, stops: Array, targets: Array, spread: bool,
    layout: Array, highest: Array,
) -> None:  # fmt: skip
    """Maxima over integers that sort as the values do, because float maxima with NaN do not vectorise.

    `layout` holds: the mask of a float's magnitude (0 for integers), its infinity, a mask that reverses or shifts
    the order, and the lowest integer, which marks an empty state.
    """
    integer = highest.dtype.type
    magnitude, infinity, flip, empty = layout[0], layout[1], layout[2], layout[3]
    nan_key = integer((magnitude - 1) ^ flip) if keep_nan else empty
    for row in range(len(rows)):
        for segment in range(len(starts)):
            start, stop, target = starts[segment], stops[segment], rows[row] + targets[segment]
            part = bits[row, start:stop]
            if valid is not None:
                present = valid[row, start:stop]
            if spread:
                highest_part = highest[target:]
                for i in range(len(part)):
                    key = integer((part[i] ^ magnitude if part[i] < 0 else part[i]) ^ flip)
                    key = nan_key if integer(part[i] & magnitude) > infinity else key
                    if valid is not None:
                        key = key if present[i] else empty
                    highest_part[i] = max(highest_part[i], key)
            else:
                best = highest[target]
                for i in range(len(part)):
                    key = integer((part[i] ^ magnitude if part[i] < 0 else part[i]) ^ flip)
                    key = nan_key if integer(part[i] & magnitude) > infinity else key
                    if valid is not None:
                        key = key if present[i] else empty
                    best = max(best, key)
                highest[target] = best
