"""One grid's arrays, seen along the axes of another."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sciduck_nb.scan.reading import read_positions
from sciduck_nb.scan.selection import Positions, Selection, as_index, compact
from sciduck_nb.tables import ChunkedArray, Field, Grid, Piece, Region, Shared
from sciduck_nb.tables.shared import CACHE_BYTES

#: A variable with at most this many cells, and fewer dimensions than the grid, is loaded whole as a coordinate.
MOST_LABEL_CELLS = 2_000_000
#: If each chunk of one array meets more of another's than this, and the reverse, they would be read over and over.
MOST_CHUNKS_MET = 16


class Match(NamedTuple):
    """Two dimensions that are to be one, and the pairs of positions that go together."""

    ours: str
    theirs: str
    our_positions: np.ndarray
    their_positions: np.ndarray


def aligned_grid(pairs: Grid, selection: Selection, matches: Sequence[Match]) -> Grid | None:
    """The selected cells of `pairs` at which the positions match. None if their chunks fit together too badly."""
    dims, maps, within = {dim: dim for dim in pairs.dims}, {}, dict(selection.positions)
    for match in matches:
        order = np.argsort(match.our_positions)
        ours, theirs = match.our_positions[order], match.their_positions[order]
        dims[match.theirs], within[match.ours], size = match.ours, ours, pairs.sizes[match.ours]
        if size != pairs.sizes[match.theirs] or not np.array_equal(ours, theirs):
            # A position with no match is never selected, and borrows its neighbour's.
            maps[match.theirs] = theirs[ours.searchsorted(np.arange(size)).clip(max=len(ours) - 1)]
    sizes = {dim: size for dim, size in pairs.sizes.items() if dims[dim] == dim}
    varying = {dim for dim in sizes if len(within[dim]) > 1}

    def aligned(field: Field) -> Field:
        own = tuple(dims[dim] for dim in field.dims)
        if own == field.dims:
            return field
        needed = [maps.get(dim) for dim in field.dims]
        array = field.array if all(to is None for to in needed) else AlignedArray(field.array, needed)
        is_small = math.prod(array.shape) <= MOST_LABEL_CELLS and not varying.issubset(own)
        is_label = is_small or field.role != "variable"
        return replace(field, dims=own, array=array, role="coordinate" if is_label else "variable")

    grid = Grid(pairs.label, sizes, list(map(aligned, pairs.columns)))
    grid.within = {dim: within[dim] for dim in sizes}
    return None if _would_thrash(pairs, selection, dims) else grid


def _would_thrash(pairs: Grid, selection: Selection, dims: dict[str, str]) -> bool:
    """Whether two variables, both too large to keep, are chunked across each other, as maps and as series in time."""
    chunkings = set()
    for field in pairs.columns:
        counts = [len(selection.positions[dim]) for dim in field.dims]
        if field.array.edges is not None and math.prod(counts) * field.array.dtype.itemsize > CACHE_BYTES:
            lengths = (
                min(count, np.diff(edges).max()) for count, edges in zip(counts, field.array.edges, strict=False)
            )
            chunkings.add(tuple(zip((dims[dim] for dim in field.dims), lengths, strict=True)))

    def met(first: dict[str, int], second: dict[str, int]) -> float:
        return math.prod(max(1, length / second.get(dim, length)) for dim, length in first.items())

    shapes = list(map(dict, chunkings))
    return any(min(met(a, b), met(b, a)) > MOST_CHUNKS_MET for a, b in itertools.combinations(shapes, 2))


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
