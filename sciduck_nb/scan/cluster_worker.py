"""What a cluster's workers do with a scan's tasks, and what they send back."""

from __future__ import annotations

import pickle
import threading
import weakref
from dataclasses import dataclass
from typing import Any, cast

import pyarrow as pa
from distributed import Reschedule, get_worker

from sciduck_nb.errors import Error
from sciduck_nb.scan.cluster_inputs import supplying
from sciduck_nb.scan.cluster_parcels import Bundles, Parcel, Unseen
from sciduck_nb.storage.threads import Cancelled, gather, stopping_when
from sciduck_nb.tables import Piece, Shared


class Context:
    """What a scan's tasks share on one worker. It pickles empty, and its files close when dask releases it."""

    def __init__(self) -> None:
        self.shared, self.bundles, self.lock = Shared(), Bundles(), threading.Lock()
        weakref.finalize(self, self.shared.close)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Context, ()


@dataclass
class Outcome:
    """A Piece on its way back. Batches go as Arrow IPC, since a pickled slice carries all of its parent."""

    streams: list[pa.Buffer]
    chunks: int
    bytes: int
    rest: Parcel | None

    @classmethod
    def of(cls, piece: Piece, bundles: Bundles) -> Outcome:
        rest = None if piece.rest is None else bundles.pack(piece.rest)
        return cls([_stream(batch) for batch in piece.batches], piece.chunks, piece.bytes, rest)

    @property
    def size(self) -> int:
        return sum(stream.size for stream in self.streams) + (len(self.rest.data) if self.rest else 0)

    def __sizeof__(self) -> int:
        return self.size

    def piece(self) -> Piece:
        batches = [pa.ipc.open_stream(stream).read_next_batch() for stream in self.streams]
        return Piece(batches, self.chunks, self.bytes, cast(Any, self.rest))


def _stream(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def run_job(
    context: Context, tasks: list[Parcel], bundles: dict[int, Parcel], keys: bytes, *inputs: Any
) -> list[Outcome] | Error | Unseen:
    """dask cannot stop a running task, so this one only waits for its work, and leaves it once cancelled."""
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def run(task: Parcel) -> Outcome:
        return Outcome.of(context.bundles.unpack(task)(context.shared), context.bundles)

    supplied = dict(zip(pickle.loads(keys), inputs, strict=True))
    try:
        with context.lock:
            context.bundles.receive(bundles)
        for task in tasks:
            task.check_paths()
        with stopping_when(lambda: state.state == "cancelled"), supplying(supplied):
            return gather(run, tasks)
    except Cancelled:
        raise Reschedule from None  # After a worker's death, dask may cancel a task and then want it after all.
    except Unseen as unseen:
        return unseen
    except Error as error:
        return type(error)(f"{error}\nThis happened on the cluster's worker at {worker.address}.")
