"""Places a stream of rows in CF-encoded arrays. Rows and large arrays wait on disk, so memory follows the batch."""

from __future__ import annotations

import json
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from sciduck_nb.errors import OutputError, ResultShapeError, listed
from sciduck_nb.formats.calendars import dates
from sciduck_nb.session import to_xarray
from sciduck_nb.sql.scope import Origin, Outputs
from sciduck_nb.storage.threads import check_stopped
from sciduck_nb.tables import fold_case
from sciduck_nb.tables.arrow import is_number

MOST_BYTES_IN_MEMORY = 16 << 20
#: Text has no NULL in Zarr. The first of these that is not in a column stands for it, as its `missing_value`.
_NULL_TEXTS = ("", "<NULL>")
_TIME_UNITS = {"ns": "nanoseconds", "us": "microseconds", "ms": "milliseconds", "s": "seconds"}
#: Each unit with how many of it make the next.
_COARSER = {
    "nanoseconds": (1000, "microseconds"), "microseconds": (1000, "milliseconds"), "milliseconds": (1000, "seconds"),
    "seconds": (60, "minutes"), "minutes": (60, "hours"), "hours": (24, "days"),
}  # fmt: skip


def encoded(name: str, column: pa.Array) -> tuple[pa.Array, dict[str, str]]:
    """A column as numbers or text, with the attributes that say how to decode it."""
    type = column.type
    if calendar := dates.calendar_of(type):
        return column.flatten()[0], {"units": dates.UNITS, "calendar": calendar}
    if pa.types.is_dictionary(type):
        return encoded(name, column.dictionary_decode())
    if pa.types.is_date(type):
        return encoded(name, pa.array(to_xarray.values_of(column, Origin()), pa.timestamp("us")).cast("timestamp[s]"))
    if type == pa.binary():
        # As xarray holds the text of a NetCDF file's characters.
        try:
            return column.cast(pa.string()), {}
        except pa.ArrowInvalid:
            raise OutputError(f"{name} holds bytes that are not text. Write hex({name}), or leave it out.") from None
    if pa.types.is_timestamp(type):
        units = f"{_TIME_UNITS[type.unit]} since 1970-01-01"
        return column.cast(pa.int64()), {"units": units, "calendar": "proleptic_gregorian"}
    if pa.types.is_interval(type):
        durations = pa.array(to_xarray.values_of(column, Origin()), from_pandas=True)
        return durations.cast(pa.int64()), {"units": "microseconds", "dtype": "timedelta64[us]"}
    if pa.types.is_decimal(type):
        try:
            return column.cast(pa.float64() if type.scale else pa.int64()), {}
        except pa.ArrowInvalid:
            raise OutputError(f"{name} holds integers of more than 64 bits. Cast it to DOUBLE or VARCHAR.") from None
    plain = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, _is_text, _is_complex)
    if not any(test(type) for test in plain):
        raise OutputError(f"Zarr cannot hold {name}, of type {type}. Cast it to VARCHAR, unnest it or leave it out.")
    return column, {}


def _is_text(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.large_string(), pa.string_view())


def _is_complex(type: pa.DataType) -> bool:
    return pa.types.is_struct(type) and [part.name for part in type] == ["real", "imag"]


@dataclass
class _Variable:
    """What the rows have shown of one column, which decides how it is stored."""

    name: str
    type: pa.DataType
    attrs: dict[str, Any]
    has_nulls: bool = False
    #: Values seen that could otherwise stand for NULL.
    taken: set[Any] = field(default_factory=set)

    @property
    def is_model_date(self) -> bool:
        return self.attrs.get("units") == dates.UNITS and self.attrs.get("calendar") in dates.CALENDARS

    def see(self, column: pa.Array) -> None:
        self.has_nulls |= column.null_count > 0
        if pa.types.is_integer(self.type) and column.null_count < len(column):
            self.taken.update(pc.min_max(column).as_py().values())
        elif _is_text(self.type):
            self.taken.update(text for text in _NULL_TEXTS if pc.any(pc.equal(column, text)).as_py())

    def storage(self, has_gaps: bool) -> tuple[np.dtype, Any]:
        """The dtype, and the value that stands for NULL if one is needed."""
        if _is_text(self.type):
            return np.dtype(object), self._null_text() if self.has_nulls or has_gaps else None
        if "calendar" in self.attrs and np.iinfo(np.int64).max in map(abs, self.taken):
            raise OutputError(f"{self.name} holds an infinite time. Make it NULL, or cast it to VARCHAR.")
        if _is_complex(self.type):
            return np.dtype("c8" if self.type[0].type == pa.float32() else "c16"), complex(np.nan, np.nan)
        dtype = np.dtype(self.type.to_pandas_dtype())
        if dtype.kind == "f":
            return dtype, np.nan
        if not (self.has_nulls or has_gaps):
            return dtype, None
        if dtype.kind == "b":
            return np.dtype("i1"), -1
        if self.is_model_date:
            # xarray refuses a store with an integer fill in such times, and reads NaN as the reference date.
            raise OutputError(
                f"{self.name} has missing model dates, which xarray cannot read back. "
                "Fill them with coalesce, or write its year() and dayofyear(), or cast it to VARCHAR."
            )
        limits = np.iinfo(dtype)
        for declared in np.ravel(self.attrs.get("missing_value", ())).tolist():
            if limits.min <= declared <= limits.max and declared == int(declared):
                return dtype, int(declared)
        # A Zarr v2 fill value of zero is data.
        if unused := [value for value in (limits.min, limits.max) if value and value not in self.taken]:
            return dtype, unused[0]
        if dtype.itemsize == 8:
            raise OutputError(f"{self.name} leaves no integer to stand for NULL. Cast it to DOUBLE, or use coalesce.")
        return np.dtype(f"i{dtype.itemsize * 2}"), np.iinfo(f"i{dtype.itemsize * 2}").min

    def _null_text(self) -> str:
        for text in _NULL_TEXTS:
            if text not in self.taken:
                return text
        raise OutputError(f"{self.name} leaves no text to stand for NULL. Give it one with coalesce.")

    def values(self, column: pa.Array, dtype: np.dtype, fill: Any) -> np.ndarray:
        if dtype.kind == "c":
            return to_xarray.values_of(column, Origin())
        column = column.cast(pa.string() if dtype.hasobject else pa.from_numpy_dtype(dtype))
        return (column.fill_null(fill) if column.null_count else column).to_numpy(zero_copy_only=False)

    def described(self, dims: Sequence[str], values: np.ndarray, fill: Any) -> xr.Variable:
        attrs = dict(self.attrs)
        if not values.size and self.is_model_date:
            # xarray cannot open a store that has an empty array of model dates.
            del attrs["units"], attrs["calendar"]
        elif fill is not None and values.dtype.kind in "iu":
            attrs["_FillValue"] = int(fill)
        elif isinstance(fill, str):
            attrs["missing_value"] = fill
        elif (
            values.nbytes <= MOST_BYTES_IN_MEMORY and values.dtype == np.int64 and " since " in str(attrs.get("units"))
        ):
            # The coarsest exact unit is what other tools read best.
            unit, since = attrs["units"].split(" ", 1)
            while unit in _COARSER and not (values % _COARSER[unit][0]).any():
                values, unit = values // _COARSER[unit][0], _COARSER[unit][1]
            attrs["units"] = f"{unit} {since}"
        return xr.Variable(dims, values, attrs, fastpath=True)


class Gridder:
    """Dimensions, axis order and attributes are those of `to_xarray`."""

    def __init__(self, names: Sequence[str], outputs: Outputs, dims: str | Sequence[str] | None) -> None:
        if len(set(map(fold_case, names))) < len(names):
            raise ResultShapeError(f"Column names repeat: {listed(names)}. Give each its own with AS.")
        self.origins = {name: outputs.get(fold_case(name), Origin()) for name in names}
        self.dims = to_xarray.dimensions(dims, self.origins)
        self.row_count = 0

    @to_xarray.refusing_odd_types()
    def dataset(self, reader: pa.RecordBatchReader, folder: str) -> xr.Dataset:
        """Its arrays may be files in `folder`."""
        self.folder = folder
        empty = {name: pa.array([], column.type) for name, column in zip(self.origins, reader.schema, strict=True)}
        variables = {name: self._variable(name, column) for name, column in empty.items()}
        labels = {dim: [empty[dim]] for dim in self.dims}
        self._spool(reader, variables, labels)
        axes = {dim: to_xarray.axis_of(pa.concat_arrays(labels[dim]), self.origins[dim]) for dim in self.dims}
        sizes = {dim: len(axes[dim][0]) for dim in self.dims}
        cells = math.prod(sizes.values())
        if cells > max(to_xarray.ALWAYS_DENSE_CELLS, to_xarray.MOST_CELLS_PER_ROW * self.row_count):
            raise ResultShapeError(
                f"{self.row_count:,} rows would fill a grid of {cells:,} cells ({listed(self.dims)}). "
                "Use to_parquet(), or number the rows with row_number() OVER () AS point and pass dims=['point']."
            )

        owns = {
            name: to_xarray.coordinate_dims(origin, self.origins, self.dims) for name, origin in self.origins.items()
        }
        alongs = {name: tuple(self.dims) if own is None else own for name, own in owns.items() if name not in self.dims}
        placed = self._place(variables, alongs, labels, axes)

        coords, data = dict[str, xr.Variable](), dict[str, xr.Variable]()
        for dim in self.dims:
            column = encoded(dim, axes[dim][0])[0]
            variables[dim].see(column)
            dtype, fill = variables[dim].storage(has_gaps=False)
            coords[dim] = variables[dim].described([dim], variables[dim].values(column, dtype, fill), fill)
        for name, (along, array, fill) in placed.items():
            shaped = array.reshape([sizes[dim] for dim in along])
            (data if owns[name] is None else coords)[name] = variables[name].described(along, shaped, fill)
        return xr.Dataset(data, coords)

    def _place(
        self,
        variables: dict[str, _Variable],
        alongs: dict[str, tuple[str, ...]],
        labels: dict[str, list[pa.Array]],
        axes: dict[str, tuple[pa.Array, np.ndarray]],
    ) -> dict[str, tuple[tuple[str, ...], np.ndarray, Any]]:
        """Each column's dimensions, flat array and fill value."""
        dims, sizes = tuple(self.dims), {dim: len(axes[dim][0]) for dim in self.dims}
        has_gaps = self.row_count < max(math.prod(sizes.values()), 1)
        placed, seen = {}, {}
        for name, along in alongs.items():
            dtype, fill = variables[name].storage(has_gaps=has_gaps and len(along) != 1)
            array = self._array(math.prod(sizes[dim] for dim in along), dtype)
            if fill is not None and has_gaps:
                array[...] = fill
            placed[name] = along, array, fill
            if len(along) < len(dims):
                seen[name] = self._array(len(array), np.dtype(bool))
        filled = self._array(math.prod(sizes.values()), np.dtype(np.uint32))
        for batch, positions in self._replay(labels, axes):
            places = {
                along: to_xarray.places_of(positions, sizes, along, len(batch)) for along in {dims, *alongs.values()}
            }
            self._check_unique(filled, places[dims], positions, axes)
            for name, (along, array, fill) in placed.items():
                values = variables[name].values(batch[name], array.dtype, fill)
                if name not in seen:
                    array[places[along]] = values
                elif not _agrees(array, seen[name], places[along], values):
                    return self._place(variables, {**alongs, name: dims}, labels, axes)
        return placed

    def _variable(self, name: str, empty: pa.Array) -> _Variable:
        column, decoding = encoded(name, empty)
        attrs = json.loads(json.dumps(to_xarray.attrs_of(self.origins[name]), default=_jsonable))
        # Decoding takes these attributes away. Numbers that still have them, such as a raster's, need them.
        marks = [mark for key in ("_FillValue", "missing_value") for mark in np.ravel(attrs.pop(key, ())).tolist()]
        marks = list(dict.fromkeys(mark for mark in marks if isinstance(mark, int | float) and mark == mark))
        if not is_number(empty.type):
            attrs = {k: v for k, v in attrs.items() if k not in ("scale_factor", "add_offset", "_Unsigned")}
        elif marks:
            attrs["missing_value"] = marks if len(marks) > 1 else marks[0]
        return _Variable(name, column.type, {**attrs, **decoding})

    def _spool(
        self, reader: pa.RecordBatchReader, variables: dict[str, _Variable], labels: dict[str, list[pa.Array]]
    ) -> None:
        """Each dimension's column is saved as positions among its batch's labels, which stay in memory."""
        schema = pa.schema([(name, pa.int32() if name in labels else v.type) for name, v in variables.items()])
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(os.path.join(self.folder, "rows"), schema, options=options) as writer:
            for batch in reader:
                check_stopped()
                self.row_count += len(batch)
                columns = dict(zip(variables, batch.columns, strict=True))
                for name, column in columns.items():
                    if name in labels:
                        keys = column.indices if pa.types.is_dictionary(column.type) else to_xarray.flat_key(column)
                        keys = pc.dictionary_encode(keys, null_encoding="encode")
                        example = np.empty(len(keys.dictionary), np.int64)
                        example[keys.indices.to_numpy()] = np.arange(len(column))
                        labels[name].append(column.take(example))
                        columns[name] = keys.indices
                    else:
                        columns[name] = encoded(name, column)[0]
                        variables[name].see(columns[name])
                writer.write_batch(pa.record_batch(list(columns.values()), schema))

    def _replay(
        self, labels: dict[str, list[pa.Array]], axes: dict[str, tuple[pa.Array, np.ndarray]]
    ) -> Iterator[tuple[pa.RecordBatch, dict[str, np.ndarray]]]:
        """Each spooled batch, with its rows' positions along each axis."""
        starts = {dim: np.cumsum([len(part) for part in parts]) for dim, parts in labels.items()}
        with pa.OSFile(os.path.join(self.folder, "rows")) as file:
            for number, batch in enumerate(pa.ipc.open_stream(file)):
                check_stopped()
                yield batch, {dim: axes[dim][1][starts[dim][number] :][batch[dim].to_numpy()] for dim in self.dims}

    def _array(self, size: int, dtype: np.dtype) -> np.ndarray:
        if dtype.hasobject or size * dtype.itemsize <= MOST_BYTES_IN_MEMORY:
            return np.zeros(size, dtype)
        with tempfile.TemporaryFile(dir=self.folder) as file:
            # A mapped file with holes would crash the process when the disk fills.
            for start in range(0, size * dtype.itemsize, MOST_BYTES_IN_MEMORY):
                file.write(bytes(min(MOST_BYTES_IN_MEMORY, size * dtype.itemsize - start)))
            file.flush()
            return np.asarray(np.memmap(file, dtype, "r+", shape=size))

    def _check_unique(
        self, filled: np.ndarray, places: np.ndarray, positions: dict[str, np.ndarray], axes: dict[str, Any]
    ) -> None:
        numbers = np.arange(1, len(places) + 1, dtype=filled.dtype)
        repeated = filled[places] != 0
        filled[places] = numbers
        repeated |= filled[places] != numbers
        if not repeated.any():
            return
        if not self.dims:
            raise ResultShapeError(
                f"No column is known to be a dimension of these {self.row_count:,} rows. "
                f"Pass dims=, from: {listed(self.origins)}."
            )
        key = listed(f"{dim}={axes[dim][0][positions[dim][repeated.argmax()]]}" for dim in self.dims)
        raise ResultShapeError(
            f"{listed(self.dims)} do not identify rows: {key} appears more than once. "
            f"Aggregate further, or pass dims= with more of: {listed(self.origins)}."
        )


def _agrees(array: np.ndarray, seen: np.ndarray, places: np.ndarray, values: np.ndarray) -> bool:
    """Places a coordinate's values. False if one place is given two, as after a UNION or an outer join."""
    new = ~seen[places]
    array[places[new]], seen[places[new]] = values[new], True
    return np.array_equal(array[places], values, equal_nan=array.dtype.kind in "fc")


def _jsonable(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
