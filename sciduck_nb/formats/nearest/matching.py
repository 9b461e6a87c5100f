"""Pairs the columns of the points with the coordinates of a grid, and finds each point's cell."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sciduck_nb.errors import SqlError, listed, suggest
from sciduck_nb.formats.calendars import dates
from sciduck_nb.formats.nearest import search
from sciduck_nb.scan.selection import Selection
from sciduck_nb.scan.streams import coordinates
from sciduck_nb.tables import Field, Grid, PositionArray, fold_case

_NAMES = {
    "latitude": ("lat", "latitude", "nav_lat", "xlat", "decimallatitude"),
    "longitude": ("lon", "longitude", "long", "lng", "nav_lon", "xlong", "decimallongitude"),
    "time": ("time", "valid_time", "datetime", "timestamp", "date"),
}
_ROLES = ("dimension", "coordinate", "variable")
_DIRECTIONS = {"latitude": ("north", "n"), "longitude": ("east", "e")}


@dataclass
class Match:
    #: For each dimension that the points fix: each point's position, or -1 in all of them.
    positions: dict[str, np.ndarray]
    #: The coordinates that were matched.
    fields: list[Field]
    kilometres: np.ndarray | None


def _is_instant(type: pa.DataType) -> bool:
    return pa.types.is_timestamp(type) or pa.types.is_date(type)


def kind_of(field: Field) -> str | None:
    """'latitude', 'longitude' or 'time', if the coordinate is one."""
    if _is_instant(field.type) or dates.calendar_of(field.type):
        return "time"
    units = str(field.attrs.get("units")).lower().replace("_", "").replace("degrees", "degree")
    for kind, directions in _DIRECTIONS.items():
        declared = field.attrs.get("standard_name") == kind or units in (f"degree{way}" for way in directions)
        if declared or fold_case(field.name) in _NAMES[kind]:
            return kind
    return None


def pair(grid: Grid, points: pa.Table, given: Mapping[str, Any]) -> dict[Field, str]:
    """The column of the points for each coordinate: as given, else of its name, else of a usual name for its kind."""
    labels = {name: field for name, field in grid.by_name.items() if _locates(field)}
    columns = {fold_case(name): name for name in points.column_names}
    pairs: dict[Field, str] = {}
    for name, column in given.items():
        if name not in labels:
            raise SqlError(f"nearest: {grid.label} has no coordinate {name}. {suggest(name, labels)}")
        if column is not None and fold_case(str(column)) not in columns:
            raise SqlError(f"nearest: the points have no column {column}. {suggest(str(column), columns.values())}")
        if column is not None:
            pairs[labels[name]] = columns[fold_case(column)]

    def is_free(field: Field) -> bool:
        kind = kind_of(field)
        if kind in _DIRECTIONS:
            taken = any(kind_of(f) == kind or (kind_of(f) not in _DIRECTIONS and _meet(f, field)) for f in pairs)
        else:
            taken = any(_meet(other, field) for other in pairs)
        return not taken and fold_case(field.name) not in given

    def by_name(fields: list[Field]) -> None:
        for field in fields:
            column = columns.get(fold_case(field.name))
            if column is None or not is_free(field) or not (field.role == "dimension" or kind_of(field)):
                continue
            # Positions along a dimension called Time are not times.
            if not (isinstance(field.array, PositionArray) and pa.types.is_temporal(points[column].type)):
                pairs[field] = column

    def by_kind(kind: str) -> None:
        column = next((columns[name] for name in _NAMES[kind] if name in columns), None)
        fields = [field for field in labels.values() if kind_of(field) == kind and is_free(field)]
        settled = any(kind_of(field) == kind for field in (*pairs, *map(labels.__getitem__, given)))
        if column is None or column in pairs.values() or not fields or settled:
            return
        best = min(_ROLES.index(field.role) for field in fields)
        first, *others = (field for field in fields if field.role == _ROLES[best])
        if others:
            names = listed(field.name for field in (first, *others))
            raise SqlError(f"nearest: {column} could meet any of {names}. Choose, as in {first.name} := '{column}'.")
        pairs[first] = column

    # These go first: a station's x and y are unlikely to be positions on a grid that has latitude and longitude.
    by_name([field for field in labels.values() if kind_of(field) in _DIRECTIONS])
    by_kind("latitude")
    by_kind("longitude")
    by_name(list(labels.values()))
    by_kind("time")
    if not pairs:
        raise SqlError(
            f"nearest: no column of the points ({listed(columns.values())}) is named like a coordinate of "
            f"{grid.label} ({listed(labels)}). Pair them, as in lat := 'my_column'."
        )
    return pairs


def _locates(field: Field) -> bool:
    """Many files leave their latitude and longitude as plain variables."""
    is_bounds = field.role == "variable" and field.hidden
    return bool(field.dims) and (field.is_label or (kind_of(field) in _DIRECTIONS and not is_bounds))


def _plane(field: Field) -> tuple[str, ...]:
    """The dimensions that a coordinate fixes. WRF repeats its latitude and longitude at every time."""
    return field.dims[1:] if len(field.dims) == 3 and kind_of(field) in _DIRECTIONS else field.dims


def _meet(first: Field, second: Field) -> bool:
    return not set(_plane(first)).isdisjoint(_plane(second))


def match(
    grid: Grid, points: pa.Table, pairs: dict[Field, str], tolerances: Mapping[str, Any], max_km: float | None
) -> Match:
    by_kind = {kind_of(field): field for field in pairs}
    lat, lon = by_kind.get("latitude"), by_kind.get("longitude")
    curved = [lat, lon] if lat and lon and set(lat.dims) == set(lon.dims) and len(_plane(lat)) <= 2 else []
    straight = {fold_case(field.name): field for field in pairs if field not in curved}
    if unknown := tolerances.keys() - straight.keys():
        raise SqlError(f"nearest: tolerance applies to {listed(straight) or 'nothing here'}, not {listed(unknown)}.")
    if max_km is not None and not (lat and lon):
        raise SqlError("nearest: max_km needs both a latitude and a longitude to be matched.")
    dims = [dim for field in (*straight.values(), *curved[:1]) for dim in _plane(field)]
    if len(set(dims)) < len(dims) or any(len(field.dims) > 1 for field in straight.values()):
        used = listed(f"{field.name}({', '.join(field.dims)})" for field in pairs)
        raise SqlError(
            f"nearest cannot match on {used}. Each coordinate needs a dimension of its own, "
            "except a latitude and longitude that share one or two."
        )
    positions = {}
    for name, field in straight.items():
        tolerance = _tolerance(field, tolerances.get(name), max_km)
        positions[field.dims[0]] = _along(field, _labels(grid, field, field.dims), points[pairs[field]], tolerance)
    distances = None
    if lat and lon:
        places = search.unit_vectors(*(_numbers(points[pairs[field]], field) for field in (lat, lon)))
        if curved:
            shape = tuple(grid.sizes[dim] for dim in _plane(lat))
            cells = search.unit_vectors(*(_numbers(_labels(grid, f, _plane(lat)), f) for f in (lat, lon)))
            flat = search.on_sphere(cells.reshape(*shape, 3), places, bounded=max_km is None)
            found = np.unravel_index(flat.clip(min=0), [max(size, 1) for size in shape])
            positions.update(
                (dim, np.where(flat < 0, -1, along)) for dim, along in zip(_plane(lat), found, strict=True)
            )
            centres = _taken(cells, flat)
        else:
            centres = search.unit_vectors(
                *(_taken(_numbers(_labels(grid, f, f.dims), f), positions[f.dims[0]]) for f in (lat, lon))
            )
        distances = search.kilometres(places, centres)
    missed = np.any([along < 0 for along in positions.values()], axis=0)
    if distances is not None:
        missed |= ~(distances <= (np.inf if max_km is None else max_km))
        distances[missed] = np.nan
    ordered = {dim: np.where(missed, -1, positions[dim]) for dim in grid.dims if dim in positions}
    return Match(ordered, list(pairs), distances)


def _taken(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[positions]


def _labels(grid: Grid, field: Field, dims: tuple[str, ...]) -> pa.ChunkedArray:
    everything = Selection.everything(grid.sizes)
    if set(dims) == set(field.dims):
        return coordinates(grid, everything, dims, [field.name]).column(0)
    dim = field.dims[0]
    first, last = (
        coordinates(grid, everything.within(dim, step), (dim, *dims), [field.name]).column(0)
        for step in (range(grid.sizes[dim])[:1], range(grid.sizes[dim])[-1:])
    )
    if not first.equals(last):
        raise SqlError(f"nearest: {field.name} changes along {dim}. Select one step of it in xarray first.")
    return first


def _tolerance(field: Field, given: Any, max_km: float | None) -> float | None:
    if given is None:
        return np.inf if max_km is not None and kind_of(field) in _DIRECTIONS else None
    is_time = kind_of(field) == "time" or pa.types.is_duration(field.type)
    if not isinstance(given, datetime.timedelta if is_time else int | float | Decimal):
        raise SqlError(f"nearest: the tolerance of {field.name} must be {'an INTERVAL' if is_time else 'a number'}.")
    return given / dates.MICROSECOND if isinstance(given, datetime.timedelta) else float(given)


def _along(field: Field, axis: pa.ChunkedArray, values: pa.ChunkedArray, tolerance: float | None) -> np.ndarray:
    if field.type in (pa.string(), pa.large_string(), pa.binary()):
        return _equal(axis, values if values.type == pa.binary() else values.cast(pa.string()))
    find = search.around_circle if kind_of(field) == "longitude" else search.along_axis
    steps = _numbers(axis, field)
    found = find(steps, _numbers(values, field), tolerance)
    are_integers = pa.types.is_integer(axis.type) and pa.types.is_integer(values.type)
    if (are_integers and (abs(steps) >= 2**53).any()) or axis.type == values.type == pa.timestamp("ns"):
        # As floats, neighbouring identifiers or nanoseconds are one number.
        exact = _equal(*(column.cast(pa.string()) if are_integers else column for column in (axis, values)))
        return np.where(exact < 0, found, exact)
    return found


def _equal(axis: pa.ChunkedArray, values: pa.ChunkedArray) -> np.ndarray:
    return pc.index_in(values, axis.combine_chunks(), skip_nulls=True).fill_null(-1).to_numpy()


def _instants(texts: pa.ChunkedArray) -> pd.DatetimeIndex:
    """Each with its own zone or none, as track files have them. Arrow's cast takes only one or the other."""
    try:
        return pd.to_datetime(texts.to_numpy(zero_copy_only=False), format="ISO8601", utc=True)
    except ValueError as error:
        raise pa.ArrowInvalid(str(error).partition(". You might")[0]) from None


def _numbers(column: pa.ChunkedArray, field: Field) -> np.ndarray:
    """Values on the coordinate's scale, with NaN for NULL. Times are microseconds, and a zoned time counts in UTC."""
    calendar, type = dates.calendar_of(field.type), column.type
    is_text = pa.types.is_string(type) or pa.types.is_large_string(type)
    try:
        if pa.types.is_null(type):
            return np.full(len(column), np.nan)
        if calendar and type == field.type:
            column = column.flatten()[0]
        elif _is_instant(field.type) and is_text:
            column = pa.array(_instants(column).as_unit("us")).cast(pa.int64())
        elif _is_instant(field.type) and _is_instant(type):
            column = column.cast(pa.timestamp("us", getattr(type, "tz", None)), safe=False).cast(pa.int64())
        elif pa.types.is_duration(field.type) and pa.types.is_interval(type):
            spans = [None if span is None or span.months else span for span in column.to_pylist()]
            column = pa.array([span and span.days * dates.DAY + span.nanoseconds // 1000 for span in spans], pa.int64())
        elif pa.types.is_duration(type) and pa.types.is_duration(field.type):
            column = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        elif calendar or pa.types.is_temporal(field.type):
            raise pa.ArrowInvalid("their types differ")
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        hint = f"model_date(column, '{calendar}')" if calendar else "a cast"
        raise SqlError(
            f"nearest cannot match {field.name} with a column of {type}: {error}. "
            f"Convert it with {hint}, or leave it unmatched with {field.name} := NULL."
        ) from None
