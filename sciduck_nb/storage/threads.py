"""Threads for work that may block for a long time, and waits that an interrupt can end."""

from __future__ import annotations

import contextvars
import functools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
POLL_SECONDS = 0.02
#: Many threads may be waiting, and each takes the GIL this often to see whether it should stop.
CHECK_SECONDS = 0.1
IDLE_SECONDS = 300
THREAD_NAME = "sciduck-task"
#: How many requests one caller has in flight.
MOST_REQUESTS = 64
_is_stopped: contextvars.ContextVar[Callable[[], bool]] = contextvars.ContextVar("stopped", default=lambda: False)


class Cancelled(Exception):
    """Ends work whose query was interrupted. Users see KeyboardInterrupt instead."""


@contextmanager
def stopping_when(is_stopped: Callable[[], bool]) -> Iterator[None]:
    """Inside this block, a wait for the network raises Cancelled once `is_stopped()` is true."""
    token = _is_stopped.set(is_stopped)
    try:
        yield
    finally:
        _is_stopped.reset(token)


def check_stopped() -> None:
    if _is_stopped.get()():
        raise Cancelled


def wait_for(future: futures.Future[T]) -> T:
    finished = threading.Lock()
    finished.acquire()
    future.add_done_callback(lambda _: finished.release())
    while not finished.acquire(timeout=CHECK_SECONDS):
        check_stopped()
    return future.result()


def gather(function: Callable[[T], R], items: Iterable[T], lane: Lane | None = None) -> list[R]:
    """`function` of each item, with the calls overlapping. The caller only waits, so it can leave a stuck one."""
    check_stopped()
    lane = lane or Lane(MOST_REQUESTS)
    started = [lane.submit(contextvars.copy_context().run, function, item) for item in items]
    try:
        return [wait_for(future) for future in started]
    finally:
        for future in started:
            future.cancel()


class Lane:
    """Runs jobs in order, at most `width` at once. Lanes never wait for one another, so they nest freely."""

    def __init__(self, width: int) -> None:
        self._free = width
        self._jobs: deque[tuple[futures.Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., T], *args: Any) -> futures.Future[T]:
        future: futures.Future[T] = futures.Future()
        with self._lock:
            self._jobs.append((future, functools.partial(function, *args)))
            if not self._free:
                return future
            self._free -= 1
        _threads(os.getpid()).run(self._drain)
        return future

    def _drain(self) -> None:
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        with self._lock:
            if not self._jobs:
                self._free += 1
                return False
            future, job = self._jobs.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
        return True


class _Threads:
    """Reuses an idle thread or starts another. ThreadPoolExecutor would wait at exit for a read that hangs."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Callable[[], None]]] = []
        self._lock = threading.Lock()

    def run(self, job: Callable[[], None]) -> None:
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name=THREAD_NAME, daemon=True).start()
        inbox.put(job)

    def _serve(self, inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
        while True:
            try:
                inbox.get(timeout=IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        return
            else:
                with self._lock:
                    self._idle.append(inbox)


@functools.cache
def _threads(process: int) -> _Threads:
    """One set per process, since a forked child has none of its parent's threads."""
    return _Threads()
