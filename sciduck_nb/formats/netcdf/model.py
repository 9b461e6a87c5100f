"""What a NetCDF file holds, whichever of the two containers it is in."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.formats.cf import model
from sciduck_nb.formats.stitched import read_box
from sciduck_nb.storage import Location, gather
from sciduck_nb.tables import ChunkedArray, Field, Lookup, MemoryArray, Region, Shared, fold_case

LONGEST_STRING = 64 << 20
#: What the library leaves in cells that were never written. Those of narrower types are too likely to be data.
_DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i4": -(2**31) + 1, "i8": -(2**63) + 2}


class Group(model.Group):
    parent: Group | None

    def __init__(
        self,
        locations: Sequence[Location],
        label: str,
        attrs: dict[str, Any],
        parent: Group | None = None,
        name: str = "",
    ) -> None:
        self.locations, self.label, self.attrs, self.parent = locations, label, attrs, parent
        self.path = f"{parent.path}/{name}".lstrip("/") if parent else ""
        self.unlimited: set[str] = set()
        self._variables: dict[str, Variable] = {}
        self._groups: dict[str, Group] = {}
        if parent:
            parent._groups[name] = self

    @property
    def variables(self) -> dict[str, Variable]:
        return self._variables

    @property
    def groups(self) -> dict[str, Group]:
        return self._groups

    @cached_property
    def has_filename(self) -> bool:
        return "filename" in map(fold_case, self.variables)

    def stamp(self, variables: Sequence[model.Variable]) -> Callable[[], Hashable]:
        return lambda: stamps(self.locations)

    def finish(self) -> Group:
        """Called on the root once everything has been added."""
        everything = [variable for group in self.walk() for variable in group.variables.values()]
        # A dimension is a string's length if nothing else uses it.
        axes = {dim for v in everything if isinstance(v, Variable) for dim in v.dims[: -1 if v.holds_chars else None]}
        for variable in everything:
            if isinstance(variable, Variable) and variable.holds_chars and variable.dims[-1] not in axes:
                if variable.shape[-1] > LONGEST_STRING:
                    variable.problem = f"{variable.array.label} has strings past the limit of {LONGEST_STRING:,} bytes."
                else:
                    variable.describe(variable.dims[:-1], Strings(variable.stored()))
        self.sort()
        return self

    def sort(self) -> None:
        self._variables, self._groups = dict(sorted(self._variables.items())), dict(sorted(self._groups.items()))
        for group in self._groups.values():
            group.sort()


def file_names(locations: Sequence[Location], dims: tuple[str, ...], numbers: np.ndarray) -> Field:
    """The column that tells which file a row is from."""
    names, array = Lookup(pa.array(map(str, locations))), MemoryArray(numbers)
    return Field(name="filename", type=pa.string(), role="coordinate", dims=dims, array=array, codec=names)


def stamps(locations: Sequence[Location]) -> tuple[Hashable, ...]:
    remote = any(location.remote for location in locations)
    return tuple((gather if remote else map)(lambda location: location.stamp(), locations))


class Variable(model.Variable):
    """It adds itself to its group."""

    group: Group

    def __init__(self, group: Group, name: str, attrs: dict[str, Any], content: pa.DataType | None = None) -> None:
        self.group, self.path, self.attrs, self.content = group, f"{group.path}/{name}".lstrip("/"), attrs, content
        self.shape = self.chunk_shape = ()
        self.names, self.holds_chars = None, False
        group.variables[name] = self

    def describe(self, dims: tuple[str, ...], array: ChunkedArray) -> None:
        self.array, self.shape = array, array.shape
        self.names = self.dims = dims
        self.chunk_shape = tuple(int(edges[:2][-1]) for edges in array.edges) if array.edges else array.shape
        self.holds_chars = array.dtype == "S1" and bool(dims) and array.shape[-1] > 0

    def stored(self) -> ChunkedArray:
        # Coordinates stay in memory as long as their array does, and a description outlives its query.
        return copy.copy(self.array)

    def extra_fields(self, dims: Sequence[str]) -> list[Field]:
        if len(self.group.locations) > 1 or self.group.has_filename:
            return []
        return [file_names([self.group.locations[0]], (), np.zeros((), np.int64))]

    def storage(self, options: model.Options) -> dict[str, Any]:
        masks = options.mask_fill_value is not False
        return {"fill_value": _DEFAULT_FILLS.get(self.array.dtype.str[1:]) if masks else None, "content": self.content}


class Strings(ChunkedArray):
    """An array of characters, joined along its last axis."""

    def __init__(self, chars: ChunkedArray) -> None:
        self.chars, self.label, self.remote = chars, chars.label, chars.remote
        self.shape, self.dtype = chars.shape[:-1], np.dtype(f"S{chars.shape[-1]}")
        self.edges = (chars.edges or ())[:-1] or None

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        chars = np.ma.filled(read_box(self.chars, (*region, slice(0, self.dtype.itemsize)), shared), b"")
        return np.ascontiguousarray(chars).view(self.dtype)[..., 0]


def attribute(value: Any) -> Any:
    """As the netCDF library shows it: text as `str`, and a single value bare."""
    if isinstance(value, np.ndarray):
        if value.size == 1:
            return attribute(value.reshape(-1)[0])
        return list(map(attribute, value.flat)) if value.dtype.kind in "OS" else value
    return value.decode(errors="replace").rstrip("\0") if isinstance(value, bytes) else value
