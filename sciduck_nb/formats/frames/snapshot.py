"""A data frame as it stands when the query is submitted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from sciduck_nb.formats.calendars.dates import calendar_held
from sciduck_nb.formats.memo import once_per_object
from sciduck_nb.formats.xarray.fields import field_of
from sciduck_nb.storage import Access
from sciduck_nb.tables import Field, Grid, Native, Table, distinct_names


def open_object(value: Any, name: str, access: Access) -> Table:
    if isinstance(value, pd.Series):
        value = value.to_frame(name if value.name is None else value.name)
    if isinstance(value, pd.DataFrame):
        # A named index holds data, such as the keys of a groupby.
        levels = [level for level in value.index.names if level is not None and level not in value.columns]
        value = value.reset_index(levels) if levels else value.copy(deep=False)
        for position, dtype in enumerate(value.dtypes):
            if convert := _conversion(dtype):
                value.isetitem(position, convert(value.iloc[:, position]))
        if any(calendar_held(value.iloc[:, n].to_numpy()) for n in np.flatnonzero(value.dtypes == np.dtype(object))):
            return _as_grid(value, name)
    elif isinstance(value, pa.RecordBatchReader):
        value = _drained(value)
    elif isinstance(value, pa.RecordBatch):
        value = pa.Table.from_batches([value])
    elif hasattr(value, "clone"):
        value = value.clone()
    return Native(name, value)


def _as_grid(frame: pd.DataFrame, label: str) -> Grid:
    """DuckDB's own scan would take cftime objects, which `to_pandas` and xarray's `to_dataframe` give, for text."""
    *names, row = distinct_names([*map(str, frame.columns), "row"])
    fields = [
        field_of(xr.Variable(row, column.array), f"{name} in {label}", "variable", name)
        for name, (_, column) in zip(names, frame.items(), strict=True)
    ]
    return Grid(label, {row: len(frame)}, [*fields, Field.positions(row, row, len(frame), hidden=True)])


@once_per_object
def _drained(reader: pa.RecordBatchReader) -> pa.Table:
    """A reader gives its rows once, and a second query must not find it empty."""
    return reader.read_all()


def _conversion(dtype: Any) -> Callable[[pd.Series], pd.Series] | None:
    """For the columns that DuckDB would refuse a whole frame for, such as those from `pd.cut`, FITS or HDF5."""
    labels = pd.IntervalDtype | pd.PeriodDtype
    if isinstance(dtype, np.dtype):
        return None if dtype.isnative else lambda column: column.astype(dtype.newbyteorder("="))
    if isinstance(dtype, pd.CategoricalDtype) and isinstance(dtype.categories.dtype, labels):
        return lambda column: column.cat.rename_categories(str)
    if isinstance(dtype, labels):
        return lambda column: column.astype("string")
    return (lambda column: column.sparse.to_dense()) if isinstance(dtype, pd.SparseDtype) else None
