"""Which of a dataset's grids its bare name means."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sciduck_nb.errors import SourceError, listed
from sciduck_nb.tables.grid import Field, Grid
from sciduck_nb.tables.table import Collection, Table, distinct_names, fold_case


@dataclass(frozen=True)
class Member:
    """A variable or coordinate of a dataset, described without opening it."""

    name: str
    dims: tuple[str, ...]
    #: 'dimension', 'coordinate', 'variable', or 'support' for bounds and grid mappings.
    role: str
    #: Builds the column, given its name in the table. It reads no chunk of a variable.
    open: Callable[[str], Field]


class GridCollection(Collection):
    """The members of a dataset, as one grid for each set of dimensions that a variable has."""

    def __init__(
        self,
        label: str,
        sizes: Mapping[str, int],
        members: Sequence[Member],
        stamp: Callable[[], Hashable] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.sizes, self.stamp, self.attrs = dict(sizes), stamp, attrs
        labelled = {member.name for member in members if member.role == "dimension"}
        unlabelled = [
            Member(dim, (dim,), "dimension", partial(Field.positions, dim=dim, size=size))
            for dim, size in sizes.items()
            if dim not in labelled
        ]
        order = {"dimension": 0, "coordinate": 1}
        # No row can hold an array that has one dimension twice.
        usable = [member for member in (*members, *unlabelled) if len(set(member.dims)) == len(member.dims)]
        usable.sort(key=lambda member: order.get(member.role, 2))
        self.members = dict(zip(distinct_names([member.name for member in usable]), usable, strict=True))

        shapes: dict[frozenset[str], tuple[str, ...]] = {}
        for member in usable:
            if member.role == "variable":
                shapes.setdefault(frozenset(member.dims), member.dims)
        if not shapes and sizes:
            shapes[frozenset(sizes)] = tuple(sizes)
        candidates = len(shapes)
        for member in usable:
            shapes.setdefault(frozenset(member.dims), member.dims)
        names = distinct_names(["_".join(dims) or "scalar" for dims in shapes.values()])
        self.dims_of = dict(zip(names, shapes.values(), strict=True))
        self.candidates = names[:candidates]
        super().__init__(label, {name: partial(self._grid, name, bare=False) for name in names})

    def choose(self, names: set[str], star: bool) -> str:
        named = [member for name, member in self.members.items() if fold_case(name) in names]
        needed = {dim for member in named for dim in member.dims}
        covering = [name for name in self.candidates if needed <= set(self.dims_of[name])]
        if not covering and len({member.dims for member in named if member.role == "variable"}) < 2:
            covering = [name for name, dims in self.dims_of.items() if needed == set(dims)]
        if not covering:
            if not named:
                raise SourceError(f"{self.label} holds no variables.")
            used = listed(f"{member.name}({', '.join(member.dims)})" for member in named)
            raise SourceError(f"No table of {self.label} holds all of {used}. Join its tables: {self._summary()}.")
        if not star and any(member.role == "variable" for member in named):
            # An empty dimension must not make a table look small: it would leave the variable no rows.
            ranks = {name: self._extent(name, shortest=1) for name in covering}
        else:
            ranks = {name: tuple(-measure for measure in self._extent(name)) for name in covering}
        best = [name for name in covering if ranks[name] == min(ranks.values())]
        if len(best) > 1:
            raise SourceError(
                f"{self.label} could mean any of {listed(best)}. Name a variable, or one table: {self._summary()}."
            )
        return best[0]

    def bare(self, name: str) -> Table:
        if name not in self.dims_of:
            return self.table(name)
        grid = self._grid(name, bare=True)
        left_out = [
            key
            for key, member in self.members.items()
            if member.role == "variable" and fold_case(key) not in grid.by_name
        ]
        if len(self.candidates) > 1:
            grid.note = f"{self.label} is its table {name}" + (f", without {listed(left_out)}" if left_out else "")
        return grid

    def _extent(self, name: str, shortest: int = 0) -> tuple[int, ...]:
        dims = self.dims_of[name]
        return math.prod(max(self.sizes[dim], shortest) for dim in dims), len(dims)

    def _summary(self) -> str:
        def variables(name: str) -> str:
            dims = set(self.dims_of[name])
            return listed((key for key, m in self.members.items() if m.role == "variable" and set(m.dims) == dims), 5)

        return listed(f"{name} ({variables(name)})" for name in self.candidates)

    def _grid(self, name: str, bare: bool) -> Grid:
        dims = self.dims_of[name]
        inside = {key: member for key, member in self.members.items() if set(member.dims) <= set(dims)}
        fields = []
        for key, member in inside.items():
            field = member.open(key)
            partial_cover = len(member.dims) < len(dims)
            if partial_cover and (member.role == "support" or (member.role == "variable" and not bare)):
                field = replace(field, hidden=True)
            fields.append(field)
        fields.sort(key=lambda field: dims.index(field.dims[0]) if field.role == "dimension" else len(dims))
        return Grid(self.label, {dim: self.sizes[dim] for dim in dims}, fields, self.stamp, self.attrs)
