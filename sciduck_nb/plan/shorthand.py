"""Writes out macros, `*` and COLUMNS(...), which hide from the planner what is used."""

from __future__ import annotations

from typing import Any

from sciduck_nb.plan.frame import Context
from sciduck_nb.plan.view import Opaque, substitute, view_of
from sciduck_nb.sql import tree
from sciduck_nb.sql.definitions import builtins
from sciduck_nb.sql.scope import leaf_slots
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import fold_case

_SIGNATURES = "SELECT parameters, parameter_types FROM duckdb_functions() WHERE lower(function_name) = lower(wanted)"


def without_macros(lowered: Node, context: Context) -> Node:
    """A copy with the user's plain macros replaced by their bodies, so that any connection can evaluate it."""
    lowered = substitute(lowered, lambda names: tree.column(*names))
    for part in reversed(list(tree.parts(lowered))):
        if part["class"] == "FUNCTION" and (body := _body(part, context)) is not None:
            tree.overwrite(part, without_macros(body, context))
    return lowered


def _body(call: Node, context: Context) -> Node | None:
    """None for anything but a macro with one untyped overload, given all its arguments by position."""
    name, arguments = fold_case(call["function_name"]), tree.arguments_of(call)
    function = None if name in builtins() else context.definitions.function(name)
    if function is None or function.kinds != {"macro"} or len(function.bodies) != 1:
        return None
    if any(argument.get("name") for argument in call["arguments"]):
        return None
    parameters, types = context.prober.rows(tree.query(_SIGNATURES, wanted=tree.text(name)))[0]
    parsed = tree.try_parse(f"SELECT {function.bodies[0]}")
    if parsed is None or any(types) or len(parameters) != len(arguments):
        return None
    if any(part["class"] == "SUBQUERY" for part in tree.parts(parsed)):
        return None
    given = dict(zip(map(fold_case, parameters), arguments, strict=True))
    try:
        return substitute(parsed["select_list"][0], lambda names: given[fold_case(".".join(names))])
    except (KeyError, Opaque):
        return None


def spell_out_columns(node: Node, context: Context) -> None:
    """Turn `avg(COLUMNS(...))` over one source into an item for each column, under the names that DuckDB gives."""
    if not any(_aggregated_stars(item, context) for item in node["select_list"]):
        return
    if view_of(node["from_table"], context.definitions) is None:
        return
    spelled = [new for item in node["select_list"] for new in _for_each_column(item, node["from_table"], context)]
    before, after = (
        context.prober.bind({**node, "select_list": items}, context.ctes) for items in (node["select_list"], spelled)
    )
    if before and after and list(before.names) == list(after.names):
        node["select_list"] = spelled


def _aggregated_stars(item: Node, context: Context) -> list[Node]:
    stars = [part for part in tree.parts(item) if part["class"] == "STAR" and part["columns"]]
    return stars if stars and any(map(context.definitions.is_aggregate, tree.parts(item))) else []


def _for_each_column(item: Node, source: Any, context: Context) -> list[Node]:
    stars = _aggregated_stars(item, context)
    if not stars or any(star["replace_list"] or star["rename_list"] for star in stars):
        return [item]
    if any(part["type"] == "OPERATOR_UNPACK" for part in tree.parts(item)):
        return [item]
    columns, outputs = (context.prober.bind(tree.select([part], source), context.ctes) for part in (stars[0], item))
    if not columns or not outputs or len(columns.names) != len(outputs.names):
        return [item]
    spelled = []
    for column, name in zip(columns.names, outputs.names, strict=True):
        copy = tree.clone(item)
        for star in _aggregated_stars(copy, context):
            tree.overwrite(star, tree.column(column))
        spelled.append(tree.named(copy, name))
    return spelled


def spelled_out_star(item: Node, inner: Node, context: Context) -> list[Node]:
    """The columns that a select item of `inner` stands for. It raises Opaque for a `*` that does more than pick."""
    if item["class"] != "STAR":
        return [item]
    found = context.prober.bind(tree.select([item], inner["from_table"]), context.ctes)
    if found is None or item["columns"] or item.get("expr") or item["replace_list"] or item["rename_list"]:
        raise Opaque
    if item["relation_name"] or len(set(map(fold_case, found.names))) == len(found.names):
        return [tree.column(*filter(None, [item["relation_name"]]), name) for name in found.names]
    # Both sides of an ON have its columns. Should USING or EXCLUDE have dropped some, the count will not match.
    aliases = [tree.alias_of(holder[slot]) for holder, slot in leaf_slots(inner, "from_table")]
    if not all(aliases):
        raise Opaque
    stars = [{**tree.expression("*"), "relation_name": alias} for alias in aliases]
    return [column for star in stars for column in spelled_out_star(star, inner, context)]


def orders_by_all(node: Node, star: Node) -> bool:
    order = tree.modifier(node, "ORDER")
    return order is not None and order["orders"][0]["expression"] is star and not star.get("expr")
