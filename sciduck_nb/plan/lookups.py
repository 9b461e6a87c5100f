"""Turns a joined table with one row for each combination of its keys, such as a climatology, into a grid."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import pyarrow as pa

from sciduck_nb.plan.comparisons import SQL_TYPES
from sciduck_nb.plan.frame import OTHER, Frame, Leaf
from sciduck_nb.plan.small_sides import is_repeatable
from sciduck_nb.plan.view import source_columns, view_of
from sciduck_nb.scan.streams import Scan
from sciduck_nb.sql import tree
from sciduck_nb.sql.render import frame_ref, within
from sciduck_nb.sql.tree import Binding
from sciduck_nb.tables import Field, Grid, MemoryArray, fold_case

MOST_ROWS = 16_000_000
#: These go to Arrow and back unchanged, whatever the connection's settings.
_PLAIN_TYPES = {*SQL_TYPES.values(), "TIMESTAMP"} - {"BOOLEAN"}


def put_on_grid(frame: Frame, other: Leaf, most_rows: int) -> bool:
    """Compute the other table and leave it in its place: as a grid if it makes one, and as rows if not."""
    context, most_rows = frame.context, min(most_rows, MOST_ROWS)
    keys, alias = _keys(frame, other), tree.alias_of(other.ref) or f"unnamed_{other.number}"
    if not keys or not other.types or not _PLAIN_TYPES.issuperset(map(str, other.types.values())):
        return False
    scans = [binding.scan for binding in tree.bindings(within(tree.star(other.ref), context.ctes))]
    if not is_repeatable(other) or any(scan.row_estimate > most_rows for scan in scans):
        return False
    if context.only_describes and any(isinstance(scan.table, Grid) for scan in scans):
        frame.scan.remark = (
            f"aligned with {alias} instead, if that turns out to have a row for each combination of keys"
        )
        return False
    rows = context.attempt(context.prober.arrow, tree.query(f"FROM source LIMIT {most_rows + 1}", source=other.ref))
    if rows is None or len(rows) > most_rows:
        return False
    grid = _grid(alias, rows, keys)
    other.holder[other.slot] = Binding(Scan(grid), alias, alias) if grid else frame_ref(rows, alias)
    other.view = view_of(other.ref, context.definitions)
    return grid is not None


def _keys(frame: Frame, other: Leaf) -> set[str]:
    """The other table's columns that must equal an expression of one dimension."""
    qualifier, keys = f"{OTHER}{other.number}", set()
    for condition in frame.conditions:
        lowered = condition.lowered
        if lowered and condition.required and condition.others == {qualifier} and lowered["type"] == "COMPARE_EQUAL":
            for ours, theirs in ((lowered["left"], lowered["right"]), (lowered["right"], lowered["left"])):
                names = [part["column_names"] for part in tree.parts(theirs) if "column_names" in part]
                if len(frame.label_dims(ours) or ()) == len(names) == 1 and not source_columns(theirs):
                    keys.add(fold_case(names[0][1]))
    return keys


def _grid(label: str, rows: pa.Table, keys: set[str]) -> Grid | None:
    dims = tuple(name for name in rows.column_names if fold_case(name) in keys)
    if any(rows[dim].null_count for dim in dims):
        return None
    codes, labels = zip(*(pd.factorize(rows[dim].to_numpy(), sort=True) for dim in dims), strict=True)
    shape = tuple(map(len, labels))
    if not rows or math.prod(shape) != len(rows) or any(along.min() < 0 for along in codes):
        return None
    row_at = np.full(shape, -1)
    row_at[codes] = np.arange(len(rows))
    if row_at.min() < 0:
        return None

    def field(name: str, column: pa.ChunkedArray) -> Field:
        if name in dims:
            array = MemoryArray(labels[dims.index(name)], label)
            return Field(name=name, type=column.type, dims=(name,), array=array, role="dimension")
        values = column.fill_null(pa.scalar(0).cast(column.type)).to_numpy()[row_at]
        missing = column.is_null().to_numpy()[row_at]
        # NaN is quicker than a mask, where it is free to stand for NULL.
        nan_is_null = values.dtype.kind == "f" and not np.isnan(values).any()
        if nan_is_null:
            values[missing] = np.nan
        elif missing.any():
            values = np.ma.MaskedArray(values, missing)
        return Field(name=name, type=column.type, dims=dims, array=MemoryArray(values, label), nan_is_null=nan_is_null)

    return Grid(label, dict(zip(dims, shape, strict=True)), list(map(field, rows.column_names, rows.columns)))
