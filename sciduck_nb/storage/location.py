"""Where bytes live. Formats read through a Location and never open a path themselves."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

Buffer = bytes | memoryview


class Location(ABC):
    """A file or folder, read-only and picklable. `str()` is safe to show: it holds no credentials.

    Only a missing object raises FileNotFoundError. Any other failure is another OSError.
    """

    #: The path on this machine, for libraries that open files themselves. None when remote.
    local_path: str | None = None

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


@dataclass(frozen=True)
class LocalLocation(Location):
    local_path: str

    def __str__(self) -> str:
        return self.local_path

    def child(self, relative: str) -> LocalLocation:
        return LocalLocation(f"{self.local_path}/{relative}" if relative else self.local_path)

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

    def open(self) -> BinaryIO:
        return open(self.local_path, "rb")

    def stamp(self) -> Hashable:
        try:
            status = os.stat(self.local_path)
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size
