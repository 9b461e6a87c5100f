"""Compiles a row type, and the fields wanted of it, into the kernel's program."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from sciduck_nb.formats.hail import kernel as k
from sciduck_nb.formats.hail.types import SCALARS, Type
from sciduck_nb.tables import Path, fold_case

#: Paths of folded field names, which pass through lists. The empty path means everything, and no paths nothing.
Wanted = frozenset[Path]
EVERYTHING: Wanted = frozenset({()})
#: Wants a value's presence and length, but none of its fields. No field has an empty name.
OUTLINE: Path = ("",)
WIDTHS = {"Boolean": 1, "Int32": 4, "Call": 4, "Float32": 4, "Int64": 8, "Float64": 8}
ROWS = -1
_SKIPS = (k.SKIP_BYTES, k.SKIP_VARINTS, k.SKIP_STRINGS)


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
        values = {k.OP: op, k.AXES: -1, **(settings or {})}
        self.code.append([values.get(column, 0) for column in range(k.COLUMNS)])
        return pc

    def value(self, type: Type, wanted: Wanted, pool: int) -> Step | None:
        pc = len(self.code)
        outputs = [] if type.required else [(k.VALID, pool, 1)]
        children: tuple[Step | None, ...] = ()
        if not wanted and type.kind in WIDTHS and not type.varint:
            self.emit(k.SKIP_BYTES, {k.ALWAYS: WIDTHS[type.kind]})
        elif not wanted and type.kind in SCALARS:
            self.emit(k.SKIP_STRINGS if type.kind == "String" else k.SKIP_VARINTS, {k.ALWAYS: 1, k.VARINT: type.varint})
        elif type.kind in WIDTHS:
            self.emit(k.VARIABLE if type.varint else k.FIXED, {k.WIDTH: WIDTHS[type.kind], k.VARINT: type.varint})
            outputs.append((k.OUT, pool, WIDTHS[type.kind]))
        elif type.kind == "String":
            self.emit(k.STRING, {k.VARINT: type.varint})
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
            self.code[pc][k.NEXT] = k.STEP * (len(self.code) - pc)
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
        #: The instruction just before, if it is the struct's own or a whole field.
        previous = owner
        for name, child in zip(type.names, type.children, strict=True):
            pc = len(self.code)
            steps.append(self.value(child, EVERYTHING & wanted or frozenset(below.get(fold_case(name), ())), pool))
            if not child.required and owner is not None:
                self._make_optional(pc, owner, bit)
                bit += 1
            if len(self.code) != pc + 1 or self.code[pc][k.OP] not in _SKIPS:
                previous = None
            elif previous is None or not self._absorb_last(previous):
                previous = pc
        return tuple(steps)

    def _make_optional(self, pc: int, owner: int, bit: int) -> None:
        field = self.code[pc]
        field[k.OWNER], field[k.BYTE] = k.STEP * (owner - pc) + 8 * k.BITS, bit >> 3
        if field[k.OP] in _SKIPS:
            field[k.MAYBE], field[k.WIDTH], field[k.ALWAYS] = 1 << (bit & 7), field[k.ALWAYS], 0
        else:
            field[k.MASK] = 1 << (bit & 7)

    def _absorb_last(self, pc: int) -> bool:
        """Make the instruction before the last one, a skip, do its work too, if it can."""
        first, last = self.code[pc:]
        if (first[k.OP], last[k.OP], last[k.MAYBE]) == (k.STRUCT, k.SKIP_BYTES, 0):
            first[k.WIDTH] += self.code.pop()[k.ALWAYS]
            return True
        alike = [k.OP, k.VARINT, *((k.BYTE, k.WIDTH) if first[k.MAYBE] and last[k.MAYBE] else ())]
        if any(first[column] != last[column] for column in alike):
            return False
        if last[k.MAYBE]:
            first[k.OWNER], first[k.BYTE], first[k.WIDTH] = last[k.OWNER] + k.STEP, last[k.BYTE], last[k.WIDTH]
        first[k.MAYBE] |= last[k.MAYBE]
        first[k.ALWAYS] += self.code.pop()[k.ALWAYS]
        return True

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
            k.ALWAYS: self.columns,
        }
        if not wanted and element.kind in SCALARS and type.kind != "NDArray":
            op = k.SKIP_LIST
        else:
            op = k.NUMBERS if element.kind in WIDTHS else k.LIST
        pc = self.emit(op, settings)
        step = self.value(element, wanted, pc)
        if op == k.LIST:
            back = k.STEP * (pc + 1 - len(self.code))
            repeat = {k.LOOP: back, k.NEXT: back}
            if back and self.code[pc + 1][k.OP] == k.STRUCT:
                repeat |= {k.NEXT: back + k.STEP, k.WIDTH: self.code[pc + 1][k.WIDTH]}
            self.emit(k.REPEAT, repeat)
        return step
