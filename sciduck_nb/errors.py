"""The exceptions users see, and helpers that word them."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class Error(Exception):
    """Base of every error that sciduck_nb raises."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        from sciduck_nb.display.traceback import short_traceback

        return short_traceback(self)


class SqlError(Error):
    """A statement is malformed, names something unknown, or failed in DuckDB."""


class SourceError(Error):
    """A store or object cannot be opened, or does not hold what was asked for."""


class ReadError(SourceError):
    """Part of a store could not be read or decoded."""


class LimitError(SourceError):
    """An input is past a documented limit."""


class OutputError(Error):
    """A result could not be written. Nothing partial is left behind."""


class StaleResultError(Error):
    """A result's inputs changed after the query was submitted."""

    @classmethod
    def of(cls, label: str) -> "StaleResultError":
        return cls(
            f"{label} has changed since this query was submitted, so its rows could differ. "
            "Run the query again, or call persist() on a result to keep its rows."
        )


class ResultShapeError(Error):
    """A result's rows do not form the grid that was asked for."""


def listed(names: Iterable[object], most: int = 20) -> str:
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence offering near matches, or else all the choices."""
    choices = list(choices)
    if near := difflib.get_close_matches(name, choices):
        return f"Did you mean {listed(near)}?"
    return f"Choose from: {listed(choices)}." if choices else "There are none."


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"This needs the {module} package. Install the extra: sciduck_nb[{extra}]") from error
