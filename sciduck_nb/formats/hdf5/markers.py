"""h5db's markers, which are plain STRUCT values, as the columns they ask for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from sciduck_nb import engine
from sciduck_nb.errors import SqlError
from sciduck_nb.tables import fold_case

MACROS = {
    "h5_index": "() AS {'tag': '__index__'}",
    "h5_rse": "(starts, items) AS {'encoding': 'rse', 'run_starts': starts::VARCHAR, 'values': items::VARCHAR}",
    "h5_ree": "(ends, items) AS {'encoding': 'ree', 'run_ends': ends::VARCHAR, 'values': items::VARCHAR}",
    "h5_alias": "(name, definition) AS {'tag': '__alias__', 'column_name': name::VARCHAR, 'definition': definition}",
    "h5_attr": """
        () AS {'tag': '__attr_all__', 'attribute_name': NULL::VARCHAR, 'default_value': NULL::VARIANT},
        (name) AS {'tag': '__attr__', 'attribute_name': name, 'default_value': NULL::VARIANT},
        (name, fallback) AS {'tag': '__attr__', 'attribute_name': name, 'default_value': fallback}""",
}


@dataclass(frozen=True)
class Wanted:
    """A column of h5_read. With no path it is the index."""

    name: str
    path: str | None = None
    #: For a run-encoded column: the dataset of boundaries, and whether those are ends rather than starts.
    boundaries: str | None = None
    ends: bool = False


@dataclass(frozen=True)
class WantedAttribute:
    """A column of a listing. With no attribute it is the map of them all."""

    name: str
    attribute: str | None = None
    type: str = "VARIANT"
    #: SQL for a value that casts to `type`, or None for NULL.
    default: str | None = None


def read_column(value: Any) -> Wanted:
    if isinstance(value, str):
        return Wanted(_last_part(value), value)
    marker = value if isinstance(value, dict) else {}
    if marker.get("tag") == "__index__":
        return Wanted("index")
    if marker.get("tag") == "__alias__":
        return replace(read_column(marker.get("definition")), name=_alias(marker))
    if marker.get("encoding") in ("rse", "ree"):
        ends = marker["encoding"] == "ree"
        boundaries, path = marker.get("run_ends" if ends else "run_starts"), marker.get("values")
        if not isinstance(boundaries, str) or not isinstance(path, str):
            raise SqlError(f"h5_{marker['encoding']} takes two dataset paths, and neither may be NULL.")
        return Wanted(_last_part(path), path, boundaries, ends)
    raise SqlError(
        f"A column of h5_read is a dataset path, h5_index(), h5_rse(), h5_ree() or h5_alias(), not {_shown(value)}."
    )


def attribute_column(
    function: str, value: Any, type_text: str, compute: Callable[[str], Any], place: str = "sciduck_value"
) -> WantedAttribute:
    """`compute` evaluates SQL in which `place` is the marker."""
    marker = value if isinstance(value, dict) else {}
    members = dict(duckdb.sqltype(type_text).children) if type_text.startswith("STRUCT") else {}
    if marker.get("tag") == "__alias__":
        definition = marker.get("definition"), str(members.get("definition"))
        inner = attribute_column(function, *definition, compute, f"({place})['definition']")
        return replace(inner, name=_alias(marker))
    if marker.get("tag") == "__attr_all__":
        return WantedAttribute("h5_attr")
    if marker.get("tag") != "__attr__" or "default_value" not in members:
        raise SqlError(f"{function} takes h5_attr() or h5_alias(name, h5_attr()) here, not {_shown(value)}.")
    name, type = marker.get("attribute_name"), str(members["default_value"])
    if not isinstance(name, str) or not name:
        raise SqlError(f"The name in h5_attr must be a VARCHAR that is neither NULL nor empty, not {_shown(name)}.")
    if '"NULL"' in type:
        raise SqlError(f"The default in h5_attr({name!r}, ...) needs a type. Cast it, as in NULL::VARCHAR.")
    if marker["default_value"] is None:
        return WantedAttribute(name, name, type)
    # A Python value would lose months, infinities and nanoseconds. Text keeps all but the type inside a VARIANT.
    text = compute(f"({place})['default_value']::VARCHAR")
    default = engine.literal(marker["default_value"] if "VARIANT" in type else text)
    if compute(f"CAST({default} AS {type})::VARCHAR") != text:
        raise SqlError(f"The default in h5_attr({name!r}, ...) cannot be kept as a {type}. Give it a plain type.")
    return WantedAttribute(name, name, type, default)


def check_distinct(function: str, names: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if fold_case(name) in seen:
            advice = (
                "Call it in a SELECT list" if function == "h5_attributes" else "Rename one with h5_alias(name, ...)"
            )
            raise SqlError(
                f"{function} would have a duplicate column name: {seen[fold_case(name)]} and {name}. "
                f"{advice}, or rename the file's column with filename := 'name'."
            )
        seen[fold_case(name)] = name


def _last_part(path: str) -> str:
    return path.rpartition("/")[2] or "data"


def _alias(marker: dict[str, Any]) -> str:
    if not marker.get("column_name"):
        raise SqlError("The name in h5_alias may be neither NULL nor empty.")
    return str(marker["column_name"])


def _shown(value: Any) -> str:
    return "NULL" if value is None else repr(value)[:80]
