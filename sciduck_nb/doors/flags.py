"""The flags that may lead a magic's first line."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from sciduck_nb.errors import Error, listed, suggest

FORMS = ("pandas", "polars", "arrow", "xarray")
#: Each flag's field, and what it takes.
FLAGS = {
    "-o": ("output", "a variable's name"),
    "--as": ("form", f"one of {listed(FORMS)}"),
    "--dims": ("dims", "column names with commas between"),
    "--rows": ("rows", "a whole number"),
    "--con": ("connection", "a variable's name"),
    "-q": ("quiet", None),
    "--plot": ("plot", None),
    "--explain": ("explain", None),
}
_FLAG = re.compile(r"\s*(--?[A-Za-z][\w-]*)")
_VALUE = re.compile(r"""(?:=|\s+)(?!--?[A-Za-z])((?:"[^"]*"|'[^']*'|\s*,\s*|[^\s,])+)""")


@dataclass
class Flags:
    output: str | None = None
    form: str | None = None
    dims: list[str] | None = None
    rows: int | None = None
    connection: str | None = None
    quiet: bool = False
    plot: bool = False
    explain: bool = False


def split_flags(line: str) -> tuple[Flags, str]:
    """The flags, and the text after them. That is SQL, so a shell's rules for splitting would damage it."""
    flags = Flags()
    while found := _FLAG.match(line):
        flag, line = found[1], line[found.end() :]
        if flag not in FLAGS:
            raise Error(f"%%scisql has no flag {flag}. {suggest(flag, FLAGS)}")
        field, wanted = FLAGS[flag]
        value: Any = True
        if wanted:
            given = _VALUE.match(line)
            if given is None or (value := _parsed(field, given[1])) is None:
                raise Error(f"{flag} takes {wanted}{f', not {given[1]}' if given else ''}.")
            line = line[given.end() :]
        setattr(flags, field, value)
    if flags.dims and flags.form not in (None, "xarray"):
        raise Error(f"--dims shapes an xarray result, so it cannot go with --as {flags.form}.")
    line = line.strip()
    return flags, "" if line.startswith(("#", "--")) else line


def _parsed(field: str, text: str) -> Any:
    if field == "dims":
        return [name for part in text.split(",") if (name := part.strip().strip("\"'"))] or None
    if field == "rows":
        return int(text) if text.isdecimal() else None
    return text if (text in FORMS if field == "form" else text.isidentifier()) else None
