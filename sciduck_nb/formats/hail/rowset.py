"""A row set: the partitions of one component of a store, as its metadata describes them."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sciduck_nb.formats.hail import frames
from sciduck_nb.formats.hail.frames import BufferSpec
from sciduck_nb.formats.hail.grammar import parse
from sciduck_nb.formats.hail.metadata import METADATA, Damage, interpreting, plain_name, read_json
from sciduck_nb.formats.hail.types import Type, row_type
from sciduck_nb.storage import Location


@dataclass(frozen=True)
class Encoding:
    """Holds type strings and not types, so that a task pickles small and a worker compiles each once."""

    virtual: str
    encoded: str | None
    buffers: BufferSpec

    @property
    def type(self) -> Type:
        return row_type(self.virtual, self.encoded, self.buffers.leb128)

    @staticmethod
    def parse(codec: Any) -> Encoding:
        return Encoding(codec["_vType"], str(codec["_eType"]), BufferSpec.parse(codec["_bufferSpec"]))


@dataclass(frozen=True)
class IndexSpec:
    folder: Location
    leaf: Encoding
    internal: Encoding


@dataclass(frozen=True, eq=False)
class RowSet:
    folder: Location
    encoding: Encoding
    #: The key's fields, by their names in Hail.
    key: tuple[str, ...]
    parts: list[str]
    #: Hail's JSON for each partition's range of keys.
    bounds: Any
    index: IndexSpec | None

    def file(self, partition: int) -> Location:
        return self.folder.child(f"parts/{self.parts[partition]}")


def open_rowset(relative: str, inside: Callable[[str], Location]) -> RowSet:
    """`inside` locates a path relative to the store."""
    folder = inside(relative)
    spec = read_json(folder.child(METADATA))
    with interpreting(folder.child(METADATA)):
        if spec["name"] in ("IndexedRVDSpec2", "OrderedRVDSpec2"):
            encoding, key = Encoding.parse(spec["_codecSpec"]), tuple(spec["_key"])
            parts, bounds, index = spec["_partFiles"], spec["_jRangeBounds"], spec.get("_indexSpec")
            nodes = index and (
                index["_relPath"],
                *map(Encoding.parse, (index["_leafCodec"], index["_internalNodeCodec"])),
            )
        elif spec["name"] in ("IndexedRVDSpec", "OrderedRVDSpec", "UnpartitionedRVDSpec"):
            virtual = spec.get("rvdType") or spec.get("orvdType") or spec["rowType"]
            encoding = Encoding(virtual, None, BufferSpec.parse(spec["codecSpec"]["child"]))
            key = () if "rowType" in spec else parse(virtual)["key"].names()
            parts, bounds, index = spec["partFiles"], spec.get("jRangeBounds"), spec.get("indexSpec")
            nodes = index and (index["relPath"], *_first_index_nodes(index["keyType"], index["annotationType"]))
        else:
            raise Damage(f"the row set {str(spec['name'])[:80]} is unknown")
        if not set(key) <= set(encoding.type.stored_names):
            raise Damage("the key names a field that the rows lack")
        index = IndexSpec(inside(posixpath.join(relative, nodes[0])), *nodes[1:]) if nodes else None
        return RowSet(folder, encoding, key, list(map(plain_name, parts)), bounds, index)


def _first_index_nodes(key: str, annotation: str) -> tuple[Encoding, Encoding]:
    """File version 1.1 does not describe its index nodes."""
    leaf = f"Struct{{first_idx:+Int64,keys:+Array[+Struct{{key:{key},offset:+Int64,annotation:{annotation}}}]}}"
    internal = (
        "Struct{children:+Array[+Struct{index_file_offset:+Int64,first_idx:+Int64,"
        f"first_key:{key},first_record_offset:+Int64,first_annotation:{annotation}}}]}}"
    )
    buffers = BufferSpec(frames.INT32_FRAMES, frames.LZ4, leb128=True)
    return Encoding(leaf, None, buffers), Encoding(internal, None, buffers)
