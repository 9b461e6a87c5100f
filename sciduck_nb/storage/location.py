"""Where bytes live. Formats read through a Location and never open a path themselves."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import BinaryIO, TypeVar

from sciduck_nb.storage.threads import gather

T = TypeVar("T")
Buffer = bytes | memoryview


class NotListable(OSError):
    """The server cannot say what a folder holds. Its files may still be readable by name."""


class ListingRefused(NotListable):
    """The server answered 401 or 403, so the folder cannot be taken for an empty one."""


class Location(ABC):
    """A file or folder, read-only and picklable. `str()` is safe to show: it holds no credentials.

    Only a missing object raises FileNotFoundError. Any other failure is another OSError.
    """

    #: The path on this machine, for libraries that open files themselves. None when remote.
    local_path: str | None = None

    @property
    def remote(self) -> bool:
        """Whether reads wait on a network, so that they are worth overlapping."""
        return self.local_path is None

    @abstractmethod
    def child(self, relative: str) -> Location: ...

    @property
    @abstractmethod
    def parent(self) -> Location: ...

    @abstractmethod
    def read(self) -> Buffer: ...

    @abstractmethod
    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[Buffer]:
        """The bytes of each (start, stop). A range is cut short only by the end of the file."""

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def children(self) -> list[str]:
        """Sorted names directly inside this folder."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """A seekable binary file."""

    @abstractmethod
    def stamp(self) -> Hashable:
        """A value that changes when the object does, as far as that is cheap to know."""

    def read_range(self, start: int, stop: int) -> Buffer:
        return self.read_ranges([(start, stop)])[0]

    def read_tail(self, count: int) -> Buffer:
        """The last bytes, in one request where the server allows."""
        size = self.size()
        return self.read_range(max(size - count, 0), size)

    @property
    def name(self) -> str:
        return os.path.basename(str(self))

    def sibling(self, path: str) -> Location:
        """What a path stored in this file means: relative to its folder, or absolute on the same server."""
        return LocalLocation(path) if os.path.isabs(path) else self.parent.child(path)

    def is_folder(self) -> bool:
        return self.local_path is not None and os.path.isdir(self.local_path)

    def entries(self) -> dict[str, bool]:
        """`children`, each with whether it is a folder, at no more cost in requests."""
        return {name: self.child(name).is_folder() for name in self.children()}

    def links(self) -> set[str]:
        """The children that are symbolic links."""
        return set()


def for_each(function: Callable[[Location], T], locations: Sequence[Location]) -> list[T]:
    """`function` of each location. Remote ones are taken together."""
    remote = any(location.remote for location in locations)
    return gather(function, locations) if remote else list(map(function, locations))


def read_all(locations: Sequence[Location]) -> list[Buffer | None]:
    """Each object, or None where it is missing. Remote ones are fetched together."""

    def read(location: Location) -> Buffer | None:
        try:
            return location.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    return for_each(read, locations)


@dataclass(frozen=True)
class LocalLocation(Location):
    local_path: str

    def __str__(self) -> str:
        return self.local_path

    def child(self, relative: str) -> LocalLocation:
        return LocalLocation(f"{self.local_path.removesuffix('/')}/{relative}" if relative else self.local_path)

    @property
    def parent(self) -> LocalLocation:
        return LocalLocation(os.path.dirname(self.local_path))

    def read(self) -> bytes:
        with open(self.local_path, "rb", buffering=0) as file:
            return file.read()

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[Buffer]:
        with self.open() as file:
            size = os.fstat(file.fileno()).st_size
            parts: list[Buffer] = []
            for start, stop in ranges:
                file.seek(min(start, size))
                parts.append(file.read(max(0, min(stop, size) - start)))
            return parts

    def size(self) -> int:
        return os.path.getsize(self.local_path)

    def exists(self) -> bool:
        return os.path.exists(self.local_path)

    def children(self) -> list[str]:
        return sorted(os.listdir(self.local_path))

    def entries(self) -> dict[str, bool]:
        with os.scandir(self.local_path) as entries:
            return {e.name: os.path.isdir(e) if e.is_symlink() else e.is_dir() for e in entries}

    def links(self) -> set[str]:
        with os.scandir(self.local_path) as entries:
            return {entry.name for entry in entries if entry.is_symlink()}

    def open(self) -> BinaryIO:
        return open(self.local_path, "rb")

    def stamp(self) -> Hashable:
        try:
            status = os.stat(self.local_path)
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size
