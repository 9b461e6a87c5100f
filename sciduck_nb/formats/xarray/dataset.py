"""A Dataset's variables as grids."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import xarray as xr
from xarray.core.indexing import PandasMultiIndexingAdapter

from sciduck_nb.errors import SourceError, listed
from sciduck_nb.formats.cf.model import names_in
from sciduck_nb.formats.xarray.fields import field_of
from sciduck_nb.storage import Access, LocalLocation
from sciduck_nb.tables import Collection, GridCollection, Member, Table, fold_case

_METADATA_FILES = ("", "zarr.json", ".zmetadata", ".zgroup")


def open_object(value: xr.Dataset | xr.DataArray | xr.DataTree, name: str, access: Access) -> Collection:
    if isinstance(value, xr.DataTree):
        return TreeCollection(name, value)
    if isinstance(value, xr.DataArray):
        label = "value" if value.name is None or value.name in value.coords else value.name
        value = value.to_dataset(name=label)
    return collection_of(value, name, _stamp(value))


def collection_of(dataset: xr.Dataset, label: str, stamp: Callable[[], Hashable] | None = None) -> GridCollection:
    support = {
        name
        for variable in dataset.variables.values()
        for found in (variable.attrs, variable.encoding)
        if found
        for name in names_in(found, "bounds", "climatology", "grid_mapping")
    }
    source = dataset.encoding.get("source")
    store = f"{label} ({os.path.basename(source.partition('?')[0].rstrip('/'))})" if isinstance(source, str) else label
    members, coords = [], set(dataset.coords)
    for key, variable in dataset.variables.items():
        name, dims = str(key) or "value", tuple(map(str, variable.dims))
        if dims == (name,):
            if isinstance(variable._data, PandasMultiIndexingAdapter):
                continue  # Its levels are coordinates, and the dimension gives positions.
            role = "dimension"
        elif name in support and (key not in coords or variable.ndim > 1):
            role = "support"
        else:
            role = "coordinate" if key in coords else "variable"
        opener = partial(field_of, variable, f"{name} in {store}", role)
        members.append(Member(name, dims, role, opener))
    sizes = {str(dim): size for dim, size in dataset.sizes.items()}
    return GridCollection(label, sizes, members, stamp, dict(dataset.attrs))


def _stamp(dataset: xr.Dataset) -> Callable[[], Hashable] | None:
    """Lazy variables are read when the query runs, so a result must notice if their file is replaced."""
    source = dataset.encoding.get("source")
    if not isinstance(source, str) or all(variable._in_memory for variable in dataset.variables.values()):
        return None
    return lambda: tuple(LocalLocation(source).child(name).stamp() for name in _METADATA_FILES)


class TreeCollection(Collection):
    """Each group is a bare name under its path, and each of its grids is under that: `tree.ocean.time_lat`."""

    def __init__(self, label: str, root: xr.DataTree) -> None:
        self.groups: dict[str, GridCollection] = {}
        tables: dict[str, Any] = {}
        for path, node in root.subtree_with_keys:
            path = "" if path == "." else path
            if node.data_vars:
                dataset = node.to_dataset()
                written = f"{label}.{path.replace('/', '.')}".rstrip(".")
                group = self.groups[path] = collection_of(dataset, written, _stamp(dataset))
                tables.update({f"{path}/{name}".lstrip("/"): table for name, table in group.tables.items()})
        super().__init__(label, tables)

    def table(self, name: str) -> Table | Collection:  # type: ignore[override]
        return self.groups[name] if name in self.groups else super().table(name)

    def choose(self, names: set[str], star: bool) -> str:
        holding = [
            path
            for path, group in self.groups.items()
            if any(member.role == "variable" and fold_case(key) in names for key, member in group.members.items())
        ]
        holding = holding or ([""] if "" in self.groups else list(self.groups))
        if len(holding) != 1 and "" not in holding:
            raise SourceError(
                f"{self.label} has several groups. Name one: {listed(g.label for g in self.groups.values())}."
            )
        path = "" if "" in holding else holding[0]
        return f"{path}/{self.groups[path].choose(names, star)}"

    def bare(self, name: str) -> Table:
        path, _, table = name.rpartition("/")
        return self.groups[path].bare(table) if path in self.groups else super().table(name)
