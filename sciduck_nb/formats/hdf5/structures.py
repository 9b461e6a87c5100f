"""Reads object headers and heap objects without the library, as the HDF5 file format specification lays them out.

Addresses and lengths must be 8 bytes, as they are by default. Whatever is unusual raises one of `UNUSUAL`, and is then
left to the library.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

UNUSUAL = (LookupError, ValueError, struct.error)
DATASPACE, LINK_INFO, DATATYPE, OLD_FILL, FILL, LINK, LAYOUT = 0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x08
FILTERS, ATTRIBUTE, CONTINUATION, SYMBOL_TABLE, ATTRIBUTE_INFO = 0x0B, 0x0C, 0x10, 0x11, 0x15
#: In place of the number of a message whose body is kept elsewhere.
SHARED = -1
#: The starts of layout messages.
CONTIGUOUS, CHUNKED, VIRTUAL = (b"\x03\x01", b"\x04\x01"), b"\x03\x02", (b"\x04\x03", b"\x05\x03")
#: An undefined address, or an unlimited size.
ALL_ONES = b"\xff" * 8
#: How much of a header to read at first.
PEEK_BYTES = 512
_LARGEST_BLOCK = 64 << 20
_MOST_BLOCKS = 1024
_MESSAGE_V1, _MESSAGE_V2, _ORDERED_MESSAGE = struct.Struct("<HHB3x"), struct.Struct("<BHB"), struct.Struct("<BHB2x")


class Structures:
    def __init__(self, stream: BinaryIO, base: int = 0) -> None:
        """Addresses count from `base`."""
        self.stream, self.base, self.size = stream, base, stream.seek(0, 2) - base
        self._heap: tuple[int, dict[int, bytes]] = -1, {}

    def block(self, address: int, size: int, signature: bytes = b"") -> bytes:
        if not 0 <= size <= min(_LARGEST_BLOCK, self.size - address):
            raise ValueError("a block has an absurd size")
        self.stream.seek(self.base + address)
        if not (data := self.stream.read(size)).startswith(signature):
            raise ValueError("a block has the wrong signature")
        return data

    def messages(self, address: int, peek: bytes = b"", verify: bool = True) -> Iterator[tuple[int, bytes]]:
        """The number and body of each message in a header, whose start may be given."""
        data = peek or self.block(address, min(PEEK_BYTES, self.size - address))
        if data[0] == 1:
            prefix, place, checksum = _MESSAGE_V1, 16, 0
            length = place + int.from_bytes(data[8:12], "little")
        elif data.startswith(b"OHDR\x02"):
            flags = data[5]
            start = 6 + 16 * (flags >> 5 & 1) + 4 * (flags >> 4 & 1)
            prefix, place, checksum = _ORDERED_MESSAGE if flags & 4 else _MESSAGE_V2, start + (1 << (flags & 3)), 4
            length = place + int.from_bytes(data[start:place], "little") + checksum
        else:
            raise ValueError("a header has an unknown version")
        if length > len(data):
            data = self.block(address, length)
        further, step = [], prefix.size
        for _ in range(_MOST_BLOCKS):
            if checksum and verify and not has_right_checksum(data[:length]):
                raise ValueError("a header has the wrong checksum")
            while place + step + checksum <= length:
                number, size, flags = prefix.unpack_from(data, place)
                start = place + step
                if (place := start + size) > length:
                    raise ValueError("a message overruns its header")
                if number == CONTINUATION:
                    further.append(struct.unpack_from("<QQ", data, start))
                elif number:
                    yield SHARED if flags & 2 else number, data[start:place]
            if not further:
                return
            address, length = further.pop()
            data, place = (self.block(address, length, b"OCHK"), 4) if checksum else (self.block(address, length), 0)
        raise ValueError("a header has too many blocks")

    def starts_as_dataset(self, address: int) -> bool:
        """Whether a header is of version 1 and has a dataspace first, as a dataset's does by default."""
        self.stream.seek(self.base + min(address, self.size))
        start = self.stream.read(18)
        return start[:2] == start[16:] == b"\x01\0"

    def layout(self, address: int) -> bytes:
        """A dataset's layout message. It is empty for anything else."""
        for number, body in self.messages(address, verify=False):
            if number in (LAYOUT, SYMBOL_TABLE, LINK_INFO):
                return body if number == LAYOUT else b""
        return b""

    def is_damaged_virtual(self, address: int) -> bool:
        """The library looks at the checksum of the sources only after parsing them, by when it has crashed.

        If it then fails on the fill value, it keeps hold of our file object, and crashes at exit.
        """
        layout = b""
        with suppress(*UNUSUAL):
            layout = self.layout(address)
        if not layout.startswith(VIRTUAL):
            return False
        try:
            if not _has_sound_fill(list(self.messages(address))):
                return True
            if layout.startswith(ALL_ONES, 2):
                return False
            return not has_right_checksum(self.heap_object(*struct.unpack_from("<QI", layout, 2)))
        except UNUSUAL:
            return True

    def heap_object(self, address: int, index: int) -> bytes:
        if self._heap[0] != address:
            data = self.block(address, int.from_bytes(self.block(address, 16, b"GCOL\x01")[8:], "little"))
            objects, place = {}, 16
            while place + 16 <= len(data):
                number, size = struct.unpack_from("<H6xQ", data, place)
                if not number:
                    break
                objects[number] = data[place + 16 : place + 16 + size]
                place += 16 + (size + 7 & ~7)
            self._heap = address, objects
        return self._heap[1][index]


def _has_sound_fill(messages: list[tuple[int, bytes]]) -> bool:
    """Whether each fill value is empty or has the size of the type, and is all there."""
    type = dict(messages).get(DATATYPE)
    for number, body in messages:
        if number == SHARED and type and not body.startswith(b"\x03\x01"):
            return False  # Only a type is ever shared other than through the file's table of messages.
        if number == FILL:
            if body[0] not in (1, 2, 3) or (body[0] == 3 and body[1] >> 6):
                return False
            is_given, start = (body[1] & 0x20, 2) if body[0] == 3 else (body[3], 4)
            body = body[start:] if is_given else bytes(4)
        if number in (FILL, OLD_FILL):
            (size,) = struct.unpack_from("<I", body)
            if size > len(body) - 4 or (number == OLD_FILL and type and size and body[:4] != type[4:8]):
                return False
    return True


def has_right_checksum(data: bytes) -> bool:
    return _lookup3()(data[:-4]) == int.from_bytes(data[-4:], "little")


@functools.cache
def _lookup3() -> Any:
    from numcodecs.jenkins import jenkins_lookup3

    return jenkins_lookup3
