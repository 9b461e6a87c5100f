"""Turns the paths and patterns users write into Locations."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sciduck_nb.storage.location import LocalLocation, Location


@dataclass(frozen=True)
class Access:
    """What is needed to reach a path, besides the path."""

    directory: str = field(default_factory=os.getcwd)
    #: The connection's own state by owner, such as secrets and format settings.
    state: dict[str, Any] = field(default_factory=dict, repr=False)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def locate(self, path: str) -> Location:
        absolute = os.path.join(self.directory, os.path.expanduser(path.removeprefix("file://")))
        return LocalLocation(absolute.rstrip("/") or "/")

    def expand(self, pattern: str) -> list[tuple[str, Location]]:
        """Each match as the user would write it, with its Location, sorted. An existing name is never a pattern."""
        location = self.locate(pattern)
        if location.exists() or not glob.has_magic(pattern):
            return [(pattern, location)]
        matches = glob.glob(os.path.expanduser(pattern), root_dir=self.directory, recursive=True)
        return [(match, self.locate(match)) for match in sorted(matches)]
