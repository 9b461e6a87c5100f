"""Values, types and amounts as people like to read them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sciduck_nb.display.sheet import Cell, shortened

SIGNIFICANT_DIGITS = 6
WIDEST_NESTED = 44
NULL = Cell("NULL", faint=True)
_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BIGNUM|DECIMAL\([\d, ]+\)")
_LONG_DECIMAL = re.compile(r"(?<=[\[ ])-?\d+\.\d{7,}(e[-+]\d+)?(?=[,\]}])")


def is_number(type: str) -> bool:
    return _NUMBER.fullmatch(type) is not None


def short_type(type: str) -> str:
    """STRUCT(a INTEGER, ...)[] is struct[]."""
    return type.lower() if is_number(type) else re.sub(r"(?s)\(.*\)", "", type).lower().replace(" with time zone", "tz")


def units_of(attrs: Mapping[str, Any]) -> str:
    """Nothing for a time's "days since ...", which describes how it was stored."""
    units = attrs.get("units", "")
    units = units.decode(errors="replace") if isinstance(units, bytes) else str(units)
    return "" if " since " in units else units


def cells(texts: Sequence[str | None], type: str) -> list[Cell]:
    """One column of a preview, from DuckDB's text for each value."""
    present = [text for text in texts if text is not None]
    if type in ("FLOAT", "DOUBLE"):
        shown = _rounded(present)
    elif type.startswith("TIMESTAMP") and all(text.endswith(" 00:00:00") for text in present):
        shown = [text.removesuffix(" 00:00:00") for text in present]
    elif type.endswith("]") or type.startswith(("STRUCT", "MAP")):
        shown = [_nested(text, "DOUBLE" in type or "FLOAT" in type) for text in present]
    else:
        shown = present
    short = dict(zip(present, shown, strict=True))
    return [NULL if text is None else Cell(short[text], text) for text in texts]


def _rounded(texts: list[str]) -> list[str]:
    """With the same number of decimals, so that the points line up."""
    numbers = [float(text) for text in texts]
    sizes = [abs(number) for number in numbers if math.isfinite(number) and number] or [1.0]
    if min(sizes) < 1e-4 or max(sizes) >= 1e15:
        return [f"{number:.{SIGNIFICANT_DIGITS}g}" for number in numbers]
    written = max((len(text.partition(".")[2]) for text in texts), default=0)
    largest, smallest = (math.floor(math.log10(size)) + 1 for size in (max(sizes), min(sizes)))
    decimals = min(written, max(SIGNIFICANT_DIGITS - largest, 3 - smallest, 2))
    return [f"{number:.{decimals}f}" for number in numbers]


def _nested(text: str, rounds: bool) -> str:
    if rounds:
        text = _LONG_DECIMAL.sub(lambda number: f"{float(number[0]):.4g}", text)
    if len(text) <= WIDEST_NESTED:
        return text
    kept = text[: WIDEST_NESTED - 2]
    closing = {"[": "]", "{": "}"}.get(text[0], "")
    return f"{kept.rpartition(', ')[0]}, …{closing}" if ", " in kept else shortened(text, WIDEST_NESTED - 1) + closing


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    return f"{max(seconds * 1000, 1):.0f} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} PB"
