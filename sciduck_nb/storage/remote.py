"""An object or a folder behind a URL."""

from __future__ import annotations

import io
import posixpath
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar, cast
from urllib.parse import quote, unquote

from sciduck_nb.storage.blocks import BlockFile, Blocks
from sciduck_nb.storage.location import Buffer, Location, NotListable
from sciduck_nb.storage.ranges import Merger
from sciduck_nb.storage.secrets import Keyring
from sciduck_nb.storage.stores import Reply, Status, Store, store_for
from sciduck_nb.storage.threads import gather
from sciduck_nb.storage.urls import Origin, normal

T = TypeVar("T")
LONGEST = 1 << 62


@dataclass
class _Seen:
    """What replies have shown of an object, which saves asking and exposes a change between two reads."""

    status: Status | None = None
    #: False when a reply has shown `status` since the last stamp.
    stamped: bool = False
    #: All of it, from a server that ignores ranges.
    whole: Reply | None = None
    blocks: Blocks = field(default_factory=Blocks)
    merger: Merger = field(default_factory=Merger)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Seen, (self.status, self.stamped)


@dataclass(frozen=True)
class RemoteLocation(Location):
    origin: Origin
    key: str
    keyring: Keyring = field(default=Keyring(), repr=False)
    _seen: _Seen = field(default_factory=_Seen, init=False, repr=False, compare=False)

    def __str__(self) -> str:
        return self.origin.url(self.key).removesuffix("/")

    @property
    def name(self) -> str:
        last = posixpath.basename(self.key)
        return unquote(last) if self.origin.kind == "http" else last

    def child(self, relative: str) -> RemoteLocation:
        relative = quote(relative) if self.origin.kind == "http" else relative
        return RemoteLocation(self.origin, normal(f"{self.key}/{relative}"), self.keyring) if relative else self

    @property
    def parent(self) -> RemoteLocation:
        return RemoteLocation(self.origin, posixpath.dirname(self.key), self.keyring)

    def sibling(self, path: str) -> RemoteLocation:
        return (RemoteLocation(self.origin, "", self.keyring) if path.startswith("/") else self.parent).child(path)

    def read(self) -> Buffer:
        reply = self._ask(lambda store: store.get(self.key, None))
        self._seen.status = self._seen.status or reply.status
        return reply.data

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[Buffer]:
        kept = [self._seen.blocks.covering(start, stop) for start, stop in ranges]
        wanted = [pair for pair, data in zip(ranges, kept, strict=True) if data is None]
        fetched = iter(self._seen.merger.read(self._fetch, wanted) if wanted else ())
        return [next(fetched) if data is None else data for data in kept]

    def read_tail(self, count: int) -> Buffer:
        return gather(self._fetch, [slice(-count, None)])[0].data[-count:] if count else b""

    def size(self) -> int:
        status = self._seen.status = self._seen.status or self._status()
        return len(self.read()) if status.size is None else status.size

    def exists(self) -> bool:
        try:
            status = self._status()
            self._seen.status = self._seen.status or status
        except IsADirectoryError:
            return True
        except FileNotFoundError:
            return self._store.has_prefixes and self.is_folder()
        return True

    def is_folder(self) -> bool:
        try:
            self.entries()
        except (FileNotFoundError, NotADirectoryError, NotListable):
            return False
        return True

    def entries(self) -> dict[str, bool]:
        return dict(sorted(self._ask(lambda store: store.entries(self.key)).items()))

    def links(self) -> set[str]:
        return self._ask(lambda store: store.links(self.key))

    def children(self) -> list[str]:
        return list(self.entries())

    def open(self) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(BlockFile(self, self._seen.blocks), 512))

    def stamp(self) -> Hashable:
        """The first stamp after a read is that of the version read, and is free. Any other is one request."""
        seen = self._seen
        if seen.stamped or seen.status is None:
            try:
                status = self._status()
            except (FileNotFoundError, IsADirectoryError):
                status = None
            if status is None or seen.status is None or status.contradicts(seen.status):
                seen.status, seen.whole, seen.blocks = status, None, Blocks()
        seen.stamped = True
        return seen.status

    @property
    def _store(self) -> Store:
        return store_for(self.origin, self.key, self.keyring)

    def _ask(self, request: Callable[[Store], T]) -> T:
        return gather(request, [self._store])[0]

    def _status(self) -> Status:
        return self._ask(lambda store: store.status(self.key))

    def _fetch(self, span: slice) -> Reply:
        seen = self._seen
        # No file is this long, and some servers fail on a number that they cannot parse.
        span = span if span.stop is None else slice(min(span.start, LONGEST - 1), min(span.stop, LONGEST))
        reply = seen.whole or self._store.get(self.key, span)
        before, now = seen.status, reply.status
        if before is None:
            seen.status = now if now.size is not None and (reply.data or not now.size) else None
        elif now.contradicts(before):
            raise OSError(f"{self} changed while it was read. Run the query again")
        elif not reply.data and 0 <= span.start < (before.size or 0):
            raise OSError(f"{self} refused a range that lies inside it")
        if len(reply.data) > (span.stop or 0) - span.start and len(reply.data) == now.size:
            seen.whole = reply
        seen.stamped = False
        return reply
