"""What the decoded arrays have in common."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from sciduck_nb.errors import Error, LimitError, ReadError
from sciduck_nb.formats.stitched import slab_edges
from sciduck_nb.storage.threads import gather
from sciduck_nb.tables import ChunkedArray, Region, Shared

MOST_WHOLE_CELLS = 100_000_000


class Derived(ChunkedArray):
    """An array computed cell by cell from another."""

    def __init__(self, stored: ChunkedArray, dtype: Any) -> None:
        self.stored, self.dtype = stored, np.dtype(dtype)
        self.label, self.shape, self.edges = stored.label, stored.shape, stored.edges
        self.reads_part, self.remote, self.weight = stored.reads_part, stored.remote, stored.weight


def whole(array: ChunkedArray) -> np.ndarray:
    """All of a coordinate, for the few cases where its values decide a column's type or a table's rows."""
    if math.prod(array.shape) > MOST_WHOLE_CELLS:
        raise LimitError(
            f"{array.label} has {math.prod(array.shape):,} values, past the limit of {MOST_WHOLE_CELLS:,} for a "
            "coordinate that orders files or takes bounds. Read one file, and filter it with WHERE."
        )
    edges = array.edges or [(0, size) for size in array.shape]
    regions = list(itertools.product(*map(_spans, edges)))
    parts = _read(array, regions)
    if len(parts) == 1:
        values = parts[0]
    else:
        values = np.ma.masked_all(array.shape, array.dtype)
        for region, part in zip(regions, parts, strict=True):
            values[region] = part
    return values if np.ma.is_masked(values) else np.ma.getdata(values)


def ends(array: ChunkedArray) -> list[np.ndarray]:
    """The first chunk and, if there is another, the last."""
    if 0 in array.shape:
        return []
    edges = array.edges or slab_edges(array.shape)
    first, last = (tuple(_spans(along[part])[0] for along in edges) for part in (slice(2), slice(-2, None)))
    return _read(array, [first] if first == last else [first, last])


def _spans(edges: Iterable[int]) -> list[slice]:
    return [slice(int(start), int(stop)) for start, stop in itertools.pairwise(edges) if start < stop]


def _read(array: ChunkedArray, regions: list[Region]) -> list[np.ndarray]:
    try:
        with Shared() as shared:
            parts = (gather if array.remote else map)(lambda region: array.read(region, shared), regions)
            return list(map(np.asanyarray, parts))
    except Error:
        raise
    except Exception as error:
        raise ReadError(f"Cannot read {array.label}: {type(error).__name__}: {error}.") from error
