"""What travels between a client and a cluster's workers, and what the workers do with it."""

from __future__ import annotations

import io
import pickle
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
from distributed import get_worker

from sciduck_nb.errors import Error
from sciduck_nb.scan.cluster_inputs import supplying
from sciduck_nb.storage.threads import Cancelled, gather, stopping_when
from sciduck_nb.tables import Piece, Shared

#: Tasks that hold more array data than this stay on the client.
LARGEST_PARCEL = 128 << 20


class Unsendable(Exception):
    """An object is too large to send, or does not pickle."""


@dataclass
class Parcel:
    """A pickle that dask does not look into or log, since it may hold credentials."""

    data: bytes = field(repr=False)

    @classmethod
    def of(cls, value: Any, owner: Any = Unsendable, seen: Callable[[Any], None] = lambda value: None) -> Parcel:
        """`owner` is left out, for the other side has it."""
        file, held = io.BytesIO(), 0

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, inner: Any) -> str | None:
                return "owner" if inner is owner else None

            def reducer_override(self, inner: Any) -> Any:
                nonlocal held
                seen(inner)
                held += inner.nbytes if isinstance(inner, np.ndarray | pa.Array) else 0
                if held > LARGEST_PARCEL:
                    raise Unsendable
                return super().reducer_override(inner)

        try:
            Pickler(file).dump(value)
        except (pickle.PicklingError, TypeError, ValueError, NotImplementedError) as error:
            raise Unsendable from error
        return cls(file.getvalue())

    def open(self, owner: Any = None) -> Any:
        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: Any) -> Any:
                return owner

        return Unpickler(io.BytesIO(self.data)).load()


class Context:
    """What a scan's tasks share on one worker. Its files close when dask releases it."""

    def __init__(self, parcel: Parcel) -> None:
        self.parcel, self.shared = parcel, Shared()
        self._lock = threading.Lock()
        self._opened: list[Any] = []
        weakref.finalize(self, self.shared.close)

    def __reduce__(self) -> tuple[type, tuple[Parcel]]:
        return Context, (self.parcel,)

    @property
    def owner(self) -> Any:
        with self._lock:
            self._opened = self._opened or [self.parcel.open()]
        return self._opened[0]


@dataclass
class Outcome:
    """A Piece on its way back. Batches go as Arrow IPC, since a pickled slice carries all of its parent."""

    streams: list[pa.Buffer]
    chunks: int
    bytes: int
    rest: Parcel | None

    @classmethod
    def of(cls, piece: Piece, owner: Any) -> Outcome:
        rest = None if piece.rest is None else Parcel.of(piece.rest, owner)
        return cls([_stream(batch) for batch in piece.batches], piece.chunks, piece.bytes, rest)

    @property
    def size(self) -> int:
        return sum(stream.size for stream in self.streams) + (len(self.rest.data) if self.rest else 0)

    def __sizeof__(self) -> int:
        return self.size

    def batches(self) -> list[pa.RecordBatch]:
        return [pa.ipc.open_stream(stream).read_next_batch() for stream in self.streams]


def _stream(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def run_job(context: Context, tasks: list[Parcel], keys: Parcel, *inputs: Any) -> list[Outcome] | Error:
    """dask cannot stop a running task, so this one only waits for its work, and leaves it once cancelled."""
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def run(task: Parcel) -> Outcome:
        return Outcome.of(task.open(context.owner)(context.shared), context.owner)

    try:
        with stopping_when(lambda: state.state == "cancelled"), supplying(dict(zip(keys.open(), inputs, strict=True))):
            return gather(run, tasks)
    except Cancelled:
        return Error("The cluster cancelled a task of this query.")
    except Error as error:
        return error
