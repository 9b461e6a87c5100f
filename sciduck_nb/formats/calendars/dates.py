"""Dates in a model calendar: microseconds since its 1970-01-01, in a struct whose one field names the calendar."""

from __future__ import annotations

import datetime
import functools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

CALENDARS = ("noleap", "all_leap", "360_day", "julian", "standard")
_ALIASES = {"365_day": "noleap", "no_leap": "noleap", "366_day": "all_leap", "gregorian": "standard"}
UNITS = "microseconds since 1970-01-01"
DAY = 86_400_000_000
#: 1582-10-15, before which the standard calendar is the Julian one.
REFORM_DAY = -141_427
#: Stands for a missing date in an array of counts.
MISSING = np.iinfo(np.int64).min
MICROSECOND = datetime.timedelta(microseconds=1)


def canonical(calendar: str) -> str:
    name = calendar.strip().lower()
    return _ALIASES.get(name, name)


def tag(calendar: str) -> str:
    return f"cftime_{calendar}"


def date_type(calendar: str) -> pa.DataType:
    return pa.struct([(tag(calendar), pa.int64())])


_BY_TYPE: dict[Any, str] = {
    key: calendar for calendar in CALENDARS for key in (date_type(calendar), f"STRUCT({tag(calendar)} BIGINT)")
}


def calendar_of(type: Any) -> str | None:
    """The calendar of an Arrow or DuckDB type, or None if it is any other type."""
    return _BY_TYPE.get(type if isinstance(type, pa.DataType) else str(type))


def calendars_within(type: Any) -> list[str]:
    """The calendars of the dates in a type, however deep in structs and lists."""
    text = str(type)
    return [calendar for calendar in CALENDARS if tag(calendar) in text]


@functools.cache
def _epoch(calendar: str) -> int:
    import cftime

    return cftime.datetime(1970, 1, 1, calendar=calendar).toordinal()


def first_present(values: np.ndarray) -> Any:
    """What tells the kind of an array of objects, or None."""
    flat = values.reshape(-1)
    return next((value for part in (flat[:1], flat) for value in part[~pd.isna(part)][:1]), None)


def is_cftime(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("cftime"), "datetime", ()))


def calendar_held(values: np.ndarray) -> str | None:
    """The calendar of an array of cftime objects, or None for any other objects."""
    return (first.calendar or None) if "cftime" in sys.modules and is_cftime(first := first_present(values)) else None


def count_of(date: Any) -> int:
    """A cftime date as microseconds since 1970 in its own calendar."""
    seconds = date.hour * 3600 + date.minute * 60 + date.second
    return (date.toordinal() - _epoch(date.calendar)) * DAY + seconds * 1_000_000 + date.microsecond


def from_counts(counts: np.ndarray, type: pa.DataType) -> pa.Array:
    missing = counts == MISSING
    mask = missing if missing.any() else None
    if not pa.types.is_struct(type):
        return pa.array(counts, type, mask=mask)
    nulls = None if mask is None else pa.array(mask)
    return pa.StructArray.from_arrays([pa.array(counts, mask=mask)], fields=list(type), mask=nulls)


def to_cftime(column: pa.Array | pa.ChunkedArray, calendar: str | None = None) -> np.ndarray:
    """A column of model dates, or of timestamps given their calendar, as cftime objects. NULL is None."""
    import cftime

    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    counts = column.flatten()[0] if pa.types.is_struct(column.type) else column.cast(pa.int64())
    encoded = counts.dictionary_encode()
    dates = np.full(len(encoded.dictionary) + 1, None)
    if len(encoded.dictionary):
        name: Any = calendar_of(column.type) or calendar
        dates[:-1] = cftime.num2date(encoded.dictionary.to_numpy(), UNITS, name)
    return dates[encoded.indices.fill_null(-1).to_numpy()]


def restored(values: Iterable[Any], type: Any) -> np.ndarray:
    """A column of Python values, with a cftime object for each model date's struct, however deep."""
    if calendar := calendar_of(type):
        return to_cftime(pa.array(list(values), date_type(calendar), from_pandas=True))
    import cftime

    calendars = {tag(calendar): calendar for calendar in calendars_within(type)}
    date = functools.cache(lambda key, count: cftime.num2date(count, UNITS, calendars[key]))

    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            if len(value) == 1 and value.keys() <= calendars.keys():
                return date(*next(iter(value.items())))
            return {key: restore(item) for key, item in value.items()}
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return np.fromiter(map(restore, value.tolist()), object)
        return value.__class__(map(restore, value)) if isinstance(value, list | tuple) else value

    return np.fromiter(map(restore, values), object)


def to_text(column: pa.Array | pa.ChunkedArray) -> list[str | None]:
    """A column of model dates, written as DuckDB writes a TIMESTAMP."""
    texts = [date and date.isoformat(" ") for date in to_cftime(column)]
    return [text.rstrip("0") if text and "." in text else text for text in texts]
