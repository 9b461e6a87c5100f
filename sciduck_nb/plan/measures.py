"""The values that a fold reduces on each chunk."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb import engine
from sciduck_nb.errors import listed
from sciduck_nb.plan.classes import Unfoldable
from sciduck_nb.plan.comparisons import SQL_TYPES, comparisons_in, stored_plainly
from sciduck_nb.plan.frame import Frame, others_in
from sciduck_nb.plan.shorthand import without_macros
from sciduck_nb.plan.view import source_columns, substitute
from sciduck_nb.quoting import quote
from sciduck_nb.scan.partials import BLOCK, Classes, EvaluationError, Reduction
from sciduck_nb.scan.states import Measure, Shortcut
from sciduck_nb.sql import tree
from sciduck_nb.sql.render import Renderer, typed
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import fold_case

_ARROW_TYPES = {name: pa.from_numpy_dtype(np.dtype(code)) for code, name in SQL_TYPES.items()}
_NUMBER_NAMES = {*_ARROW_TYPES, "INT", "REAL"}
_ARROW_TIMES = {"TIMESTAMP": pa.timestamp("us"), "TIMESTAMP_NS": pa.timestamp("ns")}
#: A helper connection computes the measures, so it has to agree with the user's on these.
_AGREE_ON = ("integer_division", "ieee_floating_point_ops", "default_collation", "TimeZone", "Calendar")

#: Gives a partial row's 'count', 'sum', 'min', 'max', 'mean' or 'squares' as an expression.
States = Callable[[str], Node]


def decimal_scale(type: Any) -> int | None:
    return dict(type.children)["scale"] if type.id == "decimal" else None


@dataclass
class Measures:
    frame: Frame

    def __post_init__(self) -> None:
        if replaced := self.frame.context.definitions.replaced():
            raise Unfoldable(f"a macro has the name of DuckDB's own {listed(sorted(replaced))}")
        self.by_signature: dict[Any, Measure] = {}
        self.renderer = Renderer(self.frame.context.prober.engine, self.frame.context.prober.monitor)
        self.inputs: set[str] = set()

    def sql(self, lowered: Node) -> str:
        """The expression as a helper connection can evaluate it on a block."""
        if others_in(lowered):
            raise Unfoldable("an expression mixes a variable with another table's columns")
        if any(part["class"] == "SUBQUERY" for part in tree.parts(lowered)):
            lowered = self._with_values(lowered)
        lowered = without_macros(lowered, self.frame.context)
        self.inputs |= source_columns(lowered)
        return self.renderer.expression_sql(substitute(lowered, lambda names: tree.column(BLOCK, names[1])))

    def _with_values(self, lowered: Node) -> Node:
        context, lowered = self.frame.context, substitute(lowered, lambda names: tree.column(*names))
        for part in list(tree.parts(lowered)):
            if part["class"] == "SUBQUERY":
                context.run_once(part)
                probe = tree.query("SELECT x, typeof(x)", x=part)
                rows = context.attempt(context.prober.rows, probe) if part["subquery_type"] == "SCALAR" else None
                if not rows or rows[0][1] not in _ARROW_TYPES:
                    raise Unfoldable("a variable is tested against a subquery")
                tree.overwrite(part, tree.expression(f"CAST(x AS {rows[0][1]})", x=tree.parameter(rows[0][0])))
        return lowered

    def states(self, lowered: Node, type: Any, state: str) -> States:
        """Ask for one state of an expression, whose DuckDB type is given."""
        scale, name = decimal_scale(type), str(type)
        if state == "moments" and name not in _ARROW_TYPES:
            lowered, scale, name = tree.expression("CAST(x AS DOUBLE)", x=lowered), None, "DOUBLE"
        elif state == "count" and name not in _ARROW_TYPES:
            lowered = tree.expression("CASE WHEN x IS NOT NULL THEN true END", x=lowered)
            scale, name = None, "BOOLEAN"
        elif name == "DATE" and state in ("min", "max"):
            lowered, name = tree.expression("CAST(x AS TIMESTAMP)", x=lowered), "TIMESTAMP"
        elif name == "HUGEINT":
            lowered, name = tree.expression("CAST(x AS BIGINT)", x=lowered), "BIGINT"
        elif scale is not None:
            # Whole numbers of the smallest unit add up exactly. One too large fails, and the query runs unfolded.
            lowered = tree.expression(f"CAST(CAST(x AS DECIMAL(38, {scale})) * {10**scale} AS BIGINT)", x=lowered)
            name = "BIGINT"
        arrow_type = _ARROW_TYPES.get(name) or (_ARROW_TIMES.get(name) if state in ("min", "max") else None)
        if arrow_type is None:
            raise Unfoldable(f"it aggregates values of type {type}")
        key = tree.signature(lowered)
        if key not in self.by_signature:
            field = stored_plainly(self.frame, lowered)
            column, sql = (field.name, None) if field else (None, self.sql(lowered))
            label, shortcut = f"sciduck_m{len(self.by_signature)}", self._shortcut(lowered)
            self.by_signature[key] = Measure(label, arrow_type, frozenset(), column, sql, shortcut)
        measure = self.by_signature[key] = replace(
            self.by_signature[key], states=self.by_signature[key].states | {state}
        )

        def part(kind: str) -> Node:
            value = tree.column(f"{measure.name}_{kind}")
            if kind == "sum" and measure.splits_sum:
                carry = tree.column(f"{measure.name}_carry")
                value = tree.expression("CAST(carry AS HUGEINT) * 4294967296 + low", carry=carry, low=value)
            if scale and kind != "count":
                value = tree.expression(f"CAST(x AS DECIMAL({38 - scale}, 0)) * 0.{'0' * (scale - 1)}1", x=value)
            return value

        return part

    def _shortcut(self, lowered: Node) -> Shortcut | None:
        checks = lowered.get("case_checks", ())
        if len(checks) == 1 and lowered["else_expr"].get("literal", {}).get("kind") == "NULL_LITERAL":
            value, field = checks[0]["then_expr"], stored_plainly(self.frame, checks[0]["then_expr"])
            if field is None and tree.signature(value) != tree.signature(tree.expression("true")):
                return None
            tests = [comparisons_in(self.frame, test) for test in tree.conjuncts(checks[0]["when_expr"])]
            return Shortcut(tuple(itertools.chain(*tests)), field.name if field else None) if all(tests) else None
        if lowered["class"] == "CAST" and lowered["type_expr"].get("type_name", "").upper() in _NUMBER_NAMES:
            lowered = lowered["child"]
        found = comparisons_in(self.frame, lowered) if lowered["class"] in ("COMPARISON", "BETWEEN") else []
        return Shortcut(tuple(found), is_outcome=True) if found else None

    def reduction(self, classes: dict[str, Classes], labels: list[str], mask: Node | None) -> Reduction:
        mask_sql = self.sql(mask) if mask else None
        measures = list(self.by_signature.values())
        if not self.inputs and any(measure.sql for measure in measures):
            raise Unfoldable("an aggregate has no column of the grid")
        fields = [self.frame.table.by_name[fold_case(name)] for name in sorted(self.inputs)]
        inputs = {
            field.name: self.renderer.expression_sql(typed(field)) + f" AS {quote(field.name)}" for field in fields
        }
        reduction = Reduction(classes, labels, measures, mask_sql, inputs, self.renderer.values)
        if inputs:
            self._check_helper(reduction, pa.schema([(field.name, field.type) for field in fields]))
        return reduction

    def _check_helper(self, reduction: Reduction, schema: pa.Schema) -> None:
        settings = "SELECT " + ", ".join(f"current_setting('{name}')" for name in _AGREE_ON)
        if self.renderer.engine.rows(settings) != engine.helper().rows(settings):
            raise Unfoldable("this connection's settings change how expressions are evaluated")
        try:
            reduction.evaluate(pa.RecordBatch.from_pylist([], schema))
        except EvaluationError:
            raise Unfoldable("an expression on a variable needs this connection's own functions or types") from None
