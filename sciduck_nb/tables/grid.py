"""A table with one row per cell of an N-D grid."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from sciduck_nb.errors import ReadError
from sciduck_nb.tables.arrays import ChunkedArray, MemoryArray, PositionArray
from sciduck_nb.tables.arrow import to_arrow
from sciduck_nb.tables.table import Column, Table

#: Coordinates with more cells than this are never loaded whole; they are read by chunk, like variables.
LONGEST_COORDINATE = 20_000_000
LONGEST_POSITIONS = 4_000_000
TINY_CELLS = 30_000


class Codec:
    """Translates a column whose array does not hold its values directly, such as category codes. It must pickle."""

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        raise NotImplementedError

    def restore(self, column: pa.Array) -> Any:
        """A result's column as `to_xarray` should hold it."""
        return column.to_numpy(zero_copy_only=False)


class Lookup(Codec):
    """The array holds positions in `labels`. A negative one is NULL."""

    def __init__(self, labels: pa.Array) -> None:
        self.labels = labels

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        return self.labels.take(pa.array(values, mask=values < 0))


@dataclass(frozen=True, eq=False, kw_only=True)
class Field(Column):
    """A column of a grid. It repeats along the dimensions it lacks."""

    dims: tuple[str, ...]
    array: ChunkedArray
    #: Dimensions and coordinates label cells: they are loaded whole when used, and drive pruning and folding.
    role: Literal["dimension", "coordinate", "variable"] = "variable"
    nan_is_null: bool = True
    codec: Codec | None = None

    @classmethod
    def positions(cls, name: str, dim: str, size: int, **more: Any) -> Field:
        more.setdefault("role", "dimension")
        return cls(name=name, type=pa.int64(), dims=(dim,), array=PositionArray(size), **more)

    @classmethod
    def labels(cls, name: str, dim: str, values: pa.Array, **more: Any) -> Field:
        """A 1-D coordinate whose values are already in Arrow."""
        more.setdefault("role", "coordinate")
        array = MemoryArray(np.arange(len(values)), name)
        return cls(name=name, type=values.type, dims=(dim,), array=array, codec=Lookup(values), **more)

    @property
    def is_label(self) -> bool:
        longest = LONGEST_POSITIONS if isinstance(self.array, PositionArray) else LONGEST_COORDINATE
        return self.role != "variable" and math.prod(self.array.shape) <= longest

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        if values.dtype == "m8[ns]" and np.any(values.view(np.int64)[~np.isnat(values)] % 1000):
            raise ReadError(
                f"{self.array.label} holds parts of a microsecond, which an INTERVAL would drop. In xarray, round it "
                "with .dt.round('us') or count nanoseconds with .astype('int64'). By path, use decode_times := false."
            )
        return self.codec.to_arrow(values) if self.codec else to_arrow(values, self.type, self.nan_is_null)


class Grid(Table):
    columns: list[Field]  # type: ignore[assignment]
    #: False when some cells have no row, so that even a count needs the grid's own `partial_work`.
    complete = True

    def __init__(
        self,
        label: str,
        sizes: Mapping[str, int],
        fields: Sequence[Field],
        stamp: Callable[[], Hashable] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(label, fields, math.prod(sizes.values()), stamp)
        self.sizes = dict(sizes)
        self.dims = tuple(sizes)
        self.attrs = attrs or {}
        #: For some dimensions, the only positions that have rows, increasing.
        self.within: Mapping[str, range | np.ndarray] = {}

    @property
    def is_tiny(self) -> bool:
        """So small and so near that asking DuckDB about its coordinates costs more than scanning it."""
        return self.row_count <= TINY_CELLS and all(
            field.is_label or _is_one_read(field.array) for field in self.columns
        )


def _is_one_read(array: ChunkedArray) -> bool:
    is_one_chunk = array.edges is not None and all(len(edges) <= 2 for edges in array.edges)
    return isinstance(array, MemoryArray) or (is_one_chunk and not array.remote)
