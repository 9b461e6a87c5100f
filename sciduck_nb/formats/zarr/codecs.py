"""Turns an array's list of codecs into the steps that decode one chunk."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sciduck_nb.formats.zarr import dtypes
from sciduck_nb.formats.zarr.compression import MOST_CHUNK_BYTES, Step, as_bytes, byte_decoder, numcodec
from sciduck_nb.formats.zarr.dtypes import name_and_configuration

Shape = tuple[int, ...]
_FILTERS = {"delta", "fixedscaleoffset", "quantize", "astype", "packbits", "bitround", "categorize"}
_COUNTED_OBJECTS = {"vlen-utf8", "vlen-bytes", "vlen-array"}
_OBJECTS = _COUNTED_OBJECTS | {"json2", "msgpack2", "categorize"}
#: Both numbers of a shard's index entry, for a chunk that was never written.
_UNWRITTEN = 2**64 - 1


@dataclass(frozen=True)
class Pipeline:
    #: In the order of decoding.
    steps: list[Step]
    #: The size of every stored chunk, if it is always the same.
    stored_size: int | None

    def __call__(self, data: Any) -> np.ndarray:
        for step in self.steps:
            data = step(data)
        return data


def pipeline_v2(codecs: list[dict[str, Any]], order: str, shape: Shape, dtype: np.dtype) -> Pipeline:
    """`codecs` holds the filters and then the compressor."""
    count = math.prod(shape)
    size: int | None = _chunk_bytes(shape, dtype)
    steps: list[Step] = [partial(_view, dtype, shape, order)]
    if order not in ("C", "F"):
        raise ValueError(f"its order is {order!r}, not C or F")
    for number, settings in enumerate(codecs):
        name = settings["id"]
        if dtype.hasobject and number == 0:
            steps.append(_object_decoder(name, settings, count))
            size = None
        elif name in _FILTERS and name != "bitround":
            codec = numcodec(name, settings)
            steps.append(codec.decode)
            size = None if size is None else _filtered_size(codec, size)
        else:
            step, size = byte_decoder(name, settings, size)
            steps.append(step)
    if dtype.hasobject and not codecs:
        raise ValueError("it holds objects, and names no codec for them")
    return Pipeline(steps[::-1], size)


def pipeline_v3(codecs: list[Any], shape: Shape, dtype: np.dtype, fill: np.ndarray) -> Pipeline:
    steps: list[Step] = []
    size: int | None = _chunk_bytes(shape, dtype)
    remaining = iter(map(name_and_configuration, codecs))
    for full_name, settings in remaining:
        name = full_name.removeprefix("numcodecs.")
        if name == "transpose":
            order = {"C": range(len(shape)), "F": range(len(shape))[::-1]}.get(str(settings["order"]))
            order = order or settings["order"]
            if sorted(order) != list(range(len(shape))):
                raise ValueError(f"its transpose order {order} does not fit its shape")
            steps.append(partial(np.transpose, axes=np.argsort(order).tolist()))
            shape = tuple(shape[axis] for axis in order)
        elif name in _FILTERS:
            codec = numcodec(name, _with_dtype(name, settings, dtype))
            steps.append(partial(_filtered, codec, dtype, shape))
            if name == "packbits":
                shape, dtype = (_filtered_size(codec, math.prod(shape)),), np.dtype(np.uint8)
            dtype = getattr(codec, "astype", getattr(codec, "encode_dtype", dtype))
        elif name == "scale_offset":
            scale, offset = (_scalar(settings.get(*pair), dtype) for pair in (("scale", 1), ("offset", 0)))
            steps.append(partial(_unscaled, scale, offset))
        elif name == "cast_value":
            stored = dtypes.parse_v3(settings["data_type"]).dtype
            pairs = (settings.get("scalar_map") or {}).get("decode", ())
            steps.append(partial(_cast, dtype, [(_scalar(old, stored), _scalar(new, dtype)) for old, new in pairs]))
            dtype = stored
        else:
            step, size = _serializer(name, settings, shape, dtype, fill)
            steps.append(step)
            break
    else:
        raise ValueError("none of its codecs turns values into bytes")
    for name, settings in remaining:
        step, size = byte_decoder(name.removeprefix("numcodecs."), settings, size)
        steps.append(step)
    return Pipeline(steps[::-1], size)


def _serializer(
    name: str, settings: dict[str, Any], shape: Shape, dtype: np.dtype, fill: np.ndarray
) -> tuple[Step, int | None]:
    if name == "sharding_indexed":
        return Sharding(settings, shape, dtype, fill).decode, None
    if dtype.hasobject:
        return Pipeline([_object_decoder(name, {}, math.prod(shape)), partial(_view, dtype, shape, "C")], None), None
    if name in ("bytes", "endian"):
        ordered = dtype.newbyteorder(settings.get("endian") or "little")
        return partial(_view, ordered, shape, "C"), _chunk_bytes(shape, dtype)
    return Pipeline([numcodec(name, settings).decode, partial(_view, dtype, shape, "C")], None), None


class Sharding:
    """Inner chunks in one object, with an index of where each lies."""

    def __init__(self, settings: dict[str, Any], shape: Shape, dtype: np.dtype, fill: np.ndarray) -> None:
        self.shape, self.dtype, self.fill = shape, dtype.newbyteorder("="), fill
        self.chunk_shape = tuple(map(int, settings["chunk_shape"]))
        sides = list(zip(shape, self.chunk_shape, strict=True))
        if any(inner < 1 or outer % inner for outer, inner in sides):
            raise ValueError(f"its inner chunks {self.chunk_shape} do not divide its shards {shape}")
        self.counts = tuple(outer // inner for outer, inner in sides)
        self.inner = pipeline_v3(settings["codecs"], self.chunk_shape, dtype, fill)
        self.index = pipeline_v3(settings["index_codecs"], (*self.counts, 2), np.dtype("<u8"), fill)
        self.index_at_start = settings.get("index_location") == "start"
        if self.index.stored_size is None:
            raise ValueError("its shard index has no fixed size")
        self.index_size = self.index.stored_size

    def span(self, index: np.ndarray, chunk: tuple[int, ...]) -> tuple[int, int] | None:
        """Where an inner chunk starts and stops in its shard. None if it was never written."""
        start, length = index[chunk].tolist()
        return None if start == length == _UNWRITTEN else (start, start + length)

    def decode(self, data: Any) -> np.ndarray:
        data = as_bytes(data)
        index = self.index(data[: self.index_size] if self.index_at_start else data[-self.index_size :])
        values = np.full(self.shape, self.fill, self.dtype)
        for chunk in np.ndindex(self.counts):
            if span := self.span(index, chunk):
                place = tuple(slice(n * size, (n + 1) * size) for n, size in zip(chunk, self.chunk_shape, strict=True))
                values[place] = self.inner(data[slice(*span)])
        return values


def _chunk_bytes(shape: Shape, dtype: np.dtype) -> int:
    size = math.prod(shape) * dtype.itemsize
    if size > MOST_CHUNK_BYTES:
        raise ValueError(f"its chunks of {size:,} bytes are past the limit of {MOST_CHUNK_BYTES:,}")
    return size


def _view(dtype: np.dtype, shape: Shape, order: Any, data: Any) -> np.ndarray:
    if dtype.hasobject:
        return data.astype(object, copy=False).reshape(shape, order=order)
    data, size = as_bytes(data), math.prod(shape) * dtype.itemsize
    if len(data) != size:
        raise ValueError(f"it holds {len(data):,} bytes, not the {size:,} that the metadata gives")
    values = data.view(dtype).reshape(shape, order=order)
    return values if dtype.isnative and values.flags.aligned else values.astype(dtype.newbyteorder("="))


def _object_decoder(name: str, settings: dict[str, Any], count: int) -> Step:
    codec = numcodec(name, settings)
    if name not in _OBJECTS:
        raise ValueError(f"its codec {name!r} does not decode objects")
    return partial(_counted, codec, count) if name in _COUNTED_OBJECTS else codec.decode


def _counted(codec: Any, count: int, data: Any) -> np.ndarray:
    """The codec allocates whatever count the chunk claims."""
    data = as_bytes(data)
    if (found := int.from_bytes(data[:4], "little")) != count:
        raise ValueError(f"it holds {found:,} values, not {count:,}")
    return codec.decode(data)


def _with_dtype(name: str, settings: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    key = {"astype": "decode_dtype", "packbits": None, "bitround": None}.get(name, "dtype")
    return {**settings, key: settings.get(key) or dtype.str} if key else settings


def _filtered_size(codec: Any, size: int) -> int:
    if codec.codec_id == "packbits":
        return 1 + math.ceil(size / 8)
    plain, stored = (
        (codec.decode_dtype, codec.encode_dtype) if codec.codec_id == "astype" else (codec.dtype, codec.astype)
    )
    return size // plain.itemsize * stored.itemsize


def _filtered(codec: Any, dtype: np.dtype, shape: Shape, values: np.ndarray) -> np.ndarray:
    decoded = values if codec.codec_id == "bitround" else codec.decode(np.ascontiguousarray(values))
    return decoded.astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def _scalar(value: Any, dtype: np.dtype) -> np.ndarray:
    return dtypes.parse_fill(value, dtypes.DataType(dtype))


def _unscaled(scale: np.ndarray, offset: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (values / scale if values.dtype.kind == "f" else values // scale) + offset


def _cast(dtype: np.dtype, replacements: list[tuple[np.ndarray, np.ndarray]], values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype)
    for old, new in replacements:
        cast[values == old if old == old else values != values] = new
    return cast
