"""The few kinds of table. Formats describe data in these terms; the planner and the scan know nothing else."""

from sciduck_nb.tables.arrays import ChunkedArray, MemoryArray, PositionArray, Region, regular_edges
from sciduck_nb.tables.arrow import arrow_type, to_arrow
from sciduck_nb.tables.choice import GridCollection, Member
from sciduck_nb.tables.grid import Codec, Field, Grid, Lookup
from sciduck_nb.tables.records import ArrowRecords, Path, Piece, Records, Task, Where, Work, blank_rows
from sciduck_nb.tables.shared import Shared
from sciduck_nb.tables.table import Collection, Column, Native, Table, distinct_names, fold_case

__all__ = [
    "ArrowRecords",
    "ChunkedArray",
    "Codec",
    "Collection",
    "Column",
    "Field",
    "Grid",
    "GridCollection",
    "Lookup",
    "Member",
    "MemoryArray",
    "Native",
    "Path",
    "Piece",
    "PositionArray",
    "Records",
    "Region",
    "Shared",
    "Table",
    "Task",
    "Where",
    "Work",
    "arrow_type",
    "blank_rows",
    "distinct_names",
    "fold_case",
    "regular_edges",
    "to_arrow",
]
