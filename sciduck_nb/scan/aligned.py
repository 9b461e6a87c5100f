"""One grid's arrays, seen along the axes of another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sciduck_nb.scan.blocks import Layout, cell_count, cut
from sciduck_nb.scan.reading import loaded, read_positions
from sciduck_nb.scan.selection import Positions, Selection, as_index, compact, distinct
from sciduck_nb.tables import ChunkedArray, Field, Grid, MemoryArray, Piece, Region, Shared
from sciduck_nb.tables.shared import ALWAYS_KEPT, CACHE_BYTES

#: A variable with at most this many cells, and fewer dimensions than the grid, is loaded whole as a coordinate.
MOST_LABEL_CELLS = 2_000_000
#: Hashing a cell takes about as long as decoding this many, or fetching that many.
MOST_WASTE, MOST_REMOTE_WASTE = 8, 2


class Match(NamedTuple):
    """Two dimensions that are to be one, and the pairs of positions that go together."""

    ours: str
    theirs: str
    our_positions: np.ndarray
    their_positions: np.ndarray


def aligned_grid(pairs: Grid, selection: Selection, matches: Sequence[Match], is_narrowed: bool) -> Grid | None:
    """The selected cells of `pairs` at which the positions match. None if their chunks fit together too badly.

    `is_narrowed` says that a further join may rule out most of them.
    """
    dims, maps, moved, within = {dim: dim for dim in pairs.dims}, {}, {}, dict(selection.positions)
    for match in matches:
        order = np.argsort(match.our_positions)
        ours, theirs = match.our_positions[order], match.their_positions[order]
        dims[match.theirs], within[match.ours], size = match.ours, ours, pairs.sizes[match.ours]
        # A position with no match is never selected, and borrows its neighbour's.
        maps[match.theirs] = theirs[ours.searchsorted(np.arange(size)).clip(max=len(ours) - 1)]
        if size != pairs.sizes[match.theirs] or not np.array_equal(ours, theirs):
            moved[match.theirs] = maps[match.theirs]
    sizes = {dim: size for dim, size in pairs.sizes.items() if dims[dim] == dim}
    varying = {dim for dim in sizes if len(within[dim]) > 1}

    def aligned(field: Field) -> Field:
        own = tuple(dims[dim] for dim in field.dims)
        if own == field.dims:
            return field
        cells = math.prod([*(sizes[dim] for dim in own), *field.array.shape[len(own) :]])
        is_small = cells <= MOST_LABEL_CELLS and not varying.issubset(own)
        is_small &= not is_narrowed or field.array.edges is None
        role = "coordinate" if is_small or field.role == "dimension" else field.role
        # Through the maps, a variable that is loaded whole reads only its chunks that hold a match.
        needed = [(maps if is_small and field.role == "variable" else moved).get(dim) for dim in field.dims]
        array = loaded(field).array
        if any(to is not None for to in needed):
            array = AlignedArray(array, needed)
        return replace(field, dims=own, array=array, role=role)

    grid = Grid(pairs.label, sizes, list(map(aligned, pairs.columns)))
    grid.within = {dim: within[dim] for dim in sizes}
    return None if _would_thrash(grid) else grid


def _would_thrash(grid: Grid) -> bool:
    """Whether chunks would be decoded over and over: maps beside series in time, say, or along a shuffled axis."""
    selection = Selection.of(grid)
    layout = Layout(grid, selection, grid.columns)
    first, spans = next(iter(layout), {}), {axis.dims[0]: axis.spans for axis in layout.axes}
    kept_bytes = block_bytes = block_chunks = 0
    for field in layout.streamed if first else ():
        once, again = 1, float(math.prod(len(spans[dim]) for dim in grid.dims if dim not in field.dims))
        for axis, dim in enumerate(field.dims):
            sample = spans[dim][:: 1 + len(spans[dim]) // 16]
            again *= len(spans[dim]) * fmean(sum(_runs_read(field.array, axis, span)) for (span,) in sample)
            once *= sum(_runs_read(field.array, axis, selection.positions[dim]))
        if again > 2 * once + (MOST_REMOTE_WASTE if field.array.remote else MOST_WASTE) * selection.count:
            kept_bytes += once * field.array.dtype.itemsize
        runs = [_runs_read(field.array, axis, first[dim]) for axis, dim in enumerate(field.dims)]
        block_bytes += math.prod(map(sum, runs)) * field.array.dtype.itemsize
        block_chunks += math.prod(map(len, runs))
    # The slices of a large block each need its chunks again.
    is_sliced = cell_count(first) < math.prod(len(along[0][0]) for along in spans.values() if along)
    return kept_bytes > CACHE_BYTES / 2 or (is_sliced and block_bytes > CACHE_BYTES and block_chunks > ALWAYS_KEPT)


def _runs_read(array: ChunkedArray, axis: int, positions: Positions) -> list[int]:
    """How much of the axis is read from each chunk that holds some of the positions."""
    if isinstance(array, AlignedArray):
        to = array.maps[axis]
        return _runs_read(array.inner, axis, positions if to is None else distinct(to[as_index(positions)]))
    if array.edges is None:
        return [len(positions) if isinstance(array, MemoryArray) else int(positions[-1] - positions[0]) + 1]
    edges = array.edges[axis]
    return [
        int(part[-1] - part[0] + 1 if array.reads_part else edges[number + 1] - edges[number])
        for number, part in cut(positions, edges)
    ]


class AlignedArray(ChunkedArray):
    """Position `i` of an axis holds what `inner` has at `maps[axis][i]`. An axis with no map is as it was."""

    def __init__(self, inner: ChunkedArray, maps: Sequence[np.ndarray | None]) -> None:
        self.inner, self.maps = inner, [*maps, *[None] * (len(inner.shape) - len(maps))]
        self.label, self.dtype, self.remote, self.weight = inner.label, inner.dtype, inner.remote, inner.weight
        self.shape = tuple(size if to is None else len(to) for size, to in zip(inner.shape, self.maps, strict=True))
        self.edges = None
        if inner.edges is None:
            return
        edges = tuple(along for along in map(_edges_through, inner.edges, self.maps) if along is not None)
        if len(edges) < len(inner.edges):
            self.chunks_behind = math.prod(len(along) - 1 for along in inner.edges)
        else:
            self.edges = edges

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return read_positions(self, [range(part.start, part.stop) for part in region], shared, Piece())


def _edges_through(edges: np.ndarray, to: np.ndarray | None) -> np.ndarray | None:
    """None if positions repeat or are shuffled, so that the chunks are no guide to how the axis should be cut."""
    if to is None:
        return edges
    steps = np.diff(to)
    # A roll of longitudes turns once, and positions that match nothing stand still before and after the rest.
    moving = np.trim_zeros(steps)
    if not moving.all() or min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) > 1:
        return None
    return np.concatenate([[0], np.flatnonzero(np.diff(edges.searchsorted(to, "right"))) + 1, [len(to)]])


@read_positions.register
def _read_aligned(
    array: AlignedArray, wanted: Sequence[Positions], shared: Shared, tally: Piece, reused: bool = False
) -> np.ndarray:
    inner, orders = list(wanted), {}
    for axis, (positions, to) in enumerate(zip(wanted, array.maps, strict=False)):
        if to is not None:
            theirs = to[as_index(positions)]
            if not (theirs[1:] > theirs[:-1]).all():
                theirs, orders[axis] = np.unique(theirs, return_inverse=True)
            inner[axis] = compact(theirs)
    values = read_positions(array.inner, inner, shared, tally, reused or array.edges is None)
    # Each step copies, so the axis that grows most goes last.
    for axis in sorted(orders, key=lambda axis: len(orders[axis]) / len(inner[axis])):
        values = values.take(orders[axis], axis)
    return values
