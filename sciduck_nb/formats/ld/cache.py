"""Which blocks a call keeps open from one locus to the next."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

from sciduck_nb.formats.blockmatrix.matrix import BlockMatrix
from sciduck_nb.formats.blockmatrix.part import Part

#: Decompressed frames held for later reads, over all blocks. One whole 4096 block fits.
CACHE_BYTES = 136 << 20


class Allowance:
    """The bytes that all of one call's blocks may hold together."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: weakref.WeakSet[KeptFrames] = weakref.WeakSet()


class KeptFrames:
    """One block's frames. They are freed once neither the cache nor a task refers to them."""

    def __init__(self, allowance: Allowance | None) -> None:
        self.allowance = allowance
        self.frames: dict[int, np.ndarray] = {}
        self.bytes = 0
        if allowance:
            with allowance.lock:
                allowance.holders.add(self)

    def __reduce__(self) -> tuple[type, tuple[None]]:
        return KeptFrames, (None,)

    def offer(self, frames: dict[int, np.ndarray], size: int) -> None:
        if self.allowance:
            with self.allowance.lock:
                if sum(holder.bytes for holder in self.allowance.holders) + size <= CACHE_BYTES:
                    self.frames.update(frames)
                    self.bytes += size


@dataclass
class OpenBlock:
    part: Part
    kept: KeptFrames | None = None


class BlockCache:
    """Least recently used blocks go first. It is consulted as tasks are made, so its counts never depend on timing."""

    def __init__(self, matrix: BlockMatrix, capacity: int) -> None:
        self.matrix, self.capacity = matrix, max(1, capacity)
        self.opened = self.hits = self.evictions = 0
        self.allowance = Allowance()
        self._blocks: OrderedDict[tuple[int, int], OpenBlock] = OrderedDict()

    def get(self, row: int, column: int, cells: int) -> OpenBlock:
        """A stored block, to read this many cells from. Every cell but the one that opens it is a hit."""
        self.hits += cells
        if (row, column) not in self._blocks:
            part = self.matrix.part(row, column)
            assert part is not None
            self._blocks[row, column] = OpenBlock(part)
            self.opened, self.hits = self.opened + 1, self.hits - 1
            if len(self._blocks) > self.capacity:
                self._blocks.popitem(last=False)
                self.evictions += 1
        self._blocks.move_to_end((row, column))
        return self._blocks[row, column]
