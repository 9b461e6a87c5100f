"""Reads cells from one block's file, decompressing only the frames that hold them.

Decompressed and joined, they hold int32 rows, int32 columns, a byte that is 1 for row-major order, and the values.
"""

from __future__ import annotations

import itertools
import os
import struct
import threading
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np

from sciduck_nb.formats.blockmatrix import local
from sciduck_nb.formats.hail import checksums
from sciduck_nb.formats.hail import frames as framing
from sciduck_nb.formats.hail.frames import BLOCK_MATRIX_SPEC, MOST_FRAME_BYTES, SIZE, STOP
from sciduck_nb.formats.hail.metadata import Damage, reading
from sciduck_nb.storage import Location

BLOCK_HEADER = struct.Struct("<iiB")
USUAL_FRAME = 1 << 15
#: How much is decompressed at a time: enough to be worth a call, or a request.
LOCAL_BATCH, REMOTE_BATCH = 8 << 20, 16 << 20


class Run(NamedTuple):
    """Some frames by increasing number, and their decompressed bytes end to end."""

    numbers: np.ndarray
    data: np.ndarray


class Keeper(Protocol):
    """Holds decompressed frames for a later read."""

    frames: dict[int, np.ndarray]

    def offer(self, frames: dict[int, np.ndarray], size: int) -> None: ...


class Part:
    """It opens on first use, holds no file between reads, and may be shared by threads."""

    def __init__(self, location: Location, origin: tuple[int, int], shape: tuple[int, int]) -> None:
        self.location, self.origin, self.shape = location, origin, shape
        self.remote = location.remote
        self._path = checksums.local_path(location)
        self._length = BLOCK_HEADER.size + 8 * shape[0] * shape[1]
        self._lock = threading.RLock()
        self._row_major: bool | None = None
        #: Where each frame found so far starts, in the file and decompressed, and then where the last one ends.
        self._places, self._offsets = np.zeros(1, np.int64), np.zeros(1, np.int64)

    def __str__(self) -> str:
        (top, left), (height, width) = self.origin, self.shape
        return f"{self.location} (the block of rows {top}:{top + height}, columns {left}:{left + width})"

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {**self.__dict__, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.RLock())

    @property
    def row_major(self) -> bool:
        if self._row_major is None:
            with reading(self), self._lock:
                self._row_major = self._read_order() if self._row_major is None else self._row_major
        return self._row_major

    def read(self, rows: np.ndarray, columns: np.ndarray, keeper: Keeper | None = None) -> tuple[np.ndarray, int]:
        """The cells at increasing positions of the whole matrix, and how many bytes were decompressed for them."""
        rows, columns = rows - self.origin[0], columns - self.origin[1]
        lines, along = (rows, columns) if self.row_major else (columns, rows)
        first, span = int(along[0]), int(along[-1] - along[0]) + 1
        line_bytes = 8 * self.shape[self.row_major]
        starts = BLOCK_HEADER.size + lines * line_bytes + 8 * first
        step = max(1, (REMOTE_BATCH if self.remote else LOCAL_BATCH) // min(line_bytes, 8 * span + USUAL_FRAME))
        values = framing.allocate(8 * len(lines) * len(along)).view(np.float64).reshape(len(lines), len(along))
        decompressed = 0
        for low in range(0, len(lines), step):
            batch = starts[low : low + step]
            # Tasks that share downloads take turns, so that each finds what the one before has kept.
            with reading(self), self._lock if keeper and self.remote else nullcontext():
                data, offsets, cost = self._fetch(batch, batch + 8 * span, keeper)
            decompressed += cost
            # One row for each byte of the data at which a line could start.
            runs: np.ndarray = np.ndarray((len(data) - 8 * span + 1, span), "<f8", data, strides=(1, 8))
            if span > len(along):
                cells = _scattered(data, offsets, along - first)
            elif (np.diff(offsets) == line_bytes).all():
                cells = runs[offsets[0] : offsets[-1] + 1 : line_bytes]
            else:
                cells = runs[offsets]
            if len(cells) == len(values) and cells.flags.aligned and cells.flags.c_contiguous:
                values = cells
            else:
                values[low : low + step] = cells
        return values if self.row_major else values.T, decompressed

    def _read_order(self) -> bool:
        data, _, _ = self._fetch(np.array([0]), np.array([BLOCK_HEADER.size]), None)
        rows, columns, flag = BLOCK_HEADER.unpack_from(data.data)
        if (rows, columns) != self.shape:
            raise Damage(f"it has the shape {(rows, columns)}, where the metadata implies {self.shape}")
        if flag > 1:
            raise Damage(f"its order flag is {flag}")
        return bool(flag)

    def _fetch(
        self, starts: np.ndarray, stops: np.ndarray, keeper: Keeper | None
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """The joined frames that hold these ranges, where each range starts in them, and the bytes decompressed."""
        runs: list[Run] = []
        with self._lock:
            if self._offsets[-1] < stops[-1]:
                runs = self._step_through(self._path) if self._path else self._download(starts, stops)
            places, offsets = self._places, self._offsets
        numbers = _frames_holding(offsets, starts, stops)
        sizes = offsets[numbers + 1] - offsets[numbers]
        found = {n: keeper.frames[n] for n in numbers.tolist() if n in keeper.frames} if keeper else {}
        absent = numbers
        if found or runs:
            absent = np.setdiff1d(numbers, [*found, *(n for run in runs for n in run.numbers.tolist())])
        if len(absent):
            runs.append(self._read_frames(absent, places, offsets))
        whole = len(runs) == 1 and np.array_equal(runs[0].numbers, numbers)
        if keeper or not whole:
            for run in runs:
                edges = itertools.accumulate((offsets[run.numbers + 1] - offsets[run.numbers]).tolist(), initial=0)
                pairs = zip(run.numbers.tolist(), itertools.pairwise(edges), strict=True)
                found.update(fresh := {number: run.data[low:high] for number, (low, high) in pairs})
                if keeper:
                    keeper.offer(fresh, len(run.data))
        data = runs[0].data if whole else np.concatenate([found[number] for number in numbers.tolist()])
        firsts = offsets.searchsorted(starts, "right") - 1
        inside = (sizes.cumsum() - sizes)[numbers.searchsorted(firsts)] + starts - offsets[firsts]
        return data, inside, sum(len(run.data) for run in runs)

    def _read_frames(self, numbers: np.ndarray, places: np.ndarray, offsets: np.ndarray) -> Run:
        sizes, lengths = offsets[numbers + 1] - offsets[numbers], places[numbers + 1] - places[numbers]
        edges = np.concatenate([[0], np.flatnonzero(np.diff(numbers) > 1) + 1, [len(numbers)]])
        starts, stops = places[numbers[edges[:-1]]], places[numbers[edges[1:] - 1] + 1]
        if self._path:
            raw, firsts, end = checksums.read_local(self._path, starts, stops)
            at = places[numbers] + np.repeat(firsts - starts, np.diff(edges))
            if at[-1] + lengths[-1] > end:
                raise self._too_short()
            if (np.ndarray(end - 3, "<i4", raw, strides=(1,))[at] != lengths - 4).any():
                raise Damage("it changed while it was being read")
            frames = np.column_stack([at, at + lengths, at + 8, sizes, np.ones_like(at)])
            return Run(numbers, framing.decompress(raw, frames, BLOCK_MATRIX_SPEC, in_place=True))
        parts = self.location.read_ranges(list(zip(starts.tolist(), stops.tolist(), strict=True)))
        raw = np.frombuffer(parts[0] if len(parts) == 1 else b"".join(parts), np.uint8)
        frames = framing.find_frames(raw, BLOCK_MATRIX_SPEC)
        if not np.array_equal(frames[:, SIZE], sizes):
            raise Damage("it changed while it was being read")
        return Run(numbers, framing.decompress(raw, frames, BLOCK_MATRIX_SPEC))

    def _step_through(self, path: str) -> list[Run]:
        """The file has no index: a frame is found only from the header of the one before."""
        with open(path, "rb", buffering=0) as file:
            places, offsets, impossible = local.frame_ends(file.fileno(), self._length)
            if impossible:
                raise Damage("a frame has an impossible length")
            if len(places) == 0 or offsets[-1] < self._length or file.seek(0, os.SEEK_END) < places[-1]:
                raise self._too_short()
        self._note(places, offsets)
        return []

    def _download(self, starts: np.ndarray, stops: np.ndarray) -> list[Run]:
        """A request for each frame's header would take minutes, so the file is read on, up to the last wanted frame."""
        runs = []
        while (offset := int(self._offsets[-1])) < stops[-1]:
            known, place = len(self._places) - 1, int(self._places[-1])
            expected = int((stops[-1] - offset) * (min(place / offset, 1.01) if offset else 1))
            window = self.location.read_range(place, place + min(expected, REMOTE_BATCH) + MOST_FRAME_BYTES + 4)
            frames = framing.find_frames(raw := np.frombuffer(window, np.uint8), BLOCK_MATRIX_SPEC)
            if len(frames) == 0:
                raise self._too_short()
            self._note(place + frames[:, STOP], offset + frames[:, SIZE].cumsum())
            numbers = _frames_holding(self._offsets, starts, stops)
            if len(numbers := numbers[numbers >= known]):
                runs.append(Run(numbers, framing.decompress(raw, frames[numbers - known], BLOCK_MATRIX_SPEC)))
        return runs

    def _note(self, places: np.ndarray, offsets: np.ndarray) -> None:
        if offsets[-1] > self._length:
            raise Damage(f"it has the wrong shape: it holds more than {self.shape[0]} x {self.shape[1]} values")
        self._places, self._offsets = np.append(self._places, places), np.append(self._offsets, offsets)

    def _too_short(self) -> Damage:
        return Damage(f"it is truncated, or has the wrong shape: {self.shape[0]} x {self.shape[1]} values are expected")


def _scattered(data: np.ndarray, starts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The values that lie so many steps after each start."""
    if (starts % 8).any():
        return np.ndarray(len(data) - 7, "<f8", data, strides=(1,))[starts[:, None] + 8 * steps]
    return np.frombuffer(data, "<f8", len(data) // 8).take(starts[:, None] // 8 + steps)


def _frames_holding(offsets: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The numbers of the frames, of those known, that overlap any of the ranges."""
    firsts, ends = offsets.searchsorted(starts, "right") - 1, np.minimum(offsets.searchsorted(stops), len(offsets) - 1)
    counts = ends - firsts
    return np.unique(np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum()))
