"""Undoes the common chunk filters outside h5py, which holds one global lock while it decompresses.

The library also takes any size for a chunk: it unpacks a bomb in full, and pads a short chunk with stray memory.
"""

from __future__ import annotations

import bz2
import importlib
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import deflate
import lz4.block
import lz4.frame
import numpy as np
import pyarrow as pa
from h5py import h5z

from sciduck_nb.errors import ReadError

LARGE_CHUNK_BYTES = 256 << 10
BZIP2, BLOSC, LZ4, BITSHUFFLE, ZSTD, BLOSC2 = 307, 32001, 32004, 32008, 32015, 32026
#: The one compressor inside Blosc that numcodecs lacks.
_SNAPPY = 3
#: The compressors inside bitshuffle.
_AFTER_BITSHUFFLE: dict[tuple[int, ...], str] = {(2,): "lz4", (3,): "zstd"}
#: What the filters that do not compress add to the size.
_GROWTH = {h5z.FILTER_SHUFFLE: 0, h5z.FILTER_FLETCHER32: 4}
#: Where a chunk states its decoded size, for filters that are left to the library.
_STATED_SIZES = {h5z.FILTER_SZIP: "<I", BLOSC: "<4xI", BLOSC2: ">30xQ"}


@dataclass(frozen=True)
class Filter:
    number: int
    options: tuple[int, ...]
    name: str


def filters_of(properties: Any) -> tuple[Filter, ...]:
    stored = map(properties.get_filter, range(properties.get_nfilters()))
    return tuple(Filter(number, options, name.decode(errors="replace")) for number, _, options, name in stored)


def scratch(size: int) -> np.ndarray:
    """Bytes from Arrow's allocator, which keeps freed pages where NumPy's would fault them in again."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


def _inflate(data: Any, filter: Filter, size: int) -> Any:
    return deflate.zlib_decompress(data, size)


def _unshuffle(data: Any, filter: Filter, size: int) -> Any:
    source, width = np.frombuffer(data, np.uint8), filter.options[0]
    count = len(source) // width
    return _interleaved(source[: count * width].reshape(width, count), source[count * width :])


def _interleaved(planes: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Items whose nth bytes are in the nth plane, and then the rest."""
    result, width = scratch(planes.size + len(rest)), len(planes)
    items = result[: planes.size].reshape(-1, width)
    if width in (2, 4, 8) and planes.size >= LARGE_CHUNK_BYTES:
        from sciduck_nb.formats.hdf5.shuffle import interleave

        interleave(planes, items.reshape(-1))
    elif width <= 16:
        for byte in range(width):
            items[:, byte] = planes[byte]
    else:
        items[...] = planes.T
    result[planes.size :] = rest
    return result


def _verify_checksum(data: Any, filter: Filter, size: int) -> Any:
    from numcodecs import Fletcher32

    return Fletcher32().decode(data)


def _undo_zstd(data: Any, filter: Filter, size: int) -> Any:
    try:
        return pa.decompress(data, size, "zstd")
    except OSError:  # That wants the exact size, which is unknown after another compressor or at an edge.
        return pa.CompressedInputStream(pa.BufferReader(data), "zstd").read(size + 1)


def _undo_bzip2(data: Any, filter: Filter, size: int) -> Any:
    stream = bz2.BZ2Decompressor()
    result = stream.decompress(data, size + 1)
    if not stream.eof:
        raise ValueError("a bzip2 chunk is cut short, or too large")
    return result


def _undo_blosc(data: Any, filter: Filter, size: int) -> Any:
    from numcodecs import Blosc

    stated, stored = struct.unpack_from("<4xI4xI", data)
    if stated > size or stored > len(data):
        raise ValueError("a Blosc chunk has a damaged header")
    return Blosc().decode(data)


def _undo_lz4(data: Any, filter: Filter, size: int) -> Any:
    total, block = _sizes_of_blocks(data, size)
    return _unpack_blocks(memoryview(data)[12:], total, block, "lz4", may_be_plain=True)[0]


def _undo_bitshuffle(data: Any, filter: Filter, size: int) -> Any:
    """Items are taken in eights, and those left over follow the blocks as they are."""
    from sciduck_nb.formats.hdf5.bitshuffle import gather_bits

    (total, block), width = _sizes_of_blocks(data, size), filter.options[2]
    items, left = block // width or max(8192 // width // 8 * 8, 128), total % (8 * width)
    if items % 8:
        raise ValueError("a bitshuffle chunk has a damaged header")
    total, block, codec = total - left, items * width, _AFTER_BITSHUFFLE[filter.options[4:5]]
    if codec == "lz4" and total and block <= 128 << 10:
        bits, rest = _unpack_as_frame(memoryview(data)[12:], total, block)
    else:
        bits, rest = _unpack_blocks(memoryview(data)[12:], total, block, codec)
    planes = scratch(total).reshape(width, -1)
    gather_bits(np.frombuffer(bits, np.uint8), planes.view("<u8"), items // 8)
    return _interleaved(planes, np.frombuffer(rest, np.uint8, left))


def _sizes_of_blocks(data: Any, size: int) -> tuple[int, int]:
    """The decoded size of a chunk that is compressed in blocks, and of one block."""
    total, block = struct.unpack_from(">QI", data)
    _check_sizes([total], 0, size)
    return total, block


def _unpack_as_frame(data: memoryview, total: int, block: int) -> tuple[Any, memoryview]:
    """As one LZ4 frame, thousands of small blocks take one call."""
    from sciduck_nb.formats.hdf5.bitshuffle import reverse_lengths

    header = lz4.frame.LZ4FrameCompressor(lz4.frame.BLOCKSIZE_MAX256KB, block_linked=False).begin(total)
    frame = bytearray().join([header, data, bytes(4)])
    if (end := reverse_lengths(np.frombuffer(frame, np.uint8)[len(header) :], -(-total // block))) > len(data):
        raise ValueError("a block runs past its chunk")
    frame[len(header) + end :] = bytes(4)
    return pa.decompress(frame, total, "lz4"), data[end:]


def _unpack_blocks(data: memoryview, total: int, block: int, codec: str, may_be_plain: bool = False) -> tuple[Any, Any]:
    """Also gives the data that follows them."""
    parts = []
    for start in range(0, total, block):
        length, wanted = struct.unpack_from(">I", data)[0], min(block, total - start)
        if 4 + length > len(data):
            raise ValueError("a block runs past its chunk")
        part, data = data[4 : 4 + length], data[4 + length :]
        parts.append(part if may_be_plain and length == wanted else _unpack_block(part, wanted, codec))
    return parts[0] if len(parts) == 1 else bytearray().join(parts), data


def _unpack_block(data: memoryview, size: int, codec: str) -> Any:
    result = pa.decompress(data, size, codec) if codec == "zstd" else lz4.block.decompress(data, size)
    if len(result) != size:
        raise ValueError("a chunk has a short block")
    return result


def _undo_lzf(data: Any, filter: Filter, size: int) -> Any:
    from sciduck_nb.formats.hdf5.lzf import unpack

    result = scratch(size)
    if (length := unpack(np.frombuffer(bytes(data), np.uint8), result)) < 0:
        raise ValueError("an LZF chunk is damaged")
    return result[:length]


#: Each is given the most bytes that may come of it.
_DECODERS: dict[int, Callable[[Any, Filter, int], Any]] = {
    h5z.FILTER_DEFLATE: _inflate,
    h5z.FILTER_SHUFFLE: _unshuffle,
    h5z.FILTER_FLETCHER32: _verify_checksum,
    h5z.FILTER_LZF: _undo_lzf,
    BZIP2: _undo_bzip2,
    BLOSC: _undo_blosc,
    LZ4: _undo_lz4,
    BITSHUFFLE: _undo_bitshuffle,
    ZSTD: _undo_zstd,
}


def can_decode(filters: Sequence[Filter]) -> bool:
    return all(
        filter.number in _DECODERS
        and (filter.number != BLOSC or filter.options[6:] != (_SNAPPY,))
        and (filter.number != BITSHUFFLE or filter.options[4:5] in _AFTER_BITSHUFFLE)
        for filter in filters
    )


def applied(filters: Sequence[Filter], skipped: int) -> list[Filter]:
    """Bit n of a chunk's mask says that filter n was not applied to it."""
    return [filter for number, filter in enumerate(filters) if not skipped >> number & 1]


def decode(chunks: list[Any], filters: Sequence[Filter], least: int, size: int) -> list[Any] | None:
    """Chunks of `least` to `size` bytes each. None if they need the library, once checked as far as can be."""
    for number, filter in reversed(list(enumerate(filters))):
        known = all(earlier.number in _GROWTH for earlier in filters[:number])
        room = size + sum(_GROWTH[earlier.number] for earlier in filters[:number]) if known else 2 * size + 1024
        if not can_decode([filter]):
            if form := _STATED_SIZES.get(filter.number):
                _check_sizes([struct.unpack_from(form, data)[0] for data in chunks], least if known else 0, room)
            return None
        undo = _DECODERS[filter.number]
        chunks = [undo(data, filter, room) for data in chunks]
    _check_sizes(map(len, chunks), least, size)
    return chunks


def decode_joined(chunks: list[Any], filters: Sequence[Filter], size: int) -> np.ndarray:
    """Many small chunks end to end. One call unshuffles them all."""
    width = filters[0].options[0] if filters[0].number == h5z.FILTER_SHUFFLE else 0
    together = 0 < width <= 16 and not size % width
    data = np.frombuffer(b"".join(decode(chunks, filters[together:], size, size) or ()), np.uint8)
    if not together:
        return data
    return _interleaved(data.reshape(len(chunks), width, -1).swapaxes(0, 1).reshape(width, -1), data[:0])


def _check_sizes(found: Iterable[int], least: int, size: int) -> None:
    for length in found:
        if not least <= length <= size:
            raise ValueError(f"a chunk decodes to {length:,} bytes, not {size:,}")


def load_plugins(filters: tuple[Filter, ...]) -> None:
    if not all(h5z.filter_avail(filter.number) for filter in filters):
        importlib.import_module("hdf5plugin")


def raise_if_missing(filters: tuple[Filter, ...], label: str) -> None:
    for filter in filters:
        if not h5z.filter_avail(filter.number):
            name = f" ({filter.name})" if filter.name else ""
            raise ReadError(
                f"Cannot read {label}: it needs HDF5 filter {filter.number}{name}, which is not installed. "
                "Point HDF5_PLUGIN_PATH at that plugin before starting Python."
            )
