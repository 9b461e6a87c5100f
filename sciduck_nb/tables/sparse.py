"""A 2-D grid whose variables may be sparse matrices. A cell that is not stored holds zero."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sciduck_nb.tables.arrays import ChunkedArray, Region, regular_edges
from sciduck_nb.tables.grid import Field, Grid
from sciduck_nb.tables.records import Piece
from sciduck_nb.tables.shared import Shared

#: Increasing positions along one axis.
Lines = range | np.ndarray


class Slab(NamedTuple):
    """The entries of some lines, in CSR form. No cell comes twice, but a line's entries may be in any order."""

    indptr: np.ndarray
    #: Counted among the positions that were asked for.
    indices: np.ndarray
    data: np.ndarray

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)

    def line_of_entry(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))


class SparseMatrix(ChunkedArray):
    """Stored a line at a time: by row (CSR) or by column (CSC)."""

    #: The axis that numbers the lines: 0 for CSR, 1 for CSC.
    major: int
    reads_part = True

    @cached_property
    def edges(self) -> tuple[np.ndarray, ...]:  # type: ignore[override]
        """One chunk. Each scan cuts it by the lengths of the lines that it selects."""
        return regular_edges(self.shape, self.shape)

    @abstractmethod
    def lengths(self, lines: Lines) -> np.ndarray:
        """About how many entries each of these lines stores."""

    @abstractmethod
    def slab(self, lines: Lines, across: Lines, shared: Shared, tally: Piece) -> Slab:
        """The entries of these lines that lie at these positions of the other axis."""

    def entry_count(self) -> int:
        """About how many entries it stores, known without reading any."""
        return self.shape[0] * self.shape[1] // 10

    def stored_bytes(self) -> int:
        return self.entry_count() * (self.dtype.itemsize + 4)

    def chunk_counts(self, lines: Lines, across: Lines) -> tuple[int, int]:
        """How many stored chunks these entries need, and how many there are."""
        return 0, 0

    def dense(self, wanted: Sequence[Lines], shared: Shared, tally: Piece) -> np.ndarray:
        lines, across = wanted[self.major], wanted[1 - self.major]
        values = np.zeros((len(lines), len(across)), self.dtype)
        if values.size:
            slab = self.slab(lines, across, shared, tally)
            values[slab.line_of_entry(), slab.indices] = slab.data
        return values.T if self.major else values

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return self.dense([range(part.start, part.stop) for part in region], shared, Piece())


def is_sparse(field: Field) -> bool:
    return isinstance(field.array, SparseMatrix)


class SparseGrid(Grid):
    """With `stored_only`, and no dense variable, its rows are the cells that some matrix stores."""

    #: Set by the planner: a query has no use for a cell that none of these matrices stores.
    wanted_in: tuple[Field, ...] = ()

    def __init__(
        self,
        label: str,
        sizes: Mapping[str, int],
        fields: Sequence[Field],
        stamp: Callable[[], Hashable] | None = None,
        stored_only: bool = False,
    ) -> None:
        super().__init__(label, sizes, fields, stamp)
        variables = [field for field in fields if field.role == "variable" and not field.hidden]
        matrices = [field.array for field in variables if isinstance(field.array, SparseMatrix)]
        self.complete = not stored_only or len(matrices) < len(variables)
        if not self.complete:
            self.wanted_in = tuple(variables)
            self.row_count = max(matrix.entry_count() for matrix in matrices)

    @property
    def is_tiny(self) -> bool:
        """A matrix that repeats positions has more entries than the table has rows."""
        matrices = (field.array for field in self.columns if field.role == "variable")
        counts = (matrix.entry_count() for matrix in matrices if isinstance(matrix, SparseMatrix))
        return super().is_tiny and max(counts) <= self.row_count
