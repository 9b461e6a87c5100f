"""Run-encoded columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.hdf5.datasets import Dataset
from sciduck_nb.formats.hdf5.values import Number
from sciduck_nb.tables import Shared


@dataclass(frozen=True)
class Runs:
    """Run k has `values[k]` on the rows from `edges[k]` to `edges[k + 1]`. They cover every row, and none is empty."""

    edges: np.ndarray
    values: pa.Array

    @property
    def nbytes(self) -> int:
        return self.edges.nbytes + self.values.nbytes

    def rows(self, start: int, stop: int) -> pa.Array:
        first, last = self.edges.searchsorted(start, "right") - 1, self.edges.searchsorted(stop)
        lengths = np.diff(self.edges[first : last + 1].clip(start, stop))
        return self.values.take(np.repeat(np.arange(first, last), lengths))


@dataclass(frozen=True, eq=False)
class RunColumn:
    boundaries: Dataset
    values: Dataset
    ends: bool

    def __post_init__(self) -> None:
        kind = self.boundaries.element
        if not isinstance(kind, Number) or kind.dtype.kind not in "iu":
            raise SourceError(f"Run boundaries must be integers, but {self.boundaries.label} holds {kind.sql}.")

    def load(self, row_count: int, shared: Shared) -> Runs:
        for dataset in (self.boundaries, self.values):
            if len(dataset.shape or ()) != 1:
                raise SourceError(
                    f"A run-encoded column needs 1-D datasets. {dataset.label} has shape {dataset.shape}."
                )
        (count,), (value_count,) = self.boundaries.shape or (), self.values.shape or ()
        if count != value_count:
            raise SourceError(
                f"A run-encoded column needs datasets of the same length, but {self.boundaries.label} has {count} "
                f"boundaries and {self.values.label} has {value_count} values."
            )
        stored = self.boundaries.values(shared)
        if len(falls := np.flatnonzero(stored[1:] < stored[:-1])):
            raise SourceError(
                f"Run boundaries must be non-decreasing, but {self.boundaries.label} falls from "
                f"{stored[falls[0]]} to {stored[falls[0] + 1]} at position {falls[0] + 1}."
            )
        inner = np.minimum(np.maximum(stored, 0).astype(np.uint64), row_count).astype(np.int64)
        edges = np.concatenate([[0], np.minimum(inner + self.ends, row_count), [row_count]])
        values, missing = self.values.rows(0, count, shared), pa.nulls(1, self.values.element.arrow)
        values = pa.concat_arrays([values, missing] if self.ends else [missing, values])
        filled = np.flatnonzero(np.diff(edges))
        return Runs(np.append(edges[filled], row_count), values.take(filled))
