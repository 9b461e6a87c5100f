"""`ds.sql(...)` on Dataset, DataArray and DataTree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import xarray as xr

from sciduck_nb.session.connection import Params, default_connection
from sciduck_nb.session.result import Result


@xr.register_datatree_accessor("sql")
@xr.register_dataarray_accessor("sql")
@xr.register_dataset_accessor("sql")
class SqlAccessor:
    """Query this object, which is the table `ds`: `ds.sql("SELECT lat, avg(air) FROM ds GROUP BY lat")`."""

    def __init__(self, source: xr.Dataset | xr.DataArray | xr.DataTree) -> None:
        self._source = source

    def __call__(self, query: str, params: Params = None, tables: Mapping[str, Any] | None = None) -> Result:
        return default_connection().sql(query, params, {"ds": self._source, **(tables or {})})
