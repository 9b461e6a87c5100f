"""Undoes the common chunk filters outside h5py, which holds one global lock while it decompresses."""

from __future__ import annotations

import importlib
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import deflate
import numpy as np
import pyarrow as pa
from h5py import h5z

from sciduck_nb.errors import ReadError

#: A checksum may be applied before compression, and makes the compressed data this much longer.
CHECKSUM_BYTES = 4
LARGE_CHUNK_BYTES = 256 << 10
BLOSC, ZSTD = 32001, 32015
#: The one compressor inside Blosc that numcodecs lacks.
_SNAPPY = 3


@dataclass(frozen=True)
class Filter:
    number: int
    options: tuple[int, ...]
    name: str


def filters_of(properties: Any) -> tuple[Filter, ...]:
    stored = map(properties.get_filter, range(properties.get_nfilters()))
    return tuple(Filter(number, options, name.decode(errors="replace")) for number, _, options, name in stored)


def scratch(size: int) -> np.ndarray:
    """Bytes from Arrow's allocator, which keeps freed pages where NumPy's would fault them in again."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


def _inflate(data: Any, filter: Filter, size: int) -> Any:
    return deflate.zlib_decompress(data, size + CHECKSUM_BYTES)


def _unshuffle(data: Any, filter: Filter, size: int) -> Any:
    source, width = np.frombuffer(data, np.uint8), filter.options[0]
    count = len(source) // width
    result = scratch(len(source))
    planes, items = source[: count * width].reshape(width, count), result[: count * width].reshape(count, width)
    if width in (2, 4, 8) and len(source) >= LARGE_CHUNK_BYTES:
        from sciduck_nb.formats.hdf5.shuffle import interleave

        interleave(planes, items.reshape(-1))
    elif width <= 16:
        for byte in range(width):
            items[:, byte] = planes[byte]
    else:
        items[...] = planes.T
    result[count * width :] = source[count * width :]
    return result


def _verify_checksum(data: Any, filter: Filter, size: int) -> Any:
    from numcodecs import Fletcher32

    return Fletcher32().decode(data)


def _undo_zstd(data: Any, filter: Filter, size: int) -> Any:
    return pa.decompress(data, size, "zstd")


def _undo_blosc(data: Any, filter: Filter, size: int) -> Any:
    from numcodecs import Blosc

    if len(data) < 16 or struct.unpack_from("<I4xI", data, 4) != (size, len(data)):
        raise ValueError("a Blosc chunk has a damaged header")
    return Blosc().decode(data)


def _undo_lzf(data: Any, filter: Filter, size: int) -> Any:
    from sciduck_nb.formats.hdf5.lzf import unpack

    result = scratch(size + CHECKSUM_BYTES)
    if (length := unpack(np.frombuffer(bytes(data), np.uint8), result)) < 0:
        raise ValueError("an LZF chunk is damaged")
    return result[:length]


_WITH_SPARE_ROOM = (h5z.FILTER_DEFLATE, h5z.FILTER_LZF)
_DECODERS: dict[int, Callable[[Any, Filter, int], Any]] = {
    h5z.FILTER_DEFLATE: _inflate,
    h5z.FILTER_SHUFFLE: _unshuffle,
    h5z.FILTER_FLETCHER32: _verify_checksum,
    h5z.FILTER_LZF: _undo_lzf,
    BLOSC: _undo_blosc,
    ZSTD: _undo_zstd,
}


def can_decode(filters: tuple[Filter, ...]) -> bool:
    """Each decompressor needs the size of its output, so little may come before it."""
    earlier: set[int] = set()
    for filter in filters:
        if filter.number not in _DECODERS or (filter.number == BLOSC and filter.options[6:] == (_SNAPPY,)):
            return False
        if filter.number in (BLOSC, ZSTD) and earlier - {h5z.FILTER_SHUFFLE}:
            return False
        if filter.number in _WITH_SPARE_ROOM and earlier - {h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32}:
            return False
        earlier.add(filter.number)
    return True


def decode(data: Any, filters: tuple[Filter, ...], skipped: int, size: int) -> Any:
    """The `size` bytes of a chunk. Bit n of `skipped` says that filter n was not applied to it."""
    for position, filter in reversed(list(enumerate(filters))):
        if not skipped >> position & 1:
            data = _DECODERS[filter.number](data, filter, size)
    if len(data) != size:
        raise ValueError(f"a chunk decodes to {len(data)} bytes, not {size}")
    return data


def load_plugins(filters: tuple[Filter, ...]) -> None:
    if not all(h5z.filter_avail(filter.number) for filter in filters):
        importlib.import_module("hdf5plugin")


def raise_if_missing(filters: tuple[Filter, ...], label: str) -> None:
    for filter in filters:
        if not h5z.filter_avail(filter.number):
            name = f" ({filter.name})" if filter.name else ""
            raise ReadError(
                f"Cannot read {label}: it needs HDF5 filter {filter.number}{name}, which is not installed. "
                "Point HDF5_PLUGIN_PATH at that plugin before starting Python."
            )
