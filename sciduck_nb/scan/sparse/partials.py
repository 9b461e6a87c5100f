"""Folds a sparse grid at the cost of its stored entries.

The measures are evaluated on the entries, and once more at zero. That outcome then counts for each unstored cell.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sciduck_nb.scan.blocks import Block
from sciduck_nb.scan.executor import cpu_count
from sciduck_nb.scan.partials import CELLS, MOST_STATES, MOST_TASK_CELLS, Classes, Folder, Reduction, partial_work
from sciduck_nb.scan.reading import BlockReader
from sciduck_nb.scan.selection import Positions, Selection, as_array, compact
from sciduck_nb.scan.sparse.entries import Sweep, deciding_fields
from sciduck_nb.scan.sparse.slabs import runs
from sciduck_nb.scan.sparse.states import EntryAccumulator, EntryRoute, Relay, Zeros
from sciduck_nb.scan.states import Measure
from sciduck_nb.tables import Field, Grid, Piece, Shared, Task, Work
from sciduck_nb.tables.arrow import numpy_dtype
from sciduck_nb.tables.sparse import SparseGrid, is_sparse

SLAB_ENTRIES = 1 << 21
FEWEST_TASK_ENTRIES = 1 << 18
#: DuckDB gives each batch to one thread, so partial rows come in several.
BATCH_ROWS = 1 << 15
#: The most combinations of labels for which the measures are evaluated at zero.
MOST_ZERO_CASES = 1 << 22
_PASSED = Measure(CELLS, pa.bool_(), frozenset({"sum"}))


@partial_work.register
def _(grid: SparseGrid, selection: Selection, reduction: Reduction) -> Work:
    folder = EntryFolder(grid, selection, reduction)
    leading = deciding_fields(grid, selection)
    if not selection.count or not (sweep := Sweep.of(grid, selection, list(folder.fields.values()), leading)):
        return partial_work.dispatch(Grid)(Grid(grid.label, grid.sizes, grid.columns), selection, reduction)
    folder.has_zeros = not leading
    if folder.has_zeros and (sweep.dense or not folder.separate_zeros(selection)):
        return sweep.work(partial_work(sweep.as_dense(grid), selection, reduction).tasks)
    states = math.prod(len(classes.representatives) for classes in folder.reduction.classes.values())
    return sweep.work(folder.tasks(sweep), (24 << 20) + min(states, MOST_STATES) * 16 * len(folder.schema))


class _Census(NamedTuple):
    """The classes that some positions fall in, how many fall in each, and each position's place among them."""

    classes: np.ndarray
    sizes: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray) -> _Census:
        """As `np.unique`, with no sort."""
        above = ids - (lowest := ids.min())
        sizes = np.bincount(above)
        return cls(np.flatnonzero(sizes) + lowest, sizes[sizes > 0], np.cumsum(sizes > 0, dtype=np.int32)[above] - 1)


class EntryFolder(Folder):
    has_zeros = True

    def __init__(self, grid: Grid, selection: Selection, reduction: Reduction) -> None:
        super().__init__(grid, selection, reduction)
        names = [*reduction.inputs, *(measure.column for measure in reduction.measures if measure.column)]
        used = [*(self.fields[name] for name in names), *(field for _, field in self.comparisons)]
        self.relay = None if any("moments" in measure.states for measure in reduction.measures) else Relay()
        #: The labels that the measures use, on which their outcome at zero may depend.
        self.inputs = {dim: [field for field in used if field.dims == (dim,)] for dim in grid.dims}

    def separate_zeros(self, selection: Selection) -> bool:
        """Split classes until all the zeros of a state have one outcome. False if that leaves too many."""
        if not any(self.inputs.values()):
            return True
        with Shared() as shared:
            reader = BlockReader(dict(selection.positions), shared, Piece(), frozenset())
            cases = {
                dim: _numbered([_codes(reader.own(field)) for field in fields], len(reader.block[dim]))
                for dim, fields in self.inputs.items()
            }
            examples = {dim: compact(_firsts(reader.block[dim], numbers)) for dim, numbers in cases.items()}
            shape = list(map(len, examples.values()))
            if math.prod(shape) > MOST_ZERO_CASES and min(shape) > 1:
                return False
            zeros = self._at_zero(examples, shared)
        parts = [part for one in zeros for part in (one.counted, np.where(one.counted, one.values, one.values[0]))]
        outcomes = _numbered(list(map(_codes, parts)), math.prod(shape)).reshape(shape)
        if not outcomes.any():
            return True
        classes = {}
        for (dim, numbers), table in zip(cases.items(), (outcomes, outcomes.T), strict=True):
            kinds = table[:, 0] if table.shape[1] == 1 else np.unique(table, axis=0, return_inverse=True)[1]
            positions = as_array(selection.positions[dim])
            ids = _numbered([self.reduction.classes[dim].of(positions), kinds.reshape(-1)[numbers]], len(positions))
            of_position = np.zeros(positions[-1] + 1, np.int64)
            of_position[positions] = ids
            classes[dim] = Classes(_firsts(positions, ids), of_position)
        before, after = (
            math.prod(len(c.representatives) for c in all.values()) for all in (self.reduction.classes, classes)
        )
        self.reduction = replace(self.reduction, classes=classes)
        return after <= max(before, MOST_STATES, selection.count // 100)

    def _at_zero(self, block: Block, shared: Shared) -> list[Zeros]:
        """The outcome of each measure, and last of the mask, with every matrix zero throughout a block."""
        reader = _ZeroReader(block, shared, Piece(), frozenset())
        recorders: list[Any] = [_Recorder(measure, reader.size) for measure in (*self.reduction.measures, _PASSED)]
        self._add(reader, None, recorders[:-1], recorders[-1])  # type: ignore[arg-type]
        return [recorder.zeros for recorder in recorders]

    def _zeros_by_state(self, covered: Mapping[str, np.ndarray], shared: Shared) -> Sequence[Zeros | None]:
        if not self.has_zeros:
            return [None] * (len(self.reduction.measures) + 1)
        examples = {
            dim: compact(self.reduction.classes[dim].representatives[ids if self.inputs[dim] else ids[:1]])
            for dim, ids in covered.items()
        }
        found, wanted = list(map(len, examples.values())), list(map(len, covered.values()))

        def spread(part: np.ndarray) -> np.ndarray:
            return np.broadcast_to(part.reshape(found), wanted).reshape(-1)

        return [Zeros(spread(one.values), spread(one.counted)) for one in self._at_zero(examples, shared)]

    def tasks(self, sweep: Sweep) -> Iterator[Task]:
        classes = self.reduction.classes
        across = _Census.of(classes[sweep.minor].of(sweep.across))
        width = len(classes[sweep.minor].representatives)
        height = min(len(classes[sweep.major].representatives), max(1, MOST_STATES // width))
        total = int(sweep.read_weights(sweep.lines).sum())
        # Tasks that cover the same classes repeat their partial rows, so with many of those, tasks are fewer.
        repeated = width * (height if height < len(sweep.lines) // 4 else 1)
        shares = cpu_count() * (1 if repeated * 1000 > total else 4)
        shares *= -(-total // (shares * max(MOST_TASK_CELLS, 500 * repeated)))
        budget = SLAB_ENTRIES if any(m.remote for m in sweep.matrices.values()) else total // shares + 1
        for band in _bands(sweep.lines, classes[sweep.major].of(sweep.lines) // height):
            for lines in runs(band, sweep.read_weights(band), max(budget, FEWEST_TASK_ENTRIES, 8 * repeated)):
                yield partial(self.fold_lines, sweep, lines, across)

    def fold_lines(self, sweep: Sweep, lines: Positions, across: _Census, shared: Shared) -> Piece:
        piece = Piece()
        tall, heights, rows = _Census.of(self.reduction.classes[sweep.major].of(lines))
        wide, widths, states = across
        if self.relay:
            self.relay.start(tall.tobytes())
        covered = {sweep.major: tall, sweep.minor: wide}
        cells, entries = counts = np.zeros((2, len(tall) * len(wide)), np.int64)
        cells[:] = np.outer(heights, widths).reshape(-1)
        scattered, lookup = len(wide) > 1, None if len(wide) == len(states) else states
        measures, zeros = [*self.reduction.measures, _PASSED], self._zeros_by_state(covered, shared)
        *accumulators, passed = (
            EntryAccumulator(measure, len(cells), one, sees_all=not self.comparisons)
            for measure, one in zip(measures, zeros, strict=True)
        )
        masked = bool(self.comparisons or self.reduction.mask_sql)
        active = [*accumulators, passed] if masked else accumulators
        counts_stored = any(one.needs_unstored for one in active) or not (masked or self.has_zeros)
        weights = sweep.kept_weights(lines) + sweep.read_weights(lines) // 64
        for run in runs(lines, weights, SLAB_ENTRIES):
            if shared.stopped:
                return piece
            reader = sweep.reader(run, shared, piece)
            bases, rows = rows[: len(run)].astype(np.int64) * len(wide), rows[len(run) :]
            if reader.size:
                route: Any = EntryRoute(reader.cells, bases, lookup, scattered)
                self._add(reader, route, list(accumulators), passed)
                if counts_stored:
                    route.count(entries)

        if self.relay and not self.relay.finish(tall.tobytes(), counts, active):
            return piece
        for accumulator in active:
            accumulator.add_zeros(cells, cells - entries)
        if masked:
            cells = passed.arrays.get("sum", np.zeros_like(cells))
        elif not self.has_zeros:
            cells = entries
        if cells.any():
            for accumulator in accumulators:
                accumulator.prepare()
            batch = self.batch(covered, cells, accumulators, shared)
            piece.batches += [batch.slice(start, BATCH_ROWS) for start in range(0, len(batch), BATCH_ROWS)]
        return piece


class _ZeroReader(BlockReader):
    def own(self, field: Field) -> np.ndarray:
        if is_sparse(field):
            return np.zeros([len(self.block[dim]) for dim in field.dims], field.array.dtype)
        return super().own(field)


class _Recorder:
    """Stands in for an accumulator, and keeps what it is given."""

    def __init__(self, measure: Measure, size: int) -> None:
        self.measure = measure
        self.zeros = Zeros(np.zeros(size, numpy_dtype(measure.type)), np.zeros(size, bool))

    def add(self, values: np.ndarray, valid: np.ndarray | None, keep_nan: bool, route: None) -> None:
        counted = np.ones(len(values), bool) if keep_nan and values.dtype.kind not in "Mm" else values == values
        self.zeros = Zeros(values, counted if valid is None else counted & valid)


def _codes(values: np.ndarray) -> np.ndarray:
    """A number for each value, equal for equal values, with NULL as one more."""
    codes = pd.factorize(np.ma.getdata(values))[0] + 2
    return np.where(np.ma.getmaskarray(values), 0, codes)


def _numbered(columns: Sequence[np.ndarray], length: int) -> np.ndarray:
    """Numbers the distinct rows of some columns of codes, as they first appear."""
    numbers = np.zeros(length, np.int64)
    for codes in columns:
        numbers = pd.factorize(numbers * (codes.max() + 1) + codes)[0]
    return numbers


def _firsts(positions: Positions, numbers: np.ndarray) -> np.ndarray:
    return as_array(positions)[np.unique(numbers, return_index=True)[1]]


def _bands(lines: Positions, numbers: np.ndarray) -> list[Positions]:
    """The lines that share each number."""
    if not numbers.any():
        return [lines]
    order = np.argsort(numbers, kind="stable")
    bounds = [0, *(np.flatnonzero(np.diff(numbers[order])) + 1), len(order)]
    ordered = as_array(lines)[order]
    return [compact(ordered[start:stop]) for start, stop in itertools.pairwise(bounds)]
