"""Opens a Table, MatrixTable or VDS from its metadata. No part file is read."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any

from sciduck_nb.errors import ReadError, SourceError
from sciduck_nb.formats import Call
from sciduck_nb.formats.hail.entries import Entries
from sciduck_nb.formats.hail.genomes import contigs_of
from sciduck_nb.formats.hail.grammar import parse
from sciduck_nb.formats.hail.metadata import METADATA, Damage, interpreting, read_json, require_success
from sciduck_nb.formats.hail.rowset import RowSet, open_rowset
from sciduck_nb.formats.hail.table import HailTable
from sciduck_nb.storage import Access, Location
from sciduck_nb.tables import Collection, Table

NEWEST_VERSION = (1, 8, 0)
MOST_ROWS = 2**40
VDS_HALVES = {"reference": "reference_data", "variant": "variant_data"}


class Store:
    """A Table or a MatrixTable."""

    def __init__(self, location: Location) -> None:
        self.location, self.file = location, location.child(METADATA)
        try:
            self.spec = read_json(self.file)
        except ReadError as error:
            if isinstance(error.__cause__, PermissionError) or self.file.exists():
                raise
            raise SourceError(_not_a_store(location)) from None
        with interpreting(self.file):
            if "RVDSpec" in str(self.spec.get("name")):
                raise SourceError(f"{location} is only a part of a Hail store. Give the folder above it.")
            if "file_version" not in self.spec:
                raise SourceError(f"{location} has no file version. If Hail 0.1 wrote it, export it with that release.")
            number = self.spec["file_version"]
            if not (1, 0, 0) <= (version := (number >> 16, number >> 8 & 255, number & 255)) <= NEWEST_VERSION:
                found, newest = (".".join(map(str, parts)) for parts in (version, NEWEST_VERSION))
                raise SourceError(
                    f"{location} has file version {found}, and only 1.0.0 to {newest} can be read. "
                    "Upgrade sciduck_nb, or write the store with Hail 0.2.139."
                )
            if self.spec["name"] not in ("TableSpec", "MatrixTableSpec"):
                raise Damage(f"the kind of store {str(self.spec['name'])[:80]} is unknown")
            self.is_matrix = self.spec["name"] == "MatrixTableSpec"
            require_success(location)

    def stamp(self) -> Hashable:
        return self.file.stamp()

    def inside(self, relative: str) -> Location:
        """A path from the metadata. Only the tables inside a MatrixTable may reach above themselves."""
        path = posixpath.normpath(relative)
        base, rest = self.location, path
        if path.startswith("../") and self._is_in_matrix:
            base, rest = self.location.parent, path.removeprefix("../")
        if rest.split("/")[0] in ("", "..") or "\\" in rest or "\0" in rest:
            raise Damage(f"the path {relative[:200]!r} leaves the store")
        return base.child(rest)

    @cached_property
    def _is_in_matrix(self) -> bool:
        above = self.location.parent.child(METADATA)
        return not self.is_matrix and above.exists() and read_json(above)["name"] == "MatrixTableSpec"

    def contigs(self, genome: str) -> tuple[str, ...] | None:
        with interpreting(self.file):
            return contigs_of(genome, lambda: self.inside(self.spec["references_rel_path"]))

    def _rowset(self, component: str) -> RowSet:
        with interpreting(self.file):
            return open_rowset(self.spec["components"][component]["rel_path"], self.inside)

    def _counted(self, component: str, file: Location, spec: Any) -> HailTable:
        rowset = self._rowset(component)
        with interpreting(file):
            counts = spec["components"]["partition_counts"]["counts"]
            if len(counts) != len(rowset.parts) or not all(type(n) is int and 0 <= n < MOST_ROWS for n in counts):
                raise Damage("the row counts do not match the partitions")
        return HailTable(self, rowset, counts)

    def rows(self) -> HailTable:
        return self._counted("rows", self.file, self.spec)

    def globals(self) -> HailTable:
        return self._counted("globals", self.file, {"components": {"partition_counts": {"counts": [1]}}})

    def cols(self) -> HailTable:
        file = self.location.child(f"cols/{METADATA}")
        return self._counted("cols", file, read_json(file))

    def col_key(self) -> tuple[str, ...]:
        with interpreting(self.file):
            return parse(self.spec["matrix_type"])["col_key"].names()

    def entries(self) -> Entries:
        if not self.is_matrix:
            raise SourceError(f"{self.location} is a Table, not a MatrixTable. Read it with hail_scan_table.")
        return Entries(self.rows(), self.cols(), self._rowset("entries"))

    def tables(self) -> dict[str, Callable[[], Table]]:
        return {"rows": self.rows, "cols": self.cols, "entries": self.entries, "globals": self.globals}


class Matrix(Collection):
    def choose(self, names: set[str], star: bool) -> str:
        """Always the entries, so that naming one more field never changes which rows there are."""
        return "entries"


def _is_vds(location: Location) -> bool:
    return all(location.child(f"{half}/{METADATA}").exists() for half in VDS_HALVES.values())


def _not_a_store(location: Location) -> str:
    if _is_vds(location):
        return f"{location} is a VDS. Read its variant_data or reference_data folder, or mount it with con.register."
    if location.child("metadata.json").exists():
        return f"{location} has no {METADATA}. If it is a BlockMatrix, read it with hail_scan_blockmatrix."
    if not location.exists():
        return f"{location} does not exist. Give the folder that Hail wrote."
    return f"{location} has no {METADATA}, so it is not a Hail Table or MatrixTable. Give the folder that Hail wrote."


def open_table(location: Location) -> HailTable:
    store = Store(location)
    if store.is_matrix:
        raise SourceError(f"{location} is a MatrixTable. Use hail_scan_matrixtable, or give its rows or cols folder.")
    return store.rows()


def recognises(path: str, access: Access) -> bool:
    location = access.locate(path)
    return location.child(METADATA).exists() or _is_vds(location)


def open_path(path: str, access: Access) -> Table | Collection:
    """What a folder holds decides what it is, whatever its suffix."""
    location = access.locate(path)
    if not location.child(METADATA).exists() and _is_vds(location):
        halves = {prefix: Store(location.child(half)).tables() for prefix, half in VDS_HALVES.items()}
        tables = {f"{prefix}_{name}": table for prefix, half in halves.items() for name, table in half.items()}
        return Collection(str(location), tables)
    store = Store(location)
    return Matrix(str(location), store.tables()) if store.is_matrix else store.rows()


def _by_path(open: Callable[[Location], Table], call: Call) -> Table:
    def function(path: str) -> Table:
        if not isinstance(path, str):
            raise SourceError(f"{call.name} takes the path of one store, as text. It was given {path!r}.")
        return open(call.access.locate(path))

    return call.apply(function)


scan_table = partial(_by_path, open_table)
scan_matrixtable = partial(_by_path, lambda location: Store(location).entries())
scan_globals = partial(_by_path, lambda location: Store(location).globals())
