"""Opens HDF5 files read-only and without locks, and follows their links from file to file."""

from __future__ import annotations

import functools
import os
import posixpath
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

import h5py
from h5py import h5d, h5f, h5fd, h5g, h5l, h5o, h5p, h5s

from sciduck_nb.errors import Error, SourceError, suggest
from sciduck_nb.formats.hdf5.heaps import Damaged, HeapChecker
from sciduck_nb.formats.hdf5.structures import Structures
from sciduck_nb.storage.location import LocalLocation, Location
from sciduck_nb.tables import Shared

#: What h5py raises when the library fails.
H5_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError)
MOST_LINKS = 32
MOST_IDLE_FILES = 16
#: Whether to lock, and whether to go on where the file system cannot. The first is ours.
_LOCKING = [(False, False), (True, True), (True, False), (False, True)]


def encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def shown(name: bytes) -> str:
    """Bytes that are not UTF-8 are spelled out, so that different names stay different."""
    return name.decode("utf-8", "backslashreplace")


def stored_name(name: bytes, exists: Callable[[bytes], bool]) -> bytes | None:
    """The name as the file has it, given that or what `shown` makes of it."""
    if exists(name):
        return name
    unescaped = re.sub(rb"\\x([89a-f][0-9a-f])", lambda match: bytes([int(match[1], 16)]), name)
    return unescaped if unescaped != name and exists(unescaped) else None


@dataclass(frozen=True)
class Hdf5File:
    """A file that can be opened anywhere. It pickles, and holds nothing open."""

    location: Location
    swmr: bool = False
    #: Open a local file with the library's own driver. That is quicker and finds the sources of virtual datasets,
    #: but it checks no heap.
    native: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "swmr", self.swmr and not self.remote)

    def __str__(self) -> str:
        return str(self.location)

    @property
    def remote(self) -> bool:
        return self.location.remote

    @contextmanager
    def open(self, wanted: str = "") -> Iterator[h5py.File]:
        """The open file. Reach objects that may be behind an external link with `Handles.find`."""
        with ExitStack() as stack:
            try:
                opened = self._open_natively() or _open_checked(stack.enter_context(self.location.open()))
            except Error:
                raise
            except H5_ERRORS as error:
                purpose = f" to read {wanted}" if wanted else ""
                raise SourceError(f"Cannot open {self}{purpose}: {_reason(error)}") from error
            yield stack.enter_context(h5py.File(opened))

    def _open_natively(self) -> h5f.FileID | None:
        """Only the library's own driver notices a writer, and can follow one. Without a writer, this gives None."""
        if (path := self.location.local_path) is None:
            return None
        try:
            opened = _open_local(path, h5f.ACC_RDONLY)
        except OSError:
            if not self.swmr:
                raise
            return _open_local(path, h5f.ACC_SWMR_READ)
        return opened if self.native or opened.get_intent() != h5f.ACC_RDONLY else None

    def beside(self, name: str, prefix_variable: str) -> Hdf5File | None:
        """The file that this one refers to by name, looked for where the HDF5 library looks."""
        relative = posixpath.basename(name.replace("\\", "/")) if os.path.isabs(name) else name
        if (path := self.location.local_path) is None:
            # A remote file never leads to this machine's files.
            places = [self.location.sibling(option) for option in dict.fromkeys([name, relative])]
        else:
            here = os.path.dirname(path)
            prefixes = os.environ.get(prefix_variable, "").replace("${ORIGIN}", here).split(os.pathsep)
            folders = [*filter(None, prefixes), here, ".", os.path.dirname(os.path.realpath(path))]
            paths = [name] * os.path.isabs(name) + [os.path.join(folder, relative) for folder in folders]
            places = [LocalLocation(os.path.realpath(option)) for option in paths]
        return next((Hdf5File(place, self.swmr) for place in places if place.exists()), None)


@dataclass(frozen=True, kw_only=True)
class Borrowed(Hdf5File):
    """A file that the user has open and that no path reaches, such as one in memory. It does not pickle."""

    handle: h5py.File = field(compare=False)
    number: Any

    @contextmanager
    def open(self, wanted: str = "") -> Iterator[h5py.File]:
        if not self.handle:
            raise SourceError(f"Cannot read {wanted} in {self}: its h5py.File has been closed.")
        yield self.handle


@functools.cache
def _file_access(attempt: int) -> Any:
    properties = h5p.create(h5p.FILE_ACCESS)
    properties.set_file_locking(*_LOCKING[attempt])
    return properties


def _open_local(path: str, mode: int, attempt: int = 0) -> h5f.FileID:
    """HDF5 shares a file that this process has open already, and then insists on the modes it was opened with."""
    try:
        return h5f.open(os.fsencode(path), mode, _file_access(attempt))
    except OSError as error:
        if "locking" in str(error) and "match" in str(error) and attempt + 1 < len(_LOCKING):
            return _open_local(path, mode, attempt + 1)
        raise


def _open_checked(stream: BinaryIO) -> h5f.FileID:
    checker, properties = HeapChecker(stream), h5p.create(h5p.FILE_ACCESS)
    properties.set_fileobj_driver(h5fd.fileobj_driver, checker)
    opened = h5f.open(b"sciduck_nb", h5f.ACC_RDONLY, properties)
    checker.length_bytes = opened.get_create_plist().get_sizes()[1]
    return opened


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file."
    if isinstance(error, IsADirectoryError):
        return "it is a folder. Name a file, or use a pattern such as 'folder/*.h5'."
    if "signature not found" in str(error):
        return "it is not an HDF5 file."
    if "truncated file" in str(error):
        return f"it is truncated. Copy it again or, if it is being written, pass swmr := true. ({error})"
    if "already open for write" in str(error):
        return "a writer has it open. Pass swmr := true if it writes in SWMR mode."
    return f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class Found:
    """An open object, with the file that really holds it and its path there."""

    file: Hdf5File
    path: bytes
    #: h5py's low-level GroupID, DatasetID or TypeID.
    id: Any
    #: The object as the user named it, for errors.
    label: str


class Handles:
    """Files that stay open until `close`. Use it in a `with` block, from one thread."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._open: dict[Hdf5File, h5py.File] = {}
        self._structures: dict[Hdf5File, Structures | None] = {}

    def __enter__(self) -> Handles:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.clear()
        self._structures.clear()
        self._stack.close()

    def open(self, file: Hdf5File, wanted: str = "") -> h5py.File:
        if file not in self._open:
            self._open[file] = self._stack.enter_context(file.open(wanted))
        return self._open[file]

    def is_at_rest(self, file: Hdf5File) -> bool:
        """Whether the file's bytes show all there is. What a writer here has not flushed, only the library sees."""
        return not isinstance(file, Borrowed) and not self.open(file).id.get_intent() & h5f.ACC_RDWR

    def structures(self, file: Hdf5File) -> Structures | None:
        """A way to read the file without the library, unless it is being written or is unusual."""
        if file not in self._structures:
            opened, self._structures[file] = self.open(file).id, None
            properties = opened.get_create_plist()
            if properties.get_sizes() == (8, 8) and self.is_at_rest(file) and opened.get_intent() == h5f.ACC_RDONLY:
                stream = self._stack.enter_context(file.location.open())
                self._structures[file] = Structures(stream, properties.get_userblock())
        return self._structures[file]

    def member(self, file: Hdf5File, group: Any, name: bytes, address: int) -> Any:
        """Opens the target of a hard link."""
        if not file.native and (structures := self.structures(file)) and structures.is_damaged_virtual(address):
            raise Damaged("the file is damaged, in the sources or fill value of a virtual dataset. Copy it again")
        return h5o.open(group, name)

    def find(self, file: Hdf5File, path: str | bytes) -> Found:
        found = self.follow(file, path)
        if found.file.native or not _is_growing_virtual(found):
            return found
        # Its shape depends on its sources, for which the library would open the same file object again and again.
        if found.file.remote:
            raise SourceError(f"{found.label} is an unlimited virtual dataset. Download its files to read it.")
        return replace(found, id=self.follow(replace(found.file, native=True), found.path).id)

    def follow(self, file: Hdf5File, path: str | bytes) -> Found:
        """Like `find`, but the object's shape must not be asked for.

        Links are followed here because, through a Python file object, HDF5 seeks an external target in the wrong file.
        """
        path = encoded(path) if isinstance(path, str) else path
        name = shown(path) or "/"
        label = f"{name} in {file}"
        top, steps, followed = self.open(file, name).id, _steps(path), 0
        if b"\0" in path:
            raise SourceError(f"Cannot open {name!r} in {file}: a path cannot hold a NUL character.")
        try:
            current, trail = top, list[bytes]()
            while steps:
                given = steps.pop()
                if not isinstance(current, h5g.GroupID) or not (step := stored_name(given, current.links.exists)):
                    raise SourceError(f"Cannot open {label}: {_absence(file, current, trail, given, followed)}")
                link = current.links.get_info(step)
                if link.type == h5l.TYPE_HARD:
                    current = self.member(file, current, step, link.u)
                    trail.append(step)
                    continue
                if (followed := followed + 1) > MOST_LINKS:
                    raise SourceError(f"Cannot open {label}: its links form a loop, or a chain of over {MOST_LINKS}.")
                target = current.links.get_val(step)
                if link.type == h5l.TYPE_EXTERNAL:
                    other = file.beside(os.fsdecode(target[0]), "HDF5_EXT_PREFIX")
                    if other is None:
                        raise SourceError(
                            f"Cannot open {label}: it links to {shown(target[1])} in {shown(target[0])}, "
                            f"which is missing. Put that file beside {file}."
                        )
                    file, target = other, b"/" + target[1]
                if target.startswith(b"/"):
                    current, trail = self.open(file, label).id, []
                steps += _steps(target)
            if not trail:
                current = h5g.open(current, b"/")
        except H5_ERRORS as error:
            raise SourceError(f"Cannot open {label}: {error}") from error
        return Found(file, b"/" + b"/".join(trail), current, label)

    def dataset(self, file: Hdf5File, path: str | bytes) -> Found:
        found = self.find(file, path)
        if not isinstance(found.id, h5d.DatasetID):
            raise SourceError(f"{found.label} is not a dataset. List the file's datasets with h5_tree.")
        return found


def _is_growing_virtual(found: Found) -> bool:
    if not isinstance(found.id, h5d.DatasetID):
        return False
    try:
        properties = found.id.get_create_plist()
        count = properties.get_virtual_count() if properties.get_layout() == h5d.VIRTUAL else 0
        return any(_is_endless(properties.get_virtual_vspace(number)) for number in range(count))
    except H5_ERRORS as error:
        raise SourceError(f"Cannot open {found.label}: {error}") from error


def _is_endless(space: Any) -> bool:
    regular = space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return regular and any(h5s.UNLIMITED in part for part in space.get_regular_hyperslab())


def _steps(path: bytes) -> list[bytes]:
    """The parts of a path, last first."""
    return [step for step in reversed(path.split(b"/")) if step not in (b"", b".")]


def _absence(file: Hdf5File, parent: Any, trail: list[bytes], step: bytes, followed: int) -> str:
    place = shown(b"/" + b"/".join(trail))
    if not isinstance(parent, h5g.GroupID):
        return f"{place} is not a group."
    if followed:
        return f"a link leads to {posixpath.join(place, shown(step))} in {file}, which does not exist."
    return f"{place} has no member {shown(step)}. {suggest(shown(step), map(shown, parent))}"


class HandlePool:
    """The datasets one scan has open. Idle files are closed early, so a glob never runs out of descriptors."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[Hdf5File, tuple[Handles, dict[bytes, Any]]] = {}
        self._users: Counter[Hdf5File] = Counter()

    @staticmethod
    def of(shared: Shared) -> HandlePool:
        return shared.resource(HandlePool, lambda: closing(HandlePool()))

    @contextmanager
    def dataset(self, file: Hdf5File, path: bytes) -> Iterator[Any]:
        with self._lock:
            handles, datasets = self._files[file] = self._files.pop(file, (Handles(), {}))
            if path not in datasets:
                datasets[path] = handles.dataset(file, path).id
            self._users[file] += 1
            for idle in [other for other in self._files if not self._users[other]][:-MOST_IDLE_FILES]:
                self._files.pop(idle)[0].close()
        try:
            yield datasets[path]
        finally:
            with self._lock:
                self._users[file] -= 1

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1][0].close()
