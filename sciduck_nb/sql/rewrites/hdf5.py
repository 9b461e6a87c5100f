"""The parts of h5db's SQL that no macro can express."""

from __future__ import annotations

from functools import partial
from typing import Any

import duckdb

from sciduck_nb.errors import SqlError
from sciduck_nb.formats.hdf5.settings import DEFAULTS, variable_for
from sciduck_nb.sql import tree
from sciduck_nb.sql.scope import Scope
from sciduck_nb.sql.tree import Node

_PER_ROW = {"h5_read", "h5_attributes", "h5_ls", "h5_ls_swmr"}


def expression(expression: Node, scope: Scope) -> None:
    name = expression.get("function_name", "").lower()
    if name == "current_setting":
        _read_setting(expression)
    elif name in ("h5_attr", "h5_first_file"):
        _check_constant(name, tree.arguments_of(expression), scope)
    elif name in _PER_ROW:
        arguments = tree.arguments_of(expression)
        lists = name.startswith("h5_ls")
        if any(a.get("name") for a in expression["arguments"]) or len(arguments) < 2 or (arguments[2:] and not lists):
            usage = f"{name}(file, group, h5_attr(...), ...)" if lists else f"{name}(file, path)"
            raise SqlError(f"Outside FROM, the call is {usage}, with no named parameters.")
        if arguments[2:]:
            tree.overwrite(expression, _listing(name, arguments, scope))


def _read_setting(call: Node) -> None:
    names = [argument.get("literal", {}).get("text", "").lower() for argument in tree.arguments_of(call)]
    if len(names) == 1 and names[0] in DEFAULTS:
        sql = f"coalesce(getvariable('{variable_for(names[0])}'), {DEFAULTS[names[0]][0]})"
        tree.overwrite(call, tree.expression(sql))


def _check_constant(function: str, arguments: list[Node], scope: Scope) -> None:
    parts = list(tree.parts(arguments))
    called = [scope.definitions.function(part["function_name"]) for part in parts if "function_name" in part]
    uses_rows = any(part["class"] == "COLUMN_REF" for part in parts) and scope.prober.types(arguments) is None
    if uses_rows or any(found and found.volatile for found in called):
        raise SqlError(f"The arguments of {function} must be constant.")


def _listing(function: str, arguments: list[Node], scope: Scope) -> Node:
    """The fields of the result depend on the values of the markers."""
    from sciduck_nb.formats.hdf5.markers import attribute_column
    from sciduck_nb.formats.hdf5.scalars import members_sql

    def compute(marker: Node, sql: str) -> Any:
        try:
            return scope.prober.rows(tree.select([tree.expression(sql, sciduck_value=marker)]), scope.ctes)[0][0]
        except duckdb.Error as error:
            reason = str(error).partition("\n\nLINE")[0]
            raise SqlError(f"The attributes given to {function} must be constant. {reason}") from None

    file, group, *markers = arguments
    computes = [partial(compute, marker) for marker in markers]
    wanted = [attribute_column(function, of("sciduck_value"), of("typeof(sciduck_value)"), of) for of in computes]
    sql = members_sql(function, "sciduck_file", "sciduck_group", wanted)
    return tree.expression(sql, sciduck_file=file, sciduck_group=group)
