"""Tasks as pickles. What many tasks hold, such as an array's description or a graph, is pickled once in a bundle."""

from __future__ import annotations

import functools
import io
import os
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
from xarray.backends import CachingFileManager
from zarr.storage import LocalStore

from sciduck_nb.storage import LocalLocation
from sciduck_nb.tables import ChunkedArray, Field

#: Tasks that hold more array data than this stay on the client.
MOST_BYTES = 128 << 20
#: The number of a bundle, and a place in it.
Address = tuple[int, int]


class Unsendable(Exception):
    """An object is too large to send, or does not pickle."""


class Unseen(Exception):
    """The path it is given is missing on this machine, or is another file than the sender's."""


class Parcel:
    """A pickle that dask neither looks into nor logs, since it may hold credentials."""

    def __init__(self, data: bytes, needs: frozenset[int], stamps: dict[str, Hashable]) -> None:
        self.data = data
        #: The numbers of the bundles it refers to.
        self.needs = needs
        #: The local paths in it, as the sender sees them.
        self.stamps = stamps

    def check_paths(self) -> None:
        """Otherwise an old copy would be read, and zarr-python would take an absent store for an unwritten one."""
        for path, stamp in self.stamps.items():
            if LocalLocation(path).stamp() != stamp:
                raise Unseen(path)

    def __sizeof__(self) -> int:
        return len(self.data)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, address_of: Callable[[Any], Address | None]) -> None:
        super().__init__(file := io.BytesIO())
        self.file, self.address_of = file, address_of
        self.needs: set[int] = set()
        self.lasting: list[Any] = []
        self.paths: set[str] = set()
        self.held = 0

    def persistent_id(self, value: Any) -> Address | None:
        if (address := self.address_of(value)) is not None:
            self.needs.add(address[0])
        return address

    def reducer_override(self, value: Any) -> Any:
        if _is_lasting(value):
            self.lasting.append(value)
        self.paths.update(_paths_in(value))
        self.held += value.nbytes if isinstance(value, np.ndarray | pa.Array) else 0
        if self.held > MOST_BYTES:
            raise Unsendable
        return super().reducer_override(value)

    def add(self, value: Any) -> Parcel:
        try:
            self.dump(value)
        except (pickle.PicklingError, TypeError, ValueError, NotImplementedError) as error:
            raise Unsendable from error
        stamps = {path: LocalLocation(path).stamp() for path in self.paths}
        return Parcel(self.file.getvalue(), frozenset(self.needs), stamps)


def _paths_in(value: Any) -> list[str]:
    if type(value) is LocalLocation:
        return [value.local_path]
    if type(value) is LocalStore:
        return [os.fspath(value.root)]
    if type(value) is CachingFileManager:
        return [path for path in value._args[:1] if isinstance(path, str)]
    return []


def _is_lasting(value: Any) -> bool:
    """A scan's cache is keyed by the identity of these, so a worker must have one copy of each."""
    return ChunkedArray in (kinds := type(value).__mro__) or Field in kinds


class Bundles:
    """The bundles of one scan, as the client or one worker holds them."""

    def __init__(self) -> None:
        self.objects: dict[int, list[Any]] = {}
        self._addresses: dict[int, Address] = {}

    def pack(self, task: Any) -> Parcel:
        return _Pickler(lambda value: self._addresses.get(id(value))).add(task)

    def pack_new(self, task: Any) -> tuple[Parcel, Parcel | None]:
        """A task, and a further bundle if it holds lasting objects that none has yet."""
        number, heads = len(self.objects), {id(head) for head in _heads(task)}
        new: dict[int, tuple[int, Any]] = {}

        def address_of(value: Any) -> Address | None:
            if id(value) in self._addresses or not (id(value) in heads or _is_lasting(value)):
                return self._addresses.get(id(value))
            return number, new.setdefault(id(value), (len(new), value))[0]

        parcel = _Pickler(address_of).add(task)
        if not new:
            return parcel, None
        pickler, objects = _Pickler(lambda value: None), [value for _, value in new.values()]
        pickler.add(objects)
        inner = list(pickler.lasting)
        bundle = pickler.add(inner)
        self._keep(number, objects + inner)
        return parcel, bundle

    def receive(self, bundles: Mapping[int, Parcel]) -> None:
        for number, bundle in bundles.items():
            if number not in self.objects:
                bundle.check_paths()
                unpickler = pickle.Unpickler(io.BytesIO(bundle.data))
                self._keep(number, unpickler.load() + unpickler.load())

    def unpack(self, parcel: Parcel) -> Any:
        objects = self.objects

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, address: Address) -> Any:
                return objects[address[0]][address[1]]

        return Unpickler(io.BytesIO(parcel.data)).load()

    def _keep(self, number: int, objects: list[Any]) -> None:
        self.objects[number] = objects
        for place, value in enumerate(objects):
            self._addresses.setdefault(id(value), (number, place))


def _heads(task: Any) -> Sequence[Any]:
    """In `partial(owner.method, helper, positions)`, the owner and the helper serve many tasks."""
    if not isinstance(task, functools.partial):
        return ()
    candidates = (getattr(task.func, "__self__", None), *task.args)
    return [c for c in candidates if type(c).__module__.startswith("sciduck_nb.") and not isinstance(c, dict | tuple)]
