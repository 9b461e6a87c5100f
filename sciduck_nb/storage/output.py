"""Outputs appear whole or not at all."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from sciduck_nb.errors import OutputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[str]:
    """A temporary path beside `path`, which takes its place if the block succeeds."""
    if "://" in os.fspath(path):
        raise OutputError("Outputs are written to local paths only. Write locally, then upload.")
    target = os.path.abspath(os.path.expanduser(path))
    try:
        with tempfile.TemporaryDirectory(prefix=".sciduck-", dir=os.path.dirname(target)) as folder:
            yield (temporary := os.path.join(folder, "output"))
            os.replace(temporary, target)
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {error.strerror or error}. Nothing was changed.") from error
