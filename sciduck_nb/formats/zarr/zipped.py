"""The members of a zip file as Locations, read by byte range wherever the file is."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO, NamedTuple

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.zarr.compression import MOST_CHUNK_BYTES
from sciduck_nb.storage import Location

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ROOT_DOCUMENTS = {"zarr.json", ".zgroup", ".zarray"}
#: Enough for the name and extra fields of most local headers, so that one read fetches header and data.
_HEADER_ALLOWANCE = 512


class _Entry(NamedTuple):
    offset: int
    method: int
    stored_size: int
    size: int
    checksum: int


class _Archive:
    def __init__(self, file: Location) -> None:
        self.file = file
        with file.open() as handle, zipfile.ZipFile(handle) as archive:
            # Of members with one name the last counts, since zarr appends a rewritten key.
            self.entries = {
                info.filename.replace("\\", "/").removeprefix("./").lstrip("/"): _Entry(
                    info.header_offset, info.compress_type, info.compress_size, info.file_size, info.CRC
                )
                for info in archive.infolist()
                if not info.is_dir()
            }
        self.folders: dict[str, set[str]] = defaultdict(set)
        for path in self.entries:
            while path:
                path, _, name = path.rpartition("/")
                if name in self.folders[path]:
                    break
                self.folders[path].add(name)


def open_zip(file: Location) -> ZipLocation:
    """The store in a zip: its top level, or the one folder that was zipped."""
    try:
        root = ZipLocation(_Archive(file), "")
    except zipfile.BadZipFile:
        raise SourceError(
            f"{file} is not a zip file, or is cut short. A Zarr store is a folder or a zip of one."
        ) from None
    while len(names := [name for name in root.children() if name not in ("__MACOSX", ".DS_Store")]) == 1:
        if names[0] in _ROOT_DOCUMENTS or root.child(names[0]).path not in root.archive.folders:
            break
        root = root.child(names[0])
    return root


@dataclass(frozen=True)
class ZipLocation(Location):
    archive: _Archive
    path: str

    def __str__(self) -> str:
        return f"{self.archive.file}/{self.path}".rstrip("/")

    @property
    def remote(self) -> bool:
        return self.archive.file.local_path is None

    def child(self, relative: str) -> ZipLocation:
        return ZipLocation(self.archive, f"{self.path}/{relative}".strip("/"))

    @property
    def parent(self) -> ZipLocation:
        return ZipLocation(self.archive, self.path.rpartition("/")[0])

    def read(self) -> bytes | memoryview:
        entry = self._entry()
        if entry.size > MOST_CHUNK_BYTES:
            raise OSError(f"{self} is past the limit of {MOST_CHUNK_BYTES:,} bytes")
        if entry.method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            data = self._stored(entry)
            if entry.method == zipfile.ZIP_DEFLATED:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, entry.size + 1)
        else:
            raise OSError(f"{self} uses zip method {entry.method}. Unzip the store, or zip it with deflate")
        if zlib.crc32(data) != entry.checksum:
            raise OSError(f"{self} does not match its checksum in the zip file")
        return data

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes | memoryview]:
        entry = self._entry()
        if entry.method != zipfile.ZIP_STORED:
            return [self._inflated[start:stop] for start, stop in ranges]
        first = self._first_byte
        return self._fetch([(first + min(start, entry.size), first + min(stop, entry.size)) for start, stop in ranges])

    @cached_property
    def _inflated(self) -> memoryview:
        """A compressed member can only be read whole, so it is kept for the next range."""
        return memoryview(self.read())

    @property
    def nbytes(self) -> int:
        """What this may come to hold, for a cache that keeps it."""
        entry = self.archive.entries.get(self.path)
        return entry.size if entry and entry.method != zipfile.ZIP_STORED else 0

    @cached_property
    def _first_byte(self) -> int:
        start = self._entry().offset
        return start + self._header_size(self._fetch([(start, start + _LOCAL_HEADER.size)])[0])

    def size(self) -> int:
        return self._entry().size

    def exists(self) -> bool:
        return self.path in self.archive.entries or self.path in self.archive.folders

    def children(self) -> list[str]:
        return sorted(self.archive.folders.get(self.path, ()))

    def open(self) -> BinaryIO:
        return io.BytesIO(self.read())

    def stamp(self) -> Hashable:
        return self.archive.file.stamp()

    def _entry(self) -> _Entry:
        if self.path not in self.archive.entries:
            raise FileNotFoundError(str(self))
        return self.archive.entries[self.path]

    def _stored(self, entry: _Entry) -> bytes | memoryview:
        (data,) = self._fetch([(entry.offset, entry.offset + _HEADER_ALLOWANCE + entry.stored_size)])
        start = self._header_size(data)
        if start > _HEADER_ALLOWANCE:
            return self._fetch([(entry.offset + start, entry.offset + start + entry.stored_size)])[0]
        return memoryview(data)[start : start + entry.stored_size]

    def _header_size(self, header: bytes | memoryview) -> int:
        if len(header) < _LOCAL_HEADER.size or header[:4] != b"PK\x03\x04":
            raise OSError(f"{self} is not where the zip file's directory says")
        return _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(header)[1:])

    def _fetch(self, ranges: Sequence[tuple[int, int]]) -> list[bytes | memoryview]:
        try:
            return self.archive.file.read_ranges(ranges)
        except FileNotFoundError:
            # Only a member that the directory lacks is "not found".
            raise OSError(f"{self.archive.file} has been deleted") from None
