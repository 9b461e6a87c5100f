"""What a connection does on its own thread: resolve a statement, plan it, and hand it to DuckDB."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import duckdb

from sciduck_nb.engine import Engine, Form, Signature
from sciduck_nb.plan.frame import Context
from sciduck_nb.plan.planner import optimize
from sciduck_nb.scan.executor import Monitor, Stats
from sciduck_nb.scan.partials import EvaluationError
from sciduck_nb.session.staleness import Changes
from sciduck_nb.sql.context import Catalog
from sciduck_nb.sql.definitions import Definitions
from sciduck_nb.sql.render import Prober, Renderer
from sciduck_nb.sql.statement import Statement
from sciduck_nb.sql.tree import Node

T = TypeVar("T")
#: Answers a planned query without submitting it, or gives None.
Shortcut = Callable[[Node, Context], T | None]


@dataclass
class Submitted:
    """DuckDB's answer, with the renderer that keeps its sources mounted."""

    result: Any
    renderer: Renderer


class Core:
    def __init__(self, engine: Engine, optimizes: bool) -> None:
        self.engine, self.optimizes = engine, optimizes
        self.catalog = Catalog(engine, Definitions(engine))
        self.changes = Changes()
        #: Drains the reader that holds the connection, if there is one.
        self.release: Callable[[], None] | None = None

    def free(self) -> None:
        if (release := self.release) is not None:
            self.release = None
            release()

    def bind(self, statement: Statement, monitor: Monitor) -> Signature:
        renderer = Renderer(self.engine, monitor)
        return self.engine.bind(statement.render(renderer), renderer.values)

    def context(self, monitor: Monitor) -> Context:
        return Context(Prober(self.engine, monitor), self.catalog.definitions, ())

    def plan(
        self, statement: Statement, monitor: Monitor, folds: bool = True, only_describes: bool = False
    ) -> Statement:
        if not (self.optimizes and statement.can_optimize):
            return statement
        planned = statement.copy()
        for node in planned.queries:
            optimize(node, replace(self.context(monitor), only_describes=only_describes), folds)
        return planned

    def run(
        self,
        statement: Statement,
        monitor: Monitor,
        form: Form,
        fetch: Callable[[Submitted], T],
        shortcut: Shortcut[T] | None = None,
    ) -> T:
        try:
            planned = self.plan(statement, monitor)
            if shortcut and planned.query and (found := shortcut(planned.query, self.context(monitor))) is not None:
                return found
            return fetch(self._submit(planned, monitor, form))
        except duckdb.Error:
            if not isinstance(monitor.error, EvaluationError):
                raise
        monitor.finish()
        monitor.error, monitor.stats = None, Stats()
        return fetch(self._submit(self.plan(statement, monitor, folds=False), monitor, form))

    def _submit(self, planned: Statement, monitor: Monitor, form: Form) -> Submitted:
        renderer = Renderer(self.engine, monitor, prunes=self.optimizes)
        sql = planned.render(renderer)
        return Submitted(self.engine.submit(sql, renderer.values, form), renderer)
