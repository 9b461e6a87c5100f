"""Writes a result as a Zarr store."""

from __future__ import annotations

import math
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import xarray as xr

from sciduck_nb.errors import OutputError, suggest
from sciduck_nb.session.gridding import Gridder
from sciduck_nb.storage.output import replacing
from sciduck_nb.storage.threads import check_stopped

if TYPE_CHECKING:
    from sciduck_nb.session.result import Result

CHUNK_CELLS = 1 << 20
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
        for variable in dataset.variables.values():
            variable.encoding["chunks"] = _chunk_shape(variable, chunks or {})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            try:
                dataset.to_zarr(temporary, mode="w-", zarr_format=zarr_format, consolidated=True)
            except (TypeError, ValueError) as error:
                raise OutputError(f"Cannot write {path}: {error}. Nothing was changed.") from error
    return gridder.row_count


def _check_chunks(chunks: Any, dims: Sequence[str]) -> None:
    if not isinstance(chunks, Mapping):
        raise OutputError("chunks gives a length for each dimension, such as {'time': 24}.")
    for dim, length in chunks.items():
        if dim not in dims:
            raise OutputError(f"chunks names {dim!r}, which is not a dimension. {suggest(str(dim), dims)}")
        if not isinstance(length, int) or (length < 1 and length != -1):
            raise OutputError(f"The chunk length of {dim} must be a positive integer, or -1 for all of it.")


def _chunk_shape(variable: xr.Variable, asked: Mapping[str, int]) -> tuple[int, ...]:
    """The last dimensions are kept whole for as long as they fit. A 1-D coordinate is read whole, so it is not cut."""
    sizes = {str(dim): max(size, 1) for dim, size in variable.sizes.items()}
    asked = {} if isinstance(variable, xr.IndexVariable) else asked
    lengths = {dim: size if asked[dim] == -1 else min(size, asked[dim]) for dim, size in sizes.items() if dim in asked}
    for dim in reversed(sizes):
        lengths.setdefault(dim, min(sizes[dim], max(1, CHUNK_CELLS // math.prod(lengths.values()))))
    return tuple(lengths[dim] for dim in sizes)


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
    return True
