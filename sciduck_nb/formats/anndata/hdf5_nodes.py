"""The groups and datasets of an HDF5 file, as the nodes that `stored` reads."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import h5py

from sciduck_nb.formats.hdf5.arrays import array_of
from sciduck_nb.formats.hdf5.attributes import Owner, attribute_value
from sciduck_nb.formats.hdf5.files import Found, Handles, Hdf5File, encoded, shown
from sciduck_nb.tables import ChunkedArray


class Hdf5Node:
    """It opens the file through `handles` whenever it must, so it is to be used inside `with handles`."""

    def __init__(self, handles: Handles, file: Hdf5File, path: str) -> None:
        self.handles, self.file, self.path = handles, file, path
        self.label = f"{path} in {file}" if path else str(file)
        self._found = handles.find(file, f"/{path}")
        self.is_array = isinstance(self._found.id, h5py.h5d.DatasetID)

    @property
    def found(self) -> Found:
        if not self._found.id.valid:
            self._found = self.handles.find(self.file, f"/{self.path}")
        return self._found

    @cached_property
    def attrs(self) -> dict[str, Any]:
        return {shown(name): attribute_value(self.found.id, name) for name in Owner.of(self.found).names()}

    @property
    def children(self) -> list[str]:
        return [] if self.is_array else sorted(map(shown, self.found.id))

    @cached_property
    def array(self) -> ChunkedArray:
        return array_of(self.handles, self.found, self.label)

    def get(self, relative: str) -> Hdf5Node | None:
        name, _, rest = relative.partition("/")
        if self.is_array or name in ("", ".") or "\0" in name or not self.found.id.links.exists(encoded(name)):
            return None
        child = Hdf5Node(self.handles, self.file, f"{self.path}/{name}".lstrip("/"))
        return child.get(rest) if rest else child
