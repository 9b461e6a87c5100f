"""Runs a scan's tasks in parallel, in order, with bounded read-ahead."""

from __future__ import annotations

import atexit
import itertools
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from sciduck_nb.errors import Error
from sciduck_nb.storage.threads import MOST_REQUESTS, Cancelled, Lane, stopping_when, wait_for
from sciduck_nb.tables import Piece, Shared, Task, Work

READ_AHEAD_BYTES = 256 << 20
REMOTE_READ_AHEAD_BYTES = 512 << 20
#: How long a scan that has ended waits for its running tasks, before it leaves them to close its files.
PARTING_SECONDS = 0.25

#: Tasks under way. Calling one starts to bring their pieces here, and may be repeated.
Job = Callable[[], futures.Future[list[Piece]]]


@dataclass
class Stats:
    """What a run has read so far. Bytes are decoded sizes; totals cover the variables the query uses."""

    chunks_read: int = 0
    chunks_planned: int = 0
    chunks_total: int = 0
    bytes_read: int = 0
    bytes_total: int = 0
    seconds: float = 0.0
    #: Tasks that ran on a cluster's workers, and the bytes they sent back.
    cluster_tasks: int = 0
    cluster_bytes: int = 0


class Place(Protocol):
    """Where the tasks of one scan run."""

    #: How many jobs may have their pieces here, and how many tasks make a job.
    most_fetched: int
    job_size: int

    @property
    def most_started(self) -> int: ...

    def start(self, tasks: Sequence[Task]) -> Job: ...

    def close(self) -> None: ...


class Monitor:
    """Links the scans of one run to whoever waits for it."""

    def __init__(self) -> None:
        self.stats = Stats()
        self.cancelled = False
        #: DuckDB flattens an exception from a stream into text, so the original is kept here.
        self.error: Error | None = None
        self._started = time.perf_counter()
        self._lock = threading.Lock()
        self._scans: list[Generator[pa.RecordBatch, None, None]] = []

    def scan(self, work: Work, limited: bool = False) -> Generator[pa.RecordBatch, None, None]:
        self.count(chunks_planned=work.chunks_planned, chunks_total=work.chunks_total, bytes_total=work.bytes_total)
        self._scans.append(scan := self._batches(work, limited))
        return scan

    def count(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                setattr(self.stats, name, getattr(self.stats, name) + amount)

    def finish(self) -> None:
        """Stop the scans that DuckDB did not read to the end, and release their files."""
        self.stats.seconds = time.perf_counter() - self._started
        while self._scans:
            scan = self._scans.pop()
            if scan.gi_running:  # type: ignore[attr-defined]
                self.cancelled = True
            else:
                scan.close()

    def _batches(self, work: Work, limited: bool) -> Generator[pa.RecordBatch, None, None]:
        tasks = iter(work.tasks)
        if (first := next(tasks, None)) is None:
            return
        place = self._place(work, first)
        try:
            for piece in self._in_order(place, itertools.chain([first], tasks), limited):
                yield from piece.batches
        finally:
            place.close()

    def _place(self, work: Work, first: Task) -> Place:
        if not work.local_only and (client := active_client()) is not None:
            from sciduck_nb.scan.cluster import Cluster

            with stopping_when(lambda: self.cancelled):
                if (cluster := Cluster.taking(first, work, client, self)) is not None:
                    return cluster
        return Threads(work, self)

    def _in_order(self, place: Place, tasks: Iterator[Task], limited: bool) -> Iterator[Piece]:
        pending: deque[Job | Piece] = deque()
        # Under a LIMIT, read-ahead starts at nothing and widens.
        window = 1 if limited else place.most_started
        while True:
            while len(pending) < window and (some := list(itertools.islice(tasks, min(window, place.job_size)))):
                pending.append(place.start(some))
            if not pending:
                return
            if self.cancelled:
                raise Cancelled
            head = pending.popleft()
            if isinstance(head, Piece):
                yield head
                window = min(place.most_started, window * 2)
                continue
            fetched = [job() for job in (head, *itertools.islice(pending, place.most_fetched - 1)) if callable(job)]
            with stopping_when(lambda: self.cancelled):
                pieces = wait_for(fetched[0])
            for piece in reversed(pieces):
                pending.extendleft([piece] if piece.rest is None else [place.start([piece.rest]), piece])


class Threads:
    """Runs tasks in this process. Each scan has its own lane, so a read that hangs delays no other query."""

    most_fetched = job_size = 1

    def __init__(self, work: Work, monitor: Monitor) -> None:
        width = parallel_tasks(work.remote, may_leave=False)
        allowed = REMOTE_READ_AHEAD_BYTES if work.remote else READ_AHEAD_BYTES
        self.most_started = max(2, min(2 * width, allowed // work.task_bytes))
        self._lane, self._parting = Lane(width), 0 if work.remote else PARTING_SECONDS
        self._shared, self._monitor = Shared(), monitor
        self._unfinished: set[futures.Future[list[Piece]]] = set()
        _running.add(self)

    def start(self, tasks: Sequence[Task]) -> Job:
        future = self._lane.submit(self._run, *tasks)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return lambda: future

    def _run(self, task: Task) -> list[Piece]:
        with stopping_when(lambda: self._shared.stopped):
            piece = task(self._shared)
        self._monitor.count(chunks_read=piece.chunks, bytes_read=piece.bytes)
        return [piece]

    def stop(self) -> list[futures.Future[list[Piece]]]:
        """Drops the tasks that have not begun, and returns the others."""
        self._shared.stopped = True
        return [future for future in self._unfinished.copy() if not future.cancel()]

    def close(self) -> None:
        running = self.stop()
        if running and futures.wait(running, 0 if self._monitor.cancelled else self._parting).not_done:
            Lane(1).submit(self._close_after, running)
        else:
            self._shared.close()

    def _close_after(self, running: list[futures.Future[list[Piece]]]) -> None:
        futures.wait(running)
        self._shared.close()


_running: weakref.WeakSet[Threads] = weakref.WeakSet()


@atexit.register
def _let_tasks_end() -> None:
    """A daemon thread left inside DuckDB aborts the interpreter. One that waits on a dead disk is left behind."""
    futures.wait([future for threads in list(_running) for future in threads.stop()], 2)


def active_client() -> Any:
    """The dask.distributed client that `compute()` would use, if any."""
    if "distributed" not in sys.modules:
        return None
    from sciduck_nb.scan.cluster import current_client

    return current_client()


def cpu_count() -> int:
    """Within the limits of a container."""
    from dask.system import CPU_COUNT  # Importing dask takes a sixth of our own import.

    return CPU_COUNT


def parallel_tasks(remote: bool, may_leave: bool = True) -> int:
    """How many tasks can make progress at once."""
    if may_leave and (client := active_client()) is not None:
        from sciduck_nb.scan.cluster import parallel_on

        return parallel_on(client, remote)
    return max(MOST_REQUESTS, cpu_count()) if remote else cpu_count()
