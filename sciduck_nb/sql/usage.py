"""The column names a SELECT uses, which decide what a bare name means and which hidden columns appear."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sciduck_nb.errors import SqlError
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import Relation, Scope, join_nodes, leaf_slots
from sciduck_nb.sql.tree import Binding, Node
from sciduck_nb.tables import fold_case


class Usage:
    def __init__(self, node: Node, extra: Iterable[str] = ()) -> None:
        #: Names by the qualifier before them; "" holds the unqualified ones.
        self.names: dict[str, set[str]] = defaultdict(set, {"": set(extra)})
        #: Unqualified names in nested queries, which may or may not refer to this one's tables.
        self.nested: set[str] = set()
        self.joined_on: set[str] = set()
        self.stars: list[Node] = []
        self.only_extra = bool(self.names[""])
        aliases = {fold_case(item["alias"]) for item in node["select_list"] if item.get("alias")}
        self.aliases = aliases
        #: Whether it may use columns without naming them.
        self.implicit = any(
            part.get("class") in ("STAR", "POSITIONAL_REFERENCE") or part.get("ref_type") == "NATURAL"
            for part in tree.walk([value for key, value in node.items() if key != "cte_map"])
        )

        clauses: list[Any] = [node["select_list"], [node["where_clause"]], node["group_expressions"]]
        for join in join_nodes(node["from_table"]):
            clauses.append([join.get("condition")])
            self.joined_on |= set(map(fold_case, join.get("using_columns", ())))
        self.names[""] |= self.joined_on
        self._add(clauses, ignore=set())
        self._add([[node["having"], node["qualify"]], node["modifiers"]], ignore=aliases)
        self.stars = [part for part in tree.parts(node["select_list"]) if part["class"] == "STAR"]
        self.selected = {
            fold_case(part["column_names"][-1]) for part in tree.parts(node["select_list"]) if "column_names" in part
        }
        for holder, slot in leaf_slots(node, "from_table"):
            self._add_nested(holder[slot])

    def _add(self, clauses: Any, ignore: set[str]) -> None:
        for part in tree.parts(clauses):
            if part["class"] == "COLUMN_REF":
                first, *rest = map(fold_case, part["column_names"])
                if rest or first not in ignore:
                    self.names[""].add(first)
                if rest:
                    self.names[first].add(rest[0])
            elif part["class"] == "SUBQUERY":
                self._add_nested(part["subquery"])
            elif part["class"] == "FUNCTION" and part.get("schema"):
                # x.round(1) and t.x.round(1) are method calls on a column.
                self.names[fold_case(part.get("catalog", ""))].add(fold_case(part["schema"]))

    def _add_nested(self, nested: Any) -> None:
        inner = list(tree.walk(nested))
        own = {fold_case(tree.alias_of(part)) for part in inner if "column_name_alias" in part and part is not nested}
        for part in inner:
            if part.get("class") == "COLUMN_REF":
                first, *rest = map(fold_case, part["column_names"])
                if not rest:
                    self.nested.add(first)
                elif first not in own:
                    self.names[first].add(rest[0])

    def of(self, alias: str) -> set[str]:
        return self.names[""] | self.names[fold_case(alias)]

    def only(self, alias: str) -> set[str] | None:
        """All the columns of a table that can be used, or None if that may be any."""
        names = self.of(alias) | self.nested
        return None if self.implicit or fold_case(alias) in names else names

    def has_star(self, alias: str) -> bool:
        return not self.only_extra and any(
            fold_case(star["relation_name"]) in ("", fold_case(alias)) for star in self.stars
        )


def expose_hidden(scope: Scope, usage: Usage) -> None:
    """Show each hidden column that is named, unless something else in scope has the name."""
    sources = [relation for relation in scope.relations if isinstance(relation.ref, Binding)]
    taken: dict[int, set[str]] = {}

    def visible_in(relation: Relation) -> set[str]:
        if id(relation) not in taken:
            ref = relation.ref
            if isinstance(ref, Binding) and ref.table.columns:
                taken[id(relation)] = {name for name, column in ref.table.by_name.items() if not column.hidden}
            else:
                taken[id(relation)] = set(scope.prober.columns(ref, scope.ctes) or ())
        return taken[id(relation)]

    for relation in sources:
        binding: Any = relation.ref
        table = binding.table
        hidden = {name for name, column in table.by_name.items() if column.hidden} | set(table.ambiguous)
        others = [other for other in scope.relations if other is not relation]
        for name in hidden & (usage.of(relation.alias) | usage.nested):
            if name not in usage.names[relation.alias] | usage.joined_on:
                is_alias = name in usage.aliases and name not in usage.selected
                if is_alias or any(name in visible_in(other) for other in others):
                    continue
                if name not in usage.names[""] and name in table.ambiguous:
                    continue
            if name in table.ambiguous:
                raise SqlError(table.ambiguous[name])
            binding.exposed.add(name)
    if not usage.only_extra:
        for relation in sources:
            _keep_out_of_stars(scope, usage, relation)


def _keep_out_of_stars(scope: Scope, usage: Usage, relation: Relation) -> None:
    binding: Any = relation.ref
    for star in usage.stars:
        if fold_case(star["relation_name"]) not in ("", relation.alias):
            continue
        mentioned = [*star["exclude_list"], *(entry["key"] for entry in star["replace_list"])]
        for name in sorted(binding.exposed - set(map(fold_case, mentioned))):
            if name in usage.joined_on and not star["relation_name"]:
                continue
            entry = {"catalog": "", "schema": "", "table": binding.alias, "column": name}
            if star.get("expr") is None:
                star.setdefault("qualified_exclude_list", []).append(entry)
            elif star["expr"].get("literal", {}).get("kind") == "STRING":
                # COLUMNS('regex') takes no EXCLUDE, but a lambda can say the same.
                matches = "COLUMNS(lambda c: regexp_matches(c, pattern) AND NOT list_contains(hidden, lower(c)))"
                hidden = tree.call("list_value", *map(tree.text, sorted(binding.exposed)))
                star["expr"] = tree.expression(matches, pattern=star["expr"], hidden=hidden)["expr"]
    if binding.exposed and relation.alias not in relation.outputs:
        visible = [column.name for column in binding.table.columns if not column.hidden]
        for part in list(tree.parts(scope.node["select_list"])):
            if list(map(fold_case, part.get("column_names", ()))) == [relation.alias]:
                members = [{"name": n, "expression": tree.named(tree.column(binding.alias, n), n)} for n in visible]
                tree.overwrite(part, {**tree.call("struct_pack"), "arguments": members})
