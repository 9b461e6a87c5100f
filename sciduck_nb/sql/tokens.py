"""SQL text as DuckDB's tokens, for the statements that it will not turn into a tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import duckdb

from sciduck_nb.quoting import quote
from sciduck_nb.tables import fold_case

_KINDS = {kind: name for name, kind in duckdb.token_type.__members__.items()}  # type: ignore[attr-defined]


class Token(NamedTuple):
    text: str
    #: 'identifier', 'keyword', 'operator', 'string_const' or 'numeric_const'.
    kind: str
    start: int
    #: How many brackets are open around it. A bracket is outside itself.
    depth: int

    @property
    def stop(self) -> int:
        return self.start + len(self.text)

    @property
    def is_name(self) -> bool:
        return self.kind in ("identifier", "keyword")

    @property
    def word(self) -> str:
        """The text in lower case, for matching keywords and punctuation. Quoted text matches none."""
        return fold_case(self.text)

    @property
    def value(self) -> str:
        """A name or a plain string without its quotes."""
        mark = self.text[0]
        return self.text[1:-1].replace(mark * 2, mark) if mark in "\"'" else self.text


def tokenize(sql: str) -> list[Token]:
    """Every token but comments, with offsets in characters."""
    encoded = sql.encode()
    marks = duckdb.tokenize(sql)
    stops = [*(offset for offset, _ in marks[1:]), len(encoded)]
    tokens, depth = [], 0
    start = len(encoded[: marks[0][0]].decode()) if marks else 0
    for (offset, kind), stop in zip(marks, stops, strict=False):
        padded = encoded[offset:stop].decode()
        text = padded.rstrip()
        if text and (name := _KINDS[kind]) != "comment":
            depth -= text in (")", "]", "}")
            tokens.append(Token(text, name, start, depth))
            depth += text in ("(", "[", "{")
        start += len(padded)
    return tokens


def split_statements(sql: str) -> list[str]:
    if ";" not in sql and "--" not in sql and "/*" not in sql:
        return [sql.strip()] if sql.strip() else []
    statements, run = [], list[Token]()
    for token in [*tokenize(sql), None]:
        if token is not None and token.text != ";":
            run.append(token)
        elif run:
            statements.append(sql[run[0].start : run[-1].stop])
            run = []
    return statements


def closing(tokens: Sequence[Token], opening: int) -> int:
    """The index of the bracket that closes the one at `opening`."""
    depth = tokens[opening].depth
    return next((i for i in range(opening + 1, len(tokens)) if tokens[i].depth <= depth), len(tokens) - 1)


def between_commas(tokens: Sequence[Token], opening: int) -> list[list[Token]]:
    """The items of the bracketed list that starts at `opening`."""
    items: list[list[Token]] = [[]]
    for token in tokens[opening + 1 : closing(tokens, opening)]:
        if token.text == "," and token.depth == tokens[opening].depth + 1:
            items.append([])
        else:
            items[-1].append(token)
    return [item for item in items if item]


def quote_schemas(sql: str) -> str:
    """Lets `FROM 'cells.h5ad'.obs` parse: DuckDB takes a single-quoted name only when it stands alone."""
    tokens = tokenize(sql) if "'." in sql else []
    for index in reversed(range(1, len(tokens) - 2)):
        before, name, dot, _, *after = tokens[index - 1 : index + 4]
        is_method = bool(after) and after[0].text == "("  # As in 'abc'.upper()
        expects_table = before.word in ("from", "join", "describe", "summarize", ",") and not is_method
        if expects_table and name.text[0] == "'" and dot.text == ".":
            sql = sql[: name.start] + quote(name.value) + sql[name.stop :]
    return sql


def names_in(sql: str) -> set[str]:
    return {fold_case(token.value) for token in tokenize(sql) if token.is_name}


def parameters(tokens: Sequence[Token]) -> Iterator[tuple[int, int, str]]:
    """(start, stop, name) of each `$name`, `$1` and `?`. Question marks are numbered from 1."""
    count = 0
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        attached = following is not None and following.start == token.stop
        if token.text == "$" and following is not None and attached:
            yield token.start, following.stop, following.value
        elif token.text == "?" and following is not None and attached and following.text.isdigit():
            yield token.start, following.stop, following.text
        elif token.text == "?":
            count += 1
            yield token.start, token.stop, str(count)


def replace_parameters(sql: str, replacement: Callable[[str], str]) -> str:
    if "$" not in sql and "?" not in sql:
        return sql
    for start, stop, name in reversed(list(parameters(tokenize(sql)))):
        sql = sql[:start] + replacement(name) + sql[stop:]
    return sql
