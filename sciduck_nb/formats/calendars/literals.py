"""Dates written as text, read in a model calendar."""

from __future__ import annotations

import re
import warnings

from sciduck_nb.errors import SqlError
from sciduck_nb.formats.calendars import dates

#: Groups: year, month, day, hour, minute, second, fraction. DuckDB's regular expressions read it too.
ISO = r"^\s*(-?\d{1,6})-(\d\d?)-(\d\d?)(?:[ T](\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d{1,9}))?)?Z?)?\s*$"


def count_of_text(text: str, calendar: str, past_end: str | None = None) -> int:
    """Microseconds since 1970 for `YYYY-MM-DD` with an optional clock.

    A day that its month lacks, such as 31 December in 360_day, lies between that month and the next. It is an error
    unless `past_end` picks the instant "before" or "after" it.
    """
    import cftime

    match = re.match(ISO, text)
    if match is None:
        raise SqlError(f"{text!r} is not a date. Write YYYY-MM-DD or YYYY-MM-DD HH:MM:SS, with no time zone.")
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    fraction = int((match[7] or "").ljust(6, "0")[:6])
    try:
        with warnings.catch_warnings(action="ignore"):
            first = cftime.datetime(year, month, 1, hour, minute, second, fraction, calendar=calendar)
            if year == 0 and calendar in ("julian", "standard"):
                raise ValueError("no year 0")
            if past_end is None or not first.daysinmonth < day <= 31:
                return dates.count_of(first.replace(day=day))
            last_day = dates.count_of(cftime.datetime(year, month, first.daysinmonth, calendar=calendar))
    except ValueError:
        raise SqlError(f"The {calendar} calendar has no date {text.strip()}.") from None
    return last_day + dates.DAY - (past_end == "before")
