"""The kinds of value that HDF5 stores, each with its SQL type and its way into Arrow."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from h5py import h5t

from sciduck_nb.errors import ReadError
from sciduck_nb.quoting import quote, quote_text
from sciduck_nb.tables import Column, Path, arrow_type, distinct_names, fold_case, to_arrow

#: A row at least this wide as DuckDB values has LISTs in place of ARRAYs.
WIDE_ROW_BYTES = 65_536
_NUMBER_NAMES = {
    "i1": "TINYINT", "i2": "SMALLINT", "i4": "INTEGER", "i8": "BIGINT", "f2": "FLOAT", "f4": "FLOAT", "f8": "DOUBLE",
    "u1": "UTINYINT", "u2": "USMALLINT", "u4": "UINTEGER", "u8": "UBIGINT",
}  # fmt: skip


@dataclass(frozen=True)
class Reading:
    """What a conversion needs besides the values."""

    label: str
    #: Gives the `References` of the file that holds the values.
    references: Callable[[], Any]
    #: 'strict' refuses invalid text, 'either' gives it as bytes, and 'bytes' gives all text as bytes.
    text: Literal["strict", "either", "bytes"] = "strict"
    #: The fields that are used, in folded case, or None for all.
    fields: set[Path] | None = None


class Kind:
    """Values are read as `dtype`, which HDF5 knows as the type `memory`."""

    arrow: pa.DataType
    sql: str
    #: The size of one value in DuckDB.
    width = 16

    def __init__(self, dtype: np.dtype, memory: Any) -> None:
        self.dtype, self.memory = dtype, memory

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        """One value for each element of the first axis."""
        raise NotImplementedError

    def column(self, name: str) -> Column:
        return Column(name=name, type=self.arrow, cast=self.cast)

    @property
    def cast(self) -> str | None:
        return f"CAST({{}} AS {self.sql})" if "ENUM(" in self.sql else None


class Number(Kind):
    def __init__(self, dtype: np.dtype, memory: Any) -> None:
        super().__init__(dtype, memory)
        self.arrow, self.sql = arrow_type(dtype), _NUMBER_NAMES[dtype.str[1:]]
        self.width = self.arrow.byte_width

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        return to_arrow(values, self.arrow, nan_is_null=False)


class Boolean(Kind):
    arrow, sql, width = pa.bool_(), "BOOLEAN", 1

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        return pa.array(values != 0)


class Enum(Kind):
    arrow, width = pa.string(), 1

    def __init__(self, dtype: np.dtype, memory: Any, labels: dict[int, str]) -> None:
        super().__init__(dtype, memory)
        codes = sorted(labels)
        self.codes, self.labels = np.array(codes, dtype.newbyteorder("=")), pa.array([labels[code] for code in codes])
        self.sql = f"ENUM({', '.join(quote_text(labels[code]) for code in codes)})"

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        places = np.minimum(self.codes.searchsorted(values), len(self.codes) - 1)
        return self.labels.take(pa.array(places, mask=self.codes[places] != values))


class Text(Kind):
    arrow, sql = pa.string(), "VARCHAR"

    def __init__(self, dtype: np.dtype, memory: Any, padding: int) -> None:
        super().__init__(dtype, memory)
        self.padding = padding

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        data = pa.array(values, pa.binary()) if values.dtype.kind == "O" else self._unpadded(values)
        try:
            text = data.cast(pa.string())
        except pa.ArrowInvalid:
            return self._partly_invalid(data.to_pylist(), values, reading)
        return data if reading.text == "bytes" else text

    def _unpadded(self, values: np.ndarray) -> pa.Array:
        size = values.dtype.itemsize
        cells = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), size)
        if self.padding == h5t.STR_NULLTERM:
            ends = cells == 0
            lengths = np.where(ends.any(axis=1), ends.argmax(axis=1), size)
        else:
            lengths = np.strings.str_len(values)
            if self.padding == h5t.STR_SPACEPAD:
                kept = cells[:, ::-1] != ord(" ")
                lengths = np.where(kept.any(axis=1) & (lengths > 0), size - kept.argmax(axis=1), 0)
        offsets = pa.array(np.append(0, lengths.cumsum()), pa.int32()).buffers()[1]
        data = pa.py_buffer(cells[np.arange(size) < lengths[:, None]])
        return pa.Array.from_buffers(pa.binary(), len(values), [None, offsets, data])

    def _partly_invalid(self, items: list[bytes], values: np.ndarray, reading: Reading) -> pa.Array:
        invalid = [item.decode(errors="ignore").encode() != item for item in items]
        if reading.text == "strict":
            example = items[invalid.index(True)][:40]
            raise ReadError(
                f"{reading.label} holds an invalid string, {example!r}, which is not UTF-8. "
                "Read it as a VARIANT, which gives a BLOB: h5_read(file, path) in a SELECT list, or h5_attr(name)."
            )
        whole = items if values.dtype.kind == "O" else values.view(f"V{values.dtype.itemsize}").tolist()
        blobs = pa.array([a if bad else b for a, b, bad in zip(whole, items, invalid, strict=True)], pa.binary())
        if reading.text == "bytes":
            return blobs
        texts = pa.array([item.decode(errors="ignore") for item in items])
        return pa.UnionArray.from_sparse(pa.array(np.array(invalid, np.int8)), [texts, blobs])


class Opaque(Kind):
    arrow, sql = pa.binary(), "BLOB"

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        data = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
        return pa.Array.from_buffers(pa.binary(self.dtype.itemsize), len(values), [None, data]).cast(self.arrow)


class NumpyTime(Kind):
    """A date or duration that h5py stored as opaque bytes."""

    def __init__(self, dtype: np.dtype, memory: Any) -> None:
        super().__init__(dtype, memory)
        unit = np.datetime_data(dtype)[0]
        if dtype.kind == "m":
            self.arrow, self.sql = pa.month_day_nano_interval() if unit in ("Y", "M") else pa.duration("us"), "INTERVAL"
        else:
            self.arrow, self.width = pa.timestamp("ns" if unit in ("ns", "ps", "fs", "as") else "us"), 8
            self.sql = "TIMESTAMP_NS" if self.arrow.unit == "ns" else "TIMESTAMP"

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        if pa.types.is_interval(self.arrow):
            months = values.astype("m8[M]").tolist()
            return pa.array([None if count is None else (count, 0, 0) for count in months], self.arrow)
        return to_arrow(values, self.arrow, nan_is_null=False)


class UnixTime(Kind):
    """Seconds since 1970. PyTables packs seconds and microseconds into the two halves of the 64-bit form."""

    arrow, sql, width = pa.timestamp("us"), "TIMESTAMP", 8

    def __init__(self, dtype: np.dtype, memory: Any, packed: bool) -> None:
        super().__init__(dtype, memory)
        self.packed = packed

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        counts = values.astype(np.int64)
        if self.packed:
            return pa.array((counts >> 32) * 1_000_000 + counts.astype(np.int32), self.arrow)
        return pc.multiply_checked(pa.array(counts), 1_000_000).view(self.arrow)


class ObjectReference(Kind):
    arrow, sql = pa.string(), "VARCHAR"

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        references = reading.references()
        return pa.array([references.path(value) for value in values], self.arrow)


class RegionReference(Kind):
    arrow = pa.struct({"path": pa.string(), "start": pa.list_(pa.uint64()), "stop": pa.list_(pa.uint64())})
    sql, width = "STRUCT(path VARCHAR, start UBIGINT[], stop UBIGINT[])", 48

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        references = reading.references()
        return pa.array([references.region(value) for value in values], self.arrow)


class Compound(Kind):
    def __init__(self, dtype: np.dtype, memory: Any, members: dict[str, Kind]) -> None:
        super().__init__(dtype, memory)
        self.members = dict(zip(distinct_names(list(members)), members.values(), strict=True))
        self.arrow = pa.struct({name: kind.arrow for name, kind in self.members.items()})
        self.sql = f"STRUCT({', '.join(f'{quote(name)} {kind.sql}' for name, kind in self.members.items())})"
        self.width = sum(kind.width for kind in members.values())

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        parts = [values[name] for name in values.dtype.names] if values.dtype.names else [values.real, values.imag]
        children = []
        for (name, kind), part in zip(self.members.items(), parts, strict=True):
            inside = {path[1:] for path in reading.fields or () if path[0] == fold_case(name)}
            if reading.fields is None or () in inside:
                children.append(kind.to_arrow(part, replace(reading, fields=None)))
            elif inside:
                children.append(kind.to_arrow(part, replace(reading, fields=inside)))
            else:
                children.append(pa.nulls(len(values), kind.arrow))
        return pa.StructArray.from_arrays(children, list(self.members))


class Sequence(Kind):
    def __init__(self, dtype: np.dtype, memory: Any, item: Kind, item_dtype: np.dtype) -> None:
        super().__init__(dtype, memory)
        self.item, self.item_dtype = item, item_dtype
        self.arrow, self.sql = pa.list_(item.arrow), f"{item.sql}[]"

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        rows = [row for row in values if len(row)]
        flat = np.concatenate(rows, dtype=rows[0].dtype) if rows else np.empty(0, self.item_dtype)
        if flat.dtype.kind in "iufc":
            # h5py labels the numbers of a sequence as native, whatever their byte order.
            flat = flat.view(self.item_dtype.base)
        offsets = pa.array(np.cumsum([0, *map(len, values)]), pa.int32())
        return pa.ListArray.from_arrays(offsets, self.item.to_arrow(flat, replace(reading, fields=None)))


class Shaped(Kind):
    """An array type, or the inner axes of a dataset or attribute. Its values have those as further axes."""

    item: Kind
    shape: tuple[int, ...]

    def __init__(self, item: Kind, shape: tuple[int, ...], as_lists: bool, memory: Any = None) -> None:
        if isinstance(item, Shaped):
            shape, item = shape + item.shape, item.item
        # Only an array type is read as such, and NumPy cannot describe an item of any size.
        super().__init__(item.dtype if memory is None else np.dtype((item.dtype, shape)), memory)
        self.item, self.shape = item, shape
        self.width = math.prod(shape) * item.width
        self.as_lists = as_lists or not 0 < self.width < WIDE_ROW_BYTES
        self.arrow, self.sql = item.arrow, item.sql
        for size in reversed(shape):
            self.arrow = pa.list_(self.arrow) if self.as_lists else pa.list_(self.arrow, size)
            self.sql += "[]" if self.as_lists else f"[{size}]"

    def to_arrow(self, values: np.ndarray, reading: Reading) -> pa.Array:
        array = self.item.to_arrow(values.reshape(-1), replace(reading, fields=None))
        for axis, size in reversed(list(enumerate(self.shape, 1))):
            # Fixed-size lists are quickest to turn into a VARIANT, the only use of the lenient readings.
            if size and (not self.as_lists or reading.text != "strict"):
                array = pa.FixedSizeListArray.from_arrays(array, size)
            else:
                offsets = np.arange(math.prod(values.shape[:axis]) + 1) * size
                array = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), array)
        return array


def shaped(kind: Kind, shape: tuple[int, ...], as_lists: bool) -> Kind:
    return Shaped(kind, shape, as_lists) if shape else kind
