"""Reads a Zarr array a chunk at a time. Of a shard, only the index and the inner chunks asked for are read."""

from __future__ import annotations

from functools import partial

import numpy as np

from sciduck_nb.formats.zarr.codecs import Sharding
from sciduck_nb.formats.zarr.metadata import ArrayMetadata
from sciduck_nb.storage import LocalLocation, Location
from sciduck_nb.tables import ChunkedArray, Region, Shared, regular_edges


class ZarrArray(ChunkedArray):
    """The stored values, with no CF decoding. Variable-length text comes as objects."""

    edges: tuple[np.ndarray, ...]

    def __init__(self, location: Location, metadata: ArrayMetadata, label: str) -> None:
        self.location, self.metadata, self.label = location, metadata, label
        self.shape, self.dtype = metadata.shape, metadata.fill.dtype
        self.remote = getattr(location, "remote", location.local_path is None)
        self.chunk_shape = metadata.sharding.chunk_shape if metadata.sharding else metadata.chunk_shape
        edges = list(regular_edges(self.shape, self.chunk_shape))
        for axis, lengths in metadata.lengths.items():
            edges[axis] = np.unique(np.minimum(np.append(0, lengths.cumsum()), self.shape[axis]))
        self.edges = tuple(edges)
        self._decode = metadata.sharding.inner if metadata.sharding else metadata.pipeline(self.chunk_shape)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        metadata, decode = self.metadata, self._decode
        index = [part.start // size for part, size in zip(region, self.chunk_shape, strict=True)]
        if metadata.lengths:
            stored_shape = list(self.chunk_shape)
            for axis, lengths in metadata.lengths.items():
                index[axis] = int(self.edges[axis].searchsorted(region[axis].start))
                stored_shape[axis] = int(lengths[index[axis]])
            decode = metadata.pipeline(tuple(stored_shape))
        data = self._inner_chunk(metadata.sharding, index, shared) if metadata.sharding else self._chunk(index)
        shape = tuple(part.stop - part.start for part in region)
        if data is None:
            return np.full(shape, metadata.fill, self.dtype)
        values = decode(data)
        return values if values.shape == shape else values[tuple(map(slice, shape))]

    def _chunk(self, index: list[int]) -> bytes | memoryview | None:
        try:
            return self.location.child(self.metadata.key(tuple(index))).read()
        except FileNotFoundError:
            self._check_present()
            return None

    def _inner_chunk(self, sharding: Sharding, index: list[int], shared: Shared) -> bytes | memoryview | None:
        key = self.metadata.key(tuple(n // count for n, count in zip(index, sharding.counts, strict=True)))
        shard = self.location.child(key)
        spans = shared.cached((id(self), key), partial(self._shard_index, sharding, shard))
        inside = tuple(n % count for n, count in zip(index, sharding.counts, strict=True))
        span = None if spans is None else sharding.span(spans, inside)
        return None if span is None else shard.read_range(*span)

    def _shard_index(self, sharding: Sharding, shard: Location) -> np.ndarray | None:
        try:
            size = sharding.index_size
            data = shard.read_range(0, size) if sharding.index_at_start else shard.read_tail(size)
        except FileNotFoundError:
            self._check_present()
            return None
        try:
            return sharding.index(data)
        except ValueError as error:
            raise ValueError(f"the index of its shard is damaged: {error}") from None

    def _check_present(self) -> None:
        """The chunks of a deleted array must not pass for unwritten ones."""
        document = self.location.child("zarr.json" if self.metadata.version == 3 else ".zarray")
        if isinstance(document, LocalLocation) and not document.exists():
            raise FileNotFoundError("the array has been deleted")
