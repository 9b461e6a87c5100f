"""An HDF5 dataset as an array that many threads read at once.

h5py finds where the bytes are. Fetching and decoding them happens here, outside its lock, whenever the stored type
and filters allow. Everything else is left to h5py.
"""

from __future__ import annotations

import copy
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from h5py import h5d, h5s, h5t

from sciduck_nb.errors import LimitError, ReadError
from sciduck_nb.formats.hdf5 import filters, strings, virtual
from sciduck_nb.formats.hdf5.datatypes import as_h5py_reads
from sciduck_nb.formats.hdf5.files import H5_ERRORS, Found, HandlePool, Handles, Hdf5File, encoded, shown
from sciduck_nb.formats.hdf5.heaps import already_fetched
from sciduck_nb.formats.hdf5.raw import ChunkIndex, Place, remote_place
from sciduck_nb.formats.hdf5.references import address_of
from sciduck_nb.formats.hdf5.structures import UNUSUAL
from sciduck_nb.formats.strided import read_strided
from sciduck_nb.tables import ChunkedArray, Region, Shared, regular_edges

#: So few chunks are located when the dataset is described, so that a scan never has to open the file with h5py.
FEW_CHUNKS = 64
#: Up to this many chunks are located in one pass. Past it, a local chunk is looked up when it is read.
MOST_INDEXED = 16_384
#: When there are over a thousand chunks, small ones are presented to the scan in groups of up to this size.
GROUP_BYTES = 256 << 10
#: Remote chunks are fetched in runs of up to this decoded size, as long as this many runs remain to overlap.
REMOTE_GROUP_BYTES, FEWEST_REMOTE_GROUPS = 4 << 20, 32
#: A run of chunks smaller than this is read in one go, up to so many bytes.
TINY_CHUNK_BYTES, MOST_RUN_BYTES = 4096, 64 << 20
MOST_EDGES = 1 << 22
MOST_CHUNK_BYTES = 4 << 30

#: A chunk's first cell.
Corner = tuple[int, ...]
#: A dtype to read into, with the HDF5 type that describes it.
Memory = tuple[np.dtype, Any]


def open_array(handles: Handles, file: Hdf5File, path: str | bytes, label: str | None = None) -> ChunkedArray:
    """The dataset at a path, with the values h5py gives. It outlives `handles`, and describing it reads no chunk."""
    return array_of(handles, handles.dataset(file, path), label)


def array_of(
    handles: Handles, found: Found, label: str | None = None, memory: Memory | None = None, depth: int = 0
) -> ChunkedArray:
    """Its `read` takes any box, also one that spans chunks. The axes of an array type follow the dataset's own."""
    memory = memory or as_h5py_reads(found.id.get_type().encode())
    properties = found.id.get_create_plist()
    array = Hdf5Array(found, properties, label or found.label, memory, handles.is_at_rest(found.file))
    if array.chunks and (array.remote or array.filters) and (structures := handles.structures(found.file)):
        with suppress(*UNUSUAL):
            layout = structures.layout(address_of(found.id))
            array.plain_edges = layout[0] > 3 and bool(layout[2] & 1)
            array.layout = layout if array.remote and not structures.base else b""
    is_text = array.stored.hasobject and len(array.shape) <= 1 and found.id.get_type().get_class() == h5t.STRING
    if is_text and (structures := handles.structures(found.file)) and not structures.base:
        array.pointers = found.id.get_offset()  # None unless it is contiguous, written and in this file.
    if properties.get_layout() != h5d.VIRTUAL:
        return array
    return virtual.array_of(handles, found, array, partial(array_of, memory=memory, depth=depth + 1), depth)


class Hdf5Array(ChunkedArray):
    #: `read` takes a box across chunks, and is faster that way.
    spans_chunks = True
    #: For a variable-length string or a contiguous list of them, the address of their pointers.
    pointers: int | None = None
    #: Whether the chunks at the edges may be stored unfiltered, by an option that h5py does not show.
    plain_edges = True

    def __init__(self, found: Found, properties: Any, label: str, memory: Memory, at_rest: bool) -> None:
        dataset, layout = found.id, properties.get_layout()
        self.file, self.path, self.label, self.remote = found.file, found.path, label, found.file.remote
        self.extent: tuple[int, ...] = dataset.shape or ()
        self.stored, self.memory_type = memory
        self.shape, self.dtype = self.extent + self.stored.shape, self.stored.base.newbyteorder("=")
        self.filters = filters.filters_of(properties)
        self.at_rest = at_rest
        #: Only objects lie in heaps.
        self.native = not self.stored.hasobject or layout == h5d.VIRTUAL
        self.stamp = self.file.location.stamp() if self.at_rest and not (self.remote or self.file.swmr) else None
        self.item_bytes: int = dataset.get_type().get_size()
        verbatim = not self.stored.hasobject and self.memory_type.equal(dataset.get_type())
        self.direct = verbatim and self.at_rest and filters.can_decode(self.filters)
        self.chunks: tuple[int, ...] = properties.get_chunk() if layout == h5d.CHUNKED else ()
        self.address: int | None = None
        self.index: ChunkIndex | None = None
        #: The layout message of a remote dataset, which leads to its chunk index.
        self.layout = b""
        self.edges = None
        if self.chunks:
            if self._describe_chunks() <= FEW_CHUNKS and self.direct and self.indexed and not self.remote:
                self.index = _chunk_index(dataset)
        elif properties.get_external_count():
            _check_raw_files(found, properties)
        elif layout == h5d.CONTIGUOUS and (size := dataset.get_storage_size()) and self.direct:
            self.address = dataset.get_offset()
            if self.address is not None and size < math.prod(self.extent) * self.stored.itemsize:
                raise ReadError(f"{label} is damaged: its shape, {self.extent}, is larger than its storage.")

    def moved(
        self, file: Hdf5File, stamp: Any, path: str, extent: Corner, address: int | None, index: ChunkIndex | None
    ) -> Hdf5Array:
        """A dataset that is stored in the same way, in another file."""
        other = copy.copy(self)
        other.file, other.stamp, other.remote = file, stamp, file.remote
        other.path, other.label = encoded(path), f"{path} in {file}"
        other.extent, other.shape, other.index = extent, extent + self.stored.shape, index
        other.address, other.pointers = (address, None) if self.direct else (None, address)
        if other.chunks:
            other._describe_chunks()
        return other

    def _describe_chunks(self) -> int:
        """Gives their number."""
        self.chunk_bytes = math.prod(self.chunks) * self.stored.itemsize
        if self.filters and self.chunk_bytes > MOST_CHUNK_BYTES:
            raise LimitError(f"{self.label} has compressed chunks of over 4 GiB. Rechunk it with h5repack.")
        counts = [-(-size // step) for size, step in zip(self.extent, self.chunks, strict=True)]
        steps, size, count = list(self.chunks), self.chunk_bytes, math.prod(counts)
        most = GROUP_BYTES if count > 1024 else 0
        if self.remote:
            most = max(most, min(REMOTE_GROUP_BYTES, count * size // FEWEST_REMOTE_GROUPS))
        for axis in reversed(range(len(steps))):
            factor = max(1, min(counts[axis], most // size))
            steps[axis], size = steps[axis] * factor, size * factor
        if any(length // step > MOST_EDGES for length, step in zip(self.extent, steps, strict=True)):
            raise LimitError(f"{self.label} has shape {self.extent}: over {MOST_EDGES:,} chunks along one axis.")
        self.edges = regular_edges(self.shape, (*steps, *self.stored.shape))
        self.reads_part = not self.filters or (self.remote and size > self.chunk_bytes)
        self.indexed = self.remote or (count <= MOST_INDEXED and self.at_rest and not self.file.swmr)
        return count

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        box, inner = region[: len(self.extent)], region[len(self.extent) :]
        try:
            if any(part.start >= part.stop for part in box):
                values = np.empty(_shape(box), self.stored)
            elif self.address is not None:
                values = self._read_plain(self.address, self.extent, box)
            elif (texts := self._read_strings(box)) is not None:
                values = texts
            elif self.chunks:
                values = (self._read_filtered if self.filters else self._read_unfiltered)(box, shared)
            else:
                values = self._read_by_library(box, shared)
        finally:
            self.check_unchanged()
        index: Any = (..., *inner)
        return values[index].astype(self.dtype, copy=False)

    def check_unchanged(self) -> None:
        if self.stamp is not None and self.file.location.stamp() != self.stamp:
            raise ReadError(
                f"Cannot read {self.label}: the file changed or went away during the query. "
                "Run it again, with swmr := true if the file is being written."
            )

    def _open(self, shared: Shared) -> AbstractContextManager[Any]:
        return HandlePool.of(shared).dataset(replace(self.file, native=self.native), self.path)

    def _read_by_library(self, box: Region, shared: Shared) -> np.ndarray:
        # Asking for a chunk's bytes would make a writer flush it.
        checked = self._checked_chunks(box, shared) if self.filters and self.at_rest else {}
        places = self._written(checked, shared) if self.remote else {}
        fetched = {place[0]: checked[corner] for corner, place in places.items()}
        filters.load_plugins(self.filters)
        shape = _shape(box)
        values = np.zeros(shape, self.stored)
        with self._open(shared) as dataset, already_fetched(fetched):
            selection = dataset.get_space()
            if shape:
                selection.select_hyperslab(tuple(part.start for part in box), shape)
            try:
                dataset.read(h5s.create_simple(shape), selection, values, self.memory_type)
            except H5_ERRORS:
                filters.raise_if_missing(self.filters, self.label)
                raise
        return values

    def _checked_chunks(self, box: Region, shared: Shared) -> dict[Corner, Any]:
        """Of objects the size is not known: they are stored as pointers of up to twice the size that h5py tells."""
        row = math.prod(self.chunks[1:]) * self.item_bytes
        least, most = (0, 2 * row) if self.stored.hasobject else (row, row)
        stored = self._stored(list(itertools.product(*self._corners_along(box))), shared)
        for corner, skipped, data in stored:
            if not self._may_be_plain(corner, data):
                applied = filters.applied(self.filters, skipped)
                filters.decode([data], applied, least * self._rows_in(corner), most * self.chunks[0])
        return {corner: data for corner, _, data in stored}

    def _rows_in(self, corner: Corner) -> int:
        """Programs that compress chunks themselves often store no more of the last."""
        return min(self.chunks[0], self.extent[0] - corner[0])

    def _may_be_plain(self, corner: Corner, data: Any) -> bool:
        if not (self.filters and self.plain_edges):
            return False
        at_edge = any(start + n > size for start, n, size in zip(corner, self.chunks, self.extent, strict=True))
        return at_edge and (self.stored.hasobject or len(data) == math.prod(self.chunks) * self.item_bytes)

    def _read_strings(self, box: Region) -> np.ndarray | None:
        if self.pointers is None or 1 < (count := math.prod(_shape(box))) < strings.FEWEST_STRINGS:
            return None
        location, read = self.file.location, strings.read_string if count == 1 else strings.read_strings
        return read(location, read_strided(location, self.pointers, [16] * len(box), strings.POINTER, box, self.label))

    def _read_plain(self, address: int, extent: tuple[int, ...], box: Region) -> np.ndarray:
        strides = [math.prod(extent[axis + 1 :]) * self.stored.itemsize for axis in range(len(extent))]
        if box and _shape(box)[1:] == extent[1:] and not self.remote:
            rows = box[0]
            return self._read_spans(
                [[address + rows.start * strides[0], address + rows.stop * strides[0]]], _shape(box)
            )
        return read_strided(self.file.location, address, strides, self.stored, box, self.label)

    def _read_unfiltered(self, box: Region, shared: Shared) -> np.ndarray:
        whole_rows = self.chunks[1:] == self.extent[1:] == _shape(box)[1:] and self.chunk_bytes >= TINY_CHUNK_BYTES
        local = self.direct and self.indexed and not self.remote
        if local and whole_rows and (values := self._read_rows(box[0], shared)) is not None:
            return values
        along = self._corners_along(box)
        count = math.prod(map(len, along))
        if not (self.direct and self.indexed) or (self.chunk_bytes < 16 * TINY_CHUNK_BYTES and self._is_run(count)):
            return self._read_by_library(box, shared)
        index = self._written(itertools.product(*along), shared)
        whole = [corner for corner in index if self._covers(box, corner) or self.chunk_bytes <= GROUP_BYTES]
        pieces = self._decode_all(whole, box, shared)
        for corner in set(index) - set(whole):
            inside = _relative(self._overlap(box, corner), corner)
            pieces[corner] = self._read_plain(index[corner][0], self.chunks, inside)
        return self._assemble(box, pieces, shared)

    def _read_rows(self, rows: slice, shared: Shared) -> np.ndarray | None:
        """Whole rows of unfiltered chunks, read straight into place. None if one of the chunks is unwritten."""
        step, zeros = self.chunks[0], (0,) * (len(self.chunks) - 1)
        width, spans = self.chunk_bytes // step, list[list[int]]()
        for first in range(rows.start - rows.start % step, rows.stop, step):
            if (place := self._place(shared, (first, *zeros))) is None:
                return None
            start, stop = place[0] + max(rows.start - first, 0) * width, place[0] + min(rows.stop - first, step) * width
            if spans and spans[-1][1] == start:
                spans[-1][1] = stop
            else:
                spans.append([start, stop])
        return self._read_spans(spans, (rows.stop - rows.start, *self.extent[1:]))

    def _read_spans(self, spans: list[list[int]], shape: tuple[int, ...]) -> np.ndarray:
        left = data = filters.scratch(sum(stop - start for start, stop in spans))
        with self.file.location.open() as file:
            for start, stop in spans:
                file.seek(start)
                if file.readinto(left[: stop - start]) != stop - start:  # type: ignore[attr-defined]
                    raise _damaged(self.label)
                left = left[stop - start :]
        return np.ndarray(shape, self.stored, data)

    def _read_filtered(self, box: Region, shared: Shared) -> np.ndarray:
        along = self._corners_along(box)
        if self.chunk_bytes < TINY_CHUNK_BYTES and self._is_run(math.prod(map(len, along))):
            with suppress(ValueError):  # A chunk is not of full size, which the last need not be.
                values, origin = self._read_run(along, shared), [starts.start for starts in along]
                return self._read_by_library(box, shared) if values is None else values[_relative(box, origin)]
        corners = list(itertools.product(*along))
        if self.indexed:
            corners = list(self._written(corners, shared))
        whole = [corner for corner in corners if self._covers(box, corner)]
        pieces = self._decode_all(whole, box, shared) if self.direct else {}
        # A chunk that the box cuts is likely to be wanted again, by the box next to it.
        cut = sorted(set(corners) - set(whole))
        together = max(1, REMOTE_GROUP_BYTES // self.chunk_bytes) if self.remote else 1
        for first in range(0, len(cut), together):
            read = cache(partial(self._read_chunks, cut[first : first + together], shared))
            for corner in cut[first : first + together]:
                chunk = shared.cached((id(self), "chunk", corner), lambda: read()[corner])  # noqa: B023
                pieces[corner] = chunk[_relative(self._overlap(box, corner), corner)]
        return self._assemble(box, pieces, shared)

    def _read_run(self, along: list[range], shared: Shared) -> np.ndarray | None:
        """Whole tiny chunks, decoded together. None unless each of them went through every filter."""
        counts, rank = list(map(len, along)), len(along)
        if not self.direct or math.prod(counts) * self.chunk_bytes > MOST_RUN_BYTES:
            return None
        stored = self._stored(list(itertools.product(*along)), shared)
        chunks = [data for corner, skipped, data in stored if not (skipped or self._may_be_plain(corner, data))]
        if len(chunks) < math.prod(counts):
            return None
        data = filters.decode_joined(chunks, self.filters, self.chunk_bytes)
        tiles = np.ndarray((*counts, *self.chunks), self.stored, data)
        rows = np.moveaxis(tiles, range(rank), range(0, 2 * rank, 2))
        return rows.reshape(*np.multiply(counts, self.chunks), *self.stored.shape)

    def _read_chunks(self, corners: list[Corner], shared: Shared) -> dict[Corner, np.ndarray]:
        box = tuple(slice(0, size) for size in self.extent)
        decoded = self._decode_all(corners, box, shared) if self.direct else {}
        left = set(corners) - set(decoded)
        return decoded | {corner: self._read_by_library(self._overlap(box, corner), shared) for corner in left}

    def _assemble(self, box: Region, pieces: dict[Corner, np.ndarray], shared: Shared) -> np.ndarray:
        """The library reads the chunks that `pieces` lacks, which gives the unwritten ones their fill value."""
        if not pieces:
            return self._read_by_library(box, shared)
        corners = list(itertools.product(*self._corners_along(box)))
        if len(corners) == 1:
            return pieces[corners[0]]
        result, origin = np.empty(_shape(box), self.stored), [part.start for part in box]
        for corner in corners:
            overlap = self._overlap(box, corner)
            piece = pieces.pop(corner) if corner in pieces else self._read_by_library(overlap, shared)
            result[_relative(overlap, origin)] = piece
        return result

    def _decode_all(self, corners: list[Corner], box: Region, shared: Shared) -> dict[Corner, np.ndarray]:
        """The part of the box in each of these chunks, leaving out any that only the library can tell."""
        pieces = {}
        for corner, skipped, data in self._stored(corners, shared):
            if not self._may_be_plain(corner, data):
                shape, applied = (self._rows_in(corner), *self.chunks[1:]), filters.applied(self.filters, skipped)
                for chunk in (
                    filters.decode([data], applied, math.prod(shape) * self.item_bytes, self.chunk_bytes) or ()
                ):
                    values = np.ndarray(shape, self.stored, chunk)
                    pieces[corner] = values[_relative(self._overlap(box, corner), corner)]
        return pieces

    def _stored(self, corners: list[Corner], shared: Shared) -> list[tuple[Corner, int, Any]]:
        """The filter mask and bytes of those chunks that have been written."""
        return (self._fetch if self.indexed else self._look_up)(corners, shared)

    def _fetch(self, corners: list[Corner], shared: Shared) -> list[tuple[Corner, int, Any]]:
        index = self._written(corners, shared)
        places = list(index.values())
        parts = self.file.location.read_ranges([(start, start + size) for start, size, _ in places]) if places else []
        if any(len(part) != size for part, (_, size, _) in zip(parts, places, strict=True)):
            raise _damaged(self.label)
        return [(corner, place[2], part) for corner, place, part in zip(index, places, parts, strict=True)]

    def _written(self, corners: Iterable[Corner], shared: Shared) -> ChunkIndex:
        return {corner: place for corner in corners if (place := self._place(shared, corner))}

    def _look_up(self, corners: list[Corner], shared: Shared) -> list[tuple[Corner, int, Any]]:
        stored: list[Any] = []
        with self._open(shared) as dataset:
            # Until one chunk is written, h5py takes a chunk's size from uninitialised memory.
            if shared.cached((id(self), "written"), partial(dataset.chunk_iter, lambda chunk: True)):
                for corner in corners:
                    try:
                        stored.append((corner, *dataset.read_direct_chunk(corner)))
                    except H5_ERRORS:
                        continue  # Unwritten, or damaged. The library's own read tells which.
        return stored

    def _place(self, shared: Shared, corner: Corner) -> Place | None:
        """None for a chunk that has not been written."""

        def build() -> ChunkIndex:
            with self._open(shared) as dataset:
                return _chunk_index(dataset)

        if self.index is None:
            with suppress(*UNUSUAL):
                return remote_place(self.file.location, self.layout, corner, shared)
            self.index = shared.cached((id(self), "index"), build)
        return self.index.get(corner)

    def _is_run(self, chunk_count: int) -> bool:
        return chunk_count > 16 and not self.remote

    def _corners_along(self, box: Region) -> list[range]:
        return [range(part.start - part.start % n, part.stop, n) for part, n in zip(box, self.chunks, strict=True)]

    def _overlap(self, box: Region, corner: Corner) -> Region:
        bounds = zip(box, corner, self.chunks, strict=True)
        return tuple(slice(max(part.start, start), min(part.stop, start + n)) for part, start, n in bounds)

    def _covers(self, box: Region, corner: Corner) -> bool:
        bounds = zip(box, corner, self.chunks, self.extent, strict=True)
        return all(part.start <= start and part.stop >= min(start + n, size) for part, start, n, size in bounds)


def _check_raw_files(found: Found, properties: Any) -> None:
    """The library gives zeros for whatever lies past the end of one."""
    if found.file.remote:
        raise ReadError(f"{found.label} keeps its values in other, raw files. Download them all to read it.")
    left = found.id.get_storage_size()
    for name, offset, size in map(properties.get_external, range(properties.get_external_count())):
        raw, used = found.file.beside(os.fsdecode(name), "HDF5_EXTFILE_PREFIX"), min(size, left)
        if used and (raw is None or raw.location.size() < offset + used):
            raise ReadError(f"{found.label} keeps its values in {shown(name)}, which is missing or truncated.")
        left -= used


def _damaged(label: str) -> ReadError:
    return ReadError(f"Cannot read {label}: the file is truncated or damaged. Copy it again.")


def _chunk_index(dataset: h5d.DatasetID) -> ChunkIndex:
    chunks: list[Any] = []
    dataset.chunk_iter(chunks.append)
    return {chunk.chunk_offset: (chunk.byte_offset, chunk.size, chunk.filter_mask) for chunk in chunks}


def _shape(box: Region) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def _relative(box: Region, origin: Sequence[int]) -> Region:
    return tuple(slice(part.start - start, part.stop - start) for part, start in zip(box, origin, strict=True))
