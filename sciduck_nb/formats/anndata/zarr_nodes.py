"""An AnnData that is a group of a Zarr store."""

from __future__ import annotations

from functools import partial
from typing import Any

from sciduck_nb.formats.anndata import stored
from sciduck_nb.formats.anndata.atlas import Atlas


def open_group(store: Any, path: str) -> Atlas | None:
    """The AnnData or MuData at a path from the store's root, or None if that group is neither."""
    node = store.node(path)
    if node is None or stored.kind_of(node) is None:
        return None
    parts = ("", "X", "X/data", "obs", "var", "layers", "obsm", "varm", "obsp", "varp", "raw")

    def stamp_of(inside: str) -> Any:
        paths = (f"{inside}/{part}".strip("/") for part in parts)
        return partial(store.stamp, list(filter(None, map(store.node, () if store.remote else paths))))

    return Atlas(stored.contents(node), node.label, path, stamp_of)
