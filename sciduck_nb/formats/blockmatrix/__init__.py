"""Hail's BlockMatrix: a float64 matrix in square blocks, of which only some may be stored."""

from sciduck_nb.formats import Format

FORMAT = Format(
    __name__,
    suffixes=(".bm",),
    open_path="grid:open_path",
    table_functions={"hail_scan_blockmatrix": "grid:hail_scan_blockmatrix"},
)
