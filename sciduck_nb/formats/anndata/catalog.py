"""The tables of a hierarchy, with any AnnData objects in it read as AnnData."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from sciduck_nb.formats.cf import layout
from sciduck_nb.formats.cf.catalog import Catalog, Selectors, check_labels
from sciduck_nb.formats.cf.layout import Listing
from sciduck_nb.formats.cf.model import Group
from sciduck_nb.tables import fold_case

if TYPE_CHECKING:
    from sciduck_nb.formats.anndata import grids
    from sciduck_nb.formats.anndata.atlas import Atlas


class AtlasCatalog(Catalog):
    """`open_atlas` gives the AnnData or MuData that is exactly at a path, or None."""

    def __init__(self, root: Group, open_atlas: Callable[[str], Atlas | None], metadata_function: str) -> None:
        super().__init__(root, metadata_function)
        self._open = cache(open_atlas)

    def atlas(self, path: str) -> Atlas | None:
        """The outermost AnnData or MuData that a path is in."""
        parts = path.split("/") if path else []
        return next(filter(None, (self._open("/".join(parts[:depth])) for depth in range(len(parts) + 1))), None)

    def tables(self, group_path: str) -> list[Listing]:
        if (atlas := self.atlas(group_path)) is None:
            return super().tables(group_path)
        # In old layouts, a group with tables need not be a group of the store.
        if not (found := atlas.listings(group_path)):
            self.group(group_path)
        return _in_order(found)

    def all_tables(self) -> list[Listing]:
        def below(group: Group) -> list[Listing]:
            if atlas := self.atlas(group.path):
                return _in_order(atlas.listings())
            return [*layout.tables_of(group), *(table for inner in group.groups.values() for table in below(inner))]

        return sorted(below(self.root), key=lambda table: table.group)

    def array_table(self, path: str, dims: tuple[str, ...] | None = None) -> Listing:
        atlas = self.atlas(path)
        if (found := atlas.element(path) if atlas else None) is None:
            return super().array_table(path, dims)
        if dims is not None:
            check_labels(f"{path} in {self.label}", dims, found.dims, named=True)
        return _adapted(found)

    def select(self, selectors: Selectors) -> Listing:
        """A table may also be named as the AnnData names it: 'X', 'raw' or 'obsm/X_umap'."""
        path, name = selectors.group_path or "", selectors.table_name
        if (
            name is not None
            and (atlas := self.atlas(path))
            and all(fold_case(t.name) != fold_case(name) for t in self.tables(path))
        ):
            inside = f"{path}/{name}".removeprefix(atlas.path).strip("/")
            with atlas.reading():
                if found := atlas.mounted_table(inside):
                    return _adapted(found)
        return super().select(selectors)


def _adapted(table: grids.Listing) -> Listing:
    return Listing(
        group=table.group,
        name=table.name,
        dims=table.dims,
        shape=table.shape,
        chunk_shape=lambda: table.chunk_shape,
        data_vars=table.data_vars,
        coord_vars=table.coord_vars,
        open=lambda options: table.open(options.stored_only, options.nan_as_null),
    )


def _in_order(found: list[grids.Listing]) -> list[Listing]:
    return sorted(map(_adapted, found), key=lambda table: (table.group, table.dims, table.shape))
