"""Parses Hail's type strings, virtual and encoded alike, into plain syntax."""

from __future__ import annotations

import re
from dataclasses import dataclass

from sciduck_nb.formats.hail.metadata import Damage, TooLarge

MOST_DEPTH = 60
MOST_TOKENS = 1_000_000

_TOKEN = re.compile(r"\s*(`(?:[^`\\]|\\.)*+`|[\w$]+|\S)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_CLOSERS = {"[": "]", "{": "}", "(": ")"}


@dataclass(frozen=True)
class Syntax:
    """`+name[items]`. The name is empty for bare brackets, and items in braces have labels."""

    name: str
    required: bool = False
    items: tuple[Syntax, ...] = ()
    labels: tuple[str, ...] = ()

    def __getitem__(self, label: str) -> Syntax:
        return dict(zip(self.labels, self.items, strict=True))[label]

    def names(self) -> tuple[str, ...]:
        """The names in a key list such as `[[a],b]`."""
        return tuple(name for item in self.items for name in ((item.name,) if item.name else item.names()))


def parse(text: str) -> Syntax:
    tokens: list[str] = []
    for match in _TOKEN.finditer(text.strip()):
        if match[1] == "`":
            raise Damage("a type has an unclosed quote")
        if len(tokens) == MOST_TOKENS:
            raise TooLarge(f"a type has more than {MOST_TOKENS:,} tokens")
        tokens.append(match[1])
    pending = ["", *reversed(tokens)]
    syntax = _item(pending, 0)
    _expect(pending, "")
    return syntax


def _item(pending: list[str], depth: int) -> Syntax:
    if depth > MOST_DEPTH:
        raise TooLarge(f"a type is nested more than {MOST_DEPTH} deep")
    if required := pending[-1] == "+":
        pending.pop()
    name = "" if pending[-1] in _CLOSERS else _name(pending)
    items: list[Syntax] = []
    labels = []
    if closer := _CLOSERS.get(pending[-1]):
        pending.pop()
        while pending[-1] != closer:
            if items:
                _expect(pending, ",")
            if closer == "}":
                labels.append(_name(pending))
                _expect(pending, ":")
            items.append(_item(pending, depth + 1))
        pending.pop()
    return Syntax(name, required, tuple(items), tuple(labels))


def _name(pending: list[str]) -> str:
    token = pending.pop()
    if token.startswith("`"):
        text = _ESCAPE.sub(lambda m: chr(int(m[1][1:], 16)) if m[1][1:] else _ESCAPED.get(m[1], m[1]), token[1:-1])
        # Escapes give UTF-16 units.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if not re.match(r"[\w$]", token):
        raise Damage(f"a type has {repr(token) if token else 'ended'} where a name should be")
    return token


def _expect(pending: list[str], wanted: str) -> None:
    if (token := pending.pop()) != wanted:
        raise Damage(f"a type has {repr(token[:80]) if token else 'ended'} where {wanted or 'its end'!r} should be")
