"""Writes an indexed Hail Table of many partitions, which Hail itself takes a long time to do."""

import gzip
import json
import struct

import numpy as np
import pyarrow as pa

BLOCK = 1 << 16
BUFFERS = {
    "name": "BlockingBufferSpec",
    "blockSize": BLOCK,
    "child": {"name": "ZstdBlockBufferSpec", "blockSize": BLOCK, "child": {"name": "StreamBlockBufferSpec"}},
}
#: Fields as (virtual type, encoded type), and as NumPy lays them out. Every row is on chr1.
LOCUS = "Locus(GRCh38)", "+EBaseStruct{contig:+EBinary,position:+EInt32}"
LONG, DOUBLE = ("Int64", "+EInt64"), ("Float64", "+EFloat64")
LOCUS_LAYOUT = [("contig", "S8"), ("position", "<i4")]
CONTIG = struct.pack("<i4s", 4, b"chr1")


def fields(**types):
    virtual, encoded = (",".join(f"{name}:{type[side]}" for name, type in types.items()) for side in (0, 1))
    return f"Struct{{{virtual}}}", f"+EBaseStruct{{{encoded}}}"


def array(type):
    return f"Array[{type[0]}]", f"+EArray[{type[1]}]"


def codec(type):
    return {"name": "TypedCodecSpec", "_vType": type[0], "_eType": type[1], "_bufferSpec": BUFFERS}


def frame(block):
    assert len(block) <= BLOCK
    data = pa.compress(block, "zstd", asbytes=True)
    return struct.pack("<ii", len(data) + 4, len(block)) + data


def write_json(folder, content):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metadata.json.gz").write_bytes(gzip.compress(json.dumps(content).encode()))


def write_partition(path, name, positions, values):
    """The rows fit one block, and the index has one leaf."""
    count = len(positions)
    rows = np.ones(count, [("tag", "u1"), *LOCUS_LAYOUT, ("AF", "<f8")])
    keys = np.zeros(count, [*LOCUS_LAYOUT, ("offset", "<i8")])
    rows["contig"] = keys["contig"] = CONTIG
    rows["position"] = keys["position"] = positions
    rows["AF"], keys["offset"] = values, np.arange(count) * rows.itemsize
    (path / "rows/parts" / name).write_bytes(frame(rows.tobytes() + b"\0"))
    leaf = frame(struct.pack("<Bqi", 0, 0, count) + keys.tobytes())
    root = frame(struct.pack("<Biqq", 1, 1, 0, 0) + keys[0].tobytes())
    index = path / "index" / f"{name}.idx"
    write_json(index, {"nKeys": count, "height": 2, "rootOffset": len(leaf), "indexPath": "index"})
    (index / "index").write_bytes(leaf + root)


def write_table(path, positions, values):
    """Each row of the two arrays is a partition of `locus` and `AF`."""
    (path / "rows/parts").mkdir(parents=True, exist_ok=True)
    names = [f"part-{number:05}" for number in range(len(positions))]
    for partition in zip(names, positions, values, strict=True):
        write_partition(path, *partition)
    ends = [[{"locus": {"contig": "chr1", "position": p}} for p in pair] for pair in positions[:, [0, -1]].tolist()]
    key, nothing = fields(locus=LOCUS), fields()
    leaf = fields(first_idx=LONG, keys=array(fields(key=key, offset=LONG, annotation=nothing)))
    child = fields(
        index_file_offset=LONG, first_idx=LONG, first_key=key, first_record_offset=LONG, first_annotation=nothing
    )
    nodes = {"_leafCodec": codec(leaf), "_internalNodeCodec": codec(fields(children=array(child)))}
    rowset = {
        "name": "IndexedRVDSpec2",
        "_key": ["locus"],
        "_codecSpec": codec(fields(locus=LOCUS, AF=DOUBLE)),
        "_indexSpec": {"_relPath": "../index", **nodes},
        "_partFiles": names,
        "_jRangeBounds": [{"start": a, "end": b, "includeStart": True, "includeEnd": True} for a, b in ends],
    }
    write_json(path / "rows", rowset)
    components = {"rows": {"rel_path": "rows"}, "partition_counts": {"counts": list(map(len, positions))}}
    write_json(path, {"name": "TableSpec", "file_version": 0x010700, "components": components})
    (path / "_SUCCESS").touch()
