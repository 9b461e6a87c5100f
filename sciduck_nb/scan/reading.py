"""Reads the values of one block, from whichever chunks hold them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import singledispatch
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from sciduck_nb.errors import Error, ReadError
from sciduck_nb.scan.blocks import MOST_CELLS, Block, cell_count, cut
from sciduck_nb.scan.selection import Comparison, Positions, as_index, key_of
from sciduck_nb.storage.threads import MOST_REQUESTS, Lane, gather
from sciduck_nb.tables import ChunkedArray, Field, MemoryArray, Piece, PositionArray, Region, Shared

_loaded: WeakKeyDictionary[ChunkedArray, MemoryArray] = WeakKeyDictionary()


def loaded(field: Field) -> Field:
    """The field with its coordinate values in memory. They are read once each time the source is opened."""
    array = field.array
    if not field.is_label or isinstance(array, MemoryArray | PositionArray):
        return field
    if array not in _loaded:
        with Shared() as shared:
            values = read_positions(array, [range(size) for size in array.shape], shared, Piece())
        _loaded[array] = MemoryArray(values, array.label)
    return replace(field, array=_loaded[array])


@singledispatch
def read_positions(
    array: ChunkedArray, wanted: Sequence[Positions], shared: Shared, tally: Piece, reused: bool = False
) -> np.ndarray:
    """The array's values at every combination of the wanted positions. A kind of array may register its own."""
    wanted = [*wanted, *(range(size) for size in array.shape[len(wanted) :])]
    shape = tuple(map(len, wanted))
    if 0 in shape:
        return np.empty(shape, array.dtype)
    if array.edges is None:
        return _read_part(array, None, wanted, shared, tally, reused)
    cuts = [cut(positions, edges) for positions, edges in zip(wanted, array.edges, strict=True)]
    if all(len(parts) == 1 for parts in cuts):
        return _read_part(array, tuple(parts[0][0] for parts in cuts), wanted, shared, tally, reused)
    if array.spans_chunks and not (reused or array.remote):
        region = tuple(slice(int(e[p[0][0]]), int(e[p[-1][0] + 1])) for e, p in zip(array.edges, cuts, strict=True))
        if shape == tuple(part.stop - part.start for part in region):
            values = _read_checked(array, region, shape, None, shared)
            tally.chunks += math.prod(map(len, cuts))
            tally.bytes += values.nbytes
            return values
    places = [
        [slice(*pair) for pair in itertools.pairwise(itertools.accumulate((len(p) for _, p in parts), initial=0))]
        for parts in cuts
    ]
    result = np.empty(shape, array.dtype)
    for parts, place in zip(itertools.product(*cuts), itertools.product(*places), strict=True):
        if shared.stopped:
            raise ReadError(f"The scan of {array.label} was stopped.")
        chunk, inside = zip(*parts, strict=True)
        values = _read_part(array, chunk, inside, shared, tally, reused)
        if np.ma.isMaskedArray(values) and not np.ma.isMaskedArray(result):
            result = np.ma.MaskedArray(result, mask=False)
        result[place] = values
    return result


def _read_part(
    array: ChunkedArray,
    chunk: tuple[int, ...] | None,
    wanted: Sequence[Positions],
    shared: Shared,
    tally: Piece,
    reused: bool,
) -> np.ndarray:
    whole = chunk is not None and not array.reads_part
    if whole:
        bounds = zip(array.edges or (), chunk or (), strict=True)
        region = tuple(slice(int(edges[number]), int(edges[number + 1])) for edges, number in bounds)
    else:
        region = tuple(slice(int(positions[0]), int(positions[-1]) + 1) for positions in wanted)
    shape = tuple(part.stop - part.start for part in region)
    complete = shape == tuple(map(len, wanted))
    if not whole and not complete and math.prod(shape) > 4 * MOST_CELLS and not isinstance(array, MemoryArray):
        return _read_halves(array, chunk, wanted, shared, tally)

    def read() -> np.ndarray:
        values = _read_checked(array, region, shape, chunk, shared)
        tally.chunks += chunk is not None
        tally.bytes += values.nbytes
        return values

    values = shared.cached((id(array), chunk), read) if whole and reused else read()
    if complete:
        return values
    indexes = [as_index(positions, part.start) for positions, part in zip(wanted, region, strict=True)]
    values = values[tuple(index if isinstance(index, slice) else slice(None) for index in indexes)]
    # The most selective axis goes first, since each step copies.
    for axis, index in sorted(enumerate(indexes), key=lambda pair: len(wanted[pair[0]]) / shape[pair[0]]):
        if not isinstance(index, slice):
            values = values[(slice(None),) * axis + (index,)]
    return values


def _read_halves(
    array: ChunkedArray, chunk: tuple[int, ...] | None, wanted: Sequence[Positions], shared: Shared, tally: Piece
) -> np.ndarray:
    """Scattered positions can span far more than a block's worth of an unchunked array."""
    steps = [(int(positions[-1]) - int(positions[0]) + 1) / len(positions) for positions in wanted]
    axis = steps.index(max(steps))
    if steps[axis] * math.prod(array.shape[axis + 1 :]) * array.dtype.itemsize <= 32 << 10:
        # Skipping so little saves nothing, and each half would pass over every row.
        axis = next(number for number, positions in enumerate(wanted) if len(positions) > 1)
    middle = len(wanted[axis]) // 2
    halves = [
        _read_part(array, chunk, [*wanted[:axis], half, *wanted[axis + 1 :]], shared, tally, False)
        for half in (wanted[axis][:middle], wanted[axis][middle:])
    ]
    return (np.ma.concatenate if any(map(np.ma.isMaskedArray, halves)) else np.concatenate)(halves, axis)


def _read_checked(
    array: ChunkedArray, region: Region, shape: tuple[int, ...], chunk: tuple[int, ...] | None, shared: Shared
) -> np.ndarray:
    try:
        values = array.read(region, shared)
        if values.shape != shape:
            raise ValueError(f"it has shape {values.shape}, not {shape}")
    except Error:
        raise
    except Exception as error:
        cells = ", ".join(f"{part.start}:{part.stop}" for part in region)
        place = f"cells [{cells}]" if chunk is None else f"chunk {chunk}, cells [{cells}],"
        way_out = "Rechunk it" if isinstance(error, MemoryError) else "Check that it is whole and readable"
        raise ReadError(
            f"Cannot read {place} of {array.label}: {type(error).__name__}: {error}. "
            f"{way_out}, or leave those cells out with WHERE."
        ) from error
    return values


class BlockReader:
    """The values of one block, as arrays or as columns. Each field is read at most once."""

    def __init__(self, block: Block, shared: Shared, tally: Piece, reused: frozenset[str]) -> None:
        self.block, self.shared, self.tally, self.reused = block, shared, tally, reused
        self.shape = tuple(map(len, block.values()))
        self.size = cell_count(block)
        self._own: dict[str, np.ndarray] = {}

    def own(self, field: Field) -> np.ndarray:
        """The field's values on its own dimensions."""
        if field.name not in self._own:
            wanted = [self.block[dim] for dim in field.dims]
            tally = Piece() if field.is_label else self.tally
            self._own[field.name] = read_positions(field.array, wanted, self.shared, tally, field.name in self.reused)
        return self._own[field.name]

    def fetch(self, fields: Iterable[Field]) -> None:
        """Read these together where each would wait on a network."""
        waiting = {field.name: field for field in fields if field.array.remote and field.name not in self._own}
        if len(waiting) > 1:
            readers = {name: BlockReader(self.block, self.shared, Piece(), self.reused) for name in waiting}
            # One lane for the scan, or many variables in many tasks would start thousands of threads.
            lane = self.shared.resource(Lane, lambda: nullcontext(Lane(MOST_REQUESTS)))
            values = gather(lambda name: readers[name].own(waiting[name]), waiting, lane)
            self._own.update(zip(waiting, values, strict=True))
            self.tally.chunks += sum(reader.tally.chunks for reader in readers.values())
            self.tally.bytes += sum(reader.tally.bytes for reader in readers.values())

    def spread(self, field: Field, values: np.ndarray) -> np.ndarray:
        """Values on the field's dimensions, repeated to the block's shape without a copy."""
        dims = tuple(self.block)
        if field.dims == dims:
            return values
        if np.ma.isMaskedArray(values):
            data, mask = np.ma.getdata(values), np.ma.getmaskarray(values)
            return np.ma.MaskedArray(self.spread(field, data), self.spread(field, mask))
        order = [field.dims.index(dim) for dim in dims if dim in field.dims]
        aligned = values.transpose(*order, *range(len(order), values.ndim)) if values.ndim else values
        aligned = aligned[(*(slice(None) if dim in field.dims else None for dim in dims), ...)]
        return np.broadcast_to(aligned, self.shape + values.shape[len(order) :])

    def flat(self, field: Field) -> np.ndarray:
        values = self.spread(field, self.own(field))
        return values.reshape(self.size, *values.shape[len(self.shape) :])

    def passing(self, comparisons: Sequence[tuple[Comparison, Field]]) -> np.ndarray | None:
        """Which cells pass every comparison, flattened. None when there are no comparisons."""
        passed = None
        for comparison, field in comparisons:
            this = self.spread(field, np.asarray(comparison.test(self.own(field), field.nan_is_null)))
            passed = this if passed is None else passed & this
            if not passed.any():
                break
        return None if passed is None else passed.reshape(-1)

    def column(self, field: Field, rows: np.ndarray | None = None) -> pa.Array:
        """The field as a column, for all cells or for those at the given flat offsets."""
        if len(field.dims) == len(self.shape):
            return field.to_arrow(self.flat(field) if rows is None else self.flat(field)[rows])
        if rows is not None:
            return self._repeated(field, self._offsets(field, rows))
        if not field.is_label:
            return self._repeated(field, None)
        key = (
            id(field.array),
            field.name,
            tuple(self.block),
            self.shape,
            *(key_of(self.block[dim]) for dim in field.dims),
        )
        return self.shared.cached(key, lambda: self._repeated(field, None))

    def _repeated(self, field: Field, offsets: np.ndarray | None) -> pa.Array:
        own = self.own(field)
        own_shape = own.shape[: len(field.dims)]
        flat = own.reshape(math.prod(own_shape), *own.shape[len(field.dims) :])
        if field.codec is None and own.dtype.kind in "fiub":
            return field.to_arrow(self.flat(field) if offsets is None else flat[offsets])
        # Converting before repeating keeps the slow conversions (text, dates) to one per distinct value.
        if offsets is None:
            offsets = self.spread(field, np.arange(len(flat), dtype=np.int32).reshape(own_shape)).reshape(-1)
        return field.to_arrow(flat).take(offsets)

    def _offsets(self, field: Field, rows: np.ndarray) -> np.ndarray:
        dims = list(self.block)
        offsets = np.zeros(len(rows), dtype=np.int32)
        for dim in field.dims:
            axis = dims.index(dim)
            along = rows.astype(np.int32, copy=False) // math.prod(self.shape[axis + 1 :])
            # Integer division by a constant is vectorised in NumPy; the remainder is not.
            offsets = offsets * self.shape[axis] + (along - along // self.shape[axis] * self.shape[axis])
        return offsets
