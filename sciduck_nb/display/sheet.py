"""A table of texts, drawn for a terminal or as HTML that suits any theme."""

from __future__ import annotations

import shutil
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

WIDEST_CELL = 60
#: Inline styles survive export and untrusted notebooks, and opacity suits light and dark themes alike.
_FAINT = "opacity:.65;font-weight:normal"
#: Keeps a value with two dollar signs from being typeset.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


@dataclass(frozen=True)
class Cell:
    text: str
    #: Shown on hover, when the text leaves something out.
    full: str = ""
    faint: bool = False


@dataclass(frozen=True)
class Strip:
    """One column."""

    name: str
    cells: Sequence[Cell]
    #: A second line of heading.
    detail: Cell = Cell("")
    numeric: bool = False
    #: Whether HTML may show more of each text, over several lines.
    wraps: bool = False


@dataclass(frozen=True)
class Sheet:
    strips: Sequence[Strip]
    footer: Sequence[str] = field(default_factory=list)
    #: Shown as it is, in place of a table.
    drawing: str = ""

    def __repr__(self) -> str:
        """Columns that do not fit the terminal continue below."""
        if self.drawing:
            return "\n".join(map(_printable, self.drawing.splitlines()))
        room = shutil.get_terminal_size((120, 0)).columns
        detailed = any(strip.detail.text for strip in self.strips)
        blocks: list[list[list[str]]] = []
        used = room
        for strip in self.strips:
            heads = [strip.name, strip.detail.text][: 1 + detailed]
            texts = [shortened(text) for text in (*heads, *(cell.text for cell in strip.cells))]
            width = max(map(_width, texts))
            texts.insert(len(heads), "─" * width)
            if used + width > room or not blocks:
                blocks.append([])
                used = 0
            used += width + 2
            gaps = [" " * (width - _width(text)) for text in texts]
            blocks[-1].append([g + t if strip.numeric else t + g for g, t in zip(gaps, texts, strict=True)])
        drawn = ["\n".join("  ".join(line).rstrip() for line in zip(*block, strict=True)) for block in blocks]
        return "\n".join(filter(None, ["\n\n".join(drawn), *map(_printable, self.footer)]))

    def _repr_html_(self) -> str:
        if self.drawing:
            return f'<pre style="line-height:1.15">{escape(repr(self))}</pre>'
        head = "".join(map(_heading, self.strips))
        columns = [[_data(strip, cell) for cell in strip.cells] for strip in self.strips]
        body = "".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
        style = "margin:0 0 4px 0;table-layout:auto;font-variant-numeric:tabular-nums"
        table = f'<table style="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>' if head else ""
        footer = "<br>".join(escape(_printable(line)) for line in self.footer)
        return (
            f'<div class="{_NO_MATH}"><div style="overflow-x:auto">{table}</div>'
            f'<div style="{_FAINT};font-size:85%;padding:0 .5em">{footer}</div></div>'
        )


def shortened(text: str, most: int = WIDEST_CELL) -> str:
    text = _printable(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def _printable(text: str) -> str:
    """Control characters in data must not reach a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _style(strip: Strip, cell: Cell) -> str:
    text = f' style="text-align:{"right" if strip.numeric else "left"};white-space:pre;max-width:none"'
    full = cell.full or cell.text
    return text if full == shortened(cell.text) else f'{text} title="{escape(_printable(full))}"'


def _data(strip: Strip, cell: Cell) -> str:
    if strip.wraps:
        text = escape(shortened(cell.text, 3 * WIDEST_CELL))
        return f'<td style="text-align:left;max-width:none">{text}</td>'
    return f"<td{_style(strip, cell)}>{_html(cell)}</td>"


def _html(cell: Cell) -> str:
    text = escape(shortened(cell.text))
    return f'<i style="{_FAINT}">{text}</i>' if cell.faint else text


def _heading(strip: Strip) -> str:
    name, detail = Cell(strip.name), strip.detail
    hover = f' title="{escape(shortened(detail.full, 1000))}"' if detail.full else ""
    below = f'<br><span style="{_FAINT};font-size:85%"{hover}>{_html(detail)}</span>' if detail.text else ""
    return f"<th{_style(strip, name)}>{_html(name)}{below}</th>"
