"""The rows of a statement, computed when they are asked for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from sciduck_nb.engine import Form, Signature
from sciduck_nb.errors import ResultShapeError, StaleResultError
from sciduck_nb.formats.calendars import dates
from sciduck_nb.plan.classes import Unfoldable
from sciduck_nb.plan.explain import Plan, explain
from sciduck_nb.plan.frame import Context
from sciduck_nb.plan.slices import Slice
from sciduck_nb.scan.executor import Monitor, Stats
from sciduck_nb.scan.partials import EvaluationError
from sciduck_nb.session.core import Shortcut, Submitted
from sciduck_nb.session.reader import OpenStream, reader_of
from sciduck_nb.session.slices import slice_dataset, slice_frame
from sciduck_nb.session.to_pandas import PLAIN_TYPES, to_frame
from sciduck_nb.session.to_polars import to_polars
from sciduck_nb.session.to_xarray import to_dataset
from sciduck_nb.sql import tree
from sciduck_nb.sql.context import Catalog, Inlinable, Inputs
from sciduck_nb.sql.render import Kept, frame_ref
from sciduck_nb.sql.scope import Outputs
from sciduck_nb.sql.statement import Statement
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import fold_case

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from sciduck_nb.session.connection import Connection

T = TypeVar("T")
PREVIEW_ROWS = 10


@dataclass(frozen=True)
class Preview:
    rows: pa.Table
    #: The same rows as DuckDB writes them, with None for NULL.
    texts: list[tuple[str | None, ...]]
    #: Whether these are all the rows.
    complete: bool


class Result(Inlinable):
    """A query's rows. It is lazy: each conversion runs the query, unless the rows have been kept."""

    def __init__(self, connection: Connection, statement: Statement, inputs: Inputs, signature: Signature) -> None:
        self._connection, self._core = connection, connection._core
        self._statement, self._inputs = statement, inputs
        self._submitted_at = self._core.changes.clock
        self._kept: Kept | None = None
        self._previews: dict[int, Preview] = {}
        #: The text that was submitted. Errors count their lines from its top.
        self._query = statement.text
        #: Column names.
        self.columns: list[str] = signature.names
        #: Column types, as DuckDB writes them.
        self.types: list[str] = [str(type) for type in signature.types]
        self._duckdb_types = signature.types
        #: What the latest run read.
        self.stats = Stats()
        #: False for a statement such as CREATE or INSERT, which a notebook need not show.
        self.has_rows = True

    @classmethod
    def run_now(cls, connection: Connection, statement: Statement, inputs: Inputs, monitor: Monitor) -> Result:
        """For a statement with a side effect."""

        def keep(submitted: Submitted) -> Result:
            answer = submitted.result
            signature = Signature([column[0] for column in answer.description], [c[1] for c in answer.description])
            result = cls(connection, statement, inputs, signature)
            result.has_rows = answer.return_type == "query_result"
            handle = (engine := connection._core.engine).keep(answer)
            result._kept = Kept.counted(engine, handle) if result.has_rows else Kept(handle)
            return result

        try:
            result = connection._core.run(statement, monitor, "rows", keep)
            # DuckDB drops a scan whose rows cannot matter, as under LIMIT 0. One that has run does not run again.
            for table in statement.effects:
                list(table.batches([], monitor.scan))
        finally:
            monitor.finish()
        result.stats = monitor.stats
        return result

    def fetchall(self) -> list[tuple[Any, ...]]:
        rows = self._read("rows", lambda submitted: submitted.result.fetchall())
        if not rows or not (dated := self._dated()):
            return rows
        columns = list(zip(*rows, strict=True))
        for number, type in dated.items():
            columns[number] = tuple(dates.restored(columns[number], type))
        return list(zip(*columns, strict=True))

    def _dated(self) -> dict[int, str]:
        """The types of the columns that hold model dates, which leave as cftime objects."""
        return {number: type for number, type in enumerate(self.types) if dates.calendars_within(type)}

    def to_arrow(self) -> pa.Table:
        return self._read("arrow", self._arrow)

    def _arrow(self, submitted: Submitted) -> pa.Table:
        return submitted.result.arrow_table().rename_columns(self.columns)

    def _slice_or_rows(self, convert: Callable[[Slice], T], form: Form) -> T | pa.Table:
        types = dict(zip(self.columns, self._duckdb_types, strict=True))

        def shortcut(planned: Node, context: Context) -> T | None:
            with suppress(Unfoldable, EvaluationError, ResultShapeError):
                if box := Slice.of(planned, types, context):
                    return convert(box)
            return None

        return self._read(form, self._arrow, shortcut)

    def to_pandas(self) -> pd.DataFrame:
        kinds = {type.id for type in self._duckdb_types}
        if kinds <= PLAIN_TYPES and len(set(map(fold_case, self.columns))) == len(self.columns):
            found = self._slice_or_rows(slice_frame, "short batches" if "varchar" in kinds else "arrow")
            return to_frame(found, self._duckdb_types) if isinstance(found, pa.Table) else found
        frame = self._read("rows", lambda submitted: submitted.result.df())
        for number, type in self._dated().items():
            frame.isetitem(number, dates.restored(frame.iloc[:, number], type))
        return frame

    def to_polars(self) -> Any:
        return to_polars(self.to_arrow())

    def to_reader(self) -> pa.RecordBatchReader:
        """The rows as a stream, in bounded memory."""

        def open_stream(submitted: Submitted) -> pa.RecordBatchReader:
            stream = OpenStream(submitted, submitted.renderer.monitor, self._query)
            self._core.release = stream.spool
            return reader_of(self._connection, stream)

        return self._read("stream", open_stream)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def to_xarray(self, dims: str | Sequence[str] | None = None) -> xr.Dataset:
        """A Dataset over `dims`: by default the grouping keys, or else the source's dimensions."""
        outputs = self._statement.outputs
        found = self._slice_or_rows(lambda box: slice_dataset(box, outputs, dims), "arrow")
        return to_dataset(found, outputs, dims) if isinstance(found, pa.Table) else found

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write one Parquet file, which appears whole or not at all."""
        from sciduck_nb.session.to_parquet import write_parquet

        write_parquet(self, path)

    def to_zarr(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write a Zarr store that xarray opens. See docs/zarr.md for the options."""
        from sciduck_nb.session.to_zarr import write_zarr

        write_zarr(self, path, **options)

    def plot(self, **options: Any) -> Any:
        """Draw the result: a line for a series, an image for two dimensions, bars for categories."""
        from sciduck_nb.display.plot import plot

        return plot(self, **options)

    def persist(self) -> Result:
        """Run the query and keep its rows, so that later reads cost nothing and cannot go stale."""
        if self._kept is None:
            self._call(self._keep)
        return self

    def explain(self) -> Plan:
        """For each source: how many chunks will be read, and whether it is folded or why not."""

        def describe(monitor: Monitor) -> Plan:
            lines = explain(self._core.plan(self._statement, monitor, only_describes=True))
            return Plan("\n".join([*self._inputs.notes, *lines]) or "No chunks are left to read.")

        return self._call(describe)

    def preview(self, rows: int = PREVIEW_ROWS) -> Preview:
        """The first rows. A result that fits is kept, and so is not computed again."""
        if rows not in self._previews:
            self._previews[rows] = self._call(lambda monitor: self._preview(rows, monitor))
        return self._previews[rows]

    def __repr__(self) -> str:
        from sciduck_nb.display.table import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from sciduck_nb.display.table import as_html

        return as_html(self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from sciduck_nb.display.table import as_bundle

        return as_bundle(self)

    def as_table(self, catalog: Catalog, shadowed: set[str]) -> tuple[Node, Outputs, Inputs]:
        outputs = self._statement.outputs
        if catalog is not self._core.catalog:
            return tree.star(frame_ref(self.to_arrow())), outputs, Inputs()
        if self._inputs.volatile or shadowed & self._inputs.names:
            self.persist()
        query = tree.clone(self._current(Monitor()).query)
        return query, outputs, Inputs() if self._kept else self._inputs

    def _call(self, job: Callable[[Monitor], T], streams: bool = False) -> T:
        monitor = Monitor()

        def finishing() -> T:
            try:
                value = job(monitor)
            except BaseException:
                monitor.finish()
                raise
            if not streams:
                monitor.finish()
            return value

        return self._connection.call(finishing, monitor, self._query)

    def _read(self, form: Form, fetch: Callable[[Submitted], T], shortcut: Shortcut[T] | None = None) -> T:
        def read(monitor: Monitor) -> T:
            statement = self._current(monitor)
            with self._running(monitor):
                return self._core.run(statement, monitor, form, fetch, shortcut)

        return self._call(read, form == "stream")

    @contextmanager
    def _running(self, monitor: Monitor) -> Iterator[None]:
        try:
            yield
        finally:
            # Stores are checked afterwards, which also catches, and explains, a change during the run.
            if self._kept is None and not monitor.cancelled:
                self.stats = monitor.stats
                self._check_inputs(monitor)

    def _check_inputs(self, monitor: Monitor) -> None:
        try:
            self._core.changes.check(self._inputs, self._submitted_at)
        except StaleResultError:
            monitor.error = None
            raise

    def _current(self, monitor: Monitor) -> Statement:
        """What to run for the rows now."""
        if self._inputs.volatile:
            self._keep(monitor)
        if self._kept is None:
            self._core.changes.check(self._inputs, self._submitted_at, stores=False)
            return self._statement
        return self._over(self._kept)

    def _over(self, kept: Kept) -> Statement:
        ref = replace(kept.ref("result"), column_aliases=[f"c{number}" for number in range(len(self.columns))])
        items = [
            tree.named(tree.column(alias), name) for alias, name in zip(ref.column_aliases, self.columns, strict=True)
        ]
        return replace(self._statement, pieces=[tree.select(items, ref)])

    def _keep(self, monitor: Monitor) -> None:
        if self._kept is None:
            self._kept = self._collect(self._statement, monitor)

    def _collect(self, statement: Statement, monitor: Monitor) -> Kept:
        engine = self._core.engine
        with self._running(monitor):
            handle = self._core.run(statement, monitor, "rows", lambda submitted: engine.keep(submitted.result))
        return Kept.counted(engine, handle)

    def _preview(self, rows: int, monitor: Monitor) -> Preview:
        statement = self._current(monitor)
        assert statement.query is not None
        first = self._collect(replace(statement, pieces=[_limited(statement.query, rows + 1)]), monitor)
        complete = first.row_count <= rows
        if complete and self._kept is None:
            self._kept = first
        source = f'(FROM "{first.handle.name}" LIMIT {int(rows)})'
        shown = self._core.engine.arrow(f"FROM {source}").rename_columns(self.columns)
        return Preview(shown, self._core.engine.rows(f"SELECT left(COLUMNS(*)::VARCHAR, 1000) FROM {source}"), complete)


def _limited(query: Node, rows: int) -> Node:
    """With the LIMIT on the query itself where possible, so that the planner sees it beside any ORDER BY."""
    limited = tree.query(f"FROM source LIMIT {int(rows)}", source=tree.subquery(query, "result"))
    if tree.modifier(query, "LIMIT") or query["type"] != "SELECT_NODE":
        return limited
    if isinstance(query["from_table"], dict) and query["from_table"]["type"] == "SHOW_REF":
        return limited
    return {**query, "modifiers": [*query["modifiers"], *limited["modifiers"]]}


def origin_of(result: Result, name: str) -> Any:
    """Where a column comes from, if that is known."""
    return result._statement.outputs.get(fold_case(name))
