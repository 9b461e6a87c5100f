"""A seekable file over byte ranges, for libraries that make many small reads."""

from __future__ import annotations

import io
import os
import threading
from collections import OrderedDict
from typing import Any

from sciduck_nb.storage.location import Location

BLOCK_BYTES = 64 << 10
MOST_AHEAD = 64
#: For all files together.
MOST_BLOCKS = 1024
_kept: OrderedDict[tuple[Blocks, int], bytes] = OrderedDict()
_lock = threading.Lock()


class Blocks:
    """The recent blocks of one version of a file. They outlast a handle, since a query may open it several times."""

    def get(self, number: int) -> bytes | None:
        with _lock:
            if (block := _kept.get((self, number))) is not None:
                _kept.move_to_end((self, number))
            return block

    def put(self, number: int, block: bytes) -> None:
        with _lock:
            _kept[self, number] = block
            if len(_kept) > MOST_BLOCKS:
                _kept.popitem(last=False)

    def covering(self, start: int, stop: int) -> bytes | None:
        """A range, if all of it is here."""
        parts = []
        while start < stop:
            number, offset = divmod(start, BLOCK_BYTES)
            if (block := self.get(number)) is None:
                return None
            parts.append(block[offset : offset + stop - start])
            start = (number + 1) * BLOCK_BYTES if len(block) == BLOCK_BYTES else stop
        return b"".join(parts)


class BlockFile(io.RawIOBase):
    """Reads further ahead for as long as reads move steadily forward."""

    def __init__(self, location: Location, blocks: Blocks) -> None:
        self.location, self.blocks, self.position = location, blocks, 0
        self.ahead, self.expected = 1, -1
        self._block(0)
        self.size = location.size()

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
        if count > BLOCK_BYTES:
            data = self.location.read_range(self.position, self.position + count)
        else:
            data = memoryview(self._block(number))[offset : offset + count]
        target[: len(data)] = data
        self.position += len(data)
        return len(data)

    def _block(self, number: int) -> bytes:
        if (block := self.blocks.get(number)) is not None:
            return block
        self.ahead = min(2 * self.ahead, MOST_AHEAD) if number == self.expected else 1
        self.expected = number + self.ahead
        data = memoryview(self.location.read_range(number * BLOCK_BYTES, self.expected * BLOCK_BYTES))
        for index in range(self.ahead):
            self.blocks.put(number + index, bytes(data[index * BLOCK_BYTES : (index + 1) * BLOCK_BYTES]))
        return bytes(data[:BLOCK_BYTES])
