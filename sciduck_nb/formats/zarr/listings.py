"""The table functions that describe a store. None reads a chunk."""

from __future__ import annotations

import json
import math
from typing import Any

import pyarrow as pa

from sciduck_nb.errors import SourceError, SqlError, listed
from sciduck_nb.formats import Call, opening
from sciduck_nb.formats.cf.catalog import Selectors, selectors_of
from sciduck_nb.formats.cf.layout import Listing
from sciduck_nb.formats.cf.model import role_of
from sciduck_nb.formats.zarr.catalog import ZarrCatalog
from sciduck_nb.formats.zarr.groups import ZarrVariable
from sciduck_nb.formats.zarr.hierarchy import NotConsolidated
from sciduck_nb.formats.zarr.sources import catalog_of
from sciduck_nb.quoting import quote, quote_text
from sciduck_nb.tables import ArrowRecords, Table, distinct_names, fold_case

_TEXT, _NAMES, _LENGTHS = pa.string(), pa.list_(pa.string()), pa.list_(pa.uint64())
_PATHS = ("group_path", "array_path")
_METADATA = {
    "name": _TEXT, "dims": _NAMES, "dtype": _TEXT, "shape": _LENGTHS, "chunk_shape": _LENGTHS, "attrs": _TEXT,
    "role": _TEXT, "array_path_dims": _NAMES,
}  # fmt: skip
_TABLES = {
    "group_path": _TEXT, "schema_name": _TEXT, "table_name": _TEXT, "dims": _NAMES, "shape": _LENGTHS,
    "chunk_shape": _LENGTHS, "data_vars": _NAMES, "coord_vars": _NAMES,
}  # fmt: skip
_VIEWS = {"schema_name": _TEXT, "view_name": _TEXT, "sql": _TEXT}


def _records(label: str, columns: dict[str, pa.DataType], rows: list[tuple[Any, ...]]) -> Table:
    arrays = {name: pa.array([row[n] for row in rows], type) for n, (name, type) in enumerate(columns.items())}
    return ArrowRecords(label, pa.table(arrays))


def read_zarr_metadata(call: Call) -> Table:
    selectors, catalog = selectors_of(call, _PATHS), catalog_of(call)
    with opening(catalog.label):
        variables = sorted(_variables(catalog, selectors), key=lambda variable: variable.path)
        return _records(catalog.label, _METADATA, [_describe(catalog, variable) for variable in variables])


def _variables(catalog: ZarrCatalog, selectors: Selectors) -> list[Any]:
    if (path := selectors.array_path) is not None:
        node, atlas = catalog.store.node(path), catalog.atlas(path)
        if node is None or node.is_array or not atlas or atlas.dims_of(path) is None:
            return [catalog.variable(path)]
        groups = list(catalog.group(path).walk())
    elif (path := selectors.group_path) is not None:
        groups = [catalog.group(path)]
        # The tables of a group inside an AnnData are made of parts that lie in its subgroups.
        tables = catalog.tables(path) if catalog.atlas(path) else []
        parts = {part for table in tables for part in (*table.data_vars, *table.coord_vars)}
        below = [variable for group in groups[0].walk() for variable in group.variables.values()] if parts else []
        return list(
            dict.fromkeys(
                [*groups[0].variables.values(), *(v for v in below if v.path in parts or v.group.path in parts)]
            )
        )
    else:
        groups = list(catalog.root.walk())
    return [variable for group in groups for variable in group.variables.values()]


def _describe(catalog: ZarrCatalog, variable: ZarrVariable) -> tuple[Any, ...]:
    if variable.problem:
        return variable.path, [], "unsupported", [], [], _json({"error": variable.problem}), "unsupported", []
    atlas = catalog.atlas(variable.path)
    try:
        role = variable.group.roles[variable.name]
    except NotConsolidated:
        role = role_of(variable, set(), set())
    if atlas and role in ("bounds", "aux_coord"):
        role = "data"
    return (
        variable.path,
        variable.dims if variable.own_names else [],
        str(variable.node.metadata.type),
        variable.shape,
        variable.chunk_shape,
        _json(variable.attrs),
        role,
        (atlas and atlas.dims_of(variable.path)) or distinct_names(variable.dims),
    )


def _json(value: Any) -> str:
    """Python writes NaN bare, which is not JSON, so such numbers become text as they are in a fill value."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return list(map(finite, item))
        return json.dumps(item) if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()


def read_zarr_tables(call: Call) -> Table:
    selectors, catalog = selectors_of(call, _PATHS), catalog_of(call)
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
            table.chunk_shape,
            table.data_vars,
            table.coord_vars,
        )
        for table in tables
    ]
    return _records(catalog.label, _TABLES, rows)


def read_zarr_views(call: Call) -> Table:
    selectors_of(call, (), own=["view_names"])
    catalog = catalog_of(call, ["database"])
    store, database = call.args
    if not isinstance(store, str):
        raise SqlError("read_zarr_views needs the store's path or URL. Mount a zarr object with register().")
    if not isinstance(database, str) or not database.strip():
        raise SqlError("read_zarr_views: the database name must not be empty.")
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
        source = f"read_zarr({quote_text(store)}{group}, table_name := {quote_text(table.name)})"
        rows.append(
            (name, views[key], f"CREATE OR REPLACE VIEW {schema}.{quote(views[key])} AS SELECT * FROM {source};")
        )
    return _records(catalog.label, _VIEWS, rows)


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
