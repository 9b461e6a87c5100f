"""`Result.plot`: reads a bounded number of rows, chooses a chart, and draws it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sciduck_nb.display.chart import Series, choose
from sciduck_nb.display.table import attrs_of
from sciduck_nb.display.values import units_of
from sciduck_nb.errors import ResultShapeError, require
from sciduck_nb.formats.calendars import dates
from sciduck_nb.session.result import Result, origin_of
from sciduck_nb.tables import Field
from sciduck_nb.tables.arrays import PositionArray

MOST_ROWS = 10_000_000


def plot(
    result: Result,
    kind: str | None = None,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    color: str | None = None,
    dims: str | Sequence[str] | None = None,
    ax: Any = None,
    title: str | None = None,
    **style: Any,
) -> Any:
    """Returns the matplotlib Axes, or the first of several. `style` goes to matplotlib's drawing call."""
    require("matplotlib", "plot")
    from sciduck_nb.display.drawing import draw

    rows = _rows(result)
    columns = [_series(result, index, rows.column(index)) for index in range(rows.num_columns)]
    drawable = [column for column in columns if column is not None]
    if not len(rows) or not drawable:
        raise ResultShapeError(f"There is nothing to draw: {'every column is nested' if len(rows) else 'no rows'}.")
    return draw(choose(drawable, kind, x, y, color, dims), ax, title, style)


def _rows(result: Result) -> pa.Table:
    reader, batches, count = result.to_reader(), [], 0
    for batch in reader:
        batches.append(batch)
        if (count := count + len(batch)) > MOST_ROWS:
            raise ResultShapeError(f"More than {MOST_ROWS:,} rows are too many to draw. Filter or aggregate them.")
    return pa.Table.from_batches(batches, reader.schema)


def _series(result: Result, index: int, column: pa.ChunkedArray) -> Series | None:
    name, type = result.columns[index], column.type
    origin, attrs = origin_of(result, name), attrs_of(result, name)
    source = origin.column if origin and isinstance(origin.column, Field) else None
    units = units_of(attrs)
    kind: Any = "number"
    if dates.calendar_of(type):
        distinct, places = np.unique(column.flatten()[0].to_numpy(), return_index=True, return_inverse=True)[1:]
        years = np.array([_year(date) for date in dates.to_cftime(column.take(distinct))])
        values, units = pd.Series(years[places]), "year"
    elif pa.types.is_nested(type):
        return None
    elif pa.types.is_integer(type) or pa.types.is_floating(type):
        values = column.to_pandas().replace([np.inf, -np.inf], np.nan)
    elif pa.types.is_decimal(type):
        values = column.cast(pa.float64()).to_pandas()
    elif pa.types.is_timestamp(type) or pa.types.is_date(type):
        values, kind = column.cast(pa.timestamp("us"), safe=False).to_pandas(), "time"
    elif pa.types.is_interval(type):
        hours = [v and v.months * 730.5 + v.days * 24 + v.nanoseconds / 3.6e12 for v in column.to_pylist()]
        values, units = pd.Series(hours, dtype=float), "h"
    else:
        texts = column.to_pandas()
        if texts.dtype == object:
            texts = texts.map(lambda text: text.decode(errors="backslashreplace") if isinstance(text, bytes) else text)
        texts = texts.astype("string").fillna("NULL").astype(object)
        values, kind = pd.Series(pd.Categorical(texts, texts.unique())), "category"
    role = "value"
    if origin and origin.key:
        role = "position" if source and isinstance(source.array, PositionArray) else "key"
    elif source and source.role == "coordinate":
        role = "label"
    # A column that the user named keeps that name.
    described = source is not None and (name == source.name or not name.isidentifier()) and origin.relation != "picked"
    standard_name = str(attrs.get("standard_name", "")).replace("_", " ")
    long_name = str(attrs.get("long_name") or standard_name) if described else ""
    return Series(name, values, kind, long_name, units, role, attrs.get("positive") == "down")


def _year(date: Any) -> float:
    """A model date as a fractional year, since matplotlib has no axis for its calendar."""
    if not hasattr(date, "year"):
        return np.nan
    start = date.replace(month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    return date.year + (date - start) / (start.replace(year=date.year + 1) - start)
