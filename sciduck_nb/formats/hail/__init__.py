"""Hail's Table, MatrixTable and VDS, read without a JVM."""

from sciduck_nb.formats import Format

FORMAT = Format(__name__)
