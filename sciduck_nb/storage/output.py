"""Outputs appear whole or not at all."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from sciduck_nb.errors import OutputError
from sciduck_nb.storage.threads import check_stopped


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[str]:
    """A temporary path beside `path`, which takes its place if the block succeeds.

    As when writing in place, a link is followed, and what is there keeps its permissions and is protected by them.
    """
    if "://" in os.fspath(path):
        raise OutputError("Outputs are written to local paths only. Write locally, then upload.")
    target = os.path.realpath(os.path.expanduser(path))
    try:
        mode = os.stat(target).st_mode if os.path.exists(target) else None
        if mode is not None and not ((stat.S_ISREG(mode) or stat.S_ISDIR(mode)) and os.access(target, os.W_OK)):
            raise PermissionError("it is read-only, or is not an ordinary file")
        with tempfile.TemporaryDirectory(prefix=".sciduck-", dir=os.path.dirname(target)) as folder:
            yield (temporary := os.path.join(folder, "output"))
            if mode is not None:
                os.chmod(temporary, stat.S_IMODE(mode))
            check_stopped()
            os.replace(temporary, target)
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {error.strerror or error}. Nothing was changed.") from error
