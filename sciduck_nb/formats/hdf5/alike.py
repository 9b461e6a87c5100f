"""Describes the files of a glob without h5py, whose cost to open a small file exceeds that of reading it.

A dataset is taken only if its type, filters and chunk shape are, byte for byte, those of one that h5py has described.
"""

from __future__ import annotations

from dataclasses import replace

from h5py import h5f

from sciduck_nb.formats.hdf5.arrays import Hdf5Array
from sciduck_nb.formats.hdf5.datasets import Dataset
from sciduck_nb.formats.hdf5.files import Hdf5File
from sciduck_nb.formats.hdf5.raw import stored_in


class Models:
    """Datasets that h5py has described in one file, by the path that other files have them at."""

    def __init__(self, file: Hdf5File, datasets: dict[str, Dataset]) -> None:
        self.datasets = datasets
        # A writer in this process may hold more than its file shows.
        writing = any(each.get_intent() & h5f.ACC_RDWR for each in h5f.get_obj_ids(types=h5f.OBJ_FILE))
        arrays = [each.array for each in datasets.values()]
        direct = all(isinstance(array, Hdf5Array) and (array.direct or array.pointers) for array in arrays)
        self.stored = stored_in(file, list(datasets)) if direct and not writing and not file.swmr else None

    def describe(self, file: Hdf5File) -> dict[str, Dataset] | None:
        stamp = None if file.remote else file.location.stamp()
        if self.stored is None or (found := stored_in(file, list(self.datasets))) is None:
            return None
        described = {}
        for (path, model), expected, own in zip(self.datasets.items(), self.stored, found, strict=True):
            if own.form != expected.form or len(own.shape) != len(expected.shape):
                return None
            assert isinstance(model.array, Hdf5Array)
            array = model.array.moved(file, stamp, path, own.shape, own.address, own.index)
            described[path] = replace(model, file=file, path=array.path, shape=own.shape, array=array)
        return described
