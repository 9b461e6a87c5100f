"""Codecs from bytes to bytes. No decompressor gives more than the chunk can hold."""

from __future__ import annotations

import bz2
import lzma
import struct
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import deflate
import google_crc32c
import numcodecs
import numpy as np
import pyarrow as pa

#: The most that one chunk may take in memory.
MOST_CHUNK_BYTES = 4 << 30
#: The same for a chunk of text, whose size the metadata does not give.
MOST_UNSIZED_BYTES = 1 << 30
_CHECKSUMS = {"crc32c", "crc32", "adler32", "fletcher32", "jenkins_lookup3"}
_BLOSC_HEADER = struct.Struct("<4xI4xI")

Step = Callable[[Any], Any]


def numcodec(name: str, settings: dict[str, Any]) -> Any:
    if name == "pickle":
        raise ValueError("it uses the pickle codec, which could run any code. Write it again as text or numbers")
    try:
        return numcodecs.get_codec({**settings, "id": name})
    except numcodecs.errors.UnknownCodecError:
        raise ValueError(f"its codec {name!r} is not supported, or needs a package that is not installed") from None


def byte_decoder(name: str, settings: dict[str, Any], size: int | None) -> tuple[Step, int | None]:
    """The step that gives `size` bytes (None if unknown), and the size of its input if that follows.

    The common compressors describe themselves in each chunk, so their settings are not looked at.
    """
    if name in ("zstd", "blosc", "lz4"):
        return partial({"zstd": _zstd, "blosc": _blosc, "lz4": _lz4}[name], size), None
    if name in ("gzip", "zlib"):
        return partial(_inflate, size), None
    if name == "bz2":
        return partial(_streamed, bz2.BZ2Decompressor, size), None
    if name == "lzma":
        format = settings.get("format", lzma.FORMAT_XZ)
        filters = settings.get("filters") if format == lzma.FORMAT_RAW else None
        return partial(_streamed, partial(lzma.LZMADecompressor, format, filters=filters), size), None
    step = _crc32c if name == "crc32c" and settings.get("location") != "start" else numcodec(name, settings).decode
    if size is not None and name in _CHECKSUMS:
        return step, size + 4
    return step, size if name in ("shuffle", "bitround") else None


def as_bytes(data: Any) -> np.ndarray:
    if isinstance(data, np.ndarray):
        return data.reshape(-1, order="A").view(np.uint8)
    return np.frombuffer(data, np.uint8)


def _check_size(found: int, size: int | None) -> None:
    if size is None and found > MOST_UNSIZED_BYTES:
        raise ValueError(f"it expands past the limit of {MOST_UNSIZED_BYTES:,} bytes")
    if size is not None and found != size:
        raise ValueError(f"it does not expand to the {size:,} bytes that the metadata gives")


def _zstd(size: int | None, data: Any) -> Any:
    if size is not None:
        return pa.decompress(data, size, "zstd")
    stream, parts = pa.CompressedInputStream(pa.BufferReader(data), "zstd"), bytearray()
    while part := stream.read(1 << 20):
        parts += part
        _check_size(len(parts), None)
    return parts


def _blosc(size: int | None, data: Any) -> Any:
    data = as_bytes(data)
    # Blosc trusts its header, and would read past the end of a truncated chunk.
    if len(data) < _BLOSC_HEADER.size or _BLOSC_HEADER.unpack_from(data)[1] > len(data):
        raise ValueError("it is cut short, or is not Blosc data")
    expanded = _BLOSC_HEADER.unpack_from(data)[0]
    _check_size(expanded, size)
    return numcodecs.blosc.decompress(data, np.empty(expanded, np.uint8))


def _lz4(size: int | None, data: Any) -> Any:
    _check_size(int.from_bytes(as_bytes(data)[:4], "little"), size)
    return numcodecs.lz4.decompress(data)


def _inflate(size: int | None, data: Any) -> Any:
    """libdeflate is twice as fast as zlib, but needs the size, and reads only the first member of a gzip stream."""
    data = as_bytes(data)
    is_gzip = data[:2].tobytes() == b"\x1f\x8b"
    if size is None or (is_gzip and int.from_bytes(data[-4:], "little") != size):
        return _streamed(partial(zlib.decompressobj, zlib.MAX_WBITS | 32), size, data)
    return (deflate.gzip_decompress if is_gzip else deflate.zlib_decompress)(data, size)


def _streamed(decompressor: Callable[[], Any], size: int | None, data: Any) -> bytes:
    room, parts, found = (MOST_UNSIZED_BYTES if size is None else size) + 1, [], 0
    data = as_bytes(data)
    while len(data) and found < (room if size is None else size):
        member = decompressor()
        parts.append(member.decompress(data, room - found))
        found += len(parts[-1])
        if not member.eof and found < room:
            raise ValueError("it is cut short")
        data = member.unused_data
    _check_size(found, size)
    return b"".join(parts)


def _crc32c(data: Any) -> np.ndarray:
    data = as_bytes(data)
    if len(data) < 4 or google_crc32c.value(data[:-4].tobytes()) != int.from_bytes(data[-4:], "little"):
        raise ValueError("its CRC32C checksum does not match")
    return data[:-4]
