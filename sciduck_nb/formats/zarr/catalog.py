"""The tables of a Zarr store, with any AnnData objects in it read as AnnData."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sciduck_nb.formats.anndata.catalog import AtlasCatalog
from sciduck_nb.formats.cf.model import Group, Variable
from sciduck_nb.formats.cf.mounted import Mounted
from sciduck_nb.formats.zarr.groups import ZarrGroup
from sciduck_nb.formats.zarr.hierarchy import Node, Store
from sciduck_nb.tables import Collection

if TYPE_CHECKING:
    from sciduck_nb.formats.anndata.atlas import Atlas


class ZarrCatalog(AtlasCatalog):
    root: ZarrGroup

    def __init__(self, store: Store) -> None:
        super().__init__(ZarrGroup(store.root), self._open_atlas, "read_zarr_metadata")
        self.store = store

    def _open_atlas(self, path: str) -> Atlas | None:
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
