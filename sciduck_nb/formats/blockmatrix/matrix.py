"""A BlockMatrix's metadata: its shape, and which blocks it stores."""

from __future__ import annotations

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sciduck_nb.errors import LimitError, SourceError
from sciduck_nb.formats import opening
from sciduck_nb.formats.blockmatrix.part import Part
from sciduck_nb.formats.hail.metadata import require_success
from sciduck_nb.storage import Location

MOST_BLOCKS_PER_SIDE = 1 << 22
#: Hail holds a block in one Java array.
MOST_BLOCK_CELLS = 2**31 - 1


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    location: Location
    shape: tuple[int, int]
    block_size: int
    #: The numbers of the stored blocks, increasing. Blocks are numbered down the columns.
    stored: np.ndarray = field(repr=False)
    part_names: list[str] = field(repr=False)

    @property
    def blocks_down(self) -> int:
        return -(-self.shape[0] // self.block_size)

    @property
    def remote(self) -> bool:
        return self.location.remote

    def stamp(self) -> Hashable:
        return self.location.child("metadata.json").stamp()

    def stored_blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The block row and block column of each stored block."""
        columns, rows = np.divmod(self.stored, max(self.blocks_down, 1))
        return rows, columns

    def stored_cells(self) -> int:
        heights, widths = (
            np.minimum(self.block_size, size - along * self.block_size)
            for size, along in zip(self.shape, self.stored_blocks(), strict=True)
        )
        return int(heights @ widths)

    def are_stored(self, rows: np.ndarray | int, columns: np.ndarray | int) -> np.ndarray:
        numbers = np.asarray(columns) * self.blocks_down + rows
        return self.stored.searchsorted(numbers, "right") > self.stored.searchsorted(numbers)

    def part(self, row: int, column: int) -> Part | None:
        """The unopened file of a block, or None if the block is not stored."""
        number = column * self.blocks_down + row
        place = int(self.stored.searchsorted(number))
        if place == len(self.stored) or self.stored[place] != number:
            return None
        top, left = row * self.block_size, column * self.block_size
        shape = min(self.block_size, self.shape[0] - top), min(self.block_size, self.shape[1] - left)
        return Part(self.location.child(f"parts/{self.part_names[place]}"), (top, left), shape)


def open_matrix(location: Location) -> BlockMatrix:
    with opening(f"the BlockMatrix {location}"):
        try:
            text = bytes(location.child("metadata.json").read())
        except (FileNotFoundError, NotADirectoryError):
            raise SourceError(_why_not_a_matrix(location)) from None
        metadata = json.loads(text)
        if not isinstance(metadata, dict) or "blockSize" not in metadata:
            raise SourceError(_why_not_a_matrix(location))
        require_success(location)
        return _parse(location, metadata)


def _why_not_a_matrix(location: Location) -> str:
    if location.child("metadata.json.gz").exists():
        return f"{location} is a Hail Table or MatrixTable, not a BlockMatrix. Read it with hail_scan_table."
    return f"There is no BlockMatrix at {location}: expected a folder whose metadata.json gives a blockSize."


def _parse(location: Location, metadata: dict[str, Any]) -> BlockMatrix:
    def damaged(problem: str) -> SourceError:
        return SourceError(f"The metadata.json of {location} is damaged: {problem}. Copy the BlockMatrix again.")

    for key, least in (("blockSize", 1), ("nRows", 0), ("nCols", 0)):
        if type(metadata.get(key)) is not int or not least <= metadata[key] < 2**62:
            raise damaged(f"{key} is {metadata.get(key)!r:.40}")
    size, rows, columns = metadata["blockSize"], metadata["nRows"], metadata["nCols"]
    down, across = -(-rows // size), -(-columns // size)
    if max(down, across) > MOST_BLOCKS_PER_SIDE or min(size, rows) * min(size, columns) > MOST_BLOCK_CELLS:
        raise LimitError(
            f"{location} claims to be {rows:,} x {columns:,} in blocks of {size:,}. The limits are "
            f"{MOST_BLOCKS_PER_SIDE:,} blocks a side and {MOST_BLOCK_CELLS:,} cells a block."
        )

    names, numbers = metadata.get("partFiles"), metadata.get("maybeFiltered")
    if not isinstance(names, list) or set(map(type, names)) - {str}:
        raise damaged("partFiles is not a list of names")
    if _leaves_folder(" ".join(names)) or "" in names:
        name = next(name for name in names if not name or _leaves_folder(name))
        raise damaged(f"the part name {name!r:.80} is not a file inside parts/")
    if numbers is None:
        if len(names) != down * across:
            raise damaged(f"partFiles has {len(names):,} names for {down * across:,} blocks")
        return BlockMatrix(location, (rows, columns), size, np.arange(len(names)), names)
    if not isinstance(numbers, list) or set(map(type, numbers)) - {int}:
        raise damaged("maybeFiltered is not a list of block numbers")
    if len(numbers) != len(names):
        raise damaged(f"maybeFiltered and partFiles differ in length ({len(numbers):,} and {len(names):,})")
    if numbers and not 0 <= min(numbers) <= max(numbers) < down * across:
        raise damaged(f"maybeFiltered has block numbers outside 0 to {down * across - 1:,}")
    stored = np.array(numbers, dtype=np.int64)
    if (np.diff(stored) <= 0).any():
        raise damaged("the block numbers in maybeFiltered do not increase")
    return BlockMatrix(location, (rows, columns), size, stored, names)


def _leaves_folder(name: str) -> bool:
    return any(text in name for text in ("/", "\\", "..", "\0"))
