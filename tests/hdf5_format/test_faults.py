"""The faults that users of HDF5 report."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

from sciduck_nb import Error
from tests.faults import outcomes
from tests.remote.web import WebServer


def write_virtual(**options):
    """Frames from two files, interleaved, and a last one that no source covers."""
    frames = np.arange(7 * 4 * 3, dtype="i4").reshape(7, 4, 3)
    frames[6] = -1
    layout = h5py.VirtualLayout(frames.shape, "i4")
    for number in range(2):
        with h5py.File(f"part{number}.h5", "w") as file:
            layout[number:6:2] = h5py.VirtualSource(file.create_dataset("d", data=frames[number:6:2], **options))
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-1)
        reshaped = h5py.VirtualLayout((36,), "i4")
        reshaped[:] = h5py.VirtualSource("part1.h5", "d", (3, 4, 3))
        file.create_virtual_dataset("flat", reshaped, fillvalue=-1)
    return frames


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 2, 3), "compression": "gzip"}, hdf5plugin.Bitshuffle()])
def test_a_virtual_dataset_needs_its_sources(rows, one, options):
    frames = write_virtual(**options)
    with h5py.File("part1.h5"):
        assert one("SELECT h5_read('a.h5', 'x')") == frames.tolist()
    assert one("SELECT sum(flat) FROM h5_read('a.h5', 'flat')") == frames[1:6:2].sum()
    assert one("SELECT sum(x) FROM h5_grid('a.h5', 'x') WHERE dim_0 > 2 AND dim_2 = 1") == frames[3:, :, 1].sum()
    os.remove("part1.h5")
    for name in ("x", "flat"):
        with pytest.raises(Error, match=f"{name} in .*a.h5 is a virtual dataset whose source.*part1.h5"):
            rows(f"FROM h5_read('a.h5', '{name}')")


def test_a_virtual_source_that_goes_after_binding(con):
    write_virtual()
    results = [con.sql(f"FROM h5_read('a.h5', '{name}')") for name in ("x", "flat")]
    os.remove("part1.h5")
    for result in results:
        with pytest.raises(Error, match="part1.h5"):
            result.fetchall()


def test_an_unlimited_virtual_dataset_grows_with_its_sources(rows, tmp_path):
    with h5py.File("a.h5", "w") as file:
        space, properties = (
            h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,)),
            h5py.h5p.create(h5py.h5p.DATASET_CREATE),
        )
        space.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (2,), (2,))
        properties.set_virtual(space, b"part%b.h5", b"x", h5py.h5s.create_simple((2,)))
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I64LE, space, dcpl=properties)
        file["x"].attrs["units"] = "mm"
    for number in range(3):
        with h5py.File(f"part{number}.h5", "w") as file:
            file["x"] = [2 * number, 2 * number + 1]
    assert rows("FROM h5_read('a.h5', 'x')") == rows("SELECT x FROM 'a.h5'") == [(n,) for n in range(6)]
    assert rows("SELECT shape, units FROM h5_ls('a.h5', h5_attr('units'))") == [([6], "mm")]
    with WebServer(tmp_path) as server:
        assert rows(f"SELECT path, units FROM h5_ls('{server.url}/a.h5', h5_attr('units'))") == [("/x", "mm")]
        with pytest.raises(Error, match="x in .*a.h5 is an unlimited virtual dataset"):
            rows(f"FROM h5_read('{server.url}/a.h5', 'x')")


def test_over_http(rows, one, tmp_path):
    frames = write_virtual(chunks=(1, 4, 3), compression="gzip")
    with h5py.File("master.h5", "w") as file:
        file["d"], file["out"] = [0], h5py.ExternalLink("part1.h5", "/d")
    with WebServer(tmp_path) as server:
        assert one(f"SELECT sum(x) FROM h5_grid('{server.url}/a.h5', 'x')") == frames.sum()
        assert one(f"SELECT h5_read('{server.url}/master.h5', 'out')") == frames[1:6:2].tolist()
        assert rows(f"FROM h5_tree('{server.url}/a.h5')") == rows("FROM h5_tree('a.h5')")


def test_many_chunks_over_http(one, tmp_path):
    values = np.arange(60_000).reshape(300, 200)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(2, 100), compression="gzip")
    with WebServer(tmp_path) as server:
        assert one(f"SELECT sum(x * dim_0) FROM '{server.url}/a.h5'") == values.sum(1) @ np.arange(300)
        assert len(server.requests) < 60


def test_a_remote_chunk_that_h5py_decodes_is_fetched_once(one, tmp_path):
    values = np.random.default_rng(0).integers(0, 9999, 1_000_000, "i4")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=100_000, compression="szip")
    with WebServer(tmp_path) as server:
        assert one(f"SELECT sum(x) FROM '{server.url}/a.h5'") == values.sum()
        assert server.bytes_sent < 1.5 * os.path.getsize("a.h5")


@pytest.mark.parametrize("options", [{}, {"libver": "v108"}, {"libver": "latest"}])
def test_one_remote_chunk_needs_little_of_the_index(one, tmp_path, options):
    """NetCDF-4 writes as v108 does. The tree has three levels, and gaps where nothing was written."""
    with h5py.File("a.h5", "w", **options) as file:
        dataset = file.create_dataset("x", (6000, 200), "i8", chunks=(1, 200), fillvalue=-1, shuffle=True)
        dataset[10:3000] = dataset[3010:] = np.arange(2990).repeat(200).reshape(-1, 200)
        values = dataset[:, 0]
    with WebServer(tmp_path) as server:
        query = f"SELECT sum(x) FROM '{server.url}/a.h5' WHERE dim_1 = 0 AND dim_0"
        assert one(f"{query} = 4000") == values[4000]
        assert len(server.requests) < 25
        assert one(f"{query} >= 0") == values.sum()
        assert len(server.requests) < 300


QUERIES = [
    "SELECT sum(x) FROM h5_read('a.h5', 'x')",
    "FROM h5_read('a.h5', 'x', 'text') LIMIT 1",
    "FROM h5_tree('a.h5', h5_attr())",
    "FROM h5_attributes('a.h5', '/')",
    "SELECT h5_read('a.h5', 'text'), h5_ls('a.h5', '/'), h5_attributes('a.h5', '/')",
    "SELECT max(text) FROM 'a.h5'",
]


def write_sample(size, libver=None):
    with h5py.File("a.h5", "w", libver=libver) as file:
        file.create_dataset("x", data=np.arange(size), compression="gzip", fletcher32=True)
        file["text"], file.attrs["size"] = ["a"] * size, size


def test_no_handle_outlives_a_query(con):
    before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    for size, query in enumerate(QUERIES, 5):
        write_sample(size)
        result = con.sql(query)
        assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) <= before
        assert result.fetchall()
        assert con.sql(QUERIES[0]).fetchall() == [(sum(range(size)),)]
        assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) <= before


WRITER = """
import sys, h5py
with h5py.File("a.h5", "w", libver="latest") as file:
    datasets = [file.create_dataset(name, (0,), "i8", maxshape=(None,), chunks=(64,), compression=name if zipped else None)
                for name, zipped in [("plain", False), ("gzip", True)]]
    file.swmr_mode = True
    for line in sys.stdin:
        for dataset in datasets:
            dataset.resize((int(line),))
            dataset[:] = range(int(line))
            dataset.flush()
        print(flush=True)
"""  # noqa: E501


def test_a_live_writer(rows):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITER], **pipes) as writer:
        for size in (10, 100, 5000):
            print(size, file=writer.stdin, flush=True)
            writer.stdout.readline()
            query = "SELECT sum(plain), sum(gzip) FROM h5_read('a.h5', 'plain', 'gzip'{})"
            assert rows(query.format(", swmr := true")) == [(sum(range(size)),) * 2]
            assert rows("SELECT h5_ls_swmr('a.h5', '/')['gzip'].shape") == [([size],)]
        rows("SET h5db_swmr_default = true")
        assert rows(query.format("")) == [(sum(range(size)),) * 2]
    assert writer.returncode == 0


@pytest.mark.parametrize(("keep", "reason"), [(0, "not an HDF5 file"), (3000, "truncated")])
def test_a_short_file_is_named(rows, keep, reason):
    write_sample(100)
    os.truncate("a.h5", keep)
    for query in QUERIES:
        with pytest.raises(Error, match=f"a.h5 to read .*{reason}"):
            rows(query)


def test_a_damaged_chunk_is_named(rows):
    with h5py.File("a.h5", "w") as file:
        chunk = file.create_dataset("x", data=np.arange(999), fletcher32=True).id.get_chunk_info(0)
    data = bytearray(Path("a.h5").read_bytes())
    data[chunk.byte_offset + 9] ^= 1
    Path("a.h5").write_bytes(data)
    for files in ("'a.h5'", "['a.h5', 'a.h5']"):
        with pytest.raises(Error, match="x in .*a.h5.*checksum"):
            rows(f"SELECT sum(x) FROM h5_read({files}, 'x')")


def damage(source, target, marker, offset, replacement):
    data = bytearray(Path(source).read_bytes())
    start = data.index(marker) + offset
    data[start : start + len(replacement)] = replacement
    Path(target).write_bytes(data)
    return os.path.abspath(target)


def test_damage_that_hangs_or_crashes_the_library(tmp_path):
    fixtures, empty_object = Path(__file__).parents[2] / "fixtures", (b"GCOL", 16, bytes(16))
    write_virtual()
    sources = damage("a.h5", "sources.h5", b"part1.h5", 0, b"q")
    fill = damage("a.h5", "fill.h5", b"\x01\x04\0\0\0\xff\xff\xff\xff", 4, b"\x01")
    write_sample(3)
    heap = damage("a.h5", "heap.h5", *empty_object)
    with h5py.File("a.h5", "w") as file:
        file.attrs["title"], file["x"], file["scale"] = "text", [1], [2]
        file["x"].dims[0].attach_scale(file["scale"])
    region = damage("a.h5", "region.h5", b"DIMENSION_LIST", 25, b"\x01")
    kind = damage("a.h5", "kind.h5", b"title", 9, b"\x05")
    with WebServer(tmp_path) as server:
        steps = {
            f"FROM h5_read('{heap}', 'text')": "heap.h5",
            f"FROM h5_read('{heap}', 'text', swmr := true)": "heap.h5",
            f"FROM h5_read('{server.url}/heap.h5', 'text')": "heap.h5",
            f"FROM '{damage(fixtures / 'netcdf/ocean.nc', 'a.nc', *empty_object)}'": "a.nc",
            f"FROM '{damage(fixtures / 'anndata/blood.h5ad', 'a.h5ad', *empty_object)}'": "a.h5ad",
            f"FROM h5_read('{sources}', 'x')": "sources.h5",
            f"FROM h5_read('{fill}', 'x')": "fill.h5",
            f"FROM h5_attributes('{region}', 'x')": "region.h5",
            f"FROM h5_attributes('{kind}', '/')": "kind.h5",
        }
        os.chmod("a.h5", 0)
        others = [f"FROM h5_read('{heap}', 'x')", f"FROM h5_read('{tmp_path}/a.h5', 'x')"]
        *messages, intact, forbidden = outcomes([*steps, *others])
    assert intact is None
    assert "a.h5 to read x" in forbidden and "Permission denied" in forbidden
    for name, message in zip(steps.values(), messages, strict=True):
        assert name in message and "damaged" in message, message


@pytest.mark.parametrize("length_bytes", [4, 8])
def test_sound_heaps_pass(rows, length_bytes):
    """Short, long and rewritten strings, and one that looks like a heap."""
    texts = ["x" * size for size in [*range(200), 5000, 70_000, 300_000, *[9] * 5000]] + ["GCOL\x01"]
    properties = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    properties.set_sizes(8, length_bytes)
    with h5py.File(h5py.h5f.create(b"a.h5", fcpl=properties)) as file:
        file["text"] = texts[::-1]
        file["text"][:] = texts
    assert rows("FROM h5_read('a.h5', 'text')") == [(text,) for text in texts]


def test_a_short_raw_file_is_named(rows):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(4), external=[("one.bin", 3, 8), ("two.bin", 0, h5py.h5f.UNLIMITED)])
    assert rows("FROM h5_read('a.h5', 'x')") == [(0,), (1,), (2,), (3,)]
    os.truncate("two.bin", 23)
    with pytest.raises(Error, match="x in .*a.h5 keeps its values in two.bin"):
        rows("FROM h5_read('a.h5', 'x')")


GZIP = {"compression": "gzip"}


@pytest.mark.parametrize(
    ("options", "dtype", "chunk"),
    [
        *[(options, "i4", 2000) for options in [GZIP, {"compression": "lzf"}, {"compression": "szip"}]],
        *[(getattr(hdf5plugin, name)(), "i4", 2000) for name in ["Bitshuffle", "LZ4", "BZip2", "Zstd", "Blosc2"]],
        *[(hdf5plugin.Blosc(name), "i4", 2000) for name in ["lz4", "snappy"]],
        (GZIP, "i4", 100),
        (GZIP, np.longdouble, 2000),
        (GZIP, h5py.string_dtype(), 2000),
    ],
)
def test_a_chunk_of_the_wrong_size_is_refused(rows, options, dtype, chunk):
    """The library would unpack a bomb in full, and pad a short chunk with whatever is in memory."""
    for length in [200_000] if np.dtype(dtype).hasobject else [200_000, 64]:
        with h5py.File("a.h5", "w") as file:
            other = file.create_dataset("other", data=np.zeros(length, "i4"), chunks=length, **options)
            file.create_dataset("x", data=np.full(3950, "1").astype(dtype), chunks=chunk, **options)
            file.flush()
            mask, data = other.id.read_direct_chunk((0,))
        with h5py.File("a.h5", "r+") as file:
            file["x"].id.write_direct_chunk((0,), data, mask)
        for swmr in (False, True):
            with pytest.raises(Error, match="x in .*a.h5: (?!it needs)"):
                rows(f"FROM h5_read('a.h5', 'x', swmr := {swmr})")


@pytest.mark.parametrize("options", [hdf5plugin.Bitshuffle(), hdf5plugin.Bitshuffle(cname="zstd"), hdf5plugin.LZ4()])
def test_a_damaged_length_in_a_detector_frame(rows, options):
    """The plugins trust these lengths, and read past the chunk."""
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(9000, dtype="i4") % 7, chunks=9000, **options)
    with h5py.File("a.h5") as file:
        _, data = file["x"].id.read_direct_chunk((0,))
    for damaged in [data[:5], data[:-9], *(data[:place] + b"\x7f" + data[place + 1 :] for place in (0, 6, 12))]:
        with h5py.File("a.h5", "r+") as file:
            file["x"].id.write_direct_chunk((0,), damaged)
        with pytest.raises(Error, match="x in .*a.h5"):
            rows("FROM h5_read('a.h5', 'x')")


def test_absurd_shapes_are_refused(rows):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("wide", (1, 1 << 20, 1 << 20), "f8", chunks=(1, 1000, 1000))
        file.create_dataset("long", (1 << 60,), "i1", chunks=(1000,))
    for query in ["FROM h5_read('a.h5', 'wide')", "SELECT h5_read('a.h5', 'wide')", "FROM h5_read('a.h5', 'long')"]:
        with pytest.raises(Error, match=r"in .*a\.h5.* over "):
            rows(query)


def test_a_missing_filter_is_named(rows):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", (4,), "i1", chunks=(4,), compression=399, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"abcd")
    assert rows("SELECT count(*) FROM h5_read('a.h5', 'x')") == [(4,)]
    with pytest.raises(Error, match="x in .*a.h5: it needs HDF5 filter 399"):
        rows("FROM h5_read('a.h5', 'x')")


def test_plugins_need_no_import():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(9999), **hdf5plugin.LZ4())
    code = f"import sciduck_nb; print(sciduck_nb.sql({QUERIES[0]!r}).fetchall())"
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=environment) == "[(49985001,)]\n"
