"""The parts of an AnnData, in the same terms wherever it is kept."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sciduck_nb.errors import ReadError, SourceError
from sciduck_nb.formats.xarray.fields import enum_cast
from sciduck_nb.scan.reading import read_positions
from sciduck_nb.tables import ChunkedArray, Codec, Lookup, Piece, Region, Shared, arrow_type, to_arrow

#: A categorical with more categories than this is VARCHAR, since every query would have to spell them all out.
MOST_ENUM_VALUES = 100_000


@dataclass(frozen=True)
class Values:
    """A column, a dense array or a sparse matrix."""

    array: ChunkedArray
    type: pa.DataType
    codec: Codec | None = None
    cast: str | None = None

    @classmethod
    def of(cls, array: ChunkedArray) -> Values:
        if array.dtype.kind in "OSUT":
            return cls(array, pa.string(), Text())
        return cls(array, arrow_type(array.dtype))

    def as_labels(self) -> Values:
        """An index is text, whatever it was stored as."""
        if self.type == pa.string():
            return Values(self.array, self.type, self.codec)
        return Values(self.array, pa.string(), AsText(self))

    def convert(self, values: np.ndarray) -> pa.Array:
        return self.codec.to_arrow(values) if self.codec else to_arrow(values, self.type, nan_is_null=True)

    def read(self) -> pa.Array:
        return self.convert(read_whole(self.array).reshape(-1))


@dataclass(frozen=True)
class Frame:
    """A data frame, whose columns are opened only when asked for."""

    length: int
    #: None for an array of records, whose rows have no labels.
    index: Callable[[], Values] | None
    columns: Mapping[str, Callable[[], Values]]
    index_name: str = "_index"
    #: The longest chunk of any column, where they are stored in chunks.
    chunk_length: Callable[[], int] | None = None


@dataclass(frozen=True)
class Folder:
    names: Callable[[], Iterable[str]]
    #: None for a name that is absent, or that holds nothing a table could show.
    get: Callable[[str], Element | None]

    def find(self, path: str) -> Element | None:
        first, _, rest = path.partition("/")
        found = self.get(first)
        if not rest:
            return found
        return found.find(rest) if isinstance(found, Folder) else None


@dataclass(frozen=True)
class Broken:
    """An element that cannot be read. Only a query that uses it fails."""

    reason: str


Element = Values | Frame | Folder | Broken


def read_whole(array: ChunkedArray) -> np.ndarray:
    with Shared() as shared:
        return read_positions(array, [range(size) for size in array.shape], shared, Piece())


def categorical(codes: ChunkedArray, categories: pa.Array) -> Values:
    is_enum = categories.type == pa.string() and len(categories) <= MOST_ENUM_VALUES and not categories.null_count
    names = categories.to_pylist() if is_enum else []
    cast = enum_cast(names) if len(set(names)) == len(names) else None
    return Values(codes, categories.type, Categories(categories, codes.label), cast)


class Categories(Lookup):
    def __init__(self, labels: pa.Array, label: str) -> None:
        super().__init__(labels)
        self.label = label

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        if values.max(initial=0) >= max(len(self.labels), 1) or (not len(self.labels) and (values >= 0).any()):
            raise ReadError(
                f"{self.label} holds the code {values.max()}, but there are only {len(self.labels)} categories. "
                "Write the column again."
            )
        return super().to_arrow(values)


class Text(Codec):
    """Strings, UTF-8 bytes, or failing that, whatever the objects print as."""

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        # Arrow would keep the padding of fixed-width bytes.
        values = values.astype(object) if values.dtype.kind == "S" else values
        try:
            return to_arrow(values, pa.string(), nan_is_null=True)
        except pa.ArrowException:
            missing = np.ma.getmaskarray(values) | pd.isna(np.ma.getdata(values))
            texts = map(_text, np.ma.getdata(values))
            return pa.array(list(texts), pa.string(), mask=missing)


def _text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


class AsText(Codec):
    def __init__(self, values: Values) -> None:
        self.values = values

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        return self.values.convert(values).cast(pa.string())


class Unreadable(ChunkedArray):
    """Stands for a broken element, so that the other columns of its table still work."""

    edges = None
    dtype = np.dtype("float64")

    def __init__(self, shape: tuple[int, ...], reason: str) -> None:
        self.shape, self.label = shape, reason

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        raise SourceError(self.label)
