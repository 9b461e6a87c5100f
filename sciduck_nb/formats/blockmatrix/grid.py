"""A BlockMatrix as a grid that lists only its stored blocks."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from sciduck_nb.errors import SqlError
from sciduck_nb.formats import Call
from sciduck_nb.formats.blockmatrix.matrix import MOST_BLOCK_CELLS, BlockMatrix, open_matrix
from sciduck_nb.formats.blockmatrix.part import Part
from sciduck_nb.scan.blocks import Block
from sciduck_nb.scan.filling import Filler, fill_work, rows_in_box
from sciduck_nb.scan.partials import Folder, Reduction, partial_work
from sciduck_nb.scan.reading import BlockReader, read_positions
from sciduck_nb.scan.rows import RowMaker, field_named, row_work
from sciduck_nb.scan.selection import Positions, Selection, as_array, compact
from sciduck_nb.storage import Access
from sciduck_nb.tables import ChunkedArray, Field, Grid, Piece, Region, Shared, Work, blank_rows, regular_edges

DIMS = ("row_idx", "col_idx")
VALUE = "value"
#: A task is worth about this many cells, of one block or of several.
ROW_TASK_CELLS, FOLD_TASK_CELLS, LIMITED_TASK_CELLS = 1 << 20, 1 << 22, 1 << 16
#: It reads them in strips of at most this many.
LOCAL_STRIP_CELLS, REMOTE_STRIP_CELLS = 1 << 20, 1 << 21
MOST_TASK_BLOCKS = 64


class Values(ChunkedArray):
    """The `value` column. The grid's own describes it; each task reads through one that is bound to a block."""

    dtype = np.dtype("float64")
    edges = None

    def __init__(self, label: str, shape: tuple[int, ...], part: Part | None = None) -> None:
        self.label, self.shape, self.part = label, shape, part

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return _read_cells(self, [range(along.start, along.stop) for along in region], shared, Piece())


@read_positions.register
def _read_cells(
    array: Values, wanted: Sequence[Positions], shared: Shared, tally: Piece, reused: bool = False
) -> np.ndarray:
    assert array.part is not None
    values, decompressed = array.part.read(as_array(wanted[0]), as_array(wanted[1]))
    tally.bytes += decompressed
    return values


class MatrixGrid(Grid):
    complete = False

    def __init__(self, matrix: BlockMatrix) -> None:
        self.matrix = matrix
        sizes = dict(zip(DIMS, matrix.shape, strict=True))
        values = Values(str(matrix.location), matrix.shape)
        self.edges = values.edges = regular_edges(matrix.shape, [matrix.block_size] * 2)  # type: ignore[assignment]
        fields = [Field.positions(dim, dim, size) for dim, size in sizes.items()]
        fields.append(Field(name=VALUE, type=pa.float64(), dims=DIMS, array=values, nan_is_null=False))
        super().__init__(values.label, sizes, fields, matrix.stamp)
        self.row_count = matrix.stored_cells()


def open_path(path: str, access: Access) -> MatrixGrid:
    return MatrixGrid(open_matrix(access.locate(path)))


def hail_scan_blockmatrix(call: Call) -> MatrixGrid:
    def scan(path: object) -> MatrixGrid:
        if not isinstance(path, str):
            raise SqlError(f"hail_scan_blockmatrix takes the path of a BlockMatrix, not {path!r:.60}.")
        return open_path(path, call.access)

    return call.apply(scan)


@dataclass(frozen=True)
class Share:
    """The `number`th of `count` equal shares of the selected cells in a block."""

    part: Part
    rows: Positions
    columns: Positions
    number: int = 0
    count: int = 1

    def strips(self, reads: bool) -> list[Block]:
        """Its cells in the order they are stored, which is known only once the file is open."""
        order = [0, 1] if not reads or self.part.row_major else [1, 0]
        (major, lines), (minor, along) = ((DIMS[axis], (self.rows, self.columns)[axis]) for axis in order)
        lines = lines[len(lines) * self.number // self.count : len(lines) * (self.number + 1) // self.count]
        most = REMOTE_STRIP_CELLS if self.part.remote or not reads else LOCAL_STRIP_CELLS
        step = max(1, most // len(along))
        return [{major: _compacted(lines[low : low + step]), minor: along} for low in range(0, len(lines), step)]


def _compacted(positions: Positions) -> Positions:
    return positions if isinstance(positions, range) else compact(positions)


class Chosen:
    """The stored blocks that a selection touches."""

    def __init__(self, grid: MatrixGrid, selection: Selection) -> None:
        self.matrix = matrix = grid.matrix
        self.stored_cells = grid.row_count
        self.positions = [selection.positions[dim] for dim in DIMS]
        blocks = matrix.stored_blocks()
        #: For each axis, the range of `positions` that falls in each block.
        lows, highs = (
            [
                _rank(positions, edges[along + end])
                for positions, edges, along in zip(self.positions, grid.edges, blocks, strict=True)
            ]
            for end in (0, 1)
        )
        cells = (highs[0] - lows[0]) * (highs[1] - lows[1])
        wanted = cells > 0
        if selection.cells is not None:
            points = dict(zip(selection.cells.dims, selection.cells.positions, strict=True))
            rows, columns = (points[dim].astype(np.int64) // matrix.block_size for dim in DIMS)
            wanted &= np.isin(matrix.stored, columns * matrix.blocks_down + rows)
        self.cells = cells[wanted]
        self.blocks = np.column_stack([*blocks, lows[0], highs[0], lows[1], highs[1]])[wanted]

    def shares(self, task_cells: int, reads: bool) -> Iterator[list[Share]]:
        """What each task covers. A remote block is found by reading it from its start, so it is never shared."""
        waits = reads and self.matrix.remote
        group: list[Share] = []
        grouped = 0
        for block, cells in zip(self.blocks, self.cells, strict=True):
            row, column, top, bottom, left, right = block.tolist()
            part = self.matrix.part(row, column)
            assert part is not None
            count = 1 if waits else -(-int(cells) // task_cells)
            rows, columns = _compacted(self.positions[0][top:bottom]), _compacted(self.positions[1][left:right])
            for number in range(count):
                group.append(Share(part, rows, columns, number, count))
                grouped += part.shape[0] * part.shape[1] // count
                if waits or count > 1 or grouped >= task_cells or len(group) == MOST_TASK_BLOCKS:
                    yield group
                    group, grouped = [], 0
        if group:
            yield group

    def work(self, task: Callable[[list[Share], Shared], Piece], task_cells: int, reads: bool) -> Work:
        tasks = (partial(task, shares) for shares in self.shares(task_cells, reads))
        if not reads:
            return Work(tasks, local_only=True)
        stored, remote = len(self.matrix.stored), self.matrix.remote
        return Work(tasks, len(self.cells), stored, 8 * self.stored_cells, remote, 48 << 20 if remote else 32 << 20)


def _rank(positions: Positions, edges: np.ndarray) -> np.ndarray:
    """How many positions lie before each edge."""
    if isinstance(positions, range):
        return np.clip(edges - positions.start, 0, len(positions))
    return positions.searchsorted(edges)


def _bound(field: Field, part: Part) -> Field:
    return replace(field, array=Values(field.array.label, field.array.shape, part)) if field.name == VALUE else field


@row_work.register
def _matrix_rows(grid: MatrixGrid, selection: Selection, columns: Sequence[str]) -> Work:
    maker, chosen = BlockRows(grid, selection, columns), Chosen(grid, selection)
    if not maker.fields_read():
        return Work((partial(_blank, int(count)) for count in chosen.cells), local_only=True)
    return chosen.work(maker.run, LIMITED_TASK_CELLS if selection.limited else ROW_TASK_CELLS, maker.reads)


def _blank(count: int, shared: Shared) -> Piece:
    return Piece([blank_rows(count)])


class BlockRows(RowMaker):
    def __init__(self, grid: Grid, selection: Selection, columns: Sequence[str]) -> None:
        super().__init__(grid, selection, columns)
        self.reads = any(field.name == VALUE for field in self.fields_read())

    def run(self, shares: list[Share], shared: Shared, done: int = 0) -> Piece:
        piece = Piece()
        for share in shares:
            bound = copy.copy(self)
            bound.fields = [_bound(field, share.part) for field in self.fields]
            bound.comparisons = [(test, _bound(field, share.part)) for test, field in self.comparisons]
            piece.chunks += self.reads and share.number == done == 0
            strips = share.strips(self.reads)[done:]
            if self.reads and share.part.remote and len(strips) > 1:
                strips, piece.rest = strips[:1], partial(self.run, shares, done=done + 1)
            # Index columns are reused within a share and never again, so they stay out of the scan's cache.
            with Shared() as columns:
                for strip in strips:
                    _add(piece, bound.rows(strip, columns))
        return piece


@partial_work.register
def _matrix_partials(grid: MatrixGrid, selection: Selection, reduction: Reduction) -> Work:
    folder, chosen = BlockFolder(grid, selection, reduction), Chosen(grid, selection)
    if reduction.measures or reduction.inputs or selection.comparisons:
        return chosen.work(folder.run, FOLD_TASK_CELLS, VALUE in folder.fields)
    if any(classes.of_position is not None for classes in reduction.classes.values()):
        return chosen.work(folder.run, MOST_BLOCK_CELLS, reads=False)
    return Work([partial(folder.count, int(chosen.cells.sum()))], local_only=True)


class BlockFolder(Folder):
    def count(self, cells: int, shared: Shared) -> Piece:
        covered = {dim: np.zeros(1, np.int64) for dim in DIMS}
        return Piece([self.batch(covered, np.array([cells]), [], shared)] if cells else [])

    def run(self, shares: list[Share], shared: Shared) -> Piece:
        piece, classes, reads = Piece(), self.reduction.classes, VALUE in self.fields
        for share in shares:
            piece.chunks += reads and share.number == 0
            if shared.stopped or not (strips := share.strips(reads)):
                continue
            bound = copy.copy(self)
            bound.fields = {name: _bound(field, share.part) for name, field in self.fields.items()}
            bound.comparisons = [(test, _bound(field, share.part)) for test, field in self.comparisons]
            major, minor = strips[0]
            spans = {major: np.concatenate([as_array(strip[major]) for strip in strips]), minor: strips[0][minor]}
            covered = {dim: np.unique(classes[dim].of(span)) for dim, span in spans.items()}
            with Shared() as columns:
                _add(piece, bound.fold(strips, covered, columns))
        return piece


@rows_in_box.register
def _matrix_rows_in_box(grid: MatrixGrid, selection: Selection) -> int:
    chosen = Chosen(grid, selection)
    spans = (np.unique(chosen.blocks[:, low : low + 2], axis=0) for low in (2, 4))
    has_every_position = [np.diff(span).sum() for span in spans] == list(map(len, chosen.positions))
    return int(chosen.cells.sum()) if has_every_position else 0


@fill_work.register
def _matrix_fill(grid: MatrixGrid, selection: Selection, columns: Sequence[str], filler: Filler) -> Work:
    reads = VALUE in columns

    def task(shares: list[Share], shared: Shared) -> Piece:
        piece = Piece()
        for share in shares:
            piece.chunks += reads and share.number == 0
            fields = {name: _bound(field_named(grid, name), share.part) for name in columns}
            for strip in share.strips(reads):
                with Shared() as indices:
                    filler(BlockReader({dim: strip[dim] for dim in DIMS}, indices, piece, frozenset()), fields, 0)
        return piece

    return Chosen(grid, selection).work(task, ROW_TASK_CELLS, reads)


def _add(total: Piece, piece: Piece) -> None:
    total.batches += piece.batches
    total.bytes += piece.bytes
