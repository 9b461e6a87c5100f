"""What the tasks of one scan share: decoded values and open files."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

T = TypeVar("T")
CACHE_BYTES = 192 << 20
#: Kept whatever their size, so that a huge chunk is not decoded again for each of its slices.
ALWAYS_KEPT = 8


class Shared:
    """Lives as long as one scan. It pickles empty: a task on a cluster worker opens its own files."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._cache: OrderedDict[Hashable, Future[Any]] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}
        self._bytes = 0
        self._resources: dict[Hashable, Any] = {}
        self._exits = ExitStack()
        #: Set when the scan is abandoned. A long task should check it between steps.
        self.stopped = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Shared, ()

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value for `key`, made by one thread while others wait. Old values go when their `nbytes` add up."""
        with self._lock:
            future = self._cache.get(key)
            if future is not None:
                self._cache.move_to_end(key)
            else:
                mine = self._cache[key] = Future()
        if future is not None:
            return future.result()
        try:
            value = make()
        except BaseException as error:
            mine.set_exception(error)
            raise
        mine.set_result(value)
        with self._lock:
            if self._cache.get(key) is mine:
                self._sizes[key] = getattr(value, "nbytes", 0) + 1024
                self._bytes += self._sizes[key]
            while self._bytes > CACHE_BYTES and len(self._cache) > ALWAYS_KEPT:
                self._bytes -= self._sizes.pop(self._cache.popitem(last=False)[0], 0)
        return value

    def resource(self, key: Hashable, enter: Callable[[], AbstractContextManager[T]]) -> T:
        """Something opened once and closed when the scan ends."""
        with self._lock:
            if key not in self._resources:
                self._resources[key] = self._exits.enter_context(enter())
            return self._resources[key]

    def close(self) -> None:
        with self._lock:
            self._cache.clear()
            self._resources.clear()
            self._exits.close()

    def __enter__(self) -> Shared:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
