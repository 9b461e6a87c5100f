"""NetCDF-3: the classic, 64-bit offset and 64-bit data formats. A header gives the address of every value."""

from __future__ import annotations

import math
from typing import Any, BinaryIO

import numpy as np

from sciduck_nb.errors import LimitError, ReadError, SourceError
from sciduck_nb.formats.netcdf.model import Group, Variable, attribute
from sciduck_nb.formats.stitched import slab_edges
from sciduck_nb.formats.strided import read_strided
from sciduck_nb.storage import Location
from sciduck_nb.tables import ChunkedArray, Region, Shared

SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
MOST_HEADER_BYTES = 64 << 20
MOST_DIMS = 32
_DTYPES = dict(enumerate(map(np.dtype, "i1 S1 >i2 >i4 >f4 >f8 u1 >u2 >u4 >i8 >u8".split()), 1))  # noqa: SIM905
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12


class ClassicArray(ChunkedArray):
    reads_part = True

    def __init__(
        self, location: Location, label: str, stored: np.dtype, shape: tuple[int, ...], address: int, record_bytes: int
    ) -> None:
        self.location, self.label, self.stored, self.shape, self.address = location, label, stored, shape, address
        self.dtype, self.remote = stored.newbyteorder("="), location.remote
        self.stamp = None if self.remote else location.stamp()
        self.strides = [math.prod(shape[axis + 1 :]) * stored.itemsize for axis in range(len(shape))]
        if record_bytes:
            self.strides[0] = record_bytes
        self.edges = slab_edges(shape) if shape else None

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        values = read_strided(self.location, self.address, self.strides, self.stored, region, self.label)
        if self.stamp is not None and self.location.stamp() != self.stamp:
            raise ReadError(f"Cannot read {self.label}: the file changed during the query. Run it again.")
        return values.astype(self.dtype, copy=False)


class _Header:
    def __init__(self, file: BinaryIO, label: str, size: int) -> None:
        self.file, self.label, self.size = file, label, size
        version = file.read(4)[3]
        self.count_bytes, self.address_bytes = (8 if version == 5 else 4), (4 if version == 1 else 8)

    def damaged(self, reason: str) -> SourceError:
        return SourceError(f"Cannot open {self.label}: {reason}, so it is truncated or damaged. Copy it again.")

    def take(self, length: int) -> bytes:
        if self.file.tell() + length > self.size:
            raise self.damaged("its header runs past the end of the file")
        if self.file.tell() + length > MOST_HEADER_BYTES:
            raise LimitError(f"{self.label} has a header past the limit of {MOST_HEADER_BYTES:,} bytes.")
        return self.file.read(length + -length % 4)[:length]

    def number(self, length: int = 0) -> int:
        return int.from_bytes(self.take(length or self.count_bytes))

    def name(self) -> str:
        name = self.take(self.number()).decode(errors="replace").rstrip("\0")
        if not name:
            raise self.damaged("its header has an empty name")
        return name

    def dtype(self) -> np.dtype:
        if (code := self.number(4)) not in _DTYPES:
            raise self.damaged(f"its header has the unknown type {code}")
        return _DTYPES[code]

    def items(self, expected: int) -> range:
        tag, count = self.number(4), self.number()
        if count and tag != expected:
            raise self.damaged("its header is out of order")
        return range(count)

    def attributes(self) -> dict[str, Any]:
        attrs = {}
        for _ in self.items(_ATTRIBUTES):
            name, dtype = self.name(), self.dtype()
            data = self.take(self.number() * dtype.itemsize)
            values = data if dtype.kind == "S" else np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
            attrs[name] = attribute(values)
        return attrs


def describe(location: Location) -> Group:
    with location.open() as file:
        header = _Header(file, str(location), location.size())
        records = header.number()
        dims = [(header.name(), header.number()) for _ in header.items(_DIMENSIONS)]
        root = Group([location], str(location), header.attributes())
        root.unlimited = {name for name, size in dims if size == 0}
        entries = []
        for _ in header.items(_VARIABLES):
            name, rank = header.name(), header.number()
            numbers = [header.number() for _ in range(min(rank, MOST_DIMS))]
            if rank > MOST_DIMS or any(number >= len(dims) for number in numbers):
                raise header.damaged(f"the variable {name} has unknown dimensions")
            attrs, dtype = header.attributes(), header.dtype()
            header.number()  # Its size, which overflows for large variables.
            entries.append((name, [dims[n] for n in numbers], attrs, dtype, header.number(header.address_bytes)))

    slabs = {
        name: math.prod(size for _, size in own[1:]) * dtype.itemsize
        for name, own, _, dtype, _ in entries
        if own and own[0][1] == 0
    }
    # Each slab is padded to four bytes, unless it is the only one.
    record_bytes = sum(size + -size % 4 * (len(slabs) > 1) for size in slabs.values())
    if records == 256**header.count_bytes - 1:  # Written as a stream, with no count.
        first = min((address for name, *_, address in entries if name in slabs), default=header.size)
        records = (header.size - first) // max(record_bytes, 1)
    for name, own, attrs, dtype, address in entries:
        shape = tuple(size or records for _, size in own)
        length = (records - 1) * record_bytes + slabs[name] if name in slabs else math.prod(shape) * dtype.itemsize
        if 0 not in shape and address + length > header.size:
            raise header.damaged(f"it has {header.size:,} bytes, and {name} ends at byte {address + length:,}")
        array = ClassicArray(location, f"{name} in {location}", dtype, shape, address, record_bytes * (name in slabs))
        Variable(root, name, attrs).describe(tuple(dim for dim, _ in own), array)
    return root.finish()
