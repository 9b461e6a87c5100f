"""Refuses a join of an AnnData's own tables that would pair the wrong rows."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow.compute as pc

from sciduck_nb.errors import SqlError
from sciduck_nb.formats.anndata.axes import AxisField
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import Origin, Scope, join_nodes
from sciduck_nb.tables import fold_case


def select(scope: Scope) -> None:
    if len(scope.relations) < 2 and scope.parent is None:
        return
    origins = (origin for relation in scope.relations for origin in relation.outputs.values())
    if not any(isinstance(origin.column, AxisField) for origin in origins):
        return
    pairs = [
        (first.column, second.column)
        for first, second in _equated(scope)
        if isinstance(first.column, AxisField) and isinstance(second.column, AxisField)
        if first.column.owner == second.column.owner
    ]
    by_position = {first.frame for first, second in pairs if first.is_position and second.is_position}
    for first, second in pairs:
        if first.is_position and second.is_position:
            _check_positions(first, second)
        elif not first.is_position and not second.is_position and first.frame not in by_position:
            _check_labels(first, second)


def _equated(scope: Scope) -> Iterator[tuple[Origin, Origin]]:
    """The pairs of columns, each from its own table, that the joins require to be equal."""
    conditions = tree.conjuncts(scope.node["where_clause"])
    for join in join_nodes(scope.node["from_table"]):
        conditions += tree.conjuncts(join.get("condition"))
        for left in scope.under(join, "left"):
            natural = [name for name in left.outputs if left.shows(name)] if join["ref_type"] == "NATURAL" else []
            for name in map(fold_case, join.get("using_columns") or natural):
                for right in scope.under(join, "right"):
                    if left.shows(name) and right.shows(name):
                        yield left.outputs[name], right.outputs[name]
    for condition in conditions:
        if condition["type"] in ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM"):
            first, second = scope.find(condition["left"]), scope.find(condition["right"])
            if first and second and first[0] is not second[0]:
                yield first[1], second[1]


def _check_labels(first: AxisField, second: AxisField) -> None:
    for field in [first] if first.frame == second.frame else [first, second]:
        counts = pc.value_counts(field.values())
        repeated = counts.filter(pc.greater(counts.field("counts"), 1))
        if len(repeated):
            label, count = repeated[0].as_py().values()
            names = first.positions_name, second.positions_name
            clause = f"USING ({names[0]})" if names[0] == names[1] else f"ON {names[0]} = {names[1]}"
            way_out = f"Join on positions instead, {clause}, or make" if first.frame == second.frame else "Make"
            raise SqlError(
                f"The labels of {field.frame} are not unique: {label!r} appears {count} times, so a join on "
                f"{field.name} would multiply rows. {way_out} the names unique in the AnnData."
            )


def _check_positions(first: AxisField, second: AxisField) -> None:
    if {first.frame, second.frame} == {"var", "raw/var"}:
        raise SqlError("raw numbers its own genes, so its positions are not those of var. Join on the labels, var.")
