"""Stored numbers and cftime objects as columns of dates."""

from __future__ import annotations

from typing import Any

import cftime
import numpy as np
import pyarrow as pa

from sciduck_nb.errors import ReadError
from sciduck_nb.formats.calendars import dates
from sciduck_nb.tables import Codec

#: About 146,000 years either side of 1970. Larger values are undeclared fill values, and read as NULL.
_FARTHEST = 2**62


class Dates(Codec):
    """The array holds a number of `step` microseconds since `origin`. Masked and NaN values are NULL."""

    def __init__(self, calendar: str, step: int = 1, origin: int = 0, as_timestamp: bool = False) -> None:
        self.calendar, self.step, self.origin = calendar, step, origin
        self.type = pa.timestamp("us") if as_timestamp else dates.date_type(calendar)

    def counts(self, values: np.ndarray) -> np.ndarray:
        """Microseconds since 1970 in the calendar, with `dates.MISSING` for NULL."""
        data = np.ma.getdata(values)
        valid = ~np.ma.getmaskarray(values) & (np.abs(data.astype(np.float64)) < _FARTHEST / self.step)
        data = np.where(valid, data, 0)
        elapsed = self._rounded(data) if data.dtype.kind == "f" else data.astype(np.int64) * self.step
        return np.where(valid, elapsed + self.origin, dates.MISSING)

    def _rounded(self, data: np.ndarray) -> np.ndarray:
        """As cftime rounds: a microsecond off a whole second is taken for the float's error."""
        exact = data.astype(np.longdouble) * self.step
        rounded = np.rint(exact).astype(np.int64)
        if self.step > 1000:
            rounded = np.where(rounded % 1_000_000 == 1, np.floor(exact).astype(np.int64), rounded)
            rounded = np.where(rounded % 1_000_000 == 999_999, np.ceil(exact).astype(np.int64), rounded)
        return rounded

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        return dates.from_counts(self.counts(values), self.type)

    def restore(self, column: pa.Array) -> Any:
        return dates.to_cftime(column, self.calendar) if column.type == self.type else super().restore(column)


class DateObjects(Dates):
    """The array holds cftime objects. Anything else in it, such as the NaN that `where` leaves, is NULL."""

    def counts(self, values: np.ndarray) -> np.ndarray:
        found = np.fromiter(map(self._count, values.flat), np.int64, values.size).reshape(values.shape)
        if self.calendar == "standard" and self.type == pa.timestamp("us") and before_reform(found):
            raise ReadError("A lazy variable holds standard-calendar dates before 1582-10-15. Call .load() on it.")
        return found

    def _count(self, value: Any) -> int:
        if not isinstance(value, cftime.datetime):
            return dates.MISSING
        if value.calendar != self.calendar:
            raise ReadError(f"One variable mixes the calendars {self.calendar} and {value.calendar}. Convert one.")
        return dates.count_of(value)


def before_reform(counts: np.ndarray) -> bool:
    return bool(((counts < dates.REFORM_DAY * dates.DAY) & (counts != dates.MISSING)).any())
