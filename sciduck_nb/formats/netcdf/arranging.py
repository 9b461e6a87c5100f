"""Finds the dimension along which files follow one another, and each file's place on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sciduck_nb.errors import SourceError, listed
from sciduck_nb.formats.calendars import dates
from sciduck_nb.formats.calendars.codecs import Dates
from sciduck_nb.formats.cf.arrays import Derived, whole
from sciduck_nb.formats.cf.model import Options, Role
from sciduck_nb.formats.cf.times import as_standard_dates
from sciduck_nb.formats.netcdf.model import Group, Variable, file_names
from sciduck_nb.storage import gather
from sciduck_nb.tables import Field, Region, Shared


@dataclass
class Arrangement:
    #: None when the files hold different variables on one grid.
    dim: str | None
    #: Each file's group, with its first position along the dimension, in order.
    places: list[tuple[int, Group]]
    size: int = 0
    #: True when the files lack the dimension, and each is one step of it.
    is_new: bool = False
    #: True when no two files share a position.
    is_chain: bool = True

    @cached_property
    def file_names(self) -> Field:
        places = self.places[:1] + [place for place in self.places[1:] if place[0]]
        numbers = np.searchsorted([start for start, _ in places], np.arange(self.size), "right") - 1
        return file_names([group.locations[0] for _, group in places], (str(self.dim),), numbers)


def fields_of(variables: Sequence[Variable], role: Role, options: Options) -> list[Field]:
    """Each decoded by its file's own attributes, so that the values of different files can stand side by side."""
    remote = variables[0].group.locations[0].remote
    fields = each(lambda variable: variable.field(variable.name, variable.dims, role, options), variables, remote)
    if any(dates.calendar_of(field.type) == "standard" for field in fields):
        # The files run across the reform of 1582, so the later ones cannot be timestamps either.
        fields = list(map(as_standard_dates, fields))
    return list(map(_counted, fields))


def _counted(field: Field) -> Field:
    if not isinstance(codec := field.codec, Dates):
        return field
    return replace(field, array=_Counts(field, codec), codec=Dates(codec.calendar))


class _Counts(Derived):
    def __init__(self, field: Field, codec: Dates) -> None:
        super().__init__(field.array, np.int64)
        self.codec = codec

    def read(self, region: Region, shared: Shared) -> np.ndarray:
        return np.asarray(self.codec.counts(self.stored.read(region, shared)))


def equal(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or not np.array_equal(np.ma.getmaskarray(first), np.ma.getmaskarray(second)):
        return False
    first, second = np.ma.getdata(first), np.ma.getdata(second)
    if first.dtype.kind == second.dtype.kind == "f" and first.dtype != second.dtype:
        first, second = first.astype("f4"), second.astype("f4")
    if first.dtype == second.dtype == "f8" and not np.array_equal(first, second):
        # A model restarted on another machine writes its grid with other last bits.
        noise = 1e-13 * np.abs(first[np.isfinite(first)]).max(initial=0)
        return np.allclose(first, second, 0, noise, equal_nan=True)
    return bool(((first == second) | ((first != first) & (second != second))).all())


def each(function: Callable[[Any], Any], items: Sequence[Any], remote: bool) -> list[Any]:
    return list((gather if remote else map)(function, items))


class Arranger:
    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups, self.remote = groups, groups[0].locations[0].remote
        self.sizes = {
            group: {dim: size for v in group.variables.values() for dim, size in zip(v.dims, v.shape, strict=True)}
            for group in groups
        }
        self._values: dict[str, dict[Group, np.ndarray]] = {}

    def values(self, name: str) -> dict[Group, np.ndarray]:
        """A small variable in each file that has it."""
        if name not in self._values:
            holders = [group for group in self.groups if name in group.variables]
            if problems := [group.variables[name].problem for group in holders if group.variables[name].problem]:
                raise SourceError(problems[0])
            fields = fields_of([group.variables[name] for group in holders], "coordinate", Options())
            check_alike(name, holders, fields)
            found = each(lambda field: whole(field.array), fields, self.remote)
            self._values[name] = dict(zip(holders, found, strict=True))
        return self._values[name]

    def odd_one(self, name: str) -> Group | None:
        """The first file in which a small variable is not as it was in the files before."""
        (_, first), *rest = self.values(name).items()
        return next((group for group, values in rest if not equal(first, values)), None)

    def arrange(self, wanted: str | None, above: Arrangement | None) -> Arrangement:
        dims = list(dict.fromkeys(dim for sizes in self.sizes.values() for dim in sizes))
        if above and not (above.is_new or above.dim in dims):
            above = None
        wanted = above.dim if above else wanted
        differing = {dim: odd for dim in dims if dim != wanted and (odd := self._differs(dim))}
        dim = wanted or self._guess(dims, list(differing))
        for other, odd in differing.items():
            if other != dim:
                raise SourceError(
                    f"The files do not make one grid along {dim}: {other} in {odd.label} differs from that of the "
                    "files before it. Narrow the pattern, or read the files apart and use UNION ALL."
                )
        if dim is None:
            return Arrangement(None, [(0, group) for group in self.groups], is_chain=False)
        if above:
            starts = {group.label: start for start, group in above.places}
            places = [(starts[group.label], group) for group in self.groups if group.label in starts]
            return replace(above, places=sorted(places, key=lambda place: place[0]))
        is_new = dim not in dims
        lengths = {g: sizes.get(dim, int(is_new)) for g, sizes in self.sizes.items()}
        spanning = [group for group in self.groups if lengths[group]] or list(self.groups[:1])
        key = self._key(dim, spanning, is_new)
        keys = {g: np.ma.getdata(self.values(key)[g]).reshape(-1) for g in spanning} if key else None
        if keys:
            spanning.sort(key=lambda group: np.sort(keys[group])[:1].tolist())
        others = [(0, group) for group in self.groups if not lengths[group] and group is not spanning[0]]
        holdings = {frozenset(_data_names(group, None if is_new else dim)) for group in spanning}
        overlap = _overlap(spanning, keys) if keys else None
        if keys and overlap and key == dim and len(holdings) > 1:
            arranged = _side_by_side(dim, spanning, keys)
            return replace(arranged, places=arranged.places + others, is_new=is_new)
        if overlap and wanted is None:
            raise SourceError(
                f"{overlap[0].label} and {overlap[1].label} overlap: both hold the same {key}. "
                f"Narrow the pattern, or keep every row with concat_dim := '{dim}'."
            )
        ends = np.cumsum([0, *(lengths[group] for group in spanning)]).tolist()
        return Arrangement(dim, [*zip(ends, spanning, strict=False), *others], ends[-1], is_new)

    def _differs(self, dim: str) -> Group | None:
        sizes = [(group, own[dim]) for group, own in self.sizes.items() if dim in own]
        odd = next((group for group, size in sizes if size != sizes[0][1]), None)
        labelled = any(dim in group.variables and group.variables[dim].dims == (dim,) for group, _ in sizes)
        return odd or (self.odd_one(dim) if labelled else None)

    def _times(self, dims: tuple[str, ...]) -> list[str]:
        """The times on exactly these dimensions that every file has, and not all alike."""
        names = [
            name
            for name, variable in self.groups[0].variables.items()
            if variable.dims == dims and " since " in str(variable.attrs.get("units"))
            if all(name in group.variables for group in self.groups)
        ]
        return [name for name in sorted(names, key=lambda name: name != "time") if self.odd_one(name)]

    def _guess(self, dims: list[str], differing: list[str]) -> str | None:
        unlimited = [dim for dim in dims if dim in self.groups[0].unlimited]
        if differing:
            return min(differing, key=lambda dim: (dim not in unlimited, "time" not in dim.lower()))
        names = [name for group in self.groups for name in _data_names(group, None)]
        if len(names) == len(set(names)):
            return None
        if found := self._times(()) or [dim for dim in dims if self._times((dim,))]:
            return found[0]
        if found := [dim for dim in unlimited if dim not in self.groups[0].variables]:
            return found[0]
        if len({frozenset(_data_names(group, None)) for group in self.groups}) > 1:
            return None
        raise SourceError(
            f"{self.groups[0].label} and {self.groups[1].label} hold the same variables at the same coordinates. "
            "Narrow the pattern, or stack the files along a new dimension with concat_dim := 'member'."
        )

    def _key(self, dim: str, spanning: list[Group], is_new: bool) -> str | None:
        """The variable that puts the files in order."""
        own = all(dim in g.variables and g.variables[dim].dims == (() if is_new else (dim,)) for g in spanning)
        if own and self.odd_one(dim):
            return dim
        return None if is_new else next(iter(self._times((dim,))), None)


def _data_names(group: Group, dim: str | None) -> list[str]:
    data = [variable for name, variable in group.variables.items() if group.roles[name] == "data"]
    return [variable.name for variable in data if dim is None or dim in variable.dims]


def check_alike(name: str, groups: Sequence[Group], fields: Sequence[Field]) -> None:
    def meaning(field: Field) -> str:
        if calendar := dates.calendar_of(field.type):
            return (
                "in the mixed Julian and Gregorian calendar"
                if calendar == "standard"
                else f"in the {calendar} calendar"
            )
        if pa.types.is_timestamp(field.type):
            return "in the standard calendar"
        is_number = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        return "a number" if is_number else str(field.type)

    def units(field: Field) -> str:
        return "".join(filter(lambda letter: letter not in " _*^", str(field.attrs.get("units", ""))))

    first = fields[0]
    for group, field in zip(groups, fields, strict=True):
        if field.type != first.type and meaning(field) != meaning(first):
            difference = meaning(first), meaning(field)
        elif units(first) and units(field) and units(first) != units(field):
            difference = f"in {first.attrs['units']}", f"in {field.attrs['units']}"
        else:
            continue
        raise SourceError(
            f"{name} is {difference[0]} in {groups[0].label}, but {difference[1]} in {group.label}. "
            "Read these files apart, and convert one side before UNION ALL."
        )


def _overlap(groups: list[Group], keys: dict[Group, np.ndarray]) -> tuple[Group, Group] | None:
    """Two files that hold the same time, which would count twice."""
    distinct = [pd.unique(keys[group]) for group in groups]
    everything = np.concatenate(distinct)
    repeated = pd.Index(everything).duplicated()
    if repeated.any():
        owners = np.repeat(np.arange(len(groups)), list(map(len, distinct)))
        later = repeated.argmax()
        earlier = pd.Index(everything).get_indexer_for([everything[later]])[0]
        return groups[owners[earlier]], groups[owners[later]]
    return None


def _side_by_side(dim: str, groups: list[Group], keys: dict[Group, np.ndarray]) -> Arrangement:
    """For files that hold different variables, such as one file for each variable and decade."""
    axis = pd.Index(pd.unique(np.concatenate([keys[group] for group in groups])))
    places = []
    for group in groups:
        positions = axis.get_indexer(keys[group])
        if (np.diff(positions) != 1).any():
            raise SourceError(
                f"{group.label} holds {listed(_data_names(group, dim))} at other steps of {dim} than the files before "
                "it. Read each variable's files apart, and join them."
            )
        places.append((int(positions[0]), group))
    return Arrangement(dim, places, len(axis), is_chain=False)
