"""Turns references into paths."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from h5py import h5g, h5l, h5r, h5s

from sciduck_nb.formats.hdf5.files import H5_ERRORS, shown
from sciduck_nb.formats.hdf5.heaps import Damaged


def paths_in(member: Any) -> dict[int, str]:
    """A path for each address in an object's file. The library would search the file anew for each reference."""
    root = h5g.open(member, b"/")
    paths = {address_of(root): "/"}

    def note(name: bytes, link: Any) -> None:
        if link.type == h5l.TYPE_HARD:
            paths.setdefault(link.u, "/" + shown(name))

    root.links.visit(note, info=True)
    return paths


@dataclass
class References:
    #: Any open object of the file.
    member: Any
    paths: dict[int, str]

    def path(self, reference: Any) -> str | None:
        try:
            target = h5r.dereference(reference, self.member)
        except Damaged:
            raise
        except H5_ERRORS:
            return None
        return None if target is None else self.paths.get(address_of(target))

    def region(self, reference: Any) -> dict[str, Any] | None:
        if (path := self.path(reference)) is None:
            return None
        space = h5r.get_region(reference, self.member)
        bounds = None if space.get_select_type() == h5s.SEL_NONE else space.get_select_bounds()
        if bounds is None:
            return {"path": path, "start": [0] * len(space.shape), "stop": [0] * len(space.shape)}
        return {"path": path, "start": list(bounds[0]), "stop": [last + 1 for last in bounds[1]]}


def address_of(member: Any) -> int:
    return h5g.get_objinfo(member).objno[0]
