"""A grid's array at scattered cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

import numpy as np

from sciduck_nb.formats.stitched import slab_edges
from sciduck_nb.scan.blocks import MOST_CELLS
from sciduck_nb.scan.reading import loaded, read_positions
from sciduck_nb.tables import ChunkedArray, Field, MemoryArray, Piece, Region, Shared

#: By dimension: each point's position, or -1.
Positions = Mapping[str, np.ndarray]


def edges_of(field: Field) -> tuple[np.ndarray, ...]:
    return field.array.edges or slab_edges(field.array.shape)


def chunk_numbers(field: Field, positions: Positions) -> np.ndarray:
    """Equal for points in the same column of chunks, and 0 for those that have no cell."""
    numbers = np.zeros(len(next(iter(positions.values()))), np.int64)
    for dim, edges in zip(field.dims, edges_of(field), strict=False):
        if dim in positions:
            numbers = numbers * (len(edges) + 1) + edges.searchsorted(positions[dim], "right")
    return numbers


def run_edges(numbers: np.ndarray) -> np.ndarray:
    return np.unique([0, *(np.flatnonzero(np.diff(numbers)) + 1), len(numbers)])


class Gathered(ChunkedArray):
    """Its first axis is the points, and the rest are the axes that they leave free.

    `groups` are the edges of the runs of points that share a chunk of the grid's largest variable.
    """

    def __init__(self, field: Field, positions: Positions, groups: np.ndarray) -> None:
        self.field, source = field, field.array
        self.positions = {dim: positions[dim] for dim in field.dims if dim in positions}
        self.fixed = [axis for axis, dim in enumerate(field.dims) if dim in positions]
        self.free = [axis for axis in range(len(source.shape)) if axis not in self.fixed]
        count = int(groups[-1])
        self.shape = (count, *(source.shape[axis] for axis in self.free))
        self.label, self.dtype, self.remote = source.label, source.dtype, source.remote
        self.edges, self.reused = None, False
        if field.is_label or isinstance(source, MemoryArray) or 0 in source.shape:
            return
        edges = edges_of(field)
        longest = [int(np.diff(along).max()) for along in edges]
        most_points = max(1, MOST_CELLS // math.prod(longest[axis] for axis in self.free))
        cuts = [np.arange(low, high, most_points) for low, high in itertools.pairwise(groups)]
        own = np.concatenate([*cuts, [count]]).astype(np.int64)
        self.edges = (own, *(edges[axis] for axis in self.free))
        self.reads_part = source.reads_part or source.edges is None
        self.weight = max(1, math.prod(longest[axis] for axis in self.fixed) // int(np.diff(own).max(initial=1)))
        self.reused = len(np.unique(chunk_numbers(field, self.positions)[own[:-1]])) < len(own) - 1

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        field = loaded(self.field)
        positions = {dim: along[region[0]] for dim, along in self.positions.items()}
        found = np.flatnonzero(next(iter(positions.values())) >= 0)
        shape = tuple(part.stop - part.start for part in region)
        result = np.zeros(shape, self.dtype)
        if len(found) < len(result):
            result = np.ma.MaskedArray(result, np.ones(shape, bool))
        groups = [found] if len(found) else []
        if groups and not isinstance(field.array, MemoryArray):
            numbers = chunk_numbers(field, positions)[found]
            order = np.argsort(numbers, kind="stable")
            groups = np.split(found[order], run_edges(numbers[order])[1:-1])
        for group in groups:
            inside = [along[group] for along in positions.values()]
            wanted = {axis: range(part.start, part.stop) for axis, part in zip(self.free, region[1:], strict=True)}
            wanted.update((axis, range(at.min(), at.max() + 1)) for axis, at in zip(self.fixed, inside, strict=True))
            box = [wanted[axis] for axis in sorted(wanted)]
            values = read_positions(field.array, box, shared, Piece(), self.reused or len(groups) > 1)
            values = values.transpose(*self.fixed, *self.free)[tuple(at - at.min() for at in inside)]
            if np.ma.is_masked(values) and not np.ma.isMaskedArray(result):
                result = np.ma.MaskedArray(result, np.zeros(shape, bool))
            result[group] = values
        return result
