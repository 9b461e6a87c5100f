"""`.h5ad` and `.h5mu` files."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.anndata import stored
from sciduck_nb.formats.anndata.atlas import Atlas
from sciduck_nb.formats.anndata.elements import Element
from sciduck_nb.formats.anndata.hdf5_nodes import Hdf5Node
from sciduck_nb.formats.hdf5.files import Handles, Hdf5File
from sciduck_nb.storage import Access, LocalLocation, Location
from sciduck_nb.tables import Collection


class H5adFile:
    """The file is open only inside `reading`."""

    def __init__(self, location: Location) -> None:
        self.location, self._handles, self._depth = location, Handles(), 0
        self._lock = threading.RLock()

    @cached_property
    def root(self) -> Hdf5Node:
        return Hdf5Node(self._handles, Hdf5File(self.location), "")

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._lock:
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    self._handles.close()

    def atlas(self, path: str) -> Atlas | None:
        with self.reading():
            node = self.root.get(path) if path else self.root
            if node is None or stored.kind_of(node) is None:
                return None
            return Atlas(stored.contents(node), node.label, path, lambda inside: self.location.stamp, self.reading)

    def no_anndata(self) -> str:
        return f"{self.location} is not an AnnData: it has no obs and var frames. List what it holds with h5_tree."


def backing_matrix(path: str, inside: str, name: str) -> Element | None:
    """X or raw/X of the AnnData at a place in a file, which is left closed."""
    file = H5adFile(LocalLocation(path))
    with file.reading():
        if (atlas := file.atlas(inside)) is None:
            raise SourceError(file.no_anndata())
        return atlas.contents.find(name)


def open_path(path: str, access: Access) -> Collection:
    file = H5adFile(access.locate(path))
    if (atlas := file.atlas("")) is None:
        raise SourceError(file.no_anndata())
    return atlas.mounted()
