"""A catalog's tables as rows, and as the SQL that mounts them."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from sciduck_nb.errors import SourceError, SqlError, listed
from sciduck_nb.formats import Call, opening
from sciduck_nb.formats.cf.catalog import Catalog, Selectors, selectors_of
from sciduck_nb.formats.cf.layout import Listing
from sciduck_nb.quoting import quote, quote_text
from sciduck_nb.tables import ArrowRecords, Table, fold_case

TEXT, NAMES, LENGTHS = pa.string(), pa.list_(pa.string()), pa.list_(pa.uint64())
PATHS = ("group_path", "array_path")
_TABLES = {
    "group_path": TEXT, "schema_name": TEXT, "table_name": TEXT, "dims": NAMES, "shape": LENGTHS,
    "chunk_shape": LENGTHS, "data_vars": NAMES, "coord_vars": NAMES,
}  # fmt: skip
_VIEWS = {"schema_name": TEXT, "view_name": TEXT, "sql": TEXT}


def records(label: str, columns: dict[str, pa.DataType], rows: list[tuple[Any, ...]]) -> Table:
    arrays = {name: pa.array([row[n] for row in rows], type) for n, (name, type) in enumerate(columns.items())}
    return ArrowRecords(label, pa.table(arrays))


def list_tables(catalog: Catalog, selectors: Selectors) -> Table:
    with opening(catalog.label):
        if selectors.array_path is not None:
            tables = [catalog.array_table(selectors.array_path)]
            if tables[0].problem:
                raise SourceError(tables[0].problem)
        else:
            tables = catalog.all_tables() if selectors.group_path is None else catalog.tables(selectors.group_path)
    rows = [
        (
            f"/{table.group}",
            table.group or "main",
            table.name if table.is_named and selectors.array_path is None else None,
            table.dims,
            table.shape,
            table.chunk_shape() if callable(table.chunk_shape) else table.chunk_shape,
            table.data_vars,
            table.coord_vars,
        )
        for table in tables
    ]
    return records(catalog.label, _TABLES, rows)


def list_views(catalog: Catalog, call: Call, function: str) -> Table:
    """For a call `(store, database, view_names := ...)`. The views call `function`."""
    selectors_of(call, (), own=["view_names"])
    store, database = call.args
    if not isinstance(store, str):
        raise SqlError(f"{call.name} needs a path or URL. Mount an object with register().")
    if not isinstance(database, str) or not database.strip():
        raise SqlError(f"{call.name}: the database name must not be empty.")
    with opening(catalog.label):
        tables = {f"{table.group}/{table.name}".lstrip("/"): table for table in catalog.all_tables() if table.is_named}
    views = _view_names(tables, call.named.get("view_names"))
    rows: list[tuple[Any, ...]] = [(None, None, f"ATTACH ':memory:' AS {quote(database)};")]
    created = {""}
    for key, table in tables.items():
        name = table.group or "main"
        schema = f"{quote(database)}.{quote(name)}"
        if table.group not in created:
            created.add(table.group)
            rows.append((name, None, f"CREATE SCHEMA IF NOT EXISTS {schema};"))
        group = f", group_path := {quote_text(table.group)}" if table.group else ""
        source = f"{function}({quote_text(store)}{group}, table_name := {quote_text(table.name)})"
        rows.append(
            (name, views[key], f"CREATE OR REPLACE VIEW {schema}.{quote(views[key])} AS SELECT * FROM {source};")
        )
    return records(catalog.label, _VIEWS, rows)


def _view_names(tables: dict[str, Listing], renames: Any) -> dict[str, str]:
    views = {key: table.name for key, table in tables.items()}
    known = f"The tables are: {listed(tables, 50)}."
    if not isinstance(renames, dict | None):
        raise SqlError(f"view_names must be a MAP from table to view name, such as MAP {{'x_y': 'grid'}}. {known}")
    by_case = {fold_case(key): key for key in tables}
    for given, name in (renames or {}).items():
        key = given if given in tables else by_case.get(fold_case(str(given).strip("/")))
        if key is None:
            raise SqlError(f"view_names has the key {given!r}, which is not a table of the store. {known}")
        if not isinstance(name, str) or not name.strip():
            raise SqlError(f"view_names gives {given!r} a name that is NULL or empty. {known}")
        views[key] = name
    seen: dict[tuple[str, str], str] = {}
    for key, name in views.items():
        if (other := seen.setdefault((fold_case(tables[key].group or "main"), fold_case(name)), key)) != key:
            raise SqlError(f"{other} and {key} would both be the view {name!r}. Rename one in view_names. {known}")
    return views
