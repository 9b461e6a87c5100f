"""Turns a resolved tree back into SQL, mounting its sources for as long as the renderer lives."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb
import pyarrow as pa

from sciduck_nb.engine import Engine, Signature
from sciduck_nb.quoting import quote
from sciduck_nb.scan.executor import Monitor
from sciduck_nb.scan.streams import PLACEHOLDER, Scan, TableStream
from sciduck_nb.sql import tree
from sciduck_nb.sql.long_enums import is_long_enum, member_of
from sciduck_nb.sql.tree import Binding, Node, Param, Ref
from sciduck_nb.tables import Column, Native, Table, fold_case

#: The CTE definitions in scope, outermost first.
Ctes = tuple[Node, ...]


class Kept(Table):
    """Rows that DuckDB holds for us, with their exact types."""

    def __init__(self, handle: Any, row_count: int = 0) -> None:
        super().__init__("result", [], row_count)
        self.handle = handle

    @classmethod
    def counted(cls, engine: Engine, handle: Any) -> Kept:
        return cls(handle, engine.rows(f'SELECT count(*) FROM "{handle.name}"')[0][0])

    def ref(self, alias: str) -> Binding:
        return Binding(Scan(self), alias)


def typed(column: Column) -> Node:
    """The select item that gives a scanned column its SQL type."""
    item = tree.column(column.name)
    if column.cast and is_long_enum(column.cast):
        item = tree.call("cast_to_type", item, tree.parameter(member_of(column.cast)))
    elif column.cast:
        item = tree.expression(column.cast.replace("{}", "sciduck_value", 1), sciduck_value=item)
    return tree.named(item, column.name)


@dataclass
class Renderer:
    engine: Engine
    monitor: Monitor
    prunes: bool = False
    values: dict[str, Any] = field(default_factory=dict)
    _names: dict[Param, str] = field(default_factory=dict)
    _handles: list[Any] = field(default_factory=list)
    _casts: dict[str, str] = field(default_factory=dict)

    def sql(self, node: Node) -> str:
        return self._with_casts(tree.to_sql(node, self._render))

    def expression_sql(self, expression: Node) -> str:
        return self._with_casts(tree.expression_sql(expression, self._render))

    def _typed(self, column: Column) -> Node:
        """The cast goes in as text, since the tree of a long ENUM is slow to copy and to write."""
        mark, cast = f"sciduck_{uuid.uuid4().hex}", str(column.cast)
        if is_long_enum(cast):
            # The source of a PIVOT may hold no parameter, so a table of one value brings the type.
            self._handles.append(self.engine.keep(self.engine.submit("SELECT $member", {"member": member_of(cast)})))
            cast = f'cast_to_type({{}}, (FROM "{self._handles[-1].name}"))'
        self._casts[mark] = cast.replace("{}", quote(column.name), 1)
        return tree.named(tree.column(mark), column.name)

    def _with_casts(self, sql: str) -> str:
        while self._casts:
            sql = sql.replace(*self._casts.popitem())
        return sql

    def name(self, param: Param) -> str:
        name = self._names.setdefault(param, f"sciduck_{len(self._names)}")
        self.values[name] = param.value
        return name

    def _render(self, item: Param | Binding) -> Any:
        if isinstance(item, Param):
            return self.name(item)
        table = item.table
        if isinstance(table, Kept):
            handle = table.handle
        elif isinstance(table, Native):
            handle = self.engine.mount(table.frame)
        else:
            stream = TableStream(item.scan, item.columns, self.monitor, self.prunes)
            handle = self.engine.mount(stream)
        self._handles.append(handle)
        ref = {"type": "BASE_TABLE", "table_name": handle.name, "alias": item.alias}
        if isinstance(table, Kept | Native):
            return {**ref, "column_name_alias": item.column_aliases, "sample": item.sample}
        names = [name for name in stream.schema.names if name != PLACEHOLDER]
        # An ENUM of many categories is slow to parse, so only columns that are used get their SQL type.
        used = table.by_name if item.named is None else item.named
        columns = [table.by_name.get(name) if name in used else None for name in map(fold_case, names)]
        items = [self._typed(c) if c and c.cast else tree.column(name) for name, c in zip(names, columns, strict=True)]
        return tree.subquery(tree.select(items, ref), item.alias, item.column_aliases, item.sample)


def frame_ref(frame: pa.Table, alias: str = "sciduck_frame") -> Binding:
    return Binding(Scan(Native(alias, frame)), alias)


class Prober:
    """Asks DuckDB about parts of a query."""

    def __init__(self, engine: Engine, monitor: Monitor) -> None:
        self.engine, self.monitor = engine, monitor

    def bind(self, node: Node, ctes: Ctes = ()) -> Signature | None:
        """The columns of a query, or None if it does not stand alone."""
        renderer = Renderer(self.engine, self.monitor)
        try:
            return self.engine.bind(renderer.sql(within(node, ctes)), renderer.values)
        except duckdb.Error:
            return None

    def columns(self, ref: Ref, ctes: Ctes = ()) -> dict[str, Any] | None:
        """The types of a table reference's columns, by folded name."""
        found = self.bind(tree.star(ref), ctes)
        return dict(zip(map(fold_case, found.names), found.types, strict=True)) if found else None

    def types(self, expressions: Sequence[Node], source: Ref | None = None, ctes: Ctes = ()) -> list[Any] | None:
        found = self.bind(tree.select(list(expressions), source), ctes)
        return found.types if found else None

    def rows(self, node: Node, ctes: Ctes = ()) -> list[tuple[Any, ...]]:
        return self._run(node, ctes, "rows", lambda submitted: submitted.fetchall())

    def arrow(self, node: Node, ctes: Ctes = ()) -> pa.Table:
        return self._run(node, ctes, "arrow", lambda submitted: submitted.arrow_table())

    def keep(self, node: Node, ctes: Ctes = ()) -> Kept:
        return Kept.counted(self.engine, self._run(node, ctes, "rows", self.engine.keep))

    def _run(self, node: Node, ctes: Ctes, form: Any, fetch: Any) -> Any:
        renderer = Renderer(self.engine, self.monitor)
        sql = renderer.sql(within(node, ctes))
        if self.engine.in_transaction:
            self.engine.bind(sql, renderer.values)  # A mistake found this way does not abort the transaction.
        return fetch(self.engine.submit(sql, renderer.values, form))


def within(node: Node, ctes: Ctes) -> Node:
    """The query inside those enclosing CTEs that it uses."""
    wanted = _table_names(node) if ctes else set()
    for entry in reversed(ctes):
        if fold_case(entry["key"]) in wanted:
            node = {**tree.star(tree.subquery(node, "sciduck_inner")), "cte_map": {"map": [entry]}}
            wanted |= _table_names(entry)
    return node


def _table_names(node: Node) -> set[str]:
    return {fold_case(part["table_name"]) for part in tree.walk(node) if part.get("type") == "BASE_TABLE"}
