"""The values behind an xarray variable, by the cheapest route that gives exactly what xarray would."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from sciduck_nb.formats.stitched import Stitched, read_box
from sciduck_nb.tables import ChunkedArray, MemoryArray, Region, Shared, regular_edges

#: By the class of xarray's backend array: a function `(backend, label)` that returns a faster reader of the same
#: stored values, or None.
DIRECT_READERS = {
    "ZarrArrayWrapper": "sciduck_nb.formats.zarr.backend:direct_reader",
    "NetCDF4ArrayWrapper": "sciduck_nb.formats.netcdf.backend:direct_reader",
    "H5NetCDFArrayWrapper": "sciduck_nb.formats.netcdf.backend:direct_reader",
    "ScipyArrayWrapper": "sciduck_nb.formats.netcdf.backend:direct_reader",
}
_TRANSPARENT = (indexing.ImplicitToExplicitIndexingAdapter, indexing.CopyOnWriteArray, indexing.MemoryCachedArray)


def array_of(variable: xr.Variable, label: str) -> ChunkedArray:
    if variable.dtype.kind == "T":
        # NumPy's StringDType, which Zarr's text has, is unknown to Arrow.
        if variable.chunks is None and not variable._in_memory:
            return LazyArray(variable, label)
        variable = variable.to_base_variable().astype(object)
    data = variable._data
    if hasattr(data, "dask"):
        from sciduck_nb.formats.xarray.graph import DaskArray, wrapped_array

        direct = _direct(wrapped_array(data), data.shape, data.dtype, label) or _concatenated(data, label)
        return direct or DaskArray(data, label)
    if variable._in_memory:
        return MemoryArray(variable.values, label)
    return _direct(data, variable.shape, variable.dtype, label) or LazyArray(variable, label)


def _concatenated(data: Any, label: str) -> ChunkedArray | None:
    from sciduck_nb.formats.xarray.concatenated import lazy_parts

    found = lazy_parts(data) if data.dtype.kind in "fiubMm" else None
    if found is None:
        return None
    axis, parts, start = found[0], [], 0
    for lazy in found[1]:
        part = _direct(lazy, lazy.shape, data.dtype, label) if lazy.dtype == data.dtype else None
        if part is None:
            return None
        parts.append((start, part))
        start += part.shape[axis]
    return Stitched(parts, axis, start, label)


def _direct(lazy: Any, shape: tuple[int, ...], dtype: np.dtype, label: str) -> ChunkedArray | None:
    """A direct reader, when the chain of wrappers proves that these are a store's values, decoded and maybe sliced."""
    steps: list[Callable[[np.ndarray], np.ndarray]] = []
    window = None
    while lazy is not None:
        if type(lazy).__name__ == "_ElementwiseFunctionArray":
            steps.insert(0, lazy.func)
        elif type(lazy).__name__ == "NativeEndiannessArray":
            pass  # Our readers give native byte order anyway.
        elif type(lazy) is indexing.LazilyIndexedArray:
            key = lazy.key.tuple
            if not all(isinstance(part, slice) and part.step in (None, 1) for part in key):
                return None
            if lazy.shape != lazy.array.shape:
                starts = [part.indices(size)[0] for part, size in zip(key, lazy.array.shape, strict=True)]
                window = starts if window is None else [a + b for a, b in zip(window, starts, strict=True)]
        elif type(lazy) not in _TRANSPARENT:
            break
        lazy = lazy.array
    reader = DIRECT_READERS.get(type(lazy).__name__)
    stored = pkgutil.resolve_name(reader)(lazy, label) if reader and dtype.kind in "fiubMm" else None
    if stored is None or len(stored.shape) != len(shape):
        return None
    if window is not None:
        stored = Window(stored, window, shape)
    return Decoded(stored, steps, dtype) if steps or stored.dtype != dtype else stored


class Decoded(ChunkedArray):
    """A stored array after xarray's own element-wise decoding steps."""

    def __init__(
        self, stored: ChunkedArray, steps: Sequence[Callable[[np.ndarray], np.ndarray]], dtype: np.dtype
    ) -> None:
        self.stored, self.dtype = stored, dtype.newbyteorder("=")
        self.steps = [step for step in steps if not _masks_only_nan(step, stored.dtype)]
        self.label, self.shape, self.edges = stored.label, stored.shape, stored.edges
        self.reads_part, self.remote = stored.reads_part, stored.remote

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        values = self.stored.read(region, shared)
        for step in self.steps:
            values = step(values)
        return np.asarray(values, dtype=self.dtype)


def _masks_only_nan(step: Any, dtype: np.dtype) -> bool:
    if (
        getattr(getattr(step, "func", None), "__name__", "") != "_apply_mask"
        or np.dtype(step.keywords["dtype"]) != dtype
    ):
        return False
    return all(value != value for value in step.keywords["encoded_fill_values"])


class Window(ChunkedArray):
    """A box inside a stored array."""

    def __init__(self, stored: ChunkedArray, starts: Sequence[int], shape: tuple[int, ...]) -> None:
        self.stored, self.starts, self.shape = stored, starts, shape
        self.label, self.dtype, self.reads_part, self.remote = (
            stored.label,
            stored.dtype,
            stored.reads_part,
            stored.remote,
        )
        self.edges = stored.edges and tuple(
            np.unique(np.clip(edges - start, 0, size))
            for edges, start, size in zip(stored.edges, starts, shape, strict=True)
        )

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        wanted = tuple(
            slice(part.start + start, part.stop + start) for part, start in zip(region, self.starts, strict=True)
        )
        return read_box(self.stored, wanted, shared)


class LazyArray(ChunkedArray):
    """Any other variable that is not in memory, read through xarray's own indexing."""

    def __init__(self, variable: xr.Variable, label: str) -> None:
        from sciduck_nb.formats.xarray.graph import is_remote

        self.remote = is_remote(variable._data)
        self.variable, self.label, self.shape = variable.to_base_variable(), label, variable.shape
        self.dtype = np.dtype(object) if variable.dtype.kind == "T" else variable.dtype.newbyteorder("=")
        preferred = variable.encoding.get("preferred_chunks") or {}
        self.edges = None
        if variable.ndim and all(isinstance(preferred.get(dim), int) for dim in variable.dims):
            self.edges = regular_edges(self.shape, [preferred[dim] for dim in variable.dims])

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return np.asarray(self.variable[region].values, dtype=self.dtype)
