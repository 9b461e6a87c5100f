"""Attributes, as typed columns and as VARIANTs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from h5py import h5a

from sciduck_nb.errors import LimitError, ReadError, SourceError, SqlError, listed
from sciduck_nb.formats import Call
from sciduck_nb.formats.hdf5 import variants
from sciduck_nb.formats.hdf5.datatypes import Unsupported, kind_of
from sciduck_nb.formats.hdf5.files import H5_ERRORS, Handles, Hdf5File, shown
from sciduck_nb.formats.hdf5.fileset import FileSet, Named, PerFile, batch_of, fetched_ahead
from sciduck_nb.formats.hdf5.references import References, paths_in
from sciduck_nb.formats.hdf5.values import Kind, Reading, Text, shaped
from sciduck_nb.tables import Piece, Shared, Table, Work

MOST_ATTRIBUTE_BYTES = 1 << 30


class AttributeReader:
    """Reads the attributes of objects in files that stay open as long as it is used."""

    def __init__(self, handles: Handles) -> None:
        self._handles = handles
        self._variants: dict[Any, variants.Variant] = {}
        self._known: dict[Hdf5File, References] = {}

    def _references(self, file: Hdf5File) -> References:
        if file not in self._known:
            root = self._handles.find(file, "/").id
            self._known[file] = References(root, paths_in(root))
        return self._known[file]

    def read(self, file: Hdf5File, owner: Any, name: bytes, place: str) -> tuple[Kind, pa.Array | None]:
        """The attribute's kind, and its value as one element. That is None for a null dataspace."""
        label = f"attribute {shown(name)} of {place}"
        return self._converted(file, *_stored(owner, name, label), label, "strict")

    def variant(self, file: Hdf5File, owner: Any, name: bytes, place: str, text: str) -> variants.Variant:
        label = f"attribute {shown(name)} of {place}"
        element, shape, values = _stored(owner, name, label)
        # Most attributes repeat a few small values, such as units.
        known = (
            values is not None and values.nbytes <= 256 and (not values.dtype.hasobject or isinstance(element, Text))
        )
        key = known and (element, shape, text, tuple(values.flat) if values.dtype.hasobject else values.tobytes())
        if not key or key not in self._variants:
            self._variants[key] = variants.encode(self._converted(file, element, shape, values, label, text)[1])
        return self._variants[key]

    def _converted(
        self, file: Hdf5File, element: Kind, shape: tuple[int, ...], values: Any, label: str, text: Any
    ) -> tuple[Kind, pa.Array | None]:
        kind, reading = shaped(element, shape, as_lists=True), Reading(label, partial(self._references, file), text)
        return kind, None if values is None else kind.to_arrow(values[None], reading)

    def entries(self, file: Hdf5File, owner: Any, place: str) -> list[tuple[Any, ...]]:
        """Carriers of all an object's attributes, for `variants.map_sql`."""
        entries = []
        for name in attribute_names(owner, place):
            try:
                value = self.variant(file, owner, name, place, "either")
            except Unsupported:
                value = variants.encode(None)
            entries.append((*value, shown(name)))
        return entries


def _stored(owner: Any, name: bytes, label: str) -> tuple[Kind, tuple[int, ...], Any]:
    """An attribute's kind of element, shape and values, which are None for a null dataspace."""
    try:
        attribute = h5a.open(owner, name)
        element, shape = kind_of(attribute, label, as_lists=True), attribute.shape
        if shape is None:
            return element, (), None
        if math.prod(max(size, 1) for size in shape) * element.dtype.itemsize > MOST_ATTRIBUTE_BYTES:
            raise LimitError(f"The {label} has shape {shape}, which is over 1 GiB.")
        values = np.zeros(shape, element.dtype)
        if values.size:
            attribute.read(values, element.memory)
    except H5_ERRORS as error:
        raise ReadError(f"Cannot read {label}: {error}") from error
    return element, shape, values


def attribute_names(owner: Any, place: str) -> list[bytes]:
    names: list[bytes] = []
    try:
        h5a.iterate(owner, names.append)
    except H5_ERRORS as error:
        raise ReadError(f"Cannot list the attributes of {place}: {error}") from error
    return sorted(names)


def h5_attributes(call: Call) -> Table:
    def table(files: Any, object: Any, *, swmr: Any = None, filename: Any = False) -> Table:
        if not isinstance(object, str):
            raise SqlError("h5_attributes needs the path of an object, and it may not be NULL.")
        return Attributes(FileSet(call, files, swmr, filename), object or "/")

    return call.apply(table)


Row = dict[str, tuple[Kind, pa.Array | None]]


def _row(path: str, named: Named) -> Row:
    with Handles() as handles:
        found, reader = handles.find(named.file, path), AttributeReader(handles)
        names = attribute_names(found.id, found.label)
        if not names:
            raise SourceError(f"{found.label} has no attributes. In a SELECT list, h5_attributes gives {{}} for it.")
        return {shown(name): reader.read(found.file, found.id, name, found.label) for name in names}


class Attributes(PerFile):
    """One row for each file."""

    def __init__(self, fileset: FileSet, path: str) -> None:
        self.path = path
        self.first, row = fileset.first_readable(lambda named: (named, _row(path, named)))
        self.rows = {self.first: row}
        super().__init__(fileset, [kind.column(name) for name, (kind, _) in row.items()], 1)

    def work(self, columns: Sequence[str]) -> Work:
        batches = [self._batch(named, columns) for named in fetched_ahead(self.files)]

        def task(shared: Shared) -> Piece:
            return Piece([pa.concat_batches(batches)] if batches else [])

        return Work([task], local_only=True)

    def _batch(self, named: Named, columns: Sequence[str]) -> pa.RecordBatch:
        if named not in self.rows:
            self.rows[named] = _row(self.path, named)
        row = self.rows[named]
        own, expected = (
            {f"{name} {kind.sql}" for name, (kind, _) in each.items()} for each in (row, self.rows[self.first])
        )
        if own != expected:
            raise SourceError(
                f"The attributes of {self.path} in {named.file} do not match those in {self.first.file}: "
                f"{listed(sorted(own - expected)) or 'nothing'} against {listed(sorted(expected - own)) or 'nothing'}. "
                "Use h5_attr() in h5_ls, or h5_attributes in a SELECT list, which allow differences."
            )
        values = {
            name: pa.nulls(1, kind.arrow) if value is None else value
            for name, (kind, value) in row.items()
            if name in columns
        }
        return batch_of(values, 1, self.name_column if self.name_column in columns else None, named)
