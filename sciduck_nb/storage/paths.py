"""Turns the paths and patterns users write into Locations."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from sciduck_nb.errors import SourceError
from sciduck_nb.storage import globs, secrets, settings, urls
from sciduck_nb.storage.environment import keyring_for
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

    def expand(self, pattern: str) -> list[tuple[str, Location]]:
        """Each match as the user would write it, with its Location, sorted. An existing name is never a pattern."""
        if urls.is_url(pattern):
            return [(str(location), location) for location in _remote_matches(self._remote(pattern))]
        location = self.locate(pattern)
        if location.exists() or not glob.has_magic(pattern):
            return [(pattern, location)]
        matches = glob.glob(os.path.expanduser(pattern), root_dir=self.directory, recursive=True)
        return [(match, self.locate(match)) for match in sorted(matches)]

    def _remote(self, url: str) -> RemoteLocation:
        origin, key = urls.split(url)
        if self.storage_options:
            known = [settings.from_options(origin.kind, self.storage_options)]
        else:
            known = list(self.state.get(secrets.STATE, {}).values())
        return RemoteLocation(origin, key, keyring_for(origin, known))


def _remote_matches(location: RemoteLocation) -> list[Location]:
    if not glob.has_magic(location.key):
        return [location]
    try:
        if location.exists():
            return [location]
    except PermissionError:
        pass  # Some servers refuse a name that they do not hold. A real refusal comes again from the listing.
    key = unquote(location.key) if location.origin.kind == "http" else location.key
    try:
        return globs.matches(location.sibling("/"), key.split("/"))
    except NotListable as error:
        raise SourceError(f"Cannot expand {location}: {error}. Name the files in a list instead.") from None
