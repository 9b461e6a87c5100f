"""Many files as one hierarchy. Each is decoded by its own attributes, and opened only for the cells a query needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sciduck_nb.errors import ReadError, SourceError
from sciduck_nb.formats.cf.arrays import Derived
from sciduck_nb.formats.cf.model import Options, Role, names_in
from sciduck_nb.formats.netcdf.arranging import Arrangement, Arranger, check_alike, each, equal, fields_of
from sciduck_nb.formats.netcdf.model import Group, Variable
from sciduck_nb.formats.stitched import Stitched, read_box, slab_edges
from sciduck_nb.tables import ChunkedArray, Field, Region, Shared, arrow_type

#: Each file's first position along the shared dimension, and its variable.
Parts = list[tuple[int, Variable]]


def combine(
    groups: Sequence[Group],
    label: str,
    concat_dim: str | None,
    parent: Group | None = None,
    arrangement: Arrangement | None = None,
) -> Group:
    """`groups` are the same group of each file. `arrangement` is that of the groups above them."""
    locations = [location for group in groups for location in group.locations]
    result = Group(locations, label, dict(groups[0].attrs), parent, groups[0].path.rpartition("/")[2])
    if holders := [group for group in groups if group.variables]:
        try:
            arranger = Arranger(holders)
            arrangement = arranger.arrange(concat_dim, arrangement)
            _fill(result, arranger, arrangement)
        except SourceError as error:
            if parent is None:
                raise
            # A group of processing notes that differ from file to file should not hide the others.
            for name in {name for group in holders for name in group.variables}:
                Variable(result, name, {}).problem = str(error)
    for name in dict.fromkeys(name for group in groups for name in group.groups):
        inner = [group.groups[name] for group in groups if name in group.groups]
        combine(inner, label, concat_dim, result, arrangement)
    result.sort()
    return result


def _fill(result: Group, arranger: Arranger, arrangement: Arrangement) -> None:
    by_name: dict[str, Parts] = defaultdict(list)
    for start, group in arrangement.places:
        for name, variable in group.variables.items():
            by_name[name].append((start, variable))
    for name, parts in by_name.items():
        Combined(result, name, parts, arrangement, arranger)
    # A scalar that differs between the files is now a coordinate along their dimension.
    labels = [
        name for name, v in result.variables.items() if isinstance(v, Combined) and v.stacked and len(v.dims) == 1
    ]
    result.attrs = {**result.attrs, "coordinates": " ".join([*names_in(result.attrs, "coordinates"), *labels])}


class Combined(Variable):
    def __init__(self, group: Group, name: str, parts: Parts, arrangement: Arrangement, arranger: Arranger) -> None:
        first, dim = parts[0][1], arrangement.dim
        super().__init__(group, name, dict(first.attrs))
        self.arrangement, self._fields = arrangement, dict[tuple[Role, Options], Field]()
        self.problem = next((variable.problem for _, variable in parts if variable.problem), None)
        if odd := next((variable for _, variable in parts if variable.dims != first.dims), None):
            self.problem = self.problem or (
                f"{name} has the dimensions {list(first.dims)} in {first.group.label}, "
                f"but {list(odd.dims)} in {odd.group.label}. Read these files apart."
            )
        #: Whether each file's values are one step of a dimension that they lack.
        self.stacked = dim is not None and dim not in first.dims and not self.problem and self._varies(first, arranger)
        self.names = self.dims = (str(dim), *first.dims) if self.stacked else first.dims
        self.axis = self.dims.index(dim) if dim in self.dims else None
        sizes = dict(zip(first.dims, first.shape, strict=True))
        self.shape = self.chunk_shape = tuple(arrangement.size if own == dim else sizes[own] for own in self.dims)
        self.steps = [arranger.sizes[v.group].get(dim or "", int(arrangement.is_new)) for _, v in parts]
        self.parts = parts

    def _varies(self, first: Variable, arranger: Arranger) -> bool:
        if not first.shape:
            is_axis = self.arrangement.is_new and first.name == self.arrangement.dim
            return is_axis or (self.arrangement.is_chain and arranger.odd_one(first.name) is not None)
        return self.arrangement.is_new and first.group.roles[first.name] == "data"

    def field(self, name: str, dims: tuple[str, ...], role: Role, options: Options) -> Field:
        # Kept, so that a coordinate is read from all the files once.
        if (role, options) not in self._fields:
            self._fields[role, options] = self._field(role, options)
        return replace(self._fields[role, options], name=name, dims=dims)

    def _field(self, role: Role, options: Options) -> Field:
        fields = fields_of([variable for _, variable in self.parts], role, options)
        label, first = f"{self.name} in {self.group.label}", fields[0]
        try:
            check_alike(self.name, [variable.group for _, variable in self.parts], fields)
            if self.axis is None:
                # The values of dimensions were compared when the files were arranged.
                checked = len(fields) == 1 or self.dims == (self.name,)
                return first if checked else replace(first, array=Unanimous([field.array for field in fields]))
            array = Stitched(self._placed(fields), self.axis, self.arrangement.size, label)
        except SourceError as error:
            return replace(first, array=Refused(first.array, self.shape, str(error)))
        types = {field.type for field in fields}
        wider = pa.timestamp("ns") if pa.timestamp("ns") in types else arrow_type(array.dtype)
        return replace(first, array=array, type=first.type if len(types) == 1 else wider)

    def _placed(self, fields: list[Field]) -> list[tuple[int, ChunkedArray]]:
        placed: list[tuple[int, ChunkedArray]] = []
        end, last = 0, self.parts[0][1]
        for (start, variable), field, steps in sorted(zip(self.parts, fields, self.steps, strict=True), key=_start):
            array = Repeated(field.array, steps) if self.stacked else field.array
            if start < end and steps and variable.group.roles[self.name] == "data":
                raise SourceError(
                    f"{last.group.label} and {variable.group.label} both hold {self.name} at the same "
                    f"{self.arrangement.dim}. Narrow the pattern."
                )
            if start + steps > end:
                # Files of different variables repeat the coordinates that they share.
                placed.append((start, array) if start >= end else (end, Tail(array, self.axis or 0, end - start)))
                end, last = start + steps, variable
        return placed or [(0, fields[0].array)]

    def extra_fields(self, dims: Sequence[str]) -> list[Field]:
        arrangement, axes = self.arrangement, dict(zip(self.dims, dims, strict=True))
        if arrangement.dim is None or not arrangement.is_chain or self.group.has_filename:
            return super().extra_fields(dims)
        return [replace(arrangement.file_names, dims=(axes[arrangement.dim],))] if arrangement.dim in axes else []


def _start(entry: tuple[tuple[int, Variable], Field, int]) -> int:
    return entry[0][0]


class Repeated(Derived):
    """An array with a new first axis, along which it does not change."""

    def __init__(self, stored: ChunkedArray, steps: int) -> None:
        super().__init__(stored, stored.dtype)
        self.shape = (steps, *stored.shape)
        self.edges = (np.array([0, steps]), *stored.edges) if stored.edges else None

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        values = np.asanyarray(self.stored.read(region[1:], shared))[None]
        return values if self.shape[0] == 1 else values.repeat(region[0].stop - region[0].start, axis=0)


class Tail(Derived):
    """An array without its first positions along one axis."""

    def __init__(self, stored: ChunkedArray, axis: int, skipped: int) -> None:
        super().__init__(stored, stored.dtype)
        self.axis, self.skipped, self.edges = axis, skipped, None
        self.shape = tuple(size - skipped * (number == axis) for number, size in enumerate(stored.shape))

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        moved = slice(region[self.axis].start + self.skipped, region[self.axis].stop + self.skipped)
        return read_box(self.stored, (*region[: self.axis], moved, *region[self.axis + 1 :]), shared)


class Unanimous(Derived):
    """What every file repeats, such as a mask. Each chunk is compared across the files when it is first read."""

    def __init__(self, arrays: list[ChunkedArray]) -> None:
        super().__init__(arrays[0], arrays[0].dtype)
        self.others, self.agreed = arrays[1:], set[tuple[int, ...]]()
        self.edges, self.reads_part = (self.edges or slab_edges(self.shape)) or None, False

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        values, corner = self.stored.read(region, shared), tuple(part.start for part in region)

        def compare(other: ChunkedArray) -> None:
            if not equal(np.asanyarray(values), np.asanyarray(read_box(other, region, shared))):
                raise ReadError(
                    f"{other.label} differs from {self.label}, so the files have no one value for it. Read them apart."
                )

        if corner not in self.agreed:
            each(compare, self.others, self.remote)
            self.agreed.add(corner)
        return values


class Refused(Derived):
    """A variable that the files disagree on fails when it is read, which leaves the others usable."""

    def __init__(self, like: ChunkedArray, shape: tuple[int, ...], reason: str) -> None:
        super().__init__(like, like.dtype)
        self.shape, self.edges, self.reason = shape, None, reason

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        raise ReadError(self.reason)
