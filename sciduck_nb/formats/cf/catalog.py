"""Picks a table out of a hierarchy, by the arguments that `read_zarr` and `read_netcdf` share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from sciduck_nb.errors import SourceError, SqlError, listed, suggest
from sciduck_nb.formats import Call
from sciduck_nb.formats.cf import layout
from sciduck_nb.formats.cf.layout import Listing
from sciduck_nb.formats.cf.model import Group, Options, Variable
from sciduck_nb.tables import Collection, Grid, Table, fold_case

_ALIASES = {"table": "table_name", "group": "group_path", "array": "array_path"}
_TEXTS = ("table_name", "group_path", "array_path")


@dataclass(frozen=True)
class Selectors:
    table_name: str | None = None
    dims: tuple[str, ...] | None = None
    group_path: str | None = None
    array_path: str | None = None
    bounds: Any = None
    options: Options = Options()  # noqa: RUF009 (it is frozen)


_OPTIONS = tuple(option.name for option in fields(Options))
READ_ARGUMENTS = (*_TEXTS, "dims", "bounds", *_OPTIONS)


def selectors_of(call: Call, allowed: Sequence[str] = READ_ARGUMENTS, own: Sequence[str] = ()) -> Selectors:
    """The call's named arguments, checked. Those in `own` are the caller's to read. NULL is the same as absent."""
    given: dict[str, Any] = {}
    for key, value in call.named.items():
        name = _ALIASES.get(key, key)
        if name not in (*allowed, *own):
            raise SqlError(f"{call.name} has no argument {key}. {suggest(key, [*allowed, *own])}")
        if value is not None and name in given:
            alias = next(alias for alias, full in _ALIASES.items() if full == name)
            raise SqlError(f'{call.name}: use either {name} or "{alias}", not both. They are the same argument.')
        if value is not None and name not in own:
            given[name] = _checked(call.name, name, value)
    for first, second in (("table_name", "dims"), ("table_name", "array_path"), ("group_path", "array_path")):
        if first in given and second in given:
            raise SqlError(f"{call.name}: use either {first} or {second}, not both.")
    options = Options(**{name: given.pop(name) for name in _OPTIONS if name in given})
    return Selectors(**given, options=options)


def _checked(function: str, name: str, value: Any) -> Any:
    if name in _TEXTS:
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise SqlError(f"{function}: {name} must be text, not {value!r}.")
        return str(value) if name == "table_name" else str(value).strip().strip("/").strip()
    if name == "dims":
        if not isinstance(value, list | tuple) or not all(isinstance(dim, str) for dim in value):
            raise SqlError(f"{function}: dims must be a list of names, such as ['time', 'lat'], not {value!r}.")
        return tuple(value)
    if name in _OPTIONS:
        switch = {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())
        if switch is None:
            raise SqlError(f"{function}: {name} must be true or false, not {value!r}.")
        return switch
    return value


class Catalog:
    """The tables of one store."""

    def __init__(self, root: Group, metadata_function: str | None = None) -> None:
        self.root, self.label = root, root.label
        self._see_arrays = f" {metadata_function} lists every array." if metadata_function else ""

    def group(self, path: str) -> Group:
        group = self._group(path)
        if group is None:
            if self._variable(path):
                raise SourceError(f"{path} in {self.label} is an array, not a group. Use array_path := '{path}'.")
            known = (f"/{group.path}" for group in self.root.walk())
            raise SourceError(f"The group /{path} was not found in {self.label}. Its groups are: {listed(known)}.")
        return group

    def variable(self, path: str) -> Variable:
        variable = self._variable(path)
        if variable is None:
            if path and self._group(path):
                raise SourceError(f"{path} in {self.label} is a group, not an array. Use group_path := '{path}'.")
            try:
                hint = suggest(path, [v.path for group in self.root.walk() for v in group.variables.values()])
            except SourceError:
                hint = "The store cannot be listed."
            raise SourceError(f"The array {path!r} was not found in {self.label}. {hint}{self._see_arrays}")
        return variable

    def tables(self, group_path: str) -> list[Listing]:
        return layout.tables_of(self.group(group_path))

    def all_tables(self) -> list[Listing]:
        return [table for group in self.root.walk() for table in layout.tables_of(group)]

    def array_table(self, path: str, dims: tuple[str, ...] | None = None) -> Listing:
        variable = self.variable(path)
        if dims is not None and not variable.problem:
            check_labels(f"{path} in {self.label}", dims, variable.dims, named=any(variable.names or ()))
        return layout.table_of_array(variable, None if variable.problem else dims)

    def select(self, selectors: Selectors) -> Listing:
        if selectors.array_path is not None:
            return self.array_table(selectors.array_path, selectors.dims)
        path = selectors.group_path or ""
        if not path and "" in self.root.variables:
            return self.array_table("", selectors.dims)
        tables, name, dims = self.tables(path), selectors.table_name, selectors.dims
        if name is not None:
            matches = [table for table in tables if fold_case(table.name) == fold_case(name)]
            if len({table.dims for table in matches}) > 1:
                raise SourceError(
                    f"The name {name} fits several tables of {self._title(path)}. "
                    f"Pick one with {listed(f'dims := {list(table.dims)}' for table in matches)}."
                )
        else:
            matches = [table for table in tables if dims is None or table.dims == dims]
        if not matches and (dims == () or fold_case(name or "") == "scalar"):
            group = self.group(path)
            scalars = [variable for variable in group.variables.values() if not variable.shape and not variable.problem]
            matches = [layout.table_of(group, scalars)] if scalars else []
        if len({table.dims for table in matches}) == 1:
            return matches[0]
        raise SourceError(self._no_single_table(path, tables, selectors))

    def read(self, selectors: Selectors) -> Table | Collection:
        return opened(self.select(selectors), selectors)

    def _title(self, path: str) -> str:
        return f"group /{path} of {self.label}"

    def _no_single_table(self, path: str, tables: list[Listing], selectors: Selectors) -> str:
        if not tables:
            return self._no_tables(path)
        known = listed(f"{table.name} (dims := {list(table.dims)}: {listed(table.data_vars, 4)})" for table in tables)
        way_out = "Pick one with table_name := or dims :=, or one array with array_path :=."
        if selectors.table_name is not None:
            return (
                f"There is no table named {selectors.table_name!r} in {self._title(path)}. It has: {known}. {way_out}"
            )
        if selectors.dims is not None:
            return f"No table of {self._title(path)} has the dims {list(selectors.dims)}. It has: {known}. {way_out}"
        return f"There are multiple tables in {self._title(path)}: {known}. {way_out}"

    def _no_tables(self, path: str) -> str:
        everything = [variable for group in self.root.walk() for variable in group.variables.values()]
        if not everything:
            return f"There are no arrays in {self.label}."
        own = [variable for variable in everything if variable.group.path == path]
        sentences = [f"There are no data variables with dimension names in {self._title(path)}."]
        sentences += [variable.problem for variable in own if variable.problem][:3]
        if elsewhere := dict.fromkeys(f"'{table.group}'" for table in self.all_tables()):
            sentences.append(f"Other groups have tables; use group_path := {listed(elsewhere)}.")
        if arrays := [v.path for v in own or everything if not v.problem and (own or not v.names)]:
            sentences.append(f"Read one array with array_path := '{arrays[0]}', from: {listed(arrays)}.")
        return " ".join(sentences)

    def _group(self, path: str) -> Group | None:
        group: Group | None = self.root
        for name in path.split("/") if path else ():
            group = group.group(name) if group else None
        return group

    def _variable(self, path: str) -> Variable | None:
        folder, _, name = path.rpartition("/")
        group = self._group(folder)
        return group.variable(name) if group else None


def check_labels(label: str, labels: tuple[str, ...], dims: Sequence[str], named: bool) -> None:
    if len(labels) != len(dims):
        raise SqlError(f"dims has {len(labels)} names, but {label} has {len(dims)} dimensions.")
    if named and labels != tuple(dims):
        raise SqlError(f"dims {list(labels)} does not match the names of {label}, which are {list(dims)}.")
    if not named and (not all(map(str.strip, labels)) or len(set(map(fold_case, labels))) < len(labels)):
        raise SqlError(f"The names in dims {list(labels)} must be non-empty and distinct, ignoring case.")


def opened(table: Listing, selectors: Selectors) -> Table | Collection:
    if table.problem:
        raise SourceError(table.problem)
    grid = table.open(selectors.options)
    if selectors.bounds is not None:
        from sciduck_nb.formats.cf.bounds import restrict

        restrict(grid, selectors.bounds)
    return PartlyReadable(grid, table) if table.unreadable else grid


class PartlyReadable(Collection):
    """A table with variables that cannot be opened. A query that names only the others can still run."""

    def __init__(self, grid: Grid, table: Listing) -> None:
        opener: Callable[[], Table] = lambda: grid  # noqa: E731
        super().__init__(grid.label, {table.name: opener})
        self.readable = {fold_case(column.name) for column in grid.columns if column.role == "variable"}
        self.unreadable = table.unreadable

    def choose(self, names: set[str], star: bool) -> str:
        named = [problem for name, problem in self.unreadable.items() if fold_case(name) in names]
        if named or star or not names & self.readable:
            others = " The table's other variables can be selected by name." if self.readable else ""
            raise SourceError((named or list(self.unreadable.values()))[0] + others)
        return super().choose(names, star)
