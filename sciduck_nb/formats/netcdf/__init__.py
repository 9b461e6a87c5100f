"""NetCDF 3 and 4, one file or many."""

from sciduck_nb.formats import Format

FORMAT = Format(
    __name__,
    suffixes=(".nc", ".nc4", ".nc3", ".netcdf", ".cdf"),
    open_path="sources:open_path",
    scan_path="sources:scan_path",
    table_functions={"read_netcdf": "sources:read_netcdf"},
)
