"""Reads the array behind an xarray variable with our own chunk reader, without zarr-python's event loop."""

from __future__ import annotations

import json
from typing import Any

from zarr.core.buffer import default_buffer_prototype

from sciduck_nb.formats.memo import once_per_object
from sciduck_nb.formats.zarr.chunks import open_array
from sciduck_nb.formats.zarr.metadata import ArrayMetadata, parse_array
from sciduck_nb.formats.zarr.objects import plain_location
from sciduck_nb.tables import ChunkedArray


def direct_reader(backend: Any, label: str) -> ChunkedArray | None:
    array = backend.get_array()
    location = plain_location(array.store)
    if location is None or array.dtype.kind not in "fiubMm":
        return None
    # The metadata that xarray opened, which the store's may no longer match.
    metadata = _parsed(array.metadata)
    return open_array(location.child(array.path), metadata, label) if metadata else None


@once_per_object
def _parsed(metadata: Any) -> ArrayMetadata | None:
    documents = metadata.to_buffer_dict(default_buffer_prototype())
    try:
        return parse_array(json.loads(documents[".zarray" if ".zarray" in documents else "zarr.json"].to_bytes()))
    except ValueError:
        return None  # zarr-python may have a plug-in for it.
