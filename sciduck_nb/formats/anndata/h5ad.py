"""`.h5ad` and `.h5mu` files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.anndata import stored
from sciduck_nb.formats.anndata.atlas import Atlas
from sciduck_nb.formats.anndata.hdf5_nodes import Hdf5Node
from sciduck_nb.formats.hdf5.files import Handles, Hdf5File
from sciduck_nb.storage import Access, Location
from sciduck_nb.tables import Collection


class H5adFile:
    """The file is open only inside `reading`."""

    def __init__(self, location: Location) -> None:
        self.location, self._handles, self._depth = location, Handles(), 0
        with self.reading():
            self.root = Hdf5Node(self._handles, Hdf5File(location), "")

    @contextmanager
    def reading(self) -> Iterator[None]:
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


def open_path(path: str, access: Access) -> Collection:
    file = H5adFile(access.locate(path))
    if (atlas := file.atlas("")) is None:
        raise SourceError(file.no_anndata())
    return atlas.mounted()
