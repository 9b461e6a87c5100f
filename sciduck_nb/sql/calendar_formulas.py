"""Arithmetic on model dates, as SQL text over counts of microseconds. sql/rewrites/calendars.py puts it to use.

Years are counted from 1 March, so that the leap day comes last, and from far in the past, so that `//` rounds down.
"""

from __future__ import annotations

from sciduck_nb.formats.calendars.dates import DAY, REFORM_DAY, tag
from sciduck_nb.formats.calendars.literals import ISO

_YEARS_BEFORE_0 = 400_000
_FOUR_YEARS = {"noleap": 1460, "all_leap": 1464, "julian": 1461, "360_day": 1440}
#: The Julian calendar's 1970-01-01 is this many days after the Gregorian one's.
_JULIAN_LAG = 13


class Calendar:
    """Each method takes and returns SQL. `days` count from 1970-01-01, and `months` from January of year 0."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._cycle = _FOUR_YEARS.get(name, 0)
        self._five_months, self._phase = (150, 0) if name == "360_day" else (153, 2)
        self._march_to_january = (10 * self._five_months + self._phase) // 5
        self._epoch = (1969 + _YEARS_BEFORE_0) * self._cycle // 4 + self._march_to_january

    def date(self, count: str) -> str:
        """`struct_pack` of NULL would not be NULL."""
        return f"nullif(struct_pack({tag(self.name)} := ({count})::BIGINT), struct_pack({tag(self.name)} := NULL))"

    def _quarter_days(self, days: str) -> str:
        return f"(4 * ({days} + {self._epoch}) + 3)"

    def _fifths(self, days: str) -> str:
        return f"({self._quarter_days(days)} % {self._cycle} // 4 * 5 + {self._phase})"

    def months(self, days: str) -> str:
        years = f"({self._quarter_days(days)} // {self._cycle} - {_YEARS_BEFORE_0})"
        return f"({years} * 12 + {self._fifths(days)} // {self._five_months} + 2)"

    def month(self, days: str) -> str:
        return f"(({self._fifths(days)} // {self._five_months} + 2) % 12 + 1)"

    def day(self, days: str) -> str:
        return f"({self._fifths(days)} % {self._five_months} // 5 + 1)"

    def years(self, days: str) -> str:
        """The year, counting a year 0."""
        from_march = self._quarter_days(f"{days} - {self._march_to_january}")
        return f"({from_march} // {self._cycle} - {_YEARS_BEFORE_0 - 1})"

    def year_start(self, days: str) -> str:
        years = f"({self.years(days)} + {_YEARS_BEFORE_0 - 1})"
        return f"({years} * {self._cycle} // 4 - {self._epoch - self._march_to_january})"

    def month_start(self, days: str) -> str:
        return f"({days} + 1 - {self.day(days)})"

    def year(self, days: str) -> str:
        years = self.years(days)
        return f"({years} - ({years} < 1)::INTEGER)" if self.name in ("julian", "standard") else years

    def first_day(self, months: str) -> str:
        shifted = f"({months} + {12 * _YEARS_BEFORE_0 - 2})"
        in_year = f"({shifted} % 12 * {self._five_months} + {self._phase}) // 5"
        return f"({shifted} // 12 * {self._cycle} // 4 + {in_year} - {self._epoch})"

    def day_of(self, months: str, day: str) -> str:
        return f"({self.first_day(months)} + {day} - 1)"

    def day_of_year(self, days: str) -> str:
        return f"({days} - {self.year_start(days)} + 1)"

    def days_in_month(self, days: str) -> str:
        return f"({self.first_day(f'{self.months(days)} + 1')} - {self.month_start(days)})"

    def plus_months(self, count: str, added: int) -> str:
        """A day that the month lacks becomes its last, as for a TIMESTAMP."""
        days = days_of(count)
        same_day = self.day_of(f"{self.months(days)} + {added}", self.day(days))
        last_day = f"{self.first_day(f'{self.months(days)} + {added + 1}')} - 1"
        return f"((least({same_day}, {last_day}) - {days}) * {DAY} + {count})"

    def parsed(self, text: str) -> str:
        """The count for an ISO date, or NULL if the calendar lacks it."""
        names = "['y', 'm', 'd', 'h', 'i', 's', 'f']"
        fields = f"regexp_extract({text}, '{ISO}', {names})"
        skips_0 = " + (f.y::BIGINT < 0)::INTEGER" if self.name in ("julian", "standard") else ""
        days = self.day_of(f"(f.y::BIGINT{skips_0}) * 12 + f.m::BIGINT - 1", "f.d::BIGINT")
        time = "concat('0', f.h, ':', lpad(f.i, 2, '0'), ':', lpad(f.s, 2, '0'), '.', f.f, '0')"
        clock = f"epoch_us(DATE '1970-01-01' + right({time}, length({time}) - (length(f.h) = 2)::INTEGER)::TIME)"
        exists = f"{self.day('n')} = f.d::BIGINT AND {self.month('n')} = f.m::BIGINT"
        count = f"list_transform([{days}], lambda n: CASE WHEN {exists} THEN n * {DAY} + {clock} END)[1]"
        unreadable = f"error('model_date needs YYYY-MM-DD with an optional clock, not ' || {text})"
        return f"list_transform([{fields}], lambda f: CASE WHEN f.y = '' THEN {unreadable} ELSE {count} END)[1]"


class Standard(Calendar):
    """Julian until 1582-10-04, and Gregorian from the next day, 1582-10-15."""

    _julian = Calendar("julian")

    def _either(self, days: str, part: str, gregorian: str) -> str:
        julian = getattr(self._julian, part)(f"({days} - {_JULIAN_LAG})")
        date = f"(DATE '1970-01-01' + ({days})::INTEGER)"
        return f"(CASE WHEN {days} < {REFORM_DAY} THEN {julian} ELSE {gregorian.format(date)} END)"

    def months(self, days: str) -> str:
        return self._either(days, "months", "date_diff('month', DATE '1970-01-01', {}) + 1970 * 12")

    def month(self, days: str) -> str:
        return self._either(days, "month", "month({})")

    def day(self, days: str) -> str:
        return self._either(days, "day", "day({})")

    def years(self, days: str) -> str:
        return self._either(days, "years", "year({})")

    def year_start(self, days: str) -> str:
        return self._start(days, "year", 78)

    def month_start(self, days: str) -> str:
        return self._start(days, "month", 17)

    def _start(self, days: str, period: str, left_at_reform: int) -> str:
        gregorian = f"date_trunc('{period}', DATE '1970-01-01' + ({days})::INTEGER)::DATE - DATE '1970-01-01'"
        reformed = f"{days} >= {REFORM_DAY + left_at_reform}"
        # The period of the reform began on a Julian date.
        julian = getattr(self._julian, f"{period}_start")(f"({days} - {_JULIAN_LAG})")
        return f"(CASE WHEN {reformed} THEN {gregorian} ELSE {julian} + {_JULIAN_LAG} END)"

    def first_day(self, months: str) -> str:
        gregorian = f"make_date(({months}) // 12, ({months}) % 12 + 1, 1) - DATE '1970-01-01'"
        julian = f"{self._julian.first_day(months)} + {_JULIAN_LAG}"
        return f"(CASE WHEN {months} > 1582 * 12 + 9 THEN {gregorian} ELSE {julian} END)"

    def day_of(self, months: str, day: str) -> str:
        skipped = f"CASE WHEN {months} = 1582 * 12 + 9 AND {day} > 14 THEN 10 ELSE 0 END"
        return f"({super().day_of(months, day)} - {skipped})"


def calendar_named(name: str) -> Calendar:
    return Standard(name) if name == "standard" else Calendar(name)


def days_of(count: str) -> str:
    return f"(make_timestamp({count})::DATE - DATE '1970-01-01')"
