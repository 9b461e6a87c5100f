"""Partial aggregate states that take a matrix's entries one by one, and its zeros all at once."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sciduck_nb.scan.states import Accumulator, Measure, Route, _read_only
from sciduck_nb.tables.sparse import Slab

#: Runs shorter than this, on average, are quicker entry by entry.
SHORTEST_RUN = 32
_ONE_ROW = np.zeros(1, np.int64)


@dataclass
class EntryRoute:
    """An entry goes to state `bases[line] + states[index]`."""

    cells: Slab
    bases: np.ndarray
    #: None when each index is its own state.
    states: np.ndarray | None
    #: False when all the entries of a line share a state.
    scattered: bool

    @cached_property
    def by_run(self) -> Route | None:
        """None unless neighbours mostly share a state, as they do when a few genes are set apart from the rest."""
        from sciduck_nb.scan.sparse import kernels

        if not self.scattered:
            bounds, targets = self.cells.indptr.copy(), self.bases
        elif self.states is not None:
            bounds, targets = kernels.find_runs(*self.by_entry, len(self.cells.indices) // SHORTEST_RUN)
        else:
            return None
        return Route(_ONE_ROW, bounds[:-1], bounds[1:], targets, False) if len(targets) else None

    @property
    def by_entry(self) -> tuple[Any, ...]:
        return *map(_read_only, self.cells[:2]), self.bases, self.states

    def count(self, counts: np.ndarray) -> None:
        """Add one to each entry's state."""
        from sciduck_nb.scan.sparse import kernels

        if runs := self.by_run:
            np.add.at(counts, runs.targets, runs.stops - runs.starts)
        else:
            kernels.scatter_counts(*self.by_entry, counts)


@dataclass
class Zeros:
    """What a measure makes of a cell that no matrix stores, in each state."""

    values: np.ndarray
    counted: np.ndarray


class EntryAccumulator(Accumulator):
    def __init__(self, measure: Measure, size: int, zeros: Zeros | None, sees_all: bool = False) -> None:
        """`sees_all` promises that every entry is added, also those that do not count."""
        super().__init__(measure, size)
        self.zeros = zeros if zeros is not None and zeros.counted.any() else None
        adds_nothing = zeros and zeros.counted.all() and measure.states <= {"count", "sum"} and not zeros.values.any()
        #: Zeros that all count and add nothing need not be told from entries: the count starts from all the cells.
        self.counts_down = bool(sees_all and adds_nothing)

    @property
    def needs_unstored(self) -> bool:
        return self.zeros is not None and not self.counts_down

    def add(self, values: np.ndarray, valid: np.ndarray | None, keep_nan: bool, route: Any) -> None:
        from sciduck_nb.scan.sparse import kernels

        if runs := route.by_run:
            super().add(values, valid, keep_nan, runs)
            if self.counts_down:
                np.subtract.at(self.arrays["count"], runs.targets, runs.stops - runs.starts)
            return

        def add_up(*arguments: Any) -> None:
            *given, counts, totals = arguments
            kernels.scatter_sums(*given, self.counts_down, counts, totals)

        values, routing = np.ascontiguousarray(values, self.original), (keep_nan, *route.by_entry)
        self._reduce(values, valid, routing, add_up, kernels.scatter_moments, kernels.scatter_highest)

    def add_zeros(self, cells: np.ndarray, unstored: np.ndarray) -> None:
        """Complete the states, given how many cells each has in all and how many of those were not added."""
        if self.counts_down:
            self.prepare()
            self.arrays["count"] += cells
        elif self.zeros is not None:
            once = Accumulator(self.measure, self.size)
            each_to_its_own = Route(_ONE_ROW, _ONE_ROW, np.array([self.size]), _ONE_ROW, True)
            once.add(self.zeros.values, self.zeros.counted & (unstored != 0), True, each_to_its_own)
            with np.errstate(all="ignore"):
                self._absorb(once.arrays, unstored)

    def _absorb(self, once: dict[str, np.ndarray], times: np.ndarray | int) -> None:
        """Add other states, many times over. Those with moments must hold at most one value."""
        own = self.arrays
        if "shift" in once:
            seen = self._array("moment_count", np.int64) > 0
            own["shift"] = np.where(seen, self._array("shift", np.float64), once["shift"])
            difference = np.where(once["moment_count"] > 0, once["shift"] - own["shift"], 0)
            once = {**once, "shifted": difference, "shifted_squares": difference**2}
        for name, part in once.items():
            if name in ("min", "max"):
                own[name] = np.maximum(own.get(name, part), part)
            elif name != "shift":
                self._array(name, part.dtype)[:] += part * times

    def prepare(self) -> None:
        """Make the states, if nothing was ever added to them."""
        if not self.arrays:
            nowhere = Route(_ONE_ROW, _ONE_ROW, _ONE_ROW, _ONE_ROW, True)
            super().add(np.zeros(1, self.original), None, True, nowhere)

    def merge(self, other: EntryAccumulator) -> None:
        """Take in the same states from other entries. Moments cannot be merged this way."""
        self._absorb(other.arrays, 1)


class Relay:
    """Tasks that run together on the same states pass theirs to the one that ends last, for fewer partial rows."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: Counter[bytes] = Counter()
        self._held: dict[bytes, tuple[np.ndarray, Sequence[EntryAccumulator]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A task on a cluster may be run again, so there it has no relay."""
        return type(None), ()

    def start(self, key: bytes) -> None:
        with self._lock:
            self._running[key] += 1

    def finish(self, key: bytes, counts: np.ndarray, accumulators: Sequence[EntryAccumulator]) -> bool:
        """Add to these what earlier tasks left. False if they are in turn left to a task that is still running."""
        with self._lock:
            if held := self._held.pop(key, None):
                counts += held[0]
                for own, other in zip(accumulators, held[1], strict=True):
                    own.merge(other)
            self._running[key] -= 1
            if self._running[key]:
                self._held[key] = counts, accumulators
            return not self._running[key]
