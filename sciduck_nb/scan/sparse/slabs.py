"""Cuts, joins and turns slabs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sciduck_nb.scan.blocks import cut
from sciduck_nb.scan.selection import Positions, as_array, compact, key_of
from sciduck_nb.tables import Piece, Shared
from sciduck_nb.tables.sparse import Slab, SparseMatrix

#: A matrix that is read against its grain is turned this many entries at a time.
BAND_ENTRIES = 1 << 23


def runs(lines: Positions, weights: np.ndarray, budget: int) -> Iterator[Positions]:
    """The lines in order, in runs of about equal weight that hardly pass the budget."""
    if len(lines) == 0:
        return
    totals = np.cumsum(weights)
    count = min(len(lines), -(-int(totals[-1]) // max(budget, 1)))
    cuts = totals.searchsorted(np.arange(1, count) * (totals[-1] / max(count, 1)), "right")
    for start, stop in itertools.pairwise(dict.fromkeys([0, *cuts.tolist(), len(lines)])):
        part = lines[start:stop]
        yield part if isinstance(part, range) else compact(part)


def joined(slabs: Sequence[Slab]) -> Slab:
    """One slab with the lines of all."""
    if len(slabs) == 1:
        return slabs[0]
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(slab.indptr) for slab in slabs)]))
    return Slab(indptr, np.concatenate([s.indices for s in slabs]), np.concatenate([s.data for s in slabs]))


def to_scipy(slab: Slab, width: int) -> Any:
    from scipy import sparse

    narrow = np.int32 if max(len(slab.data), width) < 2**31 else np.int64
    parts = slab.data, slab.indices.astype(narrow, copy=False), slab.indptr.astype(narrow)
    return sparse.csr_array(parts, shape=(len(slab.indptr) - 1, width))


def from_scipy(matrix: Any) -> Slab:
    return Slab(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)


class Turned(SparseMatrix):
    """A matrix read along its other axis, beside one that is stored that way. Each band costs a pass over it."""

    def __init__(self, matrix: SparseMatrix) -> None:
        self.matrix, self.major = matrix, 1 - matrix.major
        self.label, self.shape, self.dtype, self.remote = matrix.label, matrix.shape, matrix.dtype, matrix.remote
        size = self.shape[self.major]
        self.length = matrix.entry_count() // max(size, 1) + 1
        self.bands = np.append(np.arange(0, size, max(1, BAND_ENTRIES // self.length)), size)

    def lengths(self, lines: Positions) -> np.ndarray:
        return np.full(len(lines), self.length)

    def entry_count(self) -> int:
        return self.matrix.entry_count()

    def chunk_counts(self, lines: Positions, across: Positions) -> tuple[int, int]:
        return self.matrix.chunk_counts(across, lines)

    def slab(self, lines: Positions, across: Positions, shared: Shared, tally: Piece) -> Slab:
        def turn(band: range) -> Slab:
            return from_scipy(to_scipy(self.matrix.slab(across, band, shared, tally), len(band)).tocsc())

        parts = []
        for number, inside in cut(lines, self.bands):
            band = range(int(self.bands[number]), int(self.bands[number + 1]))
            whole = shared.cached((id(self.matrix), band, key_of(across)), lambda band=band: turn(band))  # type: ignore[misc]
            parts.append(from_scipy(to_scipy(whole, len(across))[as_array(inside) - band.start]))
        return joined(parts)
