"""HDF5 files, with h5db's SQL. NetCDF-4 and AnnData read through `files` and `arrays` too."""

from sciduck_nb.formats import Format

FORMAT = Format(__name__)
