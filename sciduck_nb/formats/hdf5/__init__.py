"""HDF5 files, with h5db's SQL. NetCDF-4 and AnnData read through `files` and `arrays` too."""

from sciduck_nb.formats import Format

FORMAT = Format(
    __name__,
    suffixes=(".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".nx5", ".nxspe", ".cxi"),
    open_path="grids:open_path",
    types=("h5py.Group", "h5py.Dataset"),
    open_object="grids:open_object",
    table_functions={
        "h5_read": "read:h5_read",
        "h5_tree": "listing:h5_tree",
        "h5_ls": "listing:h5_ls",
        "h5_ls_swmr": "listing:h5_ls",
        "h5_attributes": "attributes:h5_attributes",
        "h5_grid": "grids:h5_grid",
    },
    scalar_functions=(
        *("h5_index", "h5_rse", "h5_ree", "h5_attr", "h5_alias"),
        *("h5_read", "h5_attributes", "h5_ls", "h5_ls_swmr", "h5_first_file", "h5db_version"),
    ),
    install="scalars:install",
)
