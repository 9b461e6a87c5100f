"""The connection that every door goes through."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import duckdb

from sciduck_nb.engine import Engine
from sciduck_nb.errors import Error, SqlError, suggest
from sciduck_nb.quoting import quote
from sciduck_nb.scan.executor import Monitor
from sciduck_nb.session import commands, define
from sciduck_nb.session.core import Core
from sciduck_nb.session.depth import room_for
from sciduck_nb.session.failures import translated
from sciduck_nb.session.result import Result
from sciduck_nb.session.runner import Runner
from sciduck_nb.session.vocabulary import Vocabulary
from sciduck_nb.sql import tree
from sciduck_nb.sql.context import Names, matching_key
from sciduck_nb.sql.render import Prober
from sciduck_nb.sql.resolve import Resolver
from sciduck_nb.sql.sources import Registered, open_source
from sciduck_nb.sql.statement import Statement, resolve_statement
from sciduck_nb.sql.tokens import parameters, quote_schemas, replace_parameters, split_statements, tokenize
from sciduck_nb.storage import Access, redact
from sciduck_nb.tables import fold_case

T = TypeVar("T")
Params = Mapping[str, Any] | Sequence[Any] | None
#: DuckDB takes no parameters in these.
_LITERAL_ONLY = {"pivot", "pivot_wider", "set", "attach", "pragma"}


class Connection:
    """A DuckDB database that can also name scientific sources. Threads may share one; it runs a statement at a time."""

    #: Told when a caller starts, goes on and stops waiting. See display/progress.py.
    watcher: ClassVar[Any] = None

    def __init__(self, database: str | os.PathLike[str] = ":memory:", optimize: bool = True, **settings: Any) -> None:
        try:
            engine = Engine.open(os.fspath(database), **settings)
        except duckdb.Error as error:
            raise SqlError(redact(str(error))) from None
        self._core = Core(engine, optimize)
        self._runner = Runner(engine.connection.interrupt)
        self._closed = False
        weakref.finalize(self, self._runner.stop).atexit = False

    def sql(self, query: str, params: Params = None, tables: Mapping[str, Any] | None = None) -> Result:
        """Submit one or more statements, and return the last one's rows.

        `params` gives values for `$name` or `?`. `tables` names sources for this call only.
        """
        return self.submit(query, Names(dict(tables or {}), params))

    def register(self, name: str, source: Any, storage_options: Mapping[str, Any] | None = None) -> None:
        """Name a Dataset, AnnData, data frame, Result, path or URL for all later queries."""
        access = Access(state=self._core.catalog.state, storage_options=storage_options)

        def register() -> None:
            open_source(source, name, access)
            registered = self._core.catalog.registered
            registered.pop(matching_key(registered, name) or name, None)
            registered[name] = Registered(source, access)

        self.call(register, Monitor(), "")

    def unregister(self, name: str) -> None:
        registered = self._core.catalog.registered
        if (key := matching_key(registered, name)) is None:
            raise SqlError(f"Nothing is registered as {name!r}. {suggest(name, registered)}")
        del registered[key]

    def close(self) -> None:
        if not self._closed:
            self.call(self._core.engine.connection.close, Monitor(), "")
            self._closed = True
            self._runner.stop()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(
        self, job: Callable[[], T], monitor: Monitor, sql: str, exclusive: bool = True, names: Names | None = None
    ) -> T:
        """Run a job on the connection's thread, with DuckDB to itself."""
        if self._closed:
            raise Error("This connection is closed. Open another with sciduck_nb.connect().")

        def guarded() -> T:
            if exclusive:
                self._core.free()
            with room_for(sql), translated(monitor, sql, Vocabulary(self._core.catalog, names) if names else None):
                return job()

        if (watcher := self.watcher) is None:
            return self._runner.call(guarded, monitor)
        watcher.enter(monitor)
        try:
            return self._runner.call(guarded, monitor, watcher.tick)
        finally:
            watcher.leave(monitor, continues=not exclusive)

    def submit(self, query: str, names: Names) -> Result:
        """Like `sql`, for a door that has more names to offer."""
        if not isinstance(query, str):
            raise SqlError(f"A query is text, not {type(query).__name__}.")
        monitor = Monitor()

        def submit_all() -> Result:
            statements = split_statements(query)
            if len(statements) != 1:
                # A syntax error anywhere stops all of it, before anything has run.
                self._core.engine.connection.extract_statements(query)
            if not statements:
                raise SqlError("There is no statement to run.")
            _check_count(statements[-1], names.params)
            for text in statements:
                result = self._submit_one(quote_schemas(replace_parameters(text, _named)), names, monitor)
            result._query = query
            return result

        return self.call(submit_all, monitor, query, names=names)

    def _submit_one(self, text: str, names: Names, monitor: Monitor) -> Result:
        core, tokens = self._core, tokenize(text)
        words = {fold_case(token.value) for token in tokens if token.is_name}
        core.catalog.install_functions(words)
        nested = functools.partial(self._submit_one, monitor=monitor)
        answer = commands.handle(commands.Request(text, tokens, names, core.catalog, nested))
        if answer is not None:
            return nested(answer, names) if isinstance(answer, str) else answer
        resolver = Resolver(
            core.catalog, names, Prober(core.engine, monitor), lambda sql: nested(sql, names).to_arrow()
        )
        if kind := define.defined_kind(tokens):
            text = define.stand_in(text, kind, resolver)
            statement = Statement(text, [text], {})
        else:
            if not words.isdisjoint(_LITERAL_ONLY) and _needs_literals(text, tokens[0].word):
                text = define.with_literals(text, resolver)
            statement = resolve_statement(text, resolver)
        inputs = resolver.inputs
        if statement.query is not None and not inputs.runs_once:
            inputs.volatile |= core.catalog.definitions.is_volatile(statement.query)
            return Result(self, statement, inputs, core.bind(statement, monitor))
        if tokens[0].word in ("begin", "start", "commit", "end", "rollback", "abort"):
            core.engine.in_transaction = tokens[0].word in ("begin", "start")
        core.changes.check(inputs, core.changes.clock, stores=inputs.has_results)
        result = Result.run_now(self, statement, inputs, monitor)
        core.changes.record(tokens)
        if tokens[0].word in ("rollback", "abort"):
            core.catalog.installed.clear()
        if kind or tokens[0].word in ("drop", "rollback", "abort", "attach", "detach"):
            core.catalog.definitions.forget()
        if tokens[0].word == "drop" or (kind and "replace" in words):
            core.catalog.definitions.release_unused_pins()
        return result


def _named(name: str) -> str:
    return f"${name}" if name.isidentifier() or name.isdigit() else f"${quote(name)}"


def _needs_literals(text: str, first: str) -> bool:
    return first in _LITERAL_ONLY or ("pivot" in text.lower() and tree.try_parse(text) is None)


def _check_count(text: str, params: Params) -> None:
    if params is None or isinstance(params, Mapping):
        return
    if isinstance(params, str | bytes) or not hasattr(params, "__len__"):
        raise SqlError("params is a list of values for ?, or a dict of values for $name.")
    wanted = max((int(name) for _, _, name in parameters(tokenize(text)) if name.isdigit()), default=0)
    if wanted != len(params):
        raise SqlError(f"The statement takes {wanted} positional parameters, but {len(params)} were given.")


def connect(database: str | os.PathLike[str] = ":memory:", **settings: Any) -> Connection:
    """Open a connection. `optimize=False` turns off pruning and folding; other settings are DuckDB's."""
    return Connection(database, **settings)


_default_lock = threading.Lock()


def default_connection() -> Connection:
    """The connection behind `sciduck_nb.sql`, `ds.sql` and the magic."""
    with _default_lock:
        return _default(os.getpid())


@functools.cache
def _default(process: int) -> Connection:
    return Connection()


def sql(query: str, params: Params = None, tables: Mapping[str, Any] | None = None) -> Result:
    """Submit statements on the default connection. See `Connection.sql`."""
    return default_connection().sql(query, params, tables)
