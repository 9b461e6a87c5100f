"""Views and macros over sources.

DuckDB cannot look our sources up by itself, so it stores a stand-in with the right columns whose body is one call
of `error()`. The message carries the real definition, which the resolver inlines wherever the name is used. These
messages end up in users' database files: keep reading every version ever written.
"""

from __future__ import annotations

import functools
import itertools
import json
from dataclasses import asdict, dataclass, field
from typing import Any

from sciduck_nb.engine import Engine, helper
from sciduck_nb.errors import SqlError
from sciduck_nb.quoting import quote_text
from sciduck_nb.sql import tree
from sciduck_nb.sql.tokens import between_commas, names_in, tokenize
from sciduck_nb.sql.tree import Node
from sciduck_nb.tables import fold_case

MARKER = "This reads a scientific source. Name it directly in a sciduck_nb query. Definition: "
VERSION = 1

#: DuckDB calls these stable within a query, or does not rate them, but two runs can differ.
_UNREPEATABLE = {
    "now", "today", "current_date", "current_time", "current_timestamp", "get_current_time", "get_current_timestamp",
    "localtime", "localtimestamp", "current_localtime", "current_localtimestamp", "transaction_timestamp",
    "getvariable", "current_setting", "txid_current", "ago",
}  # fmt: skip
_SET_RETURNING = {"unnest", "unlist"}


@dataclass
class Definition:
    sql: str
    directory: str
    #: Names the Python objects that were in scope, while the connection that defined it lives.
    pin: str | None = None
    #: The table that each bare name meant, in the order they are resolved.
    choices: list[str] | None = None
    #: A macro's (name, type, default), as SQL or None.
    parameters: list[list[str | None]] = field(default_factory=list)

    def stand_in(self) -> str:
        return f"error({quote_text(MARKER + json.dumps({'version': VERSION, **asdict(self)}))})"

    @classmethod
    def found_in(cls, sql: str) -> Definition | None:
        for token in tokenize(sql) if MARKER in sql else ():
            if token.value.startswith(MARKER):
                stored = json.loads(token.value.removeprefix(MARKER))
                if stored.pop("version") > VERSION:
                    raise SqlError("A newer sciduck_nb made this view or macro. Upgrade, or define it again.")
                return cls(**stored)
        return None


@dataclass(frozen=True)
class View:
    database: str
    schema: str
    name: str
    column_aliases: list[str]
    body: str


@dataclass(frozen=True)
class Function:
    """What is known of all the overloads of one name."""

    kinds: frozenset[str]
    volatile: bool
    bodies: tuple[str, ...]


_FUNCTIONS = """
    SELECT lower(function_name), list(DISTINCT function_type), bool_or(stability = 'VOLATILE'),
           coalesce(list(macro_definition) FILTER (macro_definition IS NOT NULL), [])
    FROM duckdb_functions() GROUP BY 1
"""


def _functions(engine: Engine) -> dict[str, Function]:
    return {
        name: Function(frozenset(kinds), bool(volatile), tuple(bodies))
        for name, kinds, volatile, bodies in engine.rows(_FUNCTIONS)
    }


@functools.cache
def builtins() -> dict[str, Function]:
    return _functions(helper())


@functools.lru_cache(maxsize=1024)
def _called_in(sql: str) -> frozenset[str]:
    tokens = tokenize(sql)
    calls = {fold_case(name.value) for name, after in itertools.pairwise(tokens) if after.text == "("}
    return frozenset(calls | {token.word for token in tokens} & (_UNREPEATABLE | {"sample", "tablesample"}))


class Definitions:
    """A connection's views and functions."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._version: int | None = None
        self._functions: dict[str, Function] = {}
        self.pins: dict[str, Any] = {}
        # Listing functions is slow, and a new database in memory has none of its own.
        is_stored = engine.rows("SELECT 1 FROM duckdb_databases() WHERE path IS NOT NULL")
        self._replaced: set[str] | None = None if is_stored else set()

    def replaced(self) -> set[str]:
        """The built-in functions whose names a macro has taken."""
        if self._replaced is None:
            macros = (
                "SELECT lower(function_name) FROM duckdb_functions() WHERE function_type = 'macro' AND NOT internal"
            )
            self._replaced = {name for (name,) in self.engine.rows(macros)} & builtins().keys()
        return self._replaced

    def function(self, name: str) -> Function | None:
        name = fold_case(name)
        if name in builtins() and name not in self.replaced():
            return builtins()[name]
        if not name.isidentifier() and len(name) < 4:
            return None
        if self._version != self.engine.catalog_version():
            self._functions, self._version = _functions(self.engine), self.engine.catalog_version()
        return self._functions.get(name)

    def forget(self) -> None:
        self._version = self._replaced = None

    def release_unused_pins(self) -> None:
        if self.pins:
            macros = (
                "SELECT macro_definition FROM duckdb_functions() WHERE NOT internal AND macro_definition IS NOT NULL"
            )
            bodies = " ".join([*(view.body for view in self.views()), *(row[0] for row in self.engine.rows(macros))])
            self.pins = {pin: names for pin, names in self.pins.items() if pin in bodies}

    def macro(self, name: str) -> Definition | None:
        function = self.function(name)
        return Definition.found_in(function.bodies[0]) if function and function.bodies else None

    def reached(self, names: set[str] | frozenset[str]) -> set[str]:
        """These function names, and all that their macro bodies call."""
        seen, pending = set(), set(names)
        while pending:
            seen.add(name := pending.pop())
            function = None if name in _SYNTAX else self.function(name)
            for body in function.bodies if function else ():
                pending |= _called_in(body) - seen
        return seen

    def is_aggregate(self, function: Node) -> bool:
        """True also for a macro that aggregates."""
        if function["class"] != "FUNCTION":
            return False
        found = [self.function(name) for name in self.reached({function["function_name"]}) - _SYNTAX]
        return any(entry and "aggregate" in entry.kinds and "scalar" not in entry.kinds for entry in found)

    def is_volatile(self, holder: Any) -> bool:
        """Whether two runs can differ."""
        names = set()
        for part in tree.walk(holder):
            if part.get("sample"):
                return True
            if "function_name" in part:
                names.add(fold_case(part["function_name"]))
            elif part.get("class") == "COLUMN_REF" and fold_case(part["column_names"][0]) in _UNREPEATABLE:
                return True
        sampled = any(binding.sample for binding in tree.bindings(holder))
        return sampled or self._any_volatile(names)

    def is_volatile_sql(self, sql: str) -> bool:
        return self._any_volatile(set(_called_in(sql)))

    def _any_volatile(self, names: set[str]) -> bool:
        # Builtin macros use error() to check their arguments, which changes no value.
        reached = self.reached(names) - ({"error"} - names)
        found = [self.function(name) for name in reached - _SYNTAX]
        return bool(reached & {*_UNREPEATABLE, "sample", "tablesample"}) or any(f and f.volatile for f in found)

    def is_row_wise(self, expression: Node) -> bool:
        """Whether an expression gives one repeatable value per row, from that row alone."""
        for part in tree.parts(expression):
            if part["class"] in ("WINDOW", "STAR", "POSITIONAL_REFERENCE", "DEFAULT") or self.is_aggregate(part):
                return False
            if "function_name" in part and self.reached({part["function_name"]}) & _SET_RETURNING:
                return False
        return not self.is_volatile(expression)

    def views(self) -> list[View]:
        """Those that an unqualified name would find first come first."""
        listing = """
            SELECT database_name, schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal
            ORDER BY NOT temporary, database_name <> current_database(), schema_name <> current_schema()
        """
        return [View(*place, *split_view(sql)[1:]) for *place, sql in self.engine.rows(listing)]  # type: ignore

    def view(self, path: list[str]) -> tuple[View, list[str]] | None:
        """The view with this name, and the bodies of it and of every view that it may use."""
        views = self.views()
        *prefix, name = map(fold_case, path)
        for view in views:
            database, schema = fold_case(view.database), fold_case(view.schema)
            if fold_case(view.name) == name and prefix in ([], [schema], [database], [database, schema]):
                bodies = [view.body]
                for body in bodies:
                    used = names_in(body)
                    bodies += [v.body for v in views if fold_case(v.name) in used and v.body not in bodies]
                return view, bodies
        return None


#: Words that come before a bracket without being functions. Looking them up would list the whole catalog.
_SYNTAX = frozenset(
    {"(", ",", "=", "and", "or", "not", "in", "when", "then", "else", "case", "cast", "try_cast", "coalesce", "select"}
    | {"as", "from", "where", "by", "over", "filter", "on", "using", "join", "exists", "any", "all", "values", "try"}
    | {"sample", "tablesample", "between", "lambda", "decimal", "distinct", "array", *_SET_RETURNING, *_UNREPEATABLE}
)


def split_view(sql: str) -> tuple[str, list[str], str]:
    """A CREATE VIEW statement's text up to its query, its column names if it lists them, and the query."""
    tokens = tokenize(sql)
    split = next((i for i, token in enumerate(tokens[:-1]) if token.word == "as" and token.depth == 0), None)
    if split is None:
        return sql, [], ""
    opening = next((i for i, token in enumerate(tokens[:split]) if token.text == "("), None)
    aliases = [] if opening is None else [item[0].value for item in between_commas(tokens, opening)]
    last = tokens[-2] if tokens[-1].text == ";" else tokens[-1]
    return sql[: tokens[split].stop], aliases, sql[tokens[split + 1].start : last.stop]
