"""Opens a Zarr store by path."""

from __future__ import annotations

import xarray as xr

from sciduck_nb.errors import SourceError
from sciduck_nb.formats import Call
from sciduck_nb.formats.xarray.dataset import collection_of
from sciduck_nb.storage import Access
from sciduck_nb.tables import GridCollection, Table


def open_path(path: str, access: Access) -> GridCollection:
    location = access.locate(path)
    if not location.exists():
        raise SourceError(f"There is no store at {location}.")
    dataset = xr.open_zarr(location.local_path, chunks=None, consolidated=False, create_default_indexes=False)
    names = ["zarr.json", ".zgroup", *(f"{v}/{file}" for v in dataset.variables for file in ("zarr.json", ".zarray"))]
    return collection_of(dataset, path, lambda: tuple(location.child(name).stamp() for name in names))


def read_zarr(call: Call) -> Table:
    def read(store: str, table_name: str | None = None) -> Table:
        tables = open_path(store, call.access)
        return tables.table(table_name or tables.choose(set(), star=True))

    return call.apply(read)
