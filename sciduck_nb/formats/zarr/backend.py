"""Reads the chunks of a local Zarr array with numcodecs, without zarr-python's event loop."""

from __future__ import annotations

from typing import Any

import numcodecs
import numpy as np
from zarr.storage import LocalStore

from sciduck_nb.storage import LocalLocation
from sciduck_nb.tables import ChunkedArray, Region, Shared, regular_edges

_COMPRESSORS = {"blosc": numcodecs.Blosc, "zstd": numcodecs.Zstd, "gzip": numcodecs.GZip}


def direct_reader(backend: Any, label: str) -> ChunkedArray | None:
    array = backend.get_array()
    metadata = array.metadata
    if type(array.store) is not LocalStore or array.dtype.kind not in "fiub" or not array.dtype.isnative:
        return None
    if metadata.zarr_format == 2:
        if metadata.filters or metadata.order != "C":
            return None
        codecs = [metadata.compressor] if metadata.compressor else []
    else:
        first, *rest = (codec.to_dict() for codec in metadata.codecs)
        little = first.get("configuration", {}).get("endian", "little") == "little"
        if first["name"] != "bytes" or not little or any(codec["name"] not in _COMPRESSORS for codec in rest):
            return None
        codecs = [_COMPRESSORS[codec["name"]]() for codec in reversed(rest)]
    return LocalChunks(array, codecs, label)


class LocalChunks(ChunkedArray):
    def __init__(self, array: Any, codecs: list[Any], label: str) -> None:
        self.location = LocalLocation(str(array.store.root)).child(array.path)
        self.metadata, self.codecs, self.label = array.metadata, codecs, label
        self.shape, self.dtype, self.chunk_shape = array.shape, array.dtype, array.chunks
        self.edges = regular_edges(array.shape, array.chunks)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        index = tuple(part.start // size for part, size in zip(region, self.chunk_shape, strict=True))
        shape = tuple(part.stop - part.start for part in region)
        try:
            data = self.location.child(self.metadata.encode_chunk_key(index)).read()
        except FileNotFoundError:
            if not self.location.exists():
                raise
            return np.full(shape, self.metadata.fill_value or 0, self.dtype)
        for codec in self.codecs:
            data = codec.decode(data)
        return np.frombuffer(data, self.dtype).reshape(self.chunk_shape)[(*map(slice, shape), ...)]
