"""Carries values of any type into DuckDB as VARIANTs.

They travel in Parquet's variant encoding, which has no unsigned integers or intervals. So each comes with a number
that tells the SQL below which of those types to restore.
"""

from __future__ import annotations

import itertools
import struct

import numpy as np
import pyarrow as pa

#: `place` names the value in errors. NULL `bytes` are a NULL value.
CARRIER = pa.struct({"bytes": pa.binary(), "restore": pa.int8(), "place": pa.string()})
CARRIER_SQL = "STRUCT(bytes BLOB, restore TINYINT, place VARCHAR)"

_RESTORED = {
    pa.uint8(): "UTINYINT",
    pa.uint16(): "USMALLINT",
    pa.uint32(): "UINTEGER",
    pa.uint64(): "UBIGINT",
    pa.duration("us"): "INTERVAL",
}
_RANKS = 7
#: By Arrow type: the encoding's number for a primitive, and its layout.
_PRIMITIVES = {
    pa.int8(): (3, "<i1"), pa.int16(): (4, "<i2"), pa.int32(): (5, "<i4"), pa.int64(): (6, "<i8"),
    pa.uint8(): (4, "<i2"), pa.uint16(): (5, "<i4"), pa.uint32(): (6, "<i8"), pa.uint64(): (6, "<i8"),
    pa.float32(): (14, "<f4"), pa.float64(): (7, "<f8"),
    pa.timestamp("us"): (13, "<i8"), pa.timestamp("ns"): (19, "<i8"),
}  # fmt: skip
_NULL, _TRUE, _FALSE, _DECIMAL, _BINARY, _STRING = (bytes([number << 2]) for number in (0, 1, 2, 10, 15, 16))
#: First bytes, for four-byte counts and offsets.
_ARRAY, _OBJECT, _METADATA = b"\x1f", b"\x7e", b"\xc1"

#: The first two fields of a carrier.
Variant = tuple[bytes | None, int]
#: Encoded values: a matrix with a row for each when they are equally long.
Encoded = np.ndarray | list[bytes]


def plain_sql(carrier: str) -> str:
    return f"variant_bytes_to_variant({carrier}.bytes)"


def exact_sql(carrier: str) -> str:
    """SQL for the VARIANT in a carrier, with its stored types."""
    types = [name + "[]" * rank for name in _RESTORED.values() for rank in range(_RANKS)]
    cases = " ".join(f"WHEN {number} THEN v::{type}::VARIANT" for number, type in enumerate(types, 1))
    return f"list_transform([{plain_sql(carrier)}], lambda v: CASE {carrier}.restore {cases} ELSE v END)[1]"


def with_carrier(value: str, sql: str) -> str:
    """Evaluates `value` once, as `c` in `sql`."""
    return f"list_transform([{value}], lambda c: {sql})[1]"


def map_sql(entries: str) -> str:
    """SQL for a MAP(VARCHAR, VARIANT), from a list of carriers whose `place` is the key."""
    return f"map_from_entries(list_transform({entries}, lambda c: struct_pack(k := c.place, v := {exact_sql('c')})))"


def encode(value: pa.Array | None) -> Variant:
    """`value` has one element, or is None for NULL."""
    if value is None or value.null_count:
        return None, 0
    names: dict[bytes, int] = {}
    body = bytes(_encode(value, names)[0])
    leaf, rank = value.type, 0
    while pa.types.is_list(leaf) or pa.types.is_fixed_size_list(leaf):
        leaf, rank = leaf.value_type, rank + 1
    restore = list(_RESTORED).index(leaf) * _RANKS + rank + 1 if leaf in _RESTORED and rank < _RANKS else 0
    return _METADATA + _counted(list(names)) + body, restore


def _encode(array: pa.Array, names: dict[bytes, int]) -> Encoded:
    encoded = _encode_ignoring_nulls(array, names)
    if not array.null_count:
        return encoded
    return [item if valid else _NULL for item, valid in zip(_items(encoded), array.is_valid().to_pylist(), strict=True)]


def _encode_ignoring_nulls(array: pa.Array, names: dict[bytes, int]) -> Encoded:
    type = array.type
    if type in _PRIMITIVES:
        numbers = array.to_numpy(zero_copy_only=False)
        if type == pa.uint64() and numbers.max(initial=0) >> np.uint64(63):
            return _rows(_DECIMAL + b"\0", np.stack([numbers, np.zeros_like(numbers)], axis=1).astype("<u8"))
        number, layout = _PRIMITIVES[type]
        return _rows(bytes([number << 2]), numbers.astype(layout)[:, None])
    if pa.types.is_fixed_size_list(type):
        items, size = _encode(array.values, names), type.list_size
        if isinstance(items, list):
            return [_ARRAY + _counted(items[start : start + size]) for start in range(0, len(items), size)]
        offsets = (np.arange(size + 1) * items.shape[1]).astype("<u4")
        head = _ARRAY + struct.pack("<I", size) + offsets.tobytes()
        return _rows(head, items.reshape(len(array), size * items.shape[1]))
    if pa.types.is_list(type):
        items = _items(_encode(array.values, names))
        return [_ARRAY + _counted(items[start:stop]) for start, stop in itertools.pairwise(array.offsets.to_pylist())]
    if pa.types.is_struct(type):
        keys = sorted(type.names, key=str.encode)
        numbers = [names.setdefault(key.encode(), len(names)) for key in keys]
        head = _OBJECT + struct.pack(f"<{len(keys) + 1}I", len(keys), *numbers)
        columns = [_items(_encode(array.field(key), names)) for key in keys]
        return [head + _counted(list(row))[4:] for row in zip(*columns, strict=True)]
    if pa.types.is_duration(type):
        return [_other(f"{count} microseconds") for count in array.view(pa.int64()).to_pylist()]
    if pa.types.is_interval(type):
        return [_other(f"{item and item.months} months") for item in array.to_pylist()]
    return list(map(_other, array.to_pylist()))


def _other(value: bool | str | bytes | None) -> bytes:
    if isinstance(value, str | bytes):
        head, data = (_STRING, value.encode()) if isinstance(value, str) else (_BINARY, value)
        return head + struct.pack("<I", len(data)) + data
    return _TRUE if value else _FALSE


def _rows(head: bytes, bodies: np.ndarray) -> np.ndarray:
    cells = bodies.view(np.uint8)
    rows = np.empty((len(cells), len(head) + cells.shape[1]), np.uint8)
    rows[:, : len(head)], rows[:, len(head) :] = np.frombuffer(head, np.uint8), cells
    return rows


def _items(encoded: Encoded) -> list[bytes]:
    return encoded if isinstance(encoded, list) else encoded.view(f"V{encoded.shape[1]}").reshape(-1).tolist()


def _counted(items: list[bytes]) -> bytes:
    """A count, the offset of each item and of the end, and the items."""
    offsets = itertools.accumulate(map(len, items), initial=0)
    return struct.pack(f"<{len(items) + 2}I", len(items), *offsets) + b"".join(items)
