"""The ways into a store: a path, a zarr object, or `read_zarr`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sciduck_nb.errors import SqlError
from sciduck_nb.formats import Call, opening
from sciduck_nb.formats.cf.catalog import Selectors, selectors_of
from sciduck_nb.formats.zarr.catalog import ZarrCatalog, mount
from sciduck_nb.formats.zarr.hierarchy import Store
from sciduck_nb.storage import Access
from sciduck_nb.tables import Collection, Table


def open_path(path: str, access: Access) -> Collection:
    catalog = ZarrCatalog(Store(access.locate(path)))
    return mount(catalog, catalog.root)


def scan_path(path: str, access: Access) -> Collection:
    catalog = ZarrCatalog(Store(access.locate(path)))
    return mount(catalog, catalog.root, scanned=True)


def recognises(path: str, access: Access) -> bool:
    location = access.locate(path)
    return any(location.child(name).exists() for name in ("zarr.json", ".zgroup", ".zarray", ".zmetadata"))


def open_object(value: Any, name: str, access: Access) -> Table | Collection:
    """A Store, Group or Array of zarr-python. A group keeps the coordinates of its ancestors."""
    from sciduck_nb.formats.zarr.objects import location_of

    store, path = (value.store, value.path) if hasattr(value, "store_path") else (value, "")
    catalog = ZarrCatalog(Store(location_of(store), name))
    node = catalog.store.node(path)
    if node is not None and node.is_array:
        return catalog.read(Selectors(array_path=path))
    return mount(catalog, catalog.group(path))


def catalog_of(call: Call, more: Sequence[str] = ()) -> ZarrCatalog:
    """The store that is a call's first argument. `more` names the other positional arguments."""
    if len(call.args) != 1 + len(more):
        raise SqlError(f"Call {call.name}({', '.join(['store', *more])}), with any other argument as name := value.")
    store = call.args[0]
    if isinstance(store, str | os.PathLike) and os.fspath(store):
        location = call.access.locate(os.fspath(store))
        with opening(str(location)):
            return ZarrCatalog(Store(location))
    if call.types[0] == "TABLE" and hasattr(getattr(store, "store", store), "list_dir"):
        from sciduck_nb.formats.zarr.objects import location_of

        whole = not hasattr(store, "store_path")
        return ZarrCatalog(Store(location_of(store) if whole else location_of(store.store).child(store.path)))
    raise SqlError(f"The first argument of {call.name} must be a store's path or URL, or a zarr Store or Group.")


def read_zarr(call: Call) -> Table | Collection:
    selectors = selectors_of(call)
    if len(call.args) == 1 and call.types[0] == "TABLE" and hasattr(node := call.args[0], "store_path") and node.path:
        # Opened from the root, a group keeps the coordinates of its ancestors.
        key = "array_path" if selectors.array_path is not None or hasattr(node, "shape") else "group_path"
        inside: dict[str, Any] = {key: f"{node.path}/{getattr(selectors, key) or ''}".strip("/")}
        selectors, call = replace(selectors, **inside), replace(call, args=[node.store])
    catalog = catalog_of(call)
    with opening(catalog.label):
        return catalog.read(selectors)
