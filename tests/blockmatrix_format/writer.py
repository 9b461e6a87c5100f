"""Writes BlockMatrix stores of any layout, for cases that would need a JVM or a huge fixture."""

import itertools
import json
import struct
import zlib

import lz4.block
import numpy as np


def block_bytes(values, row_major, frame=32768, splits_values=False):
    """A part file. Hail ends its first frame early so that no value is split; nothing obliges a writer to."""
    stream = struct.pack("<iiB", *values.shape, row_major) + values.astype("<f8").tobytes("C" if row_major else "F")
    first = frame if splits_values else frame - 7
    edges = [0, *range(first, len(stream), frame), len(stream)]
    payloads = (lz4.block.compress(stream[low:high]) for low, high in itertools.pairwise(edges))
    return b"".join(struct.pack("<i", len(payload)) + payload for payload in payloads)


def add_checksums(store):
    """Gives each file the hidden `.crc` file that Hail writes on a local disk, unless it has one."""
    for file in [file for file in store.rglob("[!.]*") if file.is_file()]:
        if not (sidecar := file.with_name(f".{file.name}.crc")).exists():
            data = file.read_bytes()
            sums = (zlib.crc32(data[at : at + 512]).to_bytes(4, "big") for at in range(0, len(data), 512))
            sidecar.write_bytes(b"crc\0\0\0\2\0" + b"".join(sums))


def write_metadata(path, shape, size, numbers, names):
    (path / "parts").mkdir(parents=True, exist_ok=True)
    metadata = {"blockSize": size, "nRows": shape[0], "nCols": shape[1], "maybeFiltered": numbers, "partFiles": names}
    (path / "metadata.json").write_text(json.dumps(metadata))
    (path / "_SUCCESS").touch()


def write_matrix(path, values, size, stored=lambda row, column: True, row_major=lambda row, column: False, **framing):
    """Returns the values as SQL lists them: masked where no block is stored."""
    down, across = (-(-length // size) for length in values.shape)
    blocks = [(row, column) for column in range(across) for row in range(down) if stored(row, column)]
    numbers = [column * down + row for row, column in blocks]
    names = [f"part-{place}" for place in range(len(blocks))]
    write_metadata(path, values.shape, size, None if len(blocks) == down * across else numbers, names)
    absent = np.ones(values.shape, bool)
    for name, (row, column) in zip(names, blocks, strict=True):
        region = np.s_[row * size : (row + 1) * size, column * size : (column + 1) * size]
        absent[region] = False
        (path / "parts" / name).write_bytes(block_bytes(values[region], row_major(row, column), **framing))
    return np.ma.MaskedArray(values, absent)
