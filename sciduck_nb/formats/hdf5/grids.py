"""Files, groups and datasets as sources: a row for each element."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from h5py import h5d, h5ds, h5g, h5i, h5r

from sciduck_nb.errors import SourceError, SqlError, listed
from sciduck_nb.formats import Call
from sciduck_nb.formats.hdf5.attributes import attribute_value
from sciduck_nb.formats.hdf5.datasets import Dataset
from sciduck_nb.formats.hdf5.files import H5_ERRORS, MOST_LINKS, Borrowed, Found, Handles, Hdf5File, shown
from sciduck_nb.formats.hdf5.fileset import expand, swmr_of
from sciduck_nb.formats.hdf5.heaps import Damaged
from sciduck_nb.formats.hdf5.references import address_of
from sciduck_nb.formats.hdf5.settings import setting
from sciduck_nb.formats.hdf5.values import Compound, Kind, Number
from sciduck_nb.formats.hdf5.walk import Walker
from sciduck_nb.storage import Access, Location, redact
from sciduck_nb.tables import (
    ChunkedArray,
    Codec,
    Collection,
    Field,
    Grid,
    Region,
    Shared,
    Table,
    distinct_names,
    fold_case,
)  # fmt: skip

Shape = tuple[int, ...]


def open_path(path: str, access: Access) -> Table | Collection:
    return _source(Hdf5File(_one_file(path, access), setting(access, "h5db_swmr_default")), "/")


def h5_grid(call: Call) -> Table | Collection:
    def table(file: Any, path: Any = "/", *, swmr: Any = None) -> Table | Collection:
        if not isinstance(file, str) or not isinstance(path, str):
            raise SqlError("h5_grid takes one file name and the path of a dataset or group.")
        return _source(Hdf5File(_one_file(file, call.access), swmr_of(call, swmr)), path)

    return call.apply(table)


def _one_file(pattern: str, access: Access) -> Location:
    (_, place), *others = expand("h5_grid or FROM", pattern, access)
    if others:
        raise SourceError(
            f"{redact(pattern)} matches {len(others) + 1} files, but a grid is read from one. "
            "Read several with h5_read(files, dataset, ...)."
        )
    return place


def open_object(value: Any, name: str, access: Access) -> Table | Collection:
    if not value.id.valid:
        raise SourceError(f"{name} belongs to an HDF5 file that has been closed. Open it again, or name its path.")
    if value.name is None:
        raise SourceError(f"{name} has no name in its file. Link it into a group first.")
    handle = value.file
    location = access.locate(os.path.abspath(handle.filename))
    on_disk = handle.driver == "sec2" and location.exists()
    if on_disk and os.path.samestat(os.stat(str(location)), os.fstat(handle.id.get_vfd_handle())):
        return _source(Hdf5File(location, handle.swmr_mode), value.name)
    return _source(Borrowed(location, handle=handle, number=handle.id.fileno), value.name)


def _source(file: Hdf5File, path: str) -> Table | Collection:
    with Handles() as handles:
        found = handles.find(file, path)
        if isinstance(found.id, h5d.DatasetID):
            return _grid(handles, found.label, {path.rstrip("/").rpartition("/")[2]: found}, file)
        return Group(file, path.rstrip("/"), dict(_shapes(handles, found)), found.label if path != "/" else str(file))


def _shapes(handles: Handles, top: Found) -> Iterator[tuple[str, Shape]]:
    """The datasets anywhere under a group, also behind external links, each once."""
    seen: set[tuple[Hdf5File | None, int]] = set()
    key: tuple[Hdf5File | None, int]
    groups = [("", top, 0)]
    for prefix, group, followed in groups:
        for path, entry in Walker(handles).tree(group):
            if entry.summary.type == "external":
                try:
                    target = handles.find(group.file, group.path + path.encode())
                except SourceError:
                    continue  # Naming it gives the reason.
                key, shape = (target.file, address_of(target.id)), getattr(target.id, "shape", None)
                if key not in seen and isinstance(target.id, h5g.GroupID) and followed < MOST_LINKS:
                    groups.append((prefix + path, target, followed + 1))
            else:
                key, shape = (entry.file, entry.address), entry.summary.shape
            if shape is not None and key not in seen:
                yield (prefix + path)[1:], shape
            seen.add(key)


class Group(Collection):
    """Datasets of one shape make one table. Any group or dataset inside is a table too, by its path."""

    def __init__(self, file: Hdf5File, path: str, shapes: dict[str, Shape], label: str) -> None:
        self.file, self.path, self.shapes = file, path, shapes
        counts = Counter(fold_case(path.rpartition("/")[2]) for path in shapes)
        names = [last if counts[fold_case(last := path.rpartition("/")[2])] == 1 else path for path in shapes]
        self.names = dict(zip(shapes, distinct_names(names), strict=True))
        super().__init__(label, {path: partial(self._member, path) for path in shapes})

    def table(self, name: str) -> Table:
        by_column = [path for path, column in self.names.items() if fold_case(column) == fold_case(name)]
        by_path = [path for path in self.shapes if fold_case(path) == fold_case(name)]
        return self._member(name if name in self.shapes else next(iter(by_path or by_column), name))

    def _member(self, path: str) -> Table:
        source = _source(self.file, f"{self.path}/{path}")
        return source.bare(source.choose(set(), True)) if isinstance(source, Collection) else source

    def choose(self, names: set[str], star: bool) -> str:
        """Gives the path of a dataset of the chosen shape."""
        named = [path for path, name in self.names.items() if fold_case(name) in names and self.shapes[path]]
        candidates = named or [path for path, shape in self.shapes.items() if shape] or list(self.shapes)
        if not candidates:
            raise SourceError(f"{self.label} holds no datasets. List what it holds with h5_tree.")
        if len({self.shapes[path] for path in candidates}) > 1:
            scales = self._scales(candidates)
            candidates = [path for path in candidates if path not in scales] or candidates
        by_shape = {self.shapes[path]: path for path in candidates}
        if len(by_shape) > 1:
            options = listed(f"/{path} {self.shapes[path]}" for path in candidates)
            raise SourceError(
                f"{self.label} holds datasets of different shapes: {options}. "
                "Name columns of one shape, or choose with h5_grid(file, path) or h5_read(file, path, ...)."
            )
        return candidates[0]

    def _scales(self, paths: list[str]) -> set[str]:
        vectors = [path for path in paths if len(self.shapes[path]) == 1]
        with Handles() as handles:
            return {path for path in vectors if h5ds.is_scale(handles.find(self.file, f"{self.path}/{path}").id)}

    def bare(self, name: str) -> Table:
        paths = [path for path, shape in self.shapes.items() if shape in ((), self.shapes.get(name))]
        with Handles() as handles:
            members = {self.names[path]: handles.dataset(self.file, f"{self.path}/{path}") for path in paths}
            return _grid(handles, self.label, members, self.file)


def _grid(handles: Handles, label: str, members: dict[str, Found], file: Hdf5File) -> Grid:
    """The members are scalars, or share one shape."""
    if any(found.id.shape is None for found in members.values()):
        raise SourceError(f"{label} has a null dataspace, and so no elements.")
    shape = max((found.id.shape for found in members.values()), key=len)
    shaped = [found for found in members.values() if found.id.shape == shape]
    axes = [_axis(handles, shaped, axis) for axis in range(len(shape))]
    scales = [scale.id for _, scale in axes if scale]
    datasets = {name: Dataset.describe(handles, found) for name, found in members.items() if found.id not in scales}
    only = [dataset for dataset in datasets.values() if dataset.shape == shape]
    spread = only[0] if len(only) == 1 and isinstance(only[0].element, Compound) else None
    parts = list(spread.element.members) if spread and isinstance(spread.element, Compound) else []
    names = distinct_names([*parts, *datasets, *(name for name, _ in axes)])
    dims = tuple(names[len(parts) + len(datasets) :])
    fields = [
        _field(dim, (dim,), Dataset.describe(handles, scale), role="dimension")
        if scale
        else Field.positions(dim, dim, n)
        for dim, n, (_, scale) in zip(dims, shape, axes, strict=True)
    ]
    fields += [_field(name, dims, spread, member=number) for number, name in enumerate(parts) if spread]
    for name, dataset in zip(names[len(parts) :], datasets.values(), strict=False):
        if dataset.shape == shape:
            fields.append(_field(name, dims, dataset, hidden=dataset is spread))
        else:
            fields.append(_field(name, (), dataset, hidden=True, role="coordinate"))
    places = {each.location for each in (file, *(d.file for d in datasets.values())) if not each.swmr}
    return Grid(label, dict(zip(dims, shape, strict=True)), fields, lambda: tuple(place.stamp() for place in places))


def _axis(handles: Handles, members: list[Found], axis: int) -> tuple[str, Found | None]:
    """A name for an axis, and its coordinate, if the datasets that have a label or a dimension scale agree on it."""
    labels, scales = set(), {}
    for found in members:
        try:
            if (texts := attribute_value(found.id, "DIMENSION_LABELS")) is not None:
                labels.add(shown(texts[axis]) if isinstance(texts[axis], bytes) else texts[axis])
            lists = attribute_value(found.id, "DIMENSION_LIST")
            for reference in () if lists is None else lists[axis][:1]:
                scale = h5r.dereference(reference, found.id)
                fits = isinstance(scale, h5d.DatasetID) and scale.shape == found.id.shape[axis : axis + 1]
                if fits and (path := h5i.get_name(scale)):
                    scales[scale] = found.file, path
        except Damaged as error:
            raise SourceError(f"Cannot read the dimension scales of {found.label}: {error}") from error
        except (*H5_ERRORS, IndexError):
            continue  # Copying a dataset to another file leaves references that lead nowhere.
    labels -= {"", None}
    scale = handles.dataset(*next(iter(scales.values()))) if len(scales) == 1 else None
    name = shown(scale.path).rpartition("/")[2] if scale else labels.pop() if len(labels) == 1 else f"dim_{axis}"
    # NetCDF makes an empty scale for a dimension that has no coordinate.
    return name, scale if scale and scale.id.get_storage_size() else None


def _field(name: str, dims: tuple[str, ...], dataset: Dataset, member: int | None = None, **more: Any) -> Field:
    kind, array = dataset.element, dataset.array
    if member is not None and isinstance(kind, Compound):
        kind = list(kind.members.values())[member]
    if isinstance(kind, Number):
        wanted = np.dtype(kind.arrow.to_pandas_dtype())
        array = array if array.dtype == wanted else Numbers(dataset, member, wanted)
        return Field(name=name, type=kind.arrow, dims=dims, array=array, **more)
    codec = Conversion(dataset, member, kind)
    return Field(name=name, type=kind.arrow, cast=kind.cast, dims=dims, array=array, codec=codec, **more)


class Numbers(ChunkedArray):
    """Half floats, or one field of a compound, as numbers that can be folded."""

    def __init__(self, dataset: Dataset, member: int | None, dtype: np.dtype) -> None:
        self.stored, self.member, self.dtype = dataset.array, member, dtype
        self.label, self.shape, self.edges = self.stored.label, self.stored.shape, self.stored.edges
        self.reads_part, self.remote = self.stored.reads_part, self.stored.remote

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        if self.member is None:
            return self.stored.read(region, shared).astype(self.dtype)
        key = id(self.stored), *((part.start, part.stop) for part in region)
        records = shared.cached(key, partial(self.stored.read, region, shared))
        return _member(records, self.member).astype(self.dtype)


@dataclass
class Conversion(Codec):
    dataset: Dataset
    member: int | None
    kind: Kind

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        with Shared() as shared:
            return self.dataset.convert(self.kind, _member(values, self.member), shared)


def _member(values: np.ndarray, number: int | None) -> np.ndarray:
    return values if number is None else values[(values.dtype.names or ())[number]]
