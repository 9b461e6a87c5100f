"""The formats. Each folder here declares a `FORMAT` in its `__init__.py`, and imports nothing heavy there."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sciduck_nb.errors import Error, SourceError, SqlError, listed, suggest
from sciduck_nb.storage import Access, redact
from sciduck_nb.tables import Collection, Table


@dataclass(frozen=True)
class Format:
    """Functions are named as "module:function" inside the format's folder, and imported when first needed."""

    package: str
    #: `FROM 'x.suffix'` calls `open_path(path, access)`.
    suffixes: tuple[str, ...] = ()
    open_path: str = ""
    #: Optional, in place of `open_path` when the path is written in the query itself.
    scan_path: str = ""
    #: Optional `recognises(path, access) -> bool`, asked about a registered path that no suffix explains.
    recognises: str = ""
    #: Optional `claims(path, access) -> bool`, for a path with a listed suffix that may belong to another format.
    claims: str = ""
    #: An instance of one of these, such as "xarray.Dataset", goes to `open_object(value, name, access)`.
    types: tuple[str, ...] = ()
    open_object: str = ""
    #: Each takes a `Call` and returns a Table or a Collection.
    table_functions: Mapping[str, str] = field(default_factory=dict)
    #: Table functions whose positional arguments are tables. Each arrives as a Grid, a Collection or a frame.
    takes_tables: tuple[str, ...] = ()
    #: `install(duckdb_connection, access)` defines these, as TEMP macros or Python functions, before first use.
    scalar_functions: tuple[str, ...] = ()
    install: str = ""

    def load(self, name: str) -> Any:
        return pkgutil.resolve_name(f"{self.package}.{name}")


@dataclass
class Call:
    """A table function's arguments, as Python values."""

    name: str
    args: list[Any]
    named: dict[str, Any]
    #: DuckDB's type for each argument, by position or name. A data frame given as a parameter is 'TABLE'.
    types: dict[int | str, str]
    access: Access
    #: Runs SQL that sees the same names as the calling query, and returns an Arrow table.
    query: Callable[[str], Any]
    #: The value of a SQL expression in which `sciduck_value` is a positional argument, as DuckDB has it.
    compute: Callable[[int, str], Any] = field(init=False)

    def apply(self, function: Callable[..., Any], *leading: Any) -> Any:
        """Call a Python function with these arguments, so that its signature is the SQL function's."""
        signature = inspect.signature(function)
        known = list(signature.parameters)[len(leading) :]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        if not takes_any and (unknown := [name for name in self.named if name not in known]):
            raise SqlError(f"{self.name} has no argument {unknown[0]}. {suggest(unknown[0], known)}")
        try:
            signature.bind(*leading, *self.args, **self.named)
        except TypeError as error:
            raise SqlError(f"{self.name}: {error}. Its arguments are {listed(known)}.") from None
        return function(*leading, *self.args, **self.named)


@functools.cache
def known() -> list[Format]:
    folders = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    return [importlib.import_module(f"{__name__}.{name}").FORMAT for name in folders]


def for_path(path: str, access: Access) -> Format | None:
    stem = (path.partition("?")[0] if "://" in path else path).rstrip("/").lower()
    for format in known():
        if stem.endswith(format.suffixes) and (not format.claims or format.load(format.claims)(path, access)):
            return format
    return None


def for_object(value: Any) -> Format | None:
    """An instance implies that its library is imported, so checking imports nothing."""
    for format in known():
        for name in format.types:
            module, _, attribute = name.rpartition(".")
            if isinstance(value, getattr(sys.modules.get(module), attribute, ())):
                return format
    return None


def open_path(path: str, access: Access, in_query: bool = False) -> Table | Collection:
    label = str(access.locate(path))
    with opening(label):
        recognising = (f for f in known() if f.recognises and f.load(f.recognises)(path, access))
        format = for_path(path, access) or next(recognising, None)
    if format is None:
        suffixes = listed((suffix for format in known() for suffix in format.suffixes), 40)
        raise SourceError(f"Cannot tell the format of {label}. Use a table function, or a name ending in: {suffixes}.")
    with opening(label):
        return format.load((in_query and format.scan_path) or format.open_path)(path, access)


def table_function(name: str) -> Callable[[Call], Table | Collection] | None:
    return next((f.load(f.table_functions[name]) for f in known() if name in f.table_functions), None)


def takes_tables(name: str) -> bool:
    return any(name in format.takes_tables for format in known())


@contextmanager
def opening(label: str) -> Iterator[None]:
    """Turns a library's exception into ours, naming what was being opened."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise SourceError(redact(f"Cannot open {label}: {type(error).__name__}: {error}")) from error
