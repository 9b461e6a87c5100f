"""What a notebook's variables offer to the magic and its completer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sciduck_nb.errors import Error, suggest
from sciduck_nb.scan.executor import Monitor
from sciduck_nb.session.connection import Connection, default_connection
from sciduck_nb.session.vocabulary import Vocabulary
from sciduck_nb.sql.context import Names

T = TypeVar("T")


def connections_in(namespace: Mapping[str, Any]) -> list[str]:
    return [name for name, value in namespace.items() if isinstance(value, Connection) and name[0] != "_"]


def connection_in(namespace: Mapping[str, Any], name: str | None) -> Connection:
    connection = default_connection() if name is None else namespace.get(name)
    if not isinstance(connection, Connection):
        hint = suggest(str(name), connections_in(namespace))
        raise Error(f"--con {name} must name a variable that holds a sciduck_nb.connect() connection. {hint}")
    return connection


def ask(connection: Connection, namespace: Mapping[str, Any], question: Callable[[Vocabulary], T]) -> T:
    vocabulary = Vocabulary(connection._core.catalog, Names(namespace=namespace))
    return connection.call(lambda: question(vocabulary), Monitor(), "")
