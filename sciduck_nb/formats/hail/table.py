"""A row set as a table that reads only the partitions, rows and fields a query needs."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from sciduck_nb.formats.hail.frames import UNFRAMED
from sciduck_nb.formats.hail.index import Index
from sciduck_nb.formats.hail.keys import KeyLine, Ranges
from sciduck_nb.formats.hail.metadata import METADATA, interpreting, reading
from sciduck_nb.formats.hail.partition import Part, ReadRows, ReadTogether, Slice
from sciduck_nb.formats.hail.program import OUTLINE, Wanted
from sciduck_nb.formats.hail.rowset import RowSet
from sciduck_nb.tables import Column, Path, Piece, Records, Shared, Task, Where, Work, blank_rows, fold_case

if TYPE_CHECKING:
    from sciduck_nb.formats.hail.store import Store

#: About how much of a part file one task reads.
TASK_BYTES = 2 << 20
#: Partitions up to about this size are read so many to a task.
SMALL_PARTITION_BYTES, MOST_TOGETHER = 64 << 10, 32
#: Hail's index has a leaf for this many rows, so slices that start at a multiple are found without reading one.
LEAF_ROWS = 4096
#: Under a key filter most slices are empty, so the filtered partitions share this many.
MOST_FILTERED_SLICES = 16
#: With more ranges than this over such narrow rows, the index's leaves are not worth searching.
MANY_RANGES = 32
NARROW_ROW_BYTES = 64
#: SQL has no table without columns, so rows without fields get this one, an empty struct.
NO_FIELDS = Column(name="row", type=pa.struct([]))


class Partitioned(Records):
    """What rows and entries share: the choice of partitions, key ranges and nested fields."""

    def __init__(
        self, store: Store, rowset: RowSet, counts: list[int], columns: Sequence[Column], per_row: int
    ) -> None:
        super().__init__(str(store.location), columns or [NO_FIELDS], sum(counts) * per_row, store.stamp)
        self.store, self.rowset, self.counts, self.per_row = store, rowset, counts, per_row
        self.key = tuple(map(rowset.encoding.type.name_of, rowset.key))
        self.partitions = list(range(len(counts)))
        self._ranges: dict[int, Ranges] = {}
        self._fields: dict[str, set[Path] | None] = {}

    @cached_property
    def line(self) -> KeyLine | None:
        rowset = self.rowset
        return KeyLine.of(rowset.encoding.type, rowset.key[0], self.store.contigs) if rowset.key else None

    def narrow(self, where: Where) -> Self:
        boxes = where.boxes(*self.line.paths) if self.line else None
        narrowed = copy.copy(self) if boxes is None else self._within(boxes)
        nested = (column.name for column in self.columns if pa.types.is_nested(column.type))
        narrowed._fields = {name: where.fields_used(name) for name in nested}
        return narrowed

    def within_loci(self, contigs: Sequence[str], starts: Any, ends: Any) -> Self:
        """A table that may leave out rows outside these inclusive intervals."""
        if self.line is None or self.line.kind != "Locus" or self.line.path != ("locus",):
            return self
        names = pa.array(contigs, pa.string())
        return self._within(pa.table([names, names, *(pa.array(x, pa.int64()) for x in (starts, ends))], list("abcd")))

    def _within(self, boxes: pa.Table) -> Self:
        assert self.line is not None
        narrowed, ranges = copy.copy(self), self.line.ranges(boxes)
        if ranges is None:
            return narrowed
        with interpreting(self.rowset.folder.child(METADATA)):
            starts, ends = self.line.bounds(self.rowset.bounds)
            firsts, stops = ranges.meeting(starts, ends)
            narrowed.partitions = [p for p in self.partitions if firsts[p] < stops[p]]
        narrowed._ranges = {}
        for p in narrowed.partitions:
            lows, highs = ranges.lows[firsts[p] : stops[p]], ranges.highs[firsts[p] : stops[p]]
            if not (lows[0] <= starts[p] and ends[p] <= highs[0]):
                narrowed._ranges[p] = Ranges(lows, highs)
        narrowed.row_count = sum(self.counts[p] for p in narrowed.partitions) * self.per_row
        return narrowed

    def wanted(self, names: dict[str, str]) -> Wanted:
        """The paths to decode, given each column's field."""
        below = {field: self._fields.get(name) for name, field in names.items()}
        return frozenset(
            (fold_case(field), *path)
            for field, paths in below.items()
            for path in ([()] if paths is None else [*paths, OUTLINE])
        )

    def slices(self, largest: RowSet, most_rows: int) -> Iterator[tuple[int, Slice]]:
        """Each partition cut into tasks, where an index allows it."""
        partitions = [p for p in self.partitions if self.counts[p]]
        if not partitions:
            return
        sample = max(partitions, key=self.counts.__getitem__)
        with reading(largest.file(sample)):
            row_bytes = largest.file(sample).size() / self.counts[sample]
        size = max(1, min(most_rows, int(TASK_BYTES * (2 if largest.folder.remote else 1) / max(row_bytes, 0.01))))
        # This is settled once: tasks that each decided for themselves could disagree, and lose or repeat rows.
        can_cut = round(self.counts[sample] / size) > 1 and self._has_index(sample)
        to_leaves = sum(len(r.lows) for r in self._ranges.values()) > MANY_RANGES and row_bytes < NARROW_ROW_BYTES
        can_join = not largest.folder.remote and largest.encoding.buffers.framing != UNFRAMED
        few_rows = can_join * SMALL_PARTITION_BYTES / max(row_bytes, 8)
        most_filtered = max(1, MOST_FILTERED_SLICES // max(len(self._ranges), 1))
        for p in partitions:
            count, ranges = self.counts[p], self._ranges.get(p)
            pieces = min(round(count / size) or 1, most_filtered if ranges else 1 << 16)
            step = -(-count // pieces) if can_cut else count
            step += -step % LEAF_ROWS if step > LEAF_ROWS else 0
            first = Slice(self.rowset.parts[p], count, self.rowset.index, 0, min(step, count))
            if ranges:
                first = replace(first, line=self.line, ranges=ranges, to_leaves=to_leaves)
            elif count <= min(step, few_rows):
                first = replace(first, is_small=True)
            yield p, first
            for start in range(step, count, step):
                yield p, replace(first, start=start, stop=min(start + step, count))

    def _has_index(self, partition: int) -> bool:
        spec = self.rowset.index
        return spec is not None and Index.open(spec, self.rowset.parts[partition], self.counts[partition]) is not None

    def planned(self, tasks: Any) -> Work:
        planned, total = sum(bool(self.counts[p]) for p in self.partitions), sum(map(bool, self.counts))
        return Work(tasks, planned, total, remote=self.store.location.remote, task_bytes=32 << 20)

    def counted(self, names: Sequence[str]) -> Work:
        """Rows of which no field is wanted come from the metadata alone."""
        return Work([_Blank(self.row_count, tuple(names))] if self.row_count else [], 0, sum(map(bool, self.counts)))


class HailTable(Partitioned):
    is_counted = True

    def __init__(self, store: Store, rowset: RowSet, counts: list[int]) -> None:
        self.type = rowset.encoding.type
        columns = [Column(name=field.name, type=field.type) for field in self.type.arrow]
        super().__init__(store, rowset, counts, columns, 1)

    def contigs(self, column: str) -> tuple[str, ...] | None:
        """The contigs of a locus column's genome, in order, if they are known."""
        genome = self.type.children[self.type.names.index(column)].genome
        return None if genome is None else self.store.contigs(genome)

    def read(self, columns: Sequence[str]) -> pa.Table:
        """Whole columns, on this thread."""
        batches = []
        with Shared() as shared:
            for first in self.work(columns).tasks:
                task: Task | None = first
                while task is not None:
                    piece = task(shared)
                    batches += piece.batches
                    task = piece.rest
        return pa.Table.from_batches(batches, pa.schema(self.type.arrow.field(name) for name in columns))

    def work(self, columns: Sequence[str]) -> Work:
        if not columns or not self.type.children:
            return self.counted(columns)
        wanted = self.wanted({name: name for name in columns})
        keyed = wanted | {tuple(map(fold_case, self.line.path))} if self._ranges and self.line else wanted
        rowset, names = self.rowset, list(columns)
        reads = (
            ReadRows(slice, Part(rowset.file(p), rowset.encoding, keyed if slice.to_leaves else wanted), names)
            for p, slice in self.slices(rowset, 1 << 19)
        )
        return self.planned(_grouped(reads))


def _grouped(reads: Iterator[ReadRows]) -> Iterator[Task]:
    """Small neighbours share a task. The groups start at one and double, so that a LIMIT reads little."""
    for is_small, run in itertools.groupby(reads, lambda read: read.slice.is_small):
        size = 1
        while group := list(itertools.islice(run, size)):
            yield ReadTogether(group) if len(group) > 1 else group[0]
            size = min(2 * size, MOST_TOGETHER) if is_small else 1


@dataclass(frozen=True)
class _Blank:
    rows: int
    names: tuple[str, ...]

    def __call__(self, shared: Shared) -> Piece:
        size = min(self.rows, 1 << 23)
        rest = _Blank(self.rows - size, self.names) if size < self.rows else None
        return Piece([fieldless(size, self.names)], rest=rest)


def fieldless(rows: int, names: Sequence[str]) -> pa.RecordBatch:
    if not names:
        return blank_rows(rows)
    return pa.record_batch([pa.Array.from_buffers(NO_FIELDS.type, rows, [None])], [NO_FIELDS.name])
