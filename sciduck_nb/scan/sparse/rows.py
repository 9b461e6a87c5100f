"""A sparse grid's selected cells as rows. Zeros are made only if the query can use them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from sciduck_nb.scan.blocks import SMALLEST_CELLS, TARGET_CELLS, Layout
from sciduck_nb.scan.filling import dense_layout
from sciduck_nb.scan.rows import RowMaker, field_named, row_work
from sciduck_nb.scan.selection import Positions, Selection
from sciduck_nb.scan.sparse.entries import Sweep, deciding_fields
from sciduck_nb.scan.sparse.slabs import runs
from sciduck_nb.tables import Grid, Piece, Shared, Work, blank_rows
from sciduck_nb.tables.sparse import SparseGrid, is_sparse


@row_work.register
def _(grid: SparseGrid, selection: Selection, columns: Sequence[str]) -> Work:
    maker = EntryRows(grid, selection, columns)
    leading = deciding_fields(grid, selection)
    ranked = [maker.ranked] if maker.ranked and is_sparse(maker.ranked) else []
    if not (sweep := Sweep.of(grid, selection, maker.fields_read(), leading or ranked)):
        return row_work.dispatch(Grid)(grid, selection, columns)
    budget = 4 * SMALLEST_CELLS if selection.limited else TARGET_CELLS
    if not leading and not ranked:
        return sweep.work(row_work(sweep.as_dense(grid, budget), selection, columns).tasks)
    weights = sweep.kept_weights(sweep.lines) + sweep.read_weights(sweep.lines) // 8
    task = maker.stored_rows if leading else maker.top_rows
    return sweep.work(partial(task, sweep, lines) for lines in runs(sweep.lines, weights, budget))


@dense_layout.register
def _(grid: SparseGrid, selection: Selection, columns: Sequence[str]) -> tuple[Layout, Work]:
    if not (sweep := Sweep.of(grid, selection, [field_named(grid, name) for name in columns])):
        return dense_layout.dispatch(Grid)(grid, selection, columns)
    return dense_layout(sweep.as_dense(grid), selection, columns)[0], sweep.work([])


class EntryRows(RowMaker):
    def stored_rows(self, sweep: Sweep, lines: Positions, shared: Shared) -> Piece:
        piece = Piece()
        reader = sweep.reader(lines, shared, piece)
        passed = reader.passing(self.comparisons)
        rows = self._contenders(reader, None if passed is None or passed.all() else np.flatnonzero(passed))
        if count := reader.size if rows is None else len(rows):
            columns = {field.name: reader.column(field, rows) for field in self.fields}
            piece.batches.append(pa.record_batch(columns) if columns else blank_rows(count))
        return piece

    def top_rows(self, sweep: Sweep, lines: Positions, shared: Shared) -> Piece:
        """The stored entries will do, once enough of them rank above zero."""
        piece = self.stored_rows(sweep, lines, shared)
        threshold = self.threshold
        if self.top and threshold is not None and (np.greater if self.top.descending else np.less)(threshold, 0):
            return piece
        return Piece([], piece.chunks, piece.bytes, partial(self._dense_rows, sweep, list(sweep.dense_runs(lines))))

    def _dense_rows(self, sweep: Sweep, left: list[Positions], shared: Shared) -> Piece:
        piece = self.rows({sweep.major: left[0], sweep.minor: sweep.across}, shared)
        piece.rest = partial(self._dense_rows, sweep, left[1:]) if left[1:] else None
        return piece
