"""The arrays behind a grid's columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from sciduck_nb.tables.shared import Shared

Region = tuple[slice, ...]


def regular_edges(shape: Sequence[int], chunk_shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    return tuple(
        np.append(np.arange(0, size, max(step, 1)), size) for size, step in zip(shape, chunk_shape, strict=True)
    )


class ChunkedArray(ABC):
    """An N-D array read a chunk at a time, from several threads. It must pickle, so it holds no open file.

    Axes past those of its column are carried whole, as the inside of each value.
    """

    #: Names the store and the variable in errors.
    label: str
    shape: tuple[int, ...]
    dtype: np.dtype
    #: Chunk boundaries per axis, from 0 to the length. None when the array has no chunks: any region is cheap.
    edges: tuple[np.ndarray, ...] | None
    #: True when reading part of a chunk costs less than reading all of it.
    reads_part = False
    #: True when `read` takes a box of several chunks, and is faster that way.
    spans_chunks = False
    #: True when a read mostly waits on a network.
    remote = False
    #: About how many stored cells are decoded for each cell given.
    weight = 1
    #: How many chunks of another array lie behind one that has no edges.
    chunks_behind = 0

    @abstractmethod
    def read(self, region: Region, shared: Shared) -> np.ndarray:
        """The values in one whole chunk, or with `reads_part` or no edges, in any box inside one.

        The result is in native byte order. It may be a masked array, whose masked cells are NULL. The caller never
        writes to it.
        """


class MemoryArray(ChunkedArray):
    edges = None

    def __init__(self, values: np.ndarray, label: str = "") -> None:
        self.values, self.label, self.shape = values, label, values.shape
        self.dtype = values.dtype if values.dtype.isnative else values.dtype.newbyteorder("=")

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return np.asanyarray(self.values[region], dtype=self.dtype)


class PositionArray(ChunkedArray):
    """0, 1, 2, ...: the column of a dimension that has no coordinate."""

    edges = None
    dtype = np.dtype("int64")
    label = "positions"

    def __init__(self, size: int) -> None:
        self.shape = (size,)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return np.arange(region[0].start, region[0].stop)
