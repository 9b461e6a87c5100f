"""Values that a task needs from the cluster's memory, such as the chunks of a persisted Dataset.

Declaring them lets dask run the task where they lie.
"""

from __future__ import annotations

import contextvars
import itertools
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sciduck_nb.scan.blocks import Block, cut
from sciduck_nb.tables import ChunkedArray, Field

#: Dask futures by key, for the chunk at an index.
Finder = Callable[[tuple[int, ...]], Mapping[Hashable, Any]]
_supplied: contextvars.ContextVar[Mapping[Hashable, Any] | None] = contextvars.ContextVar("supplied", default=None)


class GraphArray(ChunkedArray):
    """An array whose chunks are computed from other values."""

    @property
    @abstractmethod
    def is_persisted(self) -> bool: ...

    @abstractmethod
    def finder(self, client: Any) -> Finder: ...


def supplied() -> Mapping[Hashable, Any]:
    """The values that dask handed to the running task."""
    return _supplied.get() or {}


@contextmanager
def supplying(values: Mapping[Hashable, Any]) -> Iterator[None]:
    token = _supplied.set(values)
    try:
        yield
    finally:
        _supplied.reset(token)


class Inputs:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._fields: list[Field] = []
        self._persisted: list[GraphArray] = []
        self._finders: dict[int, Finder] = {}

    def notice(self, held: Sequence[Any]) -> None:
        """Called with the objects that the tasks hold."""
        self._fields += [value for value in held if isinstance(value, Field) and isinstance(value.array, GraphArray)]
        self._persisted += [value for value in held if isinstance(value, GraphArray) and value.is_persisted]

    def are_known(self, task: Any) -> bool:
        """False when a task may read persisted chunks, but which ones cannot be told from outside it."""
        direct = [field.array for field in self._fields] if _blocks(task) else []
        return all(array in direct for array in self._persisted)

    def of(self, tasks: Sequence[Any]) -> dict[Hashable, Any]:
        found: dict[Hashable, Any] = {}
        for field in self._fields:
            array = field.array
            assert isinstance(array, GraphArray) and array.edges is not None
            if id(array) not in self._finders:
                self._finders[id(array)] = array.finder(self._client)
            for block in (block for task in tasks for block in _blocks(task)):
                wanted = [*(block[dim] for dim in field.dims), *map(range, array.shape[len(field.dims) :])]
                numbers = ([n for n, _ in cut(*pair)] for pair in zip(wanted, array.edges, strict=True))
                for index in itertools.product(*numbers):
                    found.update(self._finders[id(array)](index))
        return found


def _blocks(task: Any) -> list[Block]:
    """A grid's task is a partial whose first argument is a block, or a list of them."""
    first = next(iter(getattr(task, "args", ())), None)
    return [block for block in (first if isinstance(first, list) else [first]) if isinstance(block, dict)]
