"""Turns a joined table with one row for each combination of its keys, such as a climatology, into a grid."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import pyarrow as pa

from sciduck_nb.plan.comparisons import SQL_TYPES
from sciduck_nb.plan.fold import LEAST_GAIN
from sciduck_nb.plan.frame import OTHER, Frame, Leaf
from sciduck_nb.plan.small_sides import can_stand_in, is_repeatable
from sciduck_nb.plan.view import source_columns
from sciduck_nb.scan.streams import Scan
from sciduck_nb.sql import tree
from sciduck_nb.sql.render import frame_ref, within
from sciduck_nb.sql.tree import Binding, Node
from sciduck_nb.sql.usage import Usage
from sciduck_nb.tables import Field, Grid, MemoryArray, fold_case

MOST_ROWS = 16_000_000
#: These go to Arrow and back unchanged, whatever the connection's settings.
_PLAIN_TYPES = {*SQL_TYPES.values(), "TIMESTAMP"} - {"BOOLEAN"}


def as_grid(frame: Frame, other: Leaf, most_rows: int) -> Binding | None:
    """The other table as a grid, if it makes one. Once computed, its rows stay in its place."""
    context, most_rows = frame.context, min(most_rows, MOST_ROWS)
    keys, alias = _keys(frame, other), other.alias
    if not keys or not other.types or (source := _columns_used(frame, other, alias)) is None:
        return None
    scans = [binding.scan for binding in tree.bindings(within(tree.star(other.ref), context.ctes))]
    if not is_repeatable(other) or any(scan.row_estimate > most_rows for scan in scans):
        return None
    reads_grid, filters = any(isinstance(scan.table, Grid) for scan in scans), _filters(frame, other)
    if reads_grid and any(keys.issuperset(_names(condition)) for condition in filters):
        return None  # DuckDB hands such a condition on to that grid, which is then read only in part.
    if reads_grid and context.only_describes:
        frame.scan.remark = (
            f"aligned with {alias} instead, if that turns out to have a row for each combination of keys"
        )
        return None
    rows = context.attempt(context.prober.arrow, tree.query(f"FROM source LIMIT {most_rows + 1}", source=source))
    if rows is None or len(rows) > most_rows:
        return None
    other.holder[other.slot] = frame_ref(rows, alias)
    passing = {**tree.star(frame_ref(rows, f"{OTHER}{other.number}")), "where_clause": tree.all_of(filters)}
    wanted = context.attempt(context.prober.arrow, passing) if filters else rows
    if wanted is None:
        return None
    grid = _grid(alias, wanted, keys)
    # When few rows pass, the join reads only the chunks that they match, which is quicker.
    if grid is None and len(rows) > len(wanted) >= len(rows) / LEAST_GAIN:
        grid = _grid(alias, rows, keys)
    return Binding(Scan(grid), alias, alias) if grid else None


def _columns_used(frame: Frame, other: Leaf, alias: str) -> Node | None:
    """Just those, as a subquery. None if the query needs more of the table than that, such as its `rowid`."""
    usage, types = Usage(frame.node), other.types or {}
    used = types.keys() & ((usage.only(alias) or types.keys()) | usage.aliases)
    if not _PLAIN_TYPES.issuperset(str(types[name]) for name in used):
        return None
    star = {**tree.expression("*"), "exclude_list": sorted(types.keys() - used)}
    source = tree.subquery(tree.select([star], other.ref), alias)
    return source if can_stand_in(frame, other, source) else None


def _filters(frame: Frame, other: Leaf) -> list[Node]:
    """The conditions on the other table alone."""
    qualifier = f"{OTHER}{other.number}"
    own = [c for c in frame.conditions if c.required and c.others == {qualifier} and other.number not in c.padded]
    return [c.lowered for c in own if c.lowered and not source_columns(c.lowered)]


def _names(lowered: Node) -> list[str]:
    return [fold_case(part["column_names"][1]) for part in tree.parts(lowered) if "column_names" in part]


def _keys(frame: Frame, other: Leaf) -> set[str]:
    """The other table's columns that must equal an expression of one dimension."""
    qualifier, keys = f"{OTHER}{other.number}", set()
    for condition in frame.conditions:
        lowered = condition.lowered
        if lowered and condition.others == {qualifier} and lowered["type"] == "COMPARE_EQUAL":
            for ours, theirs in ((lowered["left"], lowered["right"]), (lowered["right"], lowered["left"])):
                names = _names(theirs)
                if len(frame.label_dims(ours) or ()) == len(names) == 1 and not source_columns(theirs):
                    keys.update(names)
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
