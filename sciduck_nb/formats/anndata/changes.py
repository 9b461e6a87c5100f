"""Notices that an object's arrays were changed in place, as most of scanpy's functions change them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

import google_crc32c
import numpy as np

from sciduck_nb.formats.anndata.arrays import Picked
from sciduck_nb.formats.anndata.matrices import PickedMatrix, ScipyMatrix
from sciduck_nb.tables import ChunkedArray, MemoryArray

#: Every value of a matrix, or of a column, up to this size is compared. Each query pays for three passes.
WHOLE_MATRIX, WHOLE_COLUMN = 1 << 20, 1 << 16
#: A larger array is known by about this many of its values. Of a sparse one, they come from this many places.
SAMPLED_VALUES, SAMPLED_RUNS = 4096, 32


class Watch:
    """The stamp of a table. Arrays may be added after it is first taken."""

    def __init__(self, stamp: Callable[[], Hashable] | None) -> None:
        self.stamp = stamp
        self._seen: list[tuple[Callable[[], object], object]] = []

    def add(self, array: ChunkedArray) -> None:
        if isinstance(array, Picked | PickedMatrix):
            self.add(array.parent)
        elif isinstance(array, ScipyMatrix):
            self._follow(partial(_sample_lines, array.matrix.data, array.matrix.indptr))
        elif isinstance(array, MemoryArray):
            self._follow(partial(_sample, array.values))

    def _follow(self, sample: Callable[[], object]) -> None:
        self._seen.append((sample, sample()))

    def __call__(self) -> Hashable:
        return self.stamp and self.stamp(), any(sample() != before for sample, before in self._seen)


def _sample(values: np.ndarray) -> int:
    values = np.ma.getdata(values)
    is_small = values.size <= (WHOLE_MATRIX if values.ndim > 1 else WHOLE_COLUMN)
    return google_crc32c.value((values if is_small else values.flat[:: values.size // SAMPLED_VALUES | 1]).tobytes("A"))


def _sample_lines(data: np.ndarray, indptr: np.ndarray) -> list[int]:
    """Sums of the bits of whole lines, since scipy may sort a line's entries in place even to read them."""
    lines = len(indptr) - 1
    step = lines // SAMPLED_RUNS + 1
    run = step if len(data) <= WHOLE_MATRIX else min(step, step * SAMPLED_VALUES // len(data) + 1)
    parts = (data[indptr[first] : indptr[min(first + run, lines)]] for first in range(0, lines, step))
    sums = [int(np.ascontiguousarray(part).view(f"u{min(data.itemsize, 8)}").sum()) for part in parts]
    # Dropping one entry, as eliminate_zeros does, moves all the later ones from where a result has seen them.
    return [int(indptr[-1]), *sums]
