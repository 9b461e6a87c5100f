"""Numbers with CF time units as timestamps, model dates or intervals.

xarray's coder is not used: it refuses weeks, fails a whole array for one bad value, and returns objects outside
the range of datetime64.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cftime
import numpy as np
import pyarrow as pa

from sciduck_nb.formats.calendars import dates
from sciduck_nb.formats.calendars.codecs import Dates, before_reform, stored_dates
from sciduck_nb.formats.cf.arrays import Derived, whole
from sciduck_nb.tables import ChunkedArray, Field, MemoryArray, Region, Shared

_SECOND = 10**9
#: Nanoseconds in each unit, by its singular names.
_UNITS = {
    name: size
    for names, size in {
        "week": 604_800 * _SECOND,
        "day d": 86_400 * _SECOND,
        "hour hr h": 3600 * _SECOND,
        "minute min": 60 * _SECOND,
        "second sec s": _SECOND,
        "millisecond millisec msec ms": 10**6,
        "microsecond microsec usec us": 10**3,
        "nanosecond nanosec nsec ns": 1,
    }.items()
    for name in names.split()
}
_SINCE = re.compile(
    r"""\s*(?P<unit>\w+)\s+since\s+
    (?P<year>[+-]?\d{1,6})(?:[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))?)?
    (?:(?:\s+|[T_])(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:\.(?P<fraction>\d*))?)?)?)?
    \s*(?:Z|UTC|GMT)?\s*(?:(?P<sign>[+-]|(?<=\s))(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?)?\s*""",
    re.IGNORECASE | re.VERBOSE,
)
#: ISO 8601 without separators: 20000131 or 20000131T120000.
_COMPACT = re.compile(r"(?<=\s)(\d{4})(\d\d)(\d\d)(?:[ T]?(\d\d)(\d\d)(\d\d)?)?(?![\d-])")
_REFORM = dates.REFORM_DAY * dates.DAY


def decoded(field: Field, attrs: Mapping[str, Any]) -> Field | None:
    """The field as times, or None if its attributes do not make it one."""
    units = attrs.get("units")
    if not isinstance(units, str):
        return None
    if str(attrs.get("dtype")).startswith("timedelta64") and (step := _step(units)):
        return replace(field, type=pa.duration("us"), array=Times(field.array, step, 0, "m8[us]"))
    calendar = dates.canonical(str(attrs.get("calendar") or "standard"))
    parts = _SINCE.fullmatch(_COMPACT.sub(_separated, units, count=1))
    if parts is None or calendar not in (*dates.CALENDARS, "proleptic_gregorian"):
        return None
    step, origin = _step(parts["unit"]), _origin(parts, calendar)
    if calendar not in ("standard", "proleptic_gregorian"):
        known = step is not None and step >= 1000 and origin is not None
        codec = Dates(calendar, step // 1000, origin // 1000) if known else stored_dates(units, calendar)  # type: ignore[operator]
        return replace(field, type=codec.type, codec=codec) if codec else None
    if step is None or origin is None:
        return None
    if step < 1000 and field.is_label and abs(origin) < 2**63:
        return replace(field, type=pa.timestamp("us"), array=Times(field.array, step, origin, "M8[ns]"))
    if calendar == "standard" and origin < _REFORM * 1000 and step >= 1000 and field.is_label:
        # A TIMESTAMP would show a Julian date ten days or so out.
        field, codec = _in_memory(field), Dates(calendar, step // 1000, origin // 1000)
        if before_reform(codec.counts(whole(field.array))):
            return replace(field, type=codec.type, codec=codec)
    earliest = _REFORM if calendar == "standard" else None
    return replace(field, type=pa.timestamp("us"), array=Times(field.array, step, origin, "M8[us]", earliest))


def as_standard_dates(field: Field) -> Field:
    """Timestamps that were stored in the standard calendar, as its model type. Any other field is left alone."""
    times = field.array
    if not isinstance(times, Times) or times.earliest is None or times.step < 1000:
        return field
    codec = Dates("standard", times.step // 1000, times.origin // 1000)
    return replace(field, type=codec.type, codec=codec, array=times.stored)


def at_needed_precision(field: Field) -> Field:
    """A coordinate keeps nanoseconds if it has any."""
    if field.array.dtype != "M8[ns]" or not field.is_label:
        return field
    field = _in_memory(field)
    values = whole(field.array)
    has_nanoseconds = (values[~np.isnat(values)].view(np.int64) % 1000).any()
    return replace(field, type=pa.timestamp("ns")) if has_nanoseconds else field


def _in_memory(field: Field) -> Field:
    return replace(field, array=MemoryArray(whole(field.array), field.array.label))


def _separated(compact: re.Match[str]) -> str:
    return compact.expand(r"\1-\2-\3 \4:\5:") + (compact[6] or "0") if compact[4] else "-".join(compact.groups()[:3])


def _step(unit: str) -> int | None:
    unit = unit.strip().lower()
    return _UNITS.get(unit) or (_UNITS.get(unit.removesuffix("s")) if len(unit) > 2 else None)


def _origin(parts: re.Match[str], calendar: str) -> int | None:
    """Nanoseconds from 1970 to the reference, in UTC."""
    year, month, day = (int(parts[key] or 1) for key in ("year", "month", "day"))
    hour, minute, second = (int(parts[key] or 0) for key in ("hour", "minute", "second"))
    if year == 0 and calendar in ("standard", "julian"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            count = dates.count_of(cftime.datetime(year, month, day, hour, minute, second, calendar=calendar))
    except ValueError:
        return None
    zone = (int(parts["zone_hour"] or 0) * 60 + int(parts["zone_minute"] or 0)) * (-1 if parts["sign"] == "-" else 1)
    return count * 1000 + int((parts["fraction"] or "").ljust(9, "0")[:9]) - zone * 60 * _SECOND


class Times(Derived):
    """`step` and `origin` are in nanoseconds. A value that is missing or out of range is NaT."""

    def __init__(self, stored: ChunkedArray, step: int, origin: int, dtype: str, earliest: int | None = None) -> None:
        super().__init__(stored, dtype)
        self.step, self.origin, self.earliest = step, origin, earliest

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        stored = self.stored.read(region, shared)
        if self.step >= 1000:
            counts = Dates("standard", self.step // 1000, self.origin // 1000).counts(stored)
        else:
            counts = self._from_nanoseconds(stored)
        if self.earliest is not None:
            counts = np.where(counts < self.earliest, dates.MISSING, counts)
        return np.asarray(counts).view(self.dtype)

    def _from_nanoseconds(self, stored: np.ndarray) -> np.ndarray:
        data = np.ma.getdata(stored)
        fine = self.dtype == "M8[ns]"
        rough = data.astype(np.float64)
        valid = (
            ~np.ma.getmaskarray(stored) & (abs(rough) < 2.0**63) & (abs(rough + fine * float(self.origin)) < 2.0**63)
        )
        elapsed = np.where(valid, np.rint(data) if data.dtype.kind == "f" else data, 0).astype(np.int64)
        counts = elapsed + self.origin if fine else (elapsed + self.origin % 1000) // 1000 + self.origin // 1000
        return np.where(valid, counts, dates.MISSING)
