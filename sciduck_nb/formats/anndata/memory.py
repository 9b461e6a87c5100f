"""An AnnData or MuData object: in memory, backed, a view, or made of dask arrays. It is never changed or densified."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.anndata import stored
from sciduck_nb.formats.anndata.arrays import Picked, RecordMember, Sliced
from sciduck_nb.formats.anndata.atlas import Atlas
from sciduck_nb.formats.anndata.compressed import CompressedMatrix
from sciduck_nb.formats.anndata.elements import Broken, Element, Folder, Frame, Text, Values, categorical
from sciduck_nb.formats.anndata.h5ad import backing_matrix
from sciduck_nb.formats.anndata.hdf5_nodes import Hdf5Node
from sciduck_nb.formats.anndata.matrices import DaskMatrix, PickedMatrix, ScipyMatrix
from sciduck_nb.formats.hdf5.files import Handles, Hdf5File
from sciduck_nb.formats.xarray.graph import DaskArray
from sciduck_nb.storage import Access, LocalLocation
from sciduck_nb.tables import ChunkedArray, Collection, Lookup, MemoryArray, distinct_names
from sciduck_nb.tables.sparse import SparseMatrix

_MAPPINGS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns", "mod")


def open_object(value: Any, name: str, access: Access) -> Collection:
    backing = getattr(value, "filename", None) if getattr(value, "isbacked", False) else None
    stamp: Callable[[], Hashable] | None = LocalLocation(os.path.abspath(backing)).stamp if backing else None
    return Atlas(_contents(value, name), name, "", lambda path: stamp, identity=id(value)).mounted()


def _contents(adata: Any, label: str) -> Folder:
    is_single = isinstance(adata, anndata.AnnData)
    # A view's matrices are taken from its parent, since asking the view for one would copy it.
    parent = adata._adata_ref if is_single and adata.is_view else None
    rows, columns = (adata._oidx, adata._vidx) if parent is not None else (None, None)
    whole = adata if parent is None else parent

    def picked(element: Element | None, columns: Any) -> Element | None:
        if parent is None or not isinstance(element, Values):
            return element
        array = element.array
        indexes = (index if isinstance(index, slice) else np.ravel(np.asarray(index)) for index in (rows, columns))
        picks = [np.arange(size)[index] for size, index in zip(array.shape, indexes, strict=True)]
        return Values.of(PickedMatrix(array, picks) if isinstance(array, SparseMatrix) else Picked(array, picks))

    def matrix(name: str) -> Element | None:
        if whole.isbacked and not whole.file.is_open:
            # Asking the object would open its file again, and leave it locked. mudata's manager knows the modality.
            inside = f"mod/{whole.file._mod}" if hasattr(whole.file, "_mod") else ""
            return backing_matrix(os.path.abspath(whole.filename), inside, name)
        if name == "raw/X":
            return _element(whole.raw.X, f"{label}.raw.X")
        return None if whole.isbacked and "X" not in whole.file else _element(whole.X, f"{label}.X")

    def get_raw(name: str) -> Element | None:
        if name == "X" and adata.isbacked:
            return picked(matrix("raw/X"), slice(None))
        return _element(getattr(adata.raw, name), f"{label}.raw.{name}") if name in ("X", "var", "varm") else None

    def get(name: str) -> Element | None:
        if name in _MAPPINGS:
            return _element(getattr(adata, name, None), f"{label}.{name}")
        if not is_single:
            return None
        if name == "X":
            return picked(matrix("X"), columns)
        if name == "layers":
            layers = _folder(whole.layers, f"{label}.layers")
            return Folder(layers.names, cache(lambda key: picked(layers.get(key), columns)))
        return Folder(lambda: ("X", "var", "varm"), cache(get_raw)) if name == "raw" and adata.raw is not None else None

    return Folder(lambda: (*_MAPPINGS, "X", "layers", "raw"), cache(get))


def _folder(mapping: Mapping[Any, Any], label: str) -> Folder:
    keys = {str(key): key for key in mapping if key is not None}
    return Folder(lambda: keys, cache(lambda n: _element(mapping[keys[n]], f"{label}[{n!r}]") if n in keys else None))


def _element(value: Any, label: str) -> Element | None:
    try:
        if isinstance(value, anndata.AnnData):
            return _contents(value, label)
        if isinstance(value, pd.DataFrame | anndata.experimental.backed.Dataset2D):
            return _frame(value, label)
        if isinstance(value, pd.Series):
            return _frame(value.to_frame("value" if value.name is None else value.name), label)
        if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
            return _column(pd.Series(value), label)
        if isinstance(value, Mapping):
            return _folder(value, label)
        array = _array(value, label)
    except SourceError as error:
        return Broken(str(error))
    if array is not None and array.dtype.names and len(array.shape) == 1:
        return Frame(array.shape[0], None, {n: partial(Values.of, RecordMember(array, n)) for n in array.dtype.names})
    return None if array is None else Values.of(array)


def _array(value: Any, label: str) -> ChunkedArray | None:
    """None for whatever is no array: uns may hold any object."""
    if isinstance(value, list | tuple):
        try:
            value = np.asarray(value)
        except ValueError:  # Its lists differ in length.
            return None
        if value.dtype == object:
            return None
    if not isinstance(getattr(value, "dtype", None), np.dtype) or not isinstance(getattr(value, "shape", None), tuple):
        return None
    if value.dtype.kind == "T" and hasattr(value, "astype"):
        value = value.astype(object)
    if isinstance(value, np.ndarray):
        return MemoryArray(value if np.ma.isMaskedArray(value) else np.asarray(value), label)
    if sparse.issparse(value):
        return ScipyMatrix(value, label) if value.ndim == 2 else None
    if hasattr(value, "dask"):
        return DaskMatrix(value, label) if sparse.issparse(value._meta) else DaskArray(value, label)
    if isinstance(value, anndata.abc.CSRDataset | anndata.abc.CSCDataset):
        parts = (_backing(value.group[name], label) for name in ("data", "indices", "indptr"))
        return CompressedMatrix(label, value.shape, int(value.format == "csc"), *parts)
    return _backing(value, label)


def _backing(dataset: Any, label: str) -> ChunkedArray:
    """An HDF5 dataset is read in parallel by its path, as long as the path still leads to the open file."""
    if isinstance(dataset, h5py.Dataset) and dataset.file.driver == "sec2":
        path = os.path.abspath(dataset.file.filename)
        if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(dataset.file.id.get_vfd_handle())):
            with Handles() as handles:
                node: stored.Node = Hdf5Node(handles, Hdf5File(LocalLocation(path)), dataset.name.strip("/"))
                return node.array
    return Sliced(dataset, label)


def _frame(frame: Any, label: str) -> Frame:
    is_lazy = not isinstance(frame, pd.DataFrame)
    # A lazy frame's own list of columns is in no fixed order.
    keys = [key for key in frame.ds if key in frame.columns] if is_lazy else frame.columns
    parts = [frame[key] for key in keys] if is_lazy else [series for _, series in frame.items()]
    names = list(map(str, keys))
    columns = {
        name: cache(partial(_lazy_column if is_lazy else _column, column, f"{label}[{name!r}]"))
        for name, column in zip(names if len(set(names)) == len(names) else distinct_names(names), parts, strict=True)
    }
    index = (frame.true_index if is_lazy else frame.index).to_flat_index()
    return Frame(
        len(index), cache(partial(_column, index, f"the index of {label}")), columns, str(index.name or "_index")
    )


def _lazy_column(column: Any, label: str) -> Values:
    """One of the xarray variables that `read_lazy` makes a frame of."""
    if column.chunks and (array := _array(column.data, label)):
        return Values.of(array)
    values = pd.Series(column.variable.data)
    is_coded = isinstance(column.dtype, pd.CategoricalDtype)
    return _column(values.cat.set_categories(column.dtype.categories) if is_coded else values, label)


def _column(values: pd.Series | pd.Index, label: str) -> Values:
    dtype = values.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _column(pd.Series(np.asarray(values)), label)
    if isinstance(dtype, pd.CategoricalDtype):
        return categorical(MemoryArray(values.array.codes, label), _column(dtype.categories, label))
    if isinstance(dtype, np.dtype) and (dtype.kind != "O" or pd.api.types.infer_dtype(values) in ("string", "empty")):
        return Values.of(MemoryArray(values.to_numpy(), label))
    try:
        converted = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        converted = None
    if converted is None or isinstance(converted.type, pa.BaseExtensionType):
        return Values(MemoryArray(values.to_numpy(object), label), pa.string(), Text())
    if pa.types.is_large_string(converted.type) or pa.types.is_null(converted.type):
        converted = converted.cast(pa.string())
    converted = converted.combine_chunks() if isinstance(converted, pa.ChunkedArray) else converted
    return Values(MemoryArray(np.arange(len(converted)), label), converted.type, Lookup(converted))
