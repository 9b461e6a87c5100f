"""Sparse matrices that are not one stored CSR or CSC: a view of one, and dask's blocks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sciduck_nb.errors import Error, ReadError
from sciduck_nb.formats.anndata.arrays import in_parent
from sciduck_nb.formats.anndata.compressed import CompressedMatrix
from sciduck_nb.scan.blocks import cut
from sciduck_nb.scan.selection import Positions, as_array, as_index, compact
from sciduck_nb.scan.sparse.slabs import from_scipy, joined, to_scipy
from sciduck_nb.tables import MemoryArray, Piece, Shared
from sciduck_nb.tables.sparse import Slab, SparseMatrix


class ScipyMatrix(CompressedMatrix):
    """It shares the caller's arrays, and never writes to them."""

    def __init__(self, matrix: Any, label: str, format: str | None = None) -> None:
        self.matrix = matrix = matrix.asformat(format or ("csc" if matrix.format == "csc" else "csr"))
        parts = (MemoryArray(part, label) for part in (matrix.data, matrix.indices, matrix.indptr))
        super().__init__(label, matrix.shape, int(matrix.format == "csc"), *parts)
        self.nbytes = self.stored_bytes()


class PickedMatrix(SparseMatrix):
    """The rows and columns that a view takes, in any order."""

    def __init__(self, parent: SparseMatrix, picks: Sequence[np.ndarray]) -> None:
        self.parent, self.major, self.shape = parent, parent.major, tuple(map(len, picks))
        self.lines, self.across = picks[self.major], picks[1 - self.major]
        self.label, self.dtype, self.remote = parent.label, parent.dtype, parent.remote

    def lengths(self, lines: Positions) -> np.ndarray:
        return self.parent.lengths(self.lines[as_index(lines)])

    def entry_count(self) -> int:
        return self.parent.entry_count() * len(self.lines) // max(self.parent.shape[self.major], 1)

    def chunk_counts(self, lines: Positions, across: Positions) -> tuple[int, int]:
        return self.parent.chunk_counts(in_parent(self.lines, lines)[0], in_parent(self.across, across)[0])

    def slab(self, lines: Positions, across: Positions, shared: Shared, tally: Piece) -> Slab:
        (lines, line_order), (across, order) = in_parent(self.lines, lines), in_parent(self.across, across)
        slab = self.parent.slab(lines, across, shared, tally)
        if line_order is None and order is None:
            return slab
        matrix = to_scipy(slab, len(across))
        matrix = matrix if line_order is None else matrix[line_order]
        return from_scipy(matrix if order is None else matrix[:, order])


class DaskMatrix(SparseMatrix):
    """A dask array whose blocks are scipy's matrices. Only the blocks a query touches are computed."""

    def __init__(self, array: Any, label: str) -> None:
        self.array, self.label, self.shape, self.dtype = array, label, array.shape, array.dtype
        self.major = int(array._meta.format == "csc")
        self.block_edges = [np.cumsum([0, *sizes]) for sizes in array.chunks[:: -1 if self.major else 1]]

    def lengths(self, lines: Positions) -> np.ndarray:
        return np.full(len(lines), self.shape[1 - self.major] // 10 + 1)

    def chunk_counts(self, lines: Positions, across: Positions) -> tuple[int, int]:
        return len(cut(lines, self.block_edges[0])) * len(cut(across, self.block_edges[1])), self.array.npartitions

    def slab(self, lines: Positions, across: Positions, shared: Shared, tally: Piece) -> Slab:
        bands = []
        for down, inside in self._cut(lines, 0):
            parts = []
            for along, places in self._cut(across, 1):
                index = (along, down) if self.major else (down, along)
                block = shared.cached((self.array.name, index), partial(self._block, index, tally))
                parts.append(to_scipy(block.slab(inside, places, shared, Piece()), len(places)))
            bands.append(from_scipy(parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr")))
        return joined(bands)

    def _cut(self, positions: Positions, axis: int) -> list[tuple[int, Positions]]:
        edges = self.block_edges[axis]
        return [(number, compact(as_array(part) - edges[number])) for number, part in cut(positions, edges)]

    def _block(self, index: tuple[int, int], tally: Piece) -> ScipyMatrix:
        label = f"block {index} of {self.label}"
        try:
            values = self.array.blocks[index].compute(scheduler="synchronous")
            values = values if sparse.issparse(values) else sparse.csr_array(values)
            block = ScipyMatrix(values.astype(self.dtype, copy=False), label, ("csr", "csc")[self.major])
        except Error:
            raise
        except Exception as error:
            raise ReadError(f"Cannot compute {label}: {type(error).__name__}: {error}") from error
        tally.chunks += 1
        tally.bytes += block.nbytes
        return block
