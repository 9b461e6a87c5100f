"""A result's first rows, with what they cost."""

from __future__ import annotations

import re
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from sciduck_nb.display import values
from sciduck_nb.display.progress import running_shell
from sciduck_nb.display.settings import settings
from sciduck_nb.display.sheet import Cell, Sheet, Strip
from sciduck_nb.errors import Error, listed
from sciduck_nb.formats.calendars import dates
from sciduck_nb.session.result import Preview, Result, origin_of
from sciduck_nb.sql.tokens import tokenize
from sciduck_nb.storage import redact

#: A list of a table's columns is of little use when cut short.
DESCRIPTION_ROWS = 100
#: As DuckDB writes one, alone or inside a list or struct.
_MODEL_DATE = re.compile(rf"\{{'cftime_({'|'.join(dates.CALENDARS)})': (-?\d+)\}}")
#: Results that show another number of rows than the default.
lengths: WeakKeyDictionary[Result, int] = WeakKeyDictionary()


def attrs_of(result: Result, name: str) -> Any:
    origin = origin_of(result, name)
    return origin.column.attrs if origin and origin.column else {}


def length_of(result: Result) -> int:
    describes = tokenize(result._statement.text)[0].word in ("describe", "show", "summarize")
    return lengths.get(result, max(settings.rows, DESCRIPTION_ROWS * describes))


def sheet_of(result: Result) -> Sheet:
    if not result.has_rows:
        return Sheet([], [" · ".join(["Done", *_cost(result)])])
    preview = result.preview(length_of(result))
    if result.columns == ["explain_key", "explain_value"]:
        plan = "\n".join(map(str, preview.rows.column(1).to_pylist()))
        return Sheet([], [], re.sub(r"\bsciduck_(\w+,?)", lambda name: name[1].ljust(len(name[0])), plan))
    strips = [_strip(result, preview, index) for index in range(min(len(result.columns), settings.columns))]
    footer = [" · ".join([_extent(result, preview), *_cost(result)]), *result._inputs.notes]
    if rest := result.columns[settings.columns :]:
        footer.append(f"{values.counted(len(rest), 'more column')}: {listed(map(redact, rest), 8)}")
    return Sheet(strips, footer)


def as_text(result: Result) -> str:
    return repr(sheet_of(result))


def as_html(result: Result) -> str:
    return sheet_of(result)._repr_html_()


def as_bundle(result: Result) -> dict[str, str]:
    """Both forms. IPython would answer an exception here by trying each form in turn, running the query again."""
    try:
        sheet = sheet_of(result)
    except Error:
        if running_shell() is None:
            raise
        running_shell().showtraceback()
        return {"text/plain": "", "text/html": ""}
    return {"text/plain": repr(sheet), "text/html": sheet._repr_html_()}


def _strip(result: Result, preview: Preview, index: int) -> Strip:
    name, type = result.columns[index], result.types[index]
    attrs = attrs_of(result, name)
    texts = [row[index] for row in preview.texts]
    if "cftime_" in type:
        texts = [text and _MODEL_DATE.sub(_date_text, text) for text in texts]
    calendar = dates.calendar_of(type)
    cells = values.cells(texts, "TIMESTAMP" if calendar else type)
    type = f"{calendar} date" if calendar else type
    detail = " · ".join(filter(None, [values.short_type(type), values.units_of(attrs)]))
    hover = f"{attrs['long_name']}: {type}" if "long_name" in attrs else type
    # A column with no alias is named by its expression, which may hold a signed URL.
    return Strip(redact(name), cells, Cell(detail, hover), values.is_number(type))


def _date_text(found: re.Match[str]) -> str:
    return str(dates.to_text(pa.array([(int(found[2]),)], dates.date_type(found[1])))[0])


def _extent(result: Result, preview: Preview) -> str:
    shown = len(preview.texts)
    if preview.complete:
        return values.counted(shown, "row")
    total = result._kept.row_count if result._kept else 0
    return f"first {shown:,} of {total:,} rows" if total > shown else f"first {values.counted(shown, 'row')}"


def _cost(result: Result) -> list[str]:
    stats = result.stats
    read = f"{stats.chunks_read:,} of {values.counted(stats.chunks_total, 'chunk')} read"
    read += f" ({values.size(stats.bytes_read)})" if stats.bytes_read else ""
    return [values.duration(stats.seconds), *([read] if stats.chunks_total else [])]
