"""The parts of an AnnData, in the same terms wherever it is kept."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sciduck_nb.errors import ReadError, SourceError
from sciduck_nb.formats import opening
from sciduck_nb.formats.xarray.fields import enum_cast
from sciduck_nb.scan.reading import read_positions
from sciduck_nb.tables import ChunkedArray, Codec, Piece, Region, Shared, arrow_type, to_arrow

#: A categorical with more categories than this is VARCHAR, since every query would have to spell them all out.
MOST_ENUM_VALUES = 100_000
#: The most categories, or keys of a mapping. They are read whole.
MOST_NAMES = 20_000_000


@dataclass(frozen=True)
class Values:
    """A column, a dense array or a sparse matrix."""

    array: ChunkedArray
    type: pa.DataType
    codec: Codec | None = None

    @classmethod
    def of(cls, array: ChunkedArray) -> Values:
        if array.dtype.kind in "OSUT":
            return cls(array, pa.string(), Text())
        return cls(array, arrow_type(array.dtype))

    @property
    def cast(self) -> str | None:
        return self.codec.cast if isinstance(self.codec, Categories) else None

    def as_labels(self) -> Values:
        """An index is text, whatever it was stored as."""
        return self if isinstance(self.codec, Text) else Values(self.array, pa.string(), AsText(self))

    def convert(self, values: np.ndarray) -> pa.Array:
        return self.codec.to_arrow(values) if self.codec else to_arrow(values, self.type, nan_is_null=True)

    def read_names(self) -> pa.Array:
        shape = self.array.shape
        if len(shape) > 1 or sum(shape) > MOST_NAMES:
            raise SourceError(
                f"{self.array.label} has shape {shape}, where a list of at most {MOST_NAMES:,} names belongs. "
                "Write it again from its source."
            )
        with opening(self.array.label):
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


def categorical(codes: ChunkedArray, categories: Values) -> Values:
    return Values(codes, categories.type, Categories(categories, codes.label))


class Categories(Codec):
    """They are read when first needed. A negative code is NULL."""

    def __init__(self, categories: Values, label: str) -> None:
        self.categories, self.label = categories, label

    @cached_property
    def labels(self) -> pa.Array:
        return self.categories.read_names()

    @cached_property
    def cast(self) -> str | None:
        if self.categories.type != pa.string() or len(self.labels) > MOST_ENUM_VALUES or self.labels.null_count:
            return None
        names = self.labels.to_pylist()
        # SQL text cannot hold a NUL.
        return enum_cast(names) if len(set(names)) == len(names) and "\0" not in "".join(names) else None

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        if values.size and values.max() >= len(self.labels):
            raise ReadError(
                f"{self.label} holds the code {values.max()}, but there are only {len(self.labels)} categories. "
                "Write the column again."
            )
        return self.labels.take(pa.array(values, mask=values < 0))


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
