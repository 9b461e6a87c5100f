"""A result's first rows, with what they cost."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from sciduck_nb.display import values
from sciduck_nb.display.progress import running_shell
from sciduck_nb.display.settings import settings
from sciduck_nb.display.sheet import Cell, Sheet, Strip
from sciduck_nb.errors import Error, listed
from sciduck_nb.formats.calendars import dates
from sciduck_nb.session.result import Preview, Result, origin_of

#: Results that show another number of rows than the default.
lengths: WeakKeyDictionary[Result, int] = WeakKeyDictionary()


def attrs_of(result: Result, name: str) -> Any:
    origin = origin_of(result, name)
    return origin.column.attrs if origin and origin.column else {}


def sheet_of(result: Result) -> Sheet:
    if not result.has_rows:
        return Sheet([], [" · ".join(["Done", *_cost(result)])])
    preview = result.preview(lengths.get(result, settings.rows))
    strips = [_strip(result, preview, index) for index in range(min(len(result.columns), settings.columns))]
    footer = [" · ".join([_extent(result, preview), *_cost(result)]), *result._inputs.notes]
    if rest := result.columns[settings.columns :]:
        footer.append(f"{values.counted(len(rest), 'more column')}: {listed(rest, 8)}")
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
    if calendar := dates.calendar_of(type):
        cells, type = values.cells(dates.to_text(preview.rows.column(index)), "TIMESTAMP"), f"{calendar} date"
    else:
        cells = values.cells(texts, type)
    detail = " · ".join(filter(None, [values.short_type(type), values.units_of(attrs)]))
    hover = f"{attrs['long_name']}: {type}" if "long_name" in attrs else type
    return Strip(name, cells, Cell(detail, hover), values.is_number(type))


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
