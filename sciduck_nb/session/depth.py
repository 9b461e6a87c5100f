"""Room to walk the tree of a long expression, such as a sum of 500 variables."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

#: Enough for DuckDB's own limit of 1,000 levels.
FRAMES = 12_000
#: No shorter statement can nest deeply enough to need it.
LONG_STATEMENT = 200
_lock = threading.Lock()
_earlier_limits: list[int] = []


@contextmanager
def room_for(sql: str) -> Iterator[None]:
    """Python's limit is shared by all threads, so it is put back only when the last such statement ends."""
    if len(sql) < LONG_STATEMENT:
        yield
        return
    with _lock:
        _earlier_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(FRAMES, sys.getrecursionlimit()))
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_earlier_limits.pop())
