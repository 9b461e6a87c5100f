"""NumPy values as Arrow arrays."""

from __future__ import annotations

import numpy as np
import pyarrow as pa


def arrow_type(dtype: np.dtype, inner_shape: tuple[int, ...] = ()) -> pa.DataType:
    """The column type for a dtype. Objects are taken for text. Inner axes become fixed-size lists."""
    if inner_shape:
        return pa.list_(arrow_type(dtype, inner_shape[1:]), inner_shape[0])
    if dtype.subdtype:
        return arrow_type(*dtype.subdtype)
    if dtype.names:
        return pa.struct([(name, arrow_type(dtype[name])) for name in dtype.names])
    if dtype.kind == "c":
        part = pa.float32() if dtype.itemsize == 8 else pa.float64()
        return pa.struct([("real", part), ("imag", part)])
    if dtype.kind == "f":
        return pa.float32() if dtype.itemsize <= 4 else pa.float64()
    by_kind = {"M": pa.timestamp("us"), "m": pa.duration("us"), "V": pa.binary(), "S": pa.binary()}
    if dtype.kind in "OUT":
        return pa.string()
    return by_kind.get(dtype.kind) or pa.from_numpy_dtype(dtype.newbyteorder("="))


def is_number(type: pa.DataType) -> bool:
    return pa.types.is_integer(type) or pa.types.is_floating(type)


def numpy_dtype(type: pa.DataType) -> np.dtype:
    """The dtype with the same memory layout as a number, time or duration type."""
    if pa.types.is_timestamp(type):
        return np.dtype(f"M8[{type.unit}]")
    if pa.types.is_duration(type):
        return np.dtype(f"m8[{type.unit}]")
    return np.dtype(type.to_pandas_dtype())


def to_arrow(values: np.ndarray, type: pa.DataType, nan_is_null: bool) -> pa.Array:
    """One value per element of the first axis. Contiguous numbers are not copied."""
    masked = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    data = np.ma.getdata(values)
    if pa.types.is_fixed_size_list(type):
        flat = values.reshape(len(values) * type.list_size, *values.shape[2:])
        return pa.FixedSizeListArray.from_arrays(to_arrow(flat, type.value_type, nan_is_null), type=type)
    if data.dtype.kind in "fiuMm" and (is_number(type) or pa.types.is_temporal(type)):
        return _fixed_width(data, type, nan_is_null, masked)
    if pa.types.is_struct(type) and data.dtype.kind in "cV":
        parts = (data.real, data.imag) if data.dtype.kind == "c" else [data[name] for name in data.dtype.names or ()]
        if data.dtype.kind == "c" and nan_is_null:
            masked = np.isnan(data) if masked is None else masked | np.isnan(data)
        children = [to_arrow(part, field.type, nan_is_null) for part, field in zip(parts, type, strict=True)]
        return pa.StructArray.from_arrays(
            children, fields=list(type), mask=None if masked is None else pa.array(masked)
        )
    if data.dtype.kind in "TVSU":  # Arrow would end fixed-width text at its first NUL.
        data = data.astype(object)
    array = pa.array(data, type=type, mask=masked, from_pandas=nan_is_null)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _fixed_width(data: np.ndarray, type: pa.DataType, nan_is_null: bool, masked: np.ndarray | None) -> pa.Array:
    data = np.ascontiguousarray(data, dtype=numpy_dtype(type))
    valid = None if masked is None else ~masked
    if data.dtype.kind in "Mm" or (nan_is_null and data.dtype.kind == "f"):
        present = data == data if data.dtype.kind == "f" else ~np.isnat(data)
        valid = present if valid is None else valid & present
    bitmap = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(type, len(data), [bitmap, pa.py_buffer(data.view(np.uint8))])
