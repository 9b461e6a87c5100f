"""A table that is a sequence of partitions, each decoded to Arrow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sciduck_nb.tables.shared import Shared
from sciduck_nb.tables.table import Column, Table

#: A column, or a field inside a struct column: ("locus", "contig").
Path = tuple[str, ...]


@dataclass
class Piece:
    """What one task gives back."""

    batches: list[pa.RecordBatch] = field(default_factory=list)
    chunks: int = 0
    #: Decoded size of the chunks read.
    bytes: int = 0
    #: A task for the rows that follow, so that a partition larger than memory comes in pieces.
    rest: Task | None = None


#: One unit of work. It must pickle, and it must not wait on another task.
Task = Callable[[Shared], Piece]


@dataclass
class Work:
    """The tasks of one scan, in row order. They are made only as the scan reaches them."""

    tasks: Iterable[Task]
    chunks_planned: int = 0
    chunks_total: int = 0
    bytes_total: int = 0
    #: True when tasks mostly wait on a network, so that many should run at once.
    remote: bool = False
    #: About how much memory one task needs, which bounds how many run at once.
    task_bytes: int = 8 << 20
    #: True when the tasks cannot leave this process.
    local_only: bool = False


class Where(ABC):
    """What a query's filters and joins imply about the rows it needs. Any row ruled out may be skipped."""

    @abstractmethod
    def keep(self, candidates: pa.Table) -> np.ndarray:
        """Which candidates pass the conditions that involve their columns alone."""

    @abstractmethod
    def tests(self, column: str) -> bool:
        """Whether any condition involves the column, so that `keep` is worth asking."""

    @abstractmethod
    def boxes(self, *paths: Path, length: int | None = None) -> pa.Table | None:
        """Rows of inclusive limits, a low and a high column for each path, that hold every row needed. NULL is open.

        With a length, the values are positions below it, and casts that leave those as they are hide no limit.
        """

    @abstractmethod
    def fields_used(self, column: str) -> set[Path] | None:
        """The paths under a column that the query can see, or None for all.

        They pass through lists, and one that ends in "" needs only presence and length.
        """


class Records(Table, ABC):
    #: True when `row_count` is exact, so that `count(*)` needs no scan.
    is_counted = False

    def narrow(self, where: Where) -> Records:
        """A table with the same columns that may leave out rows the query cannot use."""
        return self

    @abstractmethod
    def work(self, columns: Sequence[str]) -> Work:
        """Tasks whose batches hold exactly these columns. `count(*)` asks for none, and only the length matters."""

    def batches(
        self, columns: Sequence[str], scan: Callable[[Work], Iterator[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch]:
        """The rows. A table that needs one scan's result to plan the next overrides this."""
        return scan(self.work(columns))


class ArrowRecords(Records):
    """Rows already in memory, for listings that need hidden or cast columns."""

    def __init__(self, label: str, rows: pa.Table, columns: Sequence[Column] | None = None) -> None:
        super().__init__(label, columns or [Column(name=f.name, type=f.type) for f in rows.schema], len(rows))
        self.rows = rows

    def work(self, columns: Sequence[str]) -> Work:
        return Work([lambda shared: Piece(self.rows.select(columns).to_batches())], local_only=True)


def blank_rows(count: int) -> pa.RecordBatch:
    """A batch with a length and no columns."""
    return pa.record_batch([pa.nulls(count)], ["_"]).select([])
