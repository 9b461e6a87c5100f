"""What every kind of table has in common."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from sciduck_nb.errors import SourceError, listed, suggest

_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def fold_case(name: str) -> str:
    """The form in which DuckDB compares names: only ASCII letters lose their case."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def distinct_names(names: Sequence[str]) -> list[str]:
    """The names, with `_1`, `_2`, ... added to each that repeats an earlier one but for case."""
    reserved, seen, result = {fold_case(name) for name in names}, set(), []
    for name in names:
        candidate, number = name, 0
        while fold_case(candidate) in seen or (number and fold_case(candidate) in reserved):
            number += 1
            candidate = f"{name}_{number}"
        seen.add(fold_case(candidate))
        result.append(candidate)
    return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Column:
    name: str
    type: pa.DataType
    #: Absent from `*`; present when named and nothing else in scope has the name.
    hidden: bool = False
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: SQL that gives the column a type Arrow cannot carry, with `{}` for the column: "CAST({} AS ENUM('a'))".
    cast: str | None = None


class Table:
    """Rows that a format describes. Column names must differ by more than case."""

    #: True for a table whose scan has a side effect: its statement runs once, when submitted.
    runs_once = False
    #: A remark for the preview, such as which variables a bare name left out.
    note: str | None = None

    def __init__(
        self, label: str, columns: Sequence[Column], row_count: int, stamp: Callable[[], Hashable] | None = None
    ) -> None:
        self.label = label
        self.columns = list(columns)
        #: Exact for a grid; an estimate will do for records.
        self.row_count = row_count
        #: Gives a value that changes when the store does.
        self.stamp = stamp
        #: Names that must not be used bare, in folded case, each with the error to give.
        self.ambiguous: dict[str, str] = {}

    @cached_property
    def by_name(self) -> dict[str, Any]:
        return {fold_case(column.name): column for column in self.columns}


class Native(Table):
    """A pandas, polars or Arrow table, which DuckDB scans itself."""

    def __init__(self, label: str, frame: Any, stamp: Callable[[], Hashable] | None = None) -> None:
        super().__init__(label, [], len(frame) if hasattr(frame, "__len__") else 2**40, stamp)
        self.frame = frame


class Collection:
    """A source with several tables. It mounts as a schema, and each table opens when first named."""

    def __init__(self, label: str, tables: Mapping[str, Callable[[], Table]]) -> None:
        self.label = label
        self.tables = dict(tables)

    def table(self, name: str) -> Table:
        matches = [name] if name in self.tables else [key for key in self.tables if fold_case(key) == fold_case(name)]
        if len(matches) != 1:
            raise SourceError(f"{self.label} has no table {name!r}. {suggest(name, self.tables)}")
        return self.tables[matches[0]]()

    def choose(self, names: set[str], star: bool) -> str:
        """The table meant by the bare name, given the folded column names used with it."""
        if len(self.tables) != 1:
            raise SourceError(f"{self.label} holds {len(self.tables)} tables. Name one of: {listed(self.tables)}.")
        return next(iter(self.tables))

    def bare(self, name: str) -> Table:
        """The chosen table as the bare name shows it."""
        return self.table(name)
