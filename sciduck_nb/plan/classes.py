"""Groups the positions of each dimension into classes that the query cannot tell apart."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from sciduck_nb.errors import listed
from sciduck_nb.plan.frame import Frame, others_in
from sciduck_nb.plan.select import coordinates_ref
from sciduck_nb.plan.view import plain_column
from sciduck_nb.scan.partials import Classes
from sciduck_nb.scan.reading import loaded, read_positions
from sciduck_nb.scan.selection import as_array
from sciduck_nb.scan.streams import POSITION
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Piece, Shared


class Unfoldable(Exception):
    """Says why a query has to see rows."""


class Keys:
    """The expressions that must have one value across the cells of a partial row."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.expressions: dict[str, dict[Any, Node]] = defaultdict(dict)
        self.fingerprints: dict[str, list[np.ndarray]] = defaultdict(list)
        #: Dimensions whose positions each make their own class.
        self.apart: set[str] = set()

    def add(self, lowered: Node, role: str) -> None:
        dims = self.frame.label_dims(lowered)
        if dims is None:
            variables = listed(field.name for field in self.frame.fields(lowered) if not field.is_label)
            raise Unfoldable(f"{role} uses the variable {variables}")
        if plain_column(lowered) is not None and (len(dims) > 1 or self.frame.fields(lowered)[0].role == "dimension"):
            self.apart.update(dims)
        elif len(dims) == 1 and not others_in(lowered) and lowered["class"] != "COLLATE":
            self.expressions[dims[0]][tree.signature(lowered)] = lowered
        elif dims:
            for child in tree.children(lowered):
                self.add(child, role)

    def divide(self, dim: str) -> bool:
        """Whether a dimension may have more than one class."""
        return bool(dim in self.apart or self.expressions.get(dim) or self.fingerprints.get(dim))

    def classes(self, dim: str) -> Classes:
        selection = self.frame.scan.selection
        assert selection is not None
        if not self.divide(dim):
            return Classes(as_array(selection.positions[dim][:1]))
        positions = as_array(selection.positions[dim])
        ids = np.arange(len(positions))
        if dim not in self.apart:
            ids = np.zeros(len(positions), dtype=np.int64)
            for labels in [*self._evaluated(dim), *(marks[positions] for marks in self.fingerprints[dim])]:
                # Classes are numbered as they first appear, so their first positions increase.
                ids = pd.factorize(ids * len(positions) + pd.factorize(labels)[0])[0]
        of_position = np.zeros(self.frame.table.sizes[dim], dtype=np.int64)
        of_position[positions] = ids
        return Classes(positions[np.diff(np.maximum.accumulate(ids), prepend=-1) > 0], of_position)

    def _evaluated(self, dim: str) -> list[np.ndarray]:
        context, selection = self.frame.context, self.frame.scan.selection
        assert selection is not None
        coded, expressions = [], []
        for expression in self.expressions[dim].values():
            field = self.frame.fields(expression)[0]
            # Equal integers, such as category codes, stand for equal values, so DuckDB need not be asked.
            if plain_column(expression) is not None and field.array.dtype.kind in "iub" and len(field.array.shape) == 1:
                values = read_positions(loaded(field).array, [selection.positions[dim]], Shared(), Piece())
                if not np.ma.is_masked(values) and (field.codec is None or field.cast):
                    coded.append(np.ma.getdata(values))
                    continue
            expressions.append(expression)
        if not expressions:
            return coded
        for expression in expressions:
            context.run_once(expression)
        sql = f"SELECT min({POSITION}0) OVER (PARTITION BY 1) FROM source ORDER BY {POSITION}0 ASC"
        probe = tree.query(sql, source=coordinates_ref(self.frame, selection, (dim,), expressions))
        probe["select_list"][0]["partitions"] = expressions
        found = context.attempt(context.prober.arrow, probe)
        if found is None:
            raise Unfoldable(f"an expression of {dim} cannot be evaluated for all its values")
        return [*coded, found.column(0).to_numpy()]
