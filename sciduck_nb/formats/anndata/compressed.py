"""A CSR or CSC matrix as its three arrays, checked as they are read."""

from __future__ import annotations

import itertools
from functools import cached_property

import numpy as np

import sciduck_nb.scan.sparse  # noqa: F401 (registers the scans)
from sciduck_nb.errors import ReadError, SourceError
from sciduck_nb.formats.anndata.elements import read_whole
from sciduck_nb.formats.hdf5.filters import scratch
from sciduck_nb.scan.blocks import cut
from sciduck_nb.scan.executor import Cancelled
from sciduck_nb.scan.reading import _read_checked, read_positions
from sciduck_nb.scan.selection import Positions, as_array, as_index
from sciduck_nb.scan.sparse.slabs import from_scipy, joined, runs, to_scipy
from sciduck_nb.scan.states import _read_only
from sciduck_nb.storage import gather
from sciduck_nb.tables import ChunkedArray, MemoryArray, Piece, Shared
from sciduck_nb.tables.sparse import Slab, SparseMatrix

#: About the most entries read in one step, whatever part of them is kept.
STEP_ENTRIES = 5 << 19
#: Reading through a gap this short costs less than a second read.
SHORT_GAP = 1 << 14
#: A scan keeps a few numbers for each row and column.
MOST_LINES = 1 << 28
#: A line is read whole. It may repeat positions, but only until it has this many entries more than cells.
MOST_REPEATS = 1 << 24
#: A line this long whose indices are all zero was never written, or lost its chunk.
FEWEST_LOST = 8
_REPAIR = "The matrix is damaged: write it again from its source."


class CompressedMatrix(SparseMatrix):
    def __init__(
        self, label: str, shape: tuple[int, int], major: int, data: ChunkedArray, indices: ChunkedArray,
        indptr: ChunkedArray,
    ) -> None:  # fmt: skip
        self.label, self.shape, self.major = label, shape, major
        self.data, self.indices, self.stored_indptr = data, indices, indptr
        self.dtype = np.dtype("f4") if data.dtype == np.float16 else data.dtype
        self.remote, self.width = data.remote, shape[1 - major]
        self.short_gap = 2**62 if isinstance(data, MemoryArray) else SHORT_GAP
        if max(shape) > MOST_LINES:
            raise SourceError(f"{label} has shape {shape}, but a sparse matrix may have at most 2^28 rows and columns.")
        if indptr.shape != (shape[major] + 1,) or len(data.shape) != 1 or indices.shape != data.shape:
            raise SourceError(
                f"{label} has shape {shape}, which does not fit its data {data.shape}, indices {indices.shape} "
                f"and indptr {indptr.shape}. {_REPAIR}"
            )
        if indices.dtype.kind not in "iu" or indptr.dtype.kind not in "iu" or data.dtype.kind not in "biufc":
            raise SourceError(
                f"{label} has {data.dtype} data, {indices.dtype} indices and {indptr.dtype} indptr, where numbers "
                f"and integers belong. {_REPAIR}"
            )

    @cached_property
    def indptr(self) -> np.ndarray:
        indptr = read_whole(self.stored_indptr).astype(np.int64)
        if len(falls := np.flatnonzero(indptr[1:] < indptr[:-1])):
            line = falls[0]
            raise ReadError(
                f"The indptr of {self.label} decreases at {self._line_name} {line}, from {indptr[line]} to "
                f"{indptr[line + 1]}. {_REPAIR}"
            )
        # scipy allows spare room after the last entry. An indptr of only zeros is one whose chunk was lost.
        if indptr[0] != 0 or not min(1, self.entry_count()) <= indptr[-1] <= self.entry_count():
            raise ReadError(
                f"The indptr of {self.label} runs from {indptr[0]} to {indptr[-1]}, but its entries from 0 to "
                f"{self.data.shape[0]}. {_REPAIR}"
            )
        return indptr

    @property
    def _line_name(self) -> str:
        return ("row", "column")[self.major]

    def entry_count(self) -> int:
        return self.data.shape[0]

    def stored_bytes(self) -> int:
        return self.entry_count() * (self.data.dtype.itemsize + self.indices.dtype.itemsize)

    def _bounds(self, lines: Positions) -> tuple[np.ndarray, np.ndarray]:
        return self.indptr[:-1][as_index(lines)], self.indptr[1:][as_index(lines)]

    def lengths(self, lines: Positions) -> np.ndarray:
        starts, stops = self._bounds(lines)
        return stops - starts

    def chunk_counts(self, lines: Positions, across: Positions) -> tuple[int, int]:
        is_run = isinstance(lines, range) and len(lines)
        starts, stops = self.indptr[[[lines[0]], [lines[-1] + 1]]] if is_run else self._bounds(lines)
        starts, stops = starts[stops > starts], stops[stops > starts]
        planned = total = 0
        for (edges,) in filter(None, (self.data.edges, self.indices.edges)):
            first, after = edges.searchsorted(starts, "right") - 1, edges.searchsorted(stops)
            planned += int((after - np.maximum(first, np.append(0, after[:-1]))).sum())
            total += len(edges) - 1
        return planned, total

    def slab(self, lines: Positions, across: Positions, shared: Shared, tally: Piece) -> Slab:
        places = None
        if len(across) < self.width:
            places = np.full(self.width, -1, np.int32)
            places[as_index(across)] = np.arange(len(across))
        starts, stops = self._bounds(lines)
        spans = stops - starts
        if spans.max(initial=0) > self.width + MOST_REPEATS:
            raise ReadError(
                f"The indptr of {self.label} gives {self._line_name} {lines[spans.argmax()]} {spans.max():,} entries, "
                f"but it has only {self.width:,} cells. {_REPAIR}"
            )
        if not isinstance(self.data, MemoryArray):
            gaps = starts[1:] - stops[:-1]
            spans[1:] += np.where(gaps <= SHORT_GAP, gaps, 0)
        steps = runs(lines, spans, STEP_ENTRIES)
        return joined([self._step(step, across, places, shared, tally) for step in steps])

    def _step(
        self, lines: Positions, across: Positions, places: np.ndarray | None, shared: Shared, tally: Piece
    ) -> Slab:
        from sciduck_nb.scan.sparse import kernels

        if shared.stopped:
            raise Cancelled
        starts, stops, ranges = self._ranges(lines)
        indices = _read_ranges(self.indices, ranges, shared, tally)
        indices = _read_only(indices if indices.dtype in (np.int32, np.int64) else indices.astype(np.int64))
        if places is None:
            bad, ordered = kernels.survey(starts, stops, indices, self.width)
        else:
            bad, ordered, *picked = kernels.pick(starts, stops, indices, as_array(across), places)
        if bad >= 0:
            found = indices[starts[bad] : stops[bad]]
            raise ReadError(
                f"The indices of {self.label} are out of range: {self._line_name} {lines[bad]} holds "
                f"{found[(found < 0) | (found >= self.width)][0]}, outside 0 to {self.width - 1}. {_REPAIR}"
            )
        if not ordered:
            self._check_present(lines, starts, stops, indices)
        indptr, data = np.append(0, np.cumsum(stops - starts)), _read_ranges(self.data, ranges, shared, tally)
        if places is not None:
            indptr, indices, offsets = picked
            data = data.take(offsets)
        elif indptr[-1] < len(indices):
            offsets = np.repeat(starts - indptr[:-1], stops - starts) + np.arange(indptr[-1])
            indices, data = indices.take(offsets), data.take(offsets)
        slab = Slab(indptr, indices, data.astype(self.dtype, copy=False))
        if ordered or not kernels.has_repeats(indptr, _read_only(indices), len(across)):
            return slab
        summed = to_scipy(slab, len(across)).copy()
        summed.sum_duplicates()
        return from_scipy(summed)

    def _check_present(self, lines: Positions, starts: np.ndarray, stops: np.ndarray, indices: np.ndarray) -> None:
        """A missing chunk reads as zeros, which would pile all its entries onto the first cell of each line."""
        long = np.flatnonzero(stops - starts >= FEWEST_LOST)
        for line in long[(indices[starts[long]] == 0) & (indices[stops[long] - 1] == 0)]:
            if not indices[starts[line] : stops[line]].any():
                raise ReadError(
                    f"The indices of {self.label} are all zero in {self._line_name} {lines[line]}, so a chunk of them "
                    f"is missing. {_REPAIR}"
                )

    def _ranges(self, lines: Positions) -> tuple[np.ndarray, np.ndarray, list[range]]:
        """The ranges of entries to read, and where each line lies once they are put end to end."""
        starts, stops = self._bounds(lines)
        gaps = starts[1:] - stops[:-1]
        skipped = np.where(gaps > self.short_gap, gaps, 0)
        breaks = [0, *(np.flatnonzero(skipped) + 1).tolist(), len(starts)]
        shifts = np.cumsum(np.append(starts[0], skipped))
        return starts - shifts, stops - shifts, [range(starts[a], stops[b - 1]) for a, b in itertools.pairwise(breaks)]


def _read_ranges(array: ChunkedArray, ranges: list[range], shared: Shared, tally: Piece) -> np.ndarray:
    def read(span: range) -> tuple[np.ndarray, Piece]:
        own = Piece()
        return _read_span(array, span, shared, own), own

    spans = [span for span in ranges if span]
    if array.edges is not None and not array.spans_chunks:
        spans = [part for span in spans for _, part in cut(span, array.edges[0])]  # type: ignore[misc]
    found = gather(read, spans) if array.remote else list(map(read, spans))
    tally.chunks += sum(own.chunks for _, own in found)
    tally.bytes += sum(own.bytes for _, own in found)
    parts = [values for values, _ in found]
    if len(parts) == 1:
        return np.ascontiguousarray(parts[0])
    whole = scratch(sum(map(len, parts)) * array.dtype.itemsize).view(array.dtype)
    return np.concatenate(parts, out=whole) if parts else whole


def _read_span(array: ChunkedArray, span: range, shared: Shared, tally: Piece) -> np.ndarray:
    if array.edges is None:
        return read_positions(array, [span], shared, tally)
    (edges,) = array.edges
    first, after = int(edges.searchsorted(span.start, "right")) - 1, int(edges.searchsorted(span.stop))
    if not array.spans_chunks:
        # A chunk that a step uses in part is kept for the next step.
        return read_positions(array, [span], shared, tally, len(span) < edges[after] - edges[first])
    # A chunk that several steps read in part counts once.
    seen = shared.cached(("chunks", id(array)), dict[int, Piece])
    tally.chunks += sum(seen.setdefault(number, tally) is tally for number in range(first, after))
    tally.bytes += len(span) * array.dtype.itemsize
    return _read_checked(array, (slice(span.start, span.stop),), (len(span),), None, shared)
