"""Dense arrays made from other arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sciduck_nb.scan.reading import read_positions
from sciduck_nb.scan.selection import Positions, as_index, compact
from sciduck_nb.tables import ChunkedArray, Piece, Region, Shared, regular_edges


def _positions(region: Region) -> list[range]:
    return [range(part.start, part.stop) for part in region]


class Nullable(ChunkedArray):
    def __init__(self, values: ChunkedArray, mask: ChunkedArray) -> None:
        self.values, self.mask = values, mask
        self.label, self.shape, self.dtype, self.edges = values.label, values.shape, values.dtype, values.edges
        self.reads_part, self.remote = values.reads_part, values.remote

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        mask = read_positions(self.mask, _positions(region), shared, Piece(), reused=True)
        return np.ma.MaskedArray(self.values.read(region, shared), mask.astype(bool))


class RecordMember(ChunkedArray):
    """One field of an array of records. A field that is itself an array adds its axes."""

    def __init__(self, records: ChunkedArray, name: str) -> None:
        self.records, self.name, inner = records, name, records.dtype[name].shape
        self.label, self.shape = f"{name} of {records.label}", records.shape + inner
        self.dtype = records.dtype[name].base
        self.edges = records.edges and records.edges + regular_edges(inner, inner)
        self.remote = records.remote

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        rank = len(self.records.shape)
        records = read_positions(self.records, _positions(region[:rank]), shared, Piece(), reused=True)
        values: Any = records[self.name]
        return values[(..., *region[rank:])]


class Sliced(ChunkedArray):
    """Anything else that can be sliced, such as an array of zarr-python's."""

    def __init__(self, source: Any, label: str) -> None:
        self.source, self.label, self.shape = source, label, tuple(source.shape)
        self.dtype = np.dtype(object) if source.dtype.kind == "T" else source.dtype.newbyteorder("=")
        chunks = getattr(source, "chunks", None)
        self.edges = regular_edges(self.shape, chunks) if chunks else None

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return np.asarray(self.source[region], self.dtype)


def in_parent(picks: np.ndarray, wanted: Positions) -> tuple[Positions, np.ndarray | None]:
    """Where a view's positions lie in its parent, in order; and how to rearrange those, if the view differs."""
    positions = picks[as_index(wanted)]
    if (positions[1:] > positions[:-1]).all():
        return compact(positions), None
    distinct, order = np.unique(positions, return_inverse=True)
    return compact(distinct), order


class Picked(ChunkedArray):
    """The rows and columns that a view takes, in any order."""

    edges = None

    def __init__(self, parent: ChunkedArray, picks: Sequence[np.ndarray]) -> None:
        self.parent, self.picks, self.shape = parent, picks, tuple(map(len, picks))
        self.label, self.dtype, self.remote = parent.label, parent.dtype, parent.remote

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return read_positions(self, _positions(region), shared, Piece())


@read_positions.register
def _(array: Picked, wanted: Sequence[Positions], shared: Shared, tally: Piece, reused: bool = False) -> np.ndarray:
    positions, orders = zip(*map(in_parent, array.picks, wanted), strict=True)
    values = read_positions(array.parent, positions, shared, tally, reused=True)
    for axis, order in enumerate(orders):
        values = values if order is None else values.take(order, axis)
    return values
