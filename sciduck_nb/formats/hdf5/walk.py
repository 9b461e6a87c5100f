"""Lists the members of groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from h5py import h5d, h5g, h5l

from sciduck_nb.errors import LimitError, ReadError, SourceError
from sciduck_nb.formats.hdf5.datatypes import description, dtype_text
from sciduck_nb.formats.hdf5.files import H5_ERRORS, Found, Handles, Hdf5File, shown
from sciduck_nb.formats.hdf5.headers import GROUP, Summary, summarise
from sciduck_nb.formats.hdf5.references import address_of
from sciduck_nb.formats.hdf5.structures import PEEK_BYTES

#: Links to groups can multiply the paths in a tiny file without bound.
MOST_REPEATED_PATHS = 1_000_000
DEEPEST_TREE = 1000
#: Fewer remote headers than this are likely to be in blocks that the library has fetched already.
FEWEST_FETCHED = 32


class Entry(NamedTuple):
    """A link, and what it leads to."""

    name: str
    summary: Summary
    #: The file that holds the target and its address there, or None if the link is not followed.
    file: Hdf5File | None = None
    address: int = 0
    #: Where to open it: a path from an open object, which has this path in the file.
    base: Found | None = None
    step: bytes = b"."

    def found(self, handles: Handles, label: str) -> Found:
        assert self.base is not None
        path = self.base.path if self.step == b"." else self.base.path.rstrip(b"/") + b"/" + self.step
        return Found(self.base.file, path, handles.member(self.base.file, self.base.id, self.step, self.address), label)


@dataclass
class Walker:
    handles: Handles
    #: Without this, a dataset's summary may lack its type and shape.
    detailed: bool = True

    def children(self, group: Found) -> list[Entry]:
        if not isinstance(group.id, h5g.GroupID):
            raise SourceError(f"{group.label} is not a group, so it has no members to list.")
        links: list[tuple[bytes, int, int]] = []
        try:
            group.id.links.iterate(lambda name, link: links.append((name, link.type, link.u)), info=True)
            summaries = self._peek(group, [address for _, kind, address in links if kind == h5l.TYPE_HARD])
        except H5_ERRORS as error:
            raise ReadError(f"Cannot list {group.label}: {error}") from error
        entries = []
        for name, kind, address in links:
            if kind != h5l.TYPE_HARD:
                entries.append(self._linked(group, name, kind))
                continue
            try:
                summary = summaries.get(address) or _summary(self.handles.find(group.file, group.path + b"/" + name).id)
            except H5_ERRORS as error:
                raise ReadError(f"Cannot open {shown(name)} of {group.label}: {error}") from error
            entries.append(Entry(shown(name), summary, group.file, address, group, name))
        return entries

    def tree(self, root: Found) -> Iterator[tuple[str, Entry]]:
        """Every path from a group, depth first, but for those inside a group that is its own ancestor."""
        top = _entry("", root)
        yield "/", top
        known: dict[tuple[Hdf5File | None, int], list[Entry]] = {}
        open_groups = {(top.file, top.address): ("", iter(self.children(root)))}
        repeated = 0
        while open_groups:
            prefix, members = next(reversed(open_groups.values()))
            for entry in members:
                path = f"{prefix}/{entry.name}"
                yield path, entry
                if entry.summary is GROUP and (key := (entry.file, entry.address)) not in open_groups:
                    if key in known:
                        repeated += len(known[key])
                    else:
                        known[key] = self.children(entry.found(self.handles, f"{path} in {root.file}"))
                    if repeated > MOST_REPEATED_PATHS or len(open_groups) > DEEPEST_TREE:
                        raise LimitError(
                            f"{root.file} nests groups over {DEEPEST_TREE} deep, or its links repeat over "
                            f"{MOST_REPEATED_PATHS:,} paths. List one group at a time with h5_ls."
                        )
                    open_groups[key] = path, iter(known[key])
                    break
            else:
                open_groups.popitem()

    def _peek(self, group: Found, addresses: list[int]) -> dict[int, Summary | None]:
        file, structures = group.file, self.handles.structures(group.file)
        if structures is None:
            return {}
        summaries: dict[int, Summary | None] = {}
        peeks = {}
        if file.remote and len(addresses) >= FEWEST_FETCHED:
            ranges = [(structures.base + address, structures.base + address + PEEK_BYTES) for address in addresses]
            peeks = dict(zip(addresses, map(bytes, file.location.read_ranges(ranges)), strict=True))
        elif not self.detailed:
            summaries = dict.fromkeys(filter(structures.starts_as_dataset, addresses), Summary("dataset"))
        for address in addresses:
            if address not in summaries:
                summaries[address] = summarise(structures.messages(address, peeks.get(address, b"")), not file.remote)
        return summaries

    def _linked(self, group: Found, name: bytes, kind: int) -> Entry:
        if kind == h5l.TYPE_EXTERNAL:
            return Entry(shown(name), Summary("external"))
        try:
            return _entry(shown(name), self.handles.find(group.file, group.path + b"/" + name))
        except SourceError:
            return Entry(shown(name), Summary("link"))


def _entry(name: str, found: Found) -> Entry:
    return Entry(name, _summary(found.id), found.file, address_of(found.id), found)


def _summary(member: Any) -> Summary:
    if isinstance(member, h5d.DatasetID):
        return Summary("dataset", dtype_text(description(member.get_type())), member.shape)
    return GROUP if isinstance(member, h5g.GroupID) else Summary("datatype")
