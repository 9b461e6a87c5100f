"""Listings, links and attributes."""

import h5py
import numpy as np
import pytest

from sciduck_nb import Error


@pytest.fixture(params=["earliest", "latest"])
def linked(request):
    with h5py.File("b.h5", "w") as file:
        file["far/y"] = np.uint8([1, 2])
    with h5py.File("a.h5", "w", libver=request.param, userblock_size=512, track_order=request.param == "latest") as f:
        f["g/x"], f["named"], f["null"], f["scalar"] = np.zeros((2, 3), "f2"), np.dtype("i2"), h5py.Empty("?"), "s"
        f.create_dataset("typed", (1,), f["named"])
        f["alias"], f["g/up"] = f["g"], f["/"]
        f["soft"], f["g/near"] = h5py.SoftLink("/g/x"), h5py.SoftLink("x")
        f["dangling"], f["loop"] = h5py.SoftLink("/nowhere"), h5py.SoftLink("/loop")
        f["out"], f["lost"] = h5py.ExternalLink("b.h5", "/far"), h5py.ExternalLink("lost.h5", "/x")
        f["through"] = h5py.SoftLink("/out")


@pytest.mark.parametrize("swmr", ["false", "true"])
def test_tree(rows, linked, swmr):
    image, group = ("dataset", "float16", [2, 3]), ("group", None, None)
    expected = {
        **{f"/{top}/{name}": image for top in ("g", "alias") for name in ("x", "near")},
        **dict.fromkeys(["/", "/g", "/alias", "/g/up", "/alias/up", "/through"], group),
        **dict.fromkeys(["/dangling", "/loop"], ("link", None, None)),
        **dict.fromkeys(["/out", "/lost"], ("external", None, None)),
        "/soft": image,
        "/named": ("datatype", None, None),
        "/typed": ("dataset", "int16", [1]),
        "/null": ("dataset", "enum", None),
        "/scalar": ("dataset", "string", []),
        "/through/y": ("dataset", "uint8", [2]),
    }
    assert sorted(rows(f"FROM h5_tree('a.h5', swmr := {swmr})")) == sorted((k, *v) for k, v in expected.items())


def test_ls_and_naming_links(rows, one, linked):
    assert sorted(rows("SELECT path FROM h5_ls('a.h5', 'g')")) == [("g/near",), ("g/up",), ("g/x",)]
    assert rows("FROM h5_ls('a.h5', '')") == rows("FROM h5_ls('a.h5', '/')") == rows("FROM h5_ls('a.h5')")
    assert rows("FROM h5_read('a.h5', '/g/up/through/y')") == [(1,), (2,)]
    member = {"y": {"path": "/out/y", "type": "dataset", "dtype": "uint8", "shape": [2]}}
    assert one("SELECT h5_ls('a.h5', '/out')") == one("SELECT h5_ls_swmr('a.h5', '/out')") == member
    assert rows("SELECT h5_ls(NULL, '/'), h5_read('a.h5', NULL), h5_attributes(NULL, '/')") == [(None, None, None)]
    for path, reason in {"dangling": "nowhere", "loop": "loop", "lost": "lost.h5", "soft": "not a group"}.items():
        for query in (f"FROM h5_ls('a.h5', '{path}')", f"SELECT h5_ls('a.h5', '{path}')"):
            with pytest.raises(Error, match=f"{path} in .*a.h5.*{reason}"):
                rows(query)


def test_links_that_multiply_paths_are_refused(rows, monkeypatch):
    monkeypatch.setattr("sciduck_nb.formats.hdf5.walk.MOST_REPEATED_PATHS", 10_000)
    with h5py.File("a.h5", "w") as file:
        group = file
        for _ in range(50):
            group["b"] = group = group.create_group("a")
    with pytest.raises(Error, match="links repeat"):
        rows("SELECT count(*) FROM h5_tree('a.h5')")


@pytest.fixture
def annotated():
    with h5py.File("a.h5", "w", track_order=True) as file:
        file.attrs.update(a=np.uint16(7), B=2.6, grid=np.arange(6, dtype=">u1").reshape(2, 3), text="é")
        file.attrs.update(empty=np.zeros(0), null=h5py.Empty("i4"))
        file.create_group("bare")
        file.create_group("odd").attrs["text"] = np.array([b"ok", b"\xff"], "S3")
        file["dangling"] = h5py.SoftLink("/nowhere")


def test_attributes_as_columns(rows, described, annotated):
    query = "FROM h5_attributes('a.h5', '')"
    assert list(described(query).items()) == [
        *[("B", "DOUBLE"), ("a", "USMALLINT"), ("empty", "DOUBLE[]")],
        *[("grid", "UTINYINT[][]"), ("null", "INTEGER"), ("text", "VARCHAR")],
    ]
    assert rows(query) == [(2.6, 7, [], [[0, 1, 2], [3, 4, 5]], None, "é")]
    for path, message in {"bare": "no attributes", "odd": "invalid string"}.items():
        with pytest.raises(Error, match=f"{path} in .*a.h5.*{message}"):
            rows(f"SELECT count(*) FROM h5_attributes('a.h5', '{path}')")
    with h5py.File("b.h5", "w") as file:
        file.attrs["a"] = 1
    with pytest.raises(Error, match="b.h5 do not match"):
        rows("FROM h5_attributes('*.h5', '/')")


def test_attributes_as_maps(rows, one, annotated):
    everything = {"B": 2.6, "a": 7, "empty": [], "grid": [[0, 1, 2], [3, 4, 5]], "null": None, "text": "é"}
    assert list(one("SELECT h5_attributes('a.h5', '/')").items()) == list(everything.items())
    assert dict(rows("SELECT path, h5_attr FROM h5_tree('a.h5', h5_attr())")) == {
        "/": everything, "/bare": {}, "/odd": {"text": ["ok", b"\xff\0\0"]}, "/dangling": None,
    }  # fmt: skip
    types = "SELECT typeof(m), variant_typeof(m['a']), variant_typeof(m['grid'][1][1])"
    assert rows(f"{types} FROM (SELECT h5_attributes('a.h5', '/') m)") == [("MAP(VARCHAR, VARIANT)", "UINT16", "UINT8")]


@pytest.mark.parametrize(
    ("marker", "type", "present", "absent"),
    [
        ("'a'", "VARIANT", 7, None),
        ("'B', -1", "INTEGER", 3, -1),
        ("'a', NULL::VARCHAR", "VARCHAR", "7", None),
        ("'a', '{}'", "VARCHAR", "7", "{}"),
        ("'a', 'none'::VARIANT", "VARIANT", 7, "none"),
        ("'null', 5", "INTEGER", None, 5),
        ("'grid', NULL::INTEGER[3][2]", "INTEGER[3][2]", ((0, 1, 2), (3, 4, 5)), None),
        ("'grid', [[1.5::DOUBLE]]", "DOUBLE[][]", [[0, 1, 2], [3, 4, 5]], [[1.5]]),
    ],
)
def test_projected_attributes(rows, described, annotated, marker, type, present, absent):
    query = f"SELECT path, v FROM h5_tree('a.h5', h5_alias('v', h5_attr({marker})))"
    assert described(query)["v"] == type
    assert dict(rows(query)) == {"/": present, "/bare": absent, "/odd": absent, "/dangling": absent}


def test_projected_attributes_fail_only_when_used(rows, one, annotated):
    for marker, place in {"'grid', NULL::INTEGER[2][3]": "grid of / in", "'text', ['']": "text of /"}.items():
        source = f"h5_tree('a.h5', h5_attr({marker}))"
        assert one(f"SELECT count(path) FROM {source}") == 4
        with pytest.raises(Error, match=f"{place}.*a.h5"):
            rows(f"FROM {source}")
    assert one("SELECT text FROM h5_ls('a.h5', h5_attr('text', NULL::BLOB[])) WHERE path = '/odd'") == [
        b"ok",
        b"\xff\0\0",
    ]


def test_scalar_ls_with_attributes(one, annotated):
    members = one("SELECT h5_ls(f, '/', h5_attr('text'), h5_alias('n', h5_attr('x', 1))) FROM (VALUES ('a.h5')) t(f)")
    assert {name: (member["text"], member["n"]) for name, member in members.items()} == {
        "bare": (None, 1), "odd": (["ok", b"\xff\0\0"], 1), "dangling": (None, 1),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM h5_tree('a.h5', h5_attr('a', NULL))", "needs a type"),
        ("FROM h5_tree('a.h5', h5_attr('a', random()))", "constant"),
        ("FROM h5_tree('a.h5', h5_attr(NULL))", "NULL"),
        ("FROM h5_tree('a.h5', 'a')", "takes h5_attr"),
        ("FROM h5_tree('a.h5', h5_attr('PATH'))", "duplicate"),
        ("FROM h5_ls('a.h5', NULL)", "NULL"),
        ("SELECT h5_ls('a.h5', '/', h5_attr(n)) FROM (VALUES ('a')) t(n)", "constant"),
        ("SELECT h5_ls('a.h5')", "the call is"),
        ("SELECT h5_read('a.h5', 'x', swmr := true)", "named parameters"),
        ("SELECT h5_attributes('*.h5', '/')", "no such file"),
    ],
)
def test_bad_calls(rows, annotated, query, message):
    with pytest.raises(Error, match=message):
        rows(query)


def test_functions_survive_a_rollback(rows, annotated):
    rows("BEGIN; SELECT h5_attributes('a.h5', '/bare'); ROLLBACK")
    assert rows("SELECT h5_attributes('a.h5', '/bare')") == [({},)]


def test_names_that_are_not_utf8_stay_apart_and_can_be_read(rows, one):
    with h5py.File("a.h5", "w") as file:
        file[b"\xe8"], file[b"\xe9"], file[r"\xea"] = [1], [2], [3]
        file.attrs[b"\xb0m"], file.attrs[b"\xb5m"] = 4, 5
    found = rows("SELECT path, h5_read(filename, path) FROM h5_ls('a.h5')")
    assert dict(found) == {r"/\xe8": [1], r"/\xe9": [2], r"/\xea": [3]}
    assert len(one("SELECT h5_ls('a.h5', '/')")) == 3
    assert rows(r"""SELECT "\xe8", "\xe9", "\xea" FROM 'a.h5'""") == [(1, 2, 3)]
    assert rows("FROM h5_attributes('a.h5', '/')") == [(4, 5)]
    assert one(r"SELECT a FROM h5_tree('a.h5', h5_alias('a', h5_attr('\xb5m', 0))) WHERE path = '/'") == 5


def test_h5_ls_does_not_tidy_its_group(write, one):
    write(**{"g/x": [1]})
    assert [one(f"SELECT path FROM h5_ls('a.h5', '{group}')") for group in ("/", "g", "/g/")] == ["/g", "g/x", "/g//x"]


@pytest.mark.parametrize(
    "default",
    [
        "INTERVAL '14 months 3 days 5 microseconds'",
        "'infinity'::DATE",
        "'-infinity'::TIMESTAMP",
        "'2020-01-01 00:00:00.123456789'::TIMESTAMP_NS",
        "0.1::FLOAT",
        "'nan'::DOUBLE",
        r"'\x00{}\xFF'::BLOB",
        r"['NULL', NULL, ' a,''b\', '', '{}']",
        "{'a b': [INTERVAL 1 MONTH], 'c': MAP {'k=': 1.50}}",
        "[1, 2]::INTEGER[2]",
        "[1.5, 2]::DOUBLE[]::VARIANT",
    ],
)
def test_a_default_is_kept_exactly(rows, one, write, default):
    write(x=[1])
    rows(f"SET VARIABLE marker = h5_alias('v', h5_attr('absent', {default}))")
    expected = one(f"SELECT ({default})::VARCHAR")
    assert one("SELECT v::VARCHAR FROM h5_ls('a.h5', getvariable('marker'))") == expected
    assert one(f"SELECT h5_ls('a.h5', '/', h5_attr('v', {default}))['x'].v::VARCHAR") == expected


def test_a_default_that_would_change_is_refused(rows, write):
    write(x=[1])
    with pytest.raises(Error, match="plain type"):
        rows("FROM h5_ls('a.h5', h5_attr('v', (INTERVAL 1 MONTH)::VARIANT))")


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"track_order": True, "userblock_size": 512}])
def test_attributes_from_headers_are_those_of_h5py(rows, options):
    """Values that repeat, differ in the last byte, spill into further blocks, and are too many for a header."""
    expected = {}
    with h5py.File("a.h5", "w", **options) as file:
        for number in range(40):
            member = file.create_dataset(f"d{number}", data=0) if number % 2 else file.create_group(f"g{number}")
            choices = ["", "mm", "mK", "é" * 700, 7, 8, 0.5, ["a", f"b{number % 3}"], [1, number % 2]]
            values = {f"a{n}": choices[(number + n) % len(choices)] for n in range(number % 12)}
            member.attrs.update({**values, "gone": "x"})
            del member.attrs["gone"]
            expected[member.name] = values
    found = rows("SELECT path, h5_attr, a1 FROM h5_ls('a.h5', h5_attr(), h5_attr('a1'))")
    assert {path: (dict(every), a1) for path, every, a1 in found} == {p: (v, v.get("a1")) for p, v in expected.items()}


def test_dimension_lists_are_paths(one):
    with h5py.File("a.h5", "w") as file:
        file["x"], file["t"] = np.zeros((2, 3)), [1, 2]
        file["t"].make_scale()
        file["x"].dims[0].attach_scale(file["t"])
    assert one("SELECT dimension_list FROM h5_attributes('a.h5', 'x')") == [["/t"], []]
