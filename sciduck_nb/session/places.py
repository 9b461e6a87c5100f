"""Finds the place in the user's own SQL that an error is about. DuckDB only saw our rewriting of it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import NamedTuple

from sciduck_nb.sql.tokens import Token, tokenize
from sciduck_nb.tables import fold_case

WIDEST_LINE = 100
#: Each finds, in a message, the name that it blames.
_BLAMED = [
    (
        "table",
        re.compile(r'Table with name "([^".]+)\.\S+ does not exist because|Table with name (.+?) does not exist'),
    ),
    ("table", re.compile(r"has no table '(.+?)'")),
    ("function", re.compile(r"Function with name (.+?) does not exist|argument types '(.+?)\(|Macro (\w+)\(\) does")),
    ("parameter", re.compile(r"The parameter \$(\S+) has no value")),
    ("qualifier", re.compile(r'Referenced table "(.+?)" not found')),
    ("bare", re.compile(r'Ambiguous reference to column name "(.+?)"|column "(.+?)" must appear in the GROUP BY')),
    ("column", re.compile(r'(?:[Cc]olumn(?: named)?|Could not find key) "(.+?)"')),
    ("other", re.compile(r'has no argument (\w+)|at or near "(.+?)"|(\w+) clause cannot|(ORDER|GROUP)(?: BY)? term')),
]
_WORD = re.compile(r"\w+|[^\w\s\"]")


class Blamed(NamedTuple):
    role: str
    name: str


def blamed(message: str) -> Blamed | None:
    for role, pattern in _BLAMED:
        if found := pattern.search(message):
            return Blamed(role, next(filter(None, found.groups())).strip('"'))
    return None


def place(sql: str, message: str, excerpt: str) -> str:
    """The line of `sql` with the place marked, or nothing. `excerpt` is what DuckDB wrote after "LINE "."""
    span = _by_excerpt(sql, excerpt) or _by_name(tokenize(sql), blamed(message))
    return _marked(sql, *span) if span else ""


def _by_excerpt(sql: str, excerpt: str) -> tuple[int, int] | None:
    """Where the marked words stand with the most of their neighbours."""
    line, _, marks = f"LINE {excerpt}".partition("\n")
    start, stop = marks.find("^"), marks.rfind("^") + 1
    if start < 0:
        return None
    if (number := excerpt.partition(":")[0]).isdigit() and (lines := sql.splitlines(True))[int(number) - 1 :]:
        margin, own = len(f"LINE {number}: "), lines[int(number) - 1]
        if own.isascii() and own.rstrip() == line[margin:].rstrip():
            offset = sum(map(len, lines[: int(number) - 1])) - margin
            return offset + start, offset + stop
    theirs, ours = list(_WORD.finditer(line.lower())), list(_WORD.finditer(fold_case(sql)))
    marked = [index for index, word in enumerate(theirs) if start <= word.start() < stop]
    if not marked:
        return None

    def agreement(at: int, step: int) -> int:
        pairs = zip(theirs[marked[0] :: step], ours[at::step], strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0][0] == pair[1][0], pairs))

    starts = [index for index in range(len(ours)) if ours[index][0] == theirs[marked[0]][0]]
    whole = [index for index in starts if agreement(index, 1) >= len(marked)]
    if not whole:
        # DuckDB respells some expressions, such as x::INT, and a good part of one will do.
        matcher = SequenceMatcher(None, [word[0] for word in ours], [theirs[i][0] for i in marked], autojunk=False)
        at, _, length = matcher.find_longest_match()
        return (ours[at].start(), ours[at + length - 1].end()) if length >= 3 else None
    best = max(whole, key=lambda index: agreement(index, 1) + agreement(index, -1))
    return ours[best].start(), ours[best + len(marked) - 1].end()


def _by_name(tokens: Sequence[Token], culprit: Blamed | None) -> tuple[int, int] | None:
    if culprit is None:
        return None
    named = [index for index, token in enumerate(tokens) if fold_case(token.value) == fold_case(culprit.name)]

    def fits(index: int) -> bool:
        before = tokens[index - 1].word if index else ""
        after = tokens[index + 1].word if index + 1 < len(tokens) else ""
        column = after not in ("(", ".") and before not in ("as", "$", "from", "join")
        return {
            "table": before in ("from", "join", "."),
            "function": after == "(",
            "parameter": before == "$",
            "qualifier": after == ".",
            "bare": column and before != "." and not tokens[index].depth,
            "column": column,
        }.get(culprit.role, True)

    chosen = [index for index in named if fits(index)] or named
    # The uses of an operator differ only in their types, and marking the wrong one would mislead.
    if not chosen or (len(chosen) > 1 and culprit.role in ("function", "other") and not tokens[chosen[0]].is_name):
        return None
    return tokens[chosen[0]].start, tokens[chosen[0]].stop


def _marked(sql: str, start: int, stop: int) -> str:
    first = sql.rfind("\n", 0, start) + 1
    line, column = sql[first:].partition("\n")[0].replace("\t", " ").rstrip(), start - first
    if len(line) > WIDEST_LINE and column > WIDEST_LINE // 2:
        line, column = "..." + line[column - WIDEST_LINE // 2 :], WIDEST_LINE // 2 + 3
    if len(line) > WIDEST_LINE + 3:
        line = line[:WIDEST_LINE] + "..."
    margin = f"LINE {sql.count(chr(10), 0, start) + 1}: "
    return f"{margin}{line}\n{' ' * (len(margin) + column)}{'^' * max(1, min(stop - start, len(line) - column))}"
