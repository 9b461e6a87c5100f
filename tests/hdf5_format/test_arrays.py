"""The array behind a dataset gives what h5py gives, however the dataset is stored."""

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
}


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_every_storage_and_byte_order(tmp_path, opened, libver):
    values = np.random.default_rng(1).integers(0, 99, (20, 33, 41))
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512, libver=libver) as file:
        for number, (name, options) in enumerate(STORAGE.items()):
            file.create_dataset(name, data=values.astype([">f4", "<i2", ">u8"][number % 3]), **options)
    for name in STORAGE:
        assert_reads_like(opened(tmp_path / "a.h5", name), values)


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
