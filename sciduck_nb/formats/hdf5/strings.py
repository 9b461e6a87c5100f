"""Reads variable-length strings without the library, which fetches a long list one by one, and must open the file.

Of a long list it expects what one write leaves: short strings, end to end in each heap. Anything else gives None.
"""

from __future__ import annotations

import struct

import numpy as np

from sciduck_nb.formats.hdf5.structures import UNUSUAL, Structures
from sciduck_nb.storage import Location

#: What a dataset stores for each string, in a file whose addresses have 8 bytes.
POINTER = np.dtype([("length", "<u4"), ("heap", "<u8"), ("index", "<u4")])
FEWEST_STRINGS, LONGEST_STRING, LARGEST_HEAP = 1000, 128, 1 << 17
_OBJECT = struct.Struct("<H6xQ")


def read_string(location: Location, pointer: np.ndarray) -> np.ndarray | None:
    """For a dataset of one string, such as the title of a scan."""
    length, heap, index = pointer.item()
    try:
        with location.open() as stream:
            text = Structures(stream).heap_object(heap, index)
    except UNUSUAL:
        return None
    return np.full(pointer.shape, text, object) if len(text) == length and b"\0" not in text else None


def read_strings(location: Location, pointers: np.ndarray) -> np.ndarray | None:
    """An array of bytes objects."""
    order = np.lexsort((pointers["index"], pointers["heap"]))
    lengths, heaps, indexes = (pointers[name][order].astype(np.int64) for name in ("length", "heap", "index"))
    firsts = np.flatnonzero(np.diff(heaps, prepend=-1))
    if not 0 < lengths.max() <= LONGEST_STRING or heaps.min() <= 0 or len(firsts) > len(heaps) // 32:
        return None
    if (contents := _read_heaps(location, heaps[firsts].tolist())) is None:
        return None
    # From here on, places count words of 8 bytes. An object has two words of header.
    steps, counts = 2 + (lengths + 7) // 8, np.diff(firsts, append=len(heaps))
    ends = np.cumsum([len(heap) // 8 for heap in contents])
    starts = np.append(0, ends[:-1]) + list(map(_place, contents, indexes[firsts].tolist()))
    places = np.cumsum(steps) - steps
    places += np.repeat(starts - places[firsts], counts)
    if (places + steps > np.repeat(ends, counts)).any():
        return None
    words = np.frombuffer(b"".join([*contents, bytes(LONGEST_STRING)]), "<i8")
    if (words[places] & 0xFFFF != indexes).any() or (words[places + 1] != lengths).any():
        return None
    texts = words[places[:, None] + np.arange(2, steps.max())].view(np.uint8)
    texts *= np.arange(texts.shape[1], dtype=np.uint8) < lengths.astype(np.uint8)[:, None]
    # The library would end a string at a NUL.
    if np.count_nonzero(texts) != lengths.sum():
        return None
    in_order = np.empty(len(texts), f"S{texts.shape[1]}")
    in_order[order] = texts.view(in_order.dtype)[:, 0]
    return in_order.astype(object)


def _read_heaps(location: Location, addresses: list[int]) -> list[bytes] | None:
    if addresses[-1] + 16 > (end := location.size()):
        return None
    headers = list(map(bytes, location.read_ranges([(start, start + 16) for start in addresses])))
    sizes = [int.from_bytes(header[8:], "little") // 8 * 8 for header in headers]
    spans = [(start, start + size) for start, size in zip(addresses, sizes, strict=True)]
    is_sound = all(header.startswith(b"GCOL\x01") for header in headers) and max(stop for _, stop in spans) <= end
    return list(map(bytes, location.read_ranges(spans))) if is_sound and max(sizes) <= LARGEST_HEAP else None


def _place(heap: bytes, wanted: int) -> int:
    """The word at which an object starts, or else the end of the heap."""
    place = 16
    while place + 16 <= len(heap):
        index, length = _OBJECT.unpack_from(heap, place)
        if index == wanted:
            return place // 8
        place += 16 + (length + 7 & ~7)
    return len(heap) // 8
