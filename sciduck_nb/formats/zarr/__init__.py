"""Zarr v2 and v3, and OME-Zarr."""

from sciduck_nb.formats import Format

FORMAT = Format(
    __name__,
    suffixes=(".zarr", ".zarr.zip", ".vcz", ".vcz.zip", ".ozx"),
    open_path="sources:open_path",
    scan_path="sources:scan_path",
    recognises="sources:recognises",
    types=("zarr.Group", "zarr.Array", "zarr.abc.store.Store"),
    open_object="sources:open_object",
    table_functions={
        "read_zarr": "sources:read_zarr",
        "read_zarr_metadata": "listings:read_zarr_metadata",
        "read_zarr_tables": "listings:read_zarr_tables",
        "read_zarr_groups": "listings:read_zarr_tables",
        "read_zarr_views": "listings:read_zarr_views",
    },
)
