"""A query as DuckDB's own syntax tree, held as dicts."""

from __future__ import annotations

import functools
import json
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb

from sciduck_nb import engine
from sciduck_nb.errors import SqlError
from sciduck_nb.scan.streams import Scan
from sciduck_nb.tables import Column, Table, fold_case

Node = dict[str, Any]
DEEPEST_JSON = 180


@dataclass(eq=False)
class Param:
    """A bound value. It stands in the tree as a parameter's identifier, and is named when the tree is rendered."""

    value: Any


@dataclass(eq=False)
class Binding:
    """One reference to a source. It stands in the tree where the table reference was."""

    scan: Scan
    alias: str
    #: How the query wrote it.
    label: str = ""
    column_aliases: list[str] = field(default_factory=list)
    sample: Node | None = None
    #: The hidden columns that the query names, in folded case.
    exposed: set[str] = field(default_factory=set)
    #: The only columns that the query can use, in folded case, when that is plain to see.
    named: set[str] | None = None

    @property
    def table(self) -> Table:
        return self.scan.table

    @property
    def columns(self) -> list[Column]:
        hidden = [c for c in self.table.columns if c.hidden and fold_case(c.name) in self.exposed]
        return [column for column in self.table.columns if not column.hidden] + hidden


Ref = Node | Binding


def _tidy(node: Node) -> Node:
    node.pop("query_location", None)
    node.pop("query_location_length", None)
    # Up to three parts are repeated in the catalog, schema and name keys, which are easier to edit.
    if "qualified_name" in node and len(node["qualified_name"].get("path", ())) <= 3:
        del node["qualified_name"]
    return node


@functools.lru_cache(maxsize=512)
def _serialized(sql: str) -> str:
    return engine.helper().rows("SELECT json_serialize_sql($sql::VARCHAR)", {"sql": sql})[0][0]


def try_parse(sql: str) -> Node | None:
    """The tree of one query, or None for anything else."""
    parsed = json.loads(_serialized(sql), object_hook=_tidy)
    return parsed["statements"][0]["node"] if not parsed["error"] and len(parsed["statements"]) == 1 else None


def parse(sql: str) -> Node:
    node = try_parse(sql)
    if node is None:
        raise SqlError(json.loads(_serialized(sql)).get("error_message", "Expected one query."))
    return node


def to_sql(node: Node, render_object: Callable[[Any], Any] | None = None) -> str:
    text = json.dumps({"error": False, "statements": [{"node": node}]}, default=render_object)
    try:
        return engine.helper().rows("SELECT json_deserialize_sql($tree::JSON)", {"tree": text})[0][0]
    except duckdb.Error:
        # DuckDB writes trees more deeply nested than it reads, so the deep parts go separately.
        shallow, deep = json.loads(text)["statements"][0]["node"], dict[str, str]()
        _cut_deep(shallow, 0, deep)
        if not deep:
            raise
    sql = to_sql(shallow)
    for mark, part in deep.items():
        sql = sql.replace(mark, part)
    return sql


def _cut_deep(holder: Any, depth: int, deep: dict[str, str]) -> None:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        mark = f"sciduck_{uuid.uuid4().hex}" if depth > DEEPEST_JSON else ""
        if mark and isinstance(value, dict) and value.get("class") in ("FUNCTION", "CASE", "CAST", "CONJUNCTION"):
            holder[key], deep[mark] = named(column(mark), value.get("alias", "")), f"({expression_sql(value)})"
        elif mark and key == "subquery":
            value["node"], deep[f"SELECT {mark}"] = select([column(mark)]), to_sql(value["node"])
        elif isinstance(value, dict | list):
            _cut_deep(value, depth + 1, deep)


def _placeholder(item: Param | Binding) -> Any:
    return "1" if isinstance(item, Param) else {"type": "BASE_TABLE", "table_name": item.alias}


def expression_sql(expression: Node, render_object: Callable[[Any], Any] = _placeholder) -> str:
    return to_sql(select([named(expression, "")]), render_object).removeprefix("SELECT ")


def clone(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: value if isinstance(value, str) else clone(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [clone(item) for item in tree]
    if isinstance(tree, Binding):
        return replace(tree, scan=replace(tree.scan), exposed=set(tree.exposed))
    return tree


def walk(tree: Any) -> Iterator[Node]:
    """Every dict in the tree, nested queries included. Constants are not entered."""
    return (item for item in _everything(tree) if isinstance(item, dict))


def bindings(tree: Any) -> list[Binding]:
    return [item for item in _everything(tree) if isinstance(item, Binding)]


def _everything(tree: Any) -> Iterator[Any]:
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            if item.get("class") != "CONSTANT":
                pending += [value for value in reversed(item.values()) if value and type(value) is not str]
        elif isinstance(item, list):
            pending += reversed(item)
        else:
            yield item


def slots(holder: Any) -> Iterator[tuple[Any, Any]]:
    """(container, key) of each expression directly under an expression or clause. Nested queries are left out."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if key in ("subquery", "type_expr", "from_table", "cte_map") or not isinstance(value, dict | list):
            continue
        if isinstance(value, dict) and "class" in value:
            yield holder, key
        else:
            yield from slots(value)


def children(holder: Any) -> list[Node]:
    return [container[key] for container, key in slots(holder)]


def parts(holder: Any) -> Iterator[Node]:
    """An expression, or the expressions of a clause, and all those within. Nested queries are left out."""
    pending = [holder] if isinstance(holder, dict) and "class" in holder else children(holder)[::-1]
    while pending:
        yield (part := pending.pop())
        if part["class"] not in ("CONSTANT", "COLUMN_REF"):
            pending += children(part)[::-1]


def overwrite(node: Node, other: Node) -> None:
    """Turn one expression into another in place, keeping its alias."""
    other = {**other, "alias": node.get("alias", "")}
    node.clear()
    node.update(other)


def signature(expression: Any) -> Any:
    """A hashable value that is equal for expressions written alike."""
    if isinstance(expression, list):
        return tuple(map(signature, expression))
    if not isinstance(expression, dict):
        return expression
    if expression.get("class") == "COLUMN_REF":
        return tuple(map(fold_case, expression["column_names"]))
    return tuple((key, signature(value)) for key, value in expression.items() if key != "alias")


def conjuncts(expression: Node | None) -> list[Node]:
    if expression is None:
        return []
    if expression["type"] == "CONJUNCTION_AND":
        return [part for child in expression["children"] for part in conjuncts(child)]
    return [expression]


def all_of(conditions: list[Node]) -> Node | None:
    if len(conditions) < 2:
        return conditions[0] if conditions else None
    return {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "children": conditions}


def column(*names: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": list(names)}


def text(value: str) -> Node:
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "literal": {"kind": "STRING", "text": value}}


def parameter(value: Any) -> Node:
    return {"class": "PARAMETER", "type": "VALUE_PARAMETER", "identifier": Param(value)}


def call(name: str, *arguments: Node) -> Node:
    return {**expression("f()"), "function_name": name, "arguments": [{"expression": a} for a in arguments]}


def named(expression: Node, alias: str) -> Node:
    return {**expression, "alias": alias}


def arguments_of(function: Node) -> list[Node]:
    return [argument["expression"] for argument in function.get("arguments", ())]


def select(items: list[Node], source: Ref | None = None, where: Node | None = None) -> Node:
    return {
        "type": "SELECT_NODE",
        "modifiers": [],
        "cte_map": {"map": []},
        "select_list": items,
        "from_table": source or {"type": "EMPTY"},
        "where_clause": where,
        "group_expressions": [],
        "group_sets": [],
        "aggregate_handling": "STANDARD_HANDLING",
        "having": None,
        "sample": None,
        "qualify": None,
    }


def subquery(node: Node, alias: str, column_aliases: list[str] | None = None, sample: Node | None = None) -> Node:
    ref = {"type": "SUBQUERY", "alias": alias, "sample": sample, "subquery": {"node": node}}
    return {**ref, "column_name_alias": column_aliases or []}


def scalar(node: Node) -> Node:
    return {**expression("(SELECT 1)"), "subquery": {"node": node}}


def star(source: Ref) -> Node:
    return select([expression("*")], source)


@functools.lru_cache(maxsize=512)
def _template(sql: str) -> Node:
    return parse(sql)


def query(sql: str, **holes: Any) -> Node:
    """A tree from our own SQL, in which each column or table named like a keyword argument is replaced by it."""

    def fill(tree: Any) -> Any:
        if isinstance(tree, list):
            return [fill(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        if tree.get("class") == "COLUMN_REF" and tree["column_names"][0] in holes:
            return named(clone(holes[tree["column_names"][0]]), tree["alias"])
        if tree.get("type") == "BASE_TABLE" and tree["table_name"] in holes:
            return clone(holes[tree["table_name"]])
        return {key: fill(value) for key, value in tree.items()}

    return fill(_template(sql))


def expression(sql: str, **holes: Any) -> Node:
    return query(f"SELECT {sql}", **holes)["select_list"][0]


def alias_of(ref: Ref) -> str:
    if isinstance(ref, Binding):
        return ref.alias
    return ref.get("alias") or ref.get("table_name") or ref.get("function", {}).get("function_name", "")


def output_name(item: Node) -> str:
    """The name of a select item, when it has one of its own."""
    return item.get("alias") or (item["column_names"][-1] if item["class"] == "COLUMN_REF" else "")


def modifier(node: Node, kind: str) -> Node | None:
    return next((entry for entry in node["modifiers"] if entry["type"] == f"{kind}_MODIFIER"), None)


def integer_of(expression: Node | None) -> int | None:
    if expression is not None and expression.get("literal", {}).get("kind") == "INTEGER":
        return int(expression["literal"]["text"])
    return None
