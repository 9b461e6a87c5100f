"""A source as a SELECT sees it, through any subqueries that only select, rename or filter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sciduck_nb.sql import tree
from sciduck_nb.sql.definitions import Definitions
from sciduck_nb.sql.tree import Binding, Node, Ref
from sciduck_nb.tables import Grid, Records, fold_case

#: The qualifier of a source's own columns in a lowered expression.
SOURCE = "sciduck_source"


class Opaque(Exception):
    """An expression's use of columns cannot be seen."""


@dataclass
class View:
    binding: Binding
    alias: str
    #: Each column it shows, by folded name, as a named expression over the source.
    outputs: dict[str, Node]
    filters: list[Node]

    def member(self, names: list[str]) -> Node | None:
        """What a column reference means if it is one of ours."""
        folded = list(map(fold_case, names))
        qualified = len(names) > 1 and folded[0] == fold_case(self.alias) and folded[1] in self.outputs
        first, *fields = names[1:] if qualified else names
        if fold_case(first) not in self.outputs:
            if folded == [fold_case(self.alias)]:
                raise Opaque
            return None
        found = tree.named(self.outputs[fold_case(first)], "")
        for name in fields:
            found = tree.call("struct_extract", found, tree.text(name))
        return found


def substitute(expression: Any, meaning: Callable[[list[str]], Node]) -> Any:
    """A copy with each column reference replaced. Nested queries are shared with the original, not copied."""
    if isinstance(expression, list):
        return [substitute(item, meaning) for item in expression]
    if not isinstance(expression, dict):
        return expression
    kind = expression.get("class")
    if kind == "COLUMN_REF":
        return tree.named(meaning(expression["column_names"]), expression.get("alias", ""))
    is_method = kind == "FUNCTION" and expression.get("schema") not in (None, "", "main")
    if is_method or kind in ("LAMBDA", "STAR", "POSITIONAL_REFERENCE"):
        raise Opaque
    return {key: value if key == "subquery" else substitute(value, meaning) for key, value in expression.items()}


def source_columns(lowered: Any) -> set[str]:
    return {part["column_names"][1] for part in tree.parts(lowered) if part.get("column_names", [None])[0] == SOURCE}


def plain_column(lowered: Node) -> str | None:
    names = lowered.get("column_names", [None])
    return names[1] if names[0] == SOURCE else None


def is_simple(node: Node) -> bool:
    """Whether a query has no clause but SELECT, FROM and WHERE."""
    if node["type"] != "SELECT_NODE" or node["cte_map"]["map"] or node["aggregate_handling"] != "STANDARD_HANDLING":
        return False
    return not any(node[key] for key in ("modifiers", "group_expressions", "group_sets", "having", "sample", "qualify"))


def view_of(ref: Ref, definitions: Definitions) -> View | None:
    if isinstance(ref, Binding):
        if ref.sample or not isinstance(ref.table, Grid | Records) or ref.scan.reduction or ref.table.runs_once:
            return None
        shown = [tree.named(tree.column(SOURCE, column.name), column.name) for column in ref.columns]
        return _named(ref, ref.alias, shown, ref.column_aliases, [])
    if ref["type"] != "SUBQUERY" or ref.get("sample"):
        return None
    node = ref["subquery"]["node"]
    inner = view_of(node["from_table"], definitions) if is_simple(node) else None
    if inner is None:
        return None

    items: list[Node] = []

    def meaning(names: list[str]) -> Node:
        if (found := inner.member(names)) is not None:
            return found
        aliased = [item for item in items if [fold_case(item["alias"])] == list(map(fold_case, names))]
        if len(aliased) != 1:
            raise Opaque
        return aliased[0]

    try:
        for item in node["select_list"]:
            items += _expand(item, inner, meaning)
        filters = substitute(tree.conjuncts(node["where_clause"]), meaning)
    except Opaque:
        return None
    computed = [item for item in items if item["class"] != "COLUMN_REF"]
    if not all(map(definitions.is_row_wise, computed + filters)):
        return None
    return _named(inner.binding, ref["alias"], items, ref["column_name_alias"], inner.filters + filters)


def _named(binding: Binding, alias: str, items: list[Node], renames: list[str], filters: list[Node]) -> View | None:
    items = [*map(tree.named, items, renames), *items[len(renames) :]]
    outputs = {fold_case(item["alias"]) or f"#{number}": item for number, item in enumerate(items)}
    return View(binding, alias, outputs, filters) if len(outputs) == len(items) else None


def _expand(item: Node, inner: View, meaning: Callable[[list[str]], Node]) -> list[Node]:
    if item["class"] != "STAR":
        return [tree.named(substitute(item, meaning), tree.output_name(item))]
    if item["columns"] or item.get("expr") or fold_case(item["relation_name"]) not in ("", fold_case(inner.alias)):
        raise Opaque
    excluded = [*item["exclude_list"], *(entry["column"] for entry in item["qualified_exclude_list"])]
    replaced = {fold_case(entry["key"]): substitute(entry["value"], meaning) for entry in item["replace_list"]}
    renamed = {fold_case(entry["key"]["column"]): entry["value"] for entry in item["rename_list"]}
    return [
        tree.named(replaced.get(name, output), renamed.get(name) or output["alias"])
        for name, output in inner.outputs.items()
        if name not in map(fold_case, excluded)
    ]


def inline_simple_ctes(node: Node, definitions: Definitions) -> None:
    """Give each use of a simple CTE its own copy, so that each is pruned and folded for its own needs."""
    entries = node["cte_map"]["map"]
    for entry in list(entries):
        name, value = fold_case(entry["key"]), entry["value"]
        body = value["query_node"]
        if value.get("materialized") == "CTE_MATERIALIZE_ALWAYS" or table_uses(body):
            continue
        if view_of(tree.subquery(body, name), definitions) is None:
            continue
        place = next(i for i, other in enumerate(entries) if other is entry)
        later = [entries[place + 1 :], {key: part for key, part in node.items() if key != "cte_map"}]
        if any("query_node" in _value(part) and fold_case(part["key"]) == name for part in tree.walk(later)):
            continue
        for use in table_uses(later):
            if fold_case(use["table_name"]) == name and not use.get("schema_name"):
                aliases = [*use["column_name_alias"], *value["aliases"][len(use["column_name_alias"]) :]]
                copy = tree.subquery(tree.clone(body), use["alias"] or use["table_name"], aliases, use["sample"])
                use.clear()
                use.update(copy)
        del entries[place]


def table_uses(holder: Any) -> list[Node]:
    return [part for part in tree.walk(holder) if part.get("type") == "BASE_TABLE"]


def _value(part: Node) -> Node:
    return part["value"] if isinstance(part.get("value"), dict) else {}
