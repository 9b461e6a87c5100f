"""Groups of named arrays under the CF conventions, which is what Zarr and NetCDF both hold. Nothing is opened here."""

from sciduck_nb.formats import Format

FORMAT = Format(__name__)
