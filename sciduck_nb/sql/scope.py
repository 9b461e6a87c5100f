"""What the names in a SELECT refer to, as far as sources are concerned."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from sciduck_nb.sql import tree
from sciduck_nb.sql.definitions import Definitions
from sciduck_nb.sql.render import Ctes, Prober
from sciduck_nb.sql.tree import Binding, Node, Ref
from sciduck_nb.tables import Column, Field, Table, fold_case

#: Their result has the type of their argument and is one of its values.
_PICKS = {"min", "max", "first", "last", "any_value", "arg_min", "arg_max", "min_by", "max_by", "mode", "lag", "lead"}
#: Their result is in the units of their argument.
_AVERAGES = {"avg", "mean", "median", "weighted_avg", "wavg", "quantile_cont", "quantile_disc", "quantile", "favg"}


@dataclass(frozen=True)
class Origin:
    """Where an output column comes from."""

    table: Table | None = None
    column: Column | None = None
    #: 'same' for the column itself, 'picked' for one of its values, 'averaged' for a value in its units.
    relation: str = "same"
    #: Whether it is a dimension or a grouping key, and so helps to identify a row.
    key: bool = False


Outputs = dict[str, Origin]


def outputs_of(table: Table) -> Outputs:
    return {
        name: Origin(table, column, key=isinstance(column, Field) and column.role == "dimension")
        for name, column in table.by_name.items()
    }


@dataclass
class Relation:
    """One table reference in a FROM clause."""

    holder: Any
    slot: Any
    #: The columns whose origin we know, by folded name.
    outputs: Outputs

    @property
    def ref(self) -> Ref:
        return self.holder[self.slot]

    @property
    def alias(self) -> str:
        return fold_case(tree.alias_of(self.ref))

    def shows(self, name: str, in_star: bool = False) -> bool:
        origin = self.outputs.get(name)
        if origin is None or not isinstance(self.ref, Binding) or not (origin.column and origin.column.hidden):
            return origin is not None
        return not in_star and name in self.ref.exposed


@dataclass
class Scope:
    node: Node
    prober: Prober
    definitions: Definitions
    ctes: Ctes
    parent: Scope | None
    relations: list[Relation] = field(default_factory=list)

    def find(self, expression: Node) -> tuple[Relation, Origin] | None:
        """The source column that a plain column reference means."""
        if expression["class"] != "COLUMN_REF":
            return None
        *prefix, name = map(fold_case, expression["column_names"])
        for relation in self.relations:
            if prefix in ([], [relation.alias]) and relation.shows(name):
                return relation, relation.outputs[name]
        shadowed = not prefix or any(prefix == [relation.alias] for relation in self.relations)
        return None if shadowed or self.parent is None else self.parent.find(expression)

    def under(self, join: Node, side: str) -> list[Relation]:
        """The relations on one side of a join."""
        places = {(id(holder), slot) for holder, slot in leaf_slots(join, side)}
        return [relation for relation in self.relations if (id(relation.holder), relation.slot) in places]

    def column(self, expression: Node) -> Column | None:
        """The source column whose values an expression takes, if it takes them unchanged."""
        origin = self.origin(expression)
        return origin.column if origin.relation != "averaged" else None

    def origin(self, expression: Node) -> Origin:
        if found := self.find(expression):
            return found[1]
        name, arguments = expression.get("function_name"), tree.arguments_of(expression)
        if name in _PICKS | _AVERAGES and arguments:
            inner = self.origin(arguments[0])
            averaged = name in _AVERAGES or inner.relation == "averaged"
            return replace(inner, relation="averaged" if averaged else "picked", key=False)
        return Origin()

    def type_of(self, expression: Node) -> Any:
        """DuckDB's type for an expression here, or None if that cannot be found."""
        types = self.prober.types([expression], self.node["from_table"], self.ctes)
        return types[0] if types else None

    def is_aggregating(self) -> bool:
        node = self.node
        clauses = [node["select_list"], [node["having"]], node["modifiers"]]
        return bool(node["group_expressions"]) or any(map(self.definitions.is_aggregate, tree.parts(clauses)))

    def group_keys(self) -> list[Node]:
        """The grouping expressions, with ordinals, aliases and GROUP BY ALL spelled out."""
        return group_keys(self.node, self.definitions, lambda expression: self.find(expression) is not None)

    def outputs(self) -> Outputs:
        grouped = self.is_aggregating()
        keys = {tree.signature(key) for key in self.group_keys()}
        key_origins = [found[1] for found in map(self.find, self.group_keys()) if found]
        outputs: Outputs = {}
        for item in self.node["select_list"]:
            if item["class"] == "STAR":
                for name, origin in self._star(item):
                    outputs.setdefault(name, origin)
            elif name := fold_case(tree.output_name(item)):
                origin = self.origin(item)
                if grouped:
                    is_key = tree.signature(item) in keys or any(origin is key for key in key_origins)
                    origin = replace(origin, key=is_key)
                outputs.setdefault(name, origin)
        return outputs

    def _star(self, star: Node) -> Iterator[tuple[str, Origin]]:
        changed = [*star["exclude_list"], *(entry["key"] for entry in star["replace_list"])]
        dropped = set(map(fold_case, changed))
        renamed = {fold_case(entry["key"]["column"]): fold_case(entry["value"]) for entry in star["rename_list"]}
        for relation in self.relations:
            if fold_case(star["relation_name"]) in ("", relation.alias):
                for name, origin in relation.outputs.items():
                    if name not in dropped and relation.shows(name, in_star=True):
                        yield renamed.get(name, name), origin


def group_keys(node: Node, definitions: Definitions, is_column: Any) -> list[Node]:
    items = node["select_list"]
    if node["aggregate_handling"] == "FORCE_AGGREGATES":
        return [
            item
            for item in items
            if not any(definitions.is_aggregate(part) or part["class"] == "WINDOW" for part in tree.parts(item))
        ]
    aliased = {fold_case(item["alias"]): item for item in items if item.get("alias")}
    keys = []
    for key in node["group_expressions"]:
        ordinal = tree.integer_of(key)
        if ordinal is not None and 0 < ordinal <= len(items):
            key = items[ordinal - 1]
        elif key["class"] == "COLUMN_REF" and len(key["column_names"]) == 1 and not is_column(key):
            key = aliased.get(fold_case(key["column_names"][0]), key)
        keys.append(key)
    return keys


def join_nodes(ref: Ref) -> Iterator[Node]:
    if isinstance(ref, dict) and ref["type"] == "JOIN":
        yield from join_nodes(ref["left"])
        yield from join_nodes(ref["right"])
        yield ref


def leaf_slots(holder: Node, slot: str) -> Iterator[tuple[Node, str]]:
    """Where each table reference of a join tree is held."""
    ref = holder[slot]
    if isinstance(ref, dict) and ref["type"] == "JOIN":
        yield from leaf_slots(ref, "left")
        yield from leaf_slots(ref, "right")
    else:
        yield holder, slot
