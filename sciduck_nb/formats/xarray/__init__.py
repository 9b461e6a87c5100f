"""xarray objects: in memory, lazily opened or dask-backed."""

from sciduck_nb.formats import Format

FORMAT = Format(
    __name__, types=("xarray.Dataset", "xarray.DataArray", "xarray.DataTree"), open_object="dataset:open_object"
)
