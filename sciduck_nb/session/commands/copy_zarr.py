"""COPY ... TO 'x.zarr', or with FORMAT zarr."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from sciduck_nb.errors import SqlError
from sciduck_nb.session.commands import Request
from sciduck_nb.sql.tokens import Token, between_commas, closing

if TYPE_CHECKING:
    from sciduck_nb.session.result import Result

_UNWRITABLE = (
    ".nc",
    ".nc3",
    ".nc4",
    ".netcdf",
    ".cdf",
    ".zarr.zip",
    ".ozx",
    ".vcz",
    ".vcz.zip",
    ".h5",
    ".hdf5",
    ".h5ad",
)


def handle(request: Request) -> Result | None:
    if not request.starts_with("copy"):
        return None
    tokens = request.tokens
    outer = [(number, token.word) for number, token in enumerate(tokens) if token.depth == 0]
    to, direction = next(((number, word) for number, word in outer if word in ("to", "from")), (0, ""))
    if direction != "to" or not 1 < to < len(tokens) - 1:
        return None
    opening = next((number for number, word in outer if word == "(" and number > to + 1), len(tokens))
    items = between_commas(tokens, opening) if opening < len(tokens) else []
    options = {item[0].value.lower(): item[1:] for item in items}
    target = [token for token in tokens[to + 1 : opening] if token.word != "with"]
    format = options.pop("format", None)
    if not target or (format is not None and str(_value(request, format)).lower() != "zarr"):
        return None
    path = _value(request, target) if target[0].word in ("$", "(") or len(target) == 1 else None
    if isinstance(path, str) and format is None and path.lower().endswith(_UNWRITABLE):
        # DuckDB would write CSV under that name, over any file that has it.
        raise SqlError(
            f"COPY cannot write {os.path.basename(path)}. Copy to a .zarr folder, "
            "or use to_xarray() and xarray's own writers. For another format under this name, give FORMAT."
        )
    if not isinstance(path, str) or (format is None and not path.rstrip("/").lower().endswith(".zarr")):
        return None
    if items and closing(tokens, opening) != len(tokens) - 1:
        raise SqlError("COPY to Zarr ends with its options, as in (DIMS (time, lat), OVERWRITE).")

    from sciduck_nb.session.to_zarr import write_zarr

    values: dict[str, Any] = {
        name: _names(request, item) if name == "dims" else _value(request, item) for name, item in options.items()
    }
    if "://" not in path:
        path = os.path.join(request.names.directory, os.path.expanduser(path))
    result = request.sql(_query(request, tokens[1:to]))
    count = write_zarr(result, path, **values)
    answer = request.sql(f'SELECT {count}::BIGINT AS "Count"').persist()
    answer.stats, answer.has_rows = result.stats, False
    return answer


def _text(request: Request, tokens: list[Token]) -> str:
    return request.text[tokens[0].start : tokens[-1].stop]


def _query(request: Request, source: list[Token]) -> str:
    """From `(query)`, `table` or `table (columns)`."""
    opening = next((number for number, token in enumerate(source) if token.text == "("), None)
    if opening is None:
        return f"FROM {_text(request, source)}"
    if len(source) < opening + 3:
        raise SqlError("COPY needs a query or a list of columns between its brackets.")
    inside = _text(request, source[opening + 1 : -1])
    if opening:
        return f"SELECT {inside} FROM {_text(request, source[:opening])}"
    if source[1].word in ("insert", "update", "delete", "merge"):
        raise SqlError("COPY to Zarr takes a query or a table.")
    return inside


def _value(request: Request, tokens: list[Token]) -> Any:
    """An option alone is true, and a bare word is text."""
    if not tokens:
        return True
    if len(tokens) == 1 and tokens[0].is_name:
        return {"true": True, "false": False}.get(tokens[0].word, tokens[0].value)
    if len(tokens) == 1 and tokens[0].text.startswith("'"):
        return tokens[0].value
    return request.sql(f"SELECT {_text(request, tokens)}").fetchall()[0][0]


def _names(request: Request, tokens: list[Token]) -> list[str]:
    if tokens and tokens[0].text in "([":
        return [str(_value(request, item)) for item in between_commas(tokens, 0)]
    value = _value(request, tokens)
    return list(map(str, value)) if isinstance(value, list) else [str(value)]
