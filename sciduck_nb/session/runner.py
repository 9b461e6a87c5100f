"""The one thread on which a connection talks to DuckDB. The caller only waits, so Ctrl-C reaches it at once."""

from __future__ import annotations

import atexit
import queue
import threading
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any, TypeVar

from sciduck_nb.errors import Error
from sciduck_nb.scan.executor import Monitor
from sciduck_nb.storage.threads import POLL_SECONDS, check_stopped, stopping_when

T = TypeVar("T")
_runners: set[Runner] = set()


class Runner:
    def __init__(self, interrupt: Callable[[], None]) -> None:
        self._interrupt = interrupt
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._current: Monitor | None = None
        self._thread = threading.Thread(target=self._serve, name="sciduck-connection", daemon=True)
        self._thread.start()
        _runners.add(self)

    def call(self, job: Callable[[], T], monitor: Monitor, tick: Callable[[Monitor], None] | None = None) -> T:
        """Run a job after those before it. `tick` is called on this thread while it waits."""
        if threading.current_thread() is self._thread:
            return job()
        future: futures.Future[T] = futures.Future()
        try:
            self._jobs.put((job, monitor, future))
            while not futures.wait([future], 0.1).done:
                check_stopped()  # The caller may be another connection's thread.
                if not self._thread.is_alive() and not future.done():
                    raise Error("This connection was closed while the statement waited.")
                if tick is not None:
                    tick(monitor)
        except BaseException:
            if not future.cancel():
                self.cancel(monitor)
                futures.wait([future], 0.5)
            raise
        return future.result()

    def later(self, job: Callable[[], object]) -> None:
        """Queue a job without waiting. Safe in a finaliser, on any thread."""
        self._jobs.put((job, Monitor(), futures.Future()))

    def cancel(self, monitor: Monitor) -> None:
        monitor.cancelled = True
        threading.Thread(target=self._keep_interrupting, args=(monitor,), daemon=True).start()

    def _keep_interrupting(self, monitor: Monitor) -> None:
        """An interrupt that arrives between two statements is lost, so it is repeated until the job ends."""
        pause = threading.Event()
        while True:
            with self._lock:
                if self._current is not monitor:
                    return
                self._interrupt()
            pause.wait(POLL_SECONDS)

    def stop(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while self._serve_one():
            pass
        # This may be the last reference to the database, which must be gone before exit stops waiting for us.
        self._interrupt = lambda: None
        _runners.discard(self)

    def _serve_one(self) -> bool:
        """A function of its own, so that nothing of a finished job stays referenced while the thread waits."""
        entry = self._jobs.get()
        if entry is None:
            return False
        job, monitor, future = entry
        self._current = monitor
        finish: Callable[[], None] | None = None
        if future.set_running_or_notify_cancel():
            try:
                with stopping_when(lambda: monitor.cancelled):
                    finish = partial(future.set_result, job())
            except BaseException as error:
                finish = partial(future.set_exception, error)
        with self._lock:
            self._current = None
        if finish is not None:
            finish()
        return True

    def shut_down(self) -> None:
        self.stop()
        for _ in range(250):
            if (monitor := self._current) is not None:
                monitor.cancelled = True
                self._interrupt()
            self._thread.join(POLL_SECONDS)
            if not self._thread.is_alive():
                return


@atexit.register
def _shut_down_all() -> None:
    """A daemon thread left inside DuckDB aborts the interpreter."""
    for runner in list(_runners):
        runner.shut_down()
