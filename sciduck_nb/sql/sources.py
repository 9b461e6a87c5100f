"""Finds the source behind a table reference."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sciduck_nb import formats
from sciduck_nb.errors import SourceError
from sciduck_nb.sql.context import Catalog, Inlinable, Names, matching_key
from sciduck_nb.sql.definitions import MARKER, View
from sciduck_nb.storage import Access
from sciduck_nb.tables import Collection, Table, fold_case

Source = Table | Collection | Inlinable


@dataclass(frozen=True)
class Registered:
    source: Any
    access: Access


class Sources:
    """The sources one statement can name. Each is opened once, however often it is named."""

    def __init__(self, catalog: Catalog, names: Names) -> None:
        self.catalog, self.names = catalog, names
        self.access = Access(names.directory, catalog.state)
        self._opened: dict[str, Source] = {}

    def opener(self, path: list[str]) -> Callable[[], Source] | None:
        """How to open what a dotted name starts with, or None when the name is DuckDB's to resolve."""
        name, names, registered = path[0], self.names, self.catalog.registered
        access = self.access
        if (key := matching_key(names.tables, name)) is not None:
            value = names.tables[key]
        elif (key := matching_key(registered, name)) is not None:
            value, access = registered[key].source, registered[key].access
        elif len(path) <= 3 and self.catalog.engine.kind_of(path) != "none":
            return None
        elif (key := self._variable(name)) is not None:
            value = names.namespace[key]
        elif formats.for_path(name, access):
            return self._once(name, lambda: formats.open_path(name, access, in_query=True))
        else:
            return None
        return self._once(name, lambda: open_source(value, str(key), access))

    def without_main(self, path: list[str]) -> list[str]:
        """A registered source is also in the schema `main`, as DuckDB's own registered objects are."""
        in_main = len(path) > 1 and fold_case(path[0]) == "main" and matching_key(self.catalog.registered, path[1])
        return (
            path[1:] if in_main and self.catalog.engine.kind_of(path[:2]) == "none" and not self.opener(path) else path
        )

    def view(self, path: list[str]) -> View | None:
        """The view of this name, if it reads a source."""
        found = self.catalog.definitions.view(path)
        return found[0] if found and any(MARKER in body for body in found[1]) else None

    def _once(self, name: str, open: Callable[[], Source]) -> Callable[[], Source]:
        return lambda: self._opened[name] if name in self._opened else self._opened.setdefault(name, open())

    def _variable(self, name: str) -> str | None:
        key = matching_key(self.names.namespace, name)
        return key if key is not None and is_source(self.names.namespace[key], self.access) else None


def is_source(value: Any, access: Access) -> bool:
    if isinstance(value, str | os.PathLike):
        return formats.for_path(os.fspath(value), access) is not None
    return isinstance(value, Inlinable) or formats.for_object(value) is not None


def open_source(value: Any, name: str, access: Access) -> Source:
    if isinstance(value, Inlinable):
        return value
    if isinstance(value, str | os.PathLike):
        return formats.open_path(os.fspath(value), access)
    format = formats.for_object(value)
    if format is None:
        raise SourceError(
            f"{name} is a {type(value).__name__}, which is not a table. "
            "Give an xarray or AnnData object, a data frame, an Arrow table, a Result or a path."
        )
    with formats.opening(name):
        return format.load(format.open_object)(value, name, access)
