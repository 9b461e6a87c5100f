"""Reads a Zarr array a chunk at a time. Of a shard, only the index and the inner chunks asked for are read."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sciduck_nb.errors import StaleResultError
from sciduck_nb.formats.zarr.codecs import Sharding
from sciduck_nb.formats.zarr.metadata import ArrayMetadata
from sciduck_nb.storage import LocalLocation, Location
from sciduck_nb.storage.location import Buffer
from sciduck_nb.tables import ChunkedArray, Region, Shared, regular_edges

MOST_VERSIONS_KEPT = 100_000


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
        self._versions: dict[int, int] = {}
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

    def _chunk(self, index: list[int]) -> Buffer | None:
        return self._fetch(self.location.child(self.metadata.key(tuple(index))), lambda chunk: chunk.read())

    def _inner_chunk(self, sharding: Sharding, index: list[int], shared: Shared) -> Buffer | None:
        key = self.metadata.key(tuple(n // count for n, count in zip(index, sharding.counts, strict=True)))
        # The Location that read the index reads the chunks too, so that it notices a shard replaced in between.
        shard = shared.cached((id(self), key, "location"), partial(self.location.child, key))
        spans = shared.cached((id(self), key), partial(self._shard_index, sharding, shard))
        inside = tuple(n % count for n, count in zip(index, sharding.counts, strict=True))
        span = None if spans is None else sharding.span(spans, inside)
        if span is None:
            return None
        data = shard.read_range(*span)
        if isinstance(shard, LocalLocation):
            self._check_unchanged(shard)
        return data

    def _shard_index(self, sharding: Sharding, shard: Location) -> np.ndarray | None:
        size = sharding.index_size
        data = self._fetch(
            shard, lambda _: shard.read_range(0, size) if sharding.index_at_start else shard.read_tail(size)
        )
        try:
            return None if data is None else sharding.index(data)
        except ValueError as error:
            raise ValueError(f"the index of its shard is damaged: {error}") from None

    def _fetch(self, stored: Location, read: Callable[[Location], Buffer]) -> Buffer | None:
        """None for an object that was never written."""
        try:
            data = read(stored)
        except FileNotFoundError:
            data = None
        if isinstance(stored, LocalLocation):
            document = "zarr.json" if self.metadata.version == 3 else ".zarray"
            if data is None and not self.location.child(document).exists():
                raise FileNotFoundError("the array has been deleted")
            self._check_unchanged(stored)
        return data

    def _check_unchanged(self, stored: LocalLocation) -> None:
        """Writing a region changes no metadata, so a table's stamp can miss it."""
        key, version = hash(stored.local_path), hash(stored.stamp())
        if self._versions.get(key, version) != version:
            raise StaleResultError(
                f"{self.label} has changed since this query was submitted, so its rows could differ. "
                "Run the query again, or call persist() on a result to keep its rows."
            )
        if len(self._versions) < MOST_VERSIONS_KEPT:
            self._versions[key] = version

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_versions": {}}
