"""Virtual datasets. The library gives fill values for a source that it cannot open, so every source is checked here."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from h5py import h5s

from sciduck_nb.errors import LimitError, SourceError
from sciduck_nb.formats.hdf5.files import Found, Handles
from sciduck_nb.formats.hdf5.filters import load_plugins
from sciduck_nb.tables import ChunkedArray, Region, Shared

DEEPEST = 8
#: The positions that a selection takes along each axis.
Axes = list[range | np.ndarray]


@dataclass(frozen=True)
class Mapping:
    """The cells at `targets` are those of `source` at `origins`. `pairs` matches up their axes longer than one."""

    source: ChunkedArray
    targets: Axes
    origins: Axes
    pairs: dict[int, int]


def array_of(
    handles: Handles,
    found: Found,
    by_library: ChunkedArray,
    open_source: Callable[[Handles, Found], ChunkedArray],
    depth: int,
) -> ChunkedArray:
    """Reads the sources itself when each is a regular block of numbers. Otherwise the library reads them."""
    if depth >= DEEPEST:
        raise LimitError(f"{found.label} nests virtual datasets more than {DEEPEST} deep. Does one refer to itself?")
    properties, shape = found.id.get_create_plist(), found.id.shape
    mappings, sources = list[Mapping | None](), dict[tuple[str, str], ChunkedArray]()
    for number in range(properties.get_virtual_count()):
        names = properties.get_virtual_filename(number), properties.get_virtual_dsetname(number)
        space = properties.get_virtual_vspace(number)
        # A name with %b stands for a series of sources, and the dataset ends where that does.
        is_series = any("%b" in name.replace("%%", "") for name in names)
        # One file at a time, since there may be more of them than file descriptors.
        if names not in sources:
            with Handles() as own:
                file, path = (name.replace("%b", "0").replace("%%", "%") for name in names)
                holder = handles if file == "." else own
                sources[names] = open_source(holder, _source(holder, found, file, path))
        origin = properties.get_virtual_srcspace(number)
        plain = not is_series and by_library.dtype.kind in "iufbc" and len(by_library.shape) == len(shape) > 0
        mappings.append(_mapping(found, sources[names], space, origin) if plain else None)
    if mappings and all(mappings):
        fill = np.zeros(1, by_library.dtype)
        if properties.fill_value_defined():
            properties.get_fill_value(fill)
        usable = [mapping for mapping in mappings if mapping and all(map(len, mapping.targets))]
        return VirtualArray(by_library, usable, fill[0])
    if by_library.remote and any(file != "." for file, _ in sources):
        raise SourceError(f"{found.label} is a virtual dataset too intricate to read remotely. Download its files.")
    return Guarded(by_library, list(sources.values()))


def _source(handles: Handles, found: Found, name: str, path: str) -> Found:
    file = found.file if name == "." else found.file.beside(name, "HDF5_VDS_PREFIX")
    if file is None:
        raise SourceError(
            f"{found.label} is a virtual dataset whose source, {path} in {name}, is missing. "
            f"Put that file beside {found.file}."
        )
    try:
        return handles.dataset(file, path)
    except SourceError as error:
        raise SourceError(f"{found.label} is a virtual dataset with an unreadable source. {error}") from error


def _mapping(found: Found, source: ChunkedArray, space: Any, origin: Any) -> Mapping | None:
    targets, origins = _axes(space, found.id.shape), _axes(origin, source.shape)
    if targets is None or origins is None:
        return None
    long_targets, long_origins = ([n for n, along in enumerate(axes) if len(along) != 1] for axes in (targets, origins))
    inside = len(origins) == len(source.shape) and all(
        not len(along) or along[-1] < size for along, size in zip(origins, source.shape, strict=True)
    )
    if not inside or math.prod(map(len, targets)) != math.prod(map(len, origins)):
        raise SourceError(f"{found.label} is a virtual dataset that does not fit its source, {source.label}.")
    if [len(targets[n]) for n in long_targets] != [len(origins[n]) for n in long_origins]:
        return None
    return Mapping(source, targets, origins, dict(zip(long_targets, long_origins, strict=True)))


def _axes(space: Any, shape: tuple[int, ...]) -> Axes | None:
    if space.get_select_type() == h5s.SEL_ALL:
        return [range(size) for size in shape]
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    axes: Axes = []
    for start, stride, count, block in zip(*space.get_regular_hyperslab(), strict=True):
        if h5s.UNLIMITED in (count, block):
            return None
        if count == 1 or stride == block:
            axes.append(range(start, start + count * block))
        else:
            axes.append((start + stride * np.arange(count)[:, None] + np.arange(block)).reshape(-1))
    return axes


class Guarded(ChunkedArray):
    """A virtual dataset that the library reads, for as long as its sources stay as they were."""

    edges = None

    def __init__(self, by_library: ChunkedArray, sources: list[Any]) -> None:
        self.label, self.shape, self.dtype = by_library.label, by_library.shape, by_library.dtype
        self.by_library, self.remote = by_library, by_library.remote
        self.stored = _stored(sources)

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        for source in self.stored:
            load_plugins(source.filters)
        values = self.by_library.read(region, shared)
        for source in self.stored:
            source.check_unchanged()
        return values


def _stored(arrays: list[Any]) -> list[Any]:
    """The ordinary datasets behind some arrays, which may be virtual themselves."""
    return [
        each for array in arrays for each in (array.stored if isinstance(array, Guarded | VirtualArray) else [array])
    ]


class VirtualArray(ChunkedArray):
    reads_part = spans_chunks = True

    def __init__(self, by_library: ChunkedArray, mappings: list[Mapping], fill: Any) -> None:
        self.label, self.shape, self.dtype = by_library.label, by_library.shape, by_library.dtype
        self.mappings, self.fill, self.remote = mappings, fill, by_library.remote
        self.stored = _stored([mapping.source for mapping in mappings])
        self.bounds = np.array([[(along[0], along[-1]) for along in m.targets] for m in mappings], np.int64)
        self.bounds = self.bounds.reshape(len(mappings), len(self.shape), 2)
        self.edges = None
        if any(mapping.source.edges for mapping in mappings):
            self.edges = tuple(map(self._edges_along, range(len(self.shape))))

    def _edges_along(self, axis: int) -> np.ndarray:
        edges = [np.array([0, self.shape[axis]]), self.bounds[:, axis, 0]]
        for mapping in self.mappings:
            if axis in mapping.pairs and mapping.source.edges:
                own, targets = mapping.pairs[axis], mapping.targets[axis]
                places = {_position(mapping.origins[own], edge) for edge in mapping.source.edges[own].tolist()}
                edges.append(np.array([targets[place] for place in places if place < len(targets)], np.int64))
        return np.unique(np.concatenate(edges).clip(0, self.shape[axis]))

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        shape = tuple(part.stop - part.start for part in region)
        starts, stops = [part.start for part in region], [part.stop for part in region]
        near = np.flatnonzero(((self.bounds[..., 0] < stops) & (self.bounds[..., 1] >= starts)).all(axis=1))
        pieces = [piece for number in near if (piece := _piece(self.mappings[number], region, shared))]
        if pieces and pieces[-1][1].shape == shape:
            return pieces[-1][1]
        result = np.full(shape, self.fill, self.dtype)
        for place, values in pieces:
            result[place] = values
        return result


def _position(along: range | np.ndarray, cell: int) -> int:
    """How many of the positions come before a cell."""
    return min(max(cell - along.start, 0), len(along)) if isinstance(along, range) else int(along.searchsorted(cell))


def _piece(mapping: Mapping, region: Region, shared: Shared) -> tuple[Any, np.ndarray] | None:
    """An index into the region, and the source's values for it."""
    targets, origins = [], list(mapping.origins)
    for axis, (along, part) in enumerate(zip(mapping.targets, region, strict=True)):
        wanted = slice(_position(along, part.start), _position(along, part.stop))
        targets.append(along[wanted])
        if axis in mapping.pairs:
            origins[mapping.pairs[axis]] = origins[mapping.pairs[axis]][wanted]
    if not all(map(len, targets)):
        return None
    box = tuple(slice(int(along[0]), int(along[-1]) + 1) for along in origins)
    values = mapping.source.read(box, shared)[_index(origins, box)]
    return _index(targets, region), values.reshape(tuple(map(len, targets)))


def _index(axes: Axes, box: Region) -> Any:
    spans = list(zip(axes, box, strict=True))
    if all(isinstance(along, range) for along in axes):
        return (*(slice(along[0] - part.start, along[-1] + 1 - part.start) for along, part in spans), ...)
    return np.ix_(*(np.asarray(along) - part.start for along, part in spans))
