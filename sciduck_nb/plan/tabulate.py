"""Takes a function of a column from the scan itself, when the column's values are of only a few kinds.

DuckDB still evaluates the function, on examples of each kind. The scan then looks each row's answer up.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from sciduck_nb.plan.frame import Context, Frame, Leaf
from sciduck_nb.plan.nested import paths_used
from sciduck_nb.plan.view import plain_column, view_of
from sciduck_nb.sql import tree
from sciduck_nb.sql.render import frame_ref
from sciduck_nb.sql.tree import Binding, Node
from sciduck_nb.tables import Grid, Records, fold_case

#: Below this, evaluating the examples takes longer than it saves.
FEWEST_ROWS = 200_000
_answers: dict[Hashable, pa.Array] = {}


@runtime_checkable
class Tabulating(Protocol):
    def tabulated(
        self, name: str, function: str, column: str, evaluate: Callable[[pa.Array], pa.Array | None]
    ) -> Records | None:
        """The table with a hidden column of this name that holds `function(column)`, if it can give one."""


def tabulate(frame: Frame) -> None:
    if frame.scan.table.row_count < FEWEST_ROWS or not isinstance(frame.table, Tabulating) or paths_used(frame) is None:
        return
    # The SELECT that names the source itself, with the tables beside it there.
    node, others = frame.node, [leaf for leaf in frame.leaves if leaf is not frame.leaf]
    ref: Any = frame.leaf.ref
    while not isinstance(ref, Binding):
        node, others = ref["subquery"]["node"], []
        ref = node["from_table"]
    if any(leaf.types is None or (leaf.view and isinstance(leaf.view.binding.table, Grid)) for leaf in others):
        return
    for (function, column), calls in _uses(node, ref, others, frame.context).items():
        table: Any = ref.table
        name = f"sciduck_tabulated_{len(ref.exposed)}"
        if extended := table.tabulated(name, function, column, partial(_evaluate, frame.context, function)):
            frame.scan.table = extended
            ref.exposed.add(name)
            _replace(node, calls, tree.column(ref.alias, name))


def _uses(node: Node, ref: Binding, others: list[Leaf], context: Context) -> dict[tuple[str, str], list[Node]]:
    """The calls that may be replaced, by function and column."""
    view, parts, definitions = view_of(ref, context.definitions), list(tree.parts(node)), context.definitions
    if view is None or any(part["class"] in ("STAR", "LAMBDA") for part in parts):
        return {}
    aliases = {fold_case(item.get("alias", "")) for item in node["select_list"]}
    found = []
    for part in parts:
        arguments = tree.arguments_of(part) if part["class"] == "FUNCTION" and not part.get("schema") else []
        names = [*map(fold_case, arguments[0].get("column_names", ()))] if len(arguments) == 1 else []
        if not names or names[0] in aliases or any(leaf.has(names[0]) for leaf in others):
            continue
        if (column := plain_column(view.member(names) or {})) and definitions.is_row_wise(part):
            found.append((part, arguments[0], column))
    # If a column is grouped, a function of it is too, but a new column would not be.
    is_grouped = node["group_expressions"] or node["aggregate_handling"] == "FORCE_AGGREGATES"
    ungrouped = [node["where_clause"], *filter(definitions.is_aggregate, parts)] if is_grouped else node
    per_row, taken = set(map(id, tree.parts(ungrouped))), {id(argument) for _, argument, _ in found}
    taken |= per_row
    bare = {fold_case(part["column_names"][-1]) for part in parts if "column_names" in part and id(part) not in taken}
    uses: dict[tuple[str, str], list[Node]] = {}
    for call, argument, column in found:
        if id(call) in per_row or fold_case(argument["column_names"][-1]) not in bare:
            uses.setdefault((fold_case(call["function_name"]), column), []).append(call)
    return uses


def _evaluate(context: Context, function: str, examples: pa.Array) -> pa.Array | None:
    """A macro's answers depend only on its definition, so they are remembered by that."""
    definitions = context.definitions
    key = (
        function,
        examples.type,
        frozenset((name, definitions.function(name)) for name in definitions.reached({function})),
    )
    if key not in _answers:
        probe = tree.select([tree.call(function, tree.column("example"))], frame_ref(pa.table({"example": examples})))
        if (rows := context.attempt(context.prober.arrow, probe)) is None:
            return None
        _answers[key] = rows.column(0).combine_chunks()
    return _answers[key]


def _replace(node: Node, calls: list[Node], column: Node) -> None:
    replaced = set(map(id, calls))
    for item in node["select_list"]:
        if not item.get("alias") and not replaced.isdisjoint(map(id, tree.parts(item))):
            item["alias"] = tree.expression_sql(item)
    for call in calls:
        tree.overwrite(call, tree.clone(column))
