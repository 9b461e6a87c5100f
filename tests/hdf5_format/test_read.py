"""h5_read: names, rows, runs, many files, and how little it reads."""

import os

import h5py
import numpy as np
import pytest

import sciduck_nb
from sciduck_nb import Error
from sciduck_nb.formats.hdf5.datasets import Dataset
from tests.conftest import OFFLINE


def test_names(described, write):
    write(**{"g/é x": [1], "select": [2]})
    query = "FROM h5_read('a.h5', '/g/é x', 'select/', h5_alias('o', h5_alias('i', 'select')), h5_index())"
    assert list(described(query)) == ["é x", "data", "o", "index"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("'a.h5', 'x', h5_alias('X', 'x')", "duplicate column name"),
        ("'a.h5', h5_index()", "at least one plain dataset"),
        ("'a.h5', ['x']", "is a dataset path"),
        ("'a.h5', NULL", "not NULL"),
        ("NULL, 'x'", "no NULL"),
        ("[], 'x'", "not empty"),
        ("['a.h5', 'z*.h5'], 'x'", r"No files match the pattern z\*"),
        ("'a.h5', 'g'", "g in .*a.h5 is not a dataset"),
        ("'a.h5', 'xx'", "xx in .*a.h5.* Did you mean x"),
        ("'b.h5', 'x'", "b.h5 to read x: there is no such file"),
        ("['a.h5', 'b.h5'], 'x'", "b.h5 to read x: there is no such file"),
        ("'a.h5', 'x', filename := NULL", "filename must be"),
        ("'a.h5', 'x', filename := 'X'", "duplicate column name"),
        ("'a.h5', 'x', swmrr := true", "Did you mean swmr"),
        ("'a.h5', 's', h5_rse('x', 'g/y')", "not scalar"),
        ("'a.h5', 'x', h5_rse('g/y', 'g/y')", "must be integers"),
    ],
)
def test_bad_calls(rows, write, call, message):
    write(x=[1], s=1, **{"g/y": [1.5]})
    with pytest.raises(Error, match=message):
        rows(f"FROM h5_read({call})")
    assert rows("FROM h5_read('a.h5', 'x')") == [(1,)]


def test_longer_datasets_are_cut_with_a_warning(rows, write):
    write(x=[1, 2, 3], y=[4, 5])
    with pytest.warns(UserWarning, match="a.h5.* /x has 3, /y has 2"):
        assert rows("SELECT x FROM h5_read('a.h5', '/x', '/y')") == [(1,), (2,)]


def test_markers_are_values(rows, write):
    write(x=[5, 6])
    assert rows("SELECT h5_index(), h5_ree('e', 'v'), h5_alias('n', h5_attr('a', 1)), h5_attr()") == [
        (
            {"tag": "__index__"},
            {"encoding": "ree", "run_ends": "e", "values": "v"},
            {
                "tag": "__alias__",
                "column_name": "n",
                "definition": {"tag": "__attr__", "attribute_name": "a", "default_value": 1},
            },
            {"tag": "__attr_all__", "attribute_name": None, "default_value": None},
        )
    ]
    rows("""
        INSTALL h5db FROM community; LOAD h5db;
        SET VARIABLE marker = h5_alias('i', h5_index());
        CREATE MACRO named(p) AS h5_alias('v', '/' || p);
        CREATE MACRO load(f, p) AS TABLE FROM h5_read(f, getvariable('marker'), named(p));
        PREPARE again AS SELECT sum(x) FROM h5_read($1, 'x')
    """)
    assert rows("SELECT i, v FROM load('a.h5', 'x')") == [(0, 5), (1, 6)]
    assert rows("EXECUTE again('a.h5')") == [(11,)]
    write(x=[1.5])
    assert rows("EXECUTE again('a.h5')") == [(1.5,)]


def test_a_stored_view_works_in_a_later_session(write):
    write(x=[5, 6])
    with sciduck_nb.connect("kept.db", **OFFLINE) as first:
        first.sql("CREATE VIEW v AS FROM h5_read('a.h5', h5_index(), 'x')")
    with sciduck_nb.connect("kept.db", **OFFLINE) as later:
        assert later.sql("FROM v").fetchall() == [(0, 5), (1, 6)]


@pytest.mark.parametrize(
    ("marker", "boundaries", "expected"),
    [
        ("h5_rse", [1, 4, 99], [None, 10, 10, 10, 20, 20]),
        ("h5_ree", [1, 4, 99], [10, 10, 20, 20, 20, 30]),
        ("h5_rse", [0, 0, 2], [20, 20, 30, 30, 30, 30]),
        ("h5_ree", [1, 1, 3], [10, 10, 30, 30, None, None]),
        ("h5_rse", [-5, -1, 3], [20, 20, 20, 30, 30, 30]),
        ("h5_ree", [-5, -1, 3], [10, 30, 30, 30, None, None]),
        ("h5_ree", np.array([0, 2**64 - 2, 2**64 - 1], ">u8"), [10, 20, 20, 20, 20, 20]),
        ("h5_rse", np.array([], "i1"), [None] * 6),
    ],
)
def test_runs(rows, write, marker, boundaries, expected):
    write(x=np.arange(6), b=boundaries, v=np.array([10, 20, 30])[: len(boundaries)])
    source = f"h5_read('a.h5', 'x', {marker}('b', 'v'))"
    assert rows(f"SELECT v FROM {source}") == [(value,) for value in expected]
    assert rows(f"SELECT count(*) FROM {source} WHERE v IS NULL") == [(expected.count(None),)]


@pytest.mark.parametrize(
    ("boundaries", "message"), [([2, 1], "non-decreasing"), ([0], "same length"), ([[0], [1]], "1-D")]
)
def test_bad_runs_fail_only_when_used(rows, write, boundaries, message):
    write(x=[1, 2], b=boundaries, v=["a", "b"])
    source = "h5_read('a.h5', 'x', h5_rse('b', 'v'))"
    assert rows(f"SELECT sum(x) FROM {source}") == [(3,)]
    with pytest.raises(Error, match=message):
        rows(f"SELECT x FROM {source} WHERE v = 'a'")


@pytest.fixture
def events():
    """Two files of events, in pulses of which many are empty. Gives the expected rows."""
    random, expected = np.random.default_rng(0), []
    for name, count in [("e1.h5", 10_000), ("e2.h5", 7_000)]:
        starts = np.sort(random.integers(0, count // 50, 300)) * 50 + 3
        x, y = random.integers(0, 99, count), random.integers(0, 99, (count, 2))
        with h5py.File(name, "w") as file:
            file.create_dataset("x", data=x, chunks=(1000,), compression="gzip")
            file.create_dataset("y", data=y, chunks=(700, 1), compression="lzf")
            file["starts"], file["pulse"] = starts, np.arange(300)
        pulse = starts.searchsorted(np.arange(count), "right") - 1
        expected += [
            {"f": name, "index": n, "x": int(x[n]), "y": y[n].tolist(), "pulse": None if p < 0 else int(p)}
            for n, p in enumerate(pulse)
        ]
    return expected


EVENTS = "h5_read(['e1.h5', 'e2.h5'], h5_index(), 'x', 'y', h5_rse('starts', 'pulse'), filename := 'f')"


@pytest.mark.parametrize("batch", ["3KB", "1MB"])
def test_filters_never_change_rows(con, events, batch):
    import pyarrow as pa

    con.register("truth", pa.Table.from_pylist(events))
    con.sql(f"SET h5db_batch_size = '{batch}'")
    conditions = [
        "true", "index = 6999", "index < 0", "index BETWEEN 990 AND 2010.5", "index IN (1, 8000, 99999)",
        "index % 2500 = 1", "pulse = 100", "pulse > 290 AND index < 9900", "pulse % 50 = 0 OR pulse IS NULL",
        "pulse::VARCHAR LIKE '7%' AND f = 'e2.h5'", "index::INTEGER >= 9000 AND x > 50", "pulse < 3 OR index = 5000",
        "index IN (SELECT 3.5 UNION SELECT 4)",
    ]  # fmt: skip
    for condition in conditions:
        query = "SELECT f, index, x, y[2], pulse FROM {} WHERE " + condition
        assert con.sql(query.format(EVENTS)).fetchall() == con.sql(query.format("truth")).fetchall(), condition


@pytest.mark.parametrize(
    ("condition", "chunks"),
    [
        ("true", 17),
        ("index BETWEEN 1500 AND 2500", 4),
        ("index::DOUBLE > 8999", 1),
        ("index IN (5, 9500)", 3),
        ("pulse <= 2", 2),
        ("f LIKE '%2%'", 7),
    ],
)
def test_filters_narrow_what_is_read(con, events, condition, chunks):
    result = con.sql(f"SELECT sum(x) FROM {EVENTS} WHERE {condition}")
    result.fetchall()
    assert result.stats.chunks_read == result.stats.chunks_planned == chunks


def test_a_failing_cast_still_raises(rows, events):
    with pytest.raises(Error, match="out of range"):
        rows(f"SELECT count(*) FROM {EVENTS} WHERE index::TINYINT::VARCHAR < '5'")


def test_each_chunk_is_decompressed_once(con, events, monkeypatch):
    from sciduck_nb.formats.hdf5 import filters

    calls, decode = [], filters.decode
    monkeypatch.setattr(filters, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    con.sql("SET h5db_batch_size = '3KB'")
    assert len(con.sql(f"FROM {EVENTS}").to_arrow()) == len(events)
    assert len(calls) == 17 + 2 * 25


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2000, 1024, 1024), {"chunks": (1, 1024, 1024), "compression": "gzip"}),
        ((2000, 1024, 1024), {}),
        ((4_000_000, 512), {"chunks": (1_000_000, 1), "compression": "gzip"}),
        ((4_000_000, 512), {"chunks": (1_000_000, 512)}),
        ((2_000_000_000,), {"chunks": (100_000,), "compression": "gzip"}),
    ],
)
def test_the_first_row_of_16_gb_costs_one_batch(con, shape, options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", shape, "f8", fillvalue=3, **options)
    result = con.sql(f"SELECT x{'[1]' * (len(shape) - 1)} FROM h5_read('a.h5', 'x') LIMIT 1")
    assert result.fetchall() == [(3,)]
    assert result.stats.bytes_read <= 32 << 20


def test_sums_of_one_file_fold(con, write):
    write(x=np.arange(200_000, dtype=">f4"))
    result = con.sql("SELECT sum(x), any_value(filename) FROM h5_read('a.h5', 'x', h5_index()) WHERE index >= 10")
    assert result.fetchall() == [(sum(range(10, 200_000)), "a.h5")]
    assert "folded to" in str(con.sql("SELECT sum(x) FROM h5_read('a.h5', 'x')").explain())


def test_files_come_in_order_with_their_names(rows, described, write):
    os.makedirs("d/e")
    os.mkdir("folder.h5")
    for number, name in enumerate(["1.h5", "10.h5", "2.h5", "d/e/a[1].h5"]):
        write(name, x=[number])
    assert rows("SELECT filename, x FROM h5_read('*.h5', 'x')") == [("./1.h5", 0), ("./10.h5", 1), ("./2.h5", 2)]
    assert rows("FROM h5_read(['2.h5', 'd/**/*.h5', 'd/e/a[1].h5', '2.h5'], 'x')") == [(2,), (3,), (3,), (2,)]
    for files in ("'1.h5'", "'*.h5'"):
        assert list(described(f"FROM h5_read({files}, 'x') WHERE filename <> ''")) == ["x"]
        assert list(described(f"FROM h5_read({files}, 'x', filename = true)")) == ["x", "filename"]
        assert rows(f"SELECT min(filename) FROM h5_read({files}, h5_alias('filename', 'x'))") == [(0,)]
        with pytest.raises(Error, match="filename"):
            rows(f"SELECT filename FROM h5_read({files}, 'x', filename := 'src')")
    assert rows("SELECT h5_first_file(['missing.h5', '*.h5']), h5_first_file('*.h5'), h5_first_file(NULL)") == [
        ("missing.h5", "./1.h5", None)
    ]
    assert rows("FROM h5_read(h5_first_file('1*.h5'), 'x')") == [(0,)]
    with pytest.raises(Error, match="constant"):
        rows("SELECT h5_first_file(name) FROM (VALUES ('1.h5')) t(name)")


def test_globs_see_dot_files_and_stay_out_of_linked_folders(rows, write):
    os.makedirs("d/.hidden")
    os.mkdir("other")
    for name in ["d/.a.h5", "d/.hidden/b.h5", "other/c.h5"]:
        write(name, x=[1])
    os.symlink("../other", "d/link")
    os.symlink("nowhere", "d/broken.h5")
    assert rows("SELECT filename FROM h5_read('d/**/*.h5', 'x')") == [("d/.a.h5",), ("d/.hidden/b.h5",)]
    assert rows("SELECT filename FROM h5_read('d/*/*.h5', 'x')") == [("d/.hidden/b.h5",), ("d/link/c.h5",)]


def test_files_that_are_alike_are_described_without_h5py(rows, monkeypatch):
    random, expected = np.random.default_rng(0), []
    unusual = {3: {"libver": "latest"}, 5: {"userblock_size": 512}}
    for number in range(12):
        x, y = random.integers(0, 99, (2, 20 + 7 * number, 2))
        with h5py.File(f"{number:02}.h5", "w", **unusual.get(number, {})) as file:
            for other in range(60 * number):
                file.create_group(f"g/{random.choice(list('awz'))}{other}")
            file["g/x"] = x.astype(">i4" if number == 7 else "<i4")
            dataset = file.create_dataset("y", y.shape, "u1", chunks=(8, 1), shuffle=number == 9, compression="gzip")
            dataset[8:], y[:8] = y[8:], 0
            dataset.attrs.update({f"a{n}": np.zeros(40) for n in range(number)})
        expected += zip(map(tuple, x.tolist()), map(tuple, y.tolist()), strict=True)
    opened, describe = set(), Dataset.describe
    monkeypatch.setattr(Dataset, "describe", lambda h, found: opened.add(str(found.file)[-5:-3]) or describe(h, found))
    assert rows("FROM h5_read('*.h5', '/g/x', 'y')") == expected
    assert opened == {"00", "03", "05", "07", "09"}
    os.truncate("11.h5", os.path.getsize("11.h5") - 1)
    with pytest.raises(Error, match="11.h5.*truncated"):
        rows("SELECT count(*) FROM h5_read('*.h5', '/g/x', 'y')")


@pytest.mark.parametrize("options", [{"libver": "latest"}, {"libver": "v108"}, {"track_order": True}])
def test_small_groups_of_the_later_formats_need_no_h5py(rows, monkeypatch, options):
    """File 2 has too many links for its header, and file 3 a soft link."""
    for number in range(5):
        with h5py.File(f"{number}.h5", "w", **options) as file:
            file.update({f"é{other}": [-1] for other in range(20 if number == 2 else number)})
            file["other"], file["g/x"] = [3], [number]
            file["é"] = h5py.SoftLink("other") if number == 3 else file["g/x"]
    opened, describe = set(), Dataset.describe
    monkeypatch.setattr(Dataset, "describe", lambda h, found: opened.add(str(found.file)[-4]) or describe(h, found))
    assert rows("FROM h5_read('*.h5', 'g/x', 'é')") == [(number, number) for number in range(5)]
    assert opened == {"0", "2", "3"}


@pytest.mark.parametrize("other", [np.int32([1]), np.int64(1), np.int64([[1]])])
def test_files_must_agree(rows, write, other):
    write("a.h5", x=np.int64([1]))
    write("b.h5", x=other)
    with pytest.raises(Error, match="b.h5 is .* does not match BIGINT in .*a.h5"):
        rows("FROM h5_read('*.h5', 'x') LIMIT 1")


@pytest.mark.parametrize("call", ["h5_read({}, 'x')", "h5_tree({})", "h5_ls({})", "h5_attributes({}, '/')"])
def test_a_filter_on_the_name_skips_files(rows, call):
    with h5py.File("good.h5", "w") as file:
        file["x"], file.attrs["n"] = [1], 1
    source = call.format("['missing.h5', 'good.h5', 'gone.h5']")
    assert rows(f"FROM {source} WHERE filename LIKE 'goo%'") == rows("FROM " + call.format("'good.h5'"))
    assert rows(f"FROM {source} WHERE filename = 'other'") == []
    with pytest.raises(Error, match="missing.h5"):
        rows(f"FROM {source}")


def test_settings(rows, write):
    names = ["swmr_default", "batch_size", "scalar_read_memory_limit"]
    show = "SELECT " + ", ".join(f"current_setting('h5db_{name}')" for name in names)
    assert rows(show) == [(False, "1MB", "64MB")]
    rows("SET h5db_swmr_default TO true; SET h5db_batch_size = '2GB'; SET h5db_scalar_read_memory_limit = '1KB'")
    assert rows(show) == [(True, "1GB", "1KB")]
    write(x=np.arange(1000))
    with pytest.raises(Error, match="h5db_scalar_read_memory_limit"):
        rows("SELECT h5_read('a.h5', 'x')")
    rows("SET h5db_scalar_read_memory_limit = 'none'; RESET h5db_batch_size")
    assert rows("SELECT h5_read('a.h5', 'x')[1000]") == [(999,)]
    for bad in ["batch_size = '0MB'", "batch_size = 'many'", "scalar_read_memory_limit = '-1MB'", "other = 1"]:
        with pytest.raises(Error, match="h5db_"):
            rows(f"SET h5db_{bad}")
    assert rows(show) == [(True, "1MB", "none")]
    assert rows("SELECT h5db_version().hdf5_version") == [(h5py.version.hdf5_version,)]


@pytest.mark.parametrize("columns", ["'x'", "'x', 'scalar'"])
def test_casts_and_fractions_narrow_a_long_index(con, columns):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (50_000_000,), "i1", chunks=(1 << 20,))
        file["scalar"] = 1
    source = f"SELECT index, x FROM h5_read('a.h5', h5_index(), {columns}) WHERE "
    for condition, expected in {
        "index::DOUBLE > 49999998.5": [49_999_999],
        "index::INT::HUGEINT = 7": [7],
        "index::DECIMAL(12, 2) BETWEEN 1.5 AND 3": [2, 3],
        "index BETWEEN 5.5 AND 7.5": [6, 7],
        "index::UBIGINT IN (4, 6)": [4, 6],
    }.items():
        result = con.sql(source + condition)
        assert [index for index, _ in result.fetchall()] == expected
        assert result.stats.chunks_read == 1
    with pytest.raises(Error, match="out of range"):
        con.sql(source + "index::SMALLINT = 3").fetchall()
