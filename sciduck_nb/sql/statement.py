"""Any statement as text with resolved queries embedded in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sciduck_nb.quoting import quote
from sciduck_nb.sql import calendar_text, tree
from sciduck_nb.sql.render import Renderer
from sciduck_nb.sql.resolve import Level, Resolver
from sciduck_nb.sql.scope import Outputs
from sciduck_nb.sql.tokens import Token, closing, parameters, tokenize
from sciduck_nb.sql.tree import Node, Param
from sciduck_nb.tables import fold_case

_BEFORE_TABLE = {"from", "join", "using", "pivot", "unpivot", "pivot_wider", "pivot_longer", "describe", "summarize"}
_ENDS_QUERY = [["on", "conflict"], ["returning"], ["with", "data"], ["with", "no", "data"]]
_ENDS_FROM = {"where", "group", "order", "limit", "having", "returning", "set", "select", "when", "qualify"}
_NOT_ALIASES = {
    *_ENDS_FROM, "on", "using", "join", "inner", "left", "right", "full", "cross", "natural", "semi", "anti", "asof",
    "positional", "to", "union", "except", "intersect", "pivot", "unpivot", "tablesample", "window", "offset",
}  # fmt: skip


@dataclass
class Statement:
    #: As the user wrote it.
    text: str
    pieces: list[str | Param | Node]
    outputs: Outputs
    #: False when a CTE outside the embedded queries could change what their names mean.
    can_optimize: bool = True

    @property
    def queries(self) -> list[Node]:
        return [piece for piece in self.pieces if isinstance(piece, dict)]

    @property
    def query(self) -> Node | None:
        """The tree, when the whole statement is one query."""
        return self.queries[0] if len(self.pieces) == len(self.queries) == 1 else None

    @property
    def effects(self) -> list[Any]:
        """The tables whose scan has a side effect, leaving out those that are only described."""
        found = [binding.table for binding in tree.bindings(self.queries) if binding.table.runs_once]
        if not found or tokenize(self.text)[0].word in ("explain", "describe", "prepare"):
            return []
        described = tree.bindings([part for part in tree.walk(self.queries) if part.get("type") == "SHOW_REF"])
        return [table for table in found if all(table is not binding.table for binding in described)]

    def copy(self) -> Statement:
        return replace(self, pieces=tree.clone(self.pieces))

    def render(self, renderer: Renderer) -> str:
        def render_piece(piece: str | Param | Node) -> str:
            if isinstance(piece, Param):
                return f"${renderer.name(piece)}"
            return piece if isinstance(piece, str) else renderer.sql(piece)

        return "".join(map(render_piece, self.pieces))


def resolve_statement(text: str, resolver: Resolver) -> Statement:
    """`text` is one statement whose parameters all have names."""
    node = tree.try_parse(text)
    if node is not None and not _lists_catalog(node):
        return Statement(text, [node], resolver.query(node, Level()))
    # A syntax error is reported against the user's own text, before any of it is replaced.
    resolver.catalog.engine.connection.extract_statements(text)
    tokens = tokenize(text)
    shadowed = set(_cte_names(tokens))
    pieces: list[str | Param | Node] = []
    done = index = 0

    def copy_text(stop: int) -> None:
        nonlocal done
        for start, end, name in parameters([token for token in tokens if done <= token.start < stop]):
            pieces.extend([text[done:start], resolver.names.param(name)])
            done = end
        pieces.append(text[done:stop])

    spans = list(_query_spans(text, tokens))
    outside = [t for i, t in enumerate(tokens) if not any(first <= i <= last for first, last, _ in spans)]
    calendar_text.check_casts(outside, resolver.prober)
    outer_ctes = {name for name, token in shadowed if token in outside}
    level = Level(visible={name: {} for name in outer_ctes})
    names = {fold_case(token.value) for token in outside if token.is_name}
    starts = {first: (last, node) for first, last, node in spans}
    while index < len(tokens):
        if index in starts:
            last, node = starts[index]
            resolver.query(node, level)
            replacement: list[str | Node] = [node]
        elif found := _source_at(text, tokens, index, resolver, level, names):
            last, replacement = found
        else:
            index += 1
            continue
        copy_text(tokens[index].start)
        pieces.extend(replacement)
        done, index = tokens[last].stop, last + 1
    copy_text(len(text))
    if tokens[0].word == "copy":
        calendar_text.copy_as_text(pieces, resolver.prober)
    elif any(token.word == "insert" for token in outside):
        calendar_text.insert_as_text(pieces, resolver.prober)
    return Statement(text, pieces, {}, can_optimize=not outer_ctes)


def _lists_catalog(node: Node) -> bool:
    """SHOW TABLES and its kin do not survive the trip through a tree."""
    source = node.get("from_table", {})
    return source.get("type") == "SHOW_REF" and not source.get("query")


def _cte_names(tokens: Sequence[Token]) -> Iterator[tuple[str, Token]]:
    for index, token in enumerate(tokens[1:-2], 1):
        if token.is_name and tokens[index - 1].word in ("with", "recursive", ","):
            after = closing(tokens, index + 1) + 1 if tokens[index + 1].text == "(" else index + 1
            words = [following.word for following in tokens[after : after + 2]]
            if words in (["as", "("], ["as", "materialized"], ["as", "not"]):
                yield fold_case(token.value), token


def _query_spans(text: str, tokens: Sequence[Token]) -> Iterator[tuple[int, int, Node]]:
    """The first and last token of each outermost run that parses as a query, with its tree."""
    index = 1
    inserts = any(token.word == "insert" and token.depth == 0 for token in tokens)
    while index < len(tokens):
        token, before = tokens[index], tokens[index - 1].word
        starts = token.word in ("select", "with") or (
            token.word == "from" and (before in ("(", "as", "explain", "analyze") or (inserts and not token.depth))
        )
        if starts:
            last = _query_end(tokens, index)
            node = tree.try_parse(text[token.start : tokens[last].stop])
            if node is not None:
                yield index, last, node
                index = last
        index += 1


def _query_end(tokens: Sequence[Token], first: int) -> int:
    for index in range(first + 1, len(tokens)):
        words = [token.word for token in tokens[index : index + 3]]
        ends = tokens[index].depth == 0 and any(words[: len(end)] == end for end in _ENDS_QUERY)
        if ends or tokens[index].depth < tokens[first].depth:
            return index - 1
    return len(tokens) - 1


def _source_at(
    text: str, tokens: Sequence[Token], index: int, resolver: Resolver, level: Level, names: set[str]
) -> tuple[int, list[str | Node]] | None:
    """If a reference to a source starts here: its last token, and a subquery to put in its place."""
    if not _expects_table(tokens, index) or not (tokens[index].is_name or tokens[index].kind == "string_const"):
        return None
    last = index
    while last + 2 < len(tokens) and tokens[last + 1].text == ".":
        last += 2
    if last + 1 < len(tokens) and tokens[last + 1].text == "(" and tokens[index].kind != "string_const":
        last = closing(tokens, last + 1)
    after = tokens[last + 1] if last + 1 < len(tokens) else None
    copies = tokens[index - 1].word == "copy"
    node = tree.try_parse("FROM " + text[tokens[index].start : tokens[last].stop])
    if node is None or (copies and (after is None or after.word != "to")):
        return None
    # Any table may hold model dates, which COPY writes as text.
    if not (copies and tokens[last].text != ")") and not resolver.may_use_sources(node):
        return None
    resolver.query(node, level, () if copies else names)
    if copies or tokens[index - 1].word in ("describe", "summarize"):
        return last, ["(", node, ")"]
    has_alias = after is not None and after.is_name and after.word not in _NOT_ALIASES
    return last, ["(", node, ")" if has_alias else f") AS {quote(tree.alias_of(node['from_table']))}"]


def _expects_table(tokens: Sequence[Token], index: int) -> bool:
    if index == 0:
        return False
    before, first = tokens[index - 1].word, tokens[0].word
    if first == "copy" and index == 1:
        return True
    if before == "from":
        loads = first == "copy" and tokens[index].depth == 0
        return not loads and tokens[index - 2].word not in ("delete", "distinct") and _in_clause(tokens, index - 1)
    if before == "using":
        return first in ("delete", "merge", "with") and tokens[index].depth == 0
    if before == ",":
        earlier = (t.word for t in reversed(tokens[:index]) if t.depth <= tokens[index].depth)
        opener = next((word for word in earlier if word in {"from", "using", "(", *_ENDS_FROM}), "")
        return opener == "from" or (opener == "using" and first == "delete")
    return before in _BEFORE_TABLE


def _in_clause(tokens: Sequence[Token], index: int) -> bool:
    """False for the FROM inside extract(... FROM ...) and the like."""
    opening = next((i for i in range(index, 0, -1) if tokens[i].depth < tokens[index].depth), None)
    return opening is None or tokens[opening - 1].word not in ("extract", "substring", "trim", "overlay")
