"""Turns DuckDB's exceptions into ours, without our rewritten SQL or internal names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from sciduck_nb.errors import Error, LimitError, SqlError
from sciduck_nb.scan.executor import Monitor

_INTERNAL_CANDIDATE = re.compile(r'"?(\w+\.)?sciduck_\w+(\.\w+)?"?(, )?')


@contextmanager
def translated(monitor: Monitor, sql: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise LimitError("This query nests too deeply. Put long lists in IN (...) or in a table.") from None
    except Exception as error:
        if monitor.cancelled:
            raise KeyboardInterrupt from None
        if isinstance(original := monitor.error, Error):
            raise original from original.__cause__
        if original is not None:
            raise Error(f"A source failed while it was read: {type(original).__name__}: {original}") from original
        if isinstance(error, duckdb.Error | OSError) and not isinstance(error, Error):
            raise SqlError(_message(str(error), sql)) from None
        raise


def _message(message: str, sql: str) -> str:
    summary, _, place = message.partition("\n\nLINE ")
    excerpt = place.partition(": ")[2].partition("\n")[0].strip(". ")
    summary = _INTERNAL_CANDIDATE.sub("", summary)
    return f"{summary}\n\nLINE {place}" if excerpt and excerpt in sql else summary
