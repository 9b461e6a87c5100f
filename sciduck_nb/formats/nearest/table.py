"""`nearest(grid, points)`: itself a grid, over the points and the dimensions they leave free."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb import engine, formats
from sciduck_nb.errors import SqlError
from sciduck_nb.formats import Call
from sciduck_nb.formats.nearest import matching
from sciduck_nb.formats.nearest.gathered import Gathered, chunk_numbers, run_edges
from sciduck_nb.formats.xarray.fields import enum_cast
from sciduck_nb.quoting import quote
from sciduck_nb.scan.selection import Selection
from sciduck_nb.scan.streams import coordinates
from sciduck_nb.tables import Codec, Collection, Field, Grid, MemoryArray, Native, Table, distinct_names, fold_case

PREFIX = "grid_"


def nearest(call: Call) -> Table | Collection:
    def join(grid: Any, points: Any, /, max_km: Any = None, tolerance: Any = None, **columns: Any) -> Any:
        if tolerance is not None and not isinstance(tolerance, dict):
            raise SqlError("nearest: write tolerance := {time: INTERVAL 1 DAY, lat: 0.5}.")
        if max_km is not None and not (isinstance(max_km, int | float | Decimal) and max_km >= 0):
            raise SqlError(f"nearest: max_km must be a distance in kilometres, not {max_km!r}.")
        reach = None if max_km is None else float(max_km)
        tolerances = {fold_case(name): value for name, value in (tolerance or {}).items()}
        rows, source = _rows(_opened(points, call)), _opened(grid, call)

        def matched(table: Table) -> Grid:
            if type(table) is not Grid:
                raise SqlError("nearest takes a grid first: a Dataset, or a Zarr or NetCDF path or one of its tables.")
            if table.within:
                raise SqlError("nearest takes a whole grid. Leave out bounds, and filter its result with WHERE.")
            pairs = matching.pair(table, rows, columns)
            return _joined(table, rows, matching.match(table, rows, pairs, tolerances, reach))

        return Matched(source, rows, matched) if isinstance(source, Collection) else matched(source)

    return call.apply(join)


def _opened(value: Any, call: Call) -> Any:
    format = None if isinstance(value, pa.Table) else formats.for_object(value)
    return format.load(format.open_object)(value, "a parameter", call.access) if format else value


def _rows(points: Any) -> pa.Table:
    if isinstance(points, Native):
        helper = engine.helper()
        handle = helper.mount(points.frame)
        points = helper.arrow(f"FROM {quote(handle.name)}")
    elif type(points) is Grid and len(points.dims) == 1 and not points.within:
        names = [field.name for field in points.columns if not field.hidden]
        points = coordinates(points, Selection.everything(points.sizes), points.dims, names).select(names)
    if not isinstance(points, pa.Table):
        raise SqlError("nearest takes a table of points second. For a Dataset, write a subquery: (FROM name).")
    return points.rename_columns(distinct_names(points.column_names))


class Matched(Collection):
    """The variables that the query names choose the grid's table, as they do for its bare name."""

    def __init__(self, source: Collection, points: pa.Table, matched: Callable[[Table], Grid]) -> None:
        super().__init__(source.label, {name: partial(self.bare, name) for name in source.tables})
        self.source, self.matched, self.own = source, matched, set(map(fold_case, points.column_names))

    def choose(self, names: set[str], star: bool) -> str:
        names = names - self.own
        return self.source.choose(names | {name.removeprefix(PREFIX) for name in names}, star)

    def bare(self, name: str) -> Table:
        return self.matched(self.source.bare(name))


def _joined(grid: Grid, points: pa.Table, match: matching.Match) -> Grid:
    reached = [field for field in grid.columns if not match.positions.keys().isdisjoint(field.dims)]
    stored = [field for field in reached if not field.is_label and not isinstance(field.array, MemoryArray)]
    order, groups = np.arange(len(points)), np.unique([0, len(points)])
    if stored:
        numbers = chunk_numbers(max(stored, key=lambda field: math.prod(field.array.shape)), match.positions)
        order = np.argsort(numbers, kind="stable")
        groups = run_edges(numbers[order])
    positions = {dim: along[order] for dim, along in match.positions.items()}
    free = {dim: size for dim, size in grid.sizes.items() if dim not in positions}
    point = distinct_names([*free, "point"])[-1]
    along: dict[str, Any] = {"dims": (point,), "role": "coordinate"}

    own = [_column(name, point, points[name], order) for name in points.column_names]
    taken, theirs = set(map(fold_case, points.column_names)), []
    for field in grid.columns:
        prefixed = fold_case(field.name) in taken or field in match.fields
        name, hidden = PREFIX * prefixed + field.name, field.hidden and field not in match.fields
        if field in reached:
            dims = (point, *(dim for dim in field.dims if dim in free))
            role: Any = "variable" if field.role == "variable" else "coordinate"
            codec = field.codec and _KeepsNulls(field.codec)
            field = replace(field, dims=dims, role=role, array=Gathered(field, positions, groups), codec=codec)
        theirs.append(replace(field, name=name, hidden=hidden))
    if match.kilometres is not None:
        theirs.append(Field(name="distance_km", type=pa.float64(), array=MemoryArray(match.kilometres[order]), **along))
    theirs.append(Field(name="point", type=pa.int64(), array=MemoryArray(order), dims=(point,), role="dimension"))
    fields = [*own, *theirs]
    names = distinct_names([field.name for field in fields])
    fields = [replace(field, name=name) for field, name in zip(fields, names, strict=True)]
    return Grid(grid.label, {point: len(points), **free}, [fields[-1], *fields[:-1]], grid.stamp, grid.attrs)


def _column(name: str, dim: str, values: pa.ChunkedArray, order: np.ndarray) -> Field:
    column, cast = values.combine_chunks().take(order), None
    if pa.types.is_dictionary(column.type):
        cast = enum_cast(column.dictionary.to_pylist()) if pa.types.is_string(column.type.value_type) else None
        column = column.dictionary_decode()
    return Field.labels(name, dim, column, cast=cast)


class _KeepsNulls(Codec):
    """A codec may never have met a masked cell, which is what a point outside the grid gives."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        if not np.ma.is_masked(values):
            return self.codec.to_arrow(np.ma.getdata(values))
        missing = np.ma.getmaskarray(values)
        present = self.codec.to_arrow(np.ma.getdata(values)[~missing])
        return present.take(pa.array(np.cumsum(~missing) - 1, mask=missing))

    def restore(self, column: pa.Array) -> Any:
        return self.codec.restore(column)
