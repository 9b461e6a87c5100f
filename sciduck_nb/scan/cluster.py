"""Runs a scan's tasks on the workers of a dask.distributed cluster. This is the client's side."""

from __future__ import annotations

import functools
import itertools
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any

from dask.base import get_scheduler
from distributed import Client, Future, KilledWorker

from sciduck_nb.errors import Error
from sciduck_nb.scan.cluster_inputs import Inputs
from sciduck_nb.scan.cluster_worker import Context, Outcome, Parcel, Unsendable, run_job
from sciduck_nb.scan.executor import READ_AHEAD_BYTES, Job, Monitor, Threads
from sciduck_nb.storage.threads import Lane, gather
from sciduck_nb.tables import Piece, Task, Work

#: Remote reads that one worker thread overlaps.
REMOTE_JOB_SIZE = 16
MOST_FETCHED = 8
MOST_CONTEXTS = 64
#: Workers that join during a scan are noticed after this many jobs.
JOBS_PER_CENSUS = 256


def current_client() -> Client | None:
    client = getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) and client.status == "running" and not client.asynchronous else None


def parallel_on(client: Client, remote: bool) -> int:
    return max(len(_slots(client)), 1) * (REMOTE_JOB_SIZE if remote else 1)


def _slots(client: Client) -> list[str]:
    """A worker's address for each of its threads, interleaved."""
    (threads,) = gather(Client.nthreads, [client])
    rounds = itertools.zip_longest(*([address] * count for address, count in threads.items()))
    return [address for addresses in rounds for address in addresses if address]


@dataclass
class _Sent:
    """The object behind a run of tasks, which went to the cluster once for all of them."""

    owner: Any
    context: Future
    inputs: Inputs


@dataclass
class _Rest:
    """The remainder of a partition, passed back to a worker unopened."""

    sent: _Sent
    parcel: Parcel = field(repr=False)


class Cluster:
    def __init__(self, work: Work, client: Client, monitor: Monitor) -> None:
        self._client, self._monitor = client, monitor
        self._slots = _slots(client)
        threads = max(len(self._slots), 1)
        fitting = max(1, READ_AHEAD_BYTES // work.task_bytes)
        share = -(-work.chunks_planned // threads) if work.remote else 1
        self.job_size = max(1, min(REMOTE_JOB_SIZE, share, fitting // 2))
        self.most_fetched = max(2, min(MOST_FETCHED, fitting // self.job_size))
        self._name, self._numbers = uuid.uuid4().hex, itertools.count(1)
        self._sent: OrderedDict[int, _Sent | None] = OrderedDict()
        self._owners: dict[int, Any] = {}
        self._started: weakref.WeakSet[Future] = weakref.WeakSet()
        self._fetching = Lane(MOST_FETCHED)
        self._here = Threads(work, monitor)

    @property
    def most_started(self) -> int:
        return 2 * len(self._slots) + 2

    @classmethod
    def taking(cls, first: Task, work: Work, client: Client, monitor: Monitor) -> Cluster | None:
        """None when the tasks hold data of this process, which is cheaper to scan than to send."""
        cluster = cls(work, client, monitor)
        return cluster if cluster._send(first) is not None else None

    def start(self, tasks: Sequence[Any]) -> Job:
        runs = [self._start(sent, list(run)) for sent, run in itertools.groupby(tasks, self._send)]
        if len(runs) == 1:
            return runs[0]
        return functools.cache(lambda: Lane(1).submit(_joined, [job() for job in runs]))

    def close(self) -> None:
        self._here.close()
        if (unfinished := [f for f in list(self._started) if not f.done()]) and self._client.status == "running":
            Lane(1).submit(self._client.cancel, unfinished)
        self._sent.clear()
        self._owners.clear()

    def _send(self, task: Any) -> _Sent | None:
        if isinstance(task, _Rest):
            return task.sent
        function = task.func if isinstance(task, functools.partial) else task
        owner = getattr(function, "__self__", function)
        if id(owner) not in self._sent:
            self._sent[id(owner)], self._owners[id(owner)] = self._context(owner), owner
            if len(self._sent) > MOST_CONTEXTS:
                del self._owners[self._sent.popitem(last=False)[0]]
        return self._sent[id(owner)]

    def _context(self, owner: Any) -> _Sent | None:
        inputs = Inputs(self._client)
        try:
            parcel = Parcel.of(owner, seen=inputs.notice)
        except Unsendable:
            return None
        # A task, unlike scattered data, is made again if its worker dies.
        return _Sent(owner, self._client.submit(Context, parcel, key=self._key("open")[0]), inputs)

    def _key(self, verb: str) -> tuple[str, int]:
        number = next(self._numbers)
        return f"sciduck_{verb}-{self._name}{number:08x}", number

    def _start(self, sent: _Sent | None, tasks: list[Any]) -> Job:
        try:
            if sent is None:
                raise Unsendable
            parcels = [task.parcel if isinstance(task, _Rest) else Parcel.of(task, sent.owner) for task in tasks]
        except Unsendable:
            started = [self._here.start([task])() for task in tasks]
            return functools.cache(lambda: Lane(1).submit(_joined, started))
        key, number = self._key("scan")
        if number % JOBS_PER_CENSUS == 0 or not self._slots:
            self._slots = _slots(self._client)
        inputs = sent.inputs.of(tasks)
        # Left to itself, dask would queue every job on the one worker that holds the context.
        worker = [self._slots[number % len(self._slots)]] if self._slots and not inputs else None
        future = self._client.submit(
            run_job,
            sent.context,
            parcels,
            Parcel.of(list(inputs)),
            *inputs.values(),
            key=key,
            priority=-number,
            workers=worker,
            allow_other_workers=worker is not None,
        )
        self._started.add(future)
        return functools.cache(lambda: self._fetching.submit(lambda: list(self._pieces(sent, future))))

    def _pieces(self, sent: _Sent, future: Future) -> Iterator[Piece]:
        try:
            outcomes: list[Outcome] | Error = future.result()
        except KilledWorker:
            raise Error("Several workers died on one task of this query. Give them more memory.") from None
        except futures.CancelledError:
            raise Error("The cluster dropped this query's tasks, or its client was closed.") from None
        if isinstance(outcomes, Error):
            raise outcomes
        for outcome in outcomes:
            self._monitor.count(
                chunks_read=outcome.chunks, bytes_read=outcome.bytes, cluster_tasks=1, cluster_bytes=outcome.size
            )
            rest: Any = outcome.rest and _Rest(sent, outcome.rest)
            yield Piece(outcome.batches(), outcome.chunks, outcome.bytes, rest)


def _joined(parts: list[futures.Future[list[Piece]]]) -> list[Piece]:
    return [piece for part in parts for piece in part.result()]
