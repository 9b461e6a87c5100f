"""Which requests to make for a set of byte ranges."""

from __future__ import annotations

from collections.abc import Iterable

#: Reading through a gap this long costs less than another request.
GAP_BYTES = 64 << 10
#: Ranges are joined up to this length. Past it, several connections are faster than one.
REQUEST_BYTES = 8 << 20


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
