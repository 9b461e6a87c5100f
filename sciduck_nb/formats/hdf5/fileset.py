"""The files that a table function reads, and the column that names them."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import pyarrow as pa

from sciduck_nb.errors import SourceError, SqlError
from sciduck_nb.formats import Call
from sciduck_nb.formats.hdf5.files import Hdf5File
from sciduck_nb.formats.hdf5.markers import check_distinct
from sciduck_nb.formats.hdf5.settings import setting
from sciduck_nb.storage import Access, Location, for_each, is_url, redact
from sciduck_nb.tables import Column, Records, Where, blank_rows, fold_case

T = TypeVar("T")
FETCHED_TOGETHER = 128


@dataclass(frozen=True)
class Named:
    """A file with the name that its rows show."""

    name: str
    file: Hdf5File


def expand(function: str, files: Any, access: Access) -> list[tuple[str, Location]]:
    patterns = files if isinstance(files, list | tuple) else [files]
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise SqlError(f"{function} needs a file name, a pattern, or a list of them that is not empty and has no NULL.")
    found = []
    for pattern in patterns:
        if pattern.split("/").count("**") > 1:
            raise SqlError(f"The pattern {redact(pattern)}, given to {function}, may have only one **.")
        matches = access.expand(pattern, hidden=True)
        if not is_url(pattern) and [name for name, _ in matches] != [pattern]:
            here = "" if os.path.isabs(pattern) or not set("*?[") & set(pattern.partition("/")[0]) else "./"
            matches = [(here + name, place) for name, place in matches if os.path.isfile(place.local_path or "")]
        if not matches:
            raise SourceError(f"No files match the pattern {redact(pattern)}, given to {function}.")
        found += matches
    return found


def fetched_ahead(files: Sequence[Named]) -> Iterator[Named]:
    """h5py opens one file at a time, so the first blocks of remote files are fetched together beforehand."""

    def fetch(place: Location) -> None:
        with suppress(OSError):  # Opening it for real gives the reason.
            place.open().close()

    for start in range(0, len(files), FETCHED_TOGETHER):
        some = files[start : start + FETCHED_TOGETHER]
        if len(remote := [named.file.location for named in some if named.file.remote]) > 1:
            for_each(fetch, remote)
        yield from some


def swmr_of(call: Call, given: Any) -> bool:
    if "swmr" not in call.named:
        return call.name.endswith("_swmr") or setting(call.access, "h5db_swmr_default")
    given = {"true": True, "false": False}.get(given.lower()) if isinstance(given, str) else given
    if given not in (True, False):
        raise SqlError(f"{call.name}: swmr must be true or false.")
    return bool(given)


class FileSet:
    def __init__(self, call: Call, files: Any, swmr: Any, filename: Any) -> None:
        if not isinstance(filename, bool | str) or filename == "":
            raise SqlError(f"{call.name}: filename must be true, false or a column name.")
        self.function, self.filename, swmr = call.name, filename, swmr_of(call, swmr)
        self.files = [Named(name, Hdf5File(place, swmr)) for name, place in expand(call.name, files, call.access)]
        others = len(self.files) - 1
        self.label = self.files[0].name + (f" and {others} more files" if others else "")

    def name_column(self, columns: Sequence[Column]) -> Column | None:
        """The column of file names that goes with these, unless one of them takes its place."""
        names = [column.name for column in columns]
        name = self.filename if isinstance(self.filename, str) else "filename"
        check_distinct(self.function, [*names, name] if self.filename else names)
        if fold_case(name) in map(fold_case, names):
            return None
        return Column(name=name, type=pa.string(), hidden=not self.filename)

    def stamp(self, opened: Sequence[Hdf5File]) -> Callable[[], Hashable] | None:
        """A SWMR file changes all the time, and a remote one that is not open yet may never be needed."""
        local = [named.file for named in self.files if not named.file.remote]
        places = list(dict.fromkeys(file.location for file in (*local, *opened) if not file.swmr))
        return (lambda: tuple(place.stamp() for place in places)) if places else None

    def first_readable(self, describe: Callable[[Named], T]) -> T:
        """A filter may yet rule out a file that cannot be read, so the columns come from the first that can."""
        failures = []
        for named in self.files:
            try:
                return describe(named)
            except SourceError as error:
                failures.append(error)
        raise failures[0]


class PerFile(Records):
    """Rows that come file after file. A condition on the name alone skips a file without opening it."""

    def __init__(
        self, fileset: FileSet, columns: Sequence[Column], rows_per_file: int, opened: Sequence[Hdf5File] = ()
    ) -> None:
        named = fileset.name_column(columns)
        self.files, self.name_column = fileset.files, named.name if named else None
        everything = [*columns, named] if named else columns
        super().__init__(fileset.label, everything, rows_per_file * len(self.files), fileset.stamp(opened))

    def narrow(self, where: Where) -> Self:
        narrowed = copy.copy(self)
        if self.name_column and where.tests(self.name_column):
            kept = where.keep(pa.table({self.name_column: [named.name for named in self.files]}))
            narrowed.files = [named for named, keep in zip(self.files, kept, strict=True) if keep]
            narrowed.row_count = self.row_count * len(narrowed.files) // max(len(self.files), 1)
        return narrowed


def batch_of(columns: dict[str, pa.Array], count: int, name_column: str | None, named: Named) -> pa.RecordBatch:
    """`name_column` is None when the file's name is not wanted."""
    if name_column is not None:
        columns = {**columns, name_column: pa.repeat(named.name, count)}
    return pa.record_batch(columns) if columns else blank_rows(count)
