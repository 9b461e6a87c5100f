"""Dask-backed datasets that record which chunks are read."""

import dask.array as da


class Recorded:
    """Wraps NumPy values, and notes the corner of each chunk that dask asks for."""

    def __init__(self, name, values, log):
        self.name, self.values, self.log = name, values, log
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim

    def __getitem__(self, key):
        values = self.values[key]
        if values.size:
            self.log.append((self.name, *(part.start for part in key)))
        return values


def recorded(dataset, **chunks):
    log, chunked = [], dataset.copy()
    for name, variable in dataset.data_vars.items():
        sizes = [chunks.get(dim, -1) for dim in variable.dims]
        chunked[name] = variable.copy(data=da.from_array(Recorded(name, variable.values, log), sizes, name=False))
    return chunked, log
