"""`read_h5ad` and its listings, which take the arguments of their Zarr namesakes."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from sciduck_nb.errors import SourceError, SqlError
from sciduck_nb.formats import Call, opening
from sciduck_nb.formats.anndata.catalog import AtlasCatalog
from sciduck_nb.formats.anndata.elements import Values
from sciduck_nb.formats.anndata.h5ad import H5adFile
from sciduck_nb.formats.anndata.hdf5_nodes import Hdf5Node
from sciduck_nb.formats.cf.catalog import Selectors, selectors_of
from sciduck_nb.formats.cf.decoding import Role
from sciduck_nb.formats.cf.listings import PATHS, list_tables, list_views
from sciduck_nb.formats.cf.model import Group, Options, Variable
from sciduck_nb.tables import ChunkedArray, Collection, Field, Table


class _Array(Variable):
    """A dataset as it is stored, for an `array_path` that is no element of the AnnData."""

    names = None

    def __init__(self, node: Hdf5Node, group: Group) -> None:
        self.node, self.path, self.group, self.attrs, self.shape = node, node.path, group, {}, node.array.shape
        lengths = (int(np.diff(edges).max(initial=0)) for edges in node.array.edges or ())
        self.chunk_shape = tuple(lengths) or self.shape

    def stored(self) -> ChunkedArray:
        return self.node.array

    def field(self, name: str, dims: tuple[str, ...], role: Role, options: Options) -> Field:
        values = Values.of(self.stored())
        return Field(name=name, dims=dims, role=role, nan_is_null=options.nan_as_null, **vars(values))


class _Group(Group):
    def __init__(self, node: Hdf5Node, parent: Group | None) -> None:
        self.node, self.path, self.label, self.attrs, self.parent = node, node.path, str(node.file), {}, parent

    @cached_property
    def _nodes(self) -> dict[str, Hdf5Node]:
        return {name: node for name in self.node.children if (node := self.node.get(name))}

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return {name: _Array(node, self) for name, node in self._nodes.items() if node.is_array}

    @cached_property
    def groups(self) -> dict[str, Group]:
        return {name: _Group(node, self) for name, node in self._nodes.items() if not node.is_array}

    def stamp(self, variables: Sequence[Variable]) -> Callable[[], Hashable]:
        return self.node.file.location.stamp


class H5adCatalog(AtlasCatalog):
    def __init__(self, file: H5adFile) -> None:
        super().__init__(_Group(file.root, None), file.atlas, "h5_tree")
        self.file = file

    def read(self, selectors: Selectors) -> Table | Collection:
        path = selectors.group_path or ""
        atlas = self.atlas(path)
        if atlas is None and not path and selectors.array_path is None and not self.all_tables():
            raise SourceError(self.file.no_anndata())
        return super().read(selectors)


@contextmanager
def _catalog(call: Call, *more: str) -> Iterator[H5adCatalog]:
    if (
        len(call.args) != 1 + len(more)
        or not isinstance(call.args[0], str | os.PathLike)
        or not os.fspath(call.args[0])
    ):
        raise SqlError(f"Call {call.name}({', '.join(['path', *more])}), with any other argument as name := value.")
    location = call.access.locate(os.fspath(call.args[0]))
    with opening(str(location)):
        file = H5adFile(location)
        with file.reading():
            yield H5adCatalog(file)


def read_h5ad(call: Call) -> Table | Collection:
    selectors = selectors_of(call)
    with _catalog(call) as catalog:
        return catalog.read(selectors)


def read_h5ad_tables(call: Call) -> Table:
    with _catalog(call) as catalog:
        return list_tables(catalog, selectors_of(call, PATHS))


def read_h5ad_views(call: Call) -> Table:
    with _catalog(call, "database") as catalog:
        return list_views(catalog, call, "read_h5ad")
