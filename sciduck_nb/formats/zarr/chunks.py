"""Reads a Zarr array a chunk at a time. Of a shard, only the index and the inner chunks asked for are read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from sciduck_nb.errors import StaleResultError
from sciduck_nb.formats.zarr.codecs import Sharding
from sciduck_nb.formats.zarr.metadata import ArrayMetadata
from sciduck_nb.formats.zarr.zipped import ZipLocation
from sciduck_nb.storage import LocalLocation, Location
from sciduck_nb.storage.location import Buffer
from sciduck_nb.tables import ChunkedArray, Region, Shared, regular_edges

MOST_VERSIONS_KEPT = 100_000
#: Small inner chunks of a remote shard are fetched together, up to this decoded size.
REQUEST_BYTES = 1 << 20


def open_array(location: Location, metadata: ArrayMetadata, label: str) -> ZarrArray:
    return (ShardedArray if metadata.sharding else ZarrArray)(location, metadata, label)


def read_at_most(stored: Location, most: int) -> Buffer:
    """A sparse file or a zip member can be far larger than the space it takes, so its size is asked first."""
    if isinstance(stored, LocalLocation | ZipLocation) and stored.size() > most:
        raise ValueError(f"it is past the limit of {most:,} bytes")
    return stored.read()


class ZarrArray(ChunkedArray):
    """The stored values, with no CF decoding. Variable-length text comes as objects."""

    edges: tuple[np.ndarray, ...]
    #: Early v2 writers, those of OME-Zarr 0.2 among them, nested chunks in folders without saying so.
    may_be_nested = False

    def __init__(self, location: Location, metadata: ArrayMetadata, label: str) -> None:
        self.location, self.metadata, self.label = location, metadata, label
        self.shape, self.dtype = metadata.shape, metadata.fill.dtype
        self.remote, self.chunk_shape, self.edges = location.remote, metadata.read_shape, metadata.edges
        self._document = location.child("zarr.json" if metadata.version == 3 else ".zarray")
        self._versions: dict[int, int] = {}
        if not self.remote:
            self._check_unchanged(self._document)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        metadata, decode = self.metadata, self.metadata.decode
        read = partial(read_at_most, most=metadata.most_stored_bytes)
        index = [part.start // size for part, size in zip(region, self.chunk_shape, strict=True)]
        if metadata.lengths:
            stored_shape = list(self.chunk_shape)
            for axis, lengths in metadata.lengths.items():
                index[axis] = int(self.edges[axis].searchsorted(region[axis].start))
                stored_shape[axis] = int(lengths[index[axis]])
            decode = metadata.pipeline(tuple(stored_shape))
        data = self._fetch(self.location.child(metadata.key(tuple(index))), read)
        if data is None and self.may_be_nested:
            data = self._fetch(self.location.child("/".join(map(str, index))), read)
        shape = tuple(part.stop - part.start for part in region)
        if data is None:
            return np.full(shape, metadata.fill, self.dtype)
        values = decode(data)
        return values if values.shape == shape else values[tuple(map(slice, shape))]

    def _fetch(self, stored: Location, read: Callable[[Location], Buffer]) -> Buffer | None:
        """None for an object that was never written."""
        try:
            data = read(stored)
        except FileNotFoundError:
            data = None
        if data is None and stored.local_path and not self._document.exists():
            raise FileNotFoundError("the array has been deleted")
        self._check_read(stored)
        return data

    def _check_read(self, stored: Location) -> None:
        """An array that is replaced has new metadata. Writing a region changes only the chunks."""
        if not self.remote:
            self._check_unchanged(self._document)
            self._check_unchanged(stored)

    def _check_unchanged(self, stored: Location) -> None:
        key, version = hash(str(stored)), hash(stored.stamp())
        if self._versions.get(key, version) != version:
            raise StaleResultError.of(self.label)
        if len(self._versions) < MOST_VERSIONS_KEPT:
            self._versions[key] = version

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_versions": {}}


class ShardedArray(ZarrArray):
    """Its chunks are the inner ones. Remotely they are runs of those, of which any part can be read."""

    def __init__(self, location: Location, metadata: ArrayMetadata, label: str) -> None:
        super().__init__(location, metadata, label)
        assert metadata.sharding is not None
        self.sharding: Sharding = metadata.sharding
        if self.remote and (run := self._run_shape()) != self.chunk_shape:
            self.edges, self.reads_part = regular_edges(self.shape, run), True

    def _run_shape(self) -> tuple[int, ...]:
        """Neighbours along the last axes are neighbours in the file. A run never leaves its shard."""
        run = list(self.chunk_shape)
        for axis in reversed(range(len(run))):
            room, count = REQUEST_BYTES // (math.prod(run) * self.dtype.itemsize), self.sharding.counts[axis]
            run[axis] *= next((n for n in range(min(room, count), 1, -1) if count % n == 0), 1)
        return tuple(run)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        sharding = self.sharding
        numbers = [part.start // size for part, size in zip(region, sharding.shape, strict=True)]
        key = self.metadata.key(tuple(numbers))
        # The Location that read the index reads the chunks too, so that it notices a shard replaced in between.
        shard = shared.cached((id(self), key, "location"), partial(self.location.child, key))
        index = shared.cached((id(self), key), partial(self._index, shard))
        along = [
            _overlaps(part.start - number * length, part.stop - number * length, size)
            for part, number, length, size in zip(region, numbers, sharding.shape, self.chunk_shape, strict=True)
        ]
        pieces = [tuple(zip(*overlaps, strict=True)) or ((), (), ()) for overlaps in itertools.product(*along)]
        written = [(span, piece) for piece in pieces if index is not None and (span := sharding.span(index, piece[0]))]
        parts = shard.read_ranges([span for span, _ in written]) if written else []
        if parts:
            self._check_read(shard)
        if len(parts) == len(pieces) == 1:
            return sharding.inner(parts[0])[(*pieces[0][1], ...)]
        values = np.full([part.stop - part.start for part in region], self.metadata.fill, self.dtype)
        for data, (_, (_, in_chunk, in_region)) in zip(parts, written, strict=True):
            values[in_region] = sharding.inner(data)[in_chunk]
        return values

    def _index(self, shard: Location) -> np.ndarray | None:
        size, at_start = self.sharding.index_size, self.sharding.index_at_start
        data = self._fetch(shard, lambda _: shard.read_range(0, size) if at_start else shard.read_tail(size))
        try:
            return None if data is None else self.sharding.index(data)
        except ValueError as error:
            raise ValueError(f"the index of its shard is damaged: {error}") from None


@lru_cache(1024)
def _overlaps(start: int, stop: int, size: int) -> list[tuple[int, slice, slice]]:
    """Each chunk that a range touches, with their common cells as the chunk counts them and as the range does."""
    overlaps = []
    for number in range(start // size, -(-stop // size)):
        low, high = max(start, number * size), min(stop, (number + 1) * size)
        overlaps.append((number, slice(low - number * size, high - number * size), slice(low - start, high - start)))
    return overlaps
