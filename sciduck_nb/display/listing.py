"""What can be queried, described without reading any variable."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np

from sciduck_nb import formats
from sciduck_nb.display import values
from sciduck_nb.display.sheet import Cell, Sheet, Strip
from sciduck_nb.errors import Error, listed
from sciduck_nb.quoting import quote, quote_text
from sciduck_nb.session.result import Result
from sciduck_nb.session.vocabulary import MOST_TABLES_OPENED, Vocabulary
from sciduck_nb.storage import redact
from sciduck_nb.tables import Collection, Column, Field, Grid, Native

_HEADINGS = ("table", "rows", "dimensions", "chunks", "columns")


@dataclass(frozen=True)
class _Entry:
    name: str
    rows: str = ""
    dimensions: str = ""
    chunks: str = ""
    columns: str = ""
    #: False for a table of coordinates alone.
    has_variables: bool = True


def everything(vocabulary: Vocabulary) -> Sheet:
    entries = [entry for name in vocabulary.tables() for entry in _named(name, vocabulary)]
    if not entries:
        hint = "Nothing to query yet. Open a Dataset, AnnData or data frame, or look in a store: %scisql store.zarr"
        return Sheet([], [hint])
    return _sheet(entries, [])


def contents(name: str, vocabulary: Vocabulary) -> Sheet:
    """The tables of one variable, registered source or path."""
    if name in vocabulary.tables():
        return _sheet(list(_named(name, vocabulary)), [])
    source = vocabulary.open(name)
    if not isinstance(source, Collection):
        return _sheet(_entries(quote_text(redact(name)), lambda: source, vocabulary), [])
    entries = _tables("", source, vocabulary)
    hint = f"Name one as in: FROM {quote_text(redact(name))}.{entries[0].name}" if entries else "It holds no tables."
    return _sheet(entries, [hint])


def _sheet(entries: list[_Entry], footer: list[str]) -> Sheet:
    columns = zip(_HEADINGS, zip(*map(astuple, entries), strict=True), strict=False)
    strips = [
        Strip(name, list(map(Cell, texts)), numeric=name == "rows", wraps=name in ("dimensions", "columns"))
        for name, texts in columns
        if any(texts)
    ]
    return Sheet(strips, footer)


def _named(name: str, vocabulary: Vocabulary) -> Iterator[_Entry]:
    value = vocabulary.names.namespace.get(name)
    if isinstance(value, str | os.PathLike) and "://" in os.fspath(value) and name not in vocabulary.catalog.registered:
        yield _Entry(name, columns="a remote store, opened when it is queried")
    else:
        yield from _entries(_as_written(name), partial(vocabulary.open, name), vocabulary, name)


def _entries(name: str, opener: Callable[[], Any], vocabulary: Vocabulary, stored_as: str = "") -> list[_Entry]:
    try:
        with formats.opening(name):
            source = opener()
            if isinstance(source, Collection):
                return _tables(name, source, vocabulary)
            return [_entry(name, source, vocabulary, stored_as)]
    except Error as error:
        return [_Entry(name, columns=str(error))]


def _tables(name: str, source: Collection, vocabulary: Vocabulary) -> list[_Entry]:
    # A dataset's coordinates and bounds are tables too, and would bury those of its variables.
    tables = list(getattr(source, "candidates", source.tables))
    entries = []
    for table in tables[:MOST_TABLES_OPENED]:
        written = name if name and len(tables) == 1 else ".".join(filter(None, [name, _as_written(table)]))
        entries += _entries(written, partial(source.table, table), vocabulary)
    entries = [entry for entry in entries if entry.has_variables] or entries
    if rest := tables[MOST_TABLES_OPENED:]:
        more = f"{values.counted(len(rest), 'more table')}: {listed(rest)}"
        entries.append(_Entry(f"{name} …".strip(), columns=more))
    return entries


def _entry(name: str, source: Any, vocabulary: Vocabulary, stored_as: str) -> _Entry:
    if source is None:
        return _Entry(name, columns=listed(vocabulary.columns(stored_as), 100))
    if isinstance(source, Result):
        return _Entry(name, columns=listed(source.columns, 100))
    if isinstance(source, Native):
        rows = f"{source.row_count:,}" if hasattr(source.frame, "__len__") and source.row_count else ""
        return _Entry(name, rows, columns=listed((column for column, _ in vocabulary.frame_columns(source)), 100))
    shown = [column for column in source.columns if not column.hidden]
    if not isinstance(source, Grid):
        return _Entry(name, f"{source.row_count:,}", columns=_with_units(shown))
    variables = [field for field in shown if field.role == "variable"]
    fields = variables or [field for field in shown if field.role != "dimension"]
    dimensions = ", ".join(f"{dim}={size:,}" for dim, size in source.sizes.items())
    return _Entry(name, f"{source.row_count:,}", dimensions, _chunks(fields), _with_units(fields), bool(variables))


def _with_units(columns: Sequence[Column]) -> str:
    pairs = [(column.name, values.units_of(column.attrs)) for column in columns]
    return listed((f"{name} [{units}]" if units else name for name, units in pairs), 100)


def _chunks(fields: Sequence[Field]) -> str:
    """Those of the first variable that has any."""
    for field in fields:
        if field.role == "variable" and (edges := field.array.edges):
            shape = " \N{MULTIPLICATION SIGN} ".join(str(np.diff(along).max(initial=0)) for along in edges)
            return f"{math.prod(len(along) - 1 for along in edges):,} of {shape}"
    return ""


def _as_written(name: str) -> str:
    return ".".join(part if part.isidentifier() else quote(part) for part in name.split("/"))
