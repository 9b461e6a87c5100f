"""Long lists of variable-length strings, which are read without the library, against h5py."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from sciduck_nb.formats.hdf5 import strings
from sciduck_nb.formats.hdf5.arrays import Hdf5Array, array_of
from sciduck_nb.formats.hdf5.files import Handles, Hdf5File
from sciduck_nb.storage import LocalLocation
from sciduck_nb.tables import Shared

NAMES = [f"é{n}" * (n % 5) for n in range(5000)]


def write(path, **options):
    with h5py.File(path, "w", **options) as file:
        file.attrs["before"] = ["other", "strings"]
        for name in ("first", "second", "edited"):
            file[name] = np.array(NAMES, h5py.string_dtype())
        file.create_dataset("chunked", data=np.array(NAMES, h5py.string_dtype()), chunks=(2000,))
        file.create_dataset("unwritten", (5000,), h5py.string_dtype())
        file["edited"][70] = "x"
        file["long"] = np.array([*NAMES, "y" * 500], h5py.string_dtype())
        file.create_dataset("part", (5000,), h5py.string_dtype())[:2000] = NAMES[:2000]


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"userblock_size": 512}])
def test_the_same_strings_as_h5py(options, tmp_path):
    write(path := str(tmp_path / "a.h5"), **options)
    with h5py.File(path) as file, Handles() as handles, Shared() as shared:
        for name in file:
            array = array_of(handles, handles.dataset(Hdf5File(LocalLocation(path)), name))
            for part in (slice(0, len(file[name])), slice(1234, 4000), slice(69, 70), slice(70, 71), slice(0, 1)):
                assert array.read((part,), shared).tolist() == file[name][part].tolist()


def test_h5_read_takes_this_way(rows, monkeypatch):
    write("a.h5")
    monkeypatch.delattr(Hdf5Array, "_read_by_library")
    assert rows("FROM h5_read('a.h5', 'second')") == [(name,) for name in NAMES]


def test_the_titles_of_many_scans_need_no_library(rows, monkeypatch):
    titles = ["first", "é" * 5000, "third"]
    for number, title in enumerate(titles):
        with h5py.File(f"{number}.h5", "w") as file:
            file["note"], file["title"], file["x"] = "other", title, [number]
            file.create_dataset("unwritten", (), h5py.string_dtype())
    assert rows("SELECT unwritten FROM h5_read('*.h5', 'unwritten')") == [("",)] * 3
    monkeypatch.delattr(Hdf5Array, "_read_by_library")
    assert rows("FROM h5_read('*.h5', 'x', 'title')") == list(enumerate(titles))


def test_damaged_pointers_are_left_to_the_library(tmp_path):
    write(path := str(tmp_path / "a.h5"))
    with h5py.File(path) as file:
        stored = np.frombuffer(Path(path).read_bytes(), np.uint8, 16 * len(NAMES), file["second"].id.get_offset())
    found = strings.read_strings(LocalLocation(path), stored.view(strings.POINTER))
    assert found.tolist() == [name.encode() for name in NAMES]
    for bit in range(128):
        damaged = stored.copy()
        damaged[16 * 2001 + bit // 8] ^= 1 << bit % 8
        assert strings.read_strings(LocalLocation(path), damaged.view(strings.POINTER)) is None
