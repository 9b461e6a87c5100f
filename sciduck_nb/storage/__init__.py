"""Bytes, wherever they are stored."""

from sciduck_nb.storage.location import LocalLocation, Location, NotListable, for_each, read_all
from sciduck_nb.storage.paths import Access
from sciduck_nb.storage.threads import gather
from sciduck_nb.storage.urls import is_url, redact

__all__ = ["Access", "LocalLocation", "Location", "NotListable", "for_each", "gather", "is_url", "read_all", "redact"]
