"""`.h5ad` and `.h5mu` files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.anndata import stored
from sciduck_nb.formats.anndata.atlas import Atlas
from sciduck_nb.formats.anndata.hdf5_nodes import Hdf5Node
from sciduck_nb.formats.hdf5.files import Handles, Hdf5File
from sciduck_nb.storage import Access
from sciduck_nb.tables import Collection


class _Reading:
    """Closes the file when the outermost use of it ends."""

    def __init__(self) -> None:
        self.handles, self.depth = Handles(), 0

    @contextmanager
    def __call__(self) -> Iterator[Handles]:
        self.depth += 1
        try:
            yield self.handles
        finally:
            self.depth -= 1
            if not self.depth:
                self.handles.close()


def open_atlas(path: str, access: Access, inside: str = "") -> Atlas:
    """The outermost AnnData or MuData on the way from the root to a path inside the file."""
    file, reading = Hdf5File(access.locate(path)), _Reading()
    with reading() as handles:
        node: Hdf5Node | None = Hdf5Node(handles, file, "")
        steps = inside.split("/")
        while node is not None and stored.kind_of(node) is None:
            node = node.get(steps.pop(0)) if steps else None
        if node is None:
            raise SourceError(
                f"{file} holds no AnnData{f' at {inside}' if inside else ''}: there are no obs and var frames. "
                "List what it holds with h5_tree, and name a group with group_path."
            )
        return Atlas(stored.contents(node), node.label, node.path, lambda path: file.location.stamp, reading)


def open_path(path: str, access: Access) -> Collection:
    return open_atlas(path, access).mounted()
