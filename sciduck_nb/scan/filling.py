"""A grid's selected cells as whole arrays, with no rows in between."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from sciduck_nb.scan.blocks import Block, Layout
from sciduck_nb.scan.executor import Monitor, active_client
from sciduck_nb.scan.partials import Reduction
from sciduck_nb.scan.reading import BlockReader
from sciduck_nb.scan.rows import field_named, row_work, work_on
from sciduck_nb.scan.selection import Positions, Selection
from sciduck_nb.tables import Grid, Piece, Shared
from sciduck_nb.tables.arrow import numpy_dtype


def can_fill(grid: Grid, selection: Selection) -> bool:
    """Whether the rows are every combination of the selected positions, and are read in this process."""
    is_plain = grid.complete and row_work.dispatch(type(grid)) is row_work.dispatch(Grid)
    is_box = selection.cells is None and not selection.comparisons and selection.top is None
    return is_plain and is_box and selection.count > 0 and active_client() is None


def fill(grid: Grid, selection: Selection, reduction: Reduction, monitor: Monitor) -> dict[str, np.ma.MaskedArray]:
    """Each measure's value at each cell. NULL is NaN in floats, and otherwise masked."""
    shape = [len(selection.positions[dim]) for dim in grid.dims]
    values = {measure.name: np.empty(shape, numpy_dtype(measure.type)) for measure in reduction.measures}
    # Pages of zeros take no memory until a NULL is written to them.
    nulls = {name: np.zeros(shape, bool) for name in values}
    stored = {measure.name: measure.column for measure in reduction.measures if measure.column is not None}
    fields = {name: field_named(grid, name) for name in (*stored.values(), *reduction.inputs)}
    layout = Layout(grid, selection, list(fields.values()))

    def fill_block(block: Block, shared: Shared) -> Piece:
        reader = BlockReader(block, shared, piece := Piece(), layout.reused)
        place = tuple(_place(span, selection.positions[dim]) for dim, span in block.items())
        found = {name: reader.spread(fields[column], reader.own(fields[column])) for name, column in stored.items()}
        if len(stored) < len(values):
            inputs = pa.record_batch({name: reader.column(fields[name]) for name in reduction.inputs})
            for name, (computed, valid) in reduction.evaluate(inputs)[1].items():
                found[name] = np.ma.MaskedArray(computed, valid is not None and ~valid).reshape(reader.shape)
        for name, part in found.items():
            values[name][place] = np.ma.getdata(part)
            if np.ma.is_masked(part) and part.dtype.kind == "f":
                np.copyto(values[name][place], np.nan, where=np.ma.getmaskarray(part))
            elif np.ma.is_masked(part):
                nulls[name][place] = np.ma.getmaskarray(part)
        return piece

    work = work_on(layout, (partial(fill_block, block) for block in layout))
    list(monitor.scan(replace(work, local_only=True)))
    return {name: np.ma.MaskedArray(values[name], nulls[name]) for name in values}


def _place(span: Positions, selected: Positions) -> slice:
    first = span[0] - selected.start if isinstance(selected, range) else selected.searchsorted(span[0])
    return slice(int(first), int(first) + len(span))
