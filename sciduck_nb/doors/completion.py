"""Tab completion inside the magic."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, SimpleMatcherResult, context_matcher

from sciduck_nb import engine, formats
from sciduck_nb.doors.flags import FLAGS, FORMS
from sciduck_nb.doors.scope import ask, connection_in, connections_in
from sciduck_nb.errors import Error
from sciduck_nb.quoting import quote
from sciduck_nb.session.vocabulary import Vocabulary
from sciduck_nb.sql.tokens import tokenize
from sciduck_nb.tables import Collection

_CELL = re.compile(r"\s*%%scisql(?=\s)")
_LINE = re.compile(r"\s*(?:[\w.]+\s*=\s*)?%scisql(?=\s)")
_ONLY_FLAGS = re.compile(r"(?:[ \t]+(?:(?:-o|--as|--dims|--rows|--con)[ =]+\S+|-\S+))*[ \t]+(-[\w-]*)")
_QUALIFIER = re.compile(r"""(\w+|'[^']*'|"[^"]*")\.$""")
#: A completion's text, and the kind that picks its icon.
Offer = tuple[str, str]


class Completer:
    def __init__(self, shell: Any) -> None:
        self.shell = shell

    @context_matcher(identifier="sciduck_nb", priority=100)
    def match(self, context: CompletionContext) -> SimpleMatcherResult:
        before = "\n".join([*context.full_text.split("\n")[: context.cursor_line], context.text_until_cursor])
        if found := _CELL.match(before):
            whole = context.full_text
        elif found := _LINE.match(context.text_until_cursor):
            before, whole = context.text_until_cursor, context.line_with_cursor
        else:
            return {"completions": []}
        fragment, offers = "", list[Offer]()
        with suppress(Error):  # Half-written SQL may name a closed connection or a broken store.
            fragment, offers = self._offers(before[found.end() :], whole[found.end() :])
        wanted = fragment.lower().lstrip('"')
        kinds = {text: kind for text, kind in reversed(offers) if text.lower().lstrip('"').startswith(wanted)}
        texts = dict.fromkeys(text for text, _ in offers if text in kinds)
        # With nothing to offer inside a string, IPython's own completion of paths takes over.
        return {
            "completions": [SimpleCompletion(text, type=kinds[text]) for text in texts],
            "matched_fragment": fragment,
            "suppress": True,
            "ordered": True,
        }

    def _offers(self, before: str, whole: str) -> tuple[str, list[Offer]]:
        namespace = self.shell.user_ns
        if flag := _ONLY_FLAGS.fullmatch(before):
            return flag[1], _as("keyword", FLAGS)
        if before.count("'") % 2:
            return "", []
        fragment = before[before.rindex('"') :] if before.count('"') % 2 else re.split(r"\W", before)[-1]
        if whole.count('"') % 2:
            whole = f'{before}"{whole[len(before) :]}'
        before = before.removesuffix(fragment)
        last = "" if "\n" in before else "".join(before.replace("=", " ").split()[-1:])
        if last in ("--as", "--con"):
            return fragment, _as("keyword", FORMS) if last == "--as" else _as("instance", connections_in(namespace))
        if before.endswith("$"):
            hidden = self.shell.user_ns_hidden
            return fragment, _as("instance", (name for name in namespace if name[0] != "_" and name not in hidden))
        named = re.search(r"--con[ =]+(\w+)", whole.partition("\n")[0])
        connection = connection_in(namespace, named[1] if named else None)
        # Flags would read as SQL comments, and hide the query of a line magic.
        sql = re.sub(r"--(?=as|dims|rows|con|plot|explain)", "", whole)
        return fragment, ask(connection, namespace, lambda vocabulary: _names(before, fragment, sql, vocabulary))


def _names(before: str, fragment: str, sql: str, vocabulary: Vocabulary) -> list[Offer]:
    if qualifier := _QUALIFIER.search(before):
        name = qualifier[1].strip("'\"")
        source = vocabulary.open(name)
        tables = _quoted("class", source.tables) if isinstance(source, Collection) else []
        if _wants_table(before[: qualifier.start()]):
            return tables
        table = _aliases(sql).get(name.lower(), [name])
        return _quoted("property", vocabulary.columns(*table[:2]) or vocabulary.columns_in(sql))
    tables = _quoted("class", vocabulary.tables())
    if _wants_table(before):
        return tables + _as("function", (name for format in formats.known() for name in format.table_functions))
    columns = _quoted("property", vocabulary.columns_in(sql))
    if not fragment:
        return columns + tables
    keywords = [word.upper() if fragment[0].isupper() else word for word in _reserved()]
    return columns + tables + _as("function", vocabulary.functions()) + _as("keyword", keywords)


def _wants_table(before: str) -> bool:
    return "".join(before.lower().split()[-1:]) in ("from", "join", "describe", "summarize")


def _aliases(sql: str) -> Mapping[str, list[str]]:
    """For each `FROM a.b [AS] alias`, the parts of the table's name."""
    tokens, aliases = [token for token in tokenize(sql) if token.word != "as"], {}
    for start in (index + 1 for index, token in enumerate(tokens) if token.word in ("from", "join")):
        stop = start + 1
        while stop < len(tokens) and tokens[stop].text == ".":
            stop += 2
        if stop < len(tokens):
            aliases[tokens[stop].value.lower()] = [token.value for token in tokens[start:stop:2]]
    return aliases


def _as(kind: str, texts: Iterable[str]) -> list[Offer]:
    return [(text, kind) for text in texts]


def _quoted(kind: str, names: Iterable[str]) -> list[Offer]:
    return _as(kind, (n if n.isidentifier() and n.lower() not in _reserved() else quote(n) for n in names))


@functools.cache
def _reserved() -> list[str]:
    query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category = 'reserved' OR keyword_name = 'join'"
    return [row[0] for row in engine.helper().rows(query)]
