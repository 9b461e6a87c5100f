"""Runs a scan's tasks on the workers of a dask.distributed cluster. This is the client's side."""

from __future__ import annotations

import copy
import functools
import itertools
import pickle
import uuid
import warnings
import weakref
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from typing import Any

from dask.base import get_scheduler
from distributed import Client, Future, KilledWorker, Worker

from sciduck_nb.errors import Error
from sciduck_nb.scan.cluster_inputs import Inputs
from sciduck_nb.scan.cluster_parcels import Bundles, Parcel, Unseen, Unsendable
from sciduck_nb.scan.cluster_worker import Context, Outcome, run_job
from sciduck_nb.scan.executor import READ_AHEAD_BYTES, Job, Monitor, Threads
from sciduck_nb.storage.threads import Cancelled, Lane, gather
from sciduck_nb.tables import Piece, Task, Work

#: Remote reads that one worker thread overlaps.
REMOTE_JOB_SIZE = 16
MOST_FETCHED = 8
#: A smaller bundle goes with every job, which is quicker than a worker fetching it from another.
INLINE_BYTES = 32 << 10
#: Workers that join during a scan are noticed after this many jobs.
JOBS_PER_CENSUS = 256


def current_client() -> Client | None:
    # A query inside one of the user's own tasks would wait for the thread that it occupies.
    if any(not str(key).startswith("sciduck_") for worker in Worker._instances for key in worker.active_keys.copy()):
        return None
    client = getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) and client.status == "running" and not client.asynchronous else None


def parallel_on(client: Client, remote: bool) -> int:
    return max(len(_slots(client)), 1) * (REMOTE_JOB_SIZE if remote else 1)


def _slots(client: Client) -> list[str]:
    """A worker's address for each of its threads, interleaved."""
    with _explained():
        (threads,) = gather(Client.nthreads, [client])
    rounds = itertools.zip_longest(*([address] * count for address, count in threads.items()))
    return [address for addresses in rounds for address in addresses if address]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Cancelled:
        raise
    except KilledWorker:
        raise Error("Several workers died on one task of this query. Give them more memory.") from None
    except futures.CancelledError:
        raise Error("The cluster dropped this query's tasks: it was restarted or closed.") from None
    except Exception as error:
        raise Error(
            f"The cluster could not run this query: {type(error).__name__}: {error}\n"
            "Check that it is up, and that its scheduler and workers have the client's packages, sciduck_nb among them."
        ) from error


class Cluster:
    def __init__(self, work: Work, client: Client, monitor: Monitor) -> None:
        self._client, self._monitor = client, monitor
        self._slots = _slots(client)
        fitting = max(1, READ_AHEAD_BYTES // work.task_bytes)
        share = -(-work.chunks_planned // max(len(self._slots), 1)) if work.remote else 1
        self.job_size = max(1, min(REMOTE_JOB_SIZE, share, fitting))
        self.most_fetched = max(2, min(MOST_FETCHED, fitting // self.job_size))
        self._name, self._numbers = uuid.uuid4().hex, itertools.count(1)
        self._context: Future | None = None
        self._bundles, self._inputs = Bundles(), Inputs(client)
        self._sent: dict[int, Parcel | Future] = {}
        self._started: weakref.WeakSet[Future] = weakref.WeakSet()
        self._fetching = Lane(MOST_FETCHED)
        self._here = Threads(work, monitor)
        self._unseen = False

    @property
    def most_started(self) -> int:
        return 2 * len(self._slots) + 2

    @classmethod
    def taking(cls, first: Task, work: Work, client: Client, monitor: Monitor) -> Cluster | None:
        """None when the tasks hold data of this process, which is cheaper to scan than to send."""
        cluster = cls(work, client, monitor)
        return cluster if cluster._pack(first) is not None else None

    def start(self, tasks: Sequence[Task]) -> Job:
        parcels = [] if self._unseen else [self._pack(task) for task in tasks]
        if parcels and all(parcels):
            inputs = self._inputs.of(tasks)
            with _explained():
                future = self._submit(list(filter(None, parcels)), inputs)
            bring = functools.partial(self._pieces, future, tasks)
        else:
            bring = functools.partial(self._run_here, tasks)
        return functools.cache(lambda: self._fetching.submit(bring))

    def close(self) -> None:
        self._here.close()
        # This cancels them, and frees the workers' memory even while a traceback keeps this scan alive.
        for future in list(self._started):
            future.release()
        self._inputs = Inputs(self._client)

    def _pack(self, task: Task | Parcel) -> Parcel | None:
        if isinstance(task, Parcel):  # The rest of a partition goes back unopened.
            return task
        try:
            parcel, bundle = self._bundles.pack_new(task)
        except Unsendable:
            return None
        if bundle is not None:
            number = len(self._sent)
            self._inputs.notice(self._bundles.objects[number])
            self._sent[number] = bundle if len(bundle.data) < INLINE_BYTES else self._hold(copy.copy, bundle)
        return parcel if self._inputs.are_known(task) else None

    def _hold(self, make: Any, *arguments: Any) -> Future:
        """As a task, since scattered data is lost when its worker dies."""
        self._started.add(future := self._client.submit(make, *arguments, key=f"sciduck_open-{uuid.uuid4().hex}"))
        return future

    def _submit(self, parcels: list[Parcel], inputs: dict[Any, Future]) -> Future:
        number = next(self._numbers)
        if number % JOBS_PER_CENSUS == 0 or not self._slots:
            self._slots = _slots(self._client)
        self._context = self._context or self._hold(Context)
        # Left to itself, dask would queue every job on the one worker that holds the context.
        worker = [self._slots[number % len(self._slots)]] if self._slots and not inputs else None
        future = self._client.submit(
            run_job,
            self._context,
            parcels,
            {needed: self._sent[needed] for parcel in parcels for needed in parcel.needs},
            pickle.dumps(list(inputs)),
            *inputs.values(),
            key=f"sciduck_scan-{self._name}{number:08x}",
            priority=-number,
            workers=worker,
            allow_other_workers=worker is not None,
        )
        self._started.add(future)
        return future

    def _pieces(self, future: Future, tasks: Sequence[Task]) -> list[Piece]:
        with _explained():
            outcomes: list[Outcome] | Error | Unseen = future.result()
        if isinstance(outcomes, Error):
            raise outcomes
        if isinstance(outcomes, Unseen):
            self._unseen = True
            warnings.warn(f"A worker does not see {outcomes} as the client does, so the client reads it.", stacklevel=1)
            return self._run_here(tasks)
        for outcome in outcomes:
            self._monitor.count(
                chunks_read=outcome.chunks, bytes_read=outcome.bytes, cluster_tasks=1, cluster_bytes=outcome.size
            )
        return [outcome.piece() for outcome in outcomes]

    def _run_here(self, tasks: Sequence[Task | Parcel]) -> list[Piece]:
        jobs = [self._here.start([self._bundles.unpack(task) if isinstance(task, Parcel) else task]) for task in tasks]
        return [piece for job in jobs for piece in job().result()]
