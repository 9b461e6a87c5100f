"""Turns a long IN list into one bound value, so that it is parsed once and tested by hashing."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from sciduck_nb.sql import tree
from sciduck_nb.sql.context import Names
from sciduck_nb.sql.scope import Scope
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Field

SHORTEST = 200


def shorten(expression: Node, scope: Scope, names: Names) -> None:
    """Only for a labelling column, and for values that compare the same as they would as literals."""
    if expression["type"] in ("COMPARE_IN", "COMPARE_NOT_IN"):
        subject, *items = expression["children"]
        values: Any = [_value(item) for item in items] if len(items) >= SHORTEST else ()
    elif expression.get("function_name") == "contains" and len(arguments := tree.arguments_of(expression)) == 2:
        listed, subject = arguments
        unresolved = listed["class"] == "PARAMETER" and isinstance(listed["identifier"], str)
        values = names.param(listed["identifier"]).value if unresolved else ()
    else:
        return
    column = scope.column(subject) if isinstance(values, list) and len(values) >= SHORTEST else None
    if column is None or (isinstance(column, Field) and column.role == "variable"):
        return
    if pa.types.is_integer(column.type):
        fits = all(type(value) is int and abs(value) < 2**63 for value in values)
    else:
        fits = column.type in (pa.string(), pa.large_string()) and all(type(value) is str for value in values)
    if fits:
        rows = tree.query("SELECT unnest(items) AS item", items={**tree.parameter(values), "resolved": True})
        test = {**tree.expression("x IN (SELECT 1)", x=subject), "subquery": {"node": rows}}
        tree.overwrite(expression, tree.expression("NOT x", x=test) if expression["type"] == "COMPARE_NOT_IN" else test)


def _value(item: Node) -> Any:
    literal = item.get("literal", {})
    return literal["text"] if literal.get("kind") == "STRING" else tree.integer_of(item)
