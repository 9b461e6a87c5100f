"""The markers, and the functions that take a file and a path on each row."""

from __future__ import annotations

import importlib.metadata
import itertools
import json
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

import h5py
import pyarrow as pa

from sciduck_nb.errors import LimitError
from sciduck_nb.formats.hdf5 import listing, variants
from sciduck_nb.formats.hdf5.attributes import AttributeReader, Owner
from sciduck_nb.formats.hdf5.datasets import Dataset
from sciduck_nb.formats.hdf5.files import Handles, Hdf5File
from sciduck_nb.formats.hdf5.fileset import expand
from sciduck_nb.formats.hdf5.markers import MACROS, WantedAttribute, check_distinct
from sciduck_nb.formats.hdf5.settings import setting, variable_for
from sciduck_nb.quoting import quote, quote_text
from sciduck_nb.storage import Access
from sciduck_nb.tables import Shared

#: What DuckDB adds to each value inside a VARIANT.
VARIANT_OVERHEAD_BYTES = 13
_MEMBER = pa.struct({"name": pa.string(), **listing.FIXED, "cells": pa.list_(pa.list_(variants.CARRIER))})
_MEMBER_SQL = (
    "STRUCT(name VARCHAR, path VARCHAR, type VARCHAR, dtype VARCHAR, shape UBIGINT[], "
    f"cells {variants.CARRIER_SQL}[][])"
)

#: Gives the value for a file, the name it was given by, and a path.
PerPath = Callable[[Handles, Hdf5File, str, str], Any]


def install(connection: Any, access: Access) -> None:
    functions, text = _Functions(access.state), "VARCHAR"
    # Two connections to one database share their Python functions, and a name cannot be used again after a rollback.
    suffix = uuid.uuid4().hex
    per_row = [text, text, "BOOLEAN"]
    definitions = {
        "read": (functions.read, per_row, variants.CARRIER_SQL),
        "attributes": (functions.attributes, per_row, f"{variants.CARRIER_SQL}[]"),
        "members": (functions.members, [*per_row, text], f"{_MEMBER_SQL}[]"),
        "first_file": (functions.first_file, [f"{text}[]"], text),
    }
    for name, definition in definitions.items():
        connection.create_function(f"sciduck_h5_{name}_{suffix}", *definition, type="arrow", null_handling="special")
    # `getvariable` also marks a query as one whose rows are kept, since its files may change before it is read again.
    arguments = f"file::VARCHAR, path::VARCHAR, getvariable('{variable_for('h5db_swmr_default')}')"
    read = variants.with_carrier(f"sciduck_h5_read_{suffix}({arguments})", variants.exact_sql("c"))
    first_file = f"sciduck_h5_first_file_{suffix}"
    macros = {
        **MACROS,
        "sciduck_h5_members": f"(file, path, request) AS sciduck_h5_members_{suffix}({arguments}, request)",
        "h5_read": f"(file, path) AS {read}",
        "h5_attributes": f"(file, path) AS {variants.map_sql(f'sciduck_h5_attributes_{suffix}({arguments})')}",
        "h5_ls": f"(file, path) AS {members_sql('h5_ls', 'file', 'path', [])}",
        "h5_ls_swmr": f"(file, path) AS {members_sql('h5_ls_swmr', 'file', 'path', [])}",
        "h5_first_file": f"""(files) AS {first_file}(CASE WHEN files IS NULL THEN NULL
            WHEN typeof(files) LIKE '%]' THEN files::VARIANT::VARCHAR[] ELSE [files::VARCHAR] END)""",
        "h5db_version": f"() AS {_versions()}",
    }
    connection.execute("; ".join(f"CREATE OR REPLACE TEMP MACRO {name}{body}" for name, body in macros.items()))
    connection.fetchall()


def members_sql(function: str, file: str, group: str, attributes: list[WantedAttribute]) -> str:
    """SQL for the scalar h5_ls."""
    check_distinct(function, [*listing.FIXED, *(wanted.name for wanted in attributes)])
    request = json.dumps([function == "h5_ls_swmr", list(map(listing.request_for, attributes))])
    fields = [f"{name} := m.{name}" for name in listing.FIXED]
    fields += [f"{quote(a.name)} := {listing.value_sql(a, f'm.cells[{n}]')}" for n, a in enumerate(attributes, 1)]
    entry = f"struct_pack(k := m.name, v := struct_pack({', '.join(fields)}))"
    members = f"sciduck_h5_members({file}, {group}, {quote_text(request)})"
    return f"map_from_entries(list_transform({members}, lambda m: {entry}))"


def _versions() -> str:
    def version(package: str) -> str:
        found = next(iter(importlib.metadata.distributions(name=package)), None)
        return f"{package} {found.version if found else '(not installed)'}"

    versions = {
        "h5db_version": version("sciduck_nb"),
        "hdf5_version": h5py.version.hdf5_version,
        "sftp_library_version": version("paramiko"),
    }
    return f"struct_pack({', '.join(f'{name} := {quote_text(text)}' for name, text in versions.items())})"


class _Functions:
    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state

    @property
    def access(self) -> Access:
        """For the working directory of the moment."""
        return Access(state=self.state)

    def read(self, files: Any, paths: Any, swmr: Any) -> pa.Array:
        limit = setting(self.access, "h5db_scalar_read_memory_limit")
        repeats = Counter(zip(files.to_pylist(), paths.to_pylist(), strict=True))
        used = 0

        def spend(size: int, dataset: Dataset) -> None:
            nonlocal used
            used += size
            if limit is not None and used > limit:
                raise LimitError(
                    f"Reading {dataset.label} brings this batch of rows to about {used:,} bytes, over the {limit:,} of "
                    "h5db_scalar_read_memory_limit. Read it as a table, with FROM h5_read(...), or raise that setting."
                )

        def read(handles: Handles, file: Hdf5File, name: str, path: str) -> Any:
            dataset = Dataset.describe(handles, handles.dataset(file, path))
            cells = max(itertools.accumulate(dataset.array.shape, lambda a, b: a * b, initial=1))
            expected = cells * (dataset.array.dtype.itemsize + VARIANT_OVERHEAD_BYTES)
            spend(expected * repeats[name, path], dataset)
            with Shared() as shared:
                value = variants.encode(dataset.whole(shared))
            spend(max(len(value[0] or b"") - expected, 0) * repeats[name, path], dataset)
            return *value, path

        return self._per_row(files, paths, swmr[0].as_py(), read, variants.CARRIER)

    def attributes(self, files: Any, paths: Any, swmr: Any) -> pa.Array:
        def attributes(handles: Handles, file: Hdf5File, name: str, path: str) -> Any:
            return AttributeReader(handles).entries(Owner.of(handles.follow(file, path or "/")))

        return self._per_row(files, paths, swmr[0].as_py(), attributes, pa.list_(variants.CARRIER))

    def members(self, files: Any, paths: Any, swmr: Any, request: Any) -> pa.Array:
        always_swmr, requests = json.loads(request[0].as_py())

        def members(handles: Handles, file: Hdf5File, name: str, group: str) -> Any:
            reader = AttributeReader(handles)
            return [
                (
                    entry.name,
                    path,
                    *entry.summary,
                    listing.attribute_cells(reader, entry, f"{path} in {file}", requests),
                )
                for path, entry in listing.entries_of(handles, file, group or "/")
            ]

        return self._per_row(files, paths, always_swmr or swmr[0].as_py(), members, pa.list_(_MEMBER))

    def first_file(self, lists: Any) -> pa.Array:
        keys = [None if files is None else tuple(files) for files in lists.to_pylist()]
        first = {key: expand("h5_first_file", key, self.access)[0][0] for key in set(keys) if key is not None}
        return pa.array([None if key is None else first[key] for key in keys], pa.string())

    def _per_row(self, files: Any, paths: Any, swmr: bool | None, value: PerPath, type: pa.DataType) -> pa.Array:
        """Each file is opened once for all the rows that name it, and each path is read once."""
        access, rows = self.access, list(zip(files.to_pylist(), paths.to_pylist(), strict=True))
        values = {}
        for name, pairs in itertools.groupby(sorted({row for row in rows if None not in row}), lambda row: row[0]):
            file = Hdf5File(access.locate(name), bool(swmr))
            with Handles() as handles:
                values.update({pair: value(handles, file, *pair) for pair in pairs})
        return pa.array([values.get(row) for row in rows], type)
