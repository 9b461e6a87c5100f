"""Scans of a grid with sparse matrices. Importing this registers them."""

from sciduck_nb.scan.sparse import partials, rows  # noqa: F401
