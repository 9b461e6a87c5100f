"""Reads a box of values that lie uncompressed in a file."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sciduck_nb.errors import ReadError
from sciduck_nb.storage import Location
from sciduck_nb.tables import Region

#: A box is fetched with its gaps, unless they add more than this. Eight times as much is allowed remotely.
MOST_WASTED_BYTES = 256 << 10
#: A local gap this short between rows costs less than another read. Such rows are read this many bytes at a time.
SHORT_GAP_BYTES, RUN_BYTES = 32 << 10, 2 << 20


def read_strided(
    location: Location, address: int, strides: Sequence[int], stored: np.dtype, box: Region, label: str
) -> np.ndarray:
    """`address` is that of the array's first value, and `strides` are in bytes."""
    shape, width = tuple(part.stop - part.start for part in box), stored.itemsize
    if 0 in shape:
        return np.empty(shape, stored)
    first = address + sum(part.start * stride for part, stride in zip(box, strides, strict=True))
    allowed = MOST_WASTED_BYTES * (1 if location.local_path else 8)
    for split in range(len(shape) + 1):
        span = width + sum((n - 1) * stride for n, stride in zip(shape[split:], strides[split:], strict=True))
        if span - math.prod(shape[split:]) * width <= allowed:
            break
    if split == 1 and location.local_path and strides[0] - span <= SHORT_GAP_BYTES and strides[0] <= RUN_BYTES:
        return _read_rows(location, first, strides, span, stored, shape, label)
    starts = [first + sum(map(int.__mul__, cell, strides)) for cell in np.ndindex(shape[:split])]
    pieces = []
    # In batches, since the gaps of a long, thin box add up.
    batch = max(1, (32 << 20) // span)
    for done in range(0, len(starts), batch):
        parts = location.read_ranges([(start, start + span) for start in starts[done : done + batch]])
        if any(len(part) != span for part in parts):
            raise _truncated(label)
        views = [np.ndarray(shape[split:], stored, part, strides=tuple(strides[split:])) for part in parts]
        pieces.append(views[0][None] if len(views) == 1 else np.stack(views, dtype=stored.base))
    values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    return values.reshape(shape + stored.shape)


def _read_rows(
    location: Location,
    first: int,
    strides: Sequence[int],
    span: int,
    stored: np.dtype,
    shape: Sequence[int],
    label: str,
) -> np.ndarray:
    values, step = np.empty(shape, stored), RUN_BYTES // strides[0]
    for row in range(0, shape[0], step):
        count = min(step, shape[0] - row)
        start, size = first + row * strides[0], (count - 1) * strides[0] + span
        (part,) = location.read_ranges([(start, start + size)])
        if len(part) != size:
            raise _truncated(label)
        values[row : row + count] = np.ndarray((count, *shape[1:]), stored, part, strides=tuple(strides))
    return values


def _truncated(label: str) -> ReadError:
    return ReadError(f"Cannot read {label}: the file is truncated or damaged. Copy it again.")
