"""`to_xarray` of a box cut from one grid. The answer is the one `to_dataset` gives, but cells never become rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from sciduck_nb.errors import ResultShapeError
from sciduck_nb.plan.classes import Unfoldable
from sciduck_nb.plan.comparisons import SQL_TYPES
from sciduck_nb.plan.frame import Context, Frame, Leaf
from sciduck_nb.plan.measures import Measures
from sciduck_nb.plan.select import coordinates_ref, position_columns
from sciduck_nb.plan.view import plain_column, view_of
from sciduck_nb.scan.filling import can_fill, fill
from sciduck_nb.scan.partials import EvaluationError
from sciduck_nb.scan.streams import POSITION
from sciduck_nb.session.to_xarray import attrs_of, coordinate_dims, dimensions, to_dataset, values_of
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import Origin, Outputs
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Grid, fold_case

#: With fewer cells, rows are quicker than the extra questions to DuckDB.
FEWEST_CELLS = 100_000
_NUMBERS = set(SQL_TYPES.values()) - {"BOOLEAN"}


def may_be_slice(query: Node, context: Context) -> bool:
    """A quick test of a query that has not been planned."""
    view = view_of(tree.subquery(query, "result"), context.definitions)
    return view is not None and isinstance(view.binding.table, Grid) and view.binding.table.row_count >= FEWEST_CELLS


def slice_of(
    planned: Node, types: dict[str, Any], outputs: Outputs, dims: str | Sequence[str] | None, context: Context
) -> xr.Dataset | None:
    """None if only the rows can tell. `types` has the result's columns."""
    outer = tree.star(tree.subquery(planned, "result"))
    view = view_of(outer["from_table"], context.definitions)
    if view is None or view.filters or len(view.outputs) != len(types):
        return None
    leaf = Leaf(outer, "from_table", 0, view, context)
    frame = Frame(outer, [leaf], leaf, context)
    selection = frame.scan.selection
    if selection is None or selection.count < FEWEST_CELLS or not can_fill(frame.table, selection):
        return None
    try:
        return _Slice(frame, types, outputs, dims).dataset()
    except (Unfoldable, EvaluationError, ResultShapeError):
        return None


class _Slice:
    def __init__(self, frame: Frame, types: dict[str, Any], outputs: Outputs, dims: str | Sequence[str] | None) -> None:
        assert frame.scan.selection is not None
        self.frame, self.selection, self.types, self.outputs = frame, frame.scan.selection, types, outputs
        self.items = dict(zip(types, frame.view.outputs.values(), strict=True))
        self.origins = {name: outputs.get(fold_case(name), Origin()) for name in types}
        #: Each dimension of the result, with the grid's own name for it.
        self.axes = {dim: self._source_dim(dim) for dim in dimensions(dims, self.origins)}
        spanned = [dim for dim, positions in self.selection.positions.items() if len(positions) > 1]
        if len(set(self.axes.values())) < len(self.axes) or not set(spanned) <= set(self.axes.values()):
            raise Unfoldable("the dimensions are not the grid's")

    def _source_dim(self, name: str) -> str:
        field = self.frame.table.by_name.get(fold_case(plain_column(self.items[name]) or ""))
        if field is None or field.role != "dimension" or len(field.dims) != 1:
            raise Unfoldable("a dimension is computed")
        return field.dims[0]

    def dataset(self) -> xr.Dataset:
        along = {name: coordinate_dims(origin, self.origins, list(self.axes)) for name, origin in self.origins.items()}
        along = {dim: (dim,) for dim in self.axes} | {name: own for name, own in along.items() if name not in self.axes}
        coords = {name: self._coordinate(name, own) for name, own in along.items() if own is not None}
        return xr.Dataset(self._variables([name for name, own in along.items() if own is None]), coords)

    def _coordinate(self, name: str, dims: tuple[str, ...]) -> xr.Variable:
        source_dims = tuple(self.axes[dim] for dim in dims)
        items = [tree.named(self.items[column], column) for column in dict.fromkeys([*dims, name])]
        source = coordinates_ref(self.frame, self.selection, source_dims, items)
        rows = self.frame.context.prober.arrow(tree.select([*items, *position_columns(source_dims)], source))
        placed = to_dataset(rows, self.outputs, dims)
        if name in self.axes and not (np.diff(placed[f"{POSITION}0"].values) > 0).all():
            raise Unfoldable("an axis is not in the grid's order")
        return placed.variables[name]

    def _variables(self, names: list[str]) -> dict[str, xr.Variable]:
        if not names or not _NUMBERS.issuperset(str(self.types[name]) for name in names):
            raise Unfoldable("a variable is not a number")
        measures, grid = Measures(self.frame), self.frame.table
        for name in names:
            measures.states(self.items[name], self.types[name], "min")
        keys = {name: measures.by_signature[tree.signature(self.items[name])].name for name in names}
        filled = fill(grid, self.selection, measures.reduction({}, [], None), self.frame.context.prober.monitor)
        kept = [dim for dim in grid.dims if dim in self.axes.values()]
        variables = {}
        for name, key in keys.items():
            values = _unmasked(filled[key], self.origins[name])
            values = values.reshape([len(self.selection.positions[dim]) for dim in kept])
            values = values.transpose([kept.index(dim) for dim in self.axes.values()])
            # Two columns of one expression must not share their memory.
            shared = list(keys.values()).count(key) > 1
            variables[name] = xr.Variable(
                list(self.axes), values.copy() if shared else values, attrs_of(self.origins[name])
            )
        return variables


def _unmasked(values: np.ma.MaskedArray, origin: Origin) -> np.ndarray:
    if not values.mask.any():
        return values.data
    return values_of(pa.array(values.data.ravel(), mask=values.mask.ravel()), origin).copy()
