"""The tables of a Zarr store, with any AnnData objects in it read as AnnData."""

from __future__ import annotations

from typing import Any

from sciduck_nb.formats.cf import layout
from sciduck_nb.formats.cf.catalog import Catalog, check_labels
from sciduck_nb.formats.cf.layout import Listing
from sciduck_nb.formats.cf.model import Group, Variable
from sciduck_nb.formats.cf.mounted import Mounted
from sciduck_nb.formats.zarr.groups import ZarrGroup
from sciduck_nb.formats.zarr.hierarchy import Node, Store
from sciduck_nb.tables import Collection


class ZarrCatalog(Catalog):
    root: ZarrGroup

    def __init__(self, store: Store) -> None:
        super().__init__(ZarrGroup(store.root), "read_zarr_metadata")
        self.store = store
        self._atlases: dict[str, Any] = {}

    def atlas(self, path: str) -> Any:
        """The outermost AnnData or MuData object that a path is in, or None."""
        parts = path.split("/") if path else []
        for depth in range(len(parts) + 1):
            prefix = "/".join(parts[:depth])
            if prefix not in self._atlases:
                self._atlases[prefix] = self._open_atlas(prefix)
            if self._atlases[prefix] is not None:
                return self._atlases[prefix]
        return None

    def _open_atlas(self, path: str) -> Any:
        node = self.store.node(path)
        if node is None or node.is_array:
            return None
        if node.attrs.get("encoding-type") not in ("anndata", "MuData") and not self._has_frames(node):
            return None
        from sciduck_nb.formats.anndata.zarr_nodes import open_group

        return open_group(self.store, path)

    def _has_frames(self, node: Node) -> bool:
        """Old releases of anndata did not mark the group. Looking is not worth a request."""
        return (not self.store.remote or self.store.is_consolidated) and bool(node.get("obs") and node.get("var"))

    def tables(self, group_path: str) -> list[Listing]:
        if atlas := self.atlas(group_path):
            self.group(group_path)
            return _listings(atlas.listings(group_path))
        return super().tables(group_path)

    def all_tables(self) -> list[Listing]:
        def below(group: Group) -> list[Listing]:
            if atlas := self.atlas(group.path):
                return _listings(atlas.listings())
            return [*layout.tables_of(group), *(table for inner in group.groups.values() for table in below(inner))]

        return sorted(below(self.root), key=lambda table: table.group)

    def array_table(self, path: str, dims: tuple[str, ...] | None = None) -> Listing:
        atlas = self.atlas(path)
        grid = atlas.element(path, None) if atlas else None
        if grid is None:
            return super().array_table(path, dims)
        if dims is not None:
            check_labels(f"{path} in {self.label}", dims, grid.dims, named=True)
        node, shape = self.store.node(path), tuple(grid.sizes.values())
        return Listing(
            group=path.rpartition("/")[0],
            name="_".join(grid.dims),
            dims=grid.dims,
            shape=shape,
            chunk_shape=node.metadata.chunk_shape if node and node.is_array else shape,
            data_vars=[path],
            coord_vars=[],
            open=lambda options: grid if options.stored_only is None else atlas.element(path, options.stored_only),
        )


def _listings(found: list[Any]) -> list[Listing]:
    def adapted(table: Any) -> Listing:
        return Listing(
            group=table.group,
            name=table.name,
            dims=tuple(table.dims),
            shape=tuple(table.shape),
            chunk_shape=lambda: tuple(table.chunk_shape),
            data_vars=table.data_vars,
            coord_vars=table.coord_vars,
            open=lambda options: table.open(options.stored_only),
        )

    return sorted(map(adapted, found), key=lambda table: (table.group, table.dims, table.shape))


class MountedStore(Mounted):
    catalog: ZarrCatalog
    group: ZarrGroup

    def subgroup(self, group: Group) -> Collection:
        return mount(self.catalog, group, self.scanned)

    def default_array(self) -> Variable | None:
        """An image means its full resolution."""
        finest = self.group.find(f"./{next(iter(self.group.levels))}") if self.group.levels else None
        return finest or super().default_array()


def mount(catalog: ZarrCatalog, group: Group, scanned: bool = False) -> Collection:
    atlas = catalog.atlas(group.path)
    return atlas.mounted() if atlas else MountedStore(catalog, group, scanned)
