"""Which cells of a grid a scan has to produce."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sciduck_nb.tables import Grid

#: Increasing positions along one dimension. A run of neighbours is always a range.
Positions = range | np.ndarray


def compact(positions: Positions) -> Positions:
    if len(positions) == 0:
        return range(0)
    first, last = int(positions[0]), int(positions[-1])
    return range(first, last + 1) if last - first + 1 == len(positions) else positions


def distinct(positions: np.ndarray) -> Positions:
    return compact(np.sort(pd.unique(positions)))


def as_array(positions: Positions) -> np.ndarray:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


def as_index(positions: Positions, origin: int = 0) -> slice | np.ndarray:
    if isinstance(positions, range):
        return slice(positions.start - origin, positions.stop - origin)
    return positions - origin


def key_of(positions: Positions) -> range | bytes:
    return positions if isinstance(positions, range) else positions.tobytes()


def intersect(first: Positions, second: Positions) -> Positions:
    if isinstance(first, range) and isinstance(second, range):
        start = max(first.start, second.start)
        return range(start, max(start, min(first.stop, second.stop)))
    if isinstance(first, range):
        first, second = second, first
    if isinstance(second, range):
        low, high = np.searchsorted(first, [second.start, second.stop])
        return compact(as_array(first)[low:high])
    return compact(np.intersect1d(first, second, assume_unique=True))


@dataclass(frozen=True)
class Cells:
    """Points across several dimensions. Chunks that hold none are skipped, but other cells may still come through."""

    dims: tuple[str, ...]
    positions: tuple[np.ndarray, ...]


OPERATORS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Comparison:
    """A numeric column against a finite constant, whose type is the one DuckDB would compare in."""

    column: str
    operator: str
    value: Any

    def test(self, values: np.ndarray, nan_is_null: bool) -> np.ndarray:
        data = np.ma.getdata(values)
        passed = OPERATORS[self.operator](data, self.value)
        if data.dtype.kind == "f":
            if nan_is_null and self.operator == "<>":
                passed &= data == data
            elif not nan_is_null and self.operator in (">", ">="):
                passed |= data != data  # DuckDB ranks NaN above every number.
        return passed & ~np.ma.getmaskarray(values) if np.ma.is_masked(values) else passed


@dataclass(frozen=True)
class Top:
    """Only the `count` rows with the greatest (or least) values of a column can reach the result."""

    column: str
    count: int
    descending: bool


@dataclass(frozen=True)
class Selection:
    positions: Mapping[str, Positions]
    cells: Cells | None = None
    comparisons: tuple[Comparison, ...] = field(default=())
    top: Top | None = None
    #: The query may stop after a few rows, so the first ones should come cheaply.
    limited: bool = False

    @classmethod
    def everything(cls, sizes: Mapping[str, int]) -> Selection:
        return cls({dim: range(size) for dim, size in sizes.items()})

    @classmethod
    def of(cls, grid: Grid) -> Selection:
        """All the rows of a grid."""
        selection = cls.everything(grid.sizes)
        for dim, positions in grid.within.items():
            selection = selection.within(dim, compact(positions))
        return selection

    @property
    def count(self) -> int:
        return math.prod(len(positions) for positions in self.positions.values())

    def within(self, dim: str, positions: Positions) -> Selection:
        return replace(self, positions={**self.positions, dim: intersect(self.positions[dim], positions)})

    def among(self, cells: Cells) -> Selection:
        narrowed = self
        for dim, positions in zip(cells.dims, cells.positions, strict=True):
            narrowed = narrowed.within(dim, distinct(positions))
        if len(cells.dims) > 1 and (self.cells is None or len(cells.dims) > len(self.cells.dims)):
            return replace(narrowed, cells=cells)
        return narrowed
