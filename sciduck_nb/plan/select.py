"""Narrows a grid's scan by the conditions on it alone. DuckDB evaluates all but plain comparisons of numbers."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from sciduck_nb.plan.boxes import Boxes
from sciduck_nb.plan.comparisons import comparisons_in, positions_listed, positions_passing, stored_plainly
from sciduck_nb.plan.frame import Condition, Frame
from sciduck_nb.plan.view import source_columns
from sciduck_nb.scan.reading import loaded, read_positions
from sciduck_nb.scan.selection import Cells, Selection, Top, compact
from sciduck_nb.scan.streams import POSITION, coordinates
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import Field, Piece, PositionArray, Shared, fold_case
from sciduck_nb.tables.grid import LONGEST_COORDINATE

#: The most cells over which a condition on several dimensions is evaluated, unless one coordinate has more.
MOST_PROBED_CELLS = 4_000_000
MOST_TOP_ROWS = 100_000


def select(frame: Frame) -> None:
    selection = Selection.of(frame.table)
    by_dims: dict[tuple[str, ...], list[Condition]] = defaultdict(list)
    for condition in frame.conditions:
        condition.applied = False  # A frame is selected afresh after a join turns out not to align.
        if condition.lowered is None or not condition.required or condition.others:
            continue
        dims = frame.label_dims(condition.lowered)
        is_position = all(map(_is_position, frame.fields(condition.lowered)))
        if dims is None or is_position or (len(dims) == 1 and not frame.table.is_tiny):
            selection = _compare(frame, condition, selection)
        if dims is None and not condition.applied:
            selection = _within_limits(frame, condition.lowered, selection)
        if dims and not condition.applied and not frame.table.is_tiny:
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
        if span is None and field.is_label and len(field.dims) == 1:
            values = read_positions(loaded(field).array, [range(field.array.shape[0])], Shared(), Piece())
            span = compact(np.flatnonzero(comparison.test(values, field.nan_is_null)))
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


def _within_limits(frame: Frame, lowered: Node, selection: Selection) -> Selection:
    """Cuts axes of positions that are too long to probe to the range that a condition allows."""
    for field in filter(_is_position, frame.fields(lowered)):
        (length,) = field.array.shape
        if (boxes := Boxes(frame, [(field.name,)], length).of_all([lowered])) is not None:
            start = int(boxes[0].fill_null(0).to_numpy().clip(0).min(initial=length))
            last = int(boxes[1].fill_null(length).to_numpy().max(initial=-1))
            selection = selection.within(field.dims[0], range(start, max(start, min(last + 1, length))))
    return selection


def drop_applied(frames: list[Frame], node: Node) -> None:
    """DuckDB need not test again, for each row, what the scans apply exactly."""
    applied = {id(c.original) for frame in frames for c in frame.conditions if c.applied}
    node["where_clause"] = tree.all_of([c for c in tree.conjuncts(node["where_clause"]) if id(c) not in applied])


def limit(frame: Frame) -> None:
    """Tell the scan when only its first rows, in some order or none, can be wanted."""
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
    items += [key["expression"] for key in order["orders"][1:]] if order else []
    if not all(map(frame.context.definitions.is_row_wise, items)):
        return
    if order is None:
        scan.limited = True
        if scan.selection is not None:
            scan.selection = replace(scan.selection, limited=True)
    elif scan.selection and len(frame.leaves) == 1 and frame.is_preserved and all(c.applied for c in frame.conditions):
        count, skipped = _count(bound["limit"]), _count(bound["offset"]) if bound.get("offset") else 0
        first = order["orders"][0]
        key = _sort_key(frame, first["expression"])
        if key is None or not count or skipped is None or count + skipped > MOST_TOP_ROWS:
            return
        if dims := frame.label_dims(key):
            scan.selection = _leading(frame, scan.selection, tuple(dims), {**first, "expression": key}, count + skipped)
        else:
            scan.selection = replace(scan.selection, top=_top(frame, first, key, count + skipped))


def _sort_key(frame: Frame, key: Node) -> Node | None:
    """An ORDER BY expression, lowered, if what its names mean is certain."""
    items = frame.node["select_list"]
    stars = [item for item in items if item["class"] == "STAR"]
    if any(star["replace_list"] or star["rename_list"] or star["columns"] for star in stars):
        return None
    aliased = {fold_case(item["alias"]): item for item in items if item.get("alias")}
    names = [fold_case(part["column_names"][0]) for part in tree.parts(key) if "column_names" in part]
    if (ordinal := tree.integer_of(key)) is not None:
        return None if stars else frame.lower(items[ordinal - 1])
    if len(key.get("column_names", ())) == 1:
        return frame.lower(aliased.get(names[0], key))
    return None if aliased.keys() & names else frame.lower(key)


def _leading(frame: Frame, selection: Selection, dims: tuple[str, ...], order: Node, count: int) -> Selection:
    """Sorted by coordinates, the first rows lie at the positions that sort first, or tie with those."""
    places = math.prod(len(selection.positions[dim]) for dim in dims)
    every_cell_is_a_row = frame.table.complete and not selection.comparisons and selection.cells is None
    if frame.table.is_tiny or not every_cell_is_a_row or selection.count <= count or places > MOST_PROBED_CELLS:
        return selection
    key = order["expression"]
    frame.context.run_once(key)
    source = coordinates_ref(frame, selection, dims, [key])
    needed = math.ceil(count / (selection.count // places))
    first = tree.query(f"SELECT key AS sciduck_key FROM source ORDER BY 1 LIMIT {needed}", key=key, source=source)
    first["modifiers"][0]["orders"] = [order]
    sql = "SELECT 1 FROM source SEMI JOIN best ON key IS NOT DISTINCT FROM sciduck_key"
    probe = tree.query(sql, key=key, source=source, best=tree.subquery(first, "sciduck_best"))
    passed = frame.context.attempt(frame.context.prober.arrow, {**probe, "select_list": position_columns(dims)})
    if passed is None:
        return selection
    return selection.among(Cells(dims, tuple(column.to_numpy() for column in passed.columns)))


def _top(frame: Frame, order: Node, key: Node, count: int) -> Top | None:
    field = stored_plainly(frame, key)
    if field is None or field.is_label or (field.array.dtype.kind == "f" and not field.nan_is_null):
        return None
    settings = "SELECT current_setting('default_order'), current_setting('default_null_order')"
    direction, nulls = frame.context.prober.engine.rows(settings)[0]
    direction = direction if order["type"] == "ORDER_DEFAULT" else order["type"]
    nulls = nulls if order["null_order"] == "ORDER_DEFAULT" else order["null_order"]
    if nulls.upper().replace(" ", "_") != "NULLS_LAST":
        return None
    return Top(field.name, count, direction.upper().startswith("DESC"))


def _count(expression: Node | None) -> int | None:
    if expression is not None and expression["class"] == "PARAMETER":
        value = expression["identifier"].value
        return value if isinstance(value, int) else None
    return tree.integer_of(expression)
