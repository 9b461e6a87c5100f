"""The tables of a group: which variables share one, what it is called, and its columns."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from sciduck_nb.errors import listed
from sciduck_nb.formats.cf.model import Group, Options, Variable, names_in
from sciduck_nb.tables import Field, Grid, distinct_names, fold_case


@dataclass
class Listing:
    """A table, described without reading it."""

    group: str
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    #: A function, where finding it costs more than reading the table needs.
    chunk_shape: tuple[int, ...] | Callable[[], tuple[int, ...]]
    data_vars: Sequence[str]
    coord_vars: Sequence[str]
    open: Callable[[Options], Grid]
    #: The error to give if none of it can be read.
    problem: str | None = None
    #: By column, the error for each variable that cannot be opened. The grid leaves those out.
    unreadable: dict[str, str] = field(default_factory=dict)
    #: True when another table's name differs only by case.
    name_clashes: bool = False

    @property
    def is_named(self) -> bool:
        return not (self.problem or self.unreadable or self.name_clashes)


def tables_of(group: Group) -> list[Listing]:
    """Sorted by dimensions, then by shape."""
    shared: dict[tuple[tuple[str, ...], tuple[int, ...]], list[Variable]] = defaultdict(list)
    for name, variable in group.variables.items():
        if group.roles[name] == "data" and variable.names:
            shared[variable.dims, variable.shape].append(variable)
    misaligned = misalignment(group) if shared else None
    tables = [table_of(group, variables) for _, variables in sorted(shared.items())]
    by_dims: dict[tuple[str, ...], list[Listing]] = defaultdict(list)
    for table in tables:
        by_dims[table.dims].append(table)
    names = Counter(fold_case(table.name) for table in tables)
    for table in tables:
        table.name_clashes = names[fold_case(table.name)] > 1
        table.problem = misaligned or _different_shapes(group, by_dims[table.dims]) or table.problem
    return tables


def table_of(group: Group, variables: Sequence[Variable]) -> Listing:
    first = variables[0]
    coordinates = _coordinates(first)
    table = _listing(variables, first.dims, coordinates)
    columns = _column_names(distinct_names(first.dims), variables, [variable.name for variable in variables])
    readable = {name: variable for name, variable in columns.items() if not variable.problem}
    table.unreadable = {name: variable.problem for name, variable in columns.items() if variable.problem}
    table.open = partial(_grid, first, first.dims, coordinates, readable, lambda: group.auxiliary)
    for dim, size, coordinate in zip(first.dims, first.shape, coordinates, strict=True):
        if coordinate and coordinate.problem:
            table.problem = f"{coordinate.problem} It is the coordinate of the table {table.name}."
        elif coordinate and coordinate.shape != (size,):
            table.problem = (
                f"In {group.title}, {first.path} has {size} cells along {dim}, but the coordinate {coordinate.path} "
                f"has {coordinate.shape[0]}. Read one array with array_path := '{first.path}'."
            )
    return table


def table_of_array(variable: Variable, labels: Sequence[str] | None = None) -> Listing:
    """One array of any role. `labels` names the axes of an array that has no names of its own."""
    # Positions must not stand under the name of a coordinate that cannot be read.
    broken = [bool(found and found.problem) for found in _coordinates(variable)]
    dims = tuple(f"dim_{axis}" if broken[axis] else dim for axis, dim in enumerate(labels or variable.dims))
    coordinates = [
        found if found and found.shape == (size,) and not found.problem else None
        for found, size in zip(_coordinates(variable), variable.shape, strict=True)
    ]
    table = _listing([variable], dims, coordinates)
    columns = _column_names(distinct_names(dims), [variable], [variable.path])
    table.open = partial(_grid, variable, dims, coordinates, columns, lambda: names_in(variable.attrs, "coordinates"))
    table.problem = variable.problem
    return table


def misalignment(group: Group) -> str | None:
    """How a group's dimensions disagree with its parent's or with inherited coordinates, if they do."""
    if group.parent is None:
        return None
    above: dict[str, dict[int, Variable]] = defaultdict(dict)
    for dim, size, variable in _extents(group.parent):
        above[dim].setdefault(size, variable)
    for dim, size, variable in _extents(group):
        lengths = above.get(dim)
        if not lengths and (found := group.coordinate(dim)) and found.group is not group:
            lengths = {found.shape[0]: found}
        if lengths and size not in lengths:
            length, other = next(iter(lengths.items()))
            return (
                f"The {group.title} is not aligned with its parents: {dim} has length {size} in {variable.path} and "
                f"{length} in {other.path}. Read one array with array_path := '{variable.path}'."
            )
    return None


def _extents(group: Group) -> Iterable[tuple[str, int, Variable]]:
    for variable in group.variables.values():
        for name, size in zip(variable.names or (), variable.shape, strict=False):
            if name:
                yield name, size, variable


def _different_shapes(group: Group, tables: list[Listing]) -> str | None:
    if len(tables) == 1:
        return None
    tables = tables[::-1]
    shapes = listed((f"{listed(table.data_vars, 3)} {list(table.shape)}" for table in tables), 10)
    return (
        f"In {group.title}, arrays with the dimensions [{listed(tables[0].dims)}] have different shapes: {shapes}. "
        f"Read one with array_path := '{tables[0].data_vars[0]}'."
    )


def _coordinates(variable: Variable) -> list[Variable | None]:
    names = variable.names or [None] * len(variable.shape)
    return [variable.group.coordinate(name) if name else None for name in names]


def _listing(variables: Sequence[Variable], dims: tuple[str, ...], coordinates: Sequence[Variable | None]) -> Listing:
    first = variables[0]
    chunk_shapes = [variable.chunk_shape for variable in variables if not variable.problem] or [first.shape]
    return Listing(
        group=first.group.path,
        name="_".join(dims) or "scalar",
        dims=dims,
        shape=first.shape,
        chunk_shape=tuple(map(max, zip(*chunk_shapes, strict=True))),
        data_vars=[variable.path for variable in variables],
        coord_vars=list(dict.fromkeys(coordinate.path for coordinate in coordinates if coordinate)),
        open=partial(_grid, first, dims, coordinates, {}, list),
    )


def _column_names(dims: Sequence[str], variables: Sequence[Variable], wanted: Sequence[str]) -> dict[str, Variable]:
    taken, columns = set(map(fold_case, dims)), {}
    for variable, name in zip(variables, wanted, strict=True):
        if len(variables) == 1 and (not name or "/" in name or (name.isascii() and name.isdigit())):
            name = "value"
        elif fold_case(name) in taken:
            name = variable.path
        stem, number = name, 0
        while fold_case(name) in taken:
            number += 1
            name = f"{stem}_{number}"
        taken.add(fold_case(name))
        columns[name] = variable
    return columns


def _grid(
    first: Variable,
    dims: Sequence[str],
    coordinates: Sequence[Variable | None],
    columns: dict[str, Variable],
    auxiliary: Callable[[], list[str]],
    options: Options,
) -> Grid:
    group, axes = first.group, tuple(distinct_names(dims))
    sizes = dict(zip(axes, first.shape, strict=True))
    fields = [
        found.field(axis, (axis,), "dimension", options) if found else Field.positions(axis, axis, sizes[axis])
        for axis, found in zip(axes, coordinates, strict=True)
    ]
    fields += [variable.field(name, axes, "variable", options) for name, variable in columns.items()]
    used = [*filter(None, coordinates), *columns.values()]
    hidden = first.extra_fields(axes)
    for found in filter(None, map(group.find, auxiliary())):
        if found not in used and _lies_along(found, first) and set(found.dims) <= set(axes):
            hidden.append(found.field(found.name, found.dims, "coordinate", options))
            used.append(found)
    by_name = {fold_case(column.name): column for column in fields}
    for column in hidden:
        by_name.setdefault(fold_case(column.name), replace(column, hidden=True))
    return Grid(group.title, sizes, list(by_name.values()), group.stamp(used), group.attrs)


def _lies_along(coordinate: Variable, variable: Variable) -> bool:
    if coordinate.problem or not coordinate.shape:
        return not coordinate.problem
    if not coordinate.names or not all(coordinate.names) or len(set(coordinate.names)) < len(coordinate.names):
        return False
    extents = set(zip(variable.names or (), variable.shape, strict=False))
    return set(zip(coordinate.names, coordinate.shape, strict=True)) <= extents
