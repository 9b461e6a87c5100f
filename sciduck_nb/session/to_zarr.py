"""Writes a result as a Zarr store."""

from __future__ import annotations

import itertools
import math
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
import zarr

from sciduck_nb.errors import OutputError, suggest
from sciduck_nb.session.gridding import Gridder
from sciduck_nb.storage.output import replacing
from sciduck_nb.storage.threads import check_stopped

if TYPE_CHECKING:
    from sciduck_nb.session.result import Result

CHUNK_CELLS = 1 << 20
#: How much is compressed in memory at a time. An interrupt is noticed between batches.
BATCH_CELLS, BATCH_CHUNKS = 1 << 23, 256
_ROOT_DOCUMENTS = {"zarr.json", ".zgroup", ".zarray"}
OPTIONS = ("dims", "overwrite", "chunks", "zarr_format")


def write_zarr(
    result: Result,
    path: str | os.PathLike[str],
    *,
    dims: str | Sequence[str] | None = None,
    overwrite: bool = False,
    chunks: Mapping[str, int] | None = None,
    zarr_format: int = 3,
    **unknown: Any,
) -> int:
    """Returns the number of rows written."""
    for option in unknown:
        raise OutputError(f"Writing Zarr has no option {option}. {suggest(option, OPTIONS)}")
    if zarr_format not in (2, 3) or not isinstance(overwrite, bool):
        raise OutputError("zarr_format must be 2 or 3, and overwrite true or false.")
    for name in result.columns:
        if "/" in name or "\\" in name or name in ("", ".", "..", "zarr.json") or name.startswith((".z", "__")):
            raise OutputError(f"A Zarr array cannot be called {name!r}. Give the column another name with AS.")
    gridder = Gridder(result.columns, result._statement.outputs, dims)
    _check_chunks(chunks or {}, gridder.dims)
    with _replacing_store(path, overwrite) as temporary:
        with result.to_reader() as reader:
            dataset = gridder.dataset(reader, os.path.dirname(temporary))
        try:
            _write(dataset, Path(temporary), chunks or {}, zarr_format)
        except (TypeError, ValueError) as error:
            raise OutputError(f"Cannot write {path}: {error}. Nothing was changed.") from error
    return gridder.row_count


def _write(dataset: xr.Dataset, folder: Path, chunks: Mapping[str, int], zarr_format: Any) -> None:
    """zarr-python only encodes, into memory: after a failure or Ctrl-C its tasks go on, and would leave files."""
    encoded: dict[str, Any] = {}

    def save() -> None:
        while encoded:
            check_stopped()
            key, data = encoded.popitem()
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(data.to_bytes())

    # CF lists them with blanks between, so one that has a blank in its name can only be a variable.
    auxiliary = [name for name in map(str, dataset.coords) if name not in dataset.dims and name.split() == [name]]
    listing = {"coordinates": " ".join(auxiliary)} if auxiliary else {}
    store = zarr.storage.MemoryStore(encoded)
    group = zarr.create_group(store, zarr_format=zarr_format, attributes={} if dataset.data_vars else listing)
    arrays = {
        name: _create(group, str(name), variable, chunks, listing if name in dataset.data_vars else {})
        for name, variable in dataset.variables.items()
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store)
    save()
    for name, array in arrays.items():
        values = dataset.variables[name].values
        for region in _batches(array.shape, array.chunks):
            array[region] = values[region]
            save()


def _create(
    group: zarr.Group, name: str, variable: xr.Variable, chunks: Mapping[str, int], more_attrs: dict[str, str]
) -> zarr.Array:
    attrs, dims = {**variable.attrs, **more_attrs}, list(map(str, variable.dims))
    fill = np.nan if variable.dtype.kind in "fc" else attrs.get("_FillValue")
    if is_v2 := group.metadata.zarr_format == 2:
        attrs.pop("_FillValue", None)
        attrs["_ARRAY_DIMENSIONS"] = dims
    # A 1-D coordinate is read whole, so it is not cut.
    asked = {} if isinstance(variable, xr.IndexVariable) else chunks
    return group.create_array(
        name,
        shape=variable.shape,
        dtype=str if variable.dtype.kind in "OT" else variable.dtype,
        chunks=_box(variable.shape, CHUNK_CELLS, {dims.index(dim): asked[dim] for dim in dims if dim in asked}),
        fill_value=fill,
        attributes=attrs,
        dimension_names=None if is_v2 else dims,
        # With no fill value, Zarr v2 leaves an unwritten chunk undefined.
        config={"write_empty_chunks": fill is None},
    )


def _box(shape: Sequence[int], cells: int, asked: Mapping[int, int]) -> tuple[int, ...]:
    """About so many cells. Besides the lengths asked for, the last axes are kept whole for as long as they fit."""
    sizes = [max(size, 1) for size in shape]
    lengths = {axis: sizes[axis] if length == -1 else min(sizes[axis], length) for axis, length in asked.items()}
    for axis in reversed(range(len(sizes))):
        lengths.setdefault(axis, min(sizes[axis], max(1, cells // math.prod(lengths.values()))))
    return tuple(lengths[axis] for axis in range(len(sizes)))


def _batches(shape: Sequence[int], chunk: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Boxes of whole chunks that cover an array."""
    counts = [-(-size // length) for size, length in zip(shape, chunk, strict=True)]
    steps = np.multiply(chunk, _box(counts, min(BATCH_CHUNKS, BATCH_CELLS // math.prod(chunk)), {})).tolist()
    along = zip(shape, steps, strict=True)
    return itertools.product(*([slice(start, start + step) for start in range(0, size, step)] for size, step in along))


def _check_chunks(chunks: Any, dims: Sequence[str]) -> None:
    if not isinstance(chunks, Mapping):
        raise OutputError("chunks gives a length for each dimension, such as {'time': 24}.")
    for dim, length in chunks.items():
        if dim not in dims:
            raise OutputError(f"chunks names {dim!r}, which is not a dimension. {suggest(str(dim), dims)}")
        if not isinstance(length, int) or (length < 1 and length != -1):
            raise OutputError(f"The chunk length of {dim} must be a positive integer, or -1 for all of it.")


@contextmanager
def _replacing_store(path: str | os.PathLike[str], overwrite: bool) -> Iterator[str]:
    """A folder cannot be renamed over another, so an old store steps aside at the last moment."""
    target = os.path.realpath(os.path.expanduser(path))
    aside = os.path.join(os.path.dirname(target), f".sciduck-{uuid.uuid4().hex}")
    try:
        with replacing(path if "://" in os.fspath(path) else target) as temporary:
            _check_replaceable(target, overwrite)
            yield temporary
            check_stopped()
            if _check_replaceable(target, overwrite):
                os.rename(target, aside)
    finally:
        if os.path.exists(aside) and os.path.exists(target):
            shutil.rmtree(aside)
        elif os.path.exists(aside):
            os.rename(aside, target)


def _check_replaceable(target: str, overwrite: bool) -> bool:
    """Whether there is a store to replace."""
    if not os.path.exists(target) or (os.path.isdir(target) and not os.listdir(target)):
        return False
    if not os.path.isdir(target) or _ROOT_DOCUMENTS.isdisjoint(os.listdir(target)):
        raise OutputError(
            f"{target} already exists and is not a Zarr store, so it is never replaced. Pick another path."
        )
    if not overwrite:
        raise OutputError(f"{target} already exists. To replace it, pass overwrite=True, or (OVERWRITE) in COPY.")
    for folder, _, _ in os.walk(target, onerror=_raise):
        if not os.access(folder, os.W_OK | os.X_OK):
            raise OutputError(f"Cannot replace {target}: {folder} is write-protected. Nothing was changed.")
    return True


def _raise(error: OSError) -> None:
    raise error
