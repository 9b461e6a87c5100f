"""Rows back into a Dataset."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from sciduck_nb.errors import ResultShapeError, listed, suggest
from sciduck_nb.formats.calendars import dates
from sciduck_nb.scan.selection import Selection
from sciduck_nb.scan.streams import coordinates
from sciduck_nb.sql.scope import Origin, Outputs
from sciduck_nb.tables import Field, Grid, fold_case
from sciduck_nb.tables.arrow import is_number

#: A result is too sparse when its grid has more cells than both of these allow.
ALWAYS_DENSE_CELLS = 20_000_000
MOST_CELLS_PER_ROW = 100
#: Attributes that an average of a variable shares with it. Undecoded numbers need more than `units` to mean anything.
_SURVIVE_AGGREGATION = ("units", "long_name", "standard_name", "calendar", "scale_factor", "add_offset")
#: Attributes that point at other variables or describe all the stored values.
_NEVER_KEPT = {"bounds", "coordinates", "grid_mapping", "ancillary_variables", "cell_measures", "actual_range"}


@contextmanager
def refusing_odd_types() -> Iterator[None]:
    """Such as UNION and BIGNUM, which Arrow holds but cannot sort or convert."""
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise ResultShapeError(f"A column's type does not fit an array ({error}). Cast it to VARCHAR.") from None


@refusing_odd_types()
def to_dataset(rows: pa.Table, outputs: Outputs, dims: str | Sequence[str] | None) -> xr.Dataset:
    names = rows.column_names
    if len(set(names)) < len(names):
        raise ResultShapeError(f"Column names repeat: {listed(names)}. Give each its own with AS.")
    origins = {name: outputs.get(fold_case(name), Origin()) for name in names}
    dims = dimensions(dims, origins)
    columns = {name: rows[name].combine_chunks() for name in names}
    with ThreadPoolExecutor() as pool:
        axes = dict(zip(dims, pool.map(lambda dim: axis_of(columns[dim], origins[dim]), dims), strict=True))
    sizes, positions = {dim: len(axes[dim][0]) for dim in dims}, {dim: axes[dim][1] for dim in dims}
    cells = math.prod(sizes.values())
    if cells > max(ALWAYS_DENSE_CELLS, MOST_CELLS_PER_ROW * len(rows)):
        raise ResultShapeError(
            f"{len(rows):,} rows would fill a grid of {cells:,} cells ({listed(dims)}). "
            "Use to_pandas(), or number the rows with row_number() OVER () AS point and pass dims=['point']."
        )
    places = places_of(positions, sizes, dims, len(rows))
    _check_unique(places, cells, dims, columns)

    coords: dict[str, Any] = {dim: (dim, values_of(axes[dim][0], origins[dim]), attrs_of(origins[dim])) for dim in dims}
    variables: dict[str, Any] = {}
    for name in (name for name in names if name not in dims):
        own = coordinate_dims(origins[name], origins, dims)
        along, column, at = tuple(dims), columns[name], places
        if own is not None:
            own_places = places_of(positions, sizes, own, len(rows))
            if len(own) == len(dims):
                along, at = own, own_places
            elif narrowed := _narrowed(column, own_places, math.prod(sizes[dim] for dim in own)):
                along, (column, at) = own, narrowed
        values = _placed(values_of(column, origins[name]), at, tuple(sizes[dim] for dim in along))
        (variables if own is None else coords)[name] = along, values, attrs_of(origins[name])
    return xr.Dataset(variables, coords)


def places_of(positions: dict[str, np.ndarray], sizes: dict[str, int], dims: Sequence[str], count: int) -> np.ndarray:
    places = np.zeros(count, np.int64)
    for dim in dims:
        places *= sizes[dim]
        places += positions[dim]
    return places


def _narrowed(column: pa.Array, places: np.ndarray, cells: int) -> tuple[pa.Array, np.ndarray] | None:
    """One value for each place that has a row. None if rows disagree, as after a UNION or an outer join."""
    example = np.full(cells, -1)
    example[places] = np.arange(len(places))
    filled = np.flatnonzero(example >= 0)
    return (column.take(example[filled]), filled) if column.take(example[places]).equals(column) else None


def dimensions(dims: str | Sequence[str] | None, origins: dict[str, Origin]) -> list[str]:
    if dims is None:
        keys = [name for name, origin in origins.items() if origin.key]
        # An auxiliary coordinate that is grouped beside its own dimension adds no axis.
        return [
            name for name in keys if coordinate_dims(origins[name], origins, [k for k in keys if k != name]) is None
        ]
    by_case = {fold_case(name): name for name in origins}
    wanted = [dims] if isinstance(dims, str) else list(dims)
    for dim in wanted:
        if fold_case(dim) not in by_case:
            raise ResultShapeError(f"The result has no column {dim!r}. {suggest(dim, origins)}")
    return list(dict.fromkeys(by_case[fold_case(dim)] for dim in wanted))


def _field(origin: Origin) -> Field | None:
    return origin.column if isinstance(origin.column, Field) and origin.relation == "same" else None


def coordinate_dims(origin: Origin, origins: dict[str, Origin], dims: Sequence[str]) -> tuple[str, ...] | None:
    """The result's dimensions that an auxiliary coordinate lies along, if they are all there."""
    field = _field(origin)
    if field is None or field.role != "coordinate":
        return None
    renamed = {
        axis.dims[0]: dim
        for dim in dims
        if (axis := _field(origins[dim])) and axis.role == "dimension" and origins[dim].table is origin.table
    }
    return tuple(renamed[dim] for dim in field.dims) if set(field.dims) <= set(renamed) else None


def axis_of(column: pa.Array, origin: Origin) -> tuple[pa.Array, np.ndarray]:
    """An axis's labels, in the source's order or else sorted, and each row's place among them."""
    if _field(origin) is None and _is_increasing(column):
        return column, np.arange(len(column), dtype=np.int32)
    ranks = None
    if pa.types.is_dictionary(column.type):
        ranks, column = column.indices, column.dictionary_decode()
    keys = pa.array(_durations(column), from_pandas=True) if pa.types.is_interval(column.type) else flat_key(column)
    encoded = pc.dictionary_encode(keys, null_encoding="encode")
    codes = encoded.indices.to_numpy()
    labels = sort_key = encoded.dictionary
    if keys is not column or ranks is not None:
        example = np.empty(len(labels), np.int64)
        example[codes] = np.arange(len(codes))
        labels = column.take(example)
        if ranks is not None:
            sort_key = ranks.take(example)
        elif pa.types.is_struct(column.type):
            sort_key = labels
    field = _field(origin)
    # Categories have an order of their own, unless they are the source's axis.
    has_order = field and (field.is_label if ranks is None else field.role == "dimension")
    if field and has_order and len(field.dims) == 1 and isinstance(grid := origin.table, Grid):
        source = coordinates(grid, Selection.everything(grid.sizes), field.dims, [field.name]).column(0)
        if (source := flat_key(source.combine_chunks())).type == keys.type:
            in_source = pc.index_in(encoded.dictionary, source)
            # A NULL label, such as the total of a ROLLUP, goes last.
            sort_key = sort_key if in_source.null_count > labels.null_count else in_source
    parts = pa.Table.from_struct_array(sort_key) if pa.types.is_struct(sort_key.type) else pa.table({"key": sort_key})
    order = pc.sort_indices(parts, [(name, "ascending") for name in parts.column_names]).to_numpy()
    return labels.take(order), np.argsort(order).astype(np.int32).take(codes)


def _is_increasing(column: pa.Array) -> bool:
    """As a row number or a sorted key is. It then needs no hashing or sorting."""
    if column.null_count or not (is_number(column.type) or pa.types.is_timestamp(column.type)):
        return False
    values = column.to_numpy()
    return bool((values[1:] > values[:-1]).all())


def flat_key(column: pa.Array) -> pa.Array:
    """Arrow cannot hash a struct, so its fields are joined as text."""
    if pa.types.is_struct(column.type):
        return pc.binary_join_element_wise(*(flat_key(part).cast(pa.string()) for part in column.flatten()), "\x1f")
    if pa.types.is_nested(column.type):
        raise ResultShapeError(f"A column of type {column.type} cannot be a dimension. Pass other dims.")
    return column


def _check_unique(places: np.ndarray, cells: int, dims: list[str], columns: dict[str, pa.Array]) -> None:
    filled = np.zeros(cells, dtype=bool)
    filled[places] = True
    if np.count_nonzero(filled) == len(places):
        return
    if not dims:
        raise ResultShapeError(
            f"No column is known to be a dimension of these {len(places):,} rows. Pass dims=, from: {listed(columns)}."
        )
    counts = np.bincount(places)
    row = int(np.argmax(places == counts.argmax()))
    key = listed(f"{dim}={columns[dim][row]}" for dim in dims)
    raise ResultShapeError(
        f"{listed(dims)} do not identify rows: {key} appears {counts.max()} times. "
        f"Aggregate further, or pass dims= with more of: {listed(columns)}."
    )


def values_of(column: pa.Array, origin: Origin) -> np.ndarray:
    if dates.calendar_of(column.type):
        return dates.to_cftime(column)
    if dates.calendars_within(column.type):
        return dates.restored(column.to_pylist(), column.type)
    if pa.types.is_interval(column.type):
        return _durations(column)
    if pa.types.is_decimal(column.type):
        whole = column.type.scale == 0 and (pc.max(pc.abs(column)).as_py() or 0) < 2**63
        column = column.cast(pa.int64() if whole else pa.float64())
    if pa.types.is_integer(column.type) and column.null_count:
        present = column.fill_null(0).to_numpy()
        return np.where(column.is_null(), np.nan, present.astype(_beside_nan(present)))
    source = origin.column
    if isinstance(source, Field) and source.codec and origin.relation != "averaged":
        return np.asarray(source.codec.restore(column))
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_date(column.type):
        try:
            column = column.cast(pa.timestamp("us"))
        except pa.ArrowInvalid:
            raise ResultShapeError("A date is infinite, or too distant. Make it NULL, or cast it to VARCHAR.") from None
    elif pa.types.is_boolean(column.type) and column.null_count:
        column = column.cast(pa.float64())
    elif pa.types.is_struct(column.type) and [field.name for field in column.type] == ["real", "imag"]:
        real, imaginary = (part.to_numpy(zero_copy_only=False) for part in column.flatten())
        return real + 1j * imaginary
    values = column.to_numpy(zero_copy_only=False)
    if isinstance(source, Field) and values.dtype.kind == source.array.dtype.kind == "M":
        in_source_unit = values.astype(source.array.dtype)
        return in_source_unit if np.array_equal(in_source_unit.astype(values.dtype), values, equal_nan=True) else values
    return values


def _durations(column: pa.Array) -> np.ndarray:
    layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    parts = np.frombuffer(column.buffers()[1], layout, len(column), column.offset * layout.itemsize)
    missing = column.is_null().to_numpy(zero_copy_only=False)
    # A NULL's slot holds whatever was in memory, and NumPy raises if arithmetic on that overflows.
    parts = np.where(missing, np.zeros((), layout), parts)
    if parts["months"].any():
        raise ResultShapeError("An interval of months has no fixed length. Select it in days instead.")
    durations = parts["days"].astype("m8[D]") + (parts["nanoseconds"] // 1000).astype("m8[us]")
    return np.where(missing, np.timedelta64("NaT", "us"), durations)


def _beside_nan(integers: np.ndarray) -> type:
    """A float would round a large identifier."""
    return np.float64 if integers.dtype.itemsize < 8 or np.abs(integers).max(initial=0) <= 2**53 else object


def _placed(values: np.ndarray, places: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    cells = math.prod(shape)
    if len(places) == cells:
        dense = np.empty(cells, values.dtype)
    elif values.dtype.kind in "iub":
        dense = np.full(cells, np.nan, _beside_nan(values))
    else:
        dense = np.full(cells, {"M": "NaT", "m": "NaT", "O": None}.get(values.dtype.kind, np.nan), values.dtype)
    dense[places] = values
    return dense.reshape(shape)


def attrs_of(origin: Origin) -> dict[str, Any]:
    attrs = origin.column.attrs if origin.column else {}
    if origin.relation == "same":
        return {key: value for key, value in attrs.items() if key not in _NEVER_KEPT}
    return {key: attrs[key] for key in _SURVIVE_AGGREGATION if key in attrs}
