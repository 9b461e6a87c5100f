"""A result as a stream of batches, which survives other statements on its connection."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from sciduck_nb.errors import Error
from sciduck_nb.scan.executor import Monitor
from sciduck_nb.session.core import Submitted
from sciduck_nb.session.failures import translated

if TYPE_CHECKING:
    from sciduck_nb.session.connection import Connection


class OpenStream:
    """Owned by the connection, and touched only on its thread. When DuckDB is needed, the rest goes to a file."""

    def __init__(self, submitted: Submitted, monitor: Monitor, sql: str) -> None:
        self.monitor, self.sql = monitor, sql
        self._submitted: Submitted | None = submitted
        self._raw = submitted.result.arrow_reader()
        self.schema = self._raw.schema
        #: Read at once, so that a query that fails early does so here.
        self._first = self._read()
        self.spooled: Iterator[pa.RecordBatch] | None = None

    def _read(self) -> pa.RecordBatch | None:
        batch = next(self._raw, None) if self._submitted else None
        if batch is None:
            self.close()
        return batch

    def next(self) -> pa.RecordBatch | None:
        if self.spooled is not None:
            return next(self.spooled, None)
        first, self._first = self._first, None
        try:
            return first if first is not None else self._read()
        except BaseException:
            self.close()
            raise

    def spool(self) -> None:
        if self._submitted is None:
            self.spooled = iter(filter(None, [self._first]))
            return
        file = tempfile.TemporaryFile()  # noqa: SIM115 (the replay closes it)
        failure = None
        try:
            with translated(self.monitor, self.sql), pa.ipc.new_stream(file, self.schema) as writer:
                while (batch := self.next()) is not None:
                    writer.write_batch(batch)
        except BaseException as error:
            failure = error
            if "INTERRUPT Error" in str(error):  # Arrow's reader passes on only the text.
                failure = Error("This stream was interrupted, along with a later statement. Read the result again.")
            self.close()

        def replay() -> Iterator[pa.RecordBatch]:
            with file:
                if failure is not None:
                    raise failure
                file.seek(0)
                yield from pa.ipc.open_stream(file)

        self.spooled = replay()

    def close(self) -> None:
        if self._submitted is not None:
            self._raw.close()
            self._submitted = None
            self.monitor.finish()


class _Batches:
    def __init__(self, connection: Connection, stream: OpenStream) -> None:
        self.connection, self.stream, self.failed = connection, stream, False
        # Closing waits for the scan's threads, and a finaliser may be running on one of them.
        weakref.finalize(self, connection._runner.later, stream.close).atexit = False

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> pa.RecordBatch:
        stream = self.stream
        # Otherwise a stream that stopped early would look complete when read again.
        if self.failed:
            raise Error("This stream failed or was interrupted. Read the result again.")
        self.failed = True
        if stream.spooled is not None:
            batch = next(stream.spooled, None)
        else:
            batch = self.connection.call(stream.next, stream.monitor, stream.sql, exclusive=False)
        self.failed = False
        if batch is None:
            raise StopIteration
        return batch


def reader_of(connection: Connection, stream: OpenStream) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(stream.schema, _Batches(connection, stream))
