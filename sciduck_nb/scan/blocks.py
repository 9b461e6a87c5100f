"""Cuts a selection into blocks that follow chunk boundaries. Nothing is built per chunk until it is reached."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sciduck_nb.scan.executor import cpu_count
from sciduck_nb.scan.selection import Cells, Positions, Selection, as_array, compact, distinct
from sciduck_nb.tables import Field, Grid

#: Tiny chunks are read together up to this many cells, to spread the cost of a task.
TARGET_CELLS = 1 << 20
#: A larger chunk is handed over in slices, so that its coordinate columns stay small.
MOST_CELLS = 1 << 21
SMALLEST_CELLS = 1 << 14
#: Merging chunks copies them, which only pays for small ones.
MERGED_BELOW_CELLS = 1 << 17

#: The selected positions along each dimension of the grid.
Block = dict[str, Positions]


class PointBlock(dict[str, Positions]):
    """A block of which only some cells are wanted."""

    def __init__(self, block: Block, points: Cells) -> None:
        super().__init__(block)
        self.points = points

    def wanted(self) -> np.ndarray:
        """Which cells those are, flattened."""
        inside = np.ones(len(self.points.positions[0]), dtype=bool)
        places = {}
        for dim, along in zip(self.points.dims, self.points.positions, strict=True):
            own = as_array(self[dim])
            inside &= (own[0] <= along) & (along <= own[-1])
            places[dim] = along - own[0] if isinstance(self[dim], range) else own.searchsorted(along)
        mask = np.zeros([len(span) for span in self.values()], dtype=bool)
        mask[tuple(places[dim][inside] if dim in places else slice(None) for dim in self)] = True
        return mask.reshape(-1)


@dataclass
class Axis:
    """The ways to cut one dimension, or several that a set of points ties together."""

    dims: tuple[str, ...]
    spans: list[tuple[Positions, ...]]


def cut(positions: Positions, edges: np.ndarray) -> list[tuple[int, Positions]]:
    """The positions in each chunk that holds any, with the chunk's number."""
    if len(positions) == 0:
        return []
    first = int(edges.searchsorted(positions[0], "right")) - 1
    if positions[-1] < edges[first + 1]:
        return [(first, positions)]
    if isinstance(positions, range):
        inner = edges[first + 1 : edges.searchsorted(positions.stop)].tolist()
        bounds = itertools.pairwise([positions.start, *inner, positions.stop])
        return [(first + offset, range(*pair)) for offset, pair in enumerate(bounds) if pair[0] < pair[1]]
    numbers = edges.searchsorted(positions, "right") - 1
    starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(positions)]
    return [(int(numbers[low]), compact(positions[low:high])) for low, high in itertools.pairwise(starts)]


class Layout:
    """The blocks in which some fields of a grid are read."""

    def __init__(self, grid: Grid, selection: Selection, fields: Sequence[Field]) -> None:
        self.grid, self.selection = grid, selection
        self.streamed = [field for field in fields if not field.is_label]
        #: The wanted points in each span that also holds many other cells.
        self._points: dict[int, Cells] = {}
        edges = self._merged_edges()
        #: Fields whose chunks serve more than one block, and so are worth keeping once decoded.
        self.reused = frozenset(field.name for field in self._chunked() if self._straddles(field, edges))
        cells = selection.cells
        self.axes = [
            Axis((dim,), [(span,) for _, span in cut(selection.positions[dim], edges[dim])])
            for dim in grid.dims
            if cells is None or dim not in cells.dims
        ]
        if cells is not None:
            self.axes.append(self._point_axis(cells, edges))

    def __iter__(self) -> Iterator[Block]:
        dims = [dim for axis in self.axes for dim in axis.dims]
        for spans in itertools.product(*(axis.spans for axis in self.axes)):
            by_dim = dict(zip(dims, itertools.chain.from_iterable(spans), strict=True))
            blocks = _slices({dim: by_dim[dim] for dim in self.grid.dims})
            points = next(filter(None, (self._points.get(id(span)) for span in spans)), None)
            yield from blocks if points is None else (PointBlock(block, points) for block in blocks)

    def order_by(self, rank: Callable[[str, Positions], int], slowest: Callable[[str], bool]) -> None:
        """Visit blocks of equal rank together."""
        for axis in self.axes:
            axis.spans.sort(key=lambda spans, dims=axis.dims: list(map(rank, dims, spans)))  # type: ignore[misc]
        self.axes.sort(key=lambda axis: not any(map(slowest, axis.dims)))

    def chunks_planned(self) -> int:
        hit = (math.prod(_chunks_hit(axis, field) for axis in self.axes) for field in self._chunked())
        return sum(hit) + self._chunks_behind()

    def chunks_total(self) -> int:
        counts = (math.prod(len(edges) - 1 for edges in field.array.edges or ()) for field in self._chunked())
        return sum(counts) + self._chunks_behind()

    def _chunks_behind(self) -> int:
        return sum(field.array.chunks_behind for field in self.streamed)

    def bytes_total(self) -> int:
        return sum(math.prod(field.array.shape) * field.array.dtype.itemsize for field in self.streamed)

    def task_bytes(self) -> int:
        arrays = [field.array for field in self._chunked()]
        chunks = [math.prod(map(_longest, a.edges or ())) * a.dtype.itemsize * a.weight for a in arrays]
        return max((1 if self.remote else 8) << 20, 2 * sum(chunks))

    @property
    def remote(self) -> bool:
        return any(field.array.remote for field in self.streamed)

    def _chunked(self) -> list[Field]:
        return [field for field in self.streamed if field.array.edges is not None]

    def _straddles(self, field: Field, edges: dict[str, np.ndarray]) -> bool:
        own = dict(zip(field.dims, field.array.edges or (), strict=False))
        lengths = (min(_longest(along), len(self.selection.positions[dim])) for dim, along in edges.items())
        sliced = math.prod(lengths) > MOST_CELLS
        return sliced or any(
            not np.isin(along[1:-1], own.get(dim, ())).all() for dim, along in edges.items() if len(along) > 2
        )

    def _chunk_edges(self) -> dict[str, np.ndarray]:
        """The coarsest chunking of any field along each dimension, unless that makes blocks dwarf the chunks."""
        options = [dict(zip(f.dims, f.array.edges or (), strict=False)) for f in self._chunked()]
        if not options:
            return {}
        widest = max(map(len, options))
        lead = max(options, key=lambda edges: (len(edges), math.prod(map(_longest, edges.values()))))
        coarsest = dict(lead)
        for edges in options:
            for dim, along in edges.items():
                if dim not in coarsest or (len(edges) == widest and len(along) < len(coarsest[dim])):
                    coarsest[dim] = along
        allowed = max(16 * TARGET_CELLS, 4 * math.prod(map(_longest, lead.values())))
        return coarsest if math.prod(map(_longest, coarsest.values())) <= allowed else lead

    def _merged_edges(self) -> dict[str, np.ndarray]:
        edges, selection = self._chunk_edges(), self.selection
        inner = max((math.prod(field.array.shape[len(field.dims) :]) for field in self.streamed), default=1)
        cells = math.prod(map(_longest, edges.values())) * max(inner, 1)
        cells *= max((field.array.weight for field in self.streamed), default=1)
        # Each remote chunk is its own task, so that their waits overlap.
        target = SMALLEST_CELLS if selection.limited or (self.remote and edges) else TARGET_CELLS
        if cells >= MERGED_BELOW_CELLS and len(edges) == len(self.grid.dims):
            target = cells
        elif edges and not selection.limited:
            # A small chunk can still be slow to compute, so every thread gets some.
            hit = math.prod(len(cut(selection.positions[dim], along)) for dim, along in edges.items())
            target = min(target, cells * hit // (4 * cpu_count()))
        for dim in reversed(self.grid.dims):
            size, positions = self.grid.sizes[dim], selection.positions[dim]
            factor = max(1, target // max(cells, 1))
            if dim not in edges:
                if selection.limited and len(positions) > factor:
                    factor = max(factor, len(positions) >> 16)
                starts = positions[::factor]
                edges[dim] = np.append(np.asarray(starts, dtype=np.int64), size)
                cells *= min(factor, len(positions))
            elif not (self.remote or (selection.cells and dim in selection.cells.dims)):
                numbers = [number for number, _ in cut(positions, edges[dim])] if factor > 1 else []
                if len(numbers) > 1:
                    edges[dim] = np.append(edges[dim][numbers[::factor]], size)
                    cells *= min(factor, len(numbers))
        return edges

    def _point_axis(self, cells: Cells, edges: dict[str, np.ndarray]) -> Axis:
        wanted = np.ones(len(cells.positions[0]), dtype=bool)
        for dim, along in zip(cells.dims, cells.positions, strict=True):
            span = self.selection.positions[dim]
            wanted &= (span.start <= along) & (along < span.stop) if isinstance(span, range) else np.isin(along, span)
        points = [along[wanted] for along in cells.positions]
        if not wanted.any():
            return Axis(cells.dims, [])
        numbers = [edges[dim].searchsorted(along, "right") for dim, along in zip(cells.dims, points, strict=True)]
        block_of = np.ravel_multi_index(numbers, [len(edges[dim]) + 1 for dim in cells.dims])
        # Few distinct small numbers sort by radix.
        order = np.argsort(block_of.astype(np.min_scalar_type(block_of.max())), kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(block_of[order])) + 1)
        spans = []
        for group in groups:
            inside = Cells(cells.dims, tuple(along[group] for along in points))
            spans.append(box := tuple(map(distinct, inside.positions)))
            if 2 * len(group) < math.prod(map(len, box)):
                self._points[id(box)] = inside
        return Axis(cells.dims, spans)


def _longest(edges: np.ndarray) -> int:
    return int(np.diff(edges).max(initial=0))


def _chunks_hit(axis: Axis, field: Field) -> int:
    edges = dict(zip(field.dims, field.array.edges or (), strict=False))
    hit: set[tuple[int, ...]] = set()
    for spans in axis.spans:
        numbers = [
            [number for number, _ in cut(span, edges[dim])]
            for dim, span in zip(axis.dims, spans, strict=True)
            if dim in edges
        ]
        hit.update(itertools.product(*numbers))
    return len(hit)


def cell_count(block: Block) -> int:
    return math.prod(map(len, block.values()))


def _slices(block: Block) -> Iterator[Block]:
    cells = cell_count(block)
    if cells <= MOST_CELLS:
        yield block
        return
    dim, positions = next((dim, positions) for dim, positions in block.items() if len(positions) > 1)
    step = max(1, TARGET_CELLS // (cells // len(positions)))
    for start in range(0, len(positions), step):
        part = positions[start : start + step]
        yield from _slices({**block, dim: part if isinstance(part, range) else compact(part)})
