"""The array behind a dataset gives what h5py gives, however the dataset is stored."""

import ctypes
import pickle
from dataclasses import dataclass

import h5py
import hdf5plugin
import numpy as np
import pytest

from sciduck_nb.formats.hdf5.arrays import open_array
from sciduck_nb.formats.hdf5.datasets import Dataset
from sciduck_nb.formats.hdf5.files import Handles, Hdf5File
from sciduck_nb.storage.location import LocalLocation, Location
from sciduck_nb.tables import Shared


@dataclass(frozen=True)
class Distant(Location):
    """A local file that does not admit to having a path."""

    inner: LocalLocation

    def child(self, relative):
        return Distant(self.inner.child(relative))

    parent = property(lambda self: Distant(self.inner.parent))
    read = lambda self: self.inner.read()  # noqa: E731
    read_ranges = lambda self, ranges: self.inner.read_ranges(ranges)  # noqa: E731
    size = lambda self: self.inner.size()  # noqa: E731
    exists = lambda self: self.inner.exists()  # noqa: E731
    children = lambda self: self.inner.children()  # noqa: E731
    open = lambda self: self.inner.open()  # noqa: E731
    stamp = lambda self: self.inner.stamp()  # noqa: E731


@pytest.fixture(params=["local", "swmr", "remote"])
def opened(request):
    def describe(path, name):
        location = LocalLocation(str(path))
        file = Hdf5File(Distant(location) if request.param == "remote" else location, request.param == "swmr")
        with Handles() as handles:
            return pickle.loads(pickle.dumps(open_array(handles, file, name)))

    return describe


def assert_reads_like(array, expected):
    random = np.random.default_rng(0)
    boxes = [tuple(slice(0, n) for n in expected.shape)]
    for _ in range(6):
        boxes.append(tuple(slice(*sorted(random.choice(n + 1, 2, replace=False).tolist())) for n in expected.shape))
    with Shared() as shared:
        for box in boxes:
            values = array.read(box, shared)
            assert values.dtype == array.dtype and values.dtype.isnative
            np.testing.assert_array_equal(values, expected[box])


STORAGE = {
    "contiguous": {},
    "chunked": {"chunks": (7, 16, 30)},
    "tiny chunks": {"chunks": (1, 2, 5), "compression": "gzip"},
    "gzip": {"chunks": (7, 16, 30), "compression": "gzip", "shuffle": True, "fletcher32": True},
    "shuffle": {"chunks": (7, 16, 30), "shuffle": True},
    "lzf": {"chunks": (7, 16, 30), "compression": "lzf"},
    "zstd": {"chunks": (7, 16, 30), "shuffle": True, **hdf5plugin.Zstd()},
    "blosc": {"chunks": (7, 16, 30), **hdf5plugin.Blosc()},
    "bitshuffle": {"chunks": (7, 16, 30), **hdf5plugin.Bitshuffle()},
    "tiny shuffled chunks": {"chunks": (3, 2, 5), "compression": "gzip", "shuffle": True, "fletcher32": True},
    "lz4": {"chunks": (7, 16, 30), **hdf5plugin.LZ4(nbytes=3000)},
    "bzip2": {"chunks": (7, 16, 30), **hdf5plugin.BZip2()},
    "blosc2": {"chunks": (7, 16, 30), **hdf5plugin.Blosc2()},
    "snappy": {"chunks": (7, 16, 30), **hdf5plugin.Blosc(cname="snappy")},
    "szip": {"chunks": (7, 16, 30), "compression": "szip", "fletcher32": True},
    "scaled": {"chunks": (7, 16, 30), "scaleoffset": 0, **hdf5plugin.Zstd()},
}


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_every_storage_and_byte_order(tmp_path, opened, libver):
    values = np.random.default_rng(1).integers(0, 99, (20, 33, 41))
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512, libver=libver) as file:
        for number, (name, options) in enumerate(STORAGE.items()):
            file.create_dataset(name, data=values.astype([">f4", "<i2", ">u8"][number % 3]), **options)
    for name in STORAGE:
        assert_reads_like(opened(tmp_path / "a.h5", name), values)


@pytest.mark.parametrize(
    "options",
    [hdf5plugin.Bitshuffle(block, name) for block in (0, 8, 40_000) for name in ("lz4", "zstd", "none")]
    + [hdf5plugin.LZ4(), hdf5plugin.LZ4(nbytes=999)],
)
def test_detector_filters_at_every_width_and_length(tmp_path, options):
    """The first half does not compress, and some items are left over from the eights that bitshuffle takes."""
    random, expected = np.random.default_rng(2), {}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for dtype, length in [("u1", 5), ("u1", 9001), (">u2", 8192), ("u4", 70_003), ("i8", 2055), ("V3", 4000)]:
            data = random.integers(0, 256, length * np.dtype(dtype).itemsize, "u1")
            data[len(data) // 2 :] //= 100
            values = expected[f"{dtype} {length}"] = data.view(dtype)
            file.create_dataset(f"{dtype} {length}", data=values, chunks=length, **options)
    with Handles() as handles:
        for name, values in expected.items():
            assert_reads_like(open_array(handles, Hdf5File(LocalLocation(str(tmp_path / "a.h5"))), name), values)


@pytest.mark.parametrize("length", [96, 4096])
@pytest.mark.parametrize("name", ["gzip", "zstd", "blosc", "bitshuffle", "lz4"])
def test_chunks_that_a_program_compressed_itself(tmp_path, opened, name, length):
    """The last is short, some are padded, and bitshuffle's block size is left to its default."""
    values = np.arange(20 * length + 43, dtype="i4") % 999
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", values.shape, "i4", **STORAGE[name] | {"chunks": length})
        for start in range(0, len(values), length):
            part = values[start : start + length]
            alone = file.create_dataset(None, data=part, **STORAGE[name] | {"chunks": len(part)})
            file.flush()
            mask, data = alone.id.read_direct_chunk((0,))
            if name == "bitshuffle":
                data = data[:8] + bytes(4) + data[12:]
            dataset.id.write_direct_chunk((start,), data + bytes(9 * (name in ("bitshuffle", "lz4"))), mask)
    assert_reads_like(opened(tmp_path / "a.h5", "x"), values)


@pytest.mark.parametrize("chunks", [(2, 3), (30, 40)])
def test_edge_chunks_that_are_stored_unfiltered(tmp_path, opened, chunks):
    """h5py has no name for this option."""
    values, properties = np.arange(61 * 82).reshape(61, 82), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(chunks)
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) == 0
    properties.set_shuffle()
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I64LE, h5py.h5s.create_simple(values.shape), properties)
        file["x"][:] = values
    assert_reads_like(opened(tmp_path / "a.h5", "x"), values)


def test_unwritten_chunks_and_skipped_filters(tmp_path, opened):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("never", (50,), "i4", fillvalue=7)
        x = file.create_dataset("x", (9000,), "i4", chunks=(2000,), compression="gzip", shuffle=True, fillvalue=-1)
        x[:2000] = np.arange(2000)
        x.id.write_direct_chunk((4000,), np.arange(2000, dtype="i4").tobytes(), filter_mask=0b11)
    with h5py.File(tmp_path / "a.h5") as file:
        expected = file["x"][:]
    assert expected[[2000, 4005]].tolist() == [-1, 5]
    assert_reads_like(opened(tmp_path / "a.h5", "x"), expected)
    assert_reads_like(opened(tmp_path / "a.h5", "never"), np.full(50, 7))


def test_an_external_link_reaches_the_other_file(tmp_path, opened):
    (tmp_path / "sub").mkdir()
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["g/x"] = np.arange(10)
    with h5py.File(tmp_path / "sub/a.h5", "w") as file:
        file["g/x"] = -np.arange(10)
        file["out"] = h5py.ExternalLink("../b.h5", "/g")
        file["soft"] = h5py.SoftLink("/out/x")
    assert_reads_like(opened(tmp_path / "sub/a.h5", "soft"), np.arange(10))


def test_scalars_text_and_records(tmp_path, opened):
    records = np.array([(1, [2.5, 3]), (4, [5, 6])], [("a", ">i2"), ("b", ">f8", 2)])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["scalar"], file["text"], file["records"] = 2.5, ["a", "é"], records
    assert_reads_like(opened(tmp_path / "a.h5", "scalar"), np.array(2.5))
    assert_reads_like(opened(tmp_path / "a.h5", "text"), np.array([b"a", "é".encode()], object))
    assert_reads_like(opened(tmp_path / "a.h5", "records"), records)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_this_process_has_open(tmp_path, opened, mode):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(10), chunks=(4,), compression="gzip")
    with h5py.File(tmp_path / "a.h5", mode) as file:
        assert_reads_like(opened(tmp_path / "a.h5", "x"), np.arange(10))
        assert file["x"][3] == 3


def test_a_described_dataset_pickles_with_its_type(tmp_path):
    dtype = [("n", ">i2"), ("text", h5py.string_dtype()), ("items", h5py.vlen_dtype("u1"))]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.array([(1, "é", np.uint8([2, 3]))], dtype)
    with Handles() as handles:
        dataset = Dataset.describe(handles, handles.dataset(Hdf5File(LocalLocation(str(tmp_path / "a.h5"))), "x"))
    with Shared() as shared:
        rows = pickle.loads(pickle.dumps(dataset)).rows(0, 1, shared)
    assert rows.to_pylist() == [{"n": 1, "text": "é", "items": [2, 3]}]
