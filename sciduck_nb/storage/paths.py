"""Turns the paths and patterns users write into Locations."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from sciduck_nb.errors import SourceError
from sciduck_nb.storage import secrets, settings, urls
from sciduck_nb.storage.environment import keyring_for
from sciduck_nb.storage.globs import Search
from sciduck_nb.storage.location import LocalLocation, Location, NotListable
from sciduck_nb.storage.remote import RemoteLocation


@dataclass(frozen=True)
class Access:
    """What is needed to reach a path, besides the path."""

    directory: str = field(default_factory=os.getcwd)
    #: The connection's own state by owner, such as secrets and format settings.
    state: dict[str, Any] = field(default_factory=dict, repr=False)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def locate(self, path: str) -> Location:
        if urls.is_url(path):
            return self._remote(path)
        absolute = os.path.join(self.directory, os.path.expanduser(path.removeprefix("file://")))
        return LocalLocation(absolute.rstrip("/") or "/")

    def expand(self, pattern: str, hidden: bool = False) -> list[tuple[str, Location]]:
        """Each match as the user would write it, with its Location, sorted. An existing name is never a pattern.

        With `hidden`, wildcards also match names that start with a dot.
        """
        location = self.locate(pattern)
        path = location.key if isinstance(location, RemoteLocation) else pattern.removeprefix("file://")
        if not glob.has_magic(path) or _exists(location):
            return [(str(location) if urls.is_url(pattern) else pattern, location)]
        try:
            if isinstance(location, RemoteLocation):
                root, path = location.sibling("/"), unquote(path) if location.origin.kind == "http" else path
                matches = map(root.child, Search(root, hidden).matches(path.split("/")))
                return [(str(match), match) for match in matches]
            path = os.path.expanduser(path)
            top = "/" if path.startswith("/") else ""
            names = Search(self.locate(top), hidden).matches([part for part in path.split("/") if part])
            return [(top + name, self.locate(top + name)) for name in names]
        except NotListable as error:
            raise SourceError(f"Cannot expand {location}: {error}. Name the files in a list instead.") from None

    def _remote(self, url: str) -> RemoteLocation:
        origin, key = urls.split(url)
        if self.storage_options:
            known = [settings.from_options(origin.kind, self.storage_options)]
        else:
            known = list(self.state.get(secrets.STATE, {}).values())
        return RemoteLocation(origin, key, keyring_for(origin, known))


def _exists(location: Location) -> bool:
    try:
        return location.exists()
    except PermissionError:
        return False  # Some servers refuse a name that they do not hold. A real refusal comes again from the listing.
