"""SET and RESET for h5db's settings, which DuckDB does not know."""

from __future__ import annotations

from typing import Any

import duckdb

from sciduck_nb import engine
from sciduck_nb.errors import SqlError, suggest
from sciduck_nb.formats.hdf5.settings import DEFAULTS, variable_for
from sciduck_nb.session.commands import Request

_LARGEST_BATCH = "1GB", 1_000_000_000


def handle(request: Request) -> str | None:
    verb, *tokens = request.tokens
    if tokens and tokens[0].word in ("session", "global", "local"):
        tokens = tokens[1:]
    name = tokens[0].value.lower() if tokens else ""
    if verb.word not in ("set", "reset", "pragma") or not name.startswith("h5db_"):
        return None
    if name not in DEFAULTS:
        raise SqlError(f"There is no setting {name}. {suggest(name, DEFAULTS)}")
    words = [token.word for token in tokens[1:]]
    if (verb.word == "reset" and not words) or words[1:] == ["default"]:
        request.catalog.state.pop(name, None)
        return f"RESET VARIABLE {variable_for(name)}"
    if len(words) < 2 or words[0] not in ("=", "to"):
        raise SqlError(f"Write SET {name} = value, or RESET {name}.")
    is_bare = len(words) == 2 and tokens[2].is_name and words[1] != "null"
    type = "BOOLEAN" if name == "h5db_swmr_default" else "VARCHAR"
    given = engine.literal(tokens[2].value) if is_bare else request.text[tokens[2].start :]
    ((value,),) = request.sql(f"SELECT CAST(({given}) AS {type})").fetchall()
    shown, request.catalog.state[name] = _checked(name, value)
    return f"SET VARIABLE {variable_for(name)} = {engine.literal(shown)}"


def _checked(name: str, value: Any) -> tuple[Any, Any]:
    """The value as SQL will show it, and as we use it."""
    if value is None:
        raise SqlError(f"Invalid value for {name}: it may not be NULL.")
    if isinstance(value, bool):
        return value, value
    if name == "h5db_scalar_read_memory_limit" and value.strip().lower() == "none":
        return "none", None
    try:
        ((size,),) = engine.helper().rows("SELECT parse_formatted_bytes($size)", {"size": value})
    except duckdb.Error:
        size = 0
    if size <= 0 or value.lstrip().startswith("-"):
        raise SqlError(f"Invalid value for {name}: {value!r}. Give a size above zero, such as '8MB'.")
    return _LARGEST_BATCH if name == "h5db_batch_size" and size > _LARGEST_BATCH[1] else (value, size)
