"""A stored array as a column: missing values, packing, text and times."""

from __future__ import annotations

import base64
import binascii
import codecs
import math
import struct
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.cf import times
from sciduck_nb.formats.cf.arrays import Derived
from sciduck_nb.tables import ChunkedArray, Codec, Field, Region, Shared, arrow_type

Attrs = Mapping[str, Any]
Role = Literal["dimension", "coordinate", "variable"]
#: Attributes that say how values are stored, and so are untrue of the decoded ones.
_ENCODING = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "_Encoding", "_ARRAY_DIMENSIONS"}
_STORED_RANGES = {"valid_range", "valid_min", "valid_max"}
_KERNEL_CELLS = 1 << 14


def decode(
    stored: ChunkedArray,
    attrs: Attrs,
    *,
    name: str,
    dims: tuple[str, ...],
    role: Role = "variable",
    fill_value: Any = None,
    decode_times: bool = True,
    nan_is_null: bool = True,
    content: pa.DataType | None = None,
) -> Field:
    """A stored array as a column.

    `fill_value` is a missing value that the container declares; a `_FillValue` attribute overrides it. `content` is
    what an array of objects holds, if that is not text.
    """
    kept = {key: value for key, value in attrs.items() if key not in _ENCODING and not key.startswith("_nczarr")}
    type = content or arrow_type(stored.dtype)
    field = Field(name=name, dims=dims, role=role, nan_is_null=nan_is_null, attrs=kept, type=type, array=stored)
    missing = [attrs[key] for key in ("_FillValue", "missing_value") if isinstance(attrs.get(key), str)]
    if stored.dtype.kind == "S" or (type == pa.string() and (stored.dtype.kind == "O" or missing)):
        return replace(field, type=pa.string(), codec=Text(_encoding(attrs), missing))
    if stored.dtype.kind in "iu" and str(attrs.get("dtype")) == "bool":
        return replace(field, type=pa.bool_(), array=Booleans(stored), attrs=_without(kept, {"dtype"}))
    if stored.dtype.kind in "fiu":
        numbers = Numbers(stored, attrs, fill_value, nan_is_null)
        if numbers.changes_values:
            kept = _without(kept, _STORED_RANGES) if numbers.packed else kept
            field = replace(field, type=arrow_type(numbers.dtype), array=numbers, attrs=kept)
        if decode_times and (timed := times.decoded(field, attrs)):
            field = replace(timed, attrs=_without(kept, {"units", "calendar", "dtype", *_STORED_RANGES}))
    return times.at_needed_precision(field)


def _without(attrs: Attrs, keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in attrs.items() if key not in keys}


def _encoding(attrs: Attrs) -> str:
    try:
        name = codecs.lookup(str(attrs.get("_Encoding", "utf-8"))).name
        b" ".decode(name, "backslashreplace")  # Refuses codecs that are not for text, such as zlib.
    except (LookupError, ValueError):
        return "utf-8"
    return name


class Text(Codec):
    """Bytes or objects as text. Bytes that the encoding lacks show as escapes."""

    def __init__(self, encoding: str = "utf-8", missing: Sequence[str] = ()) -> None:
        self.encoding, self.missing = encoding, missing

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        if values.dtype.kind == "S" and self.encoding != "utf-8":
            values = np.strings.decode(values, self.encoding, "backslashreplace").astype(object)
        try:
            converted = pa.array(values, pa.binary() if values.dtype.kind == "S" else pa.string()).cast(pa.string())
        except pa.ArrowException:
            converted = pa.array(map(_text, values.tolist()), pa.string())
        if self.missing:
            converted = pc.if_else(pc.is_in(converted, pa.array(self.missing)), None, converted)
        return converted.combine_chunks() if isinstance(converted, pa.ChunkedArray) else converted


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)


class Booleans(Derived):
    def __init__(self, stored: ChunkedArray) -> None:
        super().__init__(stored, bool)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return np.asarray(self.stored.read(region, shared) != 0)


class Numbers(Derived):
    """Masked and unpacked. Missing floats are NaN where that means NULL; otherwise the array is a masked one."""

    def __init__(self, stored: ChunkedArray, attrs: Attrs, fill_value: Any, nan_is_null: bool) -> None:
        kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower(), stored.dtype.kind)
        self.view = np.dtype(f"{kind}{stored.dtype.itemsize}") if stored.dtype.kind in "iu" else stored.dtype
        self.packed = any(attrs.get(key) is not None for key in ("scale_factor", "add_offset"))
        super().__init__(stored, np.float64 if self.packed else self.view)
        self.spans_chunks = stored.spans_chunks
        self.scale = _coefficient(attrs, "scale_factor", 1.0, stored.label)
        # Adding -0.0 changes no value, not even -0.0.
        self.offset = _coefficient(attrs, "add_offset", -0.0, stored.label)
        declared = fill_value if attrs.get("_FillValue") is None else attrs["_FillValue"]
        numbers = [*_numbers(declared), *_numbers(attrs.get("missing_value"))]
        self.sentinels = _representable(numbers, stored.dtype, self.view)
        self.marks_with_nan = nan_is_null and self.dtype.kind == "f"
        self.masks_nan = not nan_is_null and self.view.kind == "f" and any(number != number for number in numbers)
        self.fits_kernel = self.marks_with_nan and len(self.sentinels) <= 2 and self.view != np.float16
        self.changes_values = self.packed or self.view != stored.dtype or self.masks_nan or len(self.sentinels) > 0

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        stored = self.stored.read(region, shared).view(self.view)
        # Importing numba takes longer than a small query, so it is used only once a fold has loaded it.
        if stored.size >= _KERNEL_CELLS and self.fits_kernel and "numba" in sys.modules:
            from sciduck_nb.formats.cf.kernels import unpack

            values = np.empty(stored.shape, self.dtype)
            unpack(stored.ravel(), self.sentinels, self.scale, self.offset, values.reshape(-1))
            return values
        missing = np.isnan(stored) if self.masks_nan else None
        for sentinel in self.sentinels:
            missing = stored == sentinel if missing is None else missing | (stored == sentinel)
        values = stored
        if self.packed:
            values = stored.astype(np.float64)
            values *= self.scale
            values += self.offset
        if missing is None or not missing.any():
            return values
        if self.marks_with_nan:
            values = values if self.packed else values.copy()
            np.copyto(values, np.nan, where=missing)
            return values
        return np.ma.MaskedArray(values, missing)


def _coefficient(attrs: Attrs, key: str, default: float, label: str) -> float:
    if attrs.get(key) is None:
        return default
    numbers = _numbers(attrs[key])
    if len(numbers) != 1:
        raise SourceError(f"Cannot unpack {label}: its {key} is {attrs[key]!r}, not a number. Correct that attribute.")
    return float(numbers[0])


def _numbers(value: Any) -> list[int | float]:
    """The numbers in an attribute. Zarr v3 writers give a float as the base64 of a little-endian double."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [number for item in value for number in _numbers(item)]
    if isinstance(value, str | bytes):
        for parse in (int, float, lambda text: struct.unpack("<d", base64.b64decode(text, validate=True))[0]):
            try:
                return [parse(value)]
            except (ValueError, struct.error, binascii.Error):
                continue
    return [value] if isinstance(value, int | float) else []


def _representable(numbers: Sequence[int | float], stored: np.dtype, view: np.dtype) -> np.ndarray:
    """The sentinels that a cell can equal. An unsigned array's may be written with either sign."""
    if all(number != number for number in numbers):
        return np.empty(0, view)
    if stored.kind == "f":
        largest = float(np.finfo(stored).max) * (1 + 2**-24)
        return np.unique(np.array([n for n in numbers if abs(n) < largest or abs(n) == math.inf], stored))
    whole = [int(number) for number in numbers if number == number and abs(number) < 2**64 and number == int(number)]
    fitting = [
        np.array([n for n in whole if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max], dtype).view(view)
        for dtype in (stored, view)
    ]
    return np.unique(np.concatenate(fitting))
