"""Data types and fill values, as Zarr v2 and v3 spell them."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.tables import arrow_type

_NUMBERS = {
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
}  # fmt: skip
_SIZED = {"fixed_length_utf32": ("U", 4), "null_terminated_bytes": ("S", 1), "raw_bytes": ("V", 1)}
_TIMES = {"numpy.datetime64": "M8", "numpy.timedelta64": "m8"}
_SIZED_NAMES = {kind: name for name, (kind, _) in _SIZED.items()}
_TIME_NAMES = {code[0]: name for name, code in _TIMES.items()}


@dataclass(frozen=True)
class DataType:
    #: In the byte order of a v2 array; little-endian for v3, where a codec gives the order.
    dtype: np.dtype
    #: For objects, the type of what they hold.
    content: pa.DataType | None = None

    @property
    def arrow(self) -> pa.DataType:
        return self.content or arrow_type(self.dtype)

    def __str__(self) -> str:
        """The v3 name and the v2 name."""
        dtype = self.dtype
        if self.content is not None:
            name = {pa.string(): "string", pa.binary(): "bytes"}.get(self.content, "object")
        elif dtype.names:
            name = "struct"
        else:
            name = _SIZED_NAMES.get(dtype.kind) or _TIME_NAMES.get(dtype.kind) or dtype.name
        return f"{name} / {dtype.newbyteorder('<').str}"


def name_and_configuration(entry: Any) -> tuple[str, dict[str, Any]]:
    """Any v3 extension point: a bare name, or a name with its settings."""
    return (entry, {}) if isinstance(entry, str) else (entry["name"], entry.get("configuration") or {})


def parse_v3(entry: Any) -> DataType:
    name, settings = name_and_configuration(entry)
    if name == "string":
        return DataType(np.dtype(object), pa.string())
    if name in ("bytes", "variable_length_bytes"):
        return DataType(np.dtype(object), pa.binary())
    if name in _NUMBERS:
        return DataType(np.dtype(name).newbyteorder("<"))
    if name in _SIZED:
        kind, width = _SIZED[name]
        return _fixed(f"<{kind}{settings['length_bytes'] // width}")
    if name in _TIMES:
        unit = "" if settings["unit"] == "generic" else f"[{settings.get('scale_factor', 1)}{settings['unit']}]"
        return _fixed(f"<{_TIMES[name]}{unit}")
    if name in ("struct", "structured"):
        pairs = [(f["name"], f["data_type"]) if isinstance(f, dict) else f for f in settings["fields"]]
        return _fixed([(field, parse_v3(type).dtype) for field, type in pairs])
    if name[:1] == "r" and name[1:].isdigit():
        return _fixed(f"V{int(name[1:]) // 8}")
    raise ValueError(f"its data type {name!r} is not supported")


def parse_v2(entry: Any, codecs: list[dict[str, Any]]) -> DataType:
    """The first of an object array's codecs tells what the objects are."""
    if entry not in ("|O", "O", "|O8"):
        return _fixed(_numpy_description(entry))
    first = codecs[0] if codecs else {"id": None}
    if first["id"] == "vlen-array":
        return DataType(np.dtype(object), pa.list_(_fixed(first["dtype"]).arrow))
    return DataType(np.dtype(object), pa.binary() if first["id"] == "vlen-bytes" else pa.string())


def _numpy_description(entry: Any) -> Any:
    if isinstance(entry, str):
        return entry
    return [(name, _numpy_description(type), *map(tuple, shape)) for name, type, *shape in entry]


def _fixed(description: Any) -> DataType:
    try:
        dtype = np.dtype(description)
    except TypeError:
        raise ValueError(f"its data type {description!r} is not supported") from None
    if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
        raise ValueError(f"its data type {description!r} is not supported")
    return DataType(dtype)


def parse_fill(value: Any, type: DataType) -> np.ndarray:
    """The value of an unwritten cell, as a 0-d array in native byte order."""
    dtype = type.dtype
    fill = np.zeros((), dtype.newbyteorder("="))
    if type.content == pa.string():
        fill[()] = value if isinstance(value, str) else ""
    elif type.content == pa.binary():
        fill[()] = _bytes(value) if isinstance(value, str | list) else b""
    elif type.content is not None:
        fill[()] = None
    elif value is None:
        # No fill value was declared, and zarr-python reads zeros.
        fill[()] = "NaT" if dtype.kind in "Mm" else fill
    elif isinstance(value, dict):
        for name in dtype.names or ():
            fill[name] = parse_fill(value.get(name), DataType(dtype[name]))
    elif dtype.kind in "SV":
        stored = _bytes(value) if value else b""
        fill[()] = np.frombuffer(stored[: dtype.itemsize].ljust(dtype.itemsize, b"\0"), dtype)[0]
    elif dtype.kind == "U":
        fill[()] = value or ""
    elif dtype.kind == "c":
        parts = value if isinstance(value, list) else [value, 0]
        fill[()] = complex(*(_float(part, fill.real.dtype) for part in parts))
    elif dtype.kind == "f":
        with np.errstate(over="ignore"):
            fill[()] = _float(value, dtype)
    elif dtype.kind in "Mm":
        fill.view(np.int64)[()] = np.iinfo(np.int64).min if value == "NaT" else int(value)
    else:
        fill[()] = int(value)
    return fill


def _bytes(value: str | list[int]) -> bytes:
    return base64.b64decode(value) if isinstance(value, str) else bytes(list(value))


def _float(value: Any, dtype: np.dtype) -> float:
    if isinstance(value, str) and value.startswith("0x"):
        return float(np.frombuffer(bytes.fromhex(value[2:]), dtype.newbyteorder(">"))[0])
    return float(value)
