"""What a format says about its groups and arrays, and the role that each array has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.cf.decoding import Attrs, Role, decode
from sciduck_nb.tables import ChunkedArray, Field

_BOUNDS = ("bounds", "climatology")


@dataclass(frozen=True)
class Options:
    """The arguments that change what values mean."""

    decode_times: bool = True
    nan_as_null: bool = True
    #: Whether the container's own fill value is missing. None is the format's default.
    mask_fill_value: bool | None = None
    #: For sparse matrices. None is each kind's default.
    stored_only: bool | None = None


class Variable(ABC):
    """One array, described without reading it."""

    #: From the root, with no leading slash.
    path: str
    group: Group
    attrs: Attrs
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    #: None when it has no dimension names. One name may be None.
    names: tuple[str | None, ...] | None
    #: The error to give if it cannot be opened.
    problem: str | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @cached_property
    def dims(self) -> tuple[str, ...]:
        return tuple(name or f"dim_{axis}" for axis, name in enumerate(self.names or [None] * len(self.shape)))

    @abstractmethod
    def stored(self) -> ChunkedArray: ...

    def storage(self, options: Options) -> dict[str, Any]:
        """`fill_value` and `content`, as `decode` takes them."""
        return {}

    def extra_fields(self, dims: Sequence[str]) -> list[Field]:
        """Coordinates that the format computes for this array, given the names of its dimensions in the table."""
        return []

    def field(self, name: str, dims: tuple[str, ...], role: Role, options: Options) -> Field:
        inherited = self.group.time_attrs_of_bounds(self.name) if self.shape[-1:] == (2,) else {}
        field = decode(
            self.stored(),
            {**inherited, **self.attrs},
            name=name,
            dims=dims,
            # Like the times that they bound, bounds may need another type for their values.
            role="coordinate" if inherited else role,
            decode_times=options.decode_times,
            nan_is_null=options.nan_as_null,
            **self.storage(options),
        )
        return replace(field, role=role)


class Group(ABC):
    #: From the root, with no outer slash. The root's is empty.
    path: str
    #: Names the store.
    label: str
    attrs: Attrs
    parent: Group | None

    @property
    @abstractmethod
    def variables(self) -> Mapping[str, Variable]:
        """By name, sorted."""

    @property
    @abstractmethod
    def groups(self) -> Mapping[str, Group]:
        """By name, sorted."""

    def variable(self, name: str) -> Variable | None:
        """Overridden where one array can be found without listing them all."""
        return self.variables.get(name)

    def group(self, name: str) -> Group | None:
        return self.groups.get(name)

    def stamp(self, variables: Sequence[Variable]) -> Callable[[], Hashable] | None:
        """For a table that reads these variables."""
        return None

    @property
    def title(self) -> str:
        return f"group /{self.path} of {self.label}" if self.path else self.label

    def walk(self) -> Iterator[Group]:
        yield self
        for group in self.groups.values():
            yield from group.walk()

    def coordinate(self, dim: str) -> Variable | None:
        """A dimension's coordinate: this group's, or else the nearest ancestor's."""
        found = self.variable(dim)
        if found is not None and found.names == (dim,):
            return found
        return self.parent.coordinate(dim) if self.parent else None

    def find(self, reference: str) -> Variable | None:
        """The variable that an attribute names, by CF's rules: by path, or else here or in the nearest ancestor."""
        first, slash, rest = reference.partition("/")
        if not slash:
            return self.variable(reference) or (self.parent.find(reference) if self.parent else None)
        if not first and self.parent:
            return self.parent.find(reference)
        group = self if first in ("", ".") else self.parent if first == ".." else self.group(first)
        return group.find(rest) if group and rest else None

    @cached_property
    def auxiliary(self) -> list[str]:
        """The names in the `coordinates` attributes of this group and its variables."""
        all_attrs = [*(variable.attrs for variable in self.variables.values()), self.attrs]
        return list(dict.fromkeys(name for attrs in all_attrs for name in names_in(attrs, "coordinates")))

    @cached_property
    def roles(self) -> dict[str, str]:
        """By name: 'bounds', 'scalar', 'aux_coord', 'coord' or 'data'."""
        bounds, auxiliary = set(self._bounded), set(self.auxiliary)
        return {name: role_of(variable, bounds, auxiliary) for name, variable in self.variables.items()}

    def time_attrs_of_bounds(self, name: str) -> Attrs:
        """Bounds share the units and calendar of the times that they bound."""
        try:
            owner = self._bounded.get(name)
        except SourceError:  # The group cannot be listed.
            owner = self.variable(name.rpartition("_")[0])
        if owner is None or name not in names_in(owner.attrs, *_BOUNDS):
            return {}
        return {key: owner.attrs[key] for key in ("units", "calendar") if key in owner.attrs}

    @cached_property
    def _bounded(self) -> dict[str, Variable]:
        """By the name of its bounds, each variable that has some."""
        return {name: variable for variable in self.variables.values() for name in names_in(variable.attrs, *_BOUNDS)}


def role_of(variable: Variable, bounds: set[str], auxiliary: set[str]) -> str:
    name = variable.name
    looks_like_bounds = name.endswith(("_bnds", "_bounds")) and variable.shape[1:] == (2,)
    if name in bounds or (looks_like_bounds and name not in auxiliary):
        return "bounds"
    if not variable.shape:
        return "scalar"
    if name in auxiliary:
        return "aux_coord"
    return "coord" if variable.names == (name,) else "data"


def names_in(attrs: Attrs, *keys: str) -> list[str]:
    """The variables that attributes such as `coordinates` name."""
    values = [attrs.get(key) for key in keys]
    texts = [" ".join(map(str, value)) if isinstance(value, list) else value for value in values]
    return [word.rstrip(":") for text in texts if isinstance(text, str) for word in text.split()]
