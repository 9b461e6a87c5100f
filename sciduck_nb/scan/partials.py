"""Reduces a grid's blocks to partial aggregates, one row per combination of classes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce, singledispatch
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from sciduck_nb import engine
from sciduck_nb.errors import SqlError
from sciduck_nb.scan.blocks import Block, Layout, cell_count
from sciduck_nb.scan.executor import parallel_tasks
from sciduck_nb.scan.reading import BlockReader
from sciduck_nb.scan.rows import field_named, work_on
from sciduck_nb.scan.selection import Positions, Selection, as_array, compact, key_of
from sciduck_nb.scan.states import Accumulator, Measure, Route, Shortcut, strides_of
from sciduck_nb.tables import Grid, Piece, Shared, Work, fold_case
from sciduck_nb.tables.arrow import numpy_dtype

#: The column that counts the cells behind each partial row.
CELLS = "sciduck_cells"
#: The name under which a measure's SQL sees its block.
BLOCK = "sciduck_block"
MOST_STATES = 1 << 21
MOST_TASK_CELLS = 1 << 25


class EvaluationError(SqlError):
    """An expression failed on a cell that a later filter may have removed. The query is worth a try unfolded."""


@dataclass(frozen=True)
class Classes:
    """The selected positions of one dimension, in groups that the query cannot tell apart."""

    #: One position of each class, increasing.
    representatives: np.ndarray
    #: The class of each position along the whole dimension. None when there is only one.
    of_position: np.ndarray | None = None

    def of(self, positions: Positions) -> np.ndarray:
        if self.of_position is None:
            return np.zeros(len(positions), dtype=np.int64)
        return self.of_position[as_array(positions)]


@dataclass(frozen=True)
class Reduction:
    """What a folded query needs of a grid."""

    classes: Mapping[str, Classes]
    #: Coordinates that label each partial row, at its representative cell.
    labels: Sequence[str]
    measures: Sequence[Measure]
    #: SQL over the block for the cells that count, besides the selection's comparisons.
    mask_sql: str | None = None
    #: The columns that this SQL and the measures' uses, each with the select item that exposes it.
    inputs: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)

    def schema(self, grid: Grid) -> pa.Schema:
        labels = [pa.field(name, grid.by_name[fold_case(name)].type) for name in self.labels]
        states = [state for measure in self.measures for state in measure.state_fields()]
        return pa.schema([pa.field(CELLS, pa.int64()), *labels, *states])

    def evaluate(self, inputs: pa.RecordBatch) -> tuple[np.ndarray | None, dict[str, tuple[np.ndarray, Any]]]:
        """The mask and each SQL measure's (values, validity), as DuckDB computes them for these cells."""
        evaluated = [measure for measure in self.measures if measure.sql is not None]
        items = [str(measure.sql) for measure in evaluated]
        if self.mask_sql:
            items = [f"CASE WHEN {self.mask_sql} THEN {item} END" for item in items] + [f"({self.mask_sql}) IS TRUE"]
        helper = engine.helper()
        handle = helper.mount(_Batch(inputs))
        source = f'(SELECT {", ".join(self.inputs.values())} FROM "{handle.name}") AS {BLOCK}'
        try:
            result = helper.arrow(f"SELECT {', '.join(items)} FROM {source}", self.values)
        except duckdb.Error as error:
            raise EvaluationError(str(error)) from None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in result.columns]
        mask = columns.pop().to_numpy(zero_copy_only=False) if self.mask_sql else None
        return mask, {m.name: _numbers(column, m.type) for m, column in zip(evaluated, columns, strict=True)}


class _Batch(engine.Stream):
    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch, self.schema, self.row_estimate = batch, batch.schema, len(batch)

    def batches(self, schema: pa.Schema, predicates: Sequence[engine.Predicate]) -> Iterator[pa.RecordBatch]:
        return iter([self.batch.select(schema.names)])


def _numbers(column: pa.Array, type: pa.DataType) -> tuple[np.ndarray, np.ndarray | None]:
    valid = None
    if column.null_count:
        bitmap = np.frombuffer(column.buffers()[0], np.uint8)
        valid = np.unpackbits(bitmap, count=len(column), bitorder="little").view(bool)
    if pa.types.is_boolean(type):
        return column.fill_null(False).to_numpy(zero_copy_only=False), valid
    return np.frombuffer(column.buffers()[1], numpy_dtype(type), len(column)), valid


@singledispatch
def partial_work(grid: Grid, selection: Selection, reduction: Reduction) -> Work:
    """Tasks whose batches have `reduction.schema`. A class may come in several rows, but never with no cells."""
    folder = Folder(grid, selection, reduction)
    layout = Layout(grid, selection, list(folder.fields.values()))
    folder.reused = layout.reused
    classes = reduction.classes
    layout.order_by(
        lambda dim, span: int(classes[dim].of(span[:1])[0]), lambda dim: classes[dim].of_position is not None
    )
    budget = min(MOST_TASK_CELLS, selection.count // (parallel_tasks(layout.remote) * (1 if layout.remote else 2)))
    work = work_on(layout, (partial(folder.fold, *group) for group in _groups(layout, classes, budget)))
    states = min(MOST_STATES, budget, math.prod(len(along.representatives) for along in classes.values()))
    return replace(work, task_bytes=max(work.task_bytes, min(64 << 20, states * 8 * len(folder.schema))))


def _groups(
    layout: Layout, classes: Mapping[str, Classes], budget: int
) -> Iterator[tuple[list[Block], dict[str, np.ndarray]]]:
    """Runs of blocks that share one set of states, with the classes they cover. Sharing leaves fewer partial rows."""
    blocks: list[Block] = []
    covered: dict[str, np.ndarray] = {}
    cells = 0
    known: dict[tuple[str, object], np.ndarray] = {}
    for block in layout:
        own = {}
        for dim, span in block.items():
            key = dim, key_of(span) if classes[dim].of_position is not None else None
            if key not in known:
                known[key] = np.unique(classes[dim].of(span if key[1] is not None else span[:1]))
            own[dim] = known[key]
        if blocks:
            joined = {dim: ids if ids is covered[dim] else np.union1d(ids, covered[dim]) for dim, ids in own.items()}
            size = _size(joined)
            full = cells >= budget or len(blocks) >= 64
            if not full and size <= MOST_STATES and size <= _size(covered) + _size(own):
                blocks.append(block)
                covered, cells = joined, cells + cell_count(block)
                continue
            yield blocks, covered
        blocks, covered, cells = [block], own, cell_count(block)
    if blocks:
        yield blocks, covered


def _size(covered: Mapping[str, np.ndarray]) -> int:
    return math.prod(map(len, covered.values()))


class Folder:
    reused: frozenset[str] = frozenset()

    def __init__(self, grid: Grid, selection: Selection, reduction: Reduction) -> None:
        self.reduction = reduction
        #: What DuckDB has to compute for each block, if anything.
        self.evaluated: Reduction | None = None
        if (slow := [m for m in reduction.measures if m.sql and not m.shortcut]) or reduction.mask_sql:
            self.evaluated = replace(reduction, measures=slow)
        self.schema = reduction.schema(grid)
        plain = [measure.column for measure in reduction.measures if measure.column is not None]
        names = [*plain, *reduction.inputs, *(test.column for test in selection.comparisons), *reduction.labels]
        self.fields = {name: field_named(grid, name) for name in names}
        self.comparisons = [(test, self.fields[test.column]) for test in selection.comparisons]

    def fold(self, blocks: Sequence[Block], covered: Mapping[str, np.ndarray], shared: Shared) -> Piece:
        piece = Piece()
        shape = [len(ids) for ids in covered.values()]
        size = math.prod(shape)
        accumulators = [Accumulator(measure, size) for measure in self.reduction.measures]
        passed = Accumulator(Measure(CELLS, pa.bool_(), frozenset({"sum"})), size)
        # Without a mask, blocks that differ only along single-class dimensions have their cells counted together.
        repeats: dict[tuple[object, ...], tuple[list[np.ndarray], Route, list[int]]] = {}
        for block in blocks:
            if shared.stopped:
                return piece
            key = tuple(
                len(span) if self.reduction.classes[dim].of_position is None else key_of(span)
                for dim, span in block.items()
            )
            if key not in repeats and size == 1:
                # One state needs no number for each position, of which a 1-D block has a million.
                first = np.zeros(1, np.int64)
                repeats[key] = [first] * len(shape), Route(first, first, first + cell_count(block), first, False), [0]
            elif key not in repeats:
                local = [covered[dim].searchsorted(self.reduction.classes[dim].of(span)) for dim, span in block.items()]
                offsets = [ids * stride for ids, stride in zip(local, strides_of(shape), strict=True)]
                repeats[key] = local, Route.of(offsets), [0]
            _, route, seen = repeats[key]
            seen[0] += cell_count(block) if size == 1 else 1
            self._add(BlockReader(block, shared, piece, self.reused), route, accumulators, passed)

        if self.comparisons or self.reduction.mask_sql:
            cells = passed.arrays.get("sum", np.zeros(size, np.int64))
        else:
            cells = np.zeros(shape, np.int64)
            for local, _, seen in repeats.values():
                counts = [np.bincount(ids, minlength=length) for ids, length in zip(local, shape, strict=True)]
                cells += reduce(np.multiply.outer, counts, np.array(seen[0]))
        if cells.any():
            piece.batches.append(self.batch(covered, cells.reshape(-1), accumulators, shared))
        return piece

    def _add(self, reader: BlockReader, route: Route, accumulators: list[Accumulator], passed: Accumulator) -> None:
        reduction = self.evaluated
        mask = reader.passing(self.comparisons)
        if mask is not None and not mask.any():
            return
        reader.fetch(self.fields.values())
        evaluated: dict[str, tuple[np.ndarray, Any]] = {}
        if reduction is not None:
            rows = None if mask is None else np.flatnonzero(mask)
            inputs = {name: reader.column(self.fields[name], rows) for name in reduction.inputs}
            sql_mask, evaluated = reduction.evaluate(pa.record_batch(inputs))
            if sql_mask is not None:
                mask = _scatter(sql_mask, rows, reader.size)
            for name, (values, valid) in evaluated.items():
                evaluated[name] = _scatter(values, rows, reader.size), _scatter(valid, rows, reader.size)
        if mask is not None:
            passed.add(mask, None, True, route)
        for accumulator in accumulators:
            measure = accumulator.measure
            values, valid, keep_nan = (
                (*evaluated[measure.name], True) if measure.name in evaluated else self._direct(measure, reader)
            )
            accumulator.add(values, _both(valid, mask), keep_nan, route)

    def _direct(self, measure: Measure, reader: BlockReader) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """The values, their validity and whether NaN is a value, for a measure that needs no DuckDB."""
        shortcut = measure.shortcut or Shortcut((), measure.column)
        tests = [(test, self.fields[test.column]) for test in shortcut.comparisons]
        passed: Any = reader.passing(tests)
        if shortcut.column is None and not shortcut.is_outcome:
            return passed, passed, True
        field = tests[0][1] if shortcut.column is None else self.fields[shortcut.column]
        values = reader.flat(field)
        valid = ~np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
        values = np.ma.getdata(values)
        if shortcut.is_outcome:
            return passed, _both(valid, values == values if field.nan_is_null else None), True
        return values, _both(valid, passed), not field.nan_is_null

    def batch(
        self, covered: Mapping[str, np.ndarray], cells: np.ndarray, accumulators: Sequence[Accumulator], shared: Shared
    ) -> pa.RecordBatch:
        """The partial rows for every combination of the covered classes that has cells."""
        rows = None if cells.all() else np.flatnonzero(cells)
        kept = slice(None) if rows is None else rows
        block = {dim: compact(self.reduction.classes[dim].representatives[ids]) for dim, ids in covered.items()}
        reader = BlockReader(block, shared, Piece(), frozenset())
        columns = {name: reader.column(self.fields[name], rows) for name in self.reduction.labels}
        columns[CELLS] = pa.array(cells[kept])
        for accumulator in accumulators:
            columns.update(accumulator.columns(kept))
        return pa.record_batch([columns[name] for name in self.schema.names], schema=self.schema)


def _both(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return first if second is None else second if first is None else first & second


def _scatter(values: Any, rows: np.ndarray | None, size: int) -> Any:
    if values is None or rows is None:
        return values
    spread = np.zeros(size, values.dtype)
    spread[rows] = values
    return spread
