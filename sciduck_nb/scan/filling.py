"""A grid's selected cells written straight into whole arrays, with no Arrow batches in between."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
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
from sciduck_nb.tables import Grid, Piece, Shared, Work
from sciduck_nb.tables.arrow import numpy_dtype


def can_fill(grid: Grid, selection: Selection) -> bool:
    """Whether the rows are every combination of the selected positions, and are read in this process."""
    is_box = selection.cells is None and not selection.comparisons and selection.top is None
    return grid.complete and is_box and active_client() is None


@singledispatch
def dense_layout(grid: Grid, selection: Selection, columns: Sequence[str]) -> tuple[Layout, Work]:
    """The blocks of a scan that gives every cell, and its totals. A kind of grid may register its own."""
    layout = Layout(grid, selection, [field_named(grid, name) for name in columns])
    return layout, work_on(layout, [])


def fill(
    grid: Grid,
    selection: Selection,
    reduction: Reduction,
    monitor: Monitor,
    row_labels: Mapping[str, np.ndarray] | None = None,
) -> dict[str, np.ma.MaskedArray]:
    """Each measure's value at each cell. NULL is NaN in floats, and otherwise masked.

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
    stored = {measure.name: measure.column for measure in reduction.measures if measure.column is not None}
    columns = list(dict.fromkeys([*stored.values(), *reduction.inputs]))
    layout, work = dense_layout(grid, selection, columns)
    fields = {name: field_named(layout.grid, name) for name in columns}

    def fill_block(block: Block, first_row: int, shared: Shared) -> Piece:
        reader = BlockReader(block, shared, piece := Piece(), layout.reused)
        reader.fetch(fields.values())
        box = tuple(_place(span, selection.positions[dim]) for dim, span in block.items())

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
            elif np.ma.is_masked(part):
                share_of(nulls[name])[...] = np.ma.getmaskarray(part)
        return piece

    first_rows = itertools.accumulate(map(cell_count, layout), initial=0)
    tasks = (partial(fill_block, *pair) for pair in zip(layout, first_rows, strict=False))
    list(monitor.scan(replace(work, tasks=tasks, local_only=True)))
    return {name: np.ma.MaskedArray(values[name], nulls[name]) for name in values}


def _place(span: Positions, selected: Positions) -> slice:
    first = span[0] - selected.start if isinstance(selected, range) else selected.searchsorted(span[0])
    return slice(int(first), int(first) + len(span))
