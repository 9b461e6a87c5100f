"""Rows of random types, encoded here, give back any choice of their fields."""

import random
import struct

import pytest

from sciduck_nb.formats.hail import columns
from sciduck_nb.formats.hail.decode import decode
from sciduck_nb.formats.hail.frames import UNFRAMED, BufferSpec
from sciduck_nb.formats.hail.program import compile_program
from sciduck_nb.formats.hail.stream import END, Stream
from sciduck_nb.formats.hail.types import row_type
from sciduck_nb.storage import LocalLocation

FORMATS = {"Boolean": "?", "Int32": "<i", "Int64": "<q", "Float32": "<f", "Float64": "<d"}


def random_type(rng, depth, kind=None):
    """In the notation of the first file versions, where `+` marks a value that cannot be missing."""
    kind = kind or rng.choice([*FORMATS, "String", "Int32", "String", *["Struct", "Array"] * depth])
    if kind == "Struct":
        usual = rng.choice([None, None, "Int32", "Float64", "String"])
        kinds = [usual if rng.random() < 0.8 else None for _ in range(rng.choice([0, 1, 2, 5, 20]))]
        kind += "{" + ",".join(f"f{n}:{random_type(rng, depth - 1, kind)}" for n, kind in enumerate(kinds)) + "}"
    elif kind == "Array":
        kind += f"[{random_type(rng, depth - 1)}]"
    return rng.choice(["", "", "+"]) + kind


def number(value, kind, varint):
    if not varint:
        return struct.pack(FORMATS[kind], value)
    value %= 2 ** int(kind[-2:])
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def random_value(rng, type):
    """A value, and its bytes."""
    if type.kind == "String":
        text = "x" * rng.choice([0, 1, 9, 20, 200])
        return text, number(len(text), "Int32", type.varint) + text.encode()
    if type.kind in FORMATS:
        value = rng.random() < 0.5 if type.kind == "Boolean" else rng.choice([0, 5, 128, 70000, -1])
        return value, number(value, type.kind, type.varint)
    members = type.children * (rng.choice([0, 1, 2, 9, 17]) if type.kind == "Array" else 1)
    items = [random_value(rng, member) if member.required or rng.random() < 0.7 else (None, b"") for member in members]
    absent = [value is None for member, (value, _) in zip(members, items, strict=True) if not member.required]
    data = sum(bit << n for n, bit in enumerate(absent)).to_bytes(-(-len(absent) // 8), "little")
    values, data = [value for value, _ in items], data + b"".join(encoded for _, encoded in items)
    if type.kind == "Array":
        return values, number(len(values), "Int32", type.varint) + data
    return dict(zip(type.names, values, strict=True)), data


@pytest.mark.parametrize("leb128", [False, True])
def test_any_choice_of_fields(tmp_path, leb128):
    rng, file = random.Random(leb128), tmp_path / "part"
    for _ in range(60):
        type = row_type(text := random_type(rng, 3, "Struct"), None, leb128)
        rows = [random_value(rng, type) for _ in range(4)]
        file.write_bytes(content := b"".join(b"\1" + data for _, data in rows))
        for share in (0, 0.2, 1):
            names = [name for name in type.names if rng.random() < share]
            program = compile_program(type, frozenset((name,) for name in names))
            stream, found, size = Stream(LocalLocation(str(file)), BufferSpec(UNFRAMED), [(0, END)]), [], 0
            while len(found) < len(rows):
                decoded = decode(program, stream, len(rows) - len(found))
                fields = columns.fields(decoded, program.root, decoded.rows)
                found += [{name: fields[name][row].as_py() for name in names} for row in range(decoded.rows)]
                size += decoded.size
            assert (found, size) == ([{name: row[name] for name in names} for row, _ in rows], len(content)), text
