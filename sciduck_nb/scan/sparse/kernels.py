"""Loops over the entries of sparse lines. Only `survey` and `pick` may be shown indices that are not yet checked."""

from typing import Any

import numba
import numpy as np

_kernel: Any = numba.njit(nogil=True, cache=True)
Array = np.ndarray


@numba.njit(inline="always")
def _inspect(part: Array, width: int) -> tuple[bool, bool]:
    """Whether a line's indices are in range, and whether they increase."""
    if len(part) == 0:
        return True, True
    later, falls = part[1:], False
    for i in range(len(later)):
        falls |= later[i] <= part[i]
    low, high = part[0], part[-1]
    if falls:
        for i in range(len(part)):
            low, high = min(low, part[i]), max(high, part[i])
    return low >= 0 and high < width, not falls


@_kernel
def survey(starts: Array, stops: Array, indices: Array, width: int) -> tuple[int, bool]:
    """The first line with an index out of range, or -1; and whether the indices of every line increase."""
    ordered = True
    for line in range(len(starts)):
        in_range, increases = _inspect(indices[starts[line] : stops[line]], width)
        if not in_range:
            return line, ordered
        ordered &= increases
    return -1, ordered


@_kernel
def pick(starts: Array, stops: Array, indices: Array, across: Array, places: Array) -> tuple[Any, ...]:
    """What `survey` gives, and then for the entries at the positions `across`: indptr, places and offsets.

    `places` holds the place of each position among those, or -1.
    """
    indptr, most = np.zeros(len(starts) + 1, np.int64), (stops - starts).sum() + 1
    found, offsets, count, ordered = np.empty(most, np.int32), np.empty(most, np.int64), 0, True
    lows = np.empty(len(across), np.int64)
    for line in range(len(starts)):
        start = starts[line]
        part = indices[start : stops[line]]
        in_range, increases = _inspect(part, len(places))
        if not in_range:
            return line, ordered, indptr, found, offsets
        ordered &= increases
        if increases and 16 * len(across) < len(part):
            # The binary searches go in step, so that none waits for its own last load.
            lows[:], size = 0, len(part)
            while size > 1:
                half = size >> 1
                for place in range(len(across)):
                    lows[place] += half * (part[np.uintp(lows[place] + half)] <= across[place])
                size -= half
            for place in range(len(across)):
                found[count], offsets[count] = place, start + lows[place]
                count += part[lows[place]] == across[place]
        else:
            for i in range(len(part)):
                place = places[np.uintp(part[i])]
                found[np.uintp(count)], offsets[np.uintp(count)] = place, start + i
                count += place >= 0
        indptr[line + 1] = count
    return -1, ordered, indptr, found[:count].copy(), offsets[:count]


@_kernel
def has_repeats(indptr: Array, indices: Array, width: int) -> bool:
    last_line = np.full(width, -1, np.int32)
    for line in range(len(indptr) - 1):
        for index in indices[indptr[line] : indptr[line + 1]]:
            if last_line[np.uintp(index)] == line:
                return True
            last_line[np.uintp(index)] = line
    return False


@_kernel
def unite(indptr: Array, indices: Array, other_indptr: Array, other_indices: Array, width: int) -> tuple[Array, Array]:
    """The indptr and indices of the cells that either slab stores."""
    last_line = np.full(width, -1, np.int32)
    united_indptr = np.zeros(len(indptr), np.int64)
    united, count = np.empty(len(indices) + len(other_indices) + 1, np.int32), 0
    for line in range(len(indptr) - 1):
        for index in indices[indptr[line] : indptr[line + 1]]:
            last_line[index], united[count] = line, index
            count += 1
        for index in other_indices[other_indptr[line] : other_indptr[line + 1]]:
            united[count] = index
            count += last_line[index] != line
        united_indptr[line + 1] = count
    return united_indptr, united[:count]


@_kernel
def locate(indptr: Array, indices: Array, other_indptr: Array, other_indices: Array, width: int) -> Array:
    """The offset at which the other slab stores each of the first one's cells, or -1."""
    latest = np.full(width, -1, np.int64)
    offsets = np.empty(len(indices), np.int64)
    for line in range(len(indptr) - 1):
        for offset in range(other_indptr[line], other_indptr[line + 1]):
            latest[other_indices[offset]] = offset
        for entry in range(indptr[line], indptr[line + 1]):
            offset = latest[indices[entry]]
            offsets[entry] = offset if offset >= other_indptr[line] else -1
    return offsets


@_kernel
def find_runs(indptr: Array, indices: Array, bases: Array, states: Array, most: int) -> tuple[Array, Array]:
    """The bounds and the state of each run of entries that share one. No runs, if there are more than `most`."""
    bounds, targets, count = np.empty(most + 1, np.int64), np.empty(most, np.int64), 0
    for line in range(len(bases)):
        part, last = indices[indptr[line] : indptr[line + 1]], -1
        for i in range(len(part)):
            state = states[np.uintp(part[i])]
            if state != last:
                if count == most:
                    return bounds[:0], targets[:0]
                bounds[count], targets[count] = indptr[line] + i, bases[line] + state
                count, last = count + 1, state
    bounds[count] = indptr[-1]
    return bounds[: count + 1], targets[:count]


@_kernel
def scatter_sums(
    values: Array, valid: Any, keep_nan: bool, indptr: Array, indices: Array, bases: Array, states: Any,
    count_down: bool, counts: Array, totals: Array,
) -> None:  # fmt: skip
    """Adds each entry to state `bases[line] + states[index]`, where no `states` means the index itself.

    With `count_down`, `counts` loses one for each entry that does not count, and so is hardly ever touched.
    """
    # Lines that share their states go together, so that those stay in the cache.
    for line in np.argsort(bases):
        start, stop = indptr[line], indptr[line + 1]
        part, places = values[start:stop], indices[start:stop]
        count_part, total_part = counts[bases[line] :], totals[bases[line] :]
        if valid is not None:
            present = valid[start:stop]
        for i in range(len(part)):
            state = np.uintp(places[i])
            if states is not None:
                state = np.uintp(states[state])
            counted = keep_nan | (part[i] == part[i])
            if valid is not None:
                counted &= present[i]
            if counted:
                total_part[state] += totals.dtype.type(part[i])
                if not count_down:
                    count_part[state] += 1
            elif count_down:
                count_part[state] -= 1


@_kernel
def scatter_counts(indptr: Array, indices: Array, bases: Array, states: Any, counts: Array) -> None:
    for line in np.argsort(bases):
        count_part = counts[bases[line] :]
        for index in indices[indptr[line] : indptr[line + 1]]:
            count_part[np.uintp(index if states is None else states[np.uintp(index)])] += 1


@_kernel
def scatter_moments(
    values: Array, valid: Any, keep_nan: bool, indptr: Array, indices: Array, bases: Array, states: Any,
    counts: Array, shifts: Array, totals: Array, squares: Array,
) -> None:  # fmt: skip
    """As `add_moments` in scan/kernels.py, to the states that `scatter_sums` would choose."""
    for line in np.argsort(bases):
        for entry in range(np.uintp(indptr[line]), np.uintp(indptr[line + 1])):
            value = np.float64(values[entry])
            if (keep_nan or value == value) and (valid is None or valid[entry]):
                state = np.uintp(bases[line] + (indices[entry] if states is None else states[indices[entry]]))
                if counts[state] == 0:
                    shifts[state] = value
                difference = value - shifts[state]
                counts[state] += 1
                totals[state] += difference
                squares[state] += difference * difference


@_kernel
def scatter_highest(
    bits: Array, valid: Any, keep_nan: bool, indptr: Array, indices: Array, bases: Array, states: Any,
    layout: Array, highest: Array,
) -> None:  # fmt: skip
    """As `raise_highest` in scan/kernels.py, to the states that `scatter_sums` would choose."""
    integer = highest.dtype.type
    magnitude, infinity, flip, empty = layout[0], layout[1], layout[2], layout[3]
    nan_key = integer((magnitude - 1) ^ flip) if keep_nan else empty
    for line in np.argsort(bases):
        for entry in range(np.uintp(indptr[line]), np.uintp(indptr[line + 1])):
            if valid is None or valid[entry]:
                key = integer((bits[entry] ^ magnitude if bits[entry] < 0 else bits[entry]) ^ flip)
                key = nan_key if integer(bits[entry] & magnitude) > infinity else key
                state = np.uintp(bases[line] + (indices[entry] if states is None else states[indices[entry]]))
                highest[state] = max(highest[state], key)
