"""The arguments of a table function or macro."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import duckdb

from sciduck_nb import formats
from sciduck_nb.errors import SqlError
from sciduck_nb.sql import tree
from sciduck_nb.sql.context import Inlinable
from sciduck_nb.sql.definitions import Definition
from sciduck_nb.sql.render import Ctes, Prober
from sciduck_nb.sql.tree import Node
from sciduck_nb.storage import Access, redact
from sciduck_nb.tables import Collection, Table, fold_case


def _split(function: Node, equals_names: bool) -> list[tuple[str, Node]]:
    """Each argument with its name, or "" if it is positional."""
    arguments = []
    for argument in function["arguments"]:
        name, value = argument.get("name") or "", argument["expression"]
        is_equals = value["type"] == "COMPARE_EQUAL" and len(value["left"].get("column_names", ())) == 1
        if equals_names and not name and is_equals:
            name, value = value["left"]["column_names"][0], value["right"]
        arguments.append((fold_case(name), tree.named(value, "")))
    return arguments


def evaluate(function: Node, prober: Prober, ctes: Ctes, access: Access, query: Callable[[str], Any]) -> formats.Call:
    name = fold_case(function["function_name"])
    arguments = _split(function, equals_names=True)
    values: dict[int, Any] = {}
    types: dict[int, str] = {}
    computed: dict[int, Node] = {}
    for number, (_, value) in enumerate(arguments):
        if value["class"] == "PARAMETER" and _is_table(value["identifier"].value):
            values[number], types[number] = value["identifier"].value, "TABLE"
        elif value.get("literal", {}).get("kind") == "STRING":
            values[number], types[number] = value["literal"]["text"], "VARCHAR"
        elif value["class"] == "COLUMN_REF" and prober.types([value]) is None:
            # DuckDB reads a bare or double-quoted name here as text.
            values[number], types[number] = ".".join(value["column_names"]), "VARCHAR"
        else:
            computed[number] = value
    if computed:
        bind_signed_urls(list(computed.values()))
        items = [item for value in computed.values() for item in (value, tree.call("typeof", value))]
        try:
            (row,) = prober.rows(tree.select(items), ctes)
        except duckdb.Error as error:
            reason = str(error).partition("\n\nLINE")[0]
            raise SqlError(f"The arguments of {name} must be constants. {reason}") from None
        values.update(zip(computed, row[::2], strict=True))
        types.update(zip(computed, row[1::2], strict=True))
    call = formats.Call(name, [], {}, {}, access, query)
    for number, (key, _) in enumerate(arguments):
        if key in call.named:
            raise SqlError(f"{name} was given {key} twice.")
        call.types[key or len(call.args)] = types[number]
        if key:
            call.named[key] = values[number]
        else:
            call.args.append(values[number])
    positional = [value for key, value in arguments if not key]

    def compute(number: int, sql: str) -> Any:
        return prober.rows(tree.select([tree.expression(sql, sciduck_value=positional[number])]), ctes)[0][0]

    call.compute = compute
    return call


def bind_signed_urls(holder: Any) -> None:
    """Turns them into parameters, which DuckDB leaves out of its query log and of column names."""
    for part in list(tree.walk(holder)):
        if part.get("class") == "CONSTANT" and redact(text := part.get("literal", {}).get("text", "")) != text:
            tree.overwrite(part, _parameter(text))


#: Equal texts give one parameter, so that an expression still matches its copy in GROUP BY.
_parameter = functools.lru_cache(tree.parameter)


def _is_table(value: Any) -> bool:
    return isinstance(value, Table | Collection | Inlinable) or formats.for_object(value) is not None


def macro_body(macro: Definition, function: Node) -> Node:
    """The macro's query with the call's arguments, which are already resolved, in place of its parameters."""
    name = function["function_name"]
    declared = {fold_case(str(key)): (type, default) for key, type, default in macro.parameters}
    arguments = _split(function, equals_names=False)
    given = dict(zip(declared, (value for key, value in arguments if not key), strict=False))
    given.update((key, value) for key, value in arguments if key)
    missing = [key for key, (_, default) in declared.items() if key not in given and default is None]
    if missing or len(given) != len(arguments) or not given.keys() <= declared.keys():
        raise SqlError(f"{name} does not take these arguments. Call it as {name}({', '.join(declared)}).")
    node = tree.parse(macro.sql)
    compared = {
        id(argument["expression"].get("left"))
        for part in tree.walk(node)
        if part.get("type") == "TABLE_FUNCTION"
        for argument in part["function"]["arguments"]
        if argument["expression"]["type"] == "COMPARE_EQUAL"
    }
    items = {id(item) for part in tree.walk(node) for item in part.get("select_list", ())}
    for part in list(tree.walk(node)):
        key, *members = part.get("column_names") or [""]
        if fold_case(key) not in declared or id(part) in compared:
            continue
        type, default = declared[fold_case(key)]
        value = tree.clone(given[fold_case(key)]) if fold_case(key) in given else tree.expression(str(default))
        if type:
            value = tree.expression(f"CAST(sciduck_value AS {type})", sciduck_value=value)
        for member in members:
            value = tree.call("struct_extract", value, tree.text(member))
        if id(part) in items:
            part["alias"] = tree.output_name(part)
        tree.overwrite(part, {**value, "resolved": True})
    return node
