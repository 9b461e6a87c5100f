"""A grid's selected cells as rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, singledispatch

import numpy as np
import pyarrow as pa

from sciduck_nb.scan.blocks import Block, Layout, PointBlock
from sciduck_nb.scan.reading import BlockReader, loaded
from sciduck_nb.scan.selection import Selection
from sciduck_nb.tables import Field, Grid, MemoryArray, Piece, PositionArray, Shared, Task, Work, blank_rows, fold_case


@singledispatch
def row_work(grid: Grid, selection: Selection, columns: Sequence[str]) -> Work:
    """Tasks for these columns. Positions and comparisons are applied exactly. A kind of grid may register its own."""
    maker = RowMaker(grid, selection, columns)
    layout = Layout(grid, selection, maker.fields_read())
    maker.reused = layout.reused
    return work_on(layout, (partial(maker.rows, block) for block in layout))


def work_on(layout: Layout, tasks: Iterable[Task]) -> Work:
    return Work(
        tasks,
        layout.chunks_planned(),
        layout.chunks_total(),
        layout.bytes_total(),
        layout.remote,
        layout.task_bytes(),
        local_only=all(isinstance(field.array, MemoryArray | PositionArray) for field in layout.streamed),
    )


def field_named(grid: Grid, name: str) -> Field:
    return loaded(grid.by_name[fold_case(name)])


class RowMaker:
    reused: frozenset[str] = frozenset()

    def __init__(self, grid: Grid, selection: Selection, columns: Sequence[str]) -> None:
        self.fields = [field_named(grid, name) for name in columns]
        self.comparisons = [(test, field_named(grid, test.column)) for test in selection.comparisons]
        self.top = selection.top
        self.ranked = field_named(grid, selection.top.column) if selection.top else None
        #: A value that `top.count` rows already reach. Any block's will do, so races are harmless.
        self.threshold: np.generic | None = None

    def fields_read(self) -> list[Field]:
        fields = [*self.fields, *(field for _, field in self.comparisons), *filter(None, [self.ranked])]
        return list({field.name: field for field in fields}.values())

    def rows(self, block: Block, shared: Shared) -> Piece:
        piece = Piece()
        reader = BlockReader(block, shared, piece, self.reused)
        passed = reader.passing(self.comparisons)
        if isinstance(block, PointBlock):
            passed = block.wanted() if passed is None else passed & block.wanted()
        rows = None if passed is None or passed.all() else np.flatnonzero(passed)
        if rows is None or len(rows):
            rows = self._contenders(reader, rows)
        if rows is None or len(rows):
            reader.fetch(self.fields)
            columns = [reader.column(field, rows) for field in self.fields]
            names = [field.name for field in self.fields]
            count = reader.size if rows is None else len(rows)
            piece.batches.append(pa.record_batch(columns, names) if columns else blank_rows(count))
        return piece

    def _contenders(self, reader: BlockReader, rows: np.ndarray | None) -> np.ndarray | None:
        """The rows that can still be among the top ones. Ties all stay, since later sort keys decide them."""
        if self.top is None or self.ranked is None:
            return rows
        values = reader.flat(self.ranked)
        if np.ma.isMaskedArray(values):
            return rows
        values = values if rows is None else values[rows]
        reaches = np.greater_equal if self.top.descending else np.less_equal
        threshold = self.threshold
        contenders = np.flatnonzero(values == values if threshold is None else reaches(values, threshold))
        if len(contenders) >= self.top.count:
            place = -self.top.count if self.top.descending else self.top.count - 1
            self.threshold = threshold = np.partition(values[contenders], place)[place]
            contenders = contenders[reaches(values[contenders], threshold)]
        elif threshold is None:
            return rows
        return contenders if rows is None else rows[contenders]
