"""h5_tree and h5_ls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from sciduck_nb.errors import ReadError, SqlError
from sciduck_nb.formats import Call
from sciduck_nb.formats.hdf5 import variants
from sciduck_nb.formats.hdf5.attributes import AttributeReader, Owner
from sciduck_nb.formats.hdf5.files import H5_ERRORS, Handles, Hdf5File, encoded, stored_name
from sciduck_nb.formats.hdf5.fileset import FileSet, Named, PerFile, batch_of, fetched_ahead
from sciduck_nb.formats.hdf5.headers import attribute_forms
from sciduck_nb.formats.hdf5.markers import WantedAttribute, attribute_column
from sciduck_nb.formats.hdf5.walk import Entry, Walker
from sciduck_nb.quoting import quote_text
from sciduck_nb.tables import Column, Piece, Shared, Table, Work

FIXED = {"path": pa.string(), "type": pa.string(), "dtype": pa.string(), "shape": pa.list_(pa.uint64())}
#: How an attribute is read, as (its name or None for all of them, `Reading.text`).
Request = tuple[str | None, str]


def h5_tree(call: Call) -> Table:
    def table(files: Any, *attributes: Any, swmr: Any = None, filename: Any = False) -> Table:
        return Listing(FileSet(call, files, swmr, filename), None, _wanted(call, 1))

    return call.apply(table)


def h5_ls(call: Call) -> Table:
    def table(files: Any, group: Any = "/", *attributes: Any, swmr: Any = None, filename: Any = False) -> Table:
        if group is None:
            raise SqlError(f"The group given to {call.name} may not be NULL.")
        path, first = (group or "/", 2) if isinstance(group, str) else ("/", 1)
        return Listing(FileSet(call, files, swmr, filename), path, _wanted(call, first))

    return call.apply(table)


def _wanted(call: Call, first: int) -> list[WantedAttribute]:
    numbers = range(first, len(call.args))
    return [attribute_column(call.name, call.args[n], call.types[n], partial(call.compute, n)) for n in numbers]


def request_for(wanted: WantedAttribute) -> Request:
    leaf = wanted.type.partition("[")[0]
    return wanted.attribute, {"VARIANT": "either", "BLOB": "bytes"}.get(leaf, "strict")


def value_sql(wanted: WantedAttribute, carriers: str) -> str:
    """SQL for an attribute column, from the list of carriers that `attribute_cells` gives."""
    if wanted.attribute is None:
        return variants.map_sql(carriers)
    if wanted.type == "VARIANT" and wanted.default is None:
        return variants.with_carrier(f"({carriers})[1]", variants.exact_sql("c"))
    value = (variants.exact_sql if "VARIANT" in wanted.type else variants.plain_sql)("c")
    advice = quote_text(f" to {wanted.type}. Give h5_attr a default of another type, or none for a VARIANT.")
    # DuckDB has no CASE or coalesce for an ARRAY, but it has both for a list of one.
    cast = f"coalesce(TRY([CAST({value} AS {wanted.type})]), error('Cannot cast attribute ' || c.place || {advice}))"
    default = f"[CAST({wanted.default or 'NULL'} AS {wanted.type})]"
    choice = f"CASE WHEN c IS NULL THEN {default} WHEN c.bytes IS NOT NULL THEN {cast} END"
    return variants.with_carrier(f"({carriers})[1]", choice) + "[1]"


def entries_of(handles: Handles, file: Hdf5File, group: str | None, detailed: bool = True) -> list[tuple[str, Entry]]:
    """Each path with its entry: those of a group's members, or with None, of the whole file."""
    walker = Walker(handles, detailed)
    if group is None:
        try:
            return list(walker.tree(handles.find(file, "/")))
        except H5_ERRORS as error:
            raise ReadError(f"Cannot list {file}: {error}") from error
    prefix = "/" if group == "/" else f"{group}/"
    return [(prefix + entry.name, entry) for entry in walker.children(handles.find(file, group))]


def attribute_cells(reader: AttributeReader, entry: Entry, place: str, requests: Sequence[Request]) -> list[Any]:
    """For each request, the carriers of the attributes found, or None for a link that is not followed."""
    if entry.file is None or not requests:
        return [None] * len(requests)
    cells: list[Any] = []
    try:
        structures = reader.handles.structures(entry.file)
        forms = attribute_forms(structures, entry.address) if structures else None
        owner = Owner(entry.file, place, partial(entry.found, reader.handles, place), forms)
        for name, text in requests:
            if name is None:
                cells.append(reader.entries(owner))
            elif stored := stored_name(encoded(name), owner.has):
                cells.append([(*reader.variant(owner, stored, text), f"{name} of {place}")])
            else:
                cells.append([])
    except H5_ERRORS as error:
        raise ReadError(f"Cannot read the attributes of {place}: {error}") from error
    return cells


class Listing(PerFile):
    def __init__(self, fileset: FileSet, group: str | None, attributes: list[WantedAttribute]) -> None:
        self.group, self.requests = group, {wanted.name: request_for(wanted) for wanted in attributes}
        columns = [Column(name=name, type=type) for name, type in FIXED.items()]
        columns += [Column(name=a.name, type=pa.list_(variants.CARRIER), cast=value_sql(a, "{}")) for a in attributes]
        super().__init__(fileset, columns, 1000)

    def work(self, columns: Sequence[str]) -> Work:
        requests = {name: request for name, request in self.requests.items() if name in columns}
        fixed = [name for name in FIXED if name in columns]
        name_column = self.name_column if self.name_column in columns else None
        task = partial(_list_file, self.group, fixed, requests, name_column)
        return Work(partial(task, named) for named in fetched_ahead(self.files))


def _list_file(
    group: str | None,
    fixed: list[str],
    requests: dict[str, Request],
    name_column: str | None,
    named: Named,
    shared: Shared,
) -> Piece:
    cells = []
    with Handles() as handles:
        entries, reader = (
            entries_of(handles, named.file, group, "dtype" in fixed or "shape" in fixed),
            AttributeReader(handles),
        )
        wanted, file = list(requests.values()), str(named.file)
        for path, entry in entries if requests else ():
            if shared.stopped:
                return Piece()
            cells.append(attribute_cells(reader, entry, f"{path} in {file}", wanted))
    columns = {
        name: pa.array([path if name == "path" else getattr(e.summary, name) for path, e in entries], FIXED[name])
        for name in fixed
    }
    for number, name in enumerate(requests):
        columns[name] = pa.array([row[number] for row in cells], pa.list_(variants.CARRIER))
    return Piece([batch_of(columns, len(entries), name_column, named)] if entries else [])
