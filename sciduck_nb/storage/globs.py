"""Patterns, with one meaning on disk and in any store that can list."""

from __future__ import annotations

import fnmatch
import glob
from collections.abc import Sequence

from sciduck_nb.errors import LimitError
from sciduck_nb.storage.location import ListingRefused, Location, NotListable, for_each
from sciduck_nb.storage.threads import gather

DEEPEST = 64
#: The names that lead to a match.
Trail = tuple[str, ...]


class Search:
    def __init__(self, root: Location, hidden: bool) -> None:
        self.root, self.hidden = root, hidden
        #: The folders that listings have shown.
        self._shown: set[Trail] = set()

    def matches(self, parts: Sequence[str]) -> list[str]:
        """Sorted paths under the root. The folders of one level are listed together."""
        found: list[Trail] = [()]
        for number, part in enumerate(parts, 1):
            is_last = number == len(parts)
            if part == "**":
                found = list(dict.fromkeys(self._descend(found, is_last)))
            elif glob.has_magic(part):
                found = [trail for trail, is_folder in self._inside(found, part) if is_folder or is_last]
            else:
                found = [(*trail, part) for trail in found]
        # A literal name was never listed, and a listed one on disk may be a broken link.
        if not self.root.remote or not glob.has_magic(parts[-1]):
            exist = for_each(_exists, self._locations(found))
            found = [trail for trail, exists in zip(found, exist, strict=True) if exists]
        return sorted(map("/".join, found))

    def _locations(self, trails: list[Trail]) -> list[Location]:
        return [self.root.child("/".join(trail)) for trail in trails]

    def _descend(self, folders: list[Trail], with_files: bool) -> list[Trail]:
        """`**` does not enter linked folders, which may form a loop."""
        found = [] if with_files else list(folders)
        for _ in range(DEEPEST):
            inside = self._inside(folders, "*")
            parents = list({trail[:-1] for trail, is_folder in inside if is_folder})
            names = for_each(lambda location: location.links(), self._locations(parents))
            links = dict(zip(parents, names, strict=True))
            folders = [trail for trail, is_folder in inside if is_folder and trail[-1] not in links[trail[:-1]]]
            found += [trail for trail, _ in inside] if with_files else folders
            if not folders:
                return found
        raise LimitError(f"** goes more than {DEEPEST} folders deep under {self.root}. Name the levels with * instead.")

    def _inside(self, folders: list[Trail], pattern: str) -> list[tuple[Trail, bool]]:
        listings = gather(self._entries, folders) if self.root.remote else map(self._entries, folders)
        inside = [
            ((*folder, name), is_folder)
            for folder, names in zip(folders, listings, strict=True)
            for name, is_folder in names.items()
            if fnmatch.fnmatchcase(name, pattern) and (self.hidden or pattern[0] == "." or name[0] != ".")
        ]
        self._shown.update(trail for trail, is_folder in inside if is_folder)
        return inside

    def _entries(self, folder: Trail) -> dict[str, bool]:
        """Nothing, only for a folder that is known to be empty or absent."""
        try:
            return self.root.child("/".join(folder)).entries()
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except NotListable as error:
            # In `*/raw/*`, a web server answers alike where raw is absent and where it has no index.
            may_be_absent = any(folder[:length] in self._shown for length in range(len(folder)))
            if may_be_absent and not isinstance(error, ListingRefused) and folder[-1] not in self._entries(folder[:-1]):
                return {}
            raise


def _exists(location: Location) -> bool:
    if location.remote:
        return location.exists()
    try:
        location.size()
    except PermissionError:
        raise  # `exists` would pass over a folder that may not be entered.
    except OSError:
        return False
    return True
