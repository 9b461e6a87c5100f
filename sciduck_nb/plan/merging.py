"""Merges an aggregate with the subquery or CTE that holds its join, so that the grid can be folded across it."""

from __future__ import annotations

from dataclasses import replace

from sciduck_nb.plan.comparisons import is_constant
from sciduck_nb.plan.frame import Context
from sciduck_nb.plan.shorthand import spelled_out_star
from sciduck_nb.plan.view import Opaque, is_simple, substitute, table_uses, view_of
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import leaf_slots
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Grid, fold_case


def merge_joins(node: Node, context: Context) -> None:
    """Edit a SELECT in place. Where a name could change its meaning, it is left as it is."""
    calls = tree.parts([node["select_list"], [node["having"]]])
    if not _reads_query(node) or len(node["group_sets"]) > 1 or not any(map(context.definitions.is_aggregate, calls)):
        return
    merged = tree.clone(node)
    try:
        while _reads_query(merged) and view_of(merged["from_table"], context.definitions) is None:
            _merge(merged, context)
    except Opaque:
        return
    views = [view_of(holder[slot], context.definitions) for holder, slot in leaf_slots(merged, "from_table")]
    if len(views) > 1 and any(view and isinstance(view.binding.table, Grid) for view in views):
        before, after = (context.prober.bind(query, context.ctes) for query in (node, merged))
        if before and after and before.names == after.names and str(before.types) == str(after.types):
            node.update(merged)


def _reads_query(node: Node) -> bool:
    ref = node["from_table"]
    return isinstance(ref, dict) and ref["type"] in ("SUBQUERY", "BASE_TABLE") and not (ref["sample"] or node["sample"])


def _take_inner(node: Node) -> Node:
    """The query in FROM. A CTE of this SELECT's own is removed, if nothing else depends on where it stands."""
    ref, entries = node["from_table"], node["cte_map"]["map"]
    if ref["column_name_alias"]:
        raise Opaque
    if ref["type"] == "SUBQUERY":
        return ref["subquery"]["node"]
    names, name = [fold_case(entry["key"]) for entry in entries], fold_case(ref["table_name"])
    if ref.get("schema_name") or name not in names or _tables_named(node).count(name) > 1:
        raise Opaque
    cte = entries.pop(names.index(name))["value"]
    captured = set(names[names.index(name) :]) & set(_tables_named(cte))
    if captured or cte["aliases"] or cte.get("materialized") == "CTE_MATERIALIZE_ALWAYS":
        raise Opaque
    return cte["query_node"]


def _tables_named(holder: Node) -> list[str]:
    return [fold_case(use["table_name"]) for use in table_uses(holder)]


def _merge(node: Node, context: Context) -> None:
    context = replace(context, ctes=(*context.ctes, *node["cte_map"]["map"]))
    table, inner = fold_case(tree.alias_of(node["from_table"])), _take_inner(node)
    if not is_simple(inner) or not tree.bindings([inner, *context.ctes]):
        raise Opaque
    shown, below = (context.prober.columns(query["from_table"], context.ctes) for query in (node, inner))
    if shown is None or below is None:
        raise Opaque
    items = [column for item in inner["select_list"] for column in spelled_out_star(item, inner, context)]
    outputs = dict(zip(shown, items, strict=False))
    moved = [*items, *tree.conjuncts(inner["where_clause"])]
    if len(shown) != len(items) or _bare_names(moved) - below.keys():
        raise Opaque
    subqueries = [part for part in tree.parts([tree.children(node), moved]) if part["class"] == "SUBQUERY"]
    if not all(map(context.definitions.is_row_wise, moved)) or not all(map(context.stands_alone, subqueries)):
        raise Opaque
    aliases = {fold_case(item["alias"]) for item in node["select_list"] if item.get("alias")}

    def meaning(names: list[str]) -> Node:
        *prefix, name = map(fold_case, names)
        # GROUP BY treats a constant differently from a column that holds it.
        if name in outputs and prefix in ([], [table]) and not is_constant(outputs[name]):
            return tree.clone(outputs[name])
        if prefix or name in outputs or name in below or name not in aliases:
            raise Opaque
        return tree.column(*names)

    names = [tree.output_name(item) or tree.expression_sql(item) for item in node["select_list"]]
    selected = list(map(tree.named, substitute(node["select_list"], meaning), names))
    # A sort key that names an item of the select list means that item, whatever the columns are.
    orders = (tree.modifier(node, "ORDER") or {}).get("orders", [])
    settled = {id(key) for key in tree.children(orders) if _names_item(key, names)}
    late = [
        key for key in tree.children([[node["having"], node["qualify"]], node["modifiers"]]) if id(key) not in settled
    ]
    # After grouping, an alias can come before a column of its name.
    renamed = {fold_case(item["alias"]) for item in selected if item.get("column_names") != [item["alias"]]}
    for column in _ungrouped(late, context):
        name = fold_case(column["column_names"][-1])
        if name in outputs and (name in aliases or _bare_names([outputs[name]]) & renamed):
            raise Opaque
    for expression in [*late, *node["group_expressions"], *tree.conjuncts(node["where_clause"])]:
        tree.overwrite(expression, substitute(expression, meaning))
    conditions = tree.conjuncts(inner["where_clause"]) + tree.conjuncts(node["where_clause"])
    node.update(select_list=selected, from_table=inner["from_table"], where_clause=tree.all_of(conditions))


def _bare_names(expressions: list[Node]) -> set[str]:
    references = (part.get("column_names", ()) for part in tree.parts(expressions))
    return {fold_case(names[0]) for names in references if len(names) == 1}


def _names_item(key: Node, names: list[str]) -> bool:
    if key["class"] == "STAR":
        return not key.get("expr")  # ORDER BY ALL
    return key["class"] == "COLUMN_REF" and bool(_bare_names([key]) & set(map(fold_case, names)))


def _ungrouped(expressions: list[Node], context: Context) -> list[Node]:
    """The column references that stand outside any aggregate."""
    calls = filter(context.definitions.is_aggregate, tree.parts(expressions))
    inside = set(map(id, tree.parts(list(calls))))
    return [part for part in tree.parts(expressions) if part["class"] == "COLUMN_REF" and id(part) not in inside]
