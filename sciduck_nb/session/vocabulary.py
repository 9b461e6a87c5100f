"""The names a query could use, for near matches, completion and listings. Call these on the connection's thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from sciduck_nb import formats
from sciduck_nb.errors import Error
from sciduck_nb.sql.context import Catalog, Inlinable, Names, matching_key
from sciduck_nb.sql.sources import Source, Sources, is_source
from sciduck_nb.sql.tokens import tokenize
from sciduck_nb.tables import Collection, GridCollection, Native

#: A collection may hold thousands of tables, and each has to be opened to learn its columns.
MOST_TABLES_OPENED = 30


class Vocabulary:
    def __init__(self, catalog: Catalog, names: Names) -> None:
        self.catalog, self.names = catalog, names
        self._sources = Sources(catalog, names)

    def tables(self) -> list[str]:
        return list(dict.fromkeys([*self.names.tables, *self.catalog.registered, *self.stored(), *self.variables()]))

    def stored(self) -> list[str]:
        """DuckDB's own tables and views."""
        return [row[0] for row in self.catalog.engine.rows("SHOW TABLES")]

    def variables(self) -> list[str]:
        return [name for name, value in self.names.namespace.items() if name[0] != "_" and self._is_source(value)]

    def functions(self) -> list[str]:
        builtin = [row[0] for row in self.catalog.engine.rows("SELECT DISTINCT function_name FROM duckdb_functions()")]
        ours = [name for format in formats.known() for name in (*format.table_functions, *format.scalar_functions)]
        return sorted({name for name in (*ours, *builtin) if name[0].isalpha() and not name.startswith("sciduck_")})

    def open(self, name: str) -> Source | None:
        """The source of this name or path, or None if it is DuckDB's. No row is consumed."""
        value = self.names.namespace.get(matching_key(self.names.namespace, name) or "")
        if isinstance(value, pa.RecordBatchReader):
            return Native(name, value.schema.empty_table())
        opener = self._sources.opener([name])
        return opener() if opener else None

    def columns_in(self, sql: str) -> list[str]:
        """The columns, hidden ones included, of every table that some word of the text names."""
        tokens = tokenize(sql)
        known = {name.lower() for name in self.tables()}
        found: list[str] = []
        for index, token in enumerate(tokens):
            # A string anywhere else is only a value, and a URL in it must not be fetched.
            is_table = index > 0 and tokens[index - 1].word in ("from", "join")
            if (token.is_name and token.value.lower() in known) or (is_table and self._is_source(token.value)):
                rest = tokens[index + 1 : index + 3]
                found += self.columns(token.value, rest[1].value if rest[1:] and rest[0].text == "." else None)
        return list(dict.fromkeys(found))

    def columns(self, name: str, table: str | None = None) -> list[str]:
        """Empty for a source that does not open: the query itself will say why."""
        with suppress(Error), formats.opening(name):
            source: Any = self.open(name)
            if source is None:
                query = "SELECT column_name FROM duckdb_columns() WHERE lower(table_name) = lower($name)"
                return [row[0] for row in self.catalog.engine.rows(query, {"name": name})]
            if isinstance(source, Collection) and table and matching_key(source.tables, table):
                source = source.table(table)
            return list(dict.fromkeys(self._columns(source)))
        return []

    def frame_columns(self, table: Native) -> list[tuple[str, str]]:
        """The name and SQL type of each."""
        handle = self.catalog.engine.mount(table.frame)
        signature = self.catalog.engine.bind(f'FROM "{handle.name}"')
        return list(zip(signature.names, map(str, signature.types), strict=True))

    def _columns(self, source: Any) -> Iterator[str]:
        if isinstance(source, Inlinable):
            yield from getattr(source, "columns", ())
        elif isinstance(source, GridCollection):
            yield from source.members
        elif isinstance(source, Collection):
            for name in list(source.tables)[:MOST_TABLES_OPENED]:
                with suppress(Error):
                    yield from self._columns(source.table(name))
        elif isinstance(source, Native):
            yield from (name for name, _ in self.frame_columns(source))
        else:
            yield from (column.name for column in source.columns)

    def _is_source(self, value: Any) -> bool:
        with suppress(Error):
            return is_source(value, self._sources.access)
        return False
