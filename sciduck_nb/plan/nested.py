"""Which fields inside struct and list columns a query can see."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from sciduck_nb.plan.frame import Frame
from sciduck_nb.plan.view import Opaque, plain_column
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Path, Table, fold_case

_EXTRACTS = {"STRUCT_EXTRACT", "ARRAY_EXTRACT", "struct_extract", "array_extract"}
#: These give elements of their first argument, so a field taken from the result is a field of the list's structs.
_ELEMENTS = {"ARRAY_EXTRACT", "ARRAY_SLICE", "array_extract", "list_extract", "list_element"}
#: These see whether a value is there, or how long it is, and none of its fields.
_OUTLINES = {"OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "len", "length"}


def _operation(expression: Node) -> tuple[str, list[Node]]:
    if expression["class"] == "FUNCTION" and not expression.get("schema"):
        return fold_case(expression["function_name"]), tree.arguments_of(expression)
    return expression["type"], expression.get("children", [])


def value_type(type: pa.DataType) -> pa.DataType:
    """The type as SQL sees it."""
    return type.value_type if pa.types.is_dictionary(type) else type


def locate(lowered: Node, table: Table, beside: list[Any] | None = None) -> tuple[Path, pa.DataType] | None:
    """The column or nested field that an expression is, in folded case, and its type.

    Given a list, the way may pass through list elements, and the expressions that choose them are added to it.
    """
    if (name := plain_column(lowered)) is not None:
        column = table.by_name[fold_case(name)]
        return None if column.cast else ((fold_case(name),), value_type(column.type))
    operation, operands = _operation(lowered)
    if not operands or operation not in _EXTRACTS | _ELEMENTS or not (parent := locate(operands[0], table, beside)):
        return None
    path, type = parent
    if pa.types.is_list(type) and operation in _ELEMENTS and beside is not None:
        beside += operands[1:]
        return path, type if operation == "ARRAY_SLICE" else type.value_type
    literal = operands[-1].get("literal", {})
    if pa.types.is_struct(type) and operation in _EXTRACTS and literal.get("kind") == "STRING":
        name = fold_case(literal["text"])
        return next((((*path, name), field.type) for field in type if fold_case(field.name) == name), None)
    return None


def paths_used(frame: Frame) -> set[Path] | None:
    """The paths that a SELECT may use, or None if they cannot be seen. A name that might be the source's counts."""
    view, node = frame.view, frame.node
    # A subquery in another table's view can reach this one too, as a lateral reference.
    inside_views = tree.parts([[*leaf.view.outputs.values(), *leaf.view.filters] for leaf in frame.leaves if leaf.view])
    if any(part["class"] == "SUBQUERY" and not frame.context.stands_alone(part) for part in inside_views):
        return None
    conditions = [join.get("condition") for join in frame.joins]
    clauses = [value for key, value in node.items() if key not in ("cte_map", "from_table")] + conditions
    if any(part["class"] in ("STAR", "POSITIONAL_REFERENCE") for part in tree.parts(clauses)):
        return None
    if any(join["ref_type"] == "NATURAL" for join in frame.joins):
        return None
    laterals = [leaf.ref for leaf in frame.leaves if leaf.view is None]
    joined_on = [tree.column(name) for join in frame.joins for name in join.get("using_columns", ())]
    try:
        pending = [_lower([clauses, laterals, joined_on], frame), view.filters]
    except Opaque:
        return None
    used: set[Path] = set()
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict) and "class" not in item:
            pending += item.values()
        elif isinstance(item, dict):
            operation, operands = _operation(item)
            if operation in _OUTLINES and len(operands) == 1 and (found := locate(operands[0], frame.table, pending)):
                used.add((*found[0], ""))
            elif found := locate(item, frame.table, pending):
                used.add(found[0])
            elif name := plain_column(item):
                used.add((fold_case(name),))
            else:
                pending += item.values()
    return used


def _lower(item: Any, frame: Frame) -> Any:
    """A copy in terms of the source's columns, nested queries and lambdas included."""
    if isinstance(item, list):
        return [_lower(part, frame) for part in item]
    if not isinstance(item, dict):
        return item
    kind = item.get("class")
    if kind == "COLUMN_REF":
        return frame.view.member(item["column_names"]) or tree.text("")
    # `info.*` and `info.SB.len()` name a column without a reference to it.
    if (kind == "STAR" and item.get("relation_name")) or (
        kind == "FUNCTION" and item.get("schema") not in (None, "", "main")
    ):
        raise Opaque
    return {key: _lower(value, frame) for key, value in item.items()}
