"""Describes a file. A local file's description is kept for as long as the file is unchanged."""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable
from weakref import WeakValueDictionary

from sciduck_nb.errors import SourceError
from sciduck_nb.formats import opening
from sciduck_nb.formats.netcdf import classic
from sciduck_nb.formats.netcdf.model import Group
from sciduck_nb.storage import Location

MOST_KEPT = 8192
#: A kept set of files holds all its members, however many, so one new file does not have the others read again.
_in_use: WeakValueDictionary[tuple[Location, Hashable], Group] = WeakValueDictionary()
HDF5_SIGNATURE = b"\x89HDF"
_OTHER_FORMATS = {b"GRIB": "GRIB", b"\x0e\x03\x13\x01": "HDF4", b"PK\x03\x04": "a zip archive", b"\x1f\x8b": "gzip"}


def describe(location: Location) -> Group:
    return _kept(location, version(location)) if location.local_path else _read(location)


def version(location: Location) -> Hashable:
    """Of a local file. Unlike its stamp, it also shows a rewrite that kept the modification time."""
    try:
        status = os.stat(location.local_path or "")
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


@functools.lru_cache(MOST_KEPT)
def _kept(location: Location, version: Hashable) -> Group:
    root = _in_use[location, version] = _in_use.get((location, version)) or _read(location)
    return root


def _read(location: Location) -> Group:
    with opening(str(location)):
        try:
            # A remote file keeps the block, so h5py need not fetch it while it holds its global lock.
            with location.open() as file:
                start = file.read(16)
        except FileNotFoundError:
            raise SourceError(f"Cannot open {location}: there is no such file.") from None
        except IsADirectoryError:
            raise SourceError(f"{location} is a folder. Name a file, or a pattern such as 'folder/*.nc'.") from None
        if start.startswith(classic.SIGNATURES):
            return classic.describe(location)
        if len(start) < 16:
            raise SourceError(f"Cannot open {location}: it has {len(start)} bytes, so it is not NetCDF. Copy it again.")
        if found := [name for signature, name in _OTHER_FORMATS.items() if start.startswith(signature)]:
            raise SourceError(f"Cannot open {location}: it is {found[0]}, not NetCDF. Unpack or convert it first.")
        if start.lstrip().startswith(b"<"):
            raise SourceError(f"Cannot open {location}: it is a web page, not NetCDF. Did a download or login fail?")
        from sciduck_nb.formats.netcdf import enhanced

        return enhanced.describe(location)
