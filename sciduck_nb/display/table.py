"""A result's first rows as text or HTML."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sciduck_nb.session.result import Result

WIDEST_CELL = 60
MOST_COLUMNS = 40


def _cells(result: Result, rows: int) -> tuple[list[list[str]], str]:
    preview = result.preview(rows)
    lines = [result.columns, result.types, *preview.texts]
    cells = [[_shortened("NULL" if cell is None else cell) for cell in line[:MOST_COLUMNS]] for line in lines]
    count = len(preview.texts)
    footer = f"{count} row{'s' * (count != 1)}" if preview.complete else f"first {count} rows"
    return cells, "; ".join([footer, *result._inputs.notes])


def _shortened(text: str) -> str:
    text = text if text.isprintable() else repr(text)[1:-1]
    return text if len(text) <= WIDEST_CELL else text[: WIDEST_CELL - 1] + "…"


def as_text(result: Result, rows: int = 10) -> str:
    cells, footer = _cells(result, rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join([*("  ".join(map(str.rjust, line, widths)) for line in cells), footer])


def as_html(result: Result, rows: int = 10) -> str:
    (names, types, *body), footer = _cells(result, rows)

    def row(tag: str, line: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line) + "</tr>"

    head, rest = row("th", names) + row("td", types), "".join(row("td", line) for line in body)
    return f"<table><thead>{head}</thead><tbody>{rest}</tbody></table><small>{escape(footer)}</small>"
