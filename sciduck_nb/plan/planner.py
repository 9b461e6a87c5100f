"""Visits each SELECT of a statement, inner ones first."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sciduck_nb.plan import records, select, zeros
from sciduck_nb.plan.alignment import align
from sciduck_nb.plan.fold import fold
from sciduck_nb.plan.frame import Context, Frame, Leaf
from sciduck_nb.plan.joins import prune_by_joins
from sciduck_nb.plan.merging import merge_joins
from sciduck_nb.plan.shorthand import spell_out_columns
from sciduck_nb.plan.view import View, inline_simple_ctes, source_columns, view_of
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import join_nodes, leaf_slots
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Grid, Records, fold_case


def optimize(node: Node, context: Context, folds: bool = True) -> None:
    """Edit a resolved query in place."""
    if not tree.bindings(node):
        return
    inline_simple_ctes(node, context.definitions)
    if folds and node["type"] == "SELECT_NODE":
        merge_joins(node, context)
    for entry in node["cte_map"]["map"]:
        optimize(entry["value"]["query_node"], context, folds)
        context = replace(context, ctes=(*context.ctes, entry))
    if node["type"] == "SELECT_NODE":
        _optimize_select(node, context, folds)
    elif node["type"] == "RECURSIVE_CTE_NODE":
        optimize(node["left"], context, folds)
    else:
        for child in node.get("children", ()):
            if not node["setop_all"]:
                _drop_repeats(child, context)
            optimize(child, context, folds)


def _drop_repeats(node: Node, context: Context) -> None:
    """Where repeated rows make no difference, DISTINCT lets a query on coordinates fold rather than list each cell."""
    view = view_of(tree.subquery(node, "sciduck_inner"), context.definitions)
    if view is None or not isinstance(grid := view.binding.table, Grid):
        return
    if all(grid.by_name[fold_case(name)].is_label for name in source_columns(list(view.outputs.values()))):
        node["modifiers"] = tree.query("SELECT DISTINCT 1")["modifiers"]


def _optimize_nested(node: Node, context: Context, folds: bool) -> None:
    """The queries inside a SELECT, except those so simple that it sees through them."""
    conditions = [join.get("condition") for join in join_nodes(node["from_table"])]
    for part in tree.parts([tree.children(node), conditions]):
        if part["class"] == "SUBQUERY":
            if part["subquery_type"] == "ANY":
                _drop_repeats(part["subquery"]["node"], context)
            optimize(part["subquery"]["node"], context, folds)
    for holder, slot in leaf_slots(node, "from_table"):
        ref: Any = holder[slot]
        while isinstance(ref, dict) and ref["type"] == "PIVOT":
            ref = ref["source"]
        if isinstance(ref, dict) and ref["type"] == "SUBQUERY":
            seen_through = ref is holder[slot] and view_of(ref, context.definitions)
            (_optimize_nested if seen_through else optimize)(ref["subquery"]["node"], context, folds)
        elif isinstance(ref, dict) and ref.get("show_type") == "SUMMARY":
            optimize(ref["query"], context, folds)


def _frames(node: Node, simple: list[bool], context: Context) -> list[Frame]:
    leaves = [
        Leaf(holder, slot, number, view_of(holder[slot], context.definitions) if simple[number] else None, context)
        for number, (holder, slot) in enumerate(leaf_slots(node, "from_table"))
    ]
    for leaf in leaves[1:]:
        if leaf.view and _may_be_lateral(leaf.view, context):
            leaf.view = None
    return [Frame(node, leaves, leaf, context) for leaf in leaves if leaf.view]


def _optimize_select(node: Node, context: Context, folds: bool) -> None:
    if folds:
        spell_out_columns(node, context)
    simple = [view_of(holder[slot], context.definitions) is not None for holder, slot in leaf_slots(node, "from_table")]
    _optimize_nested(node, context, folds)
    while merged := align(frames := _frames(node, simple, context)):
        simple[merged.number : merged.number + 2] = [True]
    grids = [frame for frame in frames if isinstance(frame.table, Grid)]
    for frame in frames:
        frame.scan.columns_used = source_columns([*frame.mentioned().values(), *frame.view.filters])
    for frame in grids:
        select.select(frame)
        zeros.skip_zeros(frame)
    # The largest goes first, since it gains most from having the others computed ahead.
    for frame in sorted(frames, key=_size, reverse=True):
        if frame.leaf.view is None:
            continue
        if isinstance(frame.table, Records):
            records.narrow(frame)
        elif len(frame.leaves) > 1:
            prune_by_joins(frame)
        select.limit(frame)
    select.drop_applied(grids, node)
    grids = sorted((frame for frame in grids if frame.leaf.view), key=_size, reverse=True)
    for frame in grids[1:]:
        frame.scan.verdict = "not folded: it is joined to a larger grid"
    if grids and folds:
        fold(grids[0])


def _may_be_lateral(view: View, context: Context) -> bool:
    """A correlated subquery can name the columns of a table to its left."""
    inside = tree.parts([list(view.outputs.values()), view.filters])
    return any(part["class"] == "SUBQUERY" and not context.stands_alone(part) for part in inside)


def _size(frame: Frame) -> int:
    return frame.scan.row_estimate
