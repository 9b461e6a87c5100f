"""The tables of an AnnData or a MuData, wherever it is kept."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

from sciduck_nb.errors import SourceError
from sciduck_nb.formats.anndata.elements import Broken, Element, Folder, Frame, Values
from sciduck_nb.formats.anndata.grids import Axis, Listing, Member
from sciduck_nb.formats.anndata.mounted import Mounted
from sciduck_nb.tables import Collection

#: The frame that labels each axis, by the axis's name.
_FRAMES = {"obs": "obs", "var": "var", "raw_var": "raw/var"}
#: The axes that label each element, or each member of it. Any further axis counts components.
_MATRICES = {"X": ("obs", "var"), "raw/X": ("obs", "raw_var")}
_ALIGNED = {"obsm": "obs", "varm": "var", "raw/varm": "raw_var"}
_SHARED = {"layers": ("obs", "var"), "obsp": ("obs_i", "obs_j"), "varp": ("var_i", "var_j")}
#: How deep, and in how many groups, tables are looked for in uns. A group may hold itself.
MOST_UNS_LEVELS, MOST_UNS_GROUPS = 8, 500
#: A modality may be a MuData, but its own modalities have none.
MOST_MODALITY_LEVELS = 2
#: What anndata calls an index that has no name.
_UNNAMED = dict.fromkeys(("_index", "_anndata_unnamedindex"), "index")


class Atlas:
    """Paths given to it and by it start at the root of the store. Paths inside start at the AnnData."""

    def __init__(
        self,
        contents: Folder,
        label: str,
        path: str,
        stamp_of: Callable[[str], Callable[[], Hashable] | None],
        reading: Callable[[], AbstractContextManager[Any]] = nullcontext,
        identity: Hashable = None,
        level: int = 0,
    ) -> None:
        self.contents, self.label, self.path, self.reading = contents, label, path, reading
        self.stamp_of, self.stamp, self.identity = stamp_of, stamp_of(path), identity or label
        self.level, self.modalities = level, cache(self._modalities)

    def mounted(self) -> Collection:
        return Mounted(self)

    def listings(self, group: str | None = None) -> list[Listing]:
        """The tables of one group, or of all but those in uns."""
        with self.reading():
            if group is not None:
                atlas, inside = self._owner(group)
                return list(atlas._tables_of(inside))
            groups = ["", "raw", *_SHARED, *_ALIGNED]
            groups += [f"{g}/{name}" for g in _ALIGNED for name, one in self._members(g) if isinstance(one, Frame)]
            own = [listing for inside in groups for listing in self._tables_of(inside)]
            return own + [listing for atlas in self.modalities().values() for listing in atlas.listings()]

    def element(self, path: str) -> Listing | None:
        """One matrix, array or column, with positions for its axes."""
        with self.reading():
            return self._lone(path)

    def dims_of(self, path: str) -> tuple[str, ...] | None:
        with self.reading():
            try:
                listing = self._lone(path)
            except SourceError:
                return None
            return listing.dims if listing else None

    def _modalities(self) -> dict[str, Atlas]:
        return {
            name: Atlas(
                one, f"{name} of {self.label}", self._full(f"mod/{name}"), self.stamp_of, self.reading,
                (self.identity, name), self.level + 1,
            )
            for name, one in self._members("mod")
            if isinstance(one, Folder) and self.level < MOST_MODALITY_LEVELS
        }  # fmt: skip

    def _owner(self, path: str) -> tuple[Atlas, str]:
        inside = path.removeprefix(self.path).strip("/")
        first, name, *_ = *inside.split("/"), ""
        if first == "mod" and name in self.modalities():
            return self.modalities()[name]._owner(path)
        return self, inside

    def _full(self, inside: str) -> str:
        return f"{self.path}/{inside}".strip("/")

    def _members(self, inside: str) -> list[tuple[str, Element]]:
        folder = self.contents.find(inside)
        if isinstance(folder, Broken):
            raise SourceError(folder.reason)
        if not isinstance(folder, Folder):
            return []
        return [(name, found) for name in sorted(folder.names()) if (found := folder.get(name)) is not None]

    def _axis(self, name: str) -> Axis:
        path = _FRAMES[name.removesuffix("_i").removesuffix("_j")]
        frame = self.contents.find(path)
        if not isinstance(frame, Frame):
            raise SourceError(frame.reason if isinstance(frame, Broken) else f"{self.label} has no data frame {path}.")
        return Axis(name, frame.length, frame, path, "var" if name == "raw_var" else None)

    def _listing(self, group: str, axes: list[Axis], members: list[Member], **more: Any) -> Listing:
        full = self._full(group)
        return Listing(self.label, self.path, full, axes, members, self.identity, self.stamp, self.reading, **more)

    def _member(self, group: str, name: str, found: Element) -> Member:
        path = self._full(f"{group}/{name}".lstrip("/"))

        def values() -> Values:
            if not isinstance(found, Values):
                raise SourceError(found.reason if isinstance(found, Broken) else f"{path} in {self.label} is no array.")
            return found

        return Member(name, path, values)

    def _tables_of(self, group: str) -> Iterator[Listing]:
        if group in ("", "raw"):
            names = (f"{group}/{name}".lstrip("/") for name in ("obs", "X", "var"))
            yield from filter(None, map(self.table, names))
        elif isinstance(found := self.contents.find(group), Frame) or group in _SHARED:
            yield from filter(None, [self.table(group)])
        elif isinstance(found, Folder):
            arrays = [name for name, one in self._members(group) if isinstance(one, Values | Broken)]
            yield from filter(None, (self.table(f"{group}/{name}") for name in arrays))
        elif isinstance(found, Broken):
            raise SourceError(found.reason)
        elif found is not None or self._lone(self._full(group)):
            raise SourceError(
                f"{self._full(group)} in {self.label} is one array, not a group of tables. "
                f"Read it with array_path := '{self._full(group)}'."
            )

    def table(self, inside: str) -> Listing | None:
        """The table of one element, or of all the members of layers, obsp or varp."""
        group, _, name = inside.rpartition("/")
        if inside in _SHARED:
            members = [self._member(inside, *pair) for pair in self._members(inside)]
            axes = list(map(self._axis, _SHARED[inside])) if members else []
            return self._listing(inside, axes, members, has_zeros=inside == "layers") if members else None
        folder = self.contents.find(group) if group in _SHARED or group in _ALIGNED else None
        found = self.contents.find(inside)
        if found is None:
            # A key may itself hold a slash.
            group = next((g for g in (*_SHARED, *_ALIGNED) if inside.startswith(f"{g}/")), group)
            name, folder = inside[len(group) + 1 :], self.contents.find(group) if group else None
            found = folder.get(name) if isinstance(folder, Folder) else None
        if found is None or isinstance(found, Folder):
            return None
        if inside in _FRAMES.values():
            axis = self._axis(inside.replace("/", "_"))
            return self._frame_table(group, inside, axis, axis.frame)
        if isinstance(found, Frame):
            label = "dim_0" if found.index is None else _UNNAMED.get(found.index_name, found.index_name)
            axis = self._axis(_ALIGNED[group]) if group in _ALIGNED else Axis(label, found.length, found, inside)
            return self._frame_table(inside, inside, axis, found)
        members = [self._member(group, name, found)]
        if name.isdigit():
            members = [replace(members[0], name="value", alias=name)]
        if dims := _MATRICES.get(inside) or _SHARED.get(group):
            return self._listing(group, list(map(self._axis, dims)), members, has_zeros=dims[0] == "obs")
        shape = found.array.shape if isinstance(found, Values) else (0, 0)
        if group in _ALIGNED:
            suffixes = [""] if len(shape) == 2 else [f"_{number}" for number in range(1, len(shape))]
            further = [Axis(f"{name}_component{end}", size) for end, size in zip(suffixes, shape[1:], strict=True)]
            return self._listing(group, [self._axis(_ALIGNED[group]), *further], members)
        return (
            self._listing(group, [Axis(f"dim_{n}", size) for n, size in enumerate(shape)], members) if shape else None
        )

    def _frame_table(self, group: str, inside: str, axis: Axis, frame: Any) -> Listing:
        members = [Member(name, self._full(f"{inside}/{name}"), column) for name, column in frame.columns.items()]
        return self._listing(group, [axis], members, frame=frame)

    def _lone(self, path: str) -> Listing | None:
        atlas, inside = self._owner(path)
        parent, _, name = inside.rpartition("/")
        frame = atlas.contents.find(parent) if parent else None
        if isinstance(frame, Frame):
            column = frame.columns.get(name) or (frame.index if name == frame.index_name else None)
            listing = column and atlas.table(parent)
            listing = listing and column and replace(listing, members=[Member(name, path, column)], frame=None)
        else:
            is_array = isinstance(atlas.contents.find(inside), Values | Broken)
            listing = atlas.table(inside) if is_array else None
        if listing is None:
            return None
        (member,) = listing.members
        name, alias = ("value", member.name) if "/" in path else (member.name, "value")
        axes = [Axis(axis.name, axis.size) for axis in listing.axes]
        return replace(listing, axes=axes, members=[replace(member, name=name, alias=alias)])

    def mounted_table(self, inside: str) -> Listing | None:
        """As `table`, under AnnData's own names: X comes with the layers, and raw's genes are called var."""
        if inside.startswith("mod/"):
            atlas, inside = self._owner(self._full(inside))
            return atlas.mounted_table(inside) if atlas is not self else None
        if inside == "X":
            parts = list(filter(None, map(self.table, ("X", "layers"))))
            return replace(parts[0], members=[m for part in parts for m in part.members]) if parts else None
        listing = self.table("raw/X" if inside == "raw" else inside)
        rename = partial(replace, name="var", alias="raw_var")
        return listing and replace(listing, axes=[rename(a) if a.name == "raw_var" else a for a in listing.axes])

    def mounted_names(self) -> list[str]:
        """The names that `mounted_table` answers to, less those that repeat another."""
        names = [name for name in ("obs", "var", "X") if self.contents.get(name) or self.mounted_table(name)]
        names += ["raw", "raw/var"] if self.contents.find("raw/X") else []
        for group in ("obsm", "varm", "obsp", "varp", "raw/varm"):
            names += [f"{group}/{name}" for name, one in self._members(group) if not isinstance(one, Folder)]
        names += sorted(self._tabular_uns())
        return names + [f"mod/{mod}/{name}" for mod, one in self.modalities().items() for name in one.mounted_names()]

    def _tabular_uns(self) -> Iterator[str]:
        groups = ["uns"]
        for group in islice(groups, MOST_UNS_GROUPS):
            for name, found in self._members(group):
                if isinstance(found, Folder) and group.count("/") < MOST_UNS_LEVELS:
                    groups.append(f"{group}/{name}")
                elif isinstance(found, Frame) or (isinstance(found, Values) and found.array.shape):
                    yield f"{group}/{name}"
