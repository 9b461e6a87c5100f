"""The table functions that describe a store. None reads a chunk."""

from __future__ import annotations

import json
import math
from typing import Any

from sciduck_nb.formats import Call, opening
from sciduck_nb.formats.cf.catalog import Selectors, selectors_of
from sciduck_nb.formats.cf.listings import LENGTHS, NAMES, PATHS, TEXT, list_tables, list_views, records
from sciduck_nb.formats.cf.model import role_of
from sciduck_nb.formats.zarr.catalog import ZarrCatalog
from sciduck_nb.formats.zarr.groups import ZarrVariable
from sciduck_nb.formats.zarr.hierarchy import NotConsolidated
from sciduck_nb.formats.zarr.sources import catalog_of
from sciduck_nb.tables import Table, distinct_names

_METADATA = {
    "name": TEXT, "dims": NAMES, "dtype": TEXT, "shape": LENGTHS, "chunk_shape": LENGTHS, "attrs": TEXT,
    "role": TEXT, "array_path_dims": NAMES,
}  # fmt: skip


def read_zarr_metadata(call: Call) -> Table:
    selectors, catalog = selectors_of(call, PATHS), catalog_of(call)
    with opening(catalog.label):
        variables = sorted(_variables(catalog, selectors), key=lambda variable: variable.path)
        return records(catalog.label, _METADATA, [_describe(catalog, variable) for variable in variables])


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
    selectors = selectors_of(call, PATHS)
    return list_tables(catalog_of(call), selectors)


def read_zarr_views(call: Call) -> Table:
    return list_views(catalog_of(call, ["database"]), call, "read_zarr")
