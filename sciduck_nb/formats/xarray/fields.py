"""An xarray variable as a column."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from xarray.core.indexing import PandasMultiIndexingAdapter

from sciduck_nb.errors import ReadError
from sciduck_nb.formats.calendars.dates import CALENDARS, calendar_held, canonical, first_present
from sciduck_nb.formats.memo import once_per_object
from sciduck_nb.formats.xarray.arrays import array_of
from sciduck_nb.quoting import quote_text
from sciduck_nb.tables import ChunkedArray, Codec, Field, Lookup, MemoryArray, arrow_type


class Texts(Codec):
    """Text, and Python objects with no better type, such as periods."""

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        with contextlib.suppress(pa.ArrowException, UnicodeError):
            if isinstance(texts := pa.array(values, pa.string(), from_pandas=True), pa.Array):
                return texts
        missing = pd.isna(values)
        return pa.array(
            [None if gone else self.text(value) for value, gone in zip(values, missing, strict=True)], pa.string()
        )

    def text(self, value: Any) -> str:
        """What is not UTF-8 shows as escapes."""
        stored = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
        return stored.decode(errors="backslashreplace")


class LazyTexts(Texts):
    """Objects that were not looked at before their column got its type. Numbers must not pass for text."""

    def __init__(self, label: str) -> None:
        self.label = label

    def text(self, value: Any) -> str:
        if not isinstance(value, str | bytes):
            raise ReadError(
                f"{self.label} holds Python objects of type {type(value).__name__}. "
                "Give it a NumPy type with astype(), or load() it so that its values decide the column's type."
            )
        return super().text(value)


class TextArray(MemoryArray):
    #: Converting strings holds the GIL. In small blocks, DuckDB works on one while the next is converted.
    weight = 8


def field_of(variable: xr.Variable, label: str, role: str, name: str) -> Field:
    described: dict[str, Any] = {
        "name": name,
        "dims": tuple(map(str, variable.dims)),
        "role": "variable" if role == "support" else role,
        "attrs": dict(variable.attrs),
    }
    if isinstance(variable.dtype, pd.CategoricalDtype):
        return _categories(pd.Categorical(variable.data), variable.shape, described)
    if not isinstance(variable.dtype, np.dtype):
        variable = variable.copy(data=np.asarray(variable.data, dtype=object))
    elif isinstance(variable._data, PandasMultiIndexingAdapter) and variable.dtype.kind in "OM":
        # xarray counts a level as lazy, but these need their values to get a type.
        variable = variable.to_base_variable().copy(data=variable.values)
    array = array_of(variable, label)
    if array.dtype.kind == "O":
        if variable.dtype.kind != "T" and (calendar := _calendar(variable, array)):
            return _dates(variable, array, calendar, described)
        if isinstance(array, MemoryArray):
            return _objects(array.values, described)
        return Field(**described, type=pa.string(), array=array, codec=LazyTexts(label))
    type = arrow_type(array.dtype)
    if array.dtype.kind == "M" and role != "variable" and _needs_nanoseconds(variable):
        type = pa.timestamp("ns")
    return Field(**described, type=type, array=array)


def _categories(categorical: pd.Categorical, shape: tuple[int, ...], described: dict[str, Any]) -> Field:
    """Numbers and times keep their type. Anything else is an ENUM, which sorts in the categories' order."""
    categories, cast = categorical.categories, None
    if categories.dtype.kind in "fiubMm":
        labels = pa.array(categories)
    else:
        labels = pa.array(categories.astype(str).to_numpy(object), pa.string())
        cast = enum_cast(labels.unique().to_pylist())
    codes = MemoryArray(categorical.codes.reshape(shape))
    return Field(**described, type=labels.type, array=codes, codec=Lookup(labels), cast=cast)


def enum_cast(categories: list[str]) -> str | None:
    return f"CAST({{}} AS ENUM({', '.join(map(quote_text, categories))}))" if categories else None


def _needs_nanoseconds(variable: xr.Variable) -> bool:
    if variable.dtype != "M8[ns]" or not variable._in_memory:
        return False
    values = variable.values
    return bool((values[~np.isnat(values)].view(np.int64) % 1000).any())


def _objects(values: np.ndarray, described: dict[str, Any]) -> Field:
    if described["role"] == "variable" and any(isinstance(value, str) for value in values.flat[:100]):
        # One string makes the column text, so the rest need not be looked at until a query reads them.
        return Field(**described, type=pa.string(), array=TextArray(values), codec=Texts())
    if isinstance(first_present(values), pd.Interval):
        # As text, the bin (10, 20] would sort before (5, 10].
        return _categories(pd.Categorical(values.reshape(-1)), values.shape, described)
    try:
        converted = pa.array(values.reshape(-1), from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        converted = Texts().to_arrow(values.reshape(-1))
    if pa.types.is_null(converted.type):
        converted = converted.cast(pa.string())
    positions = MemoryArray(np.arange(values.size).reshape(values.shape))
    return Field(**described, type=converted.type, array=positions, codec=Lookup(converted))


def _calendar(variable: xr.Variable, array: ChunkedArray) -> str | None:
    """The calendar of a variable of cftime objects."""
    encoding = variable.encoding
    if "cftime" not in sys.modules:
        return None
    if not variable.size:
        # A selection that matched nothing is still a time axis.
        is_time = " since " in str(encoding.get("units"))
        return canonical(str(encoding.get("calendar", "standard"))) if is_time else None
    if isinstance(array, MemoryArray):
        values = array.values
    elif " since " in str(encoding.get("units")) and _is_as_opened(variable):
        return canonical(str(encoding.get("calendar", "standard")))
    elif "dtype" in encoding and np.dtype(encoding["dtype"]).kind in "OSUT":
        return None
    else:
        # Nothing but a value tells what a computed array of objects holds. The first may be masked, as by land.
        values = variable[tuple(slice(sizes[0]) for sizes in variable.chunks or [(1,)] * variable.ndim)].values
    return calendar_held(values)


def _is_as_opened(variable: xr.Variable) -> bool:
    return variable.chunks is None or len(variable.data.dask.layers) <= 2


def _dates(variable: xr.Variable, array: ChunkedArray, calendar: str, described: dict[str, Any]) -> Field:
    from sciduck_nb.formats.calendars.codecs import DateObjects, Dates, before_reform

    is_real = calendar not in CALENDARS or calendar == "standard"
    if not isinstance(array, MemoryArray):
        lazy = DateObjects(calendar, as_timestamp=is_real)
        return Field(**described, type=lazy.type, array=array, codec=lazy)
    index = getattr(variable._data, "array", None)
    count = partial(DateObjects(calendar).counts, array.values)
    counts = _counted(index, count) if isinstance(index, pd.Index) else count()
    codec = Dates(calendar, as_timestamp=is_real and not (calendar == "standard" and before_reform(counts)))
    return Field(**described, type=codec.type, array=MemoryArray(counts, array.label), codec=codec)


@once_per_object
def _counted(index: pd.Index, count: Callable[[], np.ndarray]) -> np.ndarray:
    """An index cannot change, and its cftime objects are slow to turn into numbers."""
    return count()
