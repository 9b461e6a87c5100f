"""One SELECT seen from one of its sources: which conditions bear on it, and what their names mean."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from sciduck_nb.plan.view import SOURCE, Opaque, View, source_columns, substitute, view_of
from sciduck_nb.sql import tree
from sciduck_nb.sql.definitions import Definitions
from sciduck_nb.sql.render import Ctes, Prober, frame_ref, typed
from sciduck_nb.sql.scope import join_nodes, leaf_slots
from sciduck_nb.sql.tree import Node, Ref
from sciduck_nb.tables import fold_case

#: The qualifier of another table's columns in a lowered expression, followed by its number.
OTHER = "sciduck_other_"
UNKNOWN = "sciduck_unknown"


@dataclass
class Context:
    prober: Prober
    definitions: Definitions
    ctes: Ctes
    #: True for `explain`, which should not wait for work that only makes the query faster.
    only_describes: bool = False

    def attempt(self, method: Any, node: Node) -> Any:
        """A probe's answer, or None if it fails. The query itself then decides whether that is an error."""
        try:
            return method(node, self.ctes)
        except duckdb.Error as error:
            monitor = self.prober.monitor
            if monitor.cancelled or monitor.error or isinstance(error, duckdb.InterruptException):
                raise
            try:
                self.prober.engine.rows("SELECT 1")
            except duckdb.Error:
                raise error from None  # It aborted the user's transaction, so it cannot be hidden.
            return None

    def stands_alone(self, subquery: Node) -> bool:
        holder = subquery["subquery"]
        if "alone" not in holder:
            holder["alone"] = self.prober.bind(holder["node"], self.ctes) is not None
        return holder["alone"]

    def run_once(self, lowered: Node) -> None:
        """Replace each subquery by its rows, so that a probe and the query do not both compute it."""
        for part in tree.parts(lowered):
            if part["class"] == "SUBQUERY" and not part["subquery"].get("kept") and part["subquery_type"] != "EXISTS":
                inner = tree.subquery(part["subquery"]["node"], "sciduck_inner")
                sql = "SELECT DISTINCT * FROM source" if part["subquery_type"] == "ANY" else "FROM source LIMIT 2"
                if kept := self.attempt(self.prober.keep, tree.query(sql, source=inner)):
                    part["subquery"].update(node=tree.star(kept.ref("sciduck_kept")), kept=True)


@dataclass(eq=False)
class Leaf:
    """One table reference of the FROM clause."""

    holder: Node
    slot: str
    number: int
    view: View | None
    context: Context
    #: The rows that joins are probed against, once asked for.
    probed: dict[Any, Any] = field(default_factory=dict)

    @property
    def ref(self) -> Ref:
        return self.holder[self.slot]

    @property
    def alias(self) -> str:
        """The name for a table that is put in its place."""
        return tree.alias_of(self.ref) or f"unnamed_{self.number}"

    @cached_property
    def types(self) -> dict[str, Any] | None:
        """None for a lateral reference, which does not stand alone."""
        return self.context.prober.columns(self.ref, self.context.ctes)

    def has(self, name: str) -> bool:
        return name in (self.view.outputs if self.view else self.types or ())


@dataclass(eq=False)
class Condition:
    #: None for one that USING implies or that a view holds.
    original: Node | None
    #: None when its use of columns cannot be seen.
    lowered: Node | None
    #: Whether a source row that never passes it has no effect on the result.
    required: bool
    #: The numbers of the other tables whose rows may be padded with NULL where it is tested.
    padded: frozenset[int] = frozenset()
    in_view: bool = False
    #: Set once the scan applies it exactly.
    applied: bool = False
    #: For a join condition on one dimension: that dimension, and a number per position that is equal where the
    #: same rows of the other table match.
    matches: tuple[str, Any] | None = None

    @cached_property
    def others(self) -> set[str]:
        return others_in(self.lowered)


def others_in(lowered: Any) -> set[str]:
    return {part["column_names"][0] for part in tree.parts([lowered]) if "column_names" in part} - {SOURCE}


class Frame:
    def __init__(self, node: Node, leaves: list[Leaf], leaf: Leaf, context: Context) -> None:
        assert leaf.view is not None
        self.node, self.leaves, self.leaf, self.view, self.context = node, leaves, leaf, leaf.view, context
        self.scan = leaf.view.binding.scan
        self.table: Any = self.scan.table
        self.joins = list(join_nodes(node["from_table"]))
        self._aliases = {fold_case(item["alias"]): item for item in node["select_list"] if item.get("alias")}
        #: Whether every row that reaches WHERE holds a row of this source, never NULL padding or a sample.
        self.is_preserved = True
        self.conditions = list(self._conditions())

    @classmethod
    def over(cls, ref: Ref, context: Context) -> Frame:
        """Of a query that selects all of one source, or of a view of one."""
        node = tree.star(ref)
        leaf = Leaf(node, "from_table", 0, view_of(ref, context.definitions), context)
        return cls(node, [leaf], leaf, context)

    def lower(self, expression: Node) -> Node | None:
        """The expression over the source's own columns and other tables', or None if it is not row-wise."""
        try:
            lowered = substitute(expression, self._meaning)
        except (Opaque, RecursionError):
            return None
        return lowered if self.is_transparent(lowered) else None

    def is_transparent(self, lowered: Node) -> bool:
        subqueries = [part for part in tree.parts(lowered) if part["class"] == "SUBQUERY"]
        if subqueries and self.context.definitions.is_volatile(list(self.context.ctes)):
            return False
        return self.context.definitions.is_row_wise(lowered) and all(map(self.context.stands_alone, subqueries))

    def is_column(self, expression: Node) -> bool:
        return any(leaf.has(fold_case(expression["column_names"][0])) for leaf in self.leaves)

    def _meaning(self, names: list[str]) -> Node:
        first = fold_case(names[0])
        others = [leaf for leaf in self.leaves if leaf is not self.leaf]
        for leaf in others:
            if len(names) > 1 and first == fold_case(tree.alias_of(leaf.ref)) and leaf.has(fold_case(names[1])):
                return tree.column(f"{OTHER}{leaf.number}", *names[1:])
        own = self.view.member(names)
        owners = [leaf for leaf in others if leaf.has(first)]
        if own is not None:
            # A USING column takes the type of the side it is read from.
            earlier = [leaf for leaf in owners if leaf.number < self.leaf.number]
            if earlier and str((earlier[0].types or {}).get(first)) != str((self.leaf.types or {}).get(first)):
                if any(join["join_type"] not in ("INNER", "LEFT") for join in self.joins):
                    raise Opaque
                return tree.column(f"{OTHER}{earlier[0].number}", *names)
            return own
        if len(owners) == 1:
            return tree.column(f"{OTHER}{owners[0].number}", *names)
        if not owners and len(names) == 1 and first in self._aliases:
            if any(leaf.view is None and leaf.types is None for leaf in others):
                raise Opaque
            return substitute(self._aliases[first], self._meaning)
        return tree.column(UNKNOWN, *names)

    def _conditions(self) -> Iterator[Condition]:
        for lowered in self.view.filters:
            yield Condition(None, lowered if self.is_transparent(lowered) else None, True, in_view=True)
        for join in self.joins:
            side = next((side for side in ("left", "right") if self.leaf in self._under(join, side)), None)
            required = False
            if side is not None and self.is_preserved:
                required, self.is_preserved = _effect(join, side)
            padded = self._padded(join["left"]) | self._padded(join["right"])
            for original in tree.conjuncts(join.get("condition")):
                yield Condition(original, self.lower(original), required, padded)
            for implied in self._using(join, side) if side else ():
                yield Condition(None, implied, required, padded)
        self.is_preserved &= not self.node["sample"]
        padded = self._padded(self.node["from_table"])
        for original in tree.conjuncts(self.node["where_clause"]):
            yield Condition(original, self.lower(original), self.is_preserved, padded)

    def _using(self, join: Node, side: str) -> Iterator[Node | None]:
        across = self._under(join, "right" if side == "left" else "left")
        names = list(self.view.outputs) if join["ref_type"] == "NATURAL" else join.get("using_columns", ())
        for name in map(fold_case, names):
            owners = [leaf for leaf in across if leaf.has(name)]
            if name in self.view.outputs and owners:
                sharing = [leaf for leaf in self._under(join, side) if leaf.has(name)]
                plain = all(other["join_type"] == "INNER" for other in self.joins if other is not join)
                if len(owners) + len(sharing) > 2 and not plain:
                    yield None
                else:
                    theirs = tree.column(f"{OTHER}{owners[0].number}", name)
                    yield tree.expression("ours = theirs", ours=self.view.outputs[name], theirs=theirs)

    def _under(self, holder: Node, slot: str) -> list[Leaf]:
        places = {(id(inner), key) for inner, key in leaf_slots(holder, slot)}
        return [leaf for leaf in self.leaves if (id(leaf.holder), leaf.slot) in places]

    def _padded(self, ref: Ref) -> frozenset[int]:
        sides = {"LEFT": ["right"], "RIGHT": ["left"], "INNER": [], "SEMI": [], "ANTI": []}
        return frozenset(
            leaf.number
            for join in join_nodes(ref)
            for side in (["left", "right"] if is_special(join) else sides.get(join["join_type"], ["left", "right"]))
            for leaf in self._under(join, side)
        )

    def fields(self, lowered: Any) -> list[Any]:
        return [self.table.by_name[fold_case(name)] for name in sorted(source_columns(lowered))]

    def label_dims(self, lowered: Any) -> list[str] | None:
        """The dimensions that an expression varies along, or None if it uses a variable."""
        fields = self.fields(lowered)
        if not all(field.is_label for field in fields):
            return None
        return [dim for dim in self.table.dims if any(dim in field.dims for field in fields)]

    def as_source(self, rows: pa.Table) -> Node:
        """Arrow values of the source's columns as a table that lowered expressions can run on."""
        columns = [(name, self.table.by_name.get(fold_case(name))) for name in rows.column_names]
        items = [typed(column) if column else tree.column(name) for name, column in columns]
        return tree.subquery(tree.select(items, frame_ref(rows)), SOURCE)

    def mentioned(self) -> dict[str, Node]:
        """The view's columns that this SELECT may use."""
        references = {key: value for key, value in self.node.items() if key not in ("cte_map", "from_table")}
        beside = [leaf.ref for leaf in self.leaves if leaf is not self.leaf and leaf.view is None]
        clauses = [references, beside, [join.get("condition") for join in self.joins]]
        names = {fold_case(name) for join in self.joins for name in join.get("using_columns", ())}
        for part in tree.walk(clauses):
            names.update(map(fold_case, part.get("column_names", ())))
            names.update(fold_case(part.get(key) or "") for key in ("schema", "catalog"))
        whole_row = any(
            list(map(fold_case, p.get("column_names", ()))) == [fold_case(self.view.alias)] for p in tree.walk(clauses)
        )
        natural = any(join["ref_type"] == "NATURAL" for join in self.joins)
        starred = any(
            part["class"] in ("STAR", "POSITIONAL_REFERENCE") for part in tree.parts(self.node["select_list"])
        )
        if starred or (whole_row and fold_case(self.view.alias) not in self.view.outputs):
            return self.view.outputs
        if natural:
            others = [leaf for leaf in self.leaves if leaf is not self.leaf]
            names.update(name for name in self.view.outputs if any(leaf.has(name) for leaf in others))
        return {name: output for name, output in self.view.outputs.items() if name in names}


def is_special(join: Node) -> bool:
    return join["ref_type"] not in ("REGULAR", "CROSS", "NATURAL") or bool(join.get("sample"))


def _effect(join: Node, side: str) -> tuple[bool, bool]:
    """Whether rows of one side matter only if they meet the condition, and whether they pass through unpadded."""
    if is_special(join):
        return False, join["ref_type"] == "ASOF" and side == "left" and join["join_type"] in ("INNER", "LEFT")
    kind = join["join_type"]
    if kind == "INNER" or (kind, side) == ("SEMI", "left"):
        return True, True
    if (kind, side) in (("LEFT", "left"), ("RIGHT", "right"), ("ANTI", "left")):
        return False, True
    return kind in ("LEFT", "RIGHT", "SEMI", "ANTI"), False
