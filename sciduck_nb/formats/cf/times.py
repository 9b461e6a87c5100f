"""Numbers with CF time units as timestamps, model dates or intervals.

xarray's coder is not used: it refuses weeks, fails a whole array for one bad value, and returns objects outside
the range of datetime64.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cftime
import numpy as np
import pandas as pd
import pyarrow as pa

from sciduck_nb.errors import Error, ReadError
from sciduck_nb.formats.calendars import dates
from sciduck_nb.formats.calendars.codecs import Dates, before_reform
from sciduck_nb.formats.cf.arrays import Derived, ends, whole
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
#: By calendar, the longer units that have one length.
_FIXED_PERIODS = {("360_day", "month"): 30 * _UNITS["day"], ("noleap", "common_year"): 365 * _UNITS["day"]}
_SINCE = re.compile(r"\s*(\w+)\s+since\s+(.*?)\s*(?:\(.*\)\s*)?", re.IGNORECASE)
#: As UDUNITS writes a date. pandas refuses 30 February and distant years; cftime skips what it does not understand.
_REFERENCE = re.compile(
    r"""(?P<year>[+-]?\d{1,6})(?:[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?)
    (?:(?:\s+|[T_])(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:\.(?P<fraction>\d*))?)?)?)?
    ,?\s*(?:Z|UTC?|GMT)?\s*(?:(?P<sign>[+-]|(?(minute)(?<=\s)|(?!)))(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?)?
    (?:\s*UTC)?)?)?""",
    re.IGNORECASE | re.VERBOSE,
)
_DAY_AND_MONTH = re.compile(r"0?(\d|1[012])[-/. ]0?(\d|1[012])[-/. ]\d{4}")
_REFORM = dates.REFORM_DAY * dates.DAY
_FEW_CELLS = 1 << 16


def decoded(field: Field, attrs: Mapping[str, Any]) -> Field | None:
    """The field as times, or None if its attributes do not make it one."""
    units = attrs.get("units")
    if not isinstance(units, str):
        return None
    if str(attrs.get("dtype")).startswith("timedelta64") and (step := _step(units)):
        dtype = "m8[ns]" if step < 1000 else "m8[us]"
        return replace(field, type=pa.duration("us"), array=Times(field.array, step, 0, dtype))
    calendar = dates.canonical(str(attrs.get("calendar") or "standard"))
    parts = _SINCE.fullmatch(units)
    if parts is None or calendar not in (*dates.CALENDARS, "proleptic_gregorian"):
        return None
    step, origin = _step(parts[1]), _origin(parts[2], calendar)
    step = step or _FIXED_PERIODS.get((calendar, parts[1].lower().removesuffix("s")))
    if step is None or origin is None:
        return None
    if calendar not in ("standard", "proleptic_gregorian"):
        codec = Dates(calendar, step // 1000, origin // 1000)
        return replace(field, type=codec.type, codec=codec) if step >= 1000 else None
    if step < 1000 and field.is_label and abs(origin) < 2**63:
        return replace(field, type=pa.timestamp("us"), array=Times(field.array, step, origin, "M8[ns]"))
    if calendar == "standard" and step >= 1000:
        return _standard(field, step, origin)
    return replace(field, type=pa.timestamp("us"), array=Times(field.array, step, origin, "M8[us]"))


def _standard(field: Field, step: int, origin: int) -> Field:
    """A TIMESTAMP would show a Julian date ten days or so out, so the values decide the type, as they do in xarray."""
    codec, stored = Dates("standard", step // 1000, origin // 1000), field.array
    is_cheap = math.prod(stored.shape) <= _FEW_CELLS and not stored.remote
    can_be_early = stored.dtype.kind == "f" or codec.origin + np.iinfo(stored.dtype).min * codec.step < _REFORM
    if can_be_early and (field.is_label or is_cheap or codec.origin < _REFORM):
        with contextlib.suppress(Error):  # A damaged chunk is reported by the query that needs it.
            samples = ends(stored)
            if any(before_reform(codec.counts(values)) for values in samples):
                return replace(field, type=codec.type, codec=codec)
            if field.is_label and len(samples) == 1:
                stored = MemoryArray(samples[0], stored.label)
    return replace(field, type=pa.timestamp("us"), array=Times(stored, step, origin, "M8[us]", is_standard=True))


def as_standard_dates(field: Field) -> Field:
    """Timestamps that were stored in the standard calendar, as its model type. Any other field is left alone."""
    times = field.array
    if not isinstance(times, Times) or not times.is_standard:
        return field
    codec = Dates("standard", times.step // 1000, times.origin // 1000)
    return replace(field, type=codec.type, codec=codec, array=times.stored)


def at_needed_precision(field: Field) -> Field:
    """A coordinate keeps nanoseconds if it has any."""
    if field.array.dtype != "M8[ns]" or not field.is_label:
        return field
    values = whole(field.array)
    field = replace(field, array=MemoryArray(values, field.array.label))
    has_nanoseconds = (values[~np.isnat(values)].view(np.int64) % 1000).any()
    return replace(field, type=pa.timestamp("ns")) if has_nanoseconds else field


def _step(unit: str) -> int | None:
    unit = unit.strip().lower()
    return _UNITS.get(unit) or (_UNITS.get(unit.removesuffix("s")) if len(unit) > 2 else None)


def _as_iso(reference: str) -> str:
    """Any other way to write a date, such as 20000131T0630 or Ferret's 01-JAN-1900. 1/2/2000 could be two dates."""
    either = _DAY_AND_MONTH.match(reference)
    has_named_zone = reference[-3:].isalpha() and reference[-3:] not in ("UTC", "GMT")  # pandas would drop it.
    if not re.search(r"\d{4}", reference) or has_named_zone or (either and either[1] != either[2]):
        return ""
    try:
        return pd.Timestamp(reference).isoformat()
    except (ValueError, OverflowError):
        return ""


@functools.lru_cache
def _origin(reference: str, calendar: str) -> int | None:
    """Nanoseconds from 1970 to the reference, in UTC."""
    parts = _REFERENCE.fullmatch(reference) or _REFERENCE.fullmatch(_as_iso(reference))
    if parts is None:
        return None
    year, month, day = (int(parts[key] or 1) for key in ("year", "month", "day"))
    hour, minute, second = (int(parts[key] or 0) for key in ("hour", "minute", "second"))
    if year == 0 and calendar in ("standard", "julian"):
        return None
    try:
        count = dates.count_of(cftime.datetime(year, month, day, hour, minute, second, calendar=calendar))
    except ValueError:
        return None
    zone = (int(parts["zone_hour"] or 0) * 60 + int(parts["zone_minute"] or 0)) * (-1 if parts["sign"] == "-" else 1)
    return count * 1000 + int((parts["fraction"] or "").ljust(9, "0")[:9]) - zone * 60 * _SECOND


class Times(Derived):
    """`step` and `origin` are in nanoseconds. A value that is missing or out of range is NaT."""

    def __init__(self, stored: ChunkedArray, step: int, origin: int, dtype: str, is_standard: bool = False) -> None:
        super().__init__(stored, dtype)
        self.step, self.origin, self.is_standard = step, origin, is_standard

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        stored = self.stored.read(region, shared)
        if self.step >= 1000:
            counts = Dates("standard", self.step // 1000, self.origin // 1000).counts(stored)
        else:
            counts = self._from_nanoseconds(stored)
        if self.is_standard and before_reform(counts):
            raise ReadError(
                f"{self.label} holds a date before 1582-10-15, which its type, TIMESTAMP, would shift. Read its "
                "numbers with decode_times := false. If that value stands for missing data, declare it as _FillValue."
            )
        return np.asarray(counts).view(self.dtype)

    def _from_nanoseconds(self, stored: np.ndarray) -> np.ndarray:
        data = np.ma.getdata(stored)
        fine = self.dtype in ("M8[ns]", "m8[ns]")
        rough = data.astype(np.float64)
        valid = (
            ~np.ma.getmaskarray(stored) & (abs(rough) < 2.0**63) & (abs(rough + fine * float(self.origin)) < 2.0**63)
        )
        elapsed = np.where(valid, np.rint(data) if data.dtype.kind == "f" else data, 0).astype(np.int64)
        counts = elapsed + self.origin if fine else (elapsed + self.origin % 1000) // 1000 + self.origin // 1000
        return np.where(valid, counts, dates.MISSING)
