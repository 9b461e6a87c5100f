"""Arrays laid end to end along one axis, such as a variable that is split over files."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Sequence

import numpy as np

from sciduck_nb.scan.reading import read_positions
from sciduck_nb.tables import ChunkedArray, Piece, Region, Shared, regular_edges

SLAB_CELLS = 1 << 20


def slab_edges(shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    """Chunks for an array that has none: runs of about `SLAB_CELLS` cells in row-major order."""
    return regular_edges(shape, [SLAB_CELLS // max(1, math.prod(shape[axis + 1 :])) for axis in range(len(shape))])


def read_box(array: ChunkedArray, box: Region, shared: Shared) -> np.ndarray:
    """Any box of any array. A chunk that it cuts is kept for the next box."""
    wanted = [range(part.start, part.stop) for part in box]
    cuts = array.edges is not None and not all(
        part.start in edges and part.stop in edges for part, edges in zip(box, array.edges, strict=True)
    )
    return read_positions(array, wanted, shared, Piece(), reused=cuts)


class Stitched(ChunkedArray):
    """Each part comes with its first position along the axis, in order. Positions that no part covers are NULL."""

    def __init__(self, parts: Sequence[tuple[int, ChunkedArray]], axis: int, size: int, label: str = "") -> None:
        first = parts[0][1]
        self.axis, self.label = axis, label or first.label
        self.shape = (*first.shape[:axis], size, *first.shape[axis + 1 :])
        self.dtype = np.result_type(*{array.dtype for _, array in parts})
        parts = [(start, array) for start, array in parts if array.shape[axis]]
        self.starts, self.arrays = [start for start, _ in parts], [array for _, array in parts]
        self.remote = any(array.remote for array in self.arrays)
        self.reads_part = all(array.reads_part or array.edges is None for array in self.arrays)
        own = [array.edges or slab_edges(array.shape) for array in self.arrays] or [slab_edges(self.shape)]
        edges = [
            functools.reduce(np.intersect1d, {each[n].tobytes(): each[n] for each in own}.values())
            if n != axis
            else np.unique(np.concatenate([[0, size], *(e[n] + at for e, at in zip(own, self.starts, strict=False))]))
            for n in range(len(self.shape))
        ]
        self.edges = tuple(edges)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        along = region[self.axis]
        number = bisect.bisect_right(self.starts, along.start) - 1
        if number < 0 or along.start >= self.starts[number] + self.arrays[number].shape[self.axis]:
            shape = tuple(part.stop - part.start for part in region)
            if self.dtype.kind == "O":
                return np.full(shape, None)
            return np.ma.MaskedArray(np.zeros(shape, self.dtype), np.ones(shape, bool))
        inside = slice(along.start - self.starts[number], along.stop - self.starts[number])
        box = (*region[: self.axis], inside, *region[self.axis + 1 :])
        return read_box(self.arrays[number], box, shared).astype(self.dtype, copy=False)
