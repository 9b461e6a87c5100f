"""A seekable file over byte ranges, for libraries that make many small reads."""

from __future__ import annotations

import io
import os
from collections import OrderedDict
from typing import Any

from sciduck_nb.storage.location import Buffer, Location

BLOCK_BYTES = 64 << 10
MOST_AHEAD = 64
MOST_BLOCKS = 512


class BlockFile(io.RawIOBase):
    """Keeps recent blocks, and reads further ahead for as long as reads move steadily forward."""

    def __init__(self, location: Location) -> None:
        self.location, self.position = location, 0
        self.blocks: OrderedDict[int, Buffer] = OrderedDict({0: location.read_range(0, BLOCK_BYTES)})
        self.size = location.size()
        self.ahead, self.expected = 1, 1

    def __repr__(self) -> str:
        return str(self.location)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.size)[whence]
        if position < 0:
            raise OSError(f"Cannot seek before the start of {self.location}")
        self.position = position
        return position

    def readall(self) -> bytes:
        data = bytes(self.location.read_range(self.position, self.size))
        self.position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        number, offset = divmod(self.position, BLOCK_BYTES)
        count = min(len(target), self.size - self.position)
        if count <= 0:
            return 0
        if count > BLOCK_BYTES and number not in self.blocks:
            data = self.location.read_range(self.position, self.position + count)
        else:
            data = memoryview(self._block(number))[offset : offset + count]
        target[: len(data)] = data
        self.position += len(data)
        return len(data)

    def _block(self, number: int) -> Buffer:
        if number not in self.blocks:
            self.ahead = min(2 * self.ahead, MOST_AHEAD) if number == self.expected else 1
            self.expected = number + self.ahead
            data = memoryview(self.location.read_range(number * BLOCK_BYTES, self.expected * BLOCK_BYTES))
            for index in range(self.ahead):
                self.blocks[number + index] = bytes(data[index * BLOCK_BYTES : (index + 1) * BLOCK_BYTES])
        self.blocks.move_to_end(number)
        while len(self.blocks) > MOST_BLOCKS:
            self.blocks.popitem(last=False)
        return self.blocks[number]
