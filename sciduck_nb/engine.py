"""Every use of DuckDB's private API. tests/core/test_engine_contract.py pins what we assume of it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import _duckdb
import duckdb
import pyarrow as pa
from duckdb._sources import ArrowScanSource, nodes

Values = Mapping[str, Any]
#: One Arrow batch holds at most 2 GB of a text column, which 'short batches' keeps far away.
Form = Literal["rows", "arrow", "short batches", "stream"]


@dataclass(frozen=True)
class Signature:
    """The columns a statement will return."""

    names: list[str]
    types: list[Any]


@dataclass(frozen=True)
class Predicate:
    """A simple filter that DuckDB offers to a scan."""

    sql: str
    columns: frozenset[str]


class Stream:
    """A table that DuckDB pulls from. An accepted predicate must be applied exactly."""

    schema: pa.Schema
    row_estimate: int

    def accepts(self, predicate: Predicate) -> bool:
        return False

    def batches(self, schema: pa.Schema, predicates: Sequence[Predicate]) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError


class Mount:
    """Keeps a source visible as the table `name`."""

    def __init__(self, connection: Any, source: Any) -> None:
        self._source = source
        # The garbage collector cannot see through DuckDB's handle, so a cycle through it would never be freed.
        offered = _StreamSource(weakref.proxy(source)) if isinstance(source, Stream) else source
        self._handle = connection._register_source(offered)
        self.name: str = self._handle.name


class _StreamSource(ArrowScanSource):
    schema_is_stable = True

    def __arrow_c_schema__(self) -> object:
        return self.obj.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.stream(None, ())[0]

    def rows(self) -> int:
        return min(self.obj.row_estimate, 2**62)

    def accepts(self, predicate: nodes.Node) -> bool:
        return self.obj.accepts(_predicate(predicate))

    def stream(self, columns: Sequence[int] | None, filters: Sequence[nodes.Node]) -> tuple[object, bool]:
        schema = self.obj.schema if columns is None else pa.schema([self.obj.schema.field(i) for i in columns])
        batches = self.obj.batches(schema, [_predicate(node) for node in filters])
        return pa.RecordBatchReader.from_batches(schema, batches).__arrow_c_stream__(), True


def _predicate(node: nodes.Node) -> Predicate:
    columns, pending = set(), [node]
    while pending:
        part = pending.pop()
        if isinstance(part, nodes.Col):
            columns.add(part.parts[0])
        pending.extend(part._children())
    return Predicate(node.fragment(), frozenset(columns))


class Engine:
    """One DuckDB connection. It runs one statement at a time."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.in_transaction = False

    @classmethod
    def open(cls, database: str = ":memory:", **settings: Any) -> Engine:
        read_only = bool(settings.pop("read_only", False))
        # SQL written back from a tree brackets every operator, which doubles its depth.
        settings.setdefault("max_expression_depth", 2000)
        connection = duckdb.connect(database, read_only=read_only, config=settings)
        # Otherwise DuckDB would take our own local variables for tables.
        connection.execute("SET python_enable_replacements = false").fetchall()
        # In Jupyter without ipywidgets the bar is already off, and setting it raises.
        if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
            connection.execute("SET enable_progress_bar = false").fetchall()
        return cls(connection)

    def mount(self, source: Any) -> Mount:
        """Expose a Stream or a data frame as the table `handle.name`, for as long as the handle lives."""
        return Mount(self.connection, source)

    def keep(self, submitted: Any) -> Any:
        """Like `mount`, for the rows of a finished statement, with their exact types."""
        return self.connection._register_collection(submitted)

    def bind(self, sql: str, values: Values | None = None) -> Signature:
        """Check a statement without running it. A failure leaves an open transaction usable."""
        names, types, *_ = self.connection._bind(sql, with_writes=True, values=dict(values) if values else None)
        return Signature(names, types)

    def submit(self, sql: str, values: Values | None = None, form: Form = "rows") -> Any:
        shape = ("arrow", 1 << 15) if form == "short batches" else (form, 1 << 20)
        return self.connection._submit(sql, dict(values) if values else None, *shape)

    def rows(self, sql: str, values: Values | None = None) -> list[tuple[Any, ...]]:
        return self.submit(sql, values).fetchall()

    def arrow(self, sql: str, values: Values | None = None) -> pa.Table:
        return self.submit(sql, values, "arrow").arrow_table()

    def kind_of(self, name: Sequence[str]) -> str:
        """'table', 'view' or 'none'."""
        return self.connection._table_kind(tuple(name))

    def catalog_version(self) -> int:
        return self.connection._catalog_version()


@functools.cache
def _helper_database() -> Engine:
    return Engine.open(threads=1, autoinstall_known_extensions=False, enable_external_access=False)


def helper() -> Engine:
    """A private connection for parsing, and for evaluating expressions while a query holds the main one."""
    return Engine(_helper_database().connection.cursor())


literal: Callable[[Any], str] = _duckdb._value_literal
