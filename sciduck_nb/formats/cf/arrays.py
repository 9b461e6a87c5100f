"""What the decoded arrays have in common."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from sciduck_nb.errors import Error, ReadError
from sciduck_nb.storage.threads import gather
from sciduck_nb.tables import ChunkedArray, Region, Shared


class Derived(ChunkedArray):
    """An array computed cell by cell from another."""

    def __init__(self, stored: ChunkedArray, dtype: Any) -> None:
        self.stored, self.dtype = stored, np.dtype(dtype)
        self.label, self.shape, self.edges = stored.label, stored.shape, stored.edges
        self.reads_part, self.remote, self.weight = stored.reads_part, stored.remote, stored.weight


def whole(array: ChunkedArray) -> np.ndarray:
    """All of a coordinate, for the few cases where its values decide a column's type or a table's rows."""
    values = np.ma.masked_all(array.shape, array.dtype)

    def read(region: Region) -> np.ndarray:
        return array.read(region, shared)

    try:
        with Shared() as shared:
            regions = list(_regions(array))
            for region, part in zip(regions, (gather if array.remote else map)(read, regions), strict=True):
                values[region] = part
    except Error:
        raise
    except Exception as error:
        raise ReadError(f"Cannot read {array.label}: {type(error).__name__}: {error}.") from error
    return values if np.ma.is_masked(values) else values.data


def _regions(array: ChunkedArray) -> Iterator[Region]:
    edges = [[0, size] for size in array.shape] if array.edges is None else [along.tolist() for along in array.edges]
    spans = [[slice(*pair) for pair in itertools.pairwise(along) if pair[0] < pair[1]] for along in edges]
    return itertools.product(*spans)
