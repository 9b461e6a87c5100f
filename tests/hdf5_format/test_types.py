"""Every kind of value, as a dataset, as an attribute and as a VARIANT."""

from datetime import datetime, timedelta

import h5py
import numpy as np
import pytest
from h5py import h5a, h5d, h5s, h5t

from sciduck_nb import Error

NUMBERS = {
    "i1": ("TINYINT", "INT8"), "i2": ("SMALLINT", "INT16"), "i4": ("INTEGER", "INT32"), "i8": ("BIGINT", "INT64"),
    "u1": ("UTINYINT", "UINT8"), "u2": ("USMALLINT", "UINT16"), "u4": ("UINTEGER", "UINT32"),
    "u8": ("UBIGINT", "UINT64"), "f2": ("FLOAT", "FLOAT"), "f4": ("FLOAT", "FLOAT"), "f8": ("DOUBLE", "DOUBLE"),
}  # fmt: skip


def lists(value):
    if isinstance(value, dict):
        return {key: lists(item) for key, item in value.items()}
    return [lists(item) for item in value] if isinstance(value, list | tuple) else value


def store(file, name, type, values):
    """Writes bytes as a type that h5py's high level would not choose, both as a dataset and as an attribute."""
    space = h5s.create_simple((len(values),))
    h5d.create(file.id, name.encode(), type, space).write(h5s.ALL, h5s.ALL, values, type)
    h5a.create(file.id, name.encode(), type, space).write(values, type)


@pytest.fixture
def check(rows, described):
    def check(name, type, expected):
        assert described(f"FROM h5_read('a.h5', '{name}')") == {name: type}
        assert [lists(value) for (value,) in rows(f"FROM h5_read('a.h5', '{name}')")] == expected
        assert lists(rows(f"SELECT h5_read('a.h5', '{name}')")[0][0]) == expected
        with h5py.File("a.h5") as file:
            has_attribute = name in file.attrs
        if has_attribute:
            assert lists(rows(f"""SELECT "{name}" FROM h5_attributes('a.h5', '/')""")[0][0]) == expected

    return check


@pytest.mark.parametrize("order", "<>")
def test_numbers(rows, described, write, order):
    limits = {code: np.finfo(code) if code[0] == "f" else np.iinfo(code) for code in NUMBERS}
    values = {code: np.array([limit.min, 1, limit.max], order + code) for code, limit in limits.items()}
    write(**values)
    query = f"FROM h5_read('a.h5', {', '.join(map(repr, NUMBERS))})"
    assert described(query) == {code: names[0] for code, names in NUMBERS.items()}
    assert rows(query) == list(zip(*(column.tolist() for column in values.values()), strict=True))
    listed = "SELECT path[2:], dtype, h5_read(filename, path) v, variant_typeof(v[1]) FROM h5_ls('a.h5')"
    assert sorted(rows(listed)) == sorted((c, v.dtype.name, v.tolist(), NUMBERS[c][1]) for c, v in values.items())


def test_values_are_raw(rows, write):
    write(x=[1.0, np.nan, np.inf])
    assert rows("SELECT count(x), isnan(sum(x)), isnan(max(x)) FROM h5_read('a.h5', 'x')") == [(3, True, True)]
    assert rows("SELECT isnan(h5_read('a.h5', 'x')[2]::DOUBLE)") == [(True,)]


@pytest.mark.parametrize(
    ("shape", "type"),
    [
        ((2, 3), "FLOAT[3]"),
        ((2, 3, 4), "FLOAT[4][3]"),
        ((2, 1, 3, 2, 1, 2), "FLOAT[2][1][2][3][1]"),
        ((2, 16383), "FLOAT[16383]"),
        ((2, 16384), "FLOAT[]"),
        ((2, 128, 128), "FLOAT[][]"),
        ((2, 0), "FLOAT[]"),
        ((2, 2, 0), "FLOAT[][]"),
        ((0, 3), "FLOAT[3]"),
    ],
)
def test_inner_axes(check, write, shape, type):
    values = (np.arange(np.prod(shape)) % 1000).astype(">f2").reshape(shape)
    write(x=values)
    check("x", type, values.tolist())


def test_scalars_repeat_and_null_dataspaces_are_null(rows, described, write):
    write(x=[1, 2], s=np.uint8(7), t="é", n=h5py.Empty("f4"))
    assert rows("FROM h5_read('a.h5', 's', 'x', 't', 'n')") == [(7, 1, "é", None), (7, 2, "é", None)]
    assert rows("FROM h5_read('a.h5', h5_index(), 's', 'n')") == [(0, 7, None)]
    assert rows("SELECT sum(s) FROM h5_read('a.h5', 's', 'x')") == [(14,)]
    assert described("FROM h5_read('a.h5', 'n')") == {"n": "FLOAT"}
    assert rows("SELECT h5_read('a.h5', 'n'), variant_typeof(h5_read('a.h5', 's'))") == [(None, "UINT8")]


def test_padding(check):
    stored = np.array([b"ab\0c\0", b"a b  ", b"abcde", b"\0\0\0\0\0", b"     "], "S5")
    paddings = {"term": h5t.STR_NULLTERM, "null": h5t.STR_NULLPAD, "space": h5t.STR_SPACEPAD}
    with h5py.File("a.h5", "w") as file:
        for name, padding in paddings.items():
            type = h5t.py_create("S5")
            type.set_strpad(padding)
            store(file, name, type, stored)
    check("term", "VARCHAR", ["ab", "a b  ", "abcde", "", "     "])
    check("null", "VARCHAR", ["ab\0c", "a b  ", "abcde", "", "     "])
    check("space", "VARCHAR", ["ab\0c\0", "a b", "abcde", "", ""])


def test_text(check):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("unwritten", (2,), h5py.string_dtype())[0] = "é"
        file["declared_ascii"] = np.array(["é".encode()])
        file["grid"] = file.attrs["words"] = [["a", "b"], ["c", "dé"]]
    check("unwritten", "VARCHAR", ["é", ""])
    check("declared_ascii", "VARCHAR", ["é"])
    check("grid", "VARCHAR[2]", [["a", "b"], ["c", "dé"]])


def test_invalid_text_fails_only_when_read(rows, write):
    write(bad=np.array([b"ok", b"\xff"], "S3"))
    assert rows("SELECT count(*) FROM h5_read('a.h5', 'bad')") == [(2,)]
    assert rows("SELECT EXISTS (SELECT * FROM h5_read('a.h5', 'bad'))") == [(True,)]
    assert rows("SELECT h5_read('a.h5', 'bad')") == [(["ok", b"\xff\0\0"],)]
    with pytest.raises(Error, match="bad in .*a.h5 holds an invalid string"):
        rows("FROM h5_read('a.h5', 'bad')")


def test_compounds_are_right_at_every_depth(check):
    colour = h5py.enum_dtype({"red": 5, "it's {}": -2}, ">i2")
    inner = [("z", ">u2"), ("grid", ">f4", (2, 1))]
    text, ragged = h5py.string_dtype(), h5py.vlen_dtype(">i4")
    dtype = np.dtype([("b", ">i8"), ("a", inner), ("c", colour), ("t", text), ("v", ragged), ("ok", "?"), ("s", "S2")])
    values = np.array([(1, (2, [[3], [4]]), -2, "é", np.array([5, 6], ">i4"), True, b"x")], dtype)
    with h5py.File("a.h5", "w") as file:
        file["x"] = file.attrs["x"] = values
        file["plain"] = np.array([(1, (2, [[3], [4]]))], np.dtype([("b", ">i1"), ("a", inner)], align=True))
    nested = {"b": 1, "a": {"z": 2, "grid": [[3], [4]]}}
    check(
        "x",
        "STRUCT(b BIGINT, a STRUCT(z USMALLINT, grid FLOAT[1][2]), c ENUM('it''s {}', 'red'), t VARCHAR, "
        "v INTEGER[], ok BOOLEAN, s VARCHAR)",
        [{**nested, "c": "it's {}", "t": "é", "v": [5, 6], "ok": True, "s": "x"}],
    )
    check("plain", "STRUCT(b TINYINT, a STRUCT(z USMALLINT, grid FLOAT[1][2]))", [nested])


def test_only_the_fields_used_are_converted(rows, write):
    write(x=np.array([(1, b"\xff")], [("n", "i4"), ("bad", "S1")]))
    assert rows("SELECT x.n FROM h5_read('a.h5', 'x')") == [(1,)]
    with pytest.raises(Error, match="invalid string"):
        rows("SELECT x.* FROM h5_read('a.h5', 'x')")


def test_complex_enums_and_opaque(check):
    with h5py.File("a.h5", "w") as file:
        file["c"] = file.attrs["c"] = np.array([1 + 2j], ">c8")
        store(file, "native", h5t.COMPLEX_IEEE_F64BE, np.array([1 + 2j], ">c16"))
        file["flag"] = file.attrs["flag"] = [True, False]
        file["e"] = np.array([7, 1, 3, 9], h5py.enum_dtype({"b": 1, "a": 7}, "u1"))
        file["blob"] = np.array([b"a\0", b"\xff\x01"], "V2")
        times = {"when": np.array(["2020-01-02", "NaT"], "M8[D]"), "long": np.array([90], "m8[s]")}
        for name, values in times.items():
            file[name] = values.astype(h5py.opaque_dtype(values.dtype))
    check("c", "STRUCT(r FLOAT, i FLOAT)", [{"r": 1, "i": 2}])
    check("native", "STRUCT(r DOUBLE, i DOUBLE)", [{"r": 1, "i": 2}])
    check("flag", "BOOLEAN", [True, False])
    check("e", "ENUM('b', 'a')", ["a", "b", None, None])
    check("blob", "BLOB", [b"a\0", b"\xff\x01"])
    check("when", "TIMESTAMP", [datetime(2020, 1, 2), None])
    check("long", "INTERVAL", [timedelta(seconds=90)])


def test_types_that_numpy_lacks(check):
    narrow = h5t.STD_I32BE.copy()
    narrow.set_size(3)
    with h5py.File("a.h5", "w") as file:
        store(file, "odd", narrow, np.array([b"\xff\xff\xfe", b"\x01\x00\x00"], "V3"))
        store(file, "bits", h5t.STD_B16BE, np.array([258], ">u2"))
        store(file, "byte", h5t.STD_B8LE, np.array([2], "u1"))
        store(file, "stamp", h5t.UNIX_D32BE, np.array([86400], ">i4"))
        store(file, "cells", h5t.array_create(h5t.STD_I16BE, (2, 3)), np.arange(6, dtype=">i2").reshape(1, 2, 3))
        file["wide"] = np.array([1.5], np.longdouble)
    check("odd", "INTEGER", [-2, 65536])
    check("bits", "USMALLINT", [258])
    check("byte", "UTINYINT", [2])
    check("stamp", "TIMESTAMP", [datetime(1970, 1, 2)])
    check("cells", "SMALLINT[3][2]", [[[0, 1, 2], [3, 4, 5]]])
    check("wide", "DOUBLE", [1.5])


def test_pytables_booleans_and_times(check):
    with h5py.File("a.h5", "w") as file:
        file.attrs["PYTABLES_FORMAT_VERSION"] = "2.1"
        store(file, "flag", h5t.STD_B8LE, np.array([1, 0], "u1"))
        store(file, "stamp", h5t.UNIX_D64LE, np.array([(86400 << 32) + 500_000], "<i8"))
    check("flag", "BOOLEAN", [True, False])
    check("stamp", "TIMESTAMP", [datetime(1970, 1, 2, 0, 0, 0, 500_000)])


@pytest.mark.parametrize(("code", "type"), [(">f8", "DOUBLE[]"), ("<u2", "USMALLINT[]"), (">u2", "USMALLINT[]")])
def test_sequences(check, code, type):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", (3,), h5py.vlen_dtype(code), compression="gzip")
        dataset[0], dataset[2] = np.array([1, 2], code), np.array([3], code)
    check("x", type, [[1, 2], [], [3]])


def test_references(check):
    with h5py.File("a.h5", "w") as file:
        image, gone = file.create_dataset("g/image", (5, 6), "i1"), file.create_group("gone")
        file["r"] = file.attrs["r"] = np.array([image.ref, file.ref, h5py.Reference(), gone.ref], h5py.ref_dtype)
        file.create_dataset("box", (2,), h5py.regionref_dtype)[0] = image.regionref[1:3, 2:6]
        del file["gone"], gone
    check("r", "VARCHAR", ["/g/image", "/", None, None])
    box = {"path": "/g/image", "start": [1, 2], "stop": [3, 6]}
    check("box", 'STRUCT(path VARCHAR, "start" UBIGINT[], stop UBIGINT[])', [box, None])
