"""Bytes, wherever they are stored."""

from sciduck_nb.storage.location import LocalLocation, Location
from sciduck_nb.storage.paths import Access

__all__ = ["Access", "LocalLocation", "Location"]
