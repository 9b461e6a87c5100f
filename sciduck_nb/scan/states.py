"""Partial aggregate states, one per combination of classes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sciduck_nb.scan.selection import Comparison
from sciduck_nb.tables import to_arrow
from sciduck_nb.tables.arrow import numpy_dtype

#: A kernel's loop over fewer cells than this does not pay for its set-up.
SHORTEST_ROW = 64
Kernel = Callable[..., None]


class Route(NamedTuple):
    """Where each cell of a block goes among the states. See scan/kernels.py."""

    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    targets: np.ndarray
    spread: bool

    @classmethod
    def of(cls, offsets: Sequence[np.ndarray]) -> Route:
        """From each axis's contribution to the state number."""
        first = inner = np.zeros(1, dtype=np.int64)
        # Trailing axes that go to one state need no number for each cell, of which a map has millions.
        split = max((axis + 1 for axis, along in enumerate(offsets) if along.any()), default=0)
        if (run := math.prod(map(len, offsets[split:]))) >= SHORTEST_ROW:
            return cls(reduce(np.add.outer, offsets[:split], first).reshape(-1), first, first + run, first, False)
        split = len(offsets)
        while split and len(inner) < SHORTEST_ROW:
            split -= 1
            inner = np.add.outer(offsets[split], inner).reshape(-1)
        rows = reduce(np.add.outer, offsets[:split], first).reshape(-1)
        steps = np.diff(inner)
        spread = bool(np.count_nonzero(steps == 1) > np.count_nonzero(steps == 0))
        breaks = np.flatnonzero(steps != spread) + 1
        starts = np.concatenate([[0], breaks])
        return cls(rows, starts, np.append(breaks, len(inner)), inner[starts], spread)


@dataclass(frozen=True)
class Shortcut:
    """The same values as a measure's SQL, without DuckDB: a column, or true, where some comparisons hold."""

    comparisons: tuple[Comparison, ...]
    column: str | None = None
    #: The value is instead the outcome of comparisons on one column, and NULL where that column is.
    is_outcome: bool = False


@dataclass(frozen=True)
class Measure:
    """One value per cell to aggregate, and the states wanted of it: count, sum, min, max or moments."""

    name: str
    #: A number, boolean, timestamp or duration type.
    type: pa.DataType
    states: frozenset[str]
    #: The variable itself, or else SQL over the block's columns.
    column: str | None = None
    sql: str | None = None
    shortcut: Shortcut | None = None

    @property
    def splits_sum(self) -> bool:
        """64-bit integers are summed as two halves, since their total may not fit."""
        return pa.types.is_integer(self.type) and self.type.bit_width == 64

    def state_fields(self) -> list[pa.Field]:
        """All but the count are NULL for a class with no values."""
        total = pa.float64() if pa.types.is_floating(self.type) else pa.int64()
        parts = {
            "count": [],
            "sum": [("sum", total), ("carry", total)] if self.splits_sum else [("sum", total)],
            "min": [("min", self.type)],
            "max": [("max", self.type)],
            "moments": [("mean", pa.float64()), ("squares", pa.float64())],
        }
        wanted = [("count", pa.int64()), *(part for state in sorted(self.states) for part in parts[state])]
        return [pa.field(f"{self.name}_{part}", type) for part, type in wanted]


class Accumulator:
    """The states of one measure."""

    def __init__(self, measure: Measure, size: int) -> None:
        self.measure, self.size = measure, size
        dtype = numpy_dtype(measure.type)
        self.dtype: np.dtype = np.dtype({"b": "u1", "M": "i8", "m": "i8"}.get(dtype.kind, dtype.str))
        self.original = dtype
        self.bits = np.dtype(f"i{dtype.itemsize}")
        self.is_float = dtype.kind == "f"
        self.arrays: dict[str, np.ndarray] = {}
        # Moments bring their own count. Float extremes need none: no key equals the mark of an empty state.
        self.adds_up = "moments" not in measure.states and not (self.is_float and measure.states <= {"min", "max"})
        self.adds_up |= "sum" in measure.states

    def _array(self, name: str, dtype: Any, fill: Any = 0) -> np.ndarray:
        if name not in self.arrays:
            self.arrays[name] = np.full(self.size, fill, dtype) if fill else np.zeros(self.size, dtype)
        return self.arrays[name]

    def add(self, values: np.ndarray, valid: np.ndarray | None, keep_nan: bool, route: Route) -> None:
        from sciduck_nb.scan import kernels

        values = np.ascontiguousarray(values, self.original).reshape(len(route.rows), -1)
        self._reduce(values, valid, (keep_nan, *route), kernels.add_up, kernels.add_moments, kernels.raise_highest)

    def _reduce(
        self,
        values: np.ndarray,
        valid: np.ndarray | None,
        routing: tuple[Any, ...],
        add_up: Kernel,
        add_moments: Kernel,
        raise_highest: Kernel,
    ) -> None:
        """Each kernel takes the values, their validity, `routing`, and then the arrays that it updates."""
        valid = None if valid is None else _read_only(np.ascontiguousarray(valid).reshape(values.shape))
        if self.original.kind in "Mm":
            valid = _read_only(~np.isnat(values) if valid is None else valid & ~np.isnat(values))
        values = _read_only(values.view(self.dtype))
        common, states = (valid, *routing), self.measure.states
        if self.adds_up:
            counts = self._array("count", np.int64)
            totals = self._array("sum", np.float64 if self.is_float else np.int64)
            if self.measure.splits_sum and "sum" in states:
                add_up(_read_only(values & 0xFFFFFFFF), *common, counts, totals)
                carries = self._array("unused", np.int64), self._array("carry", np.int64)
                if (high := values >> 32).any():
                    add_up(_read_only(high), *common, *carries)
            else:
                add_up(values, *common, counts, totals)
        if "moments" in states:
            moments = [self._array(name, np.float64) for name in ("shift", "shifted", "shifted_squares")]
            add_moments(values, *common, self._array("moment_count", np.int64), *moments)
        for state in states & {"min", "max"}:
            layout = self._layout(state)
            raise_highest(values.view(self.bits), *common, layout, self._array(state, self.bits, layout[3]))

    def _layout(self, state: str) -> np.ndarray:
        limits = np.iinfo(self.bits)
        infinity = np.array(np.inf, self.dtype).view(self.bits) if self.is_float else 0
        flip = (limits.min if self.dtype.kind == "u" else 0) ^ (-1 if state == "min" else 0)
        return np.array([limits.max if self.is_float else 0, infinity, flip, limits.min], self.bits)

    def columns(self, rows: np.ndarray | slice) -> dict[str, pa.Array]:
        parts = {name: array[rows] for name, array in self.arrays.items()}
        count = parts.get("count", parts.get("moment_count"))
        values: dict[str, np.ndarray] = {name: parts[name] for name in ("sum", "carry") if name in parts}
        for state in self.measure.states & {"min", "max"}:
            magnitude, _, flip, empty = self._layout(state)
            if count is None:
                count = (parts[state] != empty).astype(np.int64)
            keys = parts[state] ^ flip
            values[state] = np.where(keys < 0, keys ^ magnitude, keys).view(self.original)
        assert count is not None
        if "moments" in self.measure.states:
            with np.errstate(all="ignore"):
                offset = parts["shifted"] / count
                values["mean"] = parts["shift"] + offset
                # Capped, so that squares which overflow stay infinite rather than turn to NaN.
                excess = np.minimum(parts["shifted"] * offset, np.finfo(np.float64).max)
                values["squares"] = np.maximum(parts["shifted_squares"] - excess, 0)
        empty_class = count == 0
        columns = {f"{self.measure.name}_count": pa.array(count)}
        for field in self.measure.state_fields()[1:]:
            part = values[field.name.rpartition("_")[2]]
            columns[field.name] = to_arrow(np.ma.MaskedArray(part, empty_class), field.type, nan_is_null=False)
        return columns


def _read_only(array: np.ndarray) -> np.ndarray:
    """numba compiles writable and read-only arrays apart, so it is only ever shown one kind."""
    view = array.view()
    view.flags.writeable = False
    return view


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
