"""Wraps the kernel's outputs as Arrow arrays."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sciduck_nb.formats.hail import calls
from sciduck_nb.formats.hail import kernel as k
from sciduck_nb.formats.hail.decode import Decoded
from sciduck_nb.formats.hail.metadata import Damage
from sciduck_nb.formats.hail.program import WIDTHS, Step


def fields(decoded: Decoded, step: Step, count: int) -> dict[str, pa.Array]:
    """The wanted fields of a struct that is never missing."""
    pairs = zip(step.type.names, step.children, strict=True)
    return {name: array(decoded, child, count) for name, child in pairs if child}


def array(decoded: Decoded, step: Step, count: int) -> pa.Array:
    type, pc, valid = step.type, step.pc, _validity(decoded, step, count)

    def wrap(*buffers: np.ndarray | pa.Buffer, children: list[pa.Array] | None = None) -> pa.Array:
        return pa.Array.from_buffers(type.arrow, count, [valid, *map(pa.py_buffer, buffers)], children=children)

    if type.kind == "Boolean":
        return wrap(_bitmap(decoded.output(pc, k.OUT, np.uint8, count)))
    if type.kind == "Call":
        alleles, phased = calls.unpack(decoded.output(pc, k.OUT, np.int32, count))
        return wrap(children=[alleles, pa.Array.from_buffers(pa.bool_(), count, [None, _bitmap(phased)])])
    if type.kind in WIDTHS:
        return wrap(decoded.output(pc, k.OUT, np.uint8, count * WIDTHS[type.kind]))
    if type.kind == "Struct":
        pairs = zip(step.children, type.children, strict=True)
        return wrap(children=[array(decoded, s, count) if s else pa.nulls(count, child.arrow) for s, child in pairs])
    if type.kind == "StructOfArrays":
        outline, *lists = (array(decoded, child, count) for child in step.children if child)
        if not all(part.offsets.equals(outline.offsets) for part in lists):
            raise Damage("the fields of an array of structs differ in length")
        structs = pa.Array.from_buffers(
            type.arrow.value_type, len(outline.values), outline.values.buffers(), children=[p.values for p in lists]
        )
        return wrap(outline.buffers()[1], children=[structs])
    ends = offsets(decoded, step, count)
    if type.kind == "String":
        return _checked(wrap(ends, text := decoded.output(pc, k.EXTRA, np.uint8, ends[-1])), text)
    assert step.children[0] is not None
    elements = array(decoded, step.children[0], int(ends[-1]))
    if type.kind == "NDArray":
        shapes = decoded.output(pc, k.EXTRA, np.int64, count * type.axes).reshape(count, type.axes)
        shape = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * type.axes, shapes.ravel())
        data = elements.take(_row_major(shapes, ends)) if type.axes > 1 else elements
        return wrap(children=[shape, pa.ListArray.from_arrays(ends, data)])
    if type.kind == "Map":
        elements = pa.StructArray.from_arrays(elements.flatten(), fields=list(type.arrow.field(0).type))
    return wrap(ends, children=[elements])


def offsets(decoded: Decoded, step: Step, count: int) -> np.ndarray:
    ends = decoded.output(step.pc, k.OUT, np.int32, count + 1)
    k.fill_offsets(ends)
    return ends


def by_kind(decoded: Decoded, step: Step, count: int, values: pa.Array) -> pa.Array:
    """For each call, the value that goes with its kind."""
    kinds = calls.kinds_of(decoded.output(step.pc, k.OUT, np.int32, count))
    indices = pa.Array.from_buffers(pa.int8(), count, [_validity(decoded, step, count), pa.py_buffer(kinds)])
    return pa.DictionaryArray.from_arrays(indices, values, safe=False)


def _validity(decoded: Decoded, step: Step, count: int) -> pa.Buffer | None:
    return None if step.type.required else _bitmap(decoded.output(step.pc, k.VALID, np.uint8, count))


def _bitmap(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _checked(strings: pa.Array, text: np.ndarray) -> pa.Array:
    if text.max(initial=0) >= 128:
        try:
            strings.validate(full=True)
        except pa.ArrowInvalid:
            raise Damage("a string is not UTF-8") from None
    return strings


def _row_major(shapes: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Where each element lies in column-major storage, listed in row-major order."""
    owner = np.repeat(np.arange(len(shapes)), np.diff(ends))
    starts = ends[owner]
    remaining, stored = np.arange(len(owner)) - starts, np.zeros(len(owner), np.int64)
    for lengths in shapes.T[::-1]:
        remaining, index = np.divmod(remaining, lengths[owner])
        stored = stored * lengths[owner] + index
    return starts + stored
