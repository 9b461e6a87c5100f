"""Which tables a store has, how they are picked, and how they are listed."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr

import sciduck_nb
from sciduck_nb import Error
from tests.conftest import OFFLINE
from tests.zarr_format.stores import OCEAN, Builder

GRID = np.arange(6.0).reshape(2, 3)


@pytest.fixture
def nested(any_store):
    add = any_store.add
    add("x", [10, 20], "x")
    add("a", GRID, "x y", {"coordinates": "height lon"}, chunks=(1, 3))
    add("Z", -GRID, "x y", chunks=(2, 1))
    add("turned", GRID.T, "y x")
    add("x_bnds", [[5, 15], [15, 25]], "x nv")
    add("height", 2.0, [])
    add("lon", GRID.T * 10, "y x")
    add("bare", GRID)
    add("g/h/foo", [1, 2], "x")
    add("off/foo", [1, 2, 3], "x")
    return any_store


def test_listings(nested):
    assert nested.rows("FROM read_zarr_tables($s)") == [
        ("/", "main", "x_y", ["x", "y"], [2, 3], [2, 3], ["Z", "a"], ["x"]),
        ("/", "main", "y_x", ["y", "x"], [3, 2], [3, 2], ["turned"], ["x"]),
        ("/g/h", "g/h", "x", ["x"], [2], [2], ["g/h/foo"], ["x"]),
        ("/off", "off", None, ["x"], [3], [3], ["off/foo"], ["x"]),
    ]
    assert nested.rows("FROM read_zarr_groups($s, array_path := 'bare')") == [
        ("/", "main", None, ["dim_0", "dim_1"], [2, 3], [2, 3], ["bare"], [])
    ]
    assert nested.rows("FROM read_zarr_tables($s, group_path := 'g')") == []
    assert nested.rows("SELECT name, role FROM read_zarr_metadata($s, group_path := '/')") == [
        ("Z", "data"), ("a", "data"), ("bare", "data"), ("height", "scalar"), ("lon", "aux_coord"),
        ("turned", "data"), ("x", "coord"), ("x_bnds", "bounds"),
    ]  # fmt: skip
    result = nested.sql("FROM read_zarr_metadata($s, array_path := '/a')")
    ((*described, attrs, _, array_dims),) = result.fetchall()
    assert described == ["a", ["x", "y"], "float64 / <f8", [2, 3], [1, 3]]
    assert (json.loads(attrs)["coordinates"], array_dims, result.types[3]) == ("height lon", ["x", "y"], "UBIGINT[]")


def test_selectors(nested):
    for arguments in ("table_name := 'X_Y'", "\"table\" = 'x_y', \"group\" := ' / '", "dims := ['x', 'y']"):
        result = nested.sql(f"FROM read_zarr($s, {arguments}) ORDER BY ALL DESC LIMIT 1")
        assert (result.columns, result.fetchall()) == (["x", "y", "Z", "a"], [(20, 2, -5, 5)])
    assert nested.rows("FROM read_zarr($s, group_path := '/g/h/') ORDER BY x") == [(10, 1), (20, 2)]
    assert nested.rows("FROM read_zarr($s, table_name := 'scalar')") == [(2,)]
    for arguments, columns in {
        "array_path := 'g/h/foo'": ["x", "value"],
        "\"array\" := 'x'": ["x", "x_1"],
        "array_path := 'bare'": ["dim_0", "dim_1", "bare"],
        "array_path := 'a', dims := ['x', 'y']": ["x", "y", "a"],
        "array_path := 'height', dims := []": ["height"],
    }.items():
        assert nested.sql(f"FROM read_zarr($s, {arguments})").columns == columns
    assert nested.rows("SELECT max(x) FROM read_zarr($s, array_path := 'bare', dims := ['x', 'y'])") == [(1,)]
    assert nested.rows("SELECT max(x) FROM read_zarr($s, array_path := 'off/foo')") == [(2,)]


def test_auxiliary_coordinates_are_hidden_columns(nested):
    for arguments in ("table_name := 'x_y'", "array_path := 'a'"):
        assert nested.rows(f"SELECT a, height FROM read_zarr($s, {arguments}) WHERE lon = 40") == [(4, 2)]


def test_errors(nested):
    for arguments, message in {
        "": "multiple tables .*x_y.*y_x.*table_name :=",
        ", table_name := 'q'": "no table named 'q'.*x_y",
        ", dims := ['y']": r"dims \['y'\].*x_y",
        ", group_path := 'q'": "/q was not found.*/g/h",
        ", group_path := '../s.zarr'": "not found",
        ", group_path := 'g'": "no data variables.*'g/h'",
        ", group_path := 'off'": "not aligned.*length 3 in off/foo and 2 in",
        ", array_path := 'turn'": "not found.*turned",
        ", array_path := 'g'": "is a group",
        ", array_path := 'a', group_path := 'g'": "group_path or array_path",
        ", table_name := 'a', dims := ['x']": "table_name or dims",
        ", table_name := 'a', \"table\" := 'a'": 'table_name or "table"',
        ", array_path := 'a', dims := ['y', 'x']": "does not match",
        ", array_path := 'bare', dims := ['y']": "has 2 dimensions",
        ", array_path := 'bare', dims := ['y', 'Y']": "distinct",
        ", dims := 'x'": "list of names",
        ", decode_time := false": "Did you mean decode_times",
        ", array_path := 'a', bounds := [['q', '1', '2']]": "'q'.*unknown dimension",
        ", array_path := 'a', bounds := [['x', '1', '2'], ['x', '1', '2']]": "repeats",
        ", array_path := 'a', bounds := [['x', 'one', '2']]": "cannot parse 'one'",
        ", array_path := 'a', bounds := [['x', '1']]": "three items",
    }.items():
        with pytest.raises(Error, match=message):
            nested.sql(f"FROM read_zarr($s{arguments})")


def test_stores_without_tables(store):
    with pytest.raises(Error, match="no arrays"):
        store.sql("FROM read_zarr($s)")
    assert store.rows("FROM read_zarr_metadata($s)") == []
    store.add("bare", GRID)
    with pytest.raises(Error, match="array_path := 'bare'"):
        store.sql("FROM read_zarr($s)")
    assert store.con.sql("SELECT sum(value) FROM read_zarr(?)", [str(store.path / "bare")]).fetchall() == [(15,)]
    shutil.rmtree(store.path)
    with pytest.raises(Error, match="s.zarr: it does not exist"):
        store.sql("FROM $s")


def test_names_that_clash(store):
    store.add("g/X", GRID, "x y")
    store.add("g/b", GRID, "x y")
    store.add("g/B", GRID, "x y")
    store.add("case/p", [1], "t")
    store.add("case/q", [2], "T")
    store.add("square/m", np.eye(2), "n n")
    store.add("square/n", [5, 6], "n")
    store.add("partly/0", GRID, [None, "y"])
    assert store.sql("FROM read_zarr($s, group_path := 'g')").columns == ["x", "y", "B", "g/X", "g/b"]
    assert store.rows("SELECT table_name FROM read_zarr_tables($s, group_path := 'case')") == [(None,), (None,)]
    assert store.rows("SELECT q FROM read_zarr($s, group_path := 'case', dims := ['T'])") == [(2,)]
    assert store.rows("SELECT n, n_1 FROM read_zarr($s, group_path := 'square') WHERE m = 0 ORDER BY n") == [
        (5, 6), (6, 5),
    ]  # fmt: skip
    assert store.sql("FROM read_zarr($s, group_path := 'partly')").columns == ["dim_0", "y", "value"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"data_type": "float128x"}, "float128x"),
        ({"codecs": [{"name": "bytes"}, {"name": "squeeze"}]}, "squeeze"),
        ({"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2**40]}}}, "limit"),
        ({"fill_value": [1]}, "malformed"),
    ],
)
def test_an_unreadable_array_spares_the_rest(store, change, reason):
    for name, dim in (("bad", "x"), ("good", "x"), ("other", "y"), ("torn", "y")):
        store.add(name, [1, 2], dim)
    store.edit("bad", **change)
    (store.path / "torn/zarr.json").write_text('{"zarr_format": 3, "sha')
    name, dims, dtype, shape, _, attrs, role, _ = store.rows("FROM read_zarr_metadata($s)")[0]
    assert (name, dims, dtype, shape, role) == ("bad", [], "unsupported", [], "unsupported")
    assert reason in json.loads(attrs)["error"]
    assert store.rows("SELECT table_name FROM read_zarr_tables($s)") == [(None,), ("y",)]
    assert store.rows("SELECT sum(other) FROM read_zarr($s, dims := ['y'])") == [(3,)]
    assert store.rows("SELECT sum(good) FROM read_zarr($s, dims := ['x'])") == [(3,)]
    assert store.rows("SELECT sum(good) FROM $s") == [(3,)]
    for items in ("*", "count(*)", "good, bad"):
        with pytest.raises(Error, match=f"bad in .*{reason}"):
            store.sql(f"SELECT {items} FROM read_zarr($s, dims := ['x'])")
    with pytest.raises(Error, match="torn in .*not valid JSON"):
        store.column("torn")


@pytest.mark.parametrize("optimize", [True, False])
def test_bounds_are_the_equivalent_where(optimize):
    source = f"read_zarr('{OCEAN}', table_name := 'time_lat_lon'"
    with sciduck_nb.connect(optimize=optimize, **OFFLINE) as con:
        for bounds, where, chunks in [
            ("['time', '2020-03-01', '2020-04-01T00:00']", "time BETWEEN '2020-03-01' AND '2020-04-01'", 2),
            ("['lat', '0', NULL], ['time', NULL, '2020-01-31 12:00:00']", "lat >= 0 AND time < '2020-02-01'", 1),
            ("['lon', '90', '45']", "false", 0),
        ]:
            for items in ("*", "count(*), count(sst), max(lat)"):
                result = con.sql(f"SELECT {items} FROM {source}, bounds := [{bounds}]) ORDER BY ALL")
                assert (
                    result.fetchall() == con.sql(f"SELECT {items} FROM {source}) WHERE {where} ORDER BY ALL").fetchall()
                )
                assert result.stats.chunks_read == chunks
            counted = con.sql(f"SELECT count(*) FROM {source}, bounds := [{bounds}])").fetchall()
            assert counted == con.sql(f"SELECT count(*) FROM {source}) WHERE {where}").fetchall()


def test_bounds_on_any_kind_of_axis(store):
    for coordinate, attrs, low, high in [
        (np.int64([2**53, 2**53 + 1, 2**53 + 2]), {}, 2**53 + 1, f"{2**53 + 1}.5"),
        (np.float32([50.1, 40.1, 60.1]), {}, 40.1, 40.1),
        (np.array(["a", "b", "c"], "T"), {}, "aa", "bb"),
        (np.uint8([9, 1, 9]), {}, -5, 1),
        ([0, 59, 60], {"units": "days since 2000-01-01", "calendar": "360_day"}, "2000-02-30", "2000-02-31"),
    ]:
        store.add("x", coordinate, "x", attrs, overwrite=True)
        store.add("a", [0, 1, 2], "x", overwrite=True)
        assert store.rows(f"SELECT a FROM read_zarr($s, bounds := [['x', '{low}', '{high}']])") == [(1,)]


def test_views_mount_the_store(tmp_path, con):
    store = Builder(tmp_path / 'it\'s [a] "é" *.ZARR', con, 3)
    store.add("a", GRID, "x y")
    store.add("o'k/se\"lect/b", [1, 2], ["from"])
    rows = store.rows("FROM read_zarr_views($s, 'd\"b', view_names := MAP {'x_y': 'grid'})")
    assert [row[:2] for row in rows] == [
        (None, None),
        ("main", "grid"),
        ("o'k/se\"lect", None),
        ("o'k/se\"lect", "from"),
    ]
    assert rows[0][2] == 'ATTACH \':memory:\' AS "d""b";'
    for *_, statement in rows:
        con.sql(statement)
    assert con.sql('SELECT sum(b) FROM "d""b"."o\'k/se""lect"."from"').fetchall() == [(3,)]
    store.add("a", GRID * 2, "x y", overwrite=True)
    assert con.sql('SELECT sum(a) FROM "d""b".grid').fetchall() == store.rows("SELECT sum(a) FROM $s") == [(30,)]
    store.add("c", [1], "z")
    for arguments, message in {
        "''": "database name",
        "'d', view_names := MAP {'q': 'v'}": "'q'.*x_y",
        "'d', view_names := MAP {'x_y': NULL}": "NULL or empty",
        "'d', view_names := MAP {'x_y': 'Z'}": "both be the view",
    }.items():
        with pytest.raises(Error, match=message):
            store.sql(f"FROM read_zarr_views($s, {arguments})")


def test_a_mounted_store_matches_xarray(con, tmp_path):
    tree = xr.open_datatree(OCEAN, engine="zarr", consolidated=False).load()
    con.register("o", shutil.copytree(OCEAN, tmp_path / "no suffix"))
    xr.testing.assert_allclose(con.sql("FROM o").to_xarray().sst, tree.sst)
    assert con.sql("SELECT sum(depth) FROM o").fetchall() == [(int(tree["depth"].sum()),)]
    deep = con.sql("SELECT avg(sst) FROM o WHERE depth > 2000").fetchall()
    assert deep == [(pytest.approx(float(tree.sst.where(tree["depth"] > 2000).mean())),)]
    for name in ("o", "o.zonal", "o.zonal.time_lat", 'o."zonal/time_lat"'):
        got = con.sql(f"SELECT max(wind) FROM {name} WHERE lat = 45").fetchall()
        assert got == [(float(tree["zonal/wind"].sel(lat=45).max()),)]


def test_a_path_alone_is_read_zarr(nested):
    with pytest.raises(Error, match="multiple tables"):
        nested.sql("FROM $s")
    assert nested.rows("SELECT sum(Z) FROM $s") == [(-15,)]
    shutil.rmtree(nested.path / "turned")
    assert nested.sql("FROM $s").columns == ["x", "y", "Z", "a"]


def test_a_rewritten_store_is_noticed(any_store):
    array = any_store.add("a", GRID, "x y", chunks=(1, 3))
    for change in (lambda: array.__setitem__(1, 7), lambda: any_store.add("a", GRID, "x y", overwrite=True)):
        result = any_store.sql("SELECT sum(a) FROM read_zarr($s)")
        result.fetchall()
        change()
        with pytest.raises(Error, match="has changed"):
            result.fetchall()


def test_local_consolidated_metadata_is_ignored(any_store):
    xr.Dataset({"a": ("x", [1])}).to_zarr(any_store.path, mode="w", zarr_format=any_store.version, consolidated=True)
    xr.Dataset({"b": ("x", [2])}).to_zarr(any_store.path, mode="a", consolidated=False)
    assert any_store.rows("FROM $s") == [(0, 1, 2)]


def test_stray_files_and_looping_links_are_passed_over(store):
    store.add("g/a", [1], "x")
    (store.path / "g/up").symlink_to(store.path)
    (store.path / "notes").mkdir()
    (store.path / "notes/README").write_text("")
    (store.path / ".DS_Store").write_text("")
    assert store.rows("SELECT name FROM read_zarr_metadata($s)") == [("g/a",)]


def test_an_unreadable_coordinate_spares_other_tables(store):
    for name, dim in (("x", "x"), ("a", "x"), ("b", "y")):
        store.add(name, [1, 2], dim)
    store.edit("x", data_type="unheard-of")
    assert store.rows("SELECT sum(b) FROM $s") == [(3,)]
    with pytest.raises(Error, match="x in .*unheard-of.*coordinate of the table x"):
        store.sql("FROM read_zarr($s, dims := ['x'])")
    assert store.column("a")[1] == [1, 2]


def test_a_scalar_written_by_netcdf_c_makes_no_table(tmp_path, con):
    store = Builder(tmp_path / "s.zarr", con, 2)
    store.add("a", [1, 2], "x")
    store.add("crs", [4326], "_scalar_")
    assert store.rows("FROM $s") == [(0, 1), (1, 2)]
    assert store.rows("FROM read_zarr($s, table_name := 'scalar')") == [(4326,)]
