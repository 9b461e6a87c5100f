"""Undoes the common chunk filters outside h5py, which holds one global lock while it decompresses."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import deflate
import numpy as np
from h5py import h5z

from sciduck_nb.errors import ReadError

#: A checksum may be applied before compression, and makes the compressed data this much longer.
CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Filter:
    number: int
    options: tuple[int, ...]
    name: str


def filters_of(properties: Any) -> tuple[Filter, ...]:
    stored = map(properties.get_filter, range(properties.get_nfilters()))
    return tuple(Filter(number, options, name.decode(errors="replace")) for number, _, options, name in stored)


def _inflate(data: Any, filter: Filter, size: int) -> Any:
    return deflate.zlib_decompress(data, size + CHECKSUM_BYTES)


def _unshuffle(data: Any, filter: Filter, size: int) -> Any:
    source, width = np.frombuffer(data, np.uint8), filter.options[0]
    count = len(source) // width
    result = np.empty_like(source)
    planes, items = source[: count * width].reshape(width, count), result[: count * width].reshape(count, width)
    if width <= 16:
        for byte in range(width):
            items[:, byte] = planes[byte]
    else:
        items[...] = planes.T
    result[count * width :] = source[count * width :]
    return result


def _verify_checksum(data: Any, filter: Filter, size: int) -> Any:
    from numcodecs import Fletcher32

    return Fletcher32().decode(data)


_DECODERS: dict[int, Callable[[Any, Filter, int], Any]] = {
    h5z.FILTER_DEFLATE: _inflate,
    h5z.FILTER_SHUFFLE: _unshuffle,
    h5z.FILTER_FLETCHER32: _verify_checksum,
}


def can_decode(filters: tuple[Filter, ...]) -> bool:
    return all(filter.number in _DECODERS for filter in filters)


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
