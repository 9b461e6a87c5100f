"""Decides how each HDF5 datatype is read. Wherever NumPy can view the stored bytes, HDF5 converts nothing."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5i, h5t

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.hdf5 import values
from sciduck_nb.formats.hdf5.files import shown
from sciduck_nb.formats.hdf5.values import Kind

DEEPEST_TYPE = 32
_NAMES = {h5t.STRING: "string", h5t.COMPOUND: "compound", h5t.ENUM: "enum", h5t.ARRAY: "array"}


class Unsupported(SourceError):
    """A datatype that has no SQL form."""


def kind_of(holder: Any, label: str, as_lists: bool = False) -> Kind:
    """The kind of one element of an open dataset or attribute."""
    try:
        encoded = holder.get_type().encode()
        kind, depends = _parse(encoded, as_lists, False)
        if depends and h5a.exists(h5i.get_file_id(holder), b"PYTABLES_FORMAT_VERSION"):
            kind, _ = _parse(encoded, as_lists, True)
    except (TypeError, ValueError) as error:
        raise Unsupported(f"{label} has an unsupported type: {error}.") from None
    return kind


@functools.lru_cache(maxsize=256)
def as_h5py_reads(encoded: bytes) -> tuple[np.dtype, Any]:
    """A dtype and its HDF5 type. They are shared, since closing a file takes time for each id that h5py holds."""
    _parse(encoded, False, False)  # Refuses what would crash the library.
    dtype = _dtype_of(h5t.decode(encoded))
    return dtype, h5t.py_create(dtype, logical=not dtype.hasobject)


@functools.lru_cache(maxsize=1024)
def dtype_text(message: bytes) -> str:
    """What listings call a type, given the first eight bytes of its description in the file format."""
    family, flags, bits = message[0] & 15, message[1], 8 * int.from_bytes(message[4:8], "little")
    if family == h5t.INTEGER:
        return f"int{bits}" if flags & 8 else f"uint{bits}"
    if family == h5t.FLOAT:
        return f"float{bits}"
    return "string" if family == h5t.VLEN and flags & 15 == 1 else _NAMES.get(family, "unknown")


def description(type: Any) -> bytes:
    return type.encode()[2:10]


@functools.lru_cache(maxsize=1024)
def _parse(encoded: bytes, as_lists: bool, pytables: bool) -> tuple[Kind, bool]:
    """The kind, and whether PyTables would mean something else by it."""
    parser = _Parser(as_lists, pytables)
    return parser.kind(h5t.decode(encoded), 0), parser.depends_on_writer


@dataclass
class _Parser:
    as_lists: bool
    pytables: bool
    depends_on_writer: bool = False
    #: How many region references have been met.
    regions: int = 0

    def kind(self, type: Any, depth: int) -> Kind:
        if depth > DEEPEST_TYPE:
            raise TypeError(f"it nests more than {DEEPEST_TYPE} deep")
        family, size = type.get_class(), type.get_size()
        if family in (h5t.INTEGER, h5t.FLOAT):
            return _number(type)
        if family == h5t.STRING:
            if type.is_variable_str():
                return values.Text(*_objects(type.dtype), h5t.STR_NULLTERM)
            return values.Text(np.dtype(f"S{size}"), type, type.get_strpad())
        if family == h5t.ENUM:
            return _enum(type)
        if family == h5t.COMPOUND:
            return self._compound(type, depth)
        if family == h5t.ARRAY:
            item, shape = self.kind(type.get_super(), depth + 1), type.get_array_dims()
            return values.Shaped(item, shape, self.as_lists, h5t.array_create(item.memory, shape))
        if family == h5t.VLEN:
            if description(type)[1] & 15:
                raise TypeError("it is damaged, being of variable length but neither a sequence nor a string")
            inner = type.get_super()
            regions = self.regions
            item = self.kind(inner, depth + 1)
            if self.regions > regions:
                raise TypeError("it is a sequence of region references, on which h5py crashes, or else damaged")
            return values.Sequence(*_objects(_dtype_of(type)), item, _dtype_of(inner))
        if family in (h5t.BITFIELD, h5t.TIME):
            self.depends_on_writer = True
            order = ">" if description(type)[1] & 1 else "<"
            if family == h5t.TIME:
                return values.UnixTime(np.dtype(f"{order}i{size}"), type, self.pytables and size == 8)
            boolean = self.pytables and size == 1
            return (values.Boolean if boolean else values.Number)(np.dtype(f"{order}u{size}"), type)
        if family == h5t.OPAQUE:
            if type.get_tag().startswith((b"NUMPY:<M8", b"NUMPY:>M8", b"NUMPY:<m8", b"NUMPY:>m8")) and size == 8:
                return values.NumpyTime(type.dtype, type)
            return values.Opaque(np.dtype(f"V{size}"), type)
        if family == h5t.REFERENCE:
            kind = values.RegionReference if description(type)[1] else values.ObjectReference
            self.regions += kind is values.RegionReference
            return kind(*_objects(_dtype_of(type)))
        return _complex(type)

    def _compound(self, type: Any, depth: int) -> Kind:
        numbers = range(type.get_nmembers())
        stored = [type.get_member_type(number) for number in numbers]
        kinds = [self.kind(member, depth + 1) for member in stored]
        names = [type.get_member_name(number) for number in numbers]
        if all(kind.memory.equal(member) for kind, member in zip(kinds, stored, strict=True)):
            offsets, size, memory = [type.get_member_offset(number) for number in numbers], type.get_size(), type
        else:
            *offsets, size = np.cumsum([0, *(kind.dtype.itemsize for kind in kinds)]).tolist()
            memory = h5t.create(h5t.COMPOUND, size)
            for name, offset, kind in zip(names, offsets, kinds, strict=True):
                memory.insert(name, offset, kind.memory)
        layout = {"names": list(map(shown, names)), "formats": [kind.dtype for kind in kinds]}
        dtype = np.dtype({**layout, "offsets": offsets, "itemsize": size})  # type: ignore[call-overload]
        return values.Compound(dtype, memory, dict(zip(map(shown, names), kinds, strict=True)))


def _dtype_of(type: Any) -> np.dtype:
    """h5py does not recognise a reference inside a sequence, once the type has been encoded and decoded."""
    if type.get_class() == h5t.VLEN:
        return h5py.vlen_dtype(_dtype_of(type.get_super()))
    if type.get_class() != h5t.REFERENCE:
        return type.dtype
    if (number := description(type)[1]) > 1:
        raise TypeError("h5py cannot read the references that HDF5 1.12 introduced")
    return h5py.regionref_dtype if number else h5py.ref_dtype


def _objects(dtype: np.dtype) -> tuple[np.dtype, Any]:
    return np.dtype(object), h5t.py_create(dtype)


def _number(type: Any) -> values.Number:
    size, order = type.get_size(), ">" if type.get_order() == h5t.ORDER_BE else "<"
    if type.get_class() == h5t.FLOAT:
        letter, width = "f", size if size in (2, 4) else 8
    else:
        letter, width = "i" if type.get_sign() else "u", next((n for n in (1, 2, 4) if n >= size), 8)
        if type.get_precision() > 64:
            raise TypeError(f"its integers have {type.get_precision()} bits")
    dtype = np.dtype(f"{order}{letter}{width}")
    if type.equal(h5t.py_create(dtype)) or (size == 1 and letter != "f" and type.get_precision() == 8):
        return values.Number(dtype, type)
    converted = np.dtype("f4" if letter == "f" and size < 4 else f"{letter}{width}")
    return values.Number(converted, h5t.py_create(converted))


def _enum(type: Any) -> Kind:
    base = _number(type.get_super())
    if base.dtype.itemsize != type.get_size():
        raise TypeError(f"it is an enum of {type.get_size()} bytes")
    labels = {type.get_member_value(n): shown(type.get_member_name(n)) for n in range(type.get_nmembers())}
    if labels == {0: "FALSE", 1: "TRUE"}:
        return values.Boolean(base.dtype, type)
    return values.Enum(base.dtype, type, labels) if labels else values.Number(base.dtype, type)


def _complex(type: Any) -> Kind:
    """HDF5 2.0's own class of complex numbers."""
    part = _number(type.get_super())
    memory = type if part.memory.equal(type.get_super()) else h5t.NATIVE_DOUBLE_COMPLEX.copy()
    if memory is not type:
        part = _number(h5t.NATIVE_DOUBLE.copy())
    return values.Compound(np.dtype([("r", part.dtype), ("i", part.dtype)]), memory, {"r": part, "i": part})
