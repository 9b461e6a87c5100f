"""SQL in a notebook over scientific data, where it lies. Importing this adds `.sql` to xarray's objects."""

from typing import Any

from sciduck_nb.display.progress import Progress
from sciduck_nb.doors import accessor  # noqa: F401 (registers `.sql`)
from sciduck_nb.errors import (
    Error,
    LimitError,
    OutputError,
    ReadError,
    ResultShapeError,
    SourceError,
    SqlError,
    StaleResultError,
)
from sciduck_nb.formats.anndata.subset import subset
from sciduck_nb.session.connection import Connection, connect, sql
from sciduck_nb.session.result import Result

__all__ = [
    "Connection",
    "Error",
    "LimitError",
    "OutputError",
    "ReadError",
    "Result",
    "ResultShapeError",
    "SourceError",
    "SqlError",
    "StaleResultError",
    "connect",
    "sql",
    "subset",
]

Connection.watcher = Progress()


def load_ipython_extension(shell: Any) -> None:
    from sciduck_nb.doors.magic import load

    load(shell)
