"""Knows whether what a result reads has changed since it was submitted."""

from __future__ import annotations

from collections.abc import Sequence

from sciduck_nb.errors import StaleResultError
from sciduck_nb.sql.context import Inputs
from sciduck_nb.sql.tokens import Token
from sciduck_nb.tables import fold_case

_WRITES = {"create", "insert", "update", "delete", "drop", "alter", "truncate", "merge", "copy"}
_BEFORE_TARGET = _WRITES | {
    "or", "replace", "ignore", "temp", "temporary", "table", "view", "macro", "function", "recursive",
    "if", "not", "exists", "into", "from",
}  # fmt: skip
#: After these, any name may mean something else.
_CHANGE_EVERYTHING = {"use", "detach", "import"}


def _is_target(words: Sequence[str], index: int) -> bool:
    named_temp = words[index] in ("temp", "temporary") and words[index - 1] not in ("create", "replace")
    return named_temp or words[index] not in _BEFORE_TARGET


class Changes:
    def __init__(self) -> None:
        self.clock = 0
        self._written: dict[str, int] = {}
        self._everything = 0
        self._transaction = 0

    def record(self, tokens: Sequence[Token]) -> None:
        """Note a statement that has run."""
        self.clock += 1
        first = tokens[0].word
        outer = [token for token in tokens if token.depth == 0]
        words = [token.word for token in outer]
        sets_path = first in ("set", "reset") and bool({"search_path", "schema"} & set(words[1:3]))
        if first in ("begin", "start"):
            self._transaction = self.clock
        elif first in ("rollback", "abort"):
            self._written.update({name: self.clock for name, at in self._written.items() if at > self._transaction})
        elif first in _CHANGE_EVERYTHING or words[:2] == ["drop", "schema"] or sets_path:
            self._everything = self.clock
        elif first in {"with", "explain", *_WRITES} and not (first == "copy" and "to" in words):
            start = next((i for i, word in enumerate(words) if word in _WRITES), len(words))
            index = next((i for i in range(start, len(words)) if _is_target(words, i)), None)
            if index is not None:
                while words[index + 1 : index + 2] == ["."]:
                    index += 2
                self._written[fold_case(outer[index].value)] = self.clock

    def check(self, inputs: Inputs, submitted: int, stores: bool = True) -> None:
        changed = [name for name in inputs.names if self._written.get(name, 0) > submitted]
        changed += [label for label, stamp, before in inputs.stamps if stores and stamp() != before]
        if inputs.uses_catalog and self._everything > submitted:
            changed.append("the catalog")
        if changed:
            raise StaleResultError.of(changed[0])
