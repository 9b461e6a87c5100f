"""A partition's B-tree: from keys or row numbers to places in its part files."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sciduck_nb.formats.hail import columns
from sciduck_nb.formats.hail.decode import decode
from sciduck_nb.formats.hail.frames import VARINT_FRAMES
from sciduck_nb.formats.hail.keys import KeyLine
from sciduck_nb.formats.hail.metadata import METADATA, Damage, interpreting, parse_json, plain_name
from sciduck_nb.formats.hail.program import compile_program
from sciduck_nb.formats.hail.rowset import IndexSpec
from sciduck_nb.formats.hail.stream import END, Stream, offset_of
from sciduck_nb.storage import Location
from sciduck_nb.tables import Shared, fold_case

#: A place is a row's number, its offset in the rows part, and its offset in the entries part.
ROW, OFFSET, ENTRIES_OFFSET = range(3)
MOST_HEIGHT = 64
NODE_READ_BYTES = 128 << 10
TAIL_BYTES = 8 << 10
MOST_DESCRIPTION_BYTES = 16 << 20


@dataclass
class _Node:
    places: np.ndarray
    points: np.ndarray | None
    #: The file positions of an internal node's children.
    children: np.ndarray | None

    @property
    def nbytes(self) -> int:
        return 2 * self.places.nbytes


@dataclass(frozen=True)
class Index:
    spec: IndexSpec
    file: Location
    #: The root node's extent in the file.
    root: tuple[int, int]
    height: int
    rows: int

    @staticmethod
    def open(spec: IndexSpec, part: str, rows: int) -> Index | None:
        """None if the index was not copied with the store, which is then scanned."""
        place = spec.folder.child(f"{part}.idx")
        # The likelier layout is tried first, to save a request.
        layouts = [_one_file, _folder] if spec.leaf.buffers.framing == VARINT_FRAMES else [_folder, _one_file]
        with interpreting(place):
            for layout in layouts:
                # A bucket that may not be listed refuses to say that a file is absent.
                with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError):
                    file, described, end = layout(place)
                    if described["nKeys"] != rows or not 2 <= described["height"] <= MOST_HEIGHT:
                        raise Damage("the index does not match its partition")
                    return Index(spec, file, (int(described["rootOffset"]), end), int(described["height"]), rows)
        return None

    def find(
        self,
        shared: Shared,
        targets: np.ndarray,
        line: KeyLine | None = None,
        side: str = "left",
        to_leaves: bool = False,
    ) -> np.ndarray:
        """The place at which each sorted target would be inserted. Without a line, targets are row numbers.

        `to_leaves` rounds each place outward to the edge of its leaf, which is then not read.
        """

        def descend(extent: tuple[int, int], height: int, targets: np.ndarray, after: np.ndarray) -> np.ndarray:
            key = self.file, extent, height, line is None
            node = shared.cached(key, lambda: self._node(extent, height == 1, line))
            places = np.vstack([node.places, after])
            if (np.diff(places, axis=0) < 0).any() or (places < 0).any():
                raise Damage("the index has offsets out of order")
            points = node.places[:, ROW] if node.points is None else node.points
            slots = np.searchsorted(points, targets, side)  # type: ignore[call-overload]
            found = places[slots]
            if to_leaves and height == 2:
                return places[np.maximum(slots - 1, 0)] if side == "left" else found
            if node.children is not None:
                # A row that begins a child is already found. Anything else may lie in the child before.
                inside = (slots > 0) & (found[:, ROW] != targets if line is None else True)
                starts = [*node.children.tolist(), extent[0]]
                for slot in np.unique(slots[inside]):
                    chosen = inside & (slots == slot)
                    found[chosen] = descend((starts[slot - 1], starts[slot]), height - 1, targets[chosen], places[slot])
            return found

        with interpreting(self.file):
            places = descend(self.root, self.height, targets, np.array([self.rows, END, END]))
            if line is None and (places[:, ROW] != targets).any():
                raise Damage("the index skips rows")
            return places

    def _node(self, extent: tuple[int, int], is_leaf: bool, line: KeyLine | None) -> _Node:
        encoding = self.spec.leaf if is_leaf else self.spec.internal
        items, key, offset, annotation = (
            ("keys", "key", "offset", "annotation")
            if is_leaf
            else ("children", "first_key", "first_record_offset", "first_annotation")
        )
        wanted = {("first_idx",), *((items, name) for name in (offset, annotation, "first_idx", "index_file_offset"))}
        if line is not None:
            wanted.add((items, key, *map(fold_case, line.path)))
        program = compile_program(encoding.type, frozenset(wanted))
        span = offset_of(extent[0], encoding.buffers), offset_of(extent[1], encoding.buffers)
        decoded = decode(program, Stream(self.file, encoding.buffers, [span], NODE_READ_BYTES), 1, tag=int(not is_leaf))
        if not decoded.rows:
            raise Damage("an index node is of the wrong kind")
        node = columns.fields(decoded, program.root, 1)
        entries = node[items].values
        places = np.zeros((len(entries), 3), np.int64)
        if is_leaf:
            places[:, ROW] = node["first_idx"][0].as_py() + np.arange(len(entries))
        else:
            places[:, ROW] = _numbers(entries, "first_idx")
        places[:, OFFSET] = _numbers(entries, offset)
        if "entries_offset" in entries.field(annotation).type.names:
            places[:, ENTRIES_OFFSET] = _numbers(entries.field(annotation), "entries_offset")
        points = line.points(entries.field(key)) if line is not None else None
        return _Node(places, points, None if is_leaf else _numbers(entries, "index_file_offset"))


def _one_file(file: Location) -> tuple[Location, Any, int]:
    """The file of nodes, its description, and where its nodes end."""
    tail = bytes(file.read_tail(TAIL_BYTES))
    size, end = file.size(), int.from_bytes(tail[-8:], "little")
    if not size - MOST_DESCRIPTION_BYTES <= end < size - 8:
        raise Damage("the index is truncated")
    text = tail[end - size : -8] if size - end <= len(tail) else bytes(file.read_range(end, size - 8))
    return file, json.loads(text), end


def _folder(folder: Location) -> tuple[Location, Any, int]:
    described = parse_json(bytes(folder.child(METADATA).read()))
    file = folder.child(plain_name(described["indexPath"]))
    return file, described, file.size()


def _numbers(structs: pa.StructArray, name: str) -> np.ndarray:
    return structs.field(name).to_numpy()
