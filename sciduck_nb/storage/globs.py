"""Patterns over stores that can list, with the meaning they have on disk."""

from __future__ import annotations

import fnmatch
import glob
from collections.abc import Sequence

from sciduck_nb.errors import LimitError
from sciduck_nb.storage.location import Location, NotListable
from sciduck_nb.storage.threads import gather

DEEPEST = 64


def matches(root: Location, parts: Sequence[str]) -> list[Location]:
    """Whatever lies at `parts` under `root`. The folders of one level are listed together."""
    found, certain = [root], True
    for number, part in enumerate(parts):
        is_last = number == len(parts) - 1
        if not glob.has_magic(part):
            found, certain = [location.child(part) for location in found], False
            continue
        if part == "**":
            found, certain = (_descend(found, True), True) if is_last else (found + _descend(found, False), certain)
        else:
            found, certain = [child for child, folder in _inside(found, part) if folder or is_last], True
    if not certain:
        found = [location for location, exists in zip(found, gather(_exists, found), strict=True) if exists]
    return sorted(set(found), key=str)


def _exists(location: Location) -> bool:
    return location.exists()


def _descend(folders: list[Location], with_files: bool) -> list[Location]:
    found: list[Location] = []
    for _ in range(DEEPEST):
        inside = _inside(folders, "*")
        found += [child for child, folder in inside if folder or with_files]
        if not (folders := [child for child, folder in inside if folder]):
            return found
    raise LimitError(f"** goes more than {DEEPEST} folders deep at {folders[0]}. Name the levels with * instead.")


def _inside(folders: list[Location], pattern: str) -> list[tuple[Location, bool]]:
    def entries(folder: Location) -> dict[str, bool]:
        try:
            return folder.entries()
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except NotListable:
            # An empty or absent folder has no index, even on a server that lists others.
            if len(folders) == 1:
                raise
            return {}

    return [
        (folder.child(name), is_folder)
        for folder, names in zip(folders, gather(entries, folders), strict=True)
        for name, is_folder in names.items()
        if fnmatch.fnmatchcase(name, pattern) and (pattern[0] == "." or name[0] != ".")
    ]
