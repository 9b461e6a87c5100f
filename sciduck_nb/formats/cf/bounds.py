"""The `bounds` argument: inclusive ranges of dimension columns."""

from __future__ import annotations

import datetime
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sciduck_nb.errors import SqlError, listed
from sciduck_nb.formats.calendars import dates
from sciduck_nb.formats.calendars.literals import count_of_text
from sciduck_nb.formats.cf.arrays import whole
from sciduck_nb.tables import Grid, fold_case


def restrict(grid: Grid, bounds: Any) -> None:
    if not isinstance(bounds, list | tuple):
        raise SqlError(f"bounds is a list of [dimension, low, high] entries, not {bounds!r}.")
    within: dict[str, np.ndarray] = {}
    for entry in bounds:
        if not isinstance(entry, list | tuple) or len(entry) != 3 or not isinstance(entry[0], str):
            raise SqlError(f"The bounds entry {entry!r} must have three items: [dimension, low, high].")
        name, low, high = entry
        field = grid.by_name.get(fold_case(name))
        if field is None or field.role != "dimension":
            raise SqlError(f"The bounds entry {entry!r} names an unknown dimension. Choose from: {listed(grid.dims)}.")
        if field.dims[0] in within:
            raise SqlError(f"The bounds entry {entry!r} repeats the dimension {name}. Give each dimension once.")
        column = field.to_arrow(whole(field.array))
        kept = np.ones(len(column), bool)
        for end, is_low in ((low, True), (high, False)):
            try:
                kept &= end is None or _reaches(column, str(end).strip(), is_low)
            except (ValueError, InvalidOperation, pa.ArrowException, SqlError):
                wanted = "a time such as 2020-01-31 12:00" if _is_time(column.type) else f"a value of {field.name}"
                raise SqlError(f"In the bounds entry {entry!r}, cannot parse {end!r} as {wanted}.") from None
        within[field.dims[0]] = np.flatnonzero(kept)
    grid.within = within
    grid.row_count = int(np.prod([len(within.get(dim, range(size))) for dim, size in grid.sizes.items()], dtype=object))


def _is_time(type: pa.DataType) -> bool:
    return pa.types.is_timestamp(type) or dates.calendar_of(type) is not None


def _reaches(column: pa.Array, text: str, is_low: bool) -> np.ndarray:
    """Which values are on the kept side of one end."""
    type = column.type
    end: Any
    if calendar := dates.calendar_of(type):
        column, end = column.flatten()[0], count_of_text(text, calendar, "after" if is_low else "before")
    elif pa.types.is_timestamp(type):
        column, end = column.cast(pa.int64()), _instant(text, type.unit)
    elif pa.types.is_duration(type):
        end = pa.scalar(pd.Timedelta(text), type)
    elif pa.types.is_integer(type):
        limits, number = np.iinfo(type.to_pandas_dtype()), Decimal(text)
        if not limits.min <= number <= limits.max:
            return np.asarray(column.is_valid()) & ((number < 0) == is_low)
        end = pa.scalar(int(number.to_integral_value("ROUND_CEILING" if is_low else "ROUND_FLOOR")), type)
    elif pa.types.is_floating(type):
        if np.isnan(float(text)):
            raise ValueError
        end = pa.scalar(float(text)).cast(type, safe=False)
    else:
        end = pa.scalar(text).cast(type)
    return np.asarray((pc.greater_equal if is_low else pc.less_equal)(column, end).fill_null(False))


def _instant(text: str, unit: str) -> int:
    try:
        return count_of_text(text, "proleptic_gregorian") if unit == "us" else _with_zone(text, unit)
    except SqlError:
        return _with_zone(text, unit)


def _with_zone(text: str, unit: str) -> int:
    if "-" not in text[1:]:
        raise ValueError
    datetime.datetime.fromisoformat(text)
    return int(pd.Timestamp(text).to_datetime64().astype(f"M8[{unit}]").astype(np.int64))
