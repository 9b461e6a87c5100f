"""DuckDB's date functions for model dates, as SQL templates in which `x` and `y` are the dates."""

from __future__ import annotations

import re

from sciduck_nb.errors import SqlError, listed
from sciduck_nb.formats.calendars.dates import DAY, tag
from sciduck_nb.quoting import quote_text
from sciduck_nb.sql.calendar_formulas import Calendar, days_of

_SPELLINGS = {
    "year": "y yr yrs years",
    "month": "mon mons months",
    "day": "d days dayofmonth",
    "decade": "dec decs decades",
    "quarter": "quarters",
    "dayofyear": "doy",
    "hour": "h hr hrs hours",
    "minute": "m min mins minutes",
    "second": "s sec secs seconds",
    "millisecond": "ms msec msecs msecond mseconds milliseconds",
    "microsecond": "us usec usecs usecond useconds microseconds",
}
_PARTS = {spelling: part for part, others in _SPELLINGS.items() for spelling in (part, *others.split())}
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12, "decade": 120}
_MICROSECONDS_IN = {
    "day": DAY, "hour": 3_600_000_000, "minute": 60_000_000, "second": 1_000_000, "millisecond": 1000, "microsecond": 1,
}  # fmt: skip
#: The functions of one date.
FIELDS = frozenset({*_SPELLINGS, "dayofmonth", "monthname", "last_day", "days_in_month"})


def count(calendar: Calendar, date: str = "x") -> str:
    return f"struct_extract({date}, '{tag(calendar.name)}')"


def _meant(calendar: Calendar, spelling: str) -> str:
    if spelling.lower() not in _PARTS:
        raise SqlError(f"A {calendar.name} date has no {spelling}. Its parts are {listed(_SPELLINGS)}.")
    return _PARTS[spelling.lower()]


def field(calendar: Calendar, name: str) -> str:
    days = days_of(count(calendar))
    if name == "monthname":
        return f"monthname(make_date(2000, {calendar.month(days)}, 1))"
    if name == "days_in_month":
        return calendar.days_in_month(days)
    if name == "last_day":
        return calendar.date(f"({calendar.first_day(f'{calendar.months(days)} + 1')} - 1) * {DAY}")
    return part(calendar, name)


def part(calendar: Calendar, spelling: str, date: str = "x") -> str:
    days, name = days_of(count(calendar, date)), _meant(calendar, spelling)
    by_day = {
        "year": calendar.year(days),
        "decade": f"({calendar.year(days)} // 10)",
        "quarter": f"(({calendar.month(days)} + 2) // 3)",
        "month": calendar.month(days),
        "day": calendar.day(days),
        "dayofyear": calendar.day_of_year(days),
    }
    return by_day.get(name) or f"{name}(make_timestamp({count(calendar, date)}))"


def _periods(calendar: Calendar, period: str, date: str) -> str:
    """How many whole periods lie between a fixed origin and the date."""
    if period in _MONTHS_IN:
        total, size = calendar.months(days_of(count(calendar, date))), _MONTHS_IN[period]
        return f"(({total} + 12000000) // {size} - {12_000_000 // size})"
    if period not in _MICROSECONDS_IN:
        raise SqlError(f"{period} is not a period. Use one of: {listed([*_MONTHS_IN, *_MICROSECONDS_IN])}.")
    truncated = f"date_trunc('{period}', make_timestamp({count(calendar, date)}))"
    return f"(epoch_us({truncated}) // {_MICROSECONDS_IN[period]})"


def truncated(calendar: Calendar, spelling: str) -> str:
    period = _meant(calendar, spelling)
    if period in ("year", "month"):
        start = calendar.year_start if period == "year" else calendar.month_start
        return calendar.date(f"{start(days_of(count(calendar)))} * {DAY}")
    periods = _periods(calendar, period, "x")
    if period in _MONTHS_IN:
        return calendar.date(f"{calendar.first_day(f'{periods} * {_MONTHS_IN[period]}')} * {DAY}")
    return calendar.date(f"{periods} * {_MICROSECONDS_IN[period]}")


def boundaries_between(calendar: Calendar, spelling: str) -> str:
    period = _meant(calendar, spelling)
    return f"{_periods(calendar, period, 'y')} - {_periods(calendar, period, 'x')}"


def difference(calendar: Calendar) -> str:
    return f"make_timestamp({count(calendar)}) - make_timestamp({count(calendar, 'y')})"


def shifted(calendar: Calendar, sign: int, months: int | None) -> str:
    """`x` plus or minus the interval `y`, which holds this many months, or None if that varies by row."""
    start = calendar.plus_months(count(calendar), sign * months) if months else count(calendar)
    rest = f"(y - to_months({months}))" if months else "y"
    moved = f"epoch_us(make_timestamp({start}) {'+' if sign > 0 else '-'} {rest})"
    if months is None:
        refusal = f"error('Months and years can be added to a {calendar.name} date only as a constant INTERVAL.')"
        moved = f"CASE WHEN year(y) <> 0 OR month(y) <> 0 THEN {refusal} ELSE {moved} END"
    return calendar.date(moved)


def _padded(number: str, width: int) -> str:
    return f"printf('%0{width}d', {number})"


def formatted(calendar: Calendar, format: str, date: str = "x") -> str:
    year, month, day, day_of_year = (part(calendar, name, date) for name in ("year", "month", "day", "dayofyear"))
    year_text = f"replace(printf('%+05d', {year}), '+', '')"
    specifiers = {
        "Y": year_text,
        "y": _padded(f"abs({year}) % 100", 2),
        "d": _padded(day, 2),
        "-d": f"{day}::VARCHAR",
        "j": _padded(day_of_year, 3),
        "-j": f"{day_of_year}::VARCHAR",
    }
    for code in ("m", "-m", "b", "B"):
        specifiers[code] = f"strftime(make_date(2000, {month}, 1), '%{code}')"
    for code in ("H", "-H", "I", "-I", "M", "-M", "S", "-S", "f", "g", "p", "X", "T", "%"):
        specifiers[code] = f"strftime(make_timestamp({count(calendar, date)}), '%{code}')"
    pieces = re.split(r"%(-?.?)", format)
    if unknown := [code for code in pieces[1::2] if code not in specifiers]:
        known = " ".join(f"%{code}" for code in specifiers)
        raise SqlError(f"strftime cannot write %{unknown[0]} for a {calendar.name} date. It can write {known}.")
    parts = [specifiers[piece] if number % 2 else quote_text(piece) for number, piece in enumerate(pieces) if piece]
    return " || ".join(parts or ["''"])


def iso(calendar: Calendar, date: str = "x") -> str:
    return f"{formatted(calendar, '%Y-%m-%d ', date)} || make_timestamp({count(calendar, date)})::TIME::VARCHAR"
