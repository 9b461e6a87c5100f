"""A BlockMatrix as a dask array."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode

from sciduck_nb.formats.blockmatrix.matrix import BlockMatrix, open_matrix
from sciduck_nb.scan.blocks import cut
from sciduck_nb.scan.selection import as_array
from sciduck_nb.storage import Access
from sciduck_nb.tables import regular_edges


def read_blockmatrix(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> da.Array:
    """The matrix, lazily, in chunks that are its blocks. A block that is not stored is all zeros."""
    matrix = open_matrix(Access(storage_options=storage_options).locate(os.fspath(path)))
    name = f"blockmatrix-{tokenize(str(matrix.location), matrix.stamp(), matrix.part_names[:1])}"
    dense, source = Dense(matrix), f"original-{name}"
    array = da.from_array(dense, matrix.block_size, name, fancy=False, meta=np.empty((0, 0)))
    # While the graph holds a bare object, dask lists every chunk before computing any: 34 million, for a biobank.
    layers = {**array.dask.layers, source: MaterializedLayer({source: DataNode(source, dense)})}
    return da.Array(HighLevelGraph(layers, array.dask.dependencies), name, array.chunks, dense.dtype)


class Dense:
    """What dask slices."""

    dtype = np.dtype("float64")
    ndim = 2

    def __init__(self, matrix: BlockMatrix) -> None:
        self.matrix, self.shape = matrix, matrix.shape
        self.edges = regular_edges(matrix.shape, [matrix.block_size] * 2)

    def __getitem__(self, index: tuple[slice | int, ...]) -> np.ndarray:
        index = (*index, slice(None), slice(None))[:2]
        picked = [range(size)[along] for size, along in zip(self.shape, index, strict=True)]
        rows, columns = (np.arange(p.start, p.stop, p.step) if isinstance(p, range) else np.array([p]) for p in picked)
        flips = tuple(slice(None, None, -1 if isinstance(p, range) and p.step < 0 else 1) for p in picked)
        values = self._read(rows[flips[0]], columns[flips[1]])[flips]
        return values[tuple(slice(None) if isinstance(p, range) else 0 for p in picked)]

    def _read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = np.zeros((len(rows), len(columns)))
        for row, down in cut(rows, self.edges[0]):
            for column, across in cut(columns, self.edges[1]):
                if part := self.matrix.part(row, column):
                    cells = part.read(as_array(down), as_array(across))[0]
                    if cells.shape == values.shape:
                        return cells
                    top, left = rows.searchsorted(down[0]), columns.searchsorted(across[0])
                    values[top : top + len(down), left : left + len(across)] = cells
        return values
