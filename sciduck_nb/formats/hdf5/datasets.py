"""A dataset with its SQL meaning."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.errors import Error, LimitError, ReadError, SourceError
from sciduck_nb.formats.hdf5.arrays import array_of
from sciduck_nb.formats.hdf5.datatypes import kind_of
from sciduck_nb.formats.hdf5.files import H5_ERRORS, Found, HandlePool, Handles, Hdf5File
from sciduck_nb.formats.hdf5.references import References, paths_in
from sciduck_nb.formats.hdf5.values import Kind, Reading, shaped
from sciduck_nb.tables import ChunkedArray, Path, Shared

MOST_VALUES = 1 << 30


@dataclass(frozen=True, eq=False)
class Dataset:
    """It pickles, and holds nothing open."""

    file: Hdf5File
    path: bytes
    #: None for a null dataspace.
    shape: tuple[int, ...] | None
    element: Kind
    array: ChunkedArray

    @classmethod
    def describe(cls, handles: Handles, found: Found) -> Dataset:
        try:
            element = kind_of(found.id, found.label)
            array = array_of(handles, found, memory=(element.dtype, element.memory))
            return cls(found.file, found.path, found.id.shape, element, array)
        except H5_ERRORS as error:
            raise SourceError(f"Cannot open {found.label}: {error}") from error

    @property
    def label(self) -> str:
        return self.array.label

    @property
    def row(self) -> Kind:
        return shaped(self.element, (self.shape or ())[1:], as_lists=False)

    def rows(self, start: int, stop: int, shared: Shared, fields: set[Path] | None = None) -> pa.Array:
        """A scalar repeats on every row."""
        if self.shape is None:
            return pa.nulls(stop - start, self.element.arrow)
        if not self.shape:
            value = self.convert(self.element, self.values(shared)[None], shared, fields=fields)
            return value.take(np.zeros(stop - start, np.int32))
        return self.convert(self.row, self.values(shared, slice(start, stop)), shared, fields=fields)

    def whole(self, shared: Shared) -> pa.Array | None:
        """The dataset as one element, to become a VARIANT."""
        if self.shape is None:
            return None
        kind = shaped(self.element, self.shape, as_lists=True)
        return self.convert(kind, self.values(shared)[None], shared, text="either")

    def values(self, shared: Shared, *leading: slice) -> np.ndarray:
        region = (*leading, *(slice(0, size) for size in self.array.shape[len(leading) :]))
        if math.prod(max(part.stop - part.start, 1) for part in region) > MOST_VALUES:
            raise LimitError(
                f"{self.label} has shape {self.shape}: over {MOST_VALUES:,} values would be read at once. "
                "Use h5_grid(file, path), which gives a row for each element."
            )
        try:
            return self.array.read(region, shared)
        except Error:
            raise
        except Exception as error:
            rows = f"rows {leading[0].start}:{leading[0].stop} of " if leading else ""
            raise ReadError(f"Cannot read {rows}{self.label}: {type(error).__name__}: {error}") from error

    def convert(self, kind: Kind, values: np.ndarray, shared: Shared, **how: Any) -> pa.Array:
        with ExitStack() as stack:

            def references() -> References:
                dataset = stack.enter_context(HandlePool.of(shared).dataset(self.file, self.path))
                return References(dataset, shared.cached((References, self.file), partial(paths_in, dataset)))

            try:
                return kind.to_arrow(values, Reading(self.label, references, **how))
            except H5_ERRORS as error:
                raise ReadError(f"Cannot read {self.label}: {error}") from error
