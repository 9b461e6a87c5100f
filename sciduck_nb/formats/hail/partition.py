"""Reading some of a partition's rows, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from sciduck_nb.errors import LimitError, ReadError
from sciduck_nb.formats.hail import columns
from sciduck_nb.formats.hail.decode import Decoded, decode
from sciduck_nb.formats.hail.index import ENTRIES_OFFSET, OFFSET, ROW, Index
from sciduck_nb.formats.hail.keys import KeyLine, Ranges
from sciduck_nb.formats.hail.metadata import Damage, missing, reading
from sciduck_nb.formats.hail.program import Program, Wanted, compile_program
from sciduck_nb.formats.hail.rowset import Encoding, IndexSpec
from sciduck_nb.formats.hail.stream import END, Stream, position
from sciduck_nb.storage import Location
from sciduck_nb.tables import Piece, Shared, Task, blank_rows

MOST_BATCH_ROWS = 1 << 17
#: Runs of rows that start this near in the file are read as one.
NEAR_BYTES = 16 << 10


@dataclass(frozen=True)
class Part:
    """One part file, and the fields wanted of it."""

    file: Location
    encoding: Encoding
    wanted: Wanted
    #: The number of columns, for the entries of a MatrixTable.
    columns: int | None = None

    @property
    def program(self) -> Program:
        return compile_program(self.encoding.type, self.wanted, self.columns)

    @property
    def offset_column(self) -> int:
        return OFFSET if self.columns is None else ENTRIES_OFFSET


class Cursor:
    """Decodes runs of rows, and checks that they end where the metadata and the index say."""

    def __init__(self, part: Part, runs: np.ndarray, stream: Stream | None = None) -> None:
        spans = [(start, stop) for start, stop in runs[:, :, part.offset_column].tolist()]
        self.part, self.stream = part, stream or Stream(part.file, part.encoding.buffers, spans)
        self.remaining = int((runs[:, 1, ROW] - runs[:, 0, ROW]).sum())
        self._ending = b"\0" if spans[-1][1] == END else b""

    def next(self, most: int = MOST_BATCH_ROWS) -> Decoded:
        with reading(self.part.file):
            decoded = decode(self.part.program, self.stream, min(most, self.remaining))
            if not decoded.rows:
                raise Damage("it holds fewer rows than its metadata says, or a row is damaged")
            self.remaining -= decoded.rows
            if not self.remaining:
                self.stream.extend(2)
                if bytes(self.stream.data[:2]) != self._ending:
                    raise Damage("its rows do not end where they should")
            return decoded

    def batch(self, most: int = MOST_BATCH_ROWS) -> tuple[pa.RecordBatch, int]:
        """The next rows, and their size as stored but not compressed."""
        decoded = self.next(most)
        with reading(self.part.file):
            fields = columns.fields(decoded, self.part.program.root, decoded.rows)
        return pa.record_batch(fields) if fields else blank_rows(decoded.rows), decoded.size


@dataclass(frozen=True)
class Slice:
    """The rows of a partition that one task reads."""

    name: str
    #: How many rows the whole partition has.
    rows: int
    index: IndexSpec | None
    start: int
    stop: int
    #: Set when only rows with keys in these ranges are needed.
    line: KeyLine | None = None
    ranges: Ranges | None = None
    #: Set when reading a leaf's rows costs less than searching the leaf.
    to_leaves: bool = False
    #: Set for a whole local partition that is expected to be a small file.
    is_small: bool = False

    def _open_index(self, shared: Shared) -> Index | None:
        if (spec := self.index) is None:
            return None
        index = shared.cached((spec.folder, self.name), lambda: Index.open(spec, self.name, self.rows))
        if index is None and self.stop - self.start < self.rows:
            raise missing(spec.folder.child(f"{self.name}.idx"))
        return index

    def runs(self, shared: Shared, part: Part | None) -> np.ndarray:
        """The first place of each run of rows, and the place after its last. `part` is the larger file to be read."""
        whole = _all_of(self.rows)
        is_whole = self.stop - self.start == self.rows
        index = None if is_whole and self.ranges is None else self._open_index(shared)
        if index is None:
            return whole
        runs = whole if self.ranges is None else shared.cached((index.file, "runs"), lambda: self._find(shared, index))
        runs = runs[(runs[:, 1, ROW] > self.start) & (runs[:, 0, ROW] < self.stop)]
        if not len(runs):
            return runs
        ends = np.stack([runs[0, 0], runs[-1, 1]])
        if (outside := np.array([ends[0, ROW] < self.start, ends[1, ROW] > self.stop])).any():
            ends[outside] = index.find(shared, np.array([self.start, self.stop])[outside])
            runs[0, 0], runs[-1, 1] = ends
        if part is None:
            return runs
        positions = position(runs[:, :, part.offset_column], part.encoding.buffers)
        return _joined(runs, positions[1:, 0] - positions[:-1, 1] > NEAR_BYTES)

    def _find(self, shared: Shared, index: Index) -> np.ndarray:
        assert self.ranges is not None
        starts = index.find(shared, self.ranges.lows, self.line, "left", self.to_leaves)
        stops = index.find(shared, self.ranges.highs, self.line, "right", self.to_leaves)
        runs = _joined(np.stack([starts, stops], axis=1), starts[1:, ROW] > stops[:-1, ROW])
        return runs[runs[:, 0, ROW] < runs[:, 1, ROW]]


def _all_of(rows: int) -> np.ndarray:
    return np.array([[[0, 0, 0], [rows, END, END]]])


def _joined(runs: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The runs made into one wherever there is no gap between neighbours."""
    return np.stack([runs[np.append(True, gaps), 0], runs[np.append(gaps, True), 1]], axis=1)


@dataclass(frozen=True)
class ReadRows:
    slice: Slice
    part: Part
    names: Sequence[str]

    def __call__(self, shared: Shared) -> Piece:
        runs = self.slice.runs(shared, self.part)
        piece = _MoreRows(Cursor(self.part, runs), self.names, self.slice)(shared) if len(runs) else Piece()
        piece.chunks = int(self.slice.start == 0)
        return piece


@dataclass(frozen=True)
class ReadTogether:
    """Whole partitions, so small that setting up each one's read would take longer than its rows."""

    reads: Sequence[ReadRows]

    def __call__(self, shared: Shared) -> Piece:
        first, rows = self.reads[0], sum(read.slice.rows for read in self.reads)
        # Taken one at a time, a damaged partition is named and a large one streams.
        with suppress(ReadError, LimitError), reading(first.part.file):
            stream = Stream.joining([read.part.file for read in self.reads], first.part.encoding.buffers)
            piece = _MoreRows(Cursor(first.part, _all_of(rows), stream), first.names, first.slice)(shared)
            if piece.rest is None:
                return replace(piece, chunks=len(self.reads))
        return _in_turn(self.reads, shared)


def _in_turn(tasks: Sequence[Task], shared: Shared) -> Piece:
    piece = tasks[0](shared)
    rest = [task for task in (piece.rest, *tasks[1:]) if task]
    return replace(piece, rest=partial(_in_turn, rest) if rest else None)


@dataclass(frozen=True)
class _MoreRows:
    cursor: Cursor
    names: Sequence[str]
    slice: Slice

    def __call__(self, shared: Shared) -> Piece:
        line, ranges = self.slice.line, self.slice.ranges

        def step() -> tuple[pa.RecordBatch, int]:
            batch, size = self.cursor.batch()
            if self.slice.to_leaves and line and ranges:
                with reading(self.cursor.part.file):
                    batch = batch.take(ranges.holding(line.points(batch.select(line.path[:1]).to_struct_array())))
            return batch.select(self.names), size

        return gather(step, self.cursor, self, shared)


PIECE_BYTES = 24 << 20


def gather(
    step: Callable[[], tuple[pa.RecordBatch, int]], cursor: Cursor, rest: Callable[[Shared], Piece], shared: Shared
) -> Piece:
    """Batches up to a bounded size, with the task for those that follow."""
    piece, held = Piece(), 0
    while cursor.remaining and held < PIECE_BYTES and not shared.stopped:
        batch, size = step()
        piece.batches += [batch] if len(batch) else []
        piece.bytes += size
        held += batch.get_total_buffer_size()
    piece.rest = rest if cursor.remaining else None
    return piece
