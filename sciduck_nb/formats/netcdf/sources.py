"""The ways into NetCDF files: a path, a pattern, or `read_netcdf`."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from sciduck_nb.errors import SourceError, SqlError
from sciduck_nb.formats import Call, opening
from sciduck_nb.formats.cf import layout
from sciduck_nb.formats.cf.catalog import READ_ARGUMENTS, Catalog, Selectors, selectors_of
from sciduck_nb.formats.cf.mounted import Mounted
from sciduck_nb.formats.netcdf import files
from sciduck_nb.formats.netcdf.arranging import each
from sciduck_nb.formats.netcdf.combined import combine
from sciduck_nb.formats.netcdf.model import Group
from sciduck_nb.storage import Access, Location
from sciduck_nb.tables import Collection, Table

_ARGUMENTS = [name for name in READ_ARGUMENTS if name != "stored_only"]
MOST_SETS_KEPT = 4


def open_path(path: str, access: Access) -> Collection:
    root = _root([path], access, None)
    return Mounted(Catalog(root), root)


def scan_path(path: str, access: Access) -> Collection:
    """Real files often have a stray table or two, so with several the bare name chooses among them."""
    root = _root([path], access, None)
    return Mounted(Catalog(root), root, scanned=len(layout.tables_of(root)) == 1)


def read_netcdf(call: Call) -> Table | Collection:
    selectors, concat_dim = selectors_of(call, _ARGUMENTS, own=["concat_dim"]), call.named.get("concat_dim")
    given = call.args[0] if len(call.args) == 1 else None
    patterns: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not patterns or not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise SqlError("read_netcdf takes a path, a pattern or a list of them, and other arguments as name := value.")
    if concat_dim is not None and not (isinstance(concat_dim, str) and concat_dim):
        raise SqlError(f"read_netcdf: concat_dim must be a dimension's name, not {concat_dim!r}.")
    catalog = Catalog(_root(patterns, call.access, concat_dim))
    with opening(catalog.label):
        if selectors == Selectors(group_path=selectors.group_path):
            return Mounted(catalog, catalog.group(selectors.group_path or ""), scanned=True)
        return catalog.read(selectors)


def _root(patterns: Sequence[str], access: Access, concat_dim: str | None) -> Group:
    found: dict[Location, None] = {}
    for pattern in patterns:
        matches = access.expand(pattern)
        if not matches:
            raise SourceError(f"No file matches {access.locate(pattern)}.")
        found.update((location, None) for _, location in matches)
    locations, first = tuple(found), access.locate(patterns[0])
    if locations == (first,) and len(patterns) == 1 and concat_dim is None:
        return files.describe(first)
    label = str(first) if len(patterns) == 1 else f"{first} and {len(locations) - 1} more files"
    if any(location.remote for location in locations):
        return _combined(locations, label, concat_dim)
    return _kept(locations, label, concat_dim, tuple(map(files.version, locations)))


@functools.lru_cache(MOST_SETS_KEPT)
def _kept(locations: tuple[Location, ...], label: str, concat_dim: str | None, versions: Hashable) -> Group:
    return _combined(locations, label, concat_dim)


def _combined(locations: tuple[Location, ...], label: str, concat_dim: str | None) -> Group:
    roots = each(files.describe, locations, any(location.remote for location in locations))
    with opening(label):
        return combine(roots, label, concat_dim)
