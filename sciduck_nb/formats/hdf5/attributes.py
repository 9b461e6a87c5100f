"""Attributes, as typed columns and as VARIANTs."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from h5py import h5a, h5t

from sciduck_nb.errors import LimitError, ReadError, SourceError, SqlError, listed
from sciduck_nb.formats import Call
from sciduck_nb.formats.hdf5 import variants
from sciduck_nb.formats.hdf5.datatypes import Unsupported, as_h5py_reads, kind_of
from sciduck_nb.formats.hdf5.files import H5_ERRORS, Found, Handles, Hdf5File, encoded, shown
from sciduck_nb.formats.hdf5.fileset import FileSet, Named, PerFile, batch_of, fetched_ahead
from sciduck_nb.formats.hdf5.references import References, paths_in
from sciduck_nb.formats.hdf5.values import Kind, Reading, shaped
from sciduck_nb.tables import Piece, Shared, Table, Work

MOST_ATTRIBUTE_BYTES = 1 << 30


@dataclass
class Owner:
    """An object with attributes. It is opened only for what its header does not tell."""

    file: Hdf5File
    label: str
    open: Callable[[], Found]
    #: From `attribute_forms`.
    forms: dict[bytes, Hashable] | None = None

    @classmethod
    def of(cls, found: Found) -> Owner:
        return cls(found.file, found.label, lambda: found)

    @cached_property
    def id(self) -> Any:
        return self.open().id

    def has(self, name: bytes) -> bool:
        return h5a.exists(self.id, name) if self.forms is None else name in self.forms

    def names(self) -> list[bytes]:
        names = list(self.forms or ())
        try:
            if self.forms is None:
                h5a.iterate(self.id, names.append)
        except H5_ERRORS as error:
            raise ReadError(f"Cannot list the attributes of {self.label}: {error}") from error
        return sorted(names)


class AttributeReader:
    """Reads the attributes of objects in files that stay open as long as it is used."""

    def __init__(self, handles: Handles) -> None:
        self.handles = handles
        self._variants: dict[Any, variants.Variant] = {}
        self._known: dict[Hdf5File, References] = {}

    def _references(self, file: Hdf5File) -> References:
        if file not in self._known:
            root = self.handles.find(file, "/").id
            self._known[file] = References(root, paths_in(root))
        return self._known[file]

    def read(self, owner: Owner, name: bytes, text: Any = "strict") -> tuple[Kind, pa.Array | None]:
        """The attribute's kind, and its value as one element. That is None for a null dataspace."""
        label = f"attribute {shown(name)} of {owner.label}"
        try:
            attribute = h5a.open(owner.id, name)
            element = kind_of(attribute, label, as_lists=True)
            values = _values(attribute, element.dtype, element.memory, label)
            kind = shaped(element, attribute.shape or (), as_lists=True)
            reading = Reading(label, partial(self._references, owner.file), text)
            return kind, None if values is None else kind.to_arrow(values[None], reading)
        except H5_ERRORS as error:
            raise ReadError(f"Cannot read {label}: {error}") from error

    def variant(self, owner: Owner, name: bytes, text: str) -> variants.Variant:
        """Most attributes repeat a few values, such as units, and each of those is read once."""
        key = owner.forms and (owner.file, owner.forms[name], text)
        if not key or (variant := self._variants.get(key)) is None:
            variant = self._variants[key] = variants.encode(self.read(owner, name, text)[1])
        return variant

    def entries(self, owner: Owner) -> list[tuple[Any, ...]]:
        """Carriers of all an object's attributes, for `variants.map_sql`."""
        entries = []
        for name in owner.names():
            try:
                value = self.variant(owner, name, "either")
            except Unsupported:
                value = variants.encode(None)
            entries.append((*value, shown(name)))
        return entries


def attribute_value(holder: Any, name: str | bytes, default: Any = None) -> Any:
    """What h5py's `attrs.get` gives for a low-level object, but sooner, and without crashing on a damaged type."""
    if not h5a.exists(holder, name := encoded(name) if isinstance(name, str) else name):
        return default
    attribute = h5a.open(holder, name)
    dtype, memory = as_h5py_reads(attribute.get_type().encode())
    if (values := _values(attribute, dtype, memory, f"attribute {shown(name)}")) is None:
        return h5py.Empty(dtype)
    if h5t.check_vlen_dtype(dtype.base) in (str, bytes):
        values.flat = [item.decode("utf-8", "surrogateescape") for item in values.flat]
    return values[()]


def _values(attribute: Any, dtype: np.dtype, memory: Any, label: str) -> np.ndarray | None:
    if (shape := attribute.shape) is None:
        return None
    if math.prod(max(size, 1) for size in shape) * dtype.itemsize > MOST_ATTRIBUTE_BYTES:
        raise LimitError(f"The {label} has shape {shape}, which is over 1 GiB.")
    values = np.zeros(shape, dtype)
    if values.size:
        attribute.read(values, memory)
    return values


def h5_attributes(call: Call) -> Table:
    def table(files: Any, object: Any, *, swmr: Any = None, filename: Any = False) -> Table:
        if not isinstance(object, str):
            raise SqlError("h5_attributes needs the path of an object, and it may not be NULL.")
        return Attributes(FileSet(call, files, swmr, filename), object or "/")

    return call.apply(table)


Row = dict[str, tuple[Kind, pa.Array | None]]


def _row(path: str, named: Named) -> Row:
    with Handles() as handles:
        owner, reader = Owner.of(handles.follow(named.file, path)), AttributeReader(handles)
        if not (names := owner.names()):
            raise SourceError(f"{owner.label} has no attributes. In a SELECT list, h5_attributes gives {{}} for it.")
        return {shown(name): reader.read(owner, name) for name in names}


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
