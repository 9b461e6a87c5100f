"""Reads the array behind an xarray variable with our own readers, outside the lock that xarray holds for a read."""

from __future__ import annotations

import os
import stat
from typing import Any

from xarray.backends import CachingFileManager

from sciduck_nb.errors import Error
from sciduck_nb.formats.netcdf import classic, files
from sciduck_nb.formats.stitched import Stitched
from sciduck_nb.storage import LocalLocation
from sciduck_nb.tables import ChunkedArray

_DESCRIPTORS = "/dev/fd"


def direct_reader(backend: Any, label: str) -> ChunkedArray | None:
    store = backend.datastore
    manager = store._manager
    if type(manager) is not CachingFileManager or manager._mode != "r" or manager._kwargs.get("memory") is not None:
        return None
    path = manager._args[0]
    if not isinstance(path, str) or not os.path.isabs(path) or not os.path.isfile(path):
        return None
    if manager._key in manager._cache and not _is_the_open_file(path):
        return None
    try:
        root = files.describe(LocalLocation(path))
    except Error:
        return None
    found: Any = root.find(f"/{(getattr(store, '_group', None) or '').strip('/') or '.'}/{backend.variable_name}")
    if found is None or found.problem or isinstance(found.array, Stitched):
        return None
    alike = found.shape == tuple(backend.shape) and found.array.dtype == backend.dtype.newbyteorder("=")
    return found.stored() if alike and backend.dtype.kind in "fiu" else None


def _is_the_open_file(path: str) -> bool:
    """xarray goes on reading a file that it holds open after another has taken its name. Windows forbids that."""
    if os.name == "nt":
        return True
    named, held = os.stat(path), False
    for descriptor in map(int, os.listdir(_DESCRIPTORS)):
        try:
            status = os.fstat(descriptor)
            held |= os.path.samestat(status, named)
            is_orphan = stat.S_ISREG(status.st_mode) and not status.st_nlink
            if is_orphan and os.pread(descriptor, 4, 0) in (files.HDF5_SIGNATURE, *classic.SIGNATURES):
                return False
        except OSError:
            continue  # Closed since it was listed, or open only for writing.
    return held
