"""An array's metadata document, checked and parsed once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sciduck_nb.formats.zarr import dtypes
from sciduck_nb.formats.zarr.codecs import Pipeline, Shape, Sharding, pipeline_v2, pipeline_v3
from sciduck_nb.formats.zarr.compression import MOST_CHUNK_BYTES, MOST_UNSIZED_BYTES
from sciduck_nb.formats.zarr.dtypes import DataType, name_and_configuration
from sciduck_nb.tables import regular_edges

MOST_AXES = 32
#: Summed over the axes.
MOST_EDGES = 50_000_000
_TOO_MANY_EDGES = f"it is past the limit of {MOST_EDGES:,} chunks along its axes"
_V3_KEYS = {
    "zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs",
    "attributes", "dimension_names", "storage_transformers",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class ArrayMetadata:
    version: int
    shape: Shape
    type: DataType
    #: 0-d, in native byte order.
    fill: np.ndarray
    #: The shape of each stored object: a chunk, or a shard. The largest, if they vary.
    chunk_shape: Shape
    #: For each axis whose chunks vary, their lengths.
    lengths: Mapping[int, np.ndarray]
    key_prefix: tuple[str, ...]
    separator: str
    #: Gives the decoder of a stored object from its shape.
    pipeline: Callable[[Shape], Pipeline]
    #: Set when inner chunks can be read alone.
    sharding: Sharding | None = None

    @cached_property
    def decode(self) -> Pipeline:
        """The decoder of a chunk of `chunk_shape`."""
        return self.pipeline(self.chunk_shape)

    @property
    def read_shape(self) -> Shape:
        """The least that can be decoded alone."""
        return self.sharding.chunk_shape if self.sharding else self.chunk_shape

    @cached_property
    def edges(self) -> tuple[np.ndarray, ...]:
        edges = list(regular_edges(self.shape, self.read_shape))
        for axis, lengths in self.lengths.items():
            edges[axis] = np.unique(np.minimum(np.append(0, lengths.cumsum()), self.shape[axis]))
        return tuple(edges)

    @cached_property
    def most_stored_bytes(self) -> int:
        """More than any codec makes of one chunk. The worst is a shard of single cells, with its index."""
        if self.fill.dtype.hasobject:
            return MOST_UNSIZED_BYTES
        return min(math.prod(self.chunk_shape) * (64 + 2 * self.fill.itemsize), 2 * MOST_CHUNK_BYTES) + (1 << 20)

    def key(self, index: tuple[int, ...]) -> str:
        return self.separator.join((*self.key_prefix, *map(str, index))) or "0"


def parse_array(document: Mapping[str, Any]) -> ArrayMetadata:
    """Raises ValueError, with a clause that says what is wrong."""
    try:
        metadata = _parse_v3(document) if document["zarr_format"] == 3 else _parse_v2(document)
        if metadata.sharding is None:
            _ = metadata.decode
    except KeyError as error:
        raise ValueError(f"its metadata lacks {error}") from None
    except (TypeError, AttributeError, IndexError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"its metadata is malformed ({error})") from None
    if sum(size // step for size, step in zip(metadata.shape, metadata.read_shape, strict=True)) > MOST_EDGES:
        raise ValueError(_TOO_MANY_EDGES)
    return metadata


def _parse_v2(document: Mapping[str, Any]) -> ArrayMetadata:
    if document["zarr_format"] != 2:
        raise ValueError(f"it is in Zarr format {document['zarr_format']!r}, not 2 or 3")
    shape = _lengths(document["shape"], "shape")
    codecs = [*(document.get("filters") or ()), *filter(None, [document.get("compressor")])]
    type = dtypes.parse_v2(document["dtype"], codecs)
    return ArrayMetadata(
        version=2,
        shape=shape,
        type=type,
        fill=dtypes.parse_fill(document.get("fill_value"), type),
        chunk_shape=_chunk_shape(document["chunks"], shape),
        lengths={},
        key_prefix=(),
        separator=_separator(document.get("dimension_separator") or "."),
        pipeline=partial(pipeline_v2, codecs, document.get("order", "C"), dtype=type.dtype),
    )


def _parse_v3(document: Mapping[str, Any]) -> ArrayMetadata:
    for key in document.keys() - _V3_KEYS:
        if isinstance(document[key], dict) and document[key].get("must_understand", True):
            raise ValueError(f"its metadata has the unknown extension {key!r}")
    if document.get("storage_transformers"):
        raise ValueError("it uses a storage transformer")
    shape = _lengths(document["shape"], "shape")
    type = dtypes.parse_v3(document["data_type"])
    fill = dtypes.parse_fill(document.get("fill_value"), type)
    chunk_shape, lengths = _grid(document["chunk_grid"], shape)
    encoding, settings = name_and_configuration(document.get("chunk_key_encoding", "default"))
    if encoding not in ("default", "v2"):
        raise ValueError(f"its chunk key encoding {encoding!r} is not supported")
    codecs = document["codecs"]
    name, first = name_and_configuration(codecs[0])
    only_sharded = name == "sharding_indexed" and len(codecs) == 1 and not lengths
    return ArrayMetadata(
        version=3,
        shape=shape,
        type=type,
        fill=fill,
        chunk_shape=chunk_shape,
        lengths=lengths,
        key_prefix=("c",) if encoding == "default" else (),
        separator=_separator(settings.get("separator", "/" if encoding == "default" else ".")),
        pipeline=partial(pipeline_v3, codecs, dtype=type.dtype, fill=fill),
        sharding=Sharding(first, chunk_shape, type.dtype, fill) if only_sharded else None,
    )


def _grid(entry: Any, shape: Shape) -> tuple[Shape, dict[int, np.ndarray]]:
    name, settings = name_and_configuration(entry)
    if name == "regular":
        return _chunk_shape(settings["chunk_shape"], shape), {}
    if name != "rectilinear":
        raise ValueError(f"its chunk grid {name!r} is not supported")
    axes, lengths = settings["chunk_shapes"], dict[int, np.ndarray]()
    for axis, along in enumerate(axes):
        if isinstance(along, list):
            runs = [_lengths(run if isinstance(run, list) else [run, 1], "chunk grid") for run in along]
            if sum(count for _, count in runs) + sum(map(len, lengths.values())) > MOST_EDGES:
                raise ValueError(_TOO_MANY_EDGES)
            lengths[axis] = np.repeat([length for length, _ in runs], [count for _, count in runs])
            if lengths[axis].min() < 1 or sum(length * count for length, count in runs) < shape[axis]:
                raise ValueError("its chunks do not cover its shape")
    largest = [int(lengths[axis].max()) if axis in lengths else along for axis, along in enumerate(axes)]
    return _chunk_shape(largest, shape), lengths


def _lengths(values: Any, what: str) -> Shape:
    if not isinstance(values, list | tuple) or len(values) > MOST_AXES:
        raise ValueError(f"its {what} is not a list of at most {MOST_AXES} lengths")
    if not all(isinstance(value, int | float) and 0 <= value < 2**62 and value == int(value) for value in values):
        raise ValueError(f"its {what} {list(values)} is not a list of lengths")
    return tuple(map(int, values))


def _chunk_shape(values: Any, shape: Shape) -> Shape:
    chunks = _lengths(values, "chunk shape")
    if len(chunks) != len(shape) or any(size and not chunk for size, chunk in zip(shape, chunks, strict=True)):
        raise ValueError(f"its chunk shape {list(chunks)} does not fit its shape {list(shape)}")
    return tuple(max(chunk, 1) for chunk in chunks)


def _separator(value: Any) -> str:
    if value not in (".", "/"):
        raise ValueError(f"its chunk key separator is {value!r}")
    return value
