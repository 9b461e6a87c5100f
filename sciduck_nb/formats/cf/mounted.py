"""A hierarchy as a schema of tables, whose bare name means the table that a query's columns call for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from sciduck_nb.errors import SourceError, listed, suggest
from sciduck_nb.formats.cf import layout
from sciduck_nb.formats.cf.catalog import Catalog, Selectors, opened
from sciduck_nb.formats.cf.model import Group, Options, Variable, names_in
from sciduck_nb.tables import Collection, Field, GridCollection, Member, Table, fold_case

#: Starts a choice that is one array, by its path. A table's name cannot start with a slash.
_ARRAY = "/"
_WHOLE = "*"


class Mounted(Collection):
    """One group. Under it are its tables, its subgroups, and each array that is in no table.

    With `scanned`, as for `FROM 'path'`, the bare name is the group's one table as the table function gives it.
    """

    def __init__(self, catalog: Catalog, group: Group, scanned: bool = False) -> None:
        self.catalog, self.group, self.scanned, self.label = catalog, group, scanned, group.title

    @cached_property
    def tables(self) -> dict[str, Callable[[], Any]]:  # type: ignore[override]
        """Every table at or below this group, by its path from here."""
        tables = self._own()
        for name, group in self.group.groups.items():
            inner = self.subgroup(group)
            paths = inner.tables.items() if isinstance(inner, Collection) else ()
            tables.update({f"{name}/{path}": table for path, table in paths})
        return tables

    def subgroup(self, group: Group) -> Collection:
        return type(self)(self.catalog, group, self.scanned)

    def default_array(self) -> Variable | None:
        """What the bare name means when the group has no table."""
        arrays = [variable for group in self.group.walk() for variable in group.variables.values()]
        return arrays[0] if len(arrays) == 1 and not (arrays[0].names and arrays[0].path) else None

    def table(self, name: str) -> Table | Collection:  # type: ignore[override]
        below = {key: partial(self.subgroup, group) for key, group in self.group.groups.items()}
        arrays = {key: partial(self._array, variable.path) for key, variable in self.group.variables.items()}
        nearby: dict[str, Callable[[], Any]] = {**arrays, **below, **self._own()}
        matches = [name] if name in nearby else [key for key in nearby if fold_case(key) == fold_case(name)]
        if len(matches) == 1:
            return nearby[matches[0]]()
        first, slash, rest = name.partition("/")
        if slash and first in below:
            return below[first]().table(rest)
        raise SourceError(f"{self.label} has no table {name!r}. {suggest(name, self.tables)}")

    def choose(self, names: set[str], star: bool) -> str:
        for broken in self.group.variables.values():
            if broken.problem and fold_case(broken.name) in names:
                raise SourceError(broken.problem)
        listings, own = self._listings, self._grids
        data = [
            v for key, v in self.group.variables.items() if fold_case(key) in names and self.group.roles[key] == "data"
        ]
        if len(data) == 1 and not data[0].problem and len(set(data[0].dims)) < len(data[0].dims):
            # A covariance matrix has one dimension twice, so it shares a table with nothing.
            return _ARRAY + data[0].path
        holds = own is not None and any(m.role == "variable" and fold_case(k) in names for k, m in own.members.items())
        if own is None or not listings:
            if variable := self.default_array():
                return _ARRAY + variable.path
            if not listings and (inner := self._only_subgroup(names)):
                return f"{inner}/{self.subgroup(self.group.groups[inner]).choose(names, star)}"
        elif not holds and not self.scanned and (inner := self._only_subgroup(names, by_name=True)):
            return f"{inner}/{self.subgroup(self.group.groups[inner]).choose(names, star)}"
        if own is None and len(listings) > 1 and not (self.scanned and star):
            named = [t for t in listings if any(fold_case(path.rpartition("/")[2]) in names for path in t.data_vars)]
            if len(named) == 1 and named[0].is_named:
                return named[0].name
        # The table function's table lacks the scalars that are not coordinates.
        scalars = {fold_case(k) for k, role in self.group.roles.items() if role == "scalar"}
        is_enough = len(listings) == 1 and names.isdisjoint(scalars - set(map(fold_case, self.group.auxiliary)))
        if own is None or (self.scanned and listings and (is_enough or star or not holds)):
            return _WHOLE + (self._whole.choose(names, star) if isinstance(self._whole, Collection) else "")
        return own.choose(names, star)

    def bare(self, name: str) -> Table:
        if name.startswith(_ARRAY):
            table = self._array(name.removeprefix(_ARRAY))
            if len(self.group.variables) != 1:
                table.note = f"{self.label} is its array {name.removeprefix(_ARRAY)}"
            return table
        if name.startswith(_WHOLE):
            found = self._whole
            return found.bare(name.removeprefix(_WHOLE)) if isinstance(found, Collection) else found
        first, slash, rest = name.partition("/")
        if slash and first in self.group.groups:
            return self.subgroup(self.group.groups[first]).bare(rest)
        if self._grids is None:
            return self.table(name)  # type: ignore[return-value]
        grid = self._grids.bare(name)
        if broken := [variable.name for variable in self.group.variables.values() if variable.problem]:
            grid.note = f"{grid.note or self.label}; {listed(broken)} cannot be read"
        return grid

    def _own(self) -> dict[str, Callable[[], Any]]:
        own: dict[str, Callable[[], Any]] = dict(self._grids.tables) if self._grids else {}
        covered = {member.name for member in self._grids.members.values()} if self._grids else set()
        for table in self._listings:
            if table.name not in own and not table.problem and not table.name_clashes:
                own[table.name] = partial(opened, table, Selectors())
                covered.update(path.rpartition("/")[2] for path in table.data_vars)
        for name, variable in self.group.variables.items():
            if name not in covered and not variable.problem:
                own.setdefault(name or "value", partial(self._array, variable.path))
        return own

    def _array(self, path: str) -> Any:
        return self.catalog.read(Selectors(array_path=path))

    def _only_subgroup(self, names: set[str], by_name: bool = False) -> str | None:
        """The subgroup that alone holds a variable named in the query, or else that alone holds anything."""
        inside = {
            key: {fold_case(name) for inner in group.walk() for name in inner.variables if inner.roles[name] == "data"}
            for key, group in self.group.groups.items()
        }
        holding = [key for key, held in inside.items() if held & names]
        holding = holding or [key for key, held in inside.items() if held and not by_name]
        return holding[0] if len(holding) == 1 else None

    @cached_property
    def _whole(self) -> Table | Collection:
        return self.catalog.read(Selectors(group_path=self.group.path))

    @cached_property
    def _listings(self) -> list[layout.Listing]:
        return layout.tables_of(self.group)

    @cached_property
    def _grids(self) -> GridCollection | None:
        """The group as xarray would see it. None unless each dimension has one length."""
        group, sizes = self.group, dict[str, int]()
        usable = {name: v for name, v in group.variables.items() if not v.problem and (v.names or not v.shape) and name}
        for variable in usable.values():
            for dim, size in zip(variable.dims, variable.shape, strict=True):
                if sizes.setdefault(dim, size) != size:
                    return None
        if not usable or any(table.problem for table in self._listings):
            return None
        inherited = [*map(group.coordinate, sizes), *map(group.find, group.auxiliary)]
        for found in filter(None, inherited):
            if not found.problem and tuple(sizes.get(dim) for dim in found.dims) == found.shape:
                usable.setdefault(found.name, found)
        mappings = {name for variable in usable.values() for name in names_in(variable.attrs, "grid_mapping")}
        members = []
        for name, variable in usable.items():
            role = {"data": "variable", "bounds": "support"}.get(group.roles.get(name, ""), "coordinate")
            if variable.names == (name,):
                role = "dimension"
            elif group.roles.get(name) == "scalar" and name not in group.auxiliary:
                role = "support" if name in mappings else "variable"
            members.append(Member(name, variable.dims, role, partial(_field, variable, role)))
        for extra in {extra.name: extra for v in usable.values() for extra in v.extra_fields(v.dims)}.values():
            members.append(Member(extra.name, extra.dims, "support", partial(_renamed, extra)))
        return GridCollection(self.label, sizes, members, group.stamp(list(usable.values())), group.attrs)


def _field(variable: Variable, role: Any, name: str) -> Field:
    return variable.field(name, variable.dims, "variable" if role == "support" else role, Options())


def _renamed(field: Field, name: str) -> Field:
    return replace(field, name=name, hidden=True)
