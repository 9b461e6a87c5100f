"""The decompressed bytes of chosen stretches of one file, a window at a time."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sciduck_nb.formats.hail import checksums
from sciduck_nb.formats.hail import frames as f
from sciduck_nb.formats.hail.metadata import Damage, TooLarge
from sciduck_nb.storage import Location

#: Stands for the offset at which a file ends.
END = 2**62
READ_BYTES = 4 << 20
WINDOW_BYTES = 8 << 20
SMALL_FILE_BYTES = 256 << 10
#: A start and a stop. Each is a frame's position shifted left by 16, plus a position in its block.
#: In a file without frames, each is a plain position.
Span = tuple[int, int]


def position(offset: Any, spec: f.BufferSpec) -> Any:
    return offset if spec.framing == f.UNFRAMED else offset >> 16


def offset_of(position: int, spec: f.BufferSpec) -> int:
    return position if spec.framing == f.UNFRAMED else position << 16


class Stream:
    """It holds no open file, so it can travel with a task that is partly done."""

    def __init__(self, file: Location, spec: f.BufferSpec, spans: Iterable[Span], read_bytes: int = 0) -> None:
        self.file, self.spec, self.read_bytes = file, spec, read_bytes or READ_BYTES
        #: The bytes at hand. The reader drops what it has used.
        self.data = np.empty(0, np.uint8)
        self._unread = deque(spans)
        #: Frames that are read but not decompressed, with the bytes to drop from each end.
        self._fetched: deque[tuple[np.ndarray, np.ndarray | None, int, int]] = deque()

    @staticmethod
    def joining(files: Sequence[Location], spec: f.BufferSpec) -> Stream:
        """Small part files with frames, as if one held all their rows. Raises TooLarge if they are not small."""
        raws = [checksums.read_ranges(file, [(0, SMALL_FILE_BYTES)])[0] for file in files]
        lengths = np.array(list(map(len, raws)))
        frames = f.find_frames(raw := np.concatenate(raws), spec)
        if lengths.max() == SMALL_FILE_BYTES or frames[:, f.SIZE].sum() > 2 * WINDOW_BYTES:
            raise TooLarge("the parts are not small")
        if not np.isin(lengths.cumsum(), frames[:, f.STOP]).all():
            raise Damage("a part is truncated")
        ends = frames[:, f.SIZE].cumsum()[frames[:, f.STOP].searchsorted(lengths.cumsum())]
        data, stream = f.decompress(raw, frames, spec), Stream(files[0], spec, [])
        if not np.diff(ends, prepend=0).all() or data[ends - 1].any():
            raise Damage("a part's rows do not end where they should")
        rows = [data[start : end - 1] for start, end in itertools.pairwise([0, *ends.tolist()])]
        stream.data = np.concatenate([*rows, data[-1:]], out=f.allocate(len(data) - len(files) + 1))
        return stream

    def extend(self, least: int) -> bool:
        """Grow `data` to at least this size, as far as there are bytes. False if there are no more."""
        parts, size = [self.data] if len(self.data) else [], len(self.data)
        while self._fetched or (self._unread and size < least):
            if not self._fetched:
                self._fetch()
            parts.append(self._decompress())
            size += len(parts[-1])
            if size >= max(least, WINDOW_BYTES):
                break
        if size == len(self.data):
            return False
        self.data = parts[0] if len(parts) == 1 else np.concatenate(parts, out=f.allocate(size))
        return True

    def _decompress(self) -> np.ndarray:
        raw, frames, head, tail = self._fetched.popleft()
        if frames is None:
            return raw
        count = int(np.searchsorted(np.cumsum(frames[:, f.SIZE]), WINDOW_BYTES)) + 1
        if count < len(frames):
            self._fetched.appendleft((raw, frames[count:], 0, tail))
            frames, tail = frames[:count], 0
        data = f.decompress(raw, frames, self.spec)
        return data[head : len(data) - tail]

    def _fetch(self) -> None:
        """Read the next spans together."""
        spans, ranges, total = [], [], 0
        while self._unread and total < self.read_bytes:
            start, stop = self._unread.popleft()
            if not 0 <= start < stop <= END:
                raise Damage("the index has offsets out of order")
            first, last = position(start, self.spec), position(stop, self.spec)
            if offset_of(last, self.spec) != stop:
                last += f.MOST_FRAME_BYTES + 8
            last = min(last, first + max(self.read_bytes, f.MOST_FRAME_BYTES + 8))
            spans.append((start, stop))
            ranges.append((first, last))
            total += last - first
        for span, (first, last), raw in zip(spans, ranges, checksums.read_ranges(self.file, ranges), strict=True):
            # Only the last span can be longer than one read.
            if (resume := self._accept(raw, *span)) is None:
                continue
            if len(raw) == last - first and resume > first:
                self._unread.appendleft((offset_of(resume, self.spec), span[1]))
            elif span[1] != END or resume != first + len(raw):
                raise Damage("it is truncated")

    def _accept(self, raw: np.ndarray, start: int, stop: int) -> int | None:
        """Queue what a read holds of a span. Gives the file position to go on from, or None if that was all."""
        if self.spec.framing == f.UNFRAMED:
            self._fetched.append((raw, None, 0, 0))
            return None if start + len(raw) == stop else start + len(raw)
        first, head, last, kept = start >> 16, start & 0xFFFF, stop >> 16, stop & 0xFFFF
        frames = f.find_frames(raw, self.spec, last - first + bool(kept))
        reached = first + (int(frames[-1, f.STOP]) if len(frames) else 0)
        complete = reached >= last + bool(kept)
        tail = int(frames[-1, f.SIZE]) - kept if complete and kept else 0
        misses_frame = complete and first + frames[-1, f.START if kept else f.STOP] != last
        if misses_frame or tail < 0 or (len(frames) and head > frames[0, f.SIZE]):
            raise Damage("its frames do not match the index")
        self._fetched.append((raw, frames, head, tail))
        return None if complete else reached
