"""A store's nodes as groups of variables with named dimensions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sciduck_nb.formats.cf.arrays import Derived
from sciduck_nb.formats.cf.decoding import Role, Text
from sciduck_nb.formats.cf.model import Group, Options, Variable
from sciduck_nb.formats.zarr import ome
from sciduck_nb.formats.zarr.hierarchy import Node
from sciduck_nb.tables import ChunkedArray, Field, Region, Shared


class MaskedText(Text):
    """Zarr's text has no NULL, so `to_zarr` declares a `missing_value`, which xarray honours too."""

    def __init__(self, missing: str) -> None:
        self.missing = missing

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        texts = super().to_arrow(values)
        return pc.if_else(pc.equal(texts, self.missing), None, texts)


class Nanoseconds(Derived):
    """The numbers in an array of times or durations, which are finer than DuckDB's."""

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        values = self.stored.read(region, shared)
        return np.ma.MaskedArray(values.view(np.int64), np.isnat(values))


class ZarrVariable(Variable):
    group: ZarrGroup

    def __init__(self, node: Node, group: ZarrGroup) -> None:
        self.node, self.group, self.path, self.attrs = node, group, node.path, node.attrs
        if node.problem:
            self.problem = f"Cannot read the array {node.label}: {node.problem}."
            shape = node.document.get("shape")
            sound = isinstance(shape, list) and all(isinstance(n, int) and 0 <= n < 2**63 for n in shape)
            self.shape = self.chunk_shape = tuple(shape) if sound else ()  # type: ignore[arg-type]
        else:
            self.shape, self.chunk_shape = node.metadata.shape, node.metadata.chunk_shape
        #: Those in the array's own metadata.
        self.own_names = _own_names(node, len(self.shape))
        level = group.level(node.name)
        self.level = level if level and len(level.axes) == len(self.shape) else None
        self.names = self.own_names or (self.level.names if self.level else None)
        if node.problem and node.name and not self.names and len(self.shape) < 2:
            # It may be a coordinate, and then positions must not pass for its values.
            self.names, self.shape = (node.name,), self.shape or (0,)

    def stored(self) -> ChunkedArray:
        return self.node.array

    def field(self, name: str, dims: tuple[str, ...], role: Role, options: Options) -> Field:
        field, missing = super().field(name, dims, role, options), self.attrs.get("missing_value")
        if not options.decode_times and self.node.array.dtype in ("M8[ns]", "m8[ns]"):
            return replace(field, type=pa.int64(), array=Nanoseconds(self.node.array, np.int64))
        if isinstance(missing, str) and self.node.metadata.type.content == pa.string():
            return replace(field, codec=MaskedText(missing))
        return field

    def storage(self, options: Options) -> dict[str, Any]:
        metadata = self.node.metadata
        masks = options.mask_fill_value
        if masks is None:
            masks = metadata.version == 2
        # Zero is the default of most writers, so it does not mean missing.
        is_sentinel = masks and metadata.fill.dtype.kind in "fiu" and any(metadata.fill.tobytes())
        return {"fill_value": metadata.fill if is_sentinel else None, "content": metadata.type.content}

    def extra_fields(self, dims: Sequence[str]) -> list[Field]:
        return self.level.fields(dims, self.shape) if self.level else []


def _own_names(node: Node, rank: int) -> tuple[str | None, ...] | None:
    netcdf = node.attrs.get("_nczarr_array") or node.document.get("_nczarr_array") or node.document.get("_NCZARR_ARRAY")
    paths = (netcdf.get("dimension_references") or netcdf.get("dimrefs")) if isinstance(netcdf, dict) else None
    references = [str(path).rpartition("/")[2] for path in paths] if isinstance(paths, list) else None
    for names in (node.document.get("dimension_names"), node.attrs.get("_ARRAY_DIMENSIONS"), references):
        fits = isinstance(names, list) and len(names) == rank and all(isinstance(name, str | None) for name in names)
        if names and fits and any(names):
            return tuple(name or None for name in names)
    return None


class ZarrGroup(Group):
    """A root that is an array is a group with one variable, whose name is empty."""

    parent: ZarrGroup | None

    def __init__(self, node: Node, parent: ZarrGroup | None = None) -> None:
        self.node, self.parent, self.path, self.label = node, parent, node.path, node.store.label
        self.attrs = {} if node.is_array else node.attrs
        self.levels = ome.levels(self.attrs)
        self._variables: dict[str, ZarrVariable] = {"": ZarrVariable(node, self)} if node.is_array else {}
        self._groups: dict[str, ZarrGroup] = {}

    @cached_property
    def variables(self) -> dict[str, ZarrVariable]:  # type: ignore[override]
        found = {name: self.variable(name) for name, node in self.node.children.items() if node.is_array}
        return {name: variable for name, variable in found.items() if variable} or dict(self._variables)

    @cached_property
    def groups(self) -> dict[str, ZarrGroup]:  # type: ignore[override]
        found = {name: self.group(name) for name, node in self.node.children.items() if not node.is_array}
        return {name: group for name, group in found.items() if group}

    def variable(self, name: str) -> ZarrVariable | None:
        if name not in self._variables and name and (node := self.node.child(name)) and node.is_array:
            self._variables[name] = ZarrVariable(node, self)
        return self._variables.get(name)

    def group(self, name: str) -> ZarrGroup | None:
        if name not in self._groups and name and (node := self.node.child(name, implicit=True)) and not node.is_array:
            self._groups[name] = ZarrGroup(node, self)
        return self._groups.get(name)

    def level(self, path: str) -> ome.Level | None:
        """The image level at a path from this group. An ancestor may be the one that lists it."""
        if path in self.levels or self.parent is None:
            return self.levels.get(path)
        return self.parent.level(f"{self.node.name}/{path}")

    def stamp(self, variables: Sequence[Variable]) -> Callable[[], Hashable]:
        nodes = [variable.node for variable in variables if isinstance(variable, ZarrVariable)]
        return partial(self.node.store.stamp, nodes)
