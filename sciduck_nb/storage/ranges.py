"""Which requests to make for a set of byte ranges."""

from __future__ import annotations

import bisect
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from sciduck_nb.storage.location import Buffer
from sciduck_nb.storage.stores import Reply
from sciduck_nb.storage.threads import Lane, gather, wait_for

#: Reading through a gap this long costs less than another request.
GAP_BYTES = 64 << 10
#: Ranges are joined up to this length. Past it, several connections are faster than one.
REQUEST_BYTES = 4 << 20
#: A larger read gains little by sharing a request.
SHARED_BYTES = 1 << 20
LINGER_FRACTION = 0.2
LONGEST_LINGER_SECONDS = 0.02


def coalesce(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sorted spans, such that every non-empty range lies whole in the last span that starts at or before it."""
    spans: list[tuple[int, int]] = []
    for start, stop in sorted(pair for pair in ranges if pair[0] < pair[1]):
        if spans:
            first, last = spans[-1]
            if stop <= last or start == first or (start - last <= GAP_BYTES and stop - first <= REQUEST_BYTES):
                spans[-1] = first, max(last, stop)
                continue
        spans.append((start, stop))
    return spans


def fetch_all(fetch: Callable[[slice], Reply], ranges: Sequence[tuple[int, int]]) -> list[Buffer]:
    """The bytes of each non-empty range, from as few requests as is wise, made together."""
    spans = coalesce(ranges)
    replies, starts = gather(fetch, [slice(*span) for span in spans]), [start for start, _ in spans]

    def cut(start: int, stop: int) -> Buffer:
        reply = replies[bisect.bisect(starts, start) - 1]
        is_all = start == reply.start and stop - start >= len(reply.data)
        return reply.data if is_all else memoryview(reply.data)[start - reply.start : stop - reply.start]

    return [cut(*pair) for pair in ranges]


@dataclass
class _Batch:
    ranges: list[tuple[int, int]] = field(default_factory=list)
    parts: Future[list[Buffer]] = field(default_factory=Future)


class Merger:
    """Lets the tasks that read one file share requests, since neighbouring tasks want neighbouring bytes.

    A lone read goes at once. One that finds others under way lingers for company, for a fraction of a round trip.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: _Batch | None = None
        self._readers = 0
        self._round_trip = math.inf

    def read(self, fetch: Callable[[slice], Reply], ranges: Sequence[tuple[int, int]]) -> list[Buffer]:
        is_small = sum(stop - start for start, stop in ranges) <= SHARED_BYTES
        with self._lock:
            self._readers += 1
            batch = self._open if is_small else None
            if batch is None and is_small and self._readers > 1 and self._round_trip < math.inf:
                batch = self._open = _Batch()
                Lane(1).submit(self._send, fetch, batch)
            if batch is not None:
                first = len(batch.ranges)
                batch.ranges += ranges
        try:
            if batch is not None:
                return wait_for(batch.parts)[first : first + len(ranges)]
            started = time.monotonic()
            parts = fetch_all(fetch, ranges)
            self._round_trip = min(self._round_trip, time.monotonic() - started)
            return parts
        finally:
            with self._lock:
                self._readers -= 1

    def _send(self, fetch: Callable[[slice], Reply], batch: _Batch) -> None:
        """On a thread of its own, so that one reader's interrupt does not fail the others."""
        time.sleep(min(self._round_trip * LINGER_FRACTION, LONGEST_LINGER_SECONDS))
        with self._lock:
            self._open = None
        try:
            batch.parts.set_result(fetch_all(fetch, batch.ranges))
        except Exception as error:
            batch.parts.set_exception(error)
