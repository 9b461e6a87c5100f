"""Rules of meaning that DuckDB does not have. Each module here may define any of five hooks.

`prepare(table, catalog)` runs when a source is bound, and `table(ref, scope)` for each table or table function named
in FROM. `expression(expression, scope)` may edit an expression in place, after its children. `select(scope)` runs once
a SELECT is resolved, and `combination(node, scope)` once the sides of a UNION, INTERSECT or EXCEPT are. All may raise.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any


@functools.cache
def _hooks(name: str) -> list[Callable[..., None]]:
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return [getattr(module, name) for module in modules if hasattr(module, name)]


def _run(name: str, *arguments: Any) -> None:
    for hook in _hooks(name):
        hook(*arguments)


prepare = functools.partial(_run, "prepare")
table = functools.partial(_run, "table")
expression = functools.partial(_run, "expression")
select = functools.partial(_run, "select")
combination = functools.partial(_run, "combination")
