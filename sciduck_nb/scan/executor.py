"""Runs a scan's tasks in parallel, in order, with bounded read-ahead."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Generator
from concurrent import futures
from dataclasses import dataclass

import pyarrow as pa
from dask.system import CPU_COUNT

from sciduck_nb.tables import Piece, Shared, Task, Work

READ_AHEAD_BYTES = 256 << 20
POLL_SECONDS = 0.02


class Cancelled(Exception):
    """Ends a scan whose query was interrupted. Users see KeyboardInterrupt instead."""


@dataclass
class Stats:
    """What a run has read so far. Bytes are decoded sizes; totals cover the variables the query uses."""

    chunks_read: int = 0
    chunks_planned: int = 0
    chunks_total: int = 0
    bytes_read: int = 0
    bytes_total: int = 0
    seconds: float = 0.0


class Monitor:
    """Links the scans of one run to whoever waits for it."""

    def __init__(self) -> None:
        self.stats = Stats()
        self.cancelled = False
        #: DuckDB flattens an exception from a stream into text, so the original is kept here.
        self.error: BaseException | None = None
        self._started = time.perf_counter()
        self._lock = threading.Lock()
        self._scans: list[Generator[pa.RecordBatch, None, None]] = []

    def scan(self, work: Work, limited: bool = False) -> Generator[pa.RecordBatch, None, None]:
        with self._lock:
            self.stats.chunks_planned += work.chunks_planned
            self.stats.chunks_total += work.chunks_total
            self.stats.bytes_total += work.bytes_total
        self._scans.append(self._batches(work, limited))
        return self._scans[-1]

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
        shared, tasks = Shared(), iter(work.tasks)
        pending: deque[futures.Future[Piece]] = deque()
        widest = max(2, min(2 * CPU_COUNT, READ_AHEAD_BYTES // work.task_bytes))
        # Under a LIMIT, read-ahead starts at nothing and widens.
        window = 1 if limited else widest

        def start(task: Task) -> futures.Future[Piece]:
            return _pool(os.getpid()).submit(self._run, task, shared)

        try:
            while True:
                while len(pending) < window and (task := next(tasks, None)) is not None:
                    pending.append(start(task))
                if not pending:
                    return
                while not self.cancelled and not futures.wait([pending[0]], POLL_SECONDS).done:
                    pass
                if self.cancelled:
                    raise Cancelled
                piece = pending.popleft().result()
                if piece.rest is not None:
                    pending.appendleft(start(piece.rest))
                yield from piece.batches
                window = min(widest, window * 2)
        finally:
            shared.stopped = True
            running = [future for future in pending if not future.cancel()]
            if self.cancelled and running:
                threading.Thread(target=_close_after, args=(running, shared), daemon=True).start()
            else:
                _close_after(running, shared)

    def _run(self, task: Task, shared: Shared) -> Piece:
        piece = task(shared)
        with self._lock:
            self.stats.chunks_read += piece.chunks
            self.stats.bytes_read += piece.bytes
        return piece


def _close_after(running: list[futures.Future[Piece]], shared: Shared) -> None:
    futures.wait(running)
    shared.close()


@functools.cache
def _pool(process: int) -> futures.ThreadPoolExecutor:
    """One per process, since a forked child has none of its parent's threads."""
    return futures.ThreadPoolExecutor(CPU_COUNT, thread_name_prefix="sciduck-scan")
