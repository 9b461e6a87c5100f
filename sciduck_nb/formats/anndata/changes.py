"""Notices that an object's arrays were changed in place, as most of scanpy's functions change them."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from sciduck_nb.formats.anndata.arrays import Picked
from sciduck_nb.formats.anndata.matrices import PickedMatrix, ScipyMatrix
from sciduck_nb.tables import ChunkedArray, MemoryArray

#: A larger array is known by about this many of its values.
SAMPLED_VALUES = 4096


class Watch:
    """The stamp of a table. Arrays may be added after it is first taken."""

    def __init__(self, stamp: Callable[[], Hashable] | None) -> None:
        self.stamp = stamp
        self._seen: list[tuple[np.ndarray, bytes]] = []

    def add(self, array: ChunkedArray) -> None:
        if isinstance(array, Picked | PickedMatrix):
            self.add(array.parent)
        elif isinstance(array, ScipyMatrix):
            self.add(array.data)
        elif isinstance(array, MemoryArray):
            self._seen.append((array.values, _sample(array.values)))

    def __call__(self) -> Hashable:
        return self.stamp and self.stamp(), any(_sample(values) != before for values, before in self._seen)


def _sample(values: np.ndarray) -> bytes:
    return np.ma.getdata(values).flat[:: values.size // SAMPLED_VALUES | 1].tobytes()
