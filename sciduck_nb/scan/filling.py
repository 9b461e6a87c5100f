"""A grid's selected cells written straight into whole arrays, with no Arrow batches in between."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, singledispatch

import numpy as np
import pyarrow as pa

from sciduck_nb.scan.blocks import Block, Layout, cell_count
from sciduck_nb.scan.executor import Monitor, active_client
from sciduck_nb.scan.partials import Reduction
from sciduck_nb.scan.reading import BlockReader
from sciduck_nb.scan.rows import field_named, work_on
from sciduck_nb.scan.selection import Positions, Selection
from sciduck_nb.tables import Field, Grid, Piece, Shared, Work
from sciduck_nb.tables.arrow import numpy_dtype

#: Copies one block into the arrays, given its reader, the fields to read, and the number of its first row.
Filler = Callable[[BlockReader, Mapping[str, Field], int], None]


def can_fill(grid: Grid, selection: Selection) -> bool:
    """Whether the rows are most combinations of the selected positions, and are read in this process."""
    is_box = selection.cells is None and not selection.comparisons and selection.top is None
    return is_box and active_client() is None and 2 * rows_in_box(grid, selection) > selection.count


@singledispatch
def rows_in_box(grid: Grid, selection: Selection) -> int:
    """How many of the selected cells are rows. It is 0 if that is unknown, or if some position has no row."""
    return selection.count if grid.complete else 0


@singledispatch
def dense_layout(grid: Grid, selection: Selection, columns: Sequence[str]) -> tuple[Layout, Work]:
    """The blocks of a scan that gives every cell, and its totals. A kind of grid may register its own."""
    layout = Layout(grid, selection, [field_named(grid, name) for name in columns])
    return layout, work_on(layout, [])


@singledispatch
def fill_work(grid: Grid, selection: Selection, columns: Sequence[str], filler: Filler) -> Work:
    """Tasks that give each block to `filler`. A kind of grid may register its own."""
    layout, work = dense_layout(grid, selection, columns)
    fields = {name: field_named(layout.grid, name) for name in columns}

    def task(block: Block, first_row: int, shared: Shared) -> Piece:
        filler(BlockReader(block, shared, piece := Piece(), layout.reused), fields, first_row)
        return piece

    first_rows = itertools.accumulate(map(cell_count, layout), initial=0)
    return replace(work, tasks=(partial(task, *pair) for pair in zip(layout, first_rows, strict=False)))


def fill(
    grid: Grid,
    selection: Selection,
    reduction: Reduction,
    monitor: Monitor,
    row_labels: Mapping[str, np.ndarray] | None = None,
) -> dict[str, np.ma.MaskedArray]:
    """Each measure's value at each cell. NULL, or no row, is NaN in floats, and otherwise masked.

    The arrays have the selection's shape. With `row_labels`, which broadcast to that shape, they are instead columns
    in the order of a scan's rows, and include those labels.
    """
    shape = [len(selection.positions[dim]) for dim in grid.dims]
    dtypes = {measure.name: numpy_dtype(measure.type) for measure in reduction.measures}
    labels = {name: np.broadcast_to(array, shape) for name, array in (row_labels or {}).items()}
    dtypes.update({name: array.dtype for name, array in labels.items()})
    values = {name: np.empty(shape if row_labels is None else selection.count, dtype) for name, dtype in dtypes.items()}
    # Pages of zeros take no memory until a NULL is written to them.
    nulls = {name: np.zeros(array.shape, bool) for name, array in values.items()}
    if has_gaps := rows_in_box(grid, selection) < selection.count:
        for name, array in values.items():
            array.fill(np.nan) if array.dtype.kind == "f" else nulls[name].fill(True)
    stored = {measure.name: measure.column for measure in reduction.measures if measure.column is not None}
    columns = list(dict.fromkeys([*stored.values(), *reduction.inputs]))

    def fill_block(reader: BlockReader, fields: Mapping[str, Field], first_row: int) -> None:
        reader.fetch(fields.values())
        box = tuple(_place(span, selection.positions[dim]) for dim, span in reader.block.items())

        def share_of(array: np.ndarray) -> np.ndarray:
            return array[box] if row_labels is None else array[first_row:][: reader.size].reshape(reader.shape)

        found = {name: reader.spread(fields[column], reader.own(fields[column])) for name, column in stored.items()}
        found.update({name: array[box] for name, array in labels.items()})
        if len(found) < len(values):
            inputs = pa.record_batch({name: reader.column(fields[name]) for name in reduction.inputs})
            for name, (computed, valid) in reduction.evaluate(inputs)[1].items():
                found[name] = np.ma.MaskedArray(computed, valid is not None and ~valid).reshape(reader.shape)
        for name, part in found.items():
            share_of(values[name])[...] = np.ma.getdata(part)
            if np.ma.is_masked(part) and part.dtype.kind == "f":
                np.copyto(share_of(values[name]), np.nan, where=np.ma.getmaskarray(part))
            elif part.dtype.kind != "f" and (has_gaps or np.ma.is_masked(part)):
                share_of(nulls[name])[...] = np.ma.getmaskarray(part)

    list(monitor.scan(replace(fill_work(grid, selection, columns, fill_block), local_only=True)))
    return {name: np.ma.MaskedArray(values[name], nulls[name]) for name in values}


def _place(span: Positions, selected: Positions) -> slice:
    first = span[0] - selected.start if isinstance(selected, range) else selected.searchsorted(span[0])
    return slice(int(first), int(first) + len(span))
