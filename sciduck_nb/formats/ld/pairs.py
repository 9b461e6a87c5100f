"""Reads every pair within each locus, as tasks over strips of the locus's upper triangle."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sciduck_nb.formats.blockmatrix.matrix import BlockMatrix
from sciduck_nb.formats.blockmatrix.part import Part
from sciduck_nb.formats.ld.cache import BlockCache, KeptFrames
from sciduck_nb.formats.ld.status import PairStatus
from sciduck_nb.tables import Piece, Shared, Task, Work, blank_rows, to_arrow

PAIR_SCHEMA = pa.schema(
    [
        ("locus_id", pa.string()),
        ("idx_i", pa.int64()),
        ("idx_j", pa.int64()),
        ("r", pa.float64()),
        ("bm_status_domain", pa.string()),
        ("bm_status_code", pa.int32()),
    ]
)
TASK_CELLS = 1 << 19
MOST_TASK_READS = 32


class Locus(NamedTuple):
    """Its resolved variants, by increasing index."""

    id: str
    idx: np.ndarray
    signs: np.ndarray

    @classmethod
    def of(cls, id: str, variants: Sequence[tuple[int, int]]) -> Locus:
        idx, signs = np.array(variants, dtype=np.int64).reshape(-1, 2).T
        order = np.argsort(idx, kind="stable")
        return cls(id, idx[order], signs[order].astype(np.int8))

    @property
    def pair_count(self) -> int:
        return int((len(self.idx) - self.idx.searchsorted(self.idx, "right")).sum())


class Read(NamedTuple):
    """A strip's columns that lie in one stored block."""

    part: Part
    columns: slice
    kept: KeptFrames | None
    #: False when only a column-major block, whose every strip needs the same frames, gains from keeping them.
    shared_by_loci: bool
    opens: bool


@dataclass(frozen=True)
class Strip:
    """Some variants of one block row, against themselves and the later variants. `rows` of them come first."""

    locus: Locus
    rows: int
    reads: list[Read]
    shape: tuple[int, int]

    def values(self, diagonal: bool, piece: Piece) -> np.ndarray:
        """Signed, and NaN wherever nothing was read."""
        _, idx, signs = self.locus
        values = np.full((self.rows, len(idx)), np.nan)
        for part, columns, kept, shared_by_loci, opens in self.reads:
            height = min(self.rows, int(idx.searchsorted(idx[columns.stop - 1], "right" if diagonal else "left")))
            if height:
                keeper = kept if shared_by_loci or not part.row_major else None
                cells, decompressed = _read(part, idx[:height], idx[columns], keeper)
                np.multiply(cells, signs[columns], out=values[:height, columns])
                piece.bytes += decompressed
            piece.chunks += opens
        values[signs[: self.rows] < 0] *= -1
        return values

    def codes(self, values: np.ndarray) -> np.ndarray:
        idx = self.locus.idx
        codes = np.full(values.shape, PairStatus.BM_MISSING_BLOCK, np.int8)
        for read in self.reads:
            codes[:, read.columns] = np.isnan(values[:, read.columns]) * np.int8(PairStatus.BM_MISSING_OR_NAN)
        codes[(idx[: self.rows] < 0) | (idx[: self.rows] >= self.shape[0])] = PairStatus.BM_INDEX_OUT_OF_BOUNDS
        codes[:, idx >= self.shape[1]] = PairStatus.BM_INDEX_OUT_OF_BOUNDS
        return codes


def _read(part: Part, rows: np.ndarray, columns: np.ndarray, kept: KeptFrames | None) -> tuple[np.ndarray, int]:
    if np.diff(rows).all() and np.diff(columns).all():
        return part.read(rows, columns, kept)
    (rows, down), (columns, across) = (np.unique(along, return_inverse=True) for along in (rows, columns))
    cells, decompressed = part.read(rows, columns, kept)
    return cells[np.ix_(down, across)], decompressed


@dataclass(frozen=True)
class Output:
    """Which pairs and columns a task gives. They come sorted by locus and indices."""

    columns: tuple[str, ...]
    #: Leave out the pairs that have no value. `locus_id` then comes dictionary-encoded.
    values_only: bool = False
    diagonal: bool = False

    def pairs(self, strips: list[Strip], shared: Shared) -> Piece:
        piece = Piece()
        for strip in strips:
            if shared.stopped:
                break
            if len(batch := self._batch(strip, strip.values(self.diagonal, piece))):
                piece.batches.append(batch)
        return piece

    def _batch(self, strip: Strip, values: np.ndarray) -> pa.RecordBatch:
        locus_id, idx, _ = strip.locus
        rows = idx[: strip.rows]
        wanted = idx >= rows[:, None] if self.diagonal else idx > rows[:, None]
        if self.values_only:
            wanted &= values == values
        counts = np.count_nonzero(wanted, axis=1)
        count = int(counts.sum())
        if not self.columns:
            return blank_rows(count)

        def label() -> pa.Array:
            if self.values_only:
                return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), pa.array([locus_id]), safe=False)
            return pa.repeat(locus_id, count)

        makers = {
            "locus_id": label,
            "idx_i": lambda: np.repeat(rows, counts),
            "idx_j": lambda: np.broadcast_to(idx, wanted.shape)[wanted],
            "r": lambda: to_arrow(values[wanted], pa.float64(), nan_is_null=not self.values_only),
            "bm_status_domain": lambda: pa.repeat("bm", count),
            "bm_status_code": lambda: strip.codes(values)[wanted].astype(np.int32),
        }
        batch = pa.record_batch({name: makers[name]() for name in self.columns})
        # Variants that share an index give the same pairs twice over, one run after the other.
        return batch if np.diff(rows).all() else batch.take(np.lexsort((makers["idx_j"](), makers["idx_i"]())))


class Plan:
    """The tasks of one call. Loci are taken in the order given, and each consults the cache once for each block."""

    def __init__(self, matrix: BlockMatrix, loci: Sequence[Locus], max_cached_blocks: int, output: Output) -> None:
        self.matrix, self.loci, self.output = matrix, loci, output
        self.cache = BlockCache(matrix, max_cached_blocks)
        self._last_user = {
            (row, column): number
            for number, locus in enumerate(loci)
            for row, _, blocks in self._block_rows(locus.idx)
            for column, _, _ in blocks
        }

    def work(self) -> Work:
        matrix, label_bytes = self.matrix, max((len(locus.id.encode()) for locus in self.loci), default=0)
        task_bytes = TASK_CELLS * (96 + label_bytes)
        planned, stored = len(self._last_user), len(matrix.stored)
        return Work(self._tasks(), planned, stored, 8 * matrix.stored_cells(), matrix.remote, task_bytes)

    def _tasks(self) -> Iterator[Task]:
        group: list[Strip] = []
        cells = reads = 0
        for strip in itertools.chain.from_iterable(itertools.starmap(self._strips, enumerate(self.loci))):
            size = strip.rows * len(strip.locus.idx)
            if group and (cells + size > TASK_CELLS or reads >= (1 if self.matrix.remote else MOST_TASK_READS)):
                yield partial(self.output.pairs, group)
                group, cells, reads = [], 0, 0
            group.append(strip)
            cells, reads = cells + size, reads + len(strip.reads)
        if group:
            yield partial(self.output.pairs, group)

    def _block_rows(self, idx: np.ndarray) -> Iterator[tuple[int, range, list[tuple[int, range, int]]]]:
        """Each block row with its variants, and its stored blocks that hold pairs: column, variants and pair count."""
        size, (height, width) = self.matrix.block_size, self.matrix.shape
        rows, columns = (_runs(np.where((idx >= 0) & (idx < end), idx // size, -1)) for end in (height, width))
        numbers = np.array([column for column, _ in columns], dtype=np.int64)
        partners = idx.searchsorted(idx, "right" if self.output.diagonal else "left")
        for row, down in rows:
            blocks = []
            if row >= 0:
                for place in np.flatnonzero((numbers >= row) & self.matrix.are_stored(row, numbers)).tolist():
                    column, across = columns[place]
                    earlier = partners[across.start : across.stop].clip(down.start, down.stop) - down.start
                    if cells := int(earlier.sum()):
                        blocks.append((column, across, cells))
            yield row, down, blocks

    def _strips(self, number: int, locus: Locus) -> Iterator[Strip]:
        idx = locus.idx
        for row, down, blocks in self._block_rows(idx):
            end = len(idx)
            if self.output.values_only:
                end = blocks[-1][1].stop if blocks else 0
            starts = _strip_starts(idx, down, end)
            reads = []
            for column, across, cells in blocks:
                opened = self.cache.opened
                block = self.cache.get(row, column, cells)
                needed_later = self._last_user[row, column] > number
                shared_by_loci = needed_later or block.kept is not None
                kept = block.kept or (KeptFrames(self.cache.allowance) if needed_later or len(starts) > 1 else None)
                block.kept = kept if needed_later else None
                reads.append((across, Read(block.part, slice(0), kept, shared_by_loci, self.cache.opened > opened)))
            for low, high in itertools.pairwise([*starts, min(down.stop, end)]):
                shifted = [
                    read._replace(
                        columns=slice(max(across.start - low, 0), across.stop - low),
                        opens=read.opens and low == down.start,
                    )
                    for across, read in reads
                    if across.stop > low
                ]
                later = Locus(locus.id, idx[low:end], locus.signs[low:end])
                yield Strip(later, high - low, shifted, self.matrix.shape)


def _runs(numbers: np.ndarray) -> list[tuple[int, range]]:
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
    return [(int(numbers[low]), range(low, high)) for low, high in itertools.pairwise(edges) if low < high]


def _strip_starts(idx: np.ndarray, rows: range, end: int) -> list[int]:
    """Variants that share an index stay in one strip, so that it can sort their pairs."""
    starts, low = [], rows.start
    while low < min(rows.stop, end):
        starts.append(low)
        last = min(low + max(1, TASK_CELLS // (end - low)), rows.stop) - 1
        low = int(idx.searchsorted(idx[last], "right"))
    return starts
