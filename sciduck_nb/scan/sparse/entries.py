"""Visits the cells that some matrices store, a run of lines at a time."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sciduck_nb.scan.blocks import TARGET_CELLS, Block
from sciduck_nb.scan.reading import BlockReader, read_positions
from sciduck_nb.scan.selection import Comparison, Positions, Selection
from sciduck_nb.scan.sparse.slabs import Turned, runs
from sciduck_nb.scan.states import _read_only
from sciduck_nb.tables import Field, Grid, Piece, Shared, Task, Work, fold_case
from sciduck_nb.tables.sparse import Slab, SparseGrid, SparseMatrix, is_sparse


@read_positions.register
def _(
    array: SparseMatrix, wanted: Sequence[Positions], shared: Shared, tally: Piece, reused: bool = False
) -> np.ndarray:
    return array.dense(wanted, shared, tally)


def deciding_fields(grid: SparseGrid, selection: Selection) -> Sequence[Field]:
    """Matrices such that the query has no use for a cell that none of them stores. There may be none."""
    for comparison in selection.comparisons:
        field = grid.by_name[fold_case(comparison.column)]
        if is_sparse(field) and not comparison.test(np.zeros(1, field.array.dtype), True)[0]:
            return [field]
    return grid.wanted_in


class Sweep:
    """A pass over the selected cells that the `leading` fields store, with the values of others at those cells."""

    def __init__(self, grid: Grid, selection: Selection, leading: Sequence[Field], others: Iterable[Field]) -> None:
        fields = [*leading, *others]
        matrices = {field.name: field.array for field in fields if isinstance(field.array, SparseMatrix)}
        self.leading = [field.name for field in leading]
        self.axis = axis = matrices[self.leading[0]].major
        self.matrices = {name: one if one.major == axis else Turned(one) for name, one in matrices.items()}
        self.major, self.minor = grid.dims[axis], grid.dims[1 - axis]
        self.lines, self.across = selection.positions[self.major], selection.positions[self.minor]
        self.dense = frozenset(field.name for field in fields if len(field.dims) == 2 and not is_sparse(field))

    @classmethod
    def of(
        cls, grid: Grid, selection: Selection, fields: Sequence[Field], leading: Sequence[Field] = ()
    ) -> Sweep | None:
        """Unless others lead, the matrices among the fields do. None for a scan that involves no matrix."""
        leading = leading or list(filter(is_sparse, fields))
        return cls(grid, selection, leading, fields) if leading else None

    def read_weights(self, lines: Positions) -> np.ndarray:
        """How many values each line makes us read."""
        base = np.full(len(lines), 1 + len(self.across) * len(self.dense))
        return sum((matrix.lengths(lines) for matrix in self.matrices.values()), base)

    def kept_weights(self, lines: Positions) -> np.ndarray:
        """How many values of each line stay in memory, at most."""
        return np.minimum(self.read_weights(lines), len(self.across) * (len(self.matrices) + len(self.dense)))

    def reader(self, lines: Positions, shared: Shared, tally: Piece) -> EntryReader:
        return EntryReader(self, {self.major: lines, self.minor: self.across}, shared, tally)

    def work(self, tasks: Iterable[Task], task_bytes: int = 32 << 20) -> Work:
        matrices = self.matrices.values()
        planned, total = map(sum, zip(*(m.chunk_counts(self.lines, self.across) for m in matrices), strict=True))
        size, remote = sum(m.stored_bytes() for m in matrices), any(m.remote for m in matrices)
        return Work(tasks if len(self.across) else [], planned, total, size, remote, task_bytes)

    def dense_runs(self, lines: Positions, cells: int = TARGET_CELLS) -> Iterator[Positions]:
        """Runs of lines that are small enough to hold with their zeros."""
        return runs(lines, len(self.across) + self.read_weights(lines) // 4, cells)

    def as_dense(self, grid: Grid, cells: int = TARGET_CELLS) -> Grid:
        """The grid with chunks that follow the lines, for a scan that needs every zero."""
        size = grid.sizes[self.major]
        along = np.unique([0, *(run[0] for run in self.dense_runs(self.lines, cells)), size])
        edges = along, np.array([0, grid.sizes[self.minor]])

        def chunked(field: Field) -> Field:
            matrix = copy.copy(self.matrices[field.name])
            matrix.edges = edges[::-1] if self.axis else edges
            return replace(field, array=matrix)

        return Grid(grid.label, grid.sizes, [chunked(f) if f.name in self.matrices else f for f in grid.columns])


class EntryReader(BlockReader):
    """A block whose only cells are those that a sweep's leading matrices store."""

    def __init__(self, sweep: Sweep, block: Block, shared: Shared, tally: Piece) -> None:
        from sciduck_nb.scan.sparse import kernels

        super().__init__(block, shared, tally, sweep.dense)
        self.sweep = sweep
        self._slabs: dict[str, Slab] = {}
        self._values: dict[str, np.ndarray] = {}
        self.cells, *others = map(self._slab, sweep.leading)
        for slab in others:
            if not self._is_aligned(slab):
                indptr, indices = kernels.unite(*self._beside(slab))
                self.cells = Slab(indptr, indices, indices)
        self.size = len(self.cells.indices)

    def _slab(self, name: str) -> Slab:
        if name not in self._slabs:
            lines, across = self.block.values()
            self._slabs[name] = self.sweep.matrices[name].slab(lines, across, self.shared, self.tally)
        return self._slabs[name]

    def _is_aligned(self, slab: Slab) -> bool:
        cells = self.cells
        return slab is cells or (np.array_equal(slab.indptr, cells.indptr) and (slab.indices == cells.indices).all())

    def _beside(self, slab: Slab) -> tuple[object, ...]:
        return (*map(_read_only, (*self.cells[:2], *slab[:2])), self.shape[1])

    @cached_property
    def places(self) -> dict[str, np.ndarray]:
        """Where each entry lies in the block, along each dimension."""
        return {self.sweep.major: self.cells.line_of_entry(), self.sweep.minor: self.cells.indices}

    def flat(self, field: Field) -> np.ndarray:
        from sciduck_nb.scan.sparse import kernels

        if field.name not in self._values:
            if not is_sparse(field):
                values = self.own(field)[tuple(self.places[dim] for dim in field.dims)]
            elif self._is_aligned(slab := self._slab(field.name)):
                values = slab.data
            else:
                values = np.append(slab.data, np.zeros(1, slab.data.dtype))[kernels.locate(*self._beside(slab))]
            self._values[field.name] = values
        return self._values[field.name]

    def passing(self, comparisons: Sequence[tuple[Comparison, Field]]) -> np.ndarray | None:
        tests = [np.asarray(test.test(self.flat(field), field.nan_is_null)) for test, field in comparisons]
        return np.logical_and.reduce(tests) if tests else None

    def column(self, field: Field, rows: np.ndarray | None = None) -> pa.Array:
        if len(field.dims) == 2:
            return super().column(field, rows)
        places = self.places[field.dims[0]]
        return self._repeated(field, places if rows is None else places[rows])
