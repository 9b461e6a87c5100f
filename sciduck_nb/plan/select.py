"""Narrows a grid's scan by the conditions on it alone. DuckDB evaluates each one over the coordinates."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from sciduck_nb.plan.comparisons import comparisons_in, positions_listed, positions_passing, stored_plainly
from sciduck_nb.plan.frame import Condition, Frame
from sciduck_nb.plan.view import source_columns
from sciduck_nb.scan.selection import Cells, Selection, Top, compact
from sciduck_nb.scan.streams import POSITION, coordinates
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Field, PositionArray, fold_case
from sciduck_nb.tables.grid import LONGEST_COORDINATE

#: The most cells over which a condition on several dimensions is evaluated, unless one coordinate has more.
MOST_PROBED_CELLS = 4_000_000
MOST_TOP_ROWS = 100_000


def select(frame: Frame) -> None:
    selection = Selection.of(frame.table)
    by_dims: dict[tuple[str, ...], list[Condition]] = defaultdict(list)
    for condition in frame.conditions:
        if condition.lowered is None or not condition.required or condition.others:
            continue
        dims = frame.label_dims(condition.lowered)
        if dims is None or all(map(_is_position, frame.fields(condition.lowered))):
            selection = _compare(frame, condition, selection)
        if dims and not condition.applied and not frame.is_tiny:
            by_dims[tuple(dims)].append(condition)
    for group in sorted(by_dims, key=len):
        selection = _evaluate(frame, group, by_dims[group], selection)
    frame.scan.selection = selection


def _compare(frame: Frame, condition: Condition, selection: Selection) -> Selection:
    lowered = condition.lowered
    assert lowered is not None
    if listed := positions_listed(frame, lowered):
        condition.applied = True
        return selection.within(*listed)
    for comparison in comparisons_in(frame, lowered):
        field = frame.table.by_name[fold_case(comparison.column)]
        span = positions_passing(comparison, field.array.shape[0]) if _is_position(field) else None
        condition.applied = span is not None or not field.is_label
        if span is not None:
            selection = selection.within(field.dims[0], span)
        elif condition.applied:
            selection = replace(selection, comparisons=(*selection.comparisons, comparison))
    return selection


def _is_position(field: Field) -> bool:
    return isinstance(field.array, PositionArray)


def can_probe(frame: Frame, dims: tuple[str, ...], lowered: list[Node], selection: Selection) -> bool:
    cells = math.prod(len(selection.positions[dim]) for dim in dims)
    spans_all = any(len(field.dims) == len(dims) for field in frame.fields(lowered))
    return cells <= (LONGEST_COORDINATE if spans_all else MOST_PROBED_CELLS)


def coordinates_ref(frame: Frame, selection: Selection, dims: tuple[str, ...], lowered: list[Node]) -> Node:
    return frame.as_source(coordinates(frame.table, selection, dims, sorted(source_columns(lowered))))


def position_columns(dims: tuple[str, ...]) -> list[Node]:
    return [tree.column(f"{POSITION}{number}") for number in range(len(dims))]


def _evaluate(frame: Frame, dims: tuple[str, ...], conditions: list[Condition], selection: Selection) -> Selection:
    lowered = [condition.lowered for condition in conditions if condition.lowered is not None]
    if not can_probe(frame, dims, lowered, selection):
        return selection
    for expression in lowered:
        frame.context.run_once(expression)
    probe = tree.select(position_columns(dims), coordinates_ref(frame, selection, dims, lowered), tree.all_of(lowered))
    passed = frame.context.attempt(frame.context.prober.arrow, probe)
    if passed is None:
        return selection
    positions = tuple(column.to_numpy() for column in passed.columns)
    if len(dims) > 1:
        return selection.among(Cells(dims, positions))
    for condition in conditions:
        condition.applied = True
    return selection.within(dims[0], compact(np.sort(positions[0])))


def drop_applied(frames: list[Frame], node: Node) -> None:
    """DuckDB need not test again, for each row, what the scans apply exactly."""
    applied = {id(c.original) for frame in frames for c in frame.conditions if c.applied}
    node["where_clause"] = tree.all_of([c for c in tree.conjuncts(node["where_clause"]) if id(c) not in applied])


def limit(frame: Frame) -> None:
    """Tell the scan when only its first rows, or its greatest, can be wanted."""
    node, scan = frame.node, frame.scan
    bound, order = tree.modifier(node, "LIMIT"), tree.modifier(node, "ORDER")
    items = [item for item in node["select_list"] if item["class"] != "STAR"]
    if bound is None or bound.get("limit_type") == "PERCENTAGE" or len(node["modifiers"]) != 1 + bool(order):
        return
    if (
        node["group_expressions"]
        or node["qualify"]
        or node["having"]
        or node["aggregate_handling"] != "STANDARD_HANDLING"
    ):
        return
    if not all(map(frame.context.definitions.is_row_wise, items)):
        return
    if order is None:
        scan.limited = True
        if scan.selection is not None:
            scan.selection = replace(scan.selection, limited=True)
    elif scan.selection and len(frame.leaves) == 1 and frame.is_preserved and all(c.applied for c in frame.conditions):
        scan.selection = replace(scan.selection, top=_top(frame, order["orders"][0], bound))


def _top(frame: Frame, order: Node, bound: Node) -> Top | None:
    count, skipped = _count(bound["limit"]), _count(bound["offset"]) if bound.get("offset") else 0
    items, key = frame.node["select_list"], order["expression"]
    stars = [item for item in items if item["class"] == "STAR"]
    if not count or skipped is None or count + skipped > MOST_TOP_ROWS:
        return None
    if any(star["replace_list"] or star["rename_list"] or star["columns"] for star in stars):
        return None
    if (ordinal := tree.integer_of(key)) is not None and not stars:
        key = items[ordinal - 1]
    elif len(key.get("column_names", ())) == 1:
        aliased = [item for item in items if fold_case(item.get("alias", "")) == fold_case(key["column_names"][0])]
        key = aliased[-1] if aliased else key
    lowered = frame.lower(key)
    field = stored_plainly(frame, lowered) if lowered else None
    if field is None or field.is_label or (field.array.dtype.kind == "f" and not field.nan_is_null):
        return None
    settings = "SELECT current_setting('default_order'), current_setting('default_null_order')"
    direction, nulls = frame.context.prober.engine.rows(settings)[0]
    direction = direction if order["type"] == "ORDER_DEFAULT" else order["type"]
    nulls = nulls if order["null_order"] == "ORDER_DEFAULT" else order["null_order"]
    if nulls.upper().replace(" ", "_") != "NULLS_LAST":
        return None
    return Top(field.name, count + skipped, direction.upper().startswith("DESC"))


def _count(expression: Node | None) -> int | None:
    if expression is not None and expression["class"] == "PARAMETER":
        value = expression["identifier"].value
        return value if isinstance(value, int) else None
    return tree.integer_of(expression)
