"""A query whose rows are a whole box of one grid, which can be read as arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.plan.classes import Unfoldable
from sciduck_nb.plan.comparisons import SQL_TYPES
from sciduck_nb.plan.frame import Context, Frame
from sciduck_nb.plan.measures import Measures
from sciduck_nb.plan.select import coordinates_ref, position_columns
from sciduck_nb.plan.view import view_of
from sciduck_nb.scan.filling import can_fill, fill
from sciduck_nb.scan.selection import Selection
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Node

#: With fewer cells, rows are quicker than the extra questions to DuckDB.
FEWEST_CELLS = 200_000
_NUMBERS = set(SQL_TYPES.values()) - {"BOOLEAN"}


class Slice:
    """Its methods raise Unfoldable where only rows will do."""

    def __init__(self, frame: Frame, selection: Selection, types: Mapping[str, Any]) -> None:
        self.frame, self.selection, self.types = frame, selection, types
        #: Each column of the result, as an expression over the grid's.
        self.items = dict(zip(types, frame.view.outputs.values(), strict=True))
        self.sizes = {dim: len(selection.positions[dim]) for dim in frame.table.dims}

    @classmethod
    def of(cls, planned: Node, types: Mapping[str, Any], context: Context) -> Slice | None:
        """`types` has DuckDB's type for each column."""
        view = view_of(ref := tree.subquery(planned, "result"), context.definitions)
        if view is None or view.filters or len(view.outputs) != len(types):
            return None
        frame = Frame.over(ref, context)
        selection = frame.scan.selection
        if selection is None or selection.count < FEWEST_CELLS or not can_fill(frame.table, selection):
            return None
        return cls(frame, selection, types)

    def labels(self, names: Sequence[str], dims: tuple[str, ...]) -> pa.Table:
        """Columns that vary only along `dims`, for each place there, followed by its positions."""
        items = [tree.named(self.items[name], name) for name in names]
        source = coordinates_ref(self.frame, self.selection, dims, items)
        found = self.frame.context.attempt(
            self.frame.context.prober.arrow, tree.select([*items, *position_columns(dims)], source)
        )
        if found is None:
            raise Unfoldable("an expression of coordinates fails")
        return found

    def arrays(
        self, names: Sequence[str], row_labels: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, np.ma.MaskedArray]:
        """The named columns and the labels, as `fill` gives them."""
        if not names or not _NUMBERS.issuperset(str(self.types[name]) for name in names):
            raise Unfoldable("a variable is not a number")
        measures = Measures(self.frame)
        for name in names:
            measures.states(self.items[name], self.types[name], "min")
        reduction, monitor = measures.reduction({}, [], None), self.frame.context.prober.monitor
        filled = fill(self.frame.table, self.selection, reduction, monitor, row_labels)
        keys = [measures.by_signature[tree.signature(self.items[name])].name for name in names]
        # Two columns of one expression must not share their memory.
        arrays = {n: filled[k].copy() if keys.count(k) > 1 else filled[k] for n, k in zip(names, keys, strict=True)}
        return arrays | {name: filled[name] for name in row_labels or ()}
