"""What a statement can see, and what it turned out to depend on."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sciduck_nb import formats
from sciduck_nb.engine import Engine
from sciduck_nb.errors import SqlError, suggest
from sciduck_nb.sql.definitions import Definitions
from sciduck_nb.sql.scope import Outputs
from sciduck_nb.sql.tree import Node, Param
from sciduck_nb.storage import Access
from sciduck_nb.tables import fold_case


@dataclass
class Catalog:
    """The parts of a connection that names are resolved against."""

    engine: Engine
    definitions: Definitions
    #: The sources given to `con.register`, with the directory and options of that moment.
    registered: dict[str, Any] = field(default_factory=dict)
    #: Kept for formats and commands, by owner. See `Access.state`.
    state: dict[str, Any] = field(default_factory=dict)
    installed: set[str] = field(default_factory=set)

    def install_functions(self, names: set[str]) -> None:
        """Define the scalar functions of each format whose names appear."""
        for format in formats.known():
            if format.package not in self.installed and not names.isdisjoint(format.scalar_functions):
                format.load(format.install)(self.engine.connection, Access(state=self.state))
                self.installed.add(format.package)
                self.definitions.forget()


@dataclass
class Inputs:
    """What a result depends on."""

    #: Tables, views and functions in DuckDB's catalog, by folded name.
    names: set[str] = field(default_factory=set)
    #: For each store or file: its label, how to stamp it, and its stamp at submission.
    stamps: list[tuple[str, Callable[[], Hashable], Hashable]] = field(default_factory=list)
    volatile: bool = False
    runs_once: bool = False
    #: Whether it includes an earlier result, whose stores may have changed already.
    has_results: bool = False
    uses_catalog: bool = False
    notes: list[str] = field(default_factory=list)

    def watch(self, label: str, stamp: Callable[[], Hashable] | None) -> None:
        if stamp is not None:
            self.stamps.append((label, stamp, stamp()))

    def absorb(self, other: Inputs) -> None:
        self.has_results = True
        self.names |= other.names
        self.uses_catalog |= other.uses_catalog
        self.stamps += other.stamps


class Inlinable:
    """An earlier result, used as a table."""

    def as_table(self, catalog: Catalog, shadowed: set[str]) -> tuple[Node, Outputs, Inputs]:
        """A resolved query for its rows. `shadowed` names are taken by CTEs where it will stand."""
        raise NotImplementedError


@dataclass
class Names:
    """The Python side of one call."""

    tables: Mapping[str, Any] = field(default_factory=dict)
    params: Mapping[str, Any] | Sequence[Any] | None = None
    #: The notebook's variables. Only the magic has them.
    namespace: Mapping[str, Any] = field(default_factory=dict)
    directory: str = field(default_factory=os.getcwd)
    _bound: dict[str, Param] = field(default_factory=dict)

    def param(self, name: str) -> Param:
        if name not in self._bound:
            self._bound[name] = Param(_plain(self._value(name)))
        return self._bound[name]

    def _value(self, name: str) -> Any:
        params = self.params or {}
        given = params if isinstance(params, Mapping) else {str(i + 1): value for i, value in enumerate(params)}
        if (key := matching_key(given, name)) is not None:
            return given[key]
        if name in self.namespace:
            return self.namespace[name]
        known = [key for key in (*given, *self.namespace) if not key.startswith("_")]
        hint = suggest(name, known) if known else "Pass it in params=."
        raise SqlError(f"The parameter ${name} has no value. {hint}")


def matching_key(mapping: Mapping[str, Any], name: str) -> str | None:
    """The key that SQL would take this name for."""
    if name in mapping:
        return name
    return next((key for key in mapping if isinstance(key, str) and fold_case(key) == fold_case(name)), None)


def _plain(value: Any) -> Any:
    """A copy made of the Python types that DuckDB binds."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | set | frozenset | range):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.generic | np.ndarray | pd.Series | pd.Index) or hasattr(type(value), "variable"):
        array = np.asanyarray(value)
        if array.dtype == "M8[ns]" and array.ndim == 0 and array != array.astype("M8[us]") and not np.isnat(array):
            return str(array)  # Python's datetime has no nanoseconds, and DuckDB reads text as the column's type.
        return array.astype(f"{array.dtype.kind}8[us]").tolist() if array.dtype.kind in "Mm" else array.tolist()
    return value
