"""NetCDF-4: HDF5 whose dimensions are dimension scales."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from sciduck_nb.errors import Error, LimitError
from sciduck_nb.formats.hdf5.arrays import array_of
from sciduck_nb.formats.hdf5.attributes import attribute_value
from sciduck_nb.formats.hdf5.files import H5_ERRORS, Found, Handles, Hdf5File
from sciduck_nb.formats.netcdf.model import Group, Variable, attribute
from sciduck_nb.formats.stitched import Stitched
from sciduck_nb.storage import Location
from sciduck_nb.tables import ChunkedArray, arrow_type

MOST_LEVELS = 64
#: Marks a variable that has a dimension's name without being its coordinate.
NOT_A_COORDINATE = "_nc4_non_coord_"
_NOT_A_VARIABLE = "This is a netCDF dimension but not a netCDF variable"
_BOOKKEEPING = {
    "CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "_Netcdf4Dimid", "_Netcdf4Coordinates",
    "_nc3_strict", "_NCProperties",
}  # fmt: skip


@dataclass
class _Dimension:
    name: str
    size: int
    unlimited: bool


def describe(location: Location) -> Group:
    with Handles() as handles:
        return _Reader(handles, Hdf5File(location)).read()


class _Reader:
    def __init__(self, handles: Handles, file: Hdf5File) -> None:
        self.handles, self.file = handles, file
        #: By the HDF5 object that stands for each.
        self.scales: dict[Any, _Dimension] = {}
        self.datasets: list[tuple[Group, str, Found]] = []
        self.visited: set[Any] = set()
        self.unnamed: dict[tuple[int, int], _Dimension] = {}

    def read(self) -> Group:
        root = self._group(None, "", self.handles.find(self.file, "/"))
        described = []
        for group, name, found in self.datasets:
            try:
                described.append(self._variable(group, name, found))
            except Error as error:
                Variable(group, name, {}).problem = str(error)
            except H5_ERRORS as error:
                Variable(group, name, {}).problem = f"Cannot read {found.label}: {error}."
        for variable, dims, array in described:
            for axis, dim in enumerate(dims):
                if dim.unlimited:
                    variable.group.unlimited.add(dim.name)
                # Each variable grows along an unlimited dimension only as far as it has been written.
                if array.shape[axis] < dim.size:
                    array = Stitched([(0, array)], axis, dim.size)
            variable.describe(tuple(dim.name for dim in dims), array)
        return root.finish()

    def _group(self, parent: Group | None, name: str, found: Found) -> Group:
        self.visited.add(found.id)
        holder = h5py.Group(found.id)
        group = Group([self.file.location], str(self.file), _attributes(holder), parent, name)
        if group.path.count("/") >= MOST_LEVELS:
            raise LimitError(f"{self.file} nests groups past the limit of {MOST_LEVELS} levels.")
        for key in holder:
            try:
                member = self.handles.find(self.file, f"{group.path}/{key}")
            except Error as error:
                Variable(group, key, {}).problem = str(error)
                continue
            if isinstance(member.id, h5py.h5g.GroupID) and member.id not in self.visited:
                self._group(group, key, member)
            elif isinstance(member.id, h5py.h5d.DatasetID) and self._is_variable(key, member.id):
                self.datasets.append((group, key.removeprefix(NOT_A_COORDINATE), member))
        return group

    def _is_variable(self, name: str, dataset: Any) -> bool:
        if not (dataset.rank and h5py.h5ds.is_scale(dataset)):
            return True
        unlimited = dataset.get_space().get_simple_extent_dims(True)[0] == h5py.h5s.UNLIMITED
        is_variable = not attribute(h5py.h5ds.get_scale_name(dataset) or b"").startswith(_NOT_A_VARIABLE)
        self.scales[dataset] = _Dimension(name, dataset.shape[0], unlimited)
        return is_variable

    def _variable(self, group: Group, name: str, found: Found) -> tuple[Variable, list[_Dimension], ChunkedArray]:
        dataset, label = h5py.Dataset(found.id, readonly=True), found.label.removeprefix("/")
        array, dims = array_of(self.handles, found, label), self._dimensions(dataset)
        for dim, size in zip(dims, array.shape, strict=False):
            if dim.unlimited:
                dim.size = max(dim.size, size)
            elif size != dim.size:
                raise ValueError(f"it has {size} values along {dim.name}, whose length is {dim.size}")
        ragged = h5py.check_vlen_dtype(dataset.dtype)
        type = pa.list_(arrow_type(ragged)) if isinstance(ragged, np.dtype) else None
        if len(array.shape) > len(dims) or h5py.check_ref_dtype(dataset.dtype):
            raise TypeError("its HDF5 type is not a NetCDF one. Read it with h5_read")
        return Variable(group, name, _attributes(dataset), type), dims, array

    def _dimensions(self, dataset: h5py.Dataset) -> list[_Dimension]:
        dims: list[_Dimension | None] = [None] * dataset.ndim
        if dataset.id in self.scales:
            dims[0] = self.scales[dataset.id]
            if dataset.ndim > 1:
                # A scale cannot have scales attached, so its other dimensions are given by number.
                numbered = {int(attribute_value(s, "_Netcdf4Dimid", -1)): d for s, d in self.scales.items()}
                for axis, number in enumerate(attribute_value(dataset.id, "_Netcdf4Coordinates", ())[1:], 1):
                    dims[axis] = numbered.get(int(number))
        else:
            for axis, references in enumerate(attribute_value(dataset.id, "DIMENSION_LIST", ())):
                if len(references):
                    dims[axis] = self.scales.get(h5py.h5r.dereference(references[-1], dataset.id))
        shape = dataset.shape or ()
        return [dim or self._unnamed(shape[axis], shape[:axis].count(shape[axis])) for axis, dim in enumerate(dims)]

    def _unnamed(self, size: int, repeat: int) -> _Dimension:
        """The netCDF library makes up one dimension for each length."""
        return self.unnamed.setdefault((size, repeat), _Dimension(f"phony_dim_{len(self.unnamed)}", size, False))


def _attributes(holder: h5py.Group | h5py.Dataset) -> dict[str, Any]:
    values = {name: attribute_value(holder.id, name) for name in holder.attrs if name not in _BOOKKEEPING}
    return {name: "" if isinstance(value, h5py.Empty) else attribute(value) for name, value in values.items()}
