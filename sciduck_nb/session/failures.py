"""Turns DuckDB's exceptions into ours: a few lines about the user's own SQL, with no internal names."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

from sciduck_nb import errors
from sciduck_nb.errors import Error, LimitError, SqlError, listed
from sciduck_nb.scan.executor import Monitor
from sciduck_nb.session.places import blamed, place
from sciduck_nb.session.vocabulary import Vocabulary
from sciduck_nb.storage import redact
from sciduck_nb.storage.urls import may_hold_credentials

MOST_OVERLOADS = 4
_INTERNAL = r"(?:__duckdb_(?:source|collection)_\w+|sciduck_(?!nb\b)\w+)"
_INTERNAL_CANDIDATE = re.compile(rf'"(\w+\.)?{_INTERNAL}(\.\w+)?"(, )?')
_GUESSES = re.compile(r"\n+\s*(Did you mean|Candidate bindings:|Candidate tables:) .*")
_WRAPPED_WRITE = re.compile(r"Async write failed for range \[.*?\]: (\{.*\})")
_OUR_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type) and issubclass(kind, Error)}
#: DuckDB flattens an exception from one of our scalar functions into text.
_FROM_FUNCTION = re.compile(rf"executing the UDF: ({'|'.join(_OUR_ERRORS)}): (.*?)(?:\n\n|$)", re.DOTALL)


@contextmanager
def translated(monitor: Monitor, sql: str, vocabulary: Vocabulary | None = None) -> Iterator[None]:
    """`vocabulary` supplies near matches for a name that was not found."""
    try:
        yield
    except RecursionError:
        raise LimitError("This query nests too deeply. Put long lists in IN (...) or in a table.") from None
    except MemoryError:
        raise LimitError(
            "This does not fit in memory. Narrow the query, or stream it with to_reader(), to_parquet() or to_zarr()."
        ) from None
    except Exception as error:
        # Its traceback reaches DuckDB's result, which holds the monitor where the garbage collector cannot look.
        original, monitor.error = monitor.error, None
        if monitor.cancelled:
            raise KeyboardInterrupt from None
        if original is not None:
            raise original from original.__cause__
        if isinstance(error, Error):
            if len(error.args) == 1 and "\n" not in str(error):
                error.args = (_placed(str(error), sql, ""),)
        elif isinstance(error, duckdb.Error | OSError):
            if ours := _FROM_FUNCTION.search(str(error)):
                raise _OUR_ERRORS[ours[1]](redact(ours[2])) from None
            raise SqlError(_message(str(error), sql, vocabulary)) from None
        raise


def _message(message: str, sql: str, vocabulary: Vocabulary | None) -> str:
    summary, _, excerpt = message.partition("\n\nLINE ")
    summary = _WRAPPED_WRITE.sub(lambda found: json.loads(found[1])["exception_message"], summary)
    summary = _INTERNAL_CANDIDATE.sub("", summary).replace("Values list ", "Table ")
    summary = re.sub(_INTERNAL, lambda name: name[0] if name[0] in sql else "…", summary)
    summary = re.sub(r"STRUCT\(cftime_(\w+) BIGINT\)", r"\1 date", summary)
    if vocabulary is not None:
        with suppress(duckdb.Error):  # A failed transaction answers no questions.
            summary = _with_near_matches(summary, sql, vocabulary)
    return _placed(_with_few_overloads(summary.rstrip(", \n")), sql, excerpt)


def _placed(summary: str, sql: str, excerpt: str) -> str:
    if may_hold_credentials(sql):
        return redact(re.sub(r'(?s) at or near ".*', "", summary))
    summary = redact(summary)
    marked = place(sql, summary, excerpt)
    return f"{summary}\n\n{marked}" if marked else summary


def _with_few_overloads(summary: str) -> str:
    head, title, rest = summary.partition("\tCandidate functions:\n")
    overloads = [line.strip().replace(", /)", ")") for line in rest.splitlines()]
    more = [f"and {len(overloads) - MOST_OVERLOADS} more"] if len(overloads) > MOST_OVERLOADS + 1 else []
    shown = overloads[:MOST_OVERLOADS] + more if more else overloads
    return head + "\n  ".join(["It takes:", *shown]) if title else summary


def _with_near_matches(summary: str, sql: str, vocabulary: Vocabulary) -> str:
    """DuckDB knows neither the notebook's variables nor hidden columns, and it guesses however far off."""
    culprit = blamed(summary)
    if culprit is None or not re.search("not found|does not (exist|have a column)", summary):
        return summary
    guesses = _GUESSES.search(summary)
    theirs = [name.rpartition(".")[2] for name in re.findall(r'"(.+?)"', guesses[0])] if guesses else []
    if culprit.role == "table":
        choices = vocabulary.tables()
    elif culprit.role == "function":
        choices = vocabulary.functions()
    elif culprit.role == "column":
        choices = list(dict.fromkeys([*vocabulary.columns_in(sql), *theirs]))
    else:
        return summary
    by_case = {choice.lower(): choice for choice in choices if choice.lower() != culprit.name.lower()}
    if near := difflib.get_close_matches(culprit.name.lower(), by_case):
        hint = f"Did you mean {listed(by_case[name] for name in near)}?"
    elif culprit.role == "column" and len(by_case) < len(choices):
        return summary  # The column exists, but not in this part of the query.
    else:
        hint = f"Choose from: {listed(by_case.values())}." if by_case and culprit.role != "function" else ""
    return f"{_GUESSES.sub('', summary)}\n{hint}"
