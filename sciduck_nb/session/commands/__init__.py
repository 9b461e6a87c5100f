"""Statements that we answer ourselves. Each module here defines `handle(request)`.

It returns None to pass, SQL to run in the statement's place, or a Result.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sciduck_nb.sql.context import Catalog, Names
from sciduck_nb.sql.tokens import Token

if TYPE_CHECKING:
    from sciduck_nb.session.result import Result

#: SQL with no rows and no effect, for a command that has done its own work.
DONE = "SELECT true AS Success WHERE false"


@dataclass
class Request:
    #: One statement. Its parameters are all written `$name`.
    text: str
    tokens: list[Token]
    names: Names
    catalog: Catalog
    #: Submits one other statement.
    sql_with: Callable[[str, Names], Result]

    def sql(self, text: str) -> Result:
        return self.sql_with(text, self.names)

    def starts_with(self, *words: str) -> bool:
        return tuple(token.word for token in self.tokens[: len(words)]) == words


@functools.cache
def _handlers() -> list[Callable[[Request], Any]]:
    return [importlib.import_module(f"{__name__}.{module.name}").handle for module in pkgutil.iter_modules(__path__)]


def handle(request: Request) -> str | Result | None:
    return next((answer for handler in _handlers() if (answer := handler(request)) is not None), None)
