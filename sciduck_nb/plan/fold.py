"""Replaces a grid's rows by partial aggregates, and runs the user's own query over those."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.plan.aggregates import SIZE, Aggregates
from sciduck_nb.plan.classes import Keys, Unfoldable
from sciduck_nb.plan.frame import Condition, Frame, is_special
from sciduck_nb.plan.shorthand import orders_by_all
from sciduck_nb.plan.view import SOURCE, source_columns
from sciduck_nb.scan.partials import CELLS, Classes
from sciduck_nb.scan.reading import loaded, read_positions
from sciduck_nb.scan.selection import Selection, as_array, compact
from sciduck_nb.scan.streams import Scan, coordinates
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import group_keys
from sciduck_nb.sql.tree import Binding, Node
from sciduck_nb.tables import Field, Grid, MemoryArray, Piece, Shared, fold_case

#: DuckDB aggregates fewer cells than this sooner than a fold is planned, and with no wait for numba to load.
FEWEST_CELLS = 100_000
#: On a grid larger than this, partial rows must be several times fewer than cells to pay for themselves.
SMALL_GRID = 100_000
LEAST_GAIN = 4
CLASS = "sciduck_class"
_WITHOUT_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
_ONE_SIDED = ("INNER", "LEFT", "RIGHT")


def aggregate_calls(frame: Frame) -> list[Node]:
    node = frame.node
    clauses = [node["select_list"], [node["having"], node["qualify"]], node["modifiers"]]
    return [part for part in tree.parts(clauses) if frame.context.definitions.is_aggregate(part)]


def fold(frame: Frame) -> None:
    """Fold if that is possible, and record the verdict either way."""
    try:
        _check_shape(frame)
        if not Fold(frame, per_cell=False).apply() and not Fold(frame, per_cell=True).apply():
            raise Unfoldable("there are nearly as many groups as cells")
    except Unfoldable as reason:
        frame.scan.verdict = f"not folded: {reason}"


def _is_grouped(frame: Frame) -> bool:
    node = frame.node
    return bool(aggregate_calls(frame) or node["group_expressions"] or node["aggregate_handling"] == "FORCE_AGGREGATES")


def _check_shape(frame: Frame) -> None:
    node = frame.node
    if not _is_grouped(frame) and (node["qualify"] or not tree.modifier(node, "DISTINCT")):
        raise Unfoldable("the query does not aggregate it")
    # At worst, a join pairs each cell with every row of the other tables.
    others = [leaf.ref for leaf in frame.leaves if leaf is not frame.leaf]
    repeats = math.prod(ref.table.row_count if isinstance(ref, Binding) else math.inf for ref in others)
    if frame.scan.selection and frame.scan.selection.count * max(repeats, 1) < FEWEST_CELLS:
        raise Unfoldable("so few cells are quicker as rows")
    if not frame.is_preserved and not _survives_padding(frame):
        raise Unfoldable("it is sampled, or on the optional side of a join")
    if any(leaf.view is None and leaf.types is None for leaf in frame.leaves):
        raise Unfoldable("it is in a lateral join")
    for part in tree.parts(node):
        if part["class"] in ("STAR", "POSITIONAL_REFERENCE") and not orders_by_all(node, part):
            raise Unfoldable("the query uses * or COLUMNS")
        if part["class"] == "SUBQUERY" and not frame.context.stands_alone(part):
            raise Unfoldable("a subquery refers to its rows")
    if any(condition.lowered is None for condition in frame.conditions):
        raise Unfoldable("a condition is volatile, or too intricate to follow")


def _survives_padding(frame: Frame) -> bool:
    """For `stations LEFT JOIN grid`: whether each aggregate skips the rows with no cell, or never looks at the grid."""
    if frame.node["sample"] or any(is_special(join) or join["join_type"] not in _ONE_SIDED for join in frame.joins):
        return False
    for call in aggregate_calls(frame):
        lowered = [frame.lower(child) for child in tree.children(call)]
        if None in lowered:
            return False
        if source_columns(lowered):
            first = next(iter(tree.arguments_of(call)), None)
            if first is None or first["class"] != "COLUMN_REF" or frame.label_dims(frame.lower(first)) is not None:
                return False
    return True


class Fold:
    def __init__(self, frame: Frame, per_cell: bool) -> None:
        assert frame.scan.selection is not None
        self.frame, self.per_cell, self.selection = frame, per_cell, frame.scan.selection
        self.keys = Keys(frame)
        self.grid: Grid = frame.table

    def apply(self) -> bool:
        """False when this way of folding would gain too little."""
        frame, node = self.frame, self.frame.node
        masks = self._sort_conditions()
        self._add_group_keys()
        calls = aggregate_calls(frame)
        lowered = [frame.lower(child) for call in calls for child in tree.children(call)]
        drops_cells = bool(masks or self.selection.comparisons) or not self.grid.complete
        reads = drops_cells or any(frame.label_dims([e]) is None for e in lowered)
        whole_dims = {dim for dim in self.grid.dims if not drops_cells and not self.keys.divide(dim)}
        aggregates = Aggregates(frame, self.keys, self.per_cell, labels_only=not reads)
        replacements = aggregates.rewrite_all(calls, whole_dims)
        if self.grid.is_tiny:
            self.keys.apart.update(self.keys.expressions)
        classes = {dim: self.keys.classes(dim) for dim in self.grid.dims}
        groups = math.prod(len(along.representatives) for along in classes.values())
        if reads and self.selection.count > SMALL_GRID and groups * LEAST_GAIN > self.selection.count:
            return False

        filters = [c.lowered for c in frame.conditions if c.in_view and c.lowered and not c.applied and c not in masks]
        mentioned = frame.mentioned()
        shown = {name: item for name, item in mentioned.items() if self._is_carried(item)}
        labels = sorted(source_columns([*shown.values(), *filters]))
        if reads:
            mask = tree.all_of([condition.lowered for condition in masks if condition.lowered])
            reduction = aggregates.measures.reduction(classes, labels, mask)
            scan = replace(frame.scan, reduction=reduction, verdict=f"folded to {groups:,} partial rows or so")
            states = [tree.column(name) for name in reduction.schema(self.grid).names if name not in labels]
        else:
            scan = Scan(self._class_grid(classes, labels, aggregates), verdict="folded: only coordinates are read")
            states = [tree.column(field.name) for field in scan.table.columns if field.name not in labels]
            sizes = " * ".join(f"{SIZE}{number}" for number in range(len(self.grid.dims))) or "1::BIGINT"
            states.append(tree.named(tree.expression(sizes), CELLS))

        # Nothing is changed until here, so a query that cannot be folded is left whole.
        self._replace_calls(calls, replacements)
        dropped = {id(condition.original) for condition in masks}
        node["where_clause"] = tree.all_of([c for c in tree.conjuncts(node["where_clause"]) if id(c) not in dropped])
        for join in frame.joins:
            if remaining := tree.conjuncts(join.get("condition")):
                gone = dropped | {id(c.original) for c in frame.conditions if c.applied}
                join["condition"] = tree.all_of([c for c in remaining if id(c) not in gone]) or tree.expression("true")
        # A column that is not carried stays as NULL, so that every name still binds to the same thing.
        items = [
            item if name in shown else tree.named(tree.expression("NULL"), item["alias"])
            for name, item in mentioned.items()
        ]
        partials = Binding(scan, SOURCE, frame.view.binding.label)
        inner = tree.select([*items, *states], partials, tree.all_of(filters))
        frame.leaf.holder[frame.leaf.slot] = tree.subquery(inner, frame.view.alias)
        return True

    def _is_carried(self, output: Node) -> bool:
        return self.frame.label_dims(output) is not None and self.frame.is_transparent(output)

    def _sort_conditions(self) -> list[Condition]:
        """Add keys for the conditions that partial rows will face, and return those to test on each chunk."""
        masks = []
        for condition in self.frame.conditions:
            lowered = condition.lowered
            if condition.applied or lowered is None:
                continue
            dims = self.frame.label_dims(lowered)
            on_chunks = dims is None or (self.per_cell and len(dims) > 1)
            if condition.matches is not None:
                self.keys.fingerprints[condition.matches[0]].append(condition.matches[1])
            elif on_chunks and condition.required and not condition.others:
                masks.append(condition)
            else:
                self.keys.add(lowered, "a join condition")
        return masks

    def _add_group_keys(self) -> None:
        frame, node = self.frame, self.frame.node
        if not _is_grouped(frame):
            sorting = [modifier for modifier in node["modifiers"] if modifier["type"] != "LIMIT_MODIFIER"]
            keys = node["select_list"] + [key for key in tree.children(sorting) if key["class"] != "STAR"]
        else:
            keys = group_keys(node, frame.context.definitions, frame.is_column)
        for key in keys:
            if (lowered := frame.lower(key)) is None:
                raise Unfoldable("a grouping key is volatile, or too intricate to follow")
            self.keys.add(lowered, "a grouping key")

    def _replace_calls(self, calls: list[Node], replacements: list[Node]) -> None:
        changed = set(map(id, calls))
        for item in self.frame.node["select_list"]:
            if not item.get("alias") and any(id(part) in changed for part in tree.parts(item)):
                item["alias"] = tree.expression_sql(item)
        for call, replacement in zip(calls, replacements, strict=True):
            tree.overwrite(call, replacement)

    def _class_grid(self, classes: dict[str, Classes], labels: list[str], aggregates: Aggregates) -> Grid:
        """A grid with one cell per combination of classes, for a query that reads no variable."""
        fields: list[Field] = []
        for number, (dim, along) in enumerate(classes.items()):
            positions = self.selection.positions[dim]
            count = len(along.representatives)
            sizes = np.full(count, len(positions)) if along.of_position is None else np.bincount(along.of(positions))
            array = MemoryArray(sizes.astype(np.int64))
            fields.append(Field(name=f"{SIZE}{number}", type=pa.int64(), dims=(dim,), array=array, role="coordinate"))
            if wanted := list(aggregates.per_class[dim].values()):
                found = self._per_class(dim, along, [aggregate for _, aggregate in wanted])
                fields += [
                    Field.labels(name, dim, c.combine_chunks()) for (name, _), c in zip(wanted, found, strict=True)
                ]
        for name in labels:
            field = loaded(self.grid.by_name[fold_case(name)])
            cells = [compact(classes[dim].representatives) for dim in field.dims]
            values = read_positions(field.array, cells, Shared(), Piece())
            fields.append(replace(field, array=MemoryArray(values), hidden=False))
        return Grid(self.grid.label, {dim: len(along.representatives) for dim, along in classes.items()}, fields)

    def _per_class(self, dim: str, classes: Classes, aggregates: list[Node]) -> Any:
        positions, context = self.selection.positions[dim], self.frame.context
        rows = coordinates(self.grid, Selection({dim: positions}), [dim], sorted(source_columns(aggregates)))
        source = self.frame.as_source(rows.append_column(CLASS, pa.array(classes.of(as_array(positions)))))
        probe = tree.query(f"SELECT 1 FROM source GROUP BY {CLASS} ORDER BY {CLASS} ASC", source=source)
        found = context.attempt(context.prober.arrow, {**probe, "select_list": aggregates})
        if found is None:
            raise Unfoldable(f"an aggregate of {dim} cannot be evaluated for all its values")
        # A connection can be set to give views, from which Arrow cannot take rows.
        return [column.cast(_WITHOUT_VIEWS.get(column.type, column.type)) for column in found.columns]
