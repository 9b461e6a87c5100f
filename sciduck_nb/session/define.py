"""CREATE VIEW and CREATE MACRO over sources. See sql/definitions.py for what gets stored."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from sciduck_nb import engine
from sciduck_nb.errors import SqlError
from sciduck_nb.quoting import quote
from sciduck_nb.sql import calendar_text, tree
from sciduck_nb.sql.definitions import Definition, split_view
from sciduck_nb.sql.render import Renderer
from sciduck_nb.sql.resolve import Level, Resolver
from sciduck_nb.sql.tokens import Token, between_commas, closing, replace_parameters, tokenize
from sciduck_nb.storage import redact

_MODIFIERS = {"or", "replace", "temp", "temporary"}


def defined_kind(tokens: Sequence[Token]) -> str | None:
    kind = next((token.word for token in tokens[1:] if token.word not in _MODIFIERS), None)
    return kind if tokens[0].word == "create" and kind in ("view", "macro", "function") else None


def with_literals(text: str, resolver: Resolver) -> str:
    """For the statements in which DuckDB takes no parameters. It spells each value itself."""
    return replace_parameters(text, lambda name: engine.literal(resolver.names.param(name).value))


def stand_in(text: str, kind: str, resolver: Resolver) -> str:
    """The statement that DuckDB should run for a definition."""
    text = with_literals(text, resolver)
    return _view(text, resolver) if kind == "view" else _macro(text, resolver)


def _view(text: str, resolver: Resolver) -> str:
    head, _, body = split_view(text)
    node = tree.try_parse(body)
    if node is None:
        return text
    uses_sources = resolver.may_use_sources(node)
    resolver.query(node, Level())
    if not (uses_sources or calendar_text.is_rewritten(node)):
        return text
    renderer = Renderer(resolver.catalog.engine, resolver.prober.monitor)
    found = resolver.catalog.engine.bind(renderer.sql(tree.star(tree.subquery(node, "stored"))), renderer.values)
    columns = (f"CAST(NULL AS {type}) AS {quote(name)}" for name, type in zip(found.names, found.types, strict=True))
    definition = _definition(body, resolver)
    definition.choices = resolver.choices
    return f"{head} SELECT {', '.join(columns)} WHERE {definition.stand_in()}"


def _macro(text: str, resolver: Resolver) -> str:
    tokens = tokenize(text)
    opening = next((index for index, token in enumerate(tokens) if token.text == "("), None)
    if opening is None or len(rest := tokens[closing(tokens, opening) + 1 :]) < 2:
        return text
    is_table = rest[1].word == "table" and len(rest) > 2
    start = rest[1 + is_table].start
    body = text[start:] if is_table else f"SELECT {text[start:]}"
    node = tree.try_parse(body)
    if node is None or not resolver.may_use_sources(node):
        return text
    definition = _definition(body, resolver)
    definition.parameters = [_parameter(text, item) for item in between_commas(tokens, opening)]
    return text[:start] + ("SELECT " if is_table else "") + definition.stand_in()


def _parameter(text: str, tokens: list[Token]) -> list[str | None]:
    split = next((index for index, token in enumerate(tokens) if token.text in (":=", "=>")), len(tokens))
    type = text[tokens[1].start : tokens[split - 1].stop] if split > 1 else None
    default = text[tokens[split + 1].start : tokens[-1].stop] if split < len(tokens) else None
    return [tokens[0].value, type, default]


def _definition(body: str, resolver: Resolver) -> Definition:
    if any(map(_may_hold_credentials, tokenize(body))):
        raise SqlError("A view or macro would store these credentials. Use CREATE SECRET, or con.register the source.")
    pin = None
    if resolver.names.tables or resolver.names.namespace:
        resolver.definitions.pins[pin := uuid.uuid4().hex] = resolver.names
    return Definition(body, resolver.names.directory, pin)


def _may_hold_credentials(token: Token) -> bool:
    return token.word == "storage_options" or redact(token.value) != token.value
