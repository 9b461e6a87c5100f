"""An HDF5 dataset as an array that many threads read at once.

h5py finds where the bytes are. Fetching and decoding them happens here, outside its lock, whenever the stored type
and filters allow. Everything else is left to h5py.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5f, h5i, h5s, h5t

from sciduck_nb.errors import LimitError, ReadError
from sciduck_nb.formats.hdf5 import filters
from sciduck_nb.formats.hdf5.files import H5_ERRORS, Found, HandlePool, Handles, Hdf5File
from sciduck_nb.tables import ChunkedArray, Region, Shared, regular_edges

#: So few chunks are located when the dataset is described, so that a scan never has to open the file with h5py.
FEW_CHUNKS = 64
#: Up to this many chunks are located in one pass. Past it, a local chunk is looked up when it is read.
MOST_INDEXED = 16_384
#: Thousands of chunks smaller than this are presented to the scan in groups.
SMALL_CHUNK_BYTES = 128 << 10
MOST_EDGES = 1 << 22
MOST_CHUNK_BYTES = 4 << 30
#: A box of unfiltered data is fetched with its gaps, unless they add more than this.
MOST_WASTED_BYTES = 256 << 10

#: By a chunk's first cell: its address, stored size and filter mask.
ChunkIndex = dict[tuple[int, ...], tuple[int, int, int]]


def open_array(handles: Handles, file: Hdf5File, path: str | bytes, label: str | None = None) -> ChunkedArray:
    """The dataset at a path, with the values h5py gives. It outlives `handles`, and describing it reads no chunk."""
    return array_of(handles, handles.dataset(file, path), label)


def array_of(handles: Handles, found: Found, label: str | None = None, raw: np.dtype | None = None) -> ChunkedArray:
    """With `raw`, the stored bytes are taken as that dtype, with no conversion by HDF5."""
    return Hdf5Array(found, label or found.label, raw)


class Hdf5Array(ChunkedArray):
    """`read` takes any box, also one that spans chunks. The axes of an HDF5 array type follow the dataset's own."""

    def __init__(self, found: Found, label: str, raw: np.dtype | None) -> None:
        dataset, properties = found.id, found.id.get_create_plist()
        self.file, self.path, self.label, self.remote = found.file, found.path, label, found.file.remote
        self.extent: tuple[int, ...] = dataset.shape or ()
        self.stored: np.dtype = dataset.dtype if raw is None else raw
        self.shape, self.dtype = self.extent + self.stored.shape, native(self.stored.base)
        self.verbatim = raw is not None or _is_verbatim(dataset.get_type(), self.stored)
        self.filters = filters.filters_of(properties)
        self.stamp = None if self.remote or self.file.swmr else self.file.location.stamp()
        layout = properties.get_layout()
        self.chunks: tuple[int, ...] | None = properties.get_chunk() if layout == h5d.CHUNKED else None
        if self.remote and properties.get_external_count():
            raise ReadError(f"{label} keeps its values in other, raw files. Download them to read it.")
        # What a writer in this process has not flushed is visible only through the library.
        being_written = h5i.get_file_id(dataset).get_intent() & h5f.ACC_RDWR
        self.direct = self.verbatim and not being_written and filters.can_decode(self.filters)
        self.address: int | None = None
        self.index: ChunkIndex | None = None
        self.edges = None
        if self.chunks is not None:
            self._describe_chunks(dataset, self.chunks)
        elif self.direct and layout == h5d.CONTIGUOUS and dataset.get_storage_size():
            self.address = dataset.get_offset()

    def _describe_chunks(self, dataset: Any, chunks: tuple[int, ...]) -> None:
        self.chunk_bytes = math.prod(chunks) * self.stored.itemsize
        if self.filters and self.chunk_bytes > MOST_CHUNK_BYTES:
            raise LimitError(f"{self.label} has compressed chunks of over 4 GiB. Rechunk it with h5repack.")
        counts = [-(-size // step) for size, step in zip(self.extent, chunks, strict=True)]
        self.chunk_count = math.prod(counts)
        steps, size = list(chunks), self.chunk_bytes
        if self.chunk_count > 1024:
            for axis in reversed(range(len(steps))):
                factor = max(1, min(counts[axis], 2 * SMALL_CHUNK_BYTES // size))
                steps[axis], size = steps[axis] * factor, size * factor
        if any(length // step > MOST_EDGES for length, step in zip(self.extent, steps, strict=True)):
            raise LimitError(f"{self.label} has shape {self.extent}: over {MOST_EDGES:,} chunks along one axis.")
        self.edges = regular_edges(self.shape, (*steps, *self.stored.shape))
        self.reads_part = not self.filters
        if self.direct and self.chunk_count <= FEW_CHUNKS and not self.remote and not self.file.swmr:
            self.index = _chunk_index(dataset)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        box, inner = region[: len(self.extent)], region[len(self.extent) :]
        if any(part.start >= part.stop for part in box):
            values = np.empty(_shape(box), self.stored)
        elif self.address is not None:
            values = self._read_plain(self.address, self.extent, box)
        elif self.direct and self.chunks is not None:
            values = self._read_chunks(self.chunks, box, shared)
        else:
            values = self._read_by_library(box, shared)
        if self.stamp is not None and self.file.location.stamp() != self.stamp:
            raise ReadError(
                f"Cannot read {self.label}: the file changed or went away during the query. "
                "Run it again, with swmr := true if the file is being written."
            )
        return values[(..., *inner)].astype(self.dtype, copy=False)

    def _read_by_library(self, box: Region, shared: Shared) -> np.ndarray:
        filters.load_plugins(self.filters)
        with HandlePool.of(shared).dataset(self.file, self.path) as dataset:
            try:
                return read_box(dataset, box, self.stored, self.verbatim)
            except H5_ERRORS:
                filters.raise_if_missing(self.filters, self.label)
                raise

    def _fetch(self, ranges: Sequence[tuple[int, int]]) -> list[Any]:
        parts = self.file.location.read_ranges(ranges) if ranges else []
        if any(len(part) != stop - start for part, (start, stop) in zip(parts, ranges, strict=True)):
            raise ReadError(f"Cannot read {self.label}: the file is truncated or damaged. Copy it again.")
        return parts

    def _read_plain(self, address: int, extent: tuple[int, ...], box: Region) -> np.ndarray:
        """A box of values that are stored unfiltered, in row-major order."""
        shape, width = _shape(box), self.stored.itemsize
        strides = [math.prod(extent[axis + 1 :]) * width for axis in range(len(extent))]
        first = address + sum(part.start * stride for part, stride in zip(box, strides, strict=True))
        for split in range(len(shape) + 1):
            span = width + sum((n - 1) * stride for n, stride in zip(shape[split:], strides[split:], strict=True))
            if span - math.prod(shape[split:]) * width <= MOST_WASTED_BYTES * (1 + 7 * self.remote):
                break
        starts = [first + sum(map(int.__mul__, cell, strides)) for cell in np.ndindex(shape[:split])]
        pieces = [
            np.ndarray(shape[split:], self.stored, part, strides=strides[split:])
            for part in self._fetch([(start, start + span) for start in starts])
        ]
        values = pieces[0] if len(pieces) == 1 else np.stack(pieces, dtype=self.stored.base)
        return values.reshape(shape + self.stored.shape)

    def _read_chunks(self, chunks: tuple[int, ...], box: Region, shared: Shared) -> np.ndarray:
        indexed = self.remote or (self.chunk_count <= MOST_INDEXED and not self.file.swmr)
        along = [range(part.start - part.start % n, part.stop, n) for part, n in zip(box, chunks, strict=True)]
        many = math.prod(map(len, along)) > 1
        if not self.remote and (self.chunk_bytes < 4096 and many if self.filters else many or not indexed):
            return self._read_by_library(box, shared)
        corners = list(itertools.product(*along))
        if not self.filters and not many:
            place = self._index(shared).get(corners[0])
            if place is None:
                return self._read_by_library(box, shared)
            return self._read_plain(place[0], chunks, _relative(box, corners[0]))
        stored = self._stored_by_index(corners, shared) if indexed else self._stored_by_lookup(corners, shared)
        if not many:
            return self._decoded(chunks, corners[0], stored.get(corners[0]), box, shared)
        result, origin = np.empty(_shape(box), self.stored), [part.start for part in box]
        for corner in corners:
            overlap = tuple(
                slice(max(part.start, start), min(part.stop, start + n))
                for part, start, n in zip(box, corner, chunks, strict=True)
            )
            result[_relative(overlap, origin)] = self._decoded(chunks, corner, stored.get(corner), overlap, shared)
        return result

    def _index(self, shared: Shared) -> ChunkIndex:
        def build() -> ChunkIndex:
            with HandlePool.of(shared).dataset(self.file, self.path) as dataset:
                return _chunk_index(dataset)

        return shared.cached((self.file, self.path), build) if self.index is None else self.index

    def _stored_by_index(self, corners: list[tuple[int, ...]], shared: Shared) -> dict[Any, tuple[int, Any]]:
        index = self._index(shared)
        places = {corner: index[corner] for corner in corners if corner in index}
        parts = self._fetch([(address, address + size) for address, size, _ in places.values()])
        return {corner: (place[2], part) for (corner, place), part in zip(places.items(), parts, strict=True)}

    def _stored_by_lookup(self, corners: list[tuple[int, ...]], shared: Shared) -> dict[Any, tuple[int, Any]]:
        stored = {}
        with HandlePool.of(shared).dataset(self.file, self.path) as dataset:
            for corner in corners:
                try:
                    stored[corner] = dataset.read_direct_chunk(corner)
                except H5_ERRORS:
                    continue  # Unwritten or damaged: the library's own read tells which.
        return stored

    def _decoded(
        self, chunks: tuple[int, ...], corner: tuple[int, ...], stored: Any, box: Region, shared: Shared
    ) -> np.ndarray:
        if stored is None:
            return self._read_by_library(box, shared)
        skipped, data = stored
        # A dataset may store the chunks at its edges unfiltered, by an option that h5py does not show.
        at_edge = any(start + n > size for start, n, size in zip(corner, chunks, self.extent, strict=True))
        if self.filters and at_edge and len(data) == self.chunk_bytes:
            return self._read_by_library(box, shared)
        data = filters.decode(data, self.filters, skipped, self.chunk_bytes)
        return np.ndarray(chunks, self.stored, data)[_relative(box, corner)]


def native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind == "O" else dtype.newbyteorder("=")


def read_box(dataset: Any, box: Region, dtype: np.dtype, verbatim: bool) -> np.ndarray:
    """A box of an open dataset, read by the library."""
    shape, selection = _shape(box), dataset.get_space()
    values = np.zeros(shape, dtype)
    if shape:
        selection.select_hyperslab(tuple(part.start for part in box), shape)
    memory_type = dataset.get_type() if verbatim else h5t.py_create(dtype)
    dataset.read(h5s.create_simple(shape) if shape else h5s.create(h5s.SCALAR), selection, values, memory_type)
    return values


def _is_verbatim(type: Any, dtype: np.dtype) -> bool:
    """Whether the stored bytes are already values of the dtype that h5py gives."""
    return not dtype.hasobject and type.equal(h5t.py_create(dtype, logical=True))


def _chunk_index(dataset: h5py.h5d.DatasetID) -> ChunkIndex:
    chunks: list[Any] = []
    dataset.chunk_iter(chunks.append)
    return {chunk.chunk_offset: (chunk.byte_offset, chunk.size, chunk.filter_mask) for chunk in chunks}


def _shape(box: Region) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def _relative(box: Region, origin: Sequence[int]) -> Region:
    return tuple(slice(part.start - start, part.stop - start) for part, start in zip(box, origin, strict=True))
