"""Hands DuckDB an ENUM of many categories as a value's type, rather than as text."""

from __future__ import annotations

import functools
from typing import Any

import duckdb

from sciduck_nb.engine import helper

#: DuckDB parses 60,000 gene names in a third of a second, and a query spells its types several times.
LONGEST_ENUM_TEXT = 20_000


class _Member(duckdb.Value):
    """A value of the ENUM that a cast names. Bound as a parameter, it brings that type with no text to parse."""

    def __init__(self, cast: str) -> None:
        (type,) = helper().bind("SELECT " + cast.replace("{}", "NULL", 1)).types
        super().__init__(dict(type.children)["values"][0], type)
        self.cast = cast

    def __reduce__(self) -> tuple[Any, ...]:
        return member_of, (self.cast,)


@functools.lru_cache(8)
def member_of(cast: str) -> _Member:
    return _Member(cast)


def is_long_enum(cast: str) -> bool:
    return len(cast) > LONGEST_ENUM_TEXT and cast.startswith("CAST({} AS ENUM(") and cast.endswith("))")
