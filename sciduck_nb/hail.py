"""Hail's stores as lazy arrays. SQL needs nothing from here."""

from sciduck_nb.formats.blockmatrix.lazy import read_blockmatrix
from sciduck_nb.formats.hail.dataset import read_matrixtable
from sciduck_nb.formats.ld.labelled import ld_matrix

__all__ = ["ld_matrix", "read_blockmatrix", "read_matrixtable"]
