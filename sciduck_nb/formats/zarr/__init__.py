"""Zarr stores."""

from sciduck_nb.formats import Format

FORMAT = Format(
    __name__, suffixes=(".zarr",), open_path="store:open_path", table_functions={"read_zarr": "store:read_zarr"}
)
