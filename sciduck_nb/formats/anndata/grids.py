"""Builds one table of an AnnData from its axes and its members."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from sciduck_nb.errors import SourceError
from sciduck_nb.formats import opening
from sciduck_nb.formats.anndata.axes import AxisField
from sciduck_nb.formats.anndata.changes import Watch
from sciduck_nb.formats.anndata.elements import Frame, Unreadable, Values
from sciduck_nb.quoting import quote
from sciduck_nb.tables import Field, Grid, distinct_names, fold_case
from sciduck_nb.tables.deferred import DeferredField
from sciduck_nb.tables.sparse import SparseGrid, SparseMatrix, is_sparse


@dataclass(frozen=True)
class Axis:
    name: str
    size: int
    #: The frame that labels it, with its path inside the AnnData. With none, the column holds positions.
    frame: Frame | None = None
    path: str = ""
    #: Another name that reaches its labels, and with `_idx` its positions.
    alias: str | None = None


@dataclass(frozen=True)
class Member:
    name: str
    #: From the root of the store.
    path: str
    open: Callable[[], Values]
    #: Another name for its column, which `*` leaves out.
    alias: str | None = None


@dataclass(frozen=True)
class Listing:
    """One table, described without reading a chunk."""

    label: str
    #: The AnnData's own path from the root of the store, and that of the group in which this table is found.
    root: str
    group: str
    axes: Sequence[Axis]
    members: Sequence[Member]
    owner: Hashable
    stamp: Callable[[], Hashable] | None
    #: A context in which the store can be read.
    reading: Callable[[], Any]
    #: The frame whose columns are the members, if they are.
    frame: Frame | None = None
    #: Whether a sparse matrix has rows for its zeros, unless told otherwise.
    has_zeros: bool = False

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def name(self) -> str:
        return "_".join(self.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def data_vars(self) -> list[str]:
        return [member.path for member in self.members]

    @property
    def coord_vars(self) -> list[str]:
        paths = (f"{self.root}/{axis.path}/{axis.frame.index_name}".lstrip("/") for axis in self.axes if axis.frame)
        return list(dict.fromkeys(paths))

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        with self.reading():
            if self.frame is not None:
                return (self.frame.chunk_length(),) if self.frame.chunk_length else self.shape
            arrays = [_checked(member, self.shape).array for member in self.members]
        dense = [array.edges for array in arrays if array.edges and not isinstance(array, SparseMatrix)]
        lengths = [[int(np.diff(along).max(initial=0)) for along in edges] for edges in dense]
        return tuple(map(max, zip(*lengths, strict=True))) if lengths else self.shape

    def open(self, stored_only: bool | None = None, nan_is_null: bool = True) -> Grid:
        columns = _Columns(self, nan_is_null)
        with self.reading():
            fields = [*map(columns.labels, self.axes), *columns.members()]
            hidden, ambiguous = columns.hidden({fold_case(field.name) for field in fields})
        sizes = dict(zip(self.dims, self.shape, strict=True))
        if any(field.role == "variable" and is_sparse(field) for field in fields):
            stored_only = not self.has_zeros if stored_only is None else stored_only
            grid: Grid = SparseGrid(self.label, sizes, fields + hidden, columns.watch, stored_only)
        else:
            grid = Grid(self.label, sizes, fields + hidden, columns.watch)
        grid.ambiguous = ambiguous
        return grid


class _Columns:
    """Makes the fields of a listing. A frame's columns are opened when used, since an atlas has many."""

    def __init__(self, listing: Listing, nan_is_null: bool) -> None:
        self.listing, self.nan_is_null, self.watch = listing, nan_is_null, Watch(listing.stamp)

    def labels(self, axis: Axis) -> Field:
        if axis.frame is None or axis.frame.index is None:
            return Field.positions(axis.name, axis.name, axis.size)
        described = self._described(axis.name, (axis.name,), axis.frame.index().as_labels(), "dimension")
        return AxisField(**described, owner=self.listing.owner, frame=axis.path, positions_name=_positions_name(axis))

    def members(self) -> list[Field]:
        members, dims = self.listing.members, self.listing.dims
        taken, names = {"", *map(fold_case, dims)}, []
        for member in members:
            names.append(member.path if fold_case(member.name) in taken else member.name)
            taken.add(fold_case(names[-1]))
        names = distinct_names([*dims, *names])[len(dims) :]
        if self.listing.frame is not None:
            (axis,) = self.listing.axes
            openers = [self._opener(member, axis) for member in members]
            for opener in openers:
                opener()  # Every query needs their types, and the store is open now.
            return [self._column(axis, name, opener) for name, opener in zip(names, openers, strict=True)]
        values = [_checked(member, self.listing.shape) for member in members]
        if values and all(isinstance(one.array, Unreadable) for one in values):
            raise SourceError(values[0].array.label)
        fields = [Field(**self._described(n, dims, one, "variable")) for n, one in zip(names, values, strict=True)]
        return fields + [
            replace(field, name=member.alias, hidden=True)
            for field, member in zip(fields, members, strict=True)
            if member.alias and fold_case(member.alias) not in map(fold_case, [*dims, *names])
        ]

    def hidden(self, taken: set[str]) -> tuple[list[Field], dict[str, str]]:
        """Positions, and the columns of each axis's frame: as "obs.name", and bare where that is unambiguous."""
        fields: list[Field] = []
        bare: dict[str, list[tuple[str, Field]]] = defaultdict(list)
        for axis in self.listing.axes:
            if axis.frame is None or axis.frame.index is None:
                continue
            more = {"role": "coordinate", "hidden": True}
            prefixes = list(filter(None, (axis.name, axis.alias)))
            for prefix in prefixes:
                name, owner = _positions_name(replace(axis, name=prefix)), self.listing.owner
                fields.append(AxisField.positions(name, axis.name, axis.size, owner=owner, frame=axis.path, **more))
            if axis.alias:
                fields.append(replace(self.labels(axis), name=axis.alias, **more))  # type: ignore[arg-type]
            columns = axis.frame.columns
            for name, column in zip(distinct_names(list(columns)), columns.values(), strict=True):
                opener = self._opener(Member(name, f"{axis.path}/{name}", column), axis)
                fields += [self._column(axis, f"{prefix}.{name}", opener, hidden=True) for prefix in prefixes]
                bare[fold_case(name)].append((f"{axis.name}.{name}", self._column(axis, name, opener, hidden=True)))
        bare.pop("", None)
        fields += [field for (_, field), *others in bare.values() if not others]
        by_name: dict[str, Field] = {}
        for field in fields:
            by_name.setdefault(fold_case(field.name), field)
        ambiguous = {
            name: f"{field.name} is a column of both {' and '.join(self.listing.dims)} in {self.listing.label}. "
            f"Write {quote(first)} or {quote(others[0][0])}."
            for name, ((first, field), *others) in bare.items()
            if others and name not in taken and name not in by_name
        }
        return [field for name, field in by_name.items() if name not in taken], ambiguous

    def _described(self, name: str, dims: tuple[str, ...], values: Values, role: str) -> dict[str, Any]:
        self.watch.add(values.array)
        known = {"name": name, "dims": dims, "role": role, "nan_is_null": self.nan_is_null}
        return {**known, **vars(values), "cast": values.cast}

    def _opener(self, member: Member, axis: Axis) -> Callable[[], Values]:
        @cache
        def opened() -> Values:
            with opening(f"{member.path} in {self.listing.label}"), self.listing.reading():
                values = _checked(member, (axis.size,))
            self.watch.add(values.array)
            return values

        return opened

    def _column(self, axis: Axis, name: str, opener: Callable[[], Values], hidden: bool = False) -> Field:
        return DeferredField.along(axis.name, axis.size, opener, name=name, hidden=hidden, nan_is_null=self.nan_is_null)


def _positions_name(axis: Axis) -> str:
    """It gives way to a column of the frame that has its name."""
    return distinct_names([*(axis.frame.columns if axis.frame else ()), f"{axis.name}_idx"])[-1]


def _checked(member: Member, shape: tuple[int, ...]) -> Values:
    try:
        values = member.open()
    except SourceError as error:
        return Values.of(Unreadable(shape, str(error)))
    if values.array.shape == shape:
        return values
    reason = f"{values.array.label} has shape {values.array.shape}, but its table has {shape}. Write it again."
    return Values.of(Unreadable(shape, reason))
