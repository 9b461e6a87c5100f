"""AnnData and MuData: objects, `.h5ad` and `.h5mu` files, and through `zarr_nodes`, groups of Zarr stores."""

from sciduck_nb.formats import Format

FORMAT = Format(
    __name__,
    suffixes=(".h5ad", ".h5mu"),
    open_path="h5ad:open_path",
    types=("anndata.AnnData", "mudata.MuData"),
    open_object="memory:open_object",
    table_functions={name: f"functions:{name}" for name in ("read_h5ad", "read_h5ad_tables", "read_h5ad_views")},
)
