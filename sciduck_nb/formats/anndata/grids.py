"""Builds one table of an AnnData from its axes and its members."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.anndata.axes import AxisField
from sciduck_nb.formats.anndata.elements import Frame, Unreadable, Values
from sciduck_nb.quoting import quote
from sciduck_nb.tables import Field, Grid, distinct_names, fold_case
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
        with self.reading():
            fields = [*map(self._axis_field, self.axes), *self._member_fields()]
            hidden, ambiguous = self._hidden_fields({fold_case(field.name) for field in fields})
        if not nan_is_null:
            fields, hidden = ([replace(field, nan_is_null=False) for field in some] for some in (fields, hidden))
        sizes = dict(zip(self.dims, self.shape, strict=True))
        grid = Grid(self.label, sizes, fields + hidden, self.stamp)
        if any(map(is_sparse, fields)):
            stored_only = not self.has_zeros if stored_only is None else stored_only
            grid = SparseGrid(self.label, sizes, grid.columns, self.stamp, stored_only)
        grid.ambiguous = ambiguous
        return grid

    def _axis_field(self, axis: Axis) -> Field:
        if axis.frame is None or axis.frame.index is None:
            return Field.positions(axis.name, axis.name, axis.size)
        described = _described(axis.name, (axis.name,), axis.frame.index().as_labels(), "dimension")
        return AxisField(**described, owner=self.owner, frame=axis.path, positions_name=_positions_name(axis))

    def _member_fields(self) -> list[Field]:
        taken, names = set(map(fold_case, self.dims)), []
        for member in self.members:
            names.append(member.path if fold_case(member.name) in taken else member.name)
            taken.add(fold_case(names[-1]))
        names = distinct_names([*self.dims, *names])[len(self.dims) :]
        role = "variable" if self.frame is None else "coordinate"
        values = [_checked(member, self.shape) for member in self.members]
        if values and self.frame is None and all(isinstance(one.array, Unreadable) for one in values):
            raise SourceError(values[0].array.label)
        fields = [Field(**_described(name, self.dims, one, role)) for name, one in zip(names, values, strict=True)]
        return fields + [
            replace(field, name=member.alias, hidden=True)
            for field, member in zip(fields, self.members, strict=True)
            if member.alias and fold_case(member.alias) not in map(fold_case, [*self.dims, *names])
        ]

    def _hidden_fields(self, taken: set[str]) -> tuple[list[Field], dict[str, str]]:
        """Positions, and the columns of each axis's frame: as "obs.name", and bare where that is unambiguous."""
        hidden: list[Field] = []
        bare: dict[str, list[tuple[str, Field]]] = defaultdict(list)

        def add(field: Field, name: str) -> None:
            if fold_case(name) not in taken:
                taken.add(fold_case(name))
                hidden.append(replace(field, name=name, hidden=True, role="coordinate"))

        for axis in self.axes:
            if axis.frame is None or axis.frame.index is None:
                continue
            positions = AxisField.positions("", axis.name, axis.size, owner=self.owner, frame=axis.path)
            add(positions, _positions_name(axis))
            if axis.alias:
                add(self._axis_field(axis), axis.alias)
                add(positions, _positions_name(replace(axis, name=axis.alias)))
            columns: Mapping[str, Callable[[], Values]] = axis.frame.columns
            for name, column in zip(distinct_names(list(columns)), columns.values(), strict=True):
                values = _checked(Member(name, f"{axis.path}/{name} of {self.label}", column), (axis.size,))
                field = Field(**_described(name, (axis.name,), values, "coordinate"))
                for prefix in filter(None, (axis.name, axis.alias)):
                    add(field, f"{prefix}.{name}")
                bare[fold_case(name)].append((f"{axis.name}.{name}", field))
        ambiguous = {}
        for name, ((first, field), *others) in bare.items():
            if not others:
                add(field, field.name)
            elif name not in taken:
                ambiguous[name] = (
                    f"{field.name} is a column of both {' and '.join(self.dims)} in {self.label}. "
                    f"Write {quote(first)} or {quote(others[0][0])}."
                )
        return hidden, ambiguous


def _positions_name(axis: Axis) -> str:
    """It gives way to a column of the frame that has its name."""
    return distinct_names([*(axis.frame.columns if axis.frame else ()), f"{axis.name}_idx"])[-1]


def _described(name: str, dims: tuple[str, ...], values: Values, role: str) -> dict[str, Any]:
    return {"name": name, "dims": dims, "role": role, **vars(values)}


def _checked(member: Member, shape: tuple[int, ...]) -> Values:
    try:
        values = member.open()
    except SourceError as error:
        return Values.of(Unreadable(shape, str(error)))
    if values.array.shape == shape:
        return values
    reason = f"{values.array.label} has shape {values.array.shape}, but its table has {shape}. Write it again."
    return Values.of(Unreadable(shape, reason))
