"""One tree that says both what a value means and how it is stored, and its Arrow type."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import pyarrow as pa

from sciduck_nb.formats.hail.grammar import Syntax, parse
from sciduck_nb.formats.hail.metadata import Damage
from sciduck_nb.tables import distinct_names

CALL = pa.struct([("alleles", pa.list_(pa.int32())), ("phased", pa.bool_())])
#: For each scalar: its Arrow type, and its encoded types with the fixed-width one first.
SCALARS = {
    "Boolean": (pa.bool_(), ["EBoolean"]),
    "Int32": (pa.int32(), ["EInt32", "EVarint"]),
    "Int64": (pa.int64(), ["EInt64", "EVarint"]),
    "Float32": (pa.float32(), ["EFloat32"]),
    "Float64": (pa.float64(), ["EFloat64"]),
    "Call": (CALL, ["EInt32", "EVarint"]),
    "String": (pa.string(), ["EBinary", "EBinaryLegacyFullWidthIntegerLength", "EBinary2"]),
}
_ARRAYS = ["EArray", "EArrayLegacyFullWidthIntegerLength", "EArray2"]
_ALWAYS_VARINT = ("EVarint", "EBinary2", "EArray2")
_FLAG = Syntax("Boolean", required=True)
MOST_AXES = 64


@dataclass(frozen=True, eq=False)
class Type:
    #: A scalar's name, or Struct, Array, Map, NDArray or StructOfArrays.
    kind: str
    required: bool
    #: Whether the number, length or shape is a varint.
    varint: bool = False
    #: A struct's fields, or the one element type.
    children: tuple[Type, ...] = ()
    #: The fields' names in SQL.
    names: tuple[str, ...] = ()
    #: The fields' names in Hail.
    stored_names: tuple[str, ...] = ()
    #: Set for a locus.
    genome: str | None = None
    axes: int = 0

    def field(self, stored_name: str) -> Type:
        return self.children[self.stored_names.index(stored_name)]

    def name_of(self, stored_name: str) -> str:
        return self.names[self.stored_names.index(stored_name)]

    @functools.cached_property
    def arrow(self) -> pa.DataType:
        if self.kind in SCALARS:
            return SCALARS[self.kind][0]
        if self.kind == "Struct":
            return pa.struct(zip(self.names, (child.arrow for child in self.children), strict=True))
        element = self.children[0]
        if self.kind == "Map":
            return pa.map_(*(child.arrow for child in element.children))
        if self.kind == "NDArray":
            return pa.struct([("shape", pa.list_(pa.int64())), ("data", pa.list_(element.arrow))])
        if self.kind == "StructOfArrays":
            return pa.list_(replace(element, children=tuple(array.children[0] for array in element.children)).arrow)
        return pa.list_(element.arrow)

    @functools.cached_property
    def takes_no_bytes(self) -> bool:
        return self.kind == "Struct" and all(child.required and child.takes_no_bytes for child in self.children)


@functools.lru_cache(maxsize=128)
def row_type(virtual: str, encoded: str | None, leb128: bool) -> Type:
    """Without an encoded type, as before file version 1.2, the virtual type's own marks give the layout."""
    syntax = parse(virtual)
    if syntax.name.endswith("RVDType"):
        syntax = syntax["row"]
    if syntax.name != "Struct":
        raise Damage(f"a row has the type {syntax.name[:80]}")
    return replace(_join(syntax, None if encoded is None else parse(encoded), leb128), required=True)


def _struct(**fields: Syntax) -> Syntax:
    return Syntax("Struct", True, tuple(fields.values()), tuple(fields))


def _join(virtual: Syntax, encoded: Syntax | None, leb128: bool) -> Type:
    kind = "Int32" if virtual.name == "Int" else virtual.name
    required = (encoded or virtual).required
    varint = leb128 or (encoded is not None and encoded.name in _ALWAYS_VARINT)

    def inner(allowed: list[str], count: int) -> tuple[Syntax | None, ...]:
        if encoded is not None and (encoded.name not in allowed or len(encoded.items) != count):
            raise Damage(f"the encoded type {encoded.name[:80]} is unknown, or does not fit {kind}")
        return (None,) * count if encoded is None else encoded.items

    def stored_as(other: Syntax) -> Type:
        return _join(replace(other, required=required), encoded, leb128)

    match kind, virtual.items:
        case _, () if kind in SCALARS:
            inner(SCALARS[kind][1], 0)
            return Type(kind, required, varint and kind not in ("Boolean", "Float32", "Float64"))
        case "Struct", fields if len(virtual.labels) == len(fields):
            pairs = zip(fields, inner(["EBaseStruct"], len(fields)), strict=True)
            children = tuple(_join(field, stored, leb128) for field, stored in pairs)
            names = distinct_names([label.replace("\0", "_") or "_" for label in virtual.labels])
            return Type("Struct", required, False, children, tuple(names), virtual.labels)
        case "Tuple", fields:
            return stored_as(_struct(**{str(number): field for number, field in enumerate(fields)}))
        case "Locus", (genome,):
            locus = _struct(contig=Syntax("String", True), position=Syntax("Int32", True))
            return replace(stored_as(locus), genome=genome.name)
        case "Interval", (point,):
            interval = stored_as(_struct(start=point, end=point, includesStart=_FLAG, includesEnd=_FLAG))
            return replace(interval, names=("start", "end", "includes_start", "includes_end"))
        case "Dict", (key, value):
            pairs_type = stored_as(Syntax("Array", items=(_struct(key=key, value=value),)))
            pair = pairs_type.children[0]
            is_map = pairs_type.kind == "Array" and pair.required and pair.children[0].required
            return replace(pairs_type, kind="Map") if is_map else pairs_type
        case "Array" | "Set", (element,) if encoded is not None and encoded.name == "EStructOfArrays":
            columns = replace(element, items=tuple(Syntax("Array", items=(field,)) for field in element.items))
            stored = _join(columns, replace(encoded.items[0], name="EBaseStruct"), leb128)
            if stored.kind != "Struct" or not all(c.required and c.kind == "Array" for c in stored.children):
                raise Damage("the encoded type EStructOfArrays does not hold arrays")
            return Type("StructOfArrays", required, True, (stored,))
        case "Array" | "Set", (element,):
            return Type("Array", required, varint, (_join(element, inner(_ARRAYS, 1)[0], leb128),))
        case "NDArray", (element, axes) if axes.name.isdecimal() and int(axes.name) <= MOST_AXES:
            cell = replace(_join(element, inner(["ENDArrayColumnMajor"], 2)[0], leb128), required=True)
            return Type("NDArray", required, varint, (cell,), axes=int(axes.name))
    raise Damage(f"the type {kind[:80]!r} is unknown or malformed")
