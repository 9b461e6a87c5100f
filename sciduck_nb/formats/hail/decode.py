"""Runs the kernel over a stream, giving it more input or more room when it asks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sciduck_nb.formats.hail import kernel as k
from sciduck_nb.formats.hail.frames import allocate
from sciduck_nb.formats.hail.metadata import Damage, TooLarge
from sciduck_nb.formats.hail.program import Program
from sciduck_nb.formats.hail.stream import Stream

BATCH_BYTES = 16 << 20
#: The most that one row may take, stored or decoded.
MOST_ROW_BYTES = 1 << 30
#: Rows decoded to learn how much room a row takes.
SAMPLE_ROWS = 256


@dataclass
class Decoded:
    """The outputs of one run of the kernel."""

    rows: int
    code: np.ndarray
    memory: np.ndarray
    #: How many bytes of the stream the rows took.
    size: int = 0

    def output(self, pc: int, column: int, dtype: type | str, count: int) -> np.ndarray:
        return np.frombuffer(self.memory, dtype, count, int(self.code[pc, column]) - self.memory.ctypes.data)


def decode(program: Program, stream: Stream, most_rows: int, tag: int = 1) -> Decoded:
    """The next rows: as many as make a batch, and none only at a byte that is not the tag."""
    if not len(stream.data) and not stream.extend(1):
        raise Damage("it ends early")
    known = program.appetite
    appetite = np.full(len(program.code), 8.0) if known is None else known
    rows = min(most_rows, SAMPLE_ROWS) if known is None else most_rows
    while True:
        rows, code, memory = _prepare(program, appetite, rows)
        status, done, size, detail = k.run(code.ctypes.data, stream.data.ctypes.data, len(stream.data), rows, tag)
        if status == k.IMPOSSIBLE:
            raise Damage("a value has an impossible length")
        if done:
            program.appetite = code[:, k.USED] / done
        if status == k.NEEDS_ROOM and done <= rows // 8:
            appetite = np.maximum(appetite, 2 * code[:, k.USED] / (done + 1))
            if code[detail, k.USED] > k.MOST_COUNT:
                raise _too_large()
        elif status == k.NEEDS_INPUT and not done:
            if detail > MOST_ROW_BYTES:
                raise _too_large()
            if not stream.extend(max(detail, 2 * len(stream.data))):
                raise Damage("it ends in the middle of a row")
        elif known is None and status in (k.ENOUGH, k.NEEDS_ROOM) and done < most_rows:
            known = appetite = code[:, k.USED] / done
            rows = most_rows
        else:
            stream.data = stream.data[size:]
            return Decoded(done, code, memory, size)


def _too_large() -> TooLarge:
    return TooLarge(f"a row is damaged, or takes more than {MOST_ROW_BYTES >> 30} GiB")


def _prepare(program: Program, appetite: np.ndarray, rows: int) -> tuple[int, np.ndarray, np.ndarray]:
    """How many rows fit a batch, and a copy of the program that points at zeroed outputs for them."""
    pc, column, pool, width = program.outputs.T
    # The pool of rows is numbered -1.
    per_row = np.append(appetite * 1.15, 1)
    row_bytes = float(per_row[pool] @ width)
    if row_bytes > 2.3 * MOST_ROW_BYTES:
        raise _too_large()
    rows = max(1, min(rows, int(BATCH_BYTES / (row_bytes + 1))))
    room = np.minimum(per_row * rows + 64, k.MOST_COUNT).astype(np.int64)
    sizes = ((room[pool] + 1) * width + k.SLACK + 63) & -64
    memory = allocate(int(sizes.sum()) + 64)
    memory.fill(0)
    code = program.code.copy()
    code[:, k.ROOM] = room[:-1]
    code[pc, column] = memory.ctypes.data + np.cumsum(sizes) - sizes
    return rows, code, memory
