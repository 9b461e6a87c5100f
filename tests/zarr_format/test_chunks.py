"""Every layout, codec and data type gives what zarr-python wrote."""

import datetime
import pickle
import shutil
import zipfile
import zlib

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr import codecs

from sciduck_nb import Error
from sciduck_nb.formats.cf.arrays import whole
from sciduck_nb.formats.zarr.hierarchy import Store
from sciduck_nb.storage import LocalLocation
from tests.zarr_format.stores import OCEAN, Builder

VALUES = np.random.default_rng(0).integers(1, 1000, (7, 10, 5)).astype("i4")
CHUNKS = (2, 4, 3)


def stored(builder, name="a"):
    return whole(pickle.loads(pickle.dumps(Store(LocalLocation(str(builder.path))).node(name).array)))


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": None},
        {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
        {"compressors": [codecs.Crc32cCodec(), codecs.ZstdCodec(checksum=True)]},
        {"compressors": [codecs.GzipCodec(), codecs.ZstdCodec()]},
        {"compressors": codecs.BloscCodec(shuffle="bitshuffle")},
        {"serializer": codecs.BytesCodec(endian="big")},
        {"filters": codecs.TransposeCodec(order=(1, 2, 0))},
        {"filters": {"name": "numcodecs.delta", "configuration": {"dtype": "<i4", "astype": "<i2"}}},
        {"compressors": {"name": "numcodecs.lzma", "configuration": {}}},
        {"chunk_key_encoding": {"name": "v2", "separator": "."}},
        {"shards": (4, 8, 3)},
        {"shards": {"shape": (4, 8, 6), "index_location": "start"}, "filters": codecs.TransposeCodec(order=(2, 0, 1))},
        {"serializer": codecs.ShardingCodec(chunk_shape=(1, 2, 3)), "compressors": codecs.GzipCodec()},
        {"serializer": codecs.ShardingCodec(chunk_shape=(1, 2, 3)), "compressors": None, "shards": (4, 4, 3)},
    ],
)
def test_v3_codecs(store, options):
    store.add("a", VALUES, chunks=CHUNKS, **options)
    np.testing.assert_array_equal(stored(store), VALUES)


@pytest.mark.parametrize(
    "options",
    [
        *({"compressors": numcodecs.get_codec({"id": id})} for id in ("zlib", "gzip", "bz2", "lzma", "lz4", "zstd")),
        {"order": "F", "compressors": numcodecs.Blosc()},
        {"dtype": ">i4"},
        {"filters": [numcodecs.Delta("i4", "i2"), numcodecs.Shuffle(2), numcodecs.Zlib(), numcodecs.Fletcher32()]},
        {"filters": [numcodecs.FixedScaleOffset(1, 1, "i4", "u2")], "order": "F"},
        {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    ],
)
def test_v2_codecs(tmp_path, con, options):
    store = Builder(tmp_path / "s.zarr", con, 2)
    np.testing.assert_array_equal(store.add("a", VALUES, chunks=CHUNKS, **options)[...], VALUES)
    np.testing.assert_array_equal(stored(store), VALUES)


def test_chunks_of_varying_length(store):
    store.add("a", np.zeros(6, "u1"), compressors=None)
    grid = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [[[1, 2], 3, 2]]}}
    store.edit("a", chunk_grid=grid)
    (store.path / "a/c").mkdir()
    for number, values in {0: [1], 2: [3, 4, 5], 3: [6, 7]}.items():
        (store.path / f"a/c/{number}").write_bytes(bytes(values))
    assert store.column("a")[1] == [1, 0, 3, 4, 5, 6]


def test_scale_offset_and_cast_value(store):
    store.add("a", np.int16([-1, 5, 20]), compressors=None)
    cast = {"data_type": "int16", "scalar_map": {"decode": [[-1, "NaN"]]}}
    steps = [
        {"name": "scale_offset", "configuration": {"scale": 10, "offset": 100}},
        {"name": "cast_value", "configuration": cast},
        {"name": "bytes", "configuration": {"endian": "little"}},
    ]
    store.edit("a", data_type="float64", codecs=steps)
    assert store.column("a")[1] == [None, 100.5, 102]


def test_data_types(any_store):
    day = datetime.datetime(2020, 2, 29)
    cases = {
        "?": ([True, False], "BOOLEAN"),
        "i1": ([-128, 127], "TINYINT"),
        "u8": ([0, 2**64 - 1], "UBIGINT"),
        "f2": ([0.5, 2], "FLOAT"),
        "U3": (["é", "abc"], "VARCHAR"),
        "T": (["", "日本語"], "VARCHAR"),
        "M8[D]": ([day, None], "TIMESTAMP"),
        "M8[ns]": ([day, None], "TIMESTAMP"),
        "m8[h]": ([datetime.timedelta(hours=30), None], "INTERVAL"),
    }
    for number, (dtype, (values, type)) in enumerate(cases.items()):
        any_store.add(f"a{number}", np.array(values, dtype))
        assert any_store.column(f"a{number}") == (type, values), dtype
    any_store.add("bytes", np.array([b"ab", b"\xff"]))
    any_store.add("complex", np.complex64([1 + 2j]))
    any_store.add("record", np.array([(1, "x")], [("n", "i2"), ("s", "U2")]))
    any_store.add("scalar", np.float32(1.5))
    any_store.add("empty", np.zeros((0, 3)), chunks=(1, 3))
    assert any_store.column("bytes") == ("VARCHAR", ["ab", "\\xff"])
    assert any_store.column("complex")[1] == [{"real": 1, "imag": 2}]
    assert any_store.column("record")[1] == [{"n": 1, "s": "x"}]
    assert any_store.column("scalar") == ("FLOAT", [1.5])
    assert any_store.column("empty") == ("DOUBLE", [])


def test_unwritten_chunks_hold_the_fill_value(store):
    array = store.root.create_array("a", shape=(8,), chunks=(2,), shards=(4,), dtype="i2", fill_value=7)
    array[:2] = [1, 2]
    store.root.create_array("text", shape=(2,), dtype=str, fill_value="none")
    assert store.column("a")[1] == [1, 2, 7, 7, 7, 7, 7, 7]
    assert store.column("text")[1] == ["none", "none"]


def test_only_the_needed_inner_chunks_are_read(con, monkeypatch):
    spans, read_ranges = [], LocalLocation.read_ranges
    monkeypatch.setattr(LocalLocation, "read_ranges", lambda self, r: spans.extend(r) or read_ranges(self, r))
    result = con.sql(f"SELECT avg(sst) FROM read_zarr('{OCEAN}', dims := ['time', 'lat', 'lon']) WHERE month(time) = 3")
    expected = xr.open_zarr(OCEAN, consolidated=False).sst[2].mean().compute()
    assert result.fetchall() == [(pytest.approx(float(expected)),)]
    assert (result.stats.chunks_read, result.stats.chunks_total, len(spans)) == (1, 12, 2)


@pytest.mark.parametrize("compressor", [None, codecs.ZstdCodec(), codecs.BloscCodec(), codecs.GzipCodec()])
def test_a_damaged_chunk_fails_only_the_queries_that_need_it(store, compressor):
    store.add("a", np.arange(1, 2001), "x", chunks=(1000,), compressors=compressor)
    chunk = store.path / "a/c/1"
    sound = chunk.read_bytes()
    for damage in (b"", sound[:10], sound[:-9], (store.path / "a/zarr.json").read_bytes()):
        chunk.write_bytes(damage)
        with pytest.raises(Error, match=r"chunk \(1,\).* of a in .*s.zarr"):
            store.rows("SELECT sum(a) FROM $s")
    assert store.rows("SELECT sum(a) FROM $s WHERE x < 1000") == [(500500,)]


def test_checksums_are_checked(store):
    store.add("a", VALUES, shards=(8, 12, 6), chunks=CHUNKS, compressors=codecs.Crc32cCodec())
    shard = store.path / "a/c/0/0/0"
    sound = shard.read_bytes()
    for place, message in ((3, "CRC32C"), (-10, "index of its shard")):
        damaged = bytearray(sound)
        damaged[place] ^= 1
        shard.write_bytes(damaged)
        with pytest.raises(Error, match=message):
            store.column("a")


def test_a_chunk_cannot_expand_past_its_size(store):
    store.add("gzip", np.arange(4), compressors=codecs.GzipCodec())
    store.add("zstd", np.arange(4))
    store.add("blosc", np.arange(4), compressors=codecs.BloscCodec())
    for name, encode in {
        "gzip": zlib.compress,
        "zstd": numcodecs.Zstd().encode,
        "blosc": numcodecs.Blosc().encode,
    }.items():
        (store.path / name / "c/0").write_bytes(encode(bytes(10_000_000)))
        with pytest.raises(Error, match="Cannot read chunk"):
            store.column(name)


def test_only_not_found_is_unwritten(store):
    store.add("a", [1, 2], chunks=(1,))
    (store.path / "a/c/1").unlink()
    (store.path / "a/c/1").mkdir()
    with pytest.raises(Error, match="IsADirectoryError"):
        store.column("a")
    array = Store(LocalLocation(str(store.path))).node("a").array
    shutil.rmtree(store.path)
    with pytest.raises(Error, match="deleted"):
        whole(array)


def test_pickled_objects_are_refused(tmp_path, con):
    store = Builder(tmp_path / "s.zarr", con, 2)
    store.add("a", np.array(["x"], "T"))
    store.edit("a", filters=[{"id": "pickle"}])
    with pytest.raises(Error, match="pickle codec"):
        store.column("a")


@pytest.mark.parametrize(("method", "folder"), [(zipfile.ZIP_STORED, ""), (zipfile.ZIP_DEFLATED, "ocean.zarr/")])
def test_zipped(con, tmp_path, method, folder):
    path = tmp_path / "ocean.zarr.zip"
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in OCEAN.rglob("*"):
            archive.write(file, f"{folder}{file.relative_to(OCEAN)}")
    query = "SELECT time, lat, lon, sst FROM '{}' ORDER BY ALL"
    assert con.sql(query.format(path)).fetchall() == con.sql(query.format(OCEAN)).fetchall()
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(Error, match="not a zip file"):
        con.sql(query.format(path))


def test_store_group_and_array_objects(con):
    memory = zarr.storage.MemoryStore()
    tree = xr.open_datatree(OCEAN, engine="zarr", consolidated=False).load()
    tree.to_zarr(memory, consolidated=False)
    group = zarr.open_group(memory, mode="r")
    windiest = [(float(tree["zonal/wind"].sel(lat=45).max()),)]
    for source in (memory, group["zonal"], group["zonal/wind"]):
        name = "value" if isinstance(source, zarr.Array) else "wind"
        assert con.sql(f"SELECT max({name}) FROM z WHERE lat = 45", tables={"z": source}).fetchall() == windiest
    for source in (memory, group, zarr.open_group(OCEAN, mode="r")):
        query = "SELECT count(sst) FROM read_zarr(?, table_name := 'time_lat_lon')"
        assert con.sql(query, [source]).fetchall() == [(int(tree.sst.count()),)]
    assert con.sql("SELECT max(wind) FROM read_zarr(?) WHERE lat = 45", [group["zonal"]]).fetchall() == windiest


def test_the_accessor_reads_shards_directly(monkeypatch):
    dataset = xr.open_zarr(OCEAN, consolidated=False)
    expected = float(dataset.sst.sum().compute())
    monkeypatch.setattr(zarr.Array, "__getitem__", None)
    assert dataset.sql("SELECT sum(sst) FROM ds").fetchall() == [(pytest.approx(expected),)]


def test_chunks_nested_without_saying_so(tmp_path, con):
    store = Builder(tmp_path / "s.zarr", con, 2)
    store.add("a", VALUES, chunks=CHUNKS, chunk_key_encoding={"name": "v2", "separator": "/"})
    store.edit("a", dimension_separator=None)
    np.testing.assert_array_equal(stored(store), VALUES)
