"""Compiles a row type, and the fields wanted of it, into the kernel's program."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from sciduck_nb.formats.hail import kernel as k
from sciduck_nb.formats.hail.types import Type
from sciduck_nb.tables import Path, fold_case

#: Paths of folded field names, which pass through lists. The empty path means everything, and no paths nothing.
Wanted = frozenset[Path]
EVERYTHING: Wanted = frozenset({()})
#: Wants a value's presence and length, but none of its fields. No field has an empty name.
OUTLINE: Path = ("",)
WIDTHS = {"Boolean": 1, "Int32": 4, "Call": 4, "Float32": 4, "Int64": 8, "Float64": 8}
ROWS = -1


@dataclass(frozen=True)
class Step:
    """A wanted value, and the instruction whose outputs hold it."""

    type: Type
    pc: int
    #: None stands for a field that is skipped.
    children: tuple[Step | None, ...] = ()


@dataclass(eq=False)
class Program:
    code: np.ndarray
    root: Step
    #: A row for each output: its instruction and column, the pool that counts its slots, and the bytes in a slot.
    outputs: np.ndarray
    #: What a row lately took from each instruction's pool. It only guides allocation.
    appetite: np.ndarray | None = field(default=None)


@functools.lru_cache(maxsize=128)
def compile_program(row: Type, wanted: Wanted, columns: int | None = None) -> Program:
    """Given a number of columns, the row's one list is a MatrixTable's entries, and is decoded compactly."""
    compiler = _Compiler(row.children[0] if columns is not None else None, columns or 0)
    root = compiler.value(row, wanted | {OUTLINE}, ROWS)
    compiler.emit(k.DONE)
    assert root is not None
    return Program(np.array(compiler.code, np.int64), root, np.array(compiler.outputs, np.int64).reshape(-1, 4))


class _Compiler:
    def __init__(self, entries: Type | None, columns: int) -> None:
        self.entries, self.columns = entries, columns
        self.code: list[list[int]] = []
        self.outputs: list[tuple[int, int, int, int]] = []

    def emit(self, op: int, settings: dict[int, int] | None = None) -> int:
        pc = len(self.code)
        values = {k.OP: op, k.BIT: -1, k.AXES: -1, k.NEXT: pc + 1, **(settings or {})}
        self.code.append([values.get(column, 0) for column in range(k.COLUMNS)])
        return pc

    def value(self, type: Type, wanted: Wanted, pool: int) -> Step | None:
        pc = len(self.code)
        outputs = [] if type.required else [(k.VALID, pool, 1)]
        children: tuple[Step | None, ...] = ()
        if type.kind in WIDTHS:
            read, skip = (k.VARIABLE, k.SKIP_VARINT) if type.varint else (k.FIXED, k.SKIP_BYTES)
            self.emit(read if wanted else skip, {k.WIDTH: WIDTHS[type.kind], k.VARINT: type.varint})
            outputs.append((k.OUT, pool, WIDTHS[type.kind]))
        elif type.kind == "String":
            self.emit(k.SKIP_STRING if type.varint and not wanted else k.STRING, {k.WIDTH: 1, k.VARINT: type.varint})
            outputs += [(k.OUT, pool, 4), (k.EXTRA, pc, 1)]
        elif type.kind == "Struct":
            children = self._fields(type, wanted, pool)
        elif type.kind == "StructOfArrays":
            # A list of empty structs, then a list for each field.
            self.emit(k.STRUCT)
            columns = type.children[0]
            outline = Type("Array", True, True, (Type("Struct", columns.required),))
            children = tuple(self.value(part, wanted and EVERYTHING, pool) for part in (outline, *columns.children))
        else:
            children = (self._list(type, wanted if type.kind == "Array" else wanted and EVERYTHING),)
            outputs.append((k.OUT, pool, 4))
            if type.kind == "NDArray":
                outputs.append((k.EXTRA, pool, 8 * type.axes))
            elif self.code[pc][k.OPTIONAL] == k.COMPACT:
                outputs.append((k.EXTRA, pc, 4))
        if type.kind != "Struct" or not type.required:
            self.code[pc][k.NEXT] = len(self.code)
        if not wanted:
            return None
        self.outputs += [(pc, *output) for output in outputs]
        return Step(type, pc, children)

    def _fields(self, type: Type, wanted: Wanted, pool: int) -> tuple[Step | None, ...]:
        optional = sum(not child.required for child in type.children)
        # A struct with no missing bit, of its own or for its fields, is just its fields.
        is_flat = type.required and not optional
        owner, bit, steps = None if is_flat else self.emit(k.STRUCT, {k.WIDTH: (optional + 7) // 8}), 0, []
        below: dict[str, set[Path]] = {}
        for path in wanted - EVERYTHING:
            below.setdefault(path[0], set()).add(path[1:])
        #: The instruction just before, if it always runs and only steps over a fixed number of bytes.
        skip: int | None = owner
        for name, child in zip(type.names, type.children, strict=True):
            pc = len(self.code)
            steps.append(self.value(child, EVERYTHING & wanted or frozenset(below.get(fold_case(name), ())), pool))
            if not child.required and owner is not None:
                self.code[pc][k.OWNER], self.code[pc][k.BIT], bit = owner, bit, bit + 1
            is_skip = child.required and len(self.code) == pc + 1 and self.code[pc][k.OP] == k.SKIP_BYTES
            if is_skip and skip is not None:
                self.code[skip][k.WIDTH] += self.code.pop()[k.WIDTH]
            else:
                skip = pc if is_skip else None
        return tuple(steps)

    def _list(self, type: Type, wanted: Wanted) -> Step | None:
        element = type.children[0]
        optional = k.REQUIRED if element.required else k.NULLABLE
        if type is self.entries and not element.required:
            optional, element = k.COMPACT, replace(element, required=True)
        settings = {
            k.VARINT: int(type.varint),
            k.OPTIONAL: optional,
            k.WIDTH: int(optional == k.REQUIRED and not element.takes_no_bytes),
            k.AXES: type.axes if type.kind == "NDArray" else -1,
            k.LOOP: self.columns,
        }
        if not wanted and element.kind == "String" and element.required and element.varint:
            self.emit(k.SKIP_STRINGS, settings)
            return None
        pc = self.emit(k.NUMBERS if element.kind in WIDTHS else k.LIST, settings)
        step = self.value(element, wanted, pc)
        if element.kind not in WIDTHS:
            self.emit(k.REPEAT, {k.LOOP: pc})
        return step
