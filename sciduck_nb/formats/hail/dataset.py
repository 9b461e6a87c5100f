"""A MatrixTable as a lazy xarray Dataset."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from sciduck_nb.formats.hail import calls
from sciduck_nb.formats.hail.entries import Cells, Entries
from sciduck_nb.formats.hail.metadata import reading
from sciduck_nb.formats.hail.partition import Cursor, Part, Slice
from sciduck_nb.formats.hail.store import Store
from sciduck_nb.formats.hail.types import Type
from sciduck_nb.storage import Access
from sciduck_nb.tables import Shared, distinct_names, fold_case

ROWS, COLS = "variants", "samples"
CHUNK_CELLS = 1 << 22
#: Floats, so that NaN can stand for a missing value or a filtered entry.
_DTYPES = {"Boolean": "f4", "Call": "f4", "Float32": "f4", "Int32": "f8", "Int64": "f8", "Float64": "f8"}


def read_matrixtable(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> xr.Dataset:
    """Numeric entry fields, and each call field's count of alternate alleles, over (variants, samples).

    Missing values and filtered entries are NaN. The keys are coordinates, and only the column key is read at once.
    """
    matrix = Store(Access(storage_options=storage_options).locate(os.fspath(path))).entries()
    slices = list(matrix.slices(matrix.entries, CHUNK_CELLS // max(matrix.per_row, 1)))
    coords = [*_row_keys(matrix, slices), *_col_keys(matrix)]
    variables = []
    for name, type in zip(matrix.type.names, matrix.type.children, strict=True):
        if type.kind in _DTYPES:
            wanted = frozenset({(fold_case(name),)})
            blocks = [_EntryBlock(slice, matrix.part(p, wanted), name, _DTYPES[type.kind]) for p, slice in slices]
            array = _lazy(blocks, _DTYPES[type.kind], matrix.per_row)
            attrs = {"long_name": f"alternate alleles in {name}"} if type.kind == "Call" else {}
            variables.append((f"{name}_dosage" if attrs else name, xr.Variable((ROWS, COLS), array, attrs)))
    names = distinct_names([ROWS, COLS, *(name for name, _ in variables + coords)])[2:]
    named = [(name, variable) for name, (_, variable) in zip(names, variables + coords, strict=True)]
    dataset = xr.Dataset(dict(named[: len(variables)]), dict(named[len(variables) :]))
    labels = [name for name in dataset.coords if dataset[name].dims == (COLS,)]
    for dim, size in ((ROWS, matrix.rows.row_count), (COLS, matrix.per_row)):
        if dim not in dataset.dims:
            dataset.coords[dim] = np.arange(size)
    return dataset.set_xindex(labels) if len(labels) == 1 else dataset


def _lazy(blocks: list[Any], dtype: str, *widths: int) -> da.Array:
    if not blocks:
        return da.empty((0, *widths), dtype=dtype, chunks=-1)
    name = f"hail-{uuid.uuid4().hex}"
    graph = {(name, number, *[0] * len(widths)): (block,) for number, block in enumerate(blocks)}
    chunks = (tuple(block.slice.stop - block.slice.start for block in blocks), *((width,) for width in widths))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _contig(loci: pa.Array) -> pa.Array:
    return pc.struct_field(loci, "contig")


def _position(loci: pa.Array) -> pa.Array:
    return pc.struct_field(loci, "position")


def _joined(lists: pa.Array) -> pa.Array:
    return pc.binary_join(lists, ",")


def _itself(values: pa.Array) -> pa.Array:
    return values


def _labels(name: str, type: Type) -> list[tuple[str, Callable[[pa.Array], pa.Array], str]]:
    """The coordinates that a key field gives: each one's name, how to get it, and its dtype."""
    if type.genome is not None:
        return [("contig", _contig, "O"), ("position", _position, "i4" if type.required else "f8")]
    if type.kind == "String" or (type.kind == "Array" and type.children[0].kind == "String"):
        return [(name, _itself if type.kind == "String" else _joined, "O")]
    if type.kind in _DTYPES and type.kind != "Call":
        return [(name, _itself, np.dtype(type.arrow.to_pandas_dtype()).str if type.required else "f8")]
    return []


def _row_keys(matrix: Entries, slices: list[tuple[int, Slice]]) -> Iterator[tuple[str, xr.Variable]]:
    rowset = matrix.rowset
    for field, stored in zip(matrix.key, rowset.key, strict=True):
        wanted = frozenset({(fold_case(field),)})
        for name, get, dtype in _labels(field, rowset.encoding.type.field(stored)):
            blocks = [_KeyBlock(s, Part(rowset.file(p), rowset.encoding, wanted), get, dtype) for p, s in slices]
            yield name, xr.Variable(ROWS, _lazy(blocks, dtype))


def _col_keys(matrix: Entries) -> Iterator[tuple[str, xr.Variable]]:
    type = matrix.cols.type
    for stored in matrix.store.col_key():
        field = type.name_of(stored)
        for name, get, dtype in _labels(field, type.field(stored)):
            yield name, xr.Variable(COLS, get(matrix.cols.read([field]).column(0)).to_numpy().astype(dtype))


def _open(slice: Slice, part: Part) -> Cursor:
    """A cursor at the slice's first row."""
    with Shared() as shared:
        return Cursor(part, slice.runs(shared, part))


@dataclass(frozen=True)
class _KeyBlock:
    slice: Slice
    part: Part
    get: Callable[[pa.Array], pa.Array]
    dtype: str

    def __call__(self) -> np.ndarray:
        cursor, block, done = _open(self.slice, self.part), np.empty(self.slice.stop - self.slice.start, self.dtype), 0
        while done < len(block):
            batch, _ = cursor.batch(len(block) - done)
            block[done : done + len(batch)] = self.get(batch.column(0)).to_numpy(zero_copy_only=False)
            done += len(batch)
        return block


@dataclass(frozen=True)
class _EntryBlock:
    slice: Slice
    part: Part
    field: str
    dtype: str

    def __call__(self) -> np.ndarray:
        cursor, done = _open(self.slice, self.part), 0
        block = np.full((self.slice.stop - self.slice.start, self.part.columns or 0), np.nan, self.dtype)
        while done < len(block):
            decoded = cursor.next(len(block) - done)
            with reading(self.part.file):
                cells = Cells.of(self.part, decoded)
                is_call = cells.entry.type.children[cells.entry.type.names.index(self.field)].kind == "Call"
                values = cells.values(decoded, self.field, calls.ALT_ALLELES if is_call else None)
            numbers = values.cast(pa.from_numpy_dtype(self.dtype), safe=False).to_numpy(zero_copy_only=False)
            target = block[done : done + decoded.rows]
            if len(values) == target.size:
                target[:] = numbers.reshape(target.shape)
            else:
                target[cells.rows, cells.cols] = numbers
            done += decoded.rows
        return block
