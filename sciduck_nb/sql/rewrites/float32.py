"""40.1 finds 40.1: float32 values meet a DOUBLE as FLOAT, as they meet the same number written as a literal."""

from __future__ import annotations

import math
from typing import Any

import pyarrow as pa

from sciduck_nb.quoting import quote
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import Relation, Scope, join_nodes
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Column, Field, fold_case

_EQUALITIES = {"COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"}
_LARGEST = 3.4e38


def _is_single(column: Column | None) -> bool:
    return column is not None and column.type == pa.float32()


def _is_coordinate(column: Column | None) -> bool:
    return isinstance(column, Field) and column.role != "variable"


def expression(node: Node, scope: Scope) -> None:
    kind = node["type"]
    if node["class"] == "COMPARISON":
        _meet(node["left"], [node["right"]], kind in _EQUALITIES, scope)
        _meet(node["right"], [node["left"]], kind in _EQUALITIES, scope)
    elif node["class"] == "BETWEEN":
        _meet(node["input"], [node["lower"], node["upper"]], False, scope)
    elif kind in ("COMPARE_IN", "COMPARE_NOT_IN"):
        _meet(node["children"][0], node["children"][1:], True, scope)
    elif node.get("function_name") in ("contains", "list_contains") and len(tree.arguments_of(node)) == 2:
        items, value = tree.arguments_of(node)
        if _is_single(scope.column(value)) and str(scope.type_of(items)) == "DOUBLE[]":
            tree.overwrite(items, tree.expression("TRY_CAST(x AS FLOAT[])", x=items))
    elif node.get("subquery_type") == "ANY" and node["comparison_type"] in _EQUALITIES:
        _meet_rows(_members(node["child"]) or [node["child"]], node["subquery"], scope)


def _members(node: Node) -> list[Node]:
    """The parts of `(a, b)`."""
    return tree.arguments_of(node) if node.get("function_name") == "row" else []


def _meet_rows(values: list[Node], subquery: Node, scope: Scope) -> None:
    singles = [_is_single(column) and _is_coordinate(column) for column in map(scope.column, values)]
    found = scope.prober.bind(subquery["node"], scope.ctes) if any(singles) else None
    if not found or len(found.types) != len(values):
        return
    narrowed = [single and str(type) == "DOUBLE" for single, type in zip(singles, found.types, strict=True)]
    if any(narrowed):
        names = [f"x{number}" for number in range(len(values))]
        items = [f"TRY_CAST({name} AS FLOAT)" if narrow else name for name, narrow in zip(names, narrowed, strict=True)]
        source = tree.subquery(subquery["node"], "sciduck_values", names)
        subquery["node"] = tree.query(f"SELECT {', '.join(items)} FROM source", source=source)


def _meet(single: Node, others: list[Node], is_equality: bool, scope: Scope) -> None:
    if members := _members(single):
        rows = [row for row in map(_members, others) if len(row) == len(members)]
        for number, member in enumerate(members):
            _meet(member, [row[number] for row in rows], is_equality, scope)
        return
    column = scope.column(single)
    if column is None or not _is_single(column):
        # Arithmetic on float32 values is FLOAT too, which only matters beside a parameter.
        mentions = any(_is_single(scope.column(part)) for part in tree.parts(single))
        if not (mentions and any(map(_float_parameters, others)) and str(scope.type_of(single)) == "FLOAT"):
            return
    for other in others:
        if parameters := _float_parameters(other):
            for parameter in parameters:
                tree.overwrite(parameter, tree.expression("CAST(x AS FLOAT)", x=parameter))
        elif is_equality and _is_coordinate(column) and _may_be_double(other, scope):
            tree.overwrite(other, tree.expression("TRY_CAST(x AS FLOAT)", x=other))


def _float_parameters(node: Node) -> list[Node]:
    if node["class"] == "PARAMETER":
        value = node["identifier"].value
        return [node] if isinstance(value, float) and (abs(value) < _LARGEST or not math.isfinite(value)) else []
    if node.get("is_operator") and node["function_name"] in "+-":
        return [parameter for child in tree.children(node) for parameter in _float_parameters(child)]
    return []


def _may_be_double(node: Node, scope: Scope) -> bool:
    if node["class"] == "CONSTANT":
        return node["literal"]["kind"] == "NUMERIC" and ("e" in node["literal"]["text"].lower() or _is_long(node))
    if (known := scope.column(node)) is not None:
        return known.type == pa.float64()
    outer: Scope | None = scope
    while outer is not None:
        if (type := outer.type_of(node)) is not None:
            return str(type) == "DOUBLE"
        outer = outer.parent
    return False


def _is_long(constant: Node) -> bool:
    """Past 38 digits a number is a DOUBLE rather than a DECIMAL."""
    return len(constant["literal"]["text"]) > 38


def select(scope: Scope) -> None:
    """USING has no expression to edit, so the DOUBLE side is wrapped instead."""
    for join in join_nodes(scope.node["from_table"]):
        natural = join["ref_type"] == "NATURAL"
        if not (natural or join.get("using_columns")):
            continue
        sides = [scope.under(join, side) for side in ("left", "right")]
        using = set(map(fold_case, join.get("using_columns", ())))
        for near, far in (sides, sides[::-1]):
            # The name is tested first, since a column's type can cost a read.
            keys = {
                name
                for relation in near
                for name, origin in relation.outputs.items()
                if natural or name in using
                if _is_single(origin.column) and _is_coordinate(origin.column) and origin.relation != "averaged"
            }
            for relation in far if keys else ():
                _narrow(relation, keys, scope)


def _narrow(relation: Relation, keys: set[str], scope: Scope) -> None:
    if all(key in relation.outputs and _is_single(relation.outputs[key].column) for key in keys):
        return
    found: Any = scope.prober.bind(tree.star(relation.ref), scope.ctes)
    pairs = zip(found.names, found.types, strict=True) if found else ()
    doubles = [quote(name) for name, type in pairs if fold_case(name) in keys and str(type) == "DOUBLE"]
    if doubles:
        casts = ", ".join(f"TRY_CAST({name} AS FLOAT) AS {name}" for name in doubles)
        node = tree.select([tree.expression(f"* REPLACE ({casts})")], relation.ref)
        relation.holder[relation.slot] = tree.subquery(node, tree.alias_of(relation.ref))
