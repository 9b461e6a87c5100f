"""The decoder: one kernel that interprets a flat program, whatever the schema.

Outputs start zeroed, and a value is written at its slot (its row, or its place among a list's elements), so a missing
value costs one jump. Every read is checked against the end of the input. Lists and strings reserve their room from a
pool before they write. Nothing is undone on stopping: whatever lies past the last whole row is never looked at.
"""

from typing import Any

import numpy as np
from numba import njit

from sciduck_nb.formats.hail.memory import copy, load8, load32, load64, store8, store32, store64

#: An instruction's columns. The value is missing if bit BIT of struct OWNER is set, and then NEXT runs.
#: VALID, OUT and EXTRA are output addresses, or 0 to skip. USED and ROOM count a pool. The rest are registers.
OP, OWNER, BIT, NEXT, WIDTH, VARINT, OPTIONAL, AXES, LOOP = range(9)
VALID, OUT, EXTRA, ROOM, USED, BITS, COUNT, INDEX, SLOT = range(9, 18)
COLUMNS = 18

#: NUMBERS is a whole list of numbers. LIST is followed by its element's program and a REPEAT.
FIXED, VARIABLE, STRING, STRUCT, NUMBERS, LIST, REPEAT, DONE = range(8)
#: Values of OPTIONAL for a list. A compact list gives no slot to a missing element, and puts positions in EXTRA.
REQUIRED, NULLABLE, COMPACT = range(3)
#: Why the kernel stopped.
ENOUGH, OTHER_TAG, NEEDS_INPUT, NEEDS_ROOM, BAD_LENGTH, BAD_VARINT = range(6)

MOST_COUNT = 2**31 - 1
#: Short strings are copied in two words, so their output has this much to spare.
SLACK = 16
_OVERLONG = 1 << 62


@njit(cache=True, nogil=True)
def _varint(at: int, end: int) -> tuple[int, int]:
    """The value and the next address, which is past the end if there is no such value."""
    value, shift = 0, 0
    while at < end:
        byte = load8(at)
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
        shift += 7
        if shift > 63:
            return 0, _OVERLONG
    return 0, end + 1


@njit(cache=True, nogil=True)
def _number(at: int, end: int, varint: int, width: int) -> tuple[int, int]:
    if varint:
        return _varint(at, end)
    if at + width > end:
        return 0, at + width
    return load64(at) if width == 8 else load32(at) if width == 4 else load8(at), at + width


@njit(cache=True, nogil=True)
def _put(out: int, slot: int, width: int, value: int) -> None:
    if width == 4:
        store32(out + 4 * slot, value)
    elif width == 8:
        store64(out + 8 * slot, value)
    else:
        store8(out + slot, value)


@njit(cache=True, nogil=True)
def _is_missing(bits: int, index: int) -> int:
    return load8(bits + (index >> 3)) >> (index & 7) & 1


@njit(cache=True, nogil=True)
def _numbers(
    at: int, end: int, count: int, bits: int, first: int, varint: int, width: int, out: int, valid: int
) -> int:
    if not bits and not varint:
        if out and at + count * width <= end:
            copy(out + first * width, at, count * width)
        return at + count * width
    for index in range(count):
        if bits and _is_missing(bits, index):
            continue
        value, at = _number(at, end, varint, width)
        if at > end:
            break
        if out:
            _put(out, first + index, width, value)
            if valid:
                store8(valid + first + index, 1)
    return at


@njit(cache=True, nogil=True)
def run(program: np.ndarray, start: int, size: int, most_rows: int, tag: int) -> tuple[int, int, int, Any]:
    """Decode rows that each follow a tag byte.

    Gives why it stopped, the whole rows and their bytes, and then the bytes needed or the instruction lacking room.
    """
    at, end = start, start + size
    for row in range(most_rows):
        done = at - start
        if at == end:
            return NEEDS_INPUT, row, done, 1
        if load8(at) != tag:
            return OTHER_TAG, row, done, 0
        at += 1
        pc, slot = np.uint64(0), row
        while True:
            here = pc
            pc += np.uint64(1)
            bit = program[here, BIT]
            if bit >= 0 and _is_missing(program[np.uint64(program[here, OWNER]), BITS], bit):
                pc = np.uint64(program[here, NEXT])
                continue
            if program[here, VALID]:
                store8(program[here, VALID] + slot, 1)
            op, out = program[here, OP], program[here, OUT]
            if op == VARIABLE:
                value, at = _varint(at, end)
                if out:
                    _put(out, slot, program[here, WIDTH], value)
            elif op == FIXED:
                width = program[here, WIDTH]
                if out:
                    value, at = _number(at, end, 0, width)
                    _put(out, slot, width, value)
                else:
                    at += width
            elif op == STRUCT:
                program[here, BITS] = at
                at += program[here, WIDTH]
            elif op == REPEAT:
                owner = np.uint64(program[here, LOOP])
                index, count, bits = program[owner, INDEX] + 1, program[owner, COUNT], program[owner, BITS]
                while bits and index < count and _is_missing(bits, index):
                    index += 8 if index & 7 == 0 and load8(bits + (index >> 3)) == 255 else 1
                compact = program[owner, OPTIONAL] == COMPACT
                if index < count:
                    program[owner, INDEX] = index
                    slot, pc = program[owner, USED], owner + np.uint64(1)
                    if not compact:
                        slot += index - count
                    elif slot < program[owner, ROOM]:
                        store32(program[owner, EXTRA] + 4 * slot, index)
                        program[owner, USED] = slot + 1
                    else:
                        program[owner, USED] = slot + 1
                        return NEEDS_ROOM, row, done, np.int64(owner)
                else:
                    slot = program[owner, SLOT]
                    if compact:
                        store32(program[owner, OUT] + 4 * slot + 4, program[owner, USED])
            elif op == DONE:
                break
            else:
                if program[here, AXES] < 0:
                    count, at = _number(at, end, program[here, VARINT], 4)
                else:
                    count = 1
                    for axis in range(program[here, AXES]):
                        length, at = _number(at, end, program[here, VARINT], 8)
                        if not 0 <= length <= MOST_COUNT:
                            return BAD_LENGTH, row, done, length
                        count = min(count * length, MOST_COUNT + 1)
                        if out:
                            store64(program[here, EXTRA] + 8 * (slot * program[here, AXES] + axis), length)
                if not 0 <= count <= MOST_COUNT:
                    return BAD_LENGTH, row, done, count
                optional = program[here, OPTIONAL]
                bits = at if optional else 0
                at += (count + 7) >> 3 if optional else 0
                # WIDTH is the fewest bytes an item takes, so an absurd count is caught before it is given room.
                least = at + count * program[here, WIDTH]
                first = program[here, USED]
                if least > end:
                    at = least
                    break
                if optional == COMPACT:
                    # Every row of a MatrixTable has an entry for each column. LOOP holds their number.
                    if count != program[here, LOOP]:
                        return BAD_LENGTH, row, done, count
                elif out:
                    program[here, USED] = first + count
                    if first + count > program[here, ROOM]:
                        return NEEDS_ROOM, row, done, np.int64(here)
                    store32(out + 4 * slot + 4, first + count)
                if op == STRING:
                    if out:
                        target = program[here, EXTRA] + first
                        if count <= SLACK and at + SLACK <= end:
                            store64(target, load64(at))
                            store64(target + 8, load64(at + 8))
                        else:
                            copy(target, at, count)
                    at += count
                elif op == NUMBERS:
                    varint, width = program[pc, VARINT], program[pc, WIDTH]
                    at = _numbers(at, end, count, bits, first, varint, width, program[pc, OUT], program[pc, VALID])
                    pc += np.uint64(1)
                else:
                    program[here, BITS], program[here, COUNT] = bits, count
                    program[here, INDEX], program[here, SLOT] = -1, slot
                    if not optional and not program[here, WIDTH]:
                        program[here, COUNT] = 0  # Elements that take no bytes need no visit.
                    pc = np.uint64(program[here, NEXT] - 1)
            if at > end:
                break
        if at > end:
            return BAD_VARINT if at >= _OVERLONG else NEEDS_INPUT, row, done, at - start - done
    return ENOUGH, most_rows, at - start, 0


@njit(cache=True, nogil=True)
def fill_offsets(offsets: np.ndarray) -> None:
    """A missing list or string wrote no end offset, so it takes the one before."""
    last = 0
    for slot in range(len(offsets)):
        last = max(last, offsets[slot])
        offsets[slot] = last


@njit(cache=True, nogil=True)
def unpack_calls(calls: np.ndarray, offsets: np.ndarray, alleles: np.ndarray, phased: np.ndarray) -> bool:
    """Fill in the alleles and phasing of packed calls. False if one has a ploidy that Hail lacks."""
    used, sound = 0, True
    offsets[0] = 0
    for slot in range(len(calls)):
        call = np.int64(calls[slot]) & 0xFFFFFFFF
        ploidy, index = call >> 1 & 3, call >> 3
        if index < 6:
            high = np.int64(index >= 1) + np.int64(index >= 3)
        else:
            high = (np.int64(np.sqrt(8.0 * index + 1.0)) - 1) >> 1
        low = index - (high * (high + 1) >> 1)
        alleles[np.uint64(used)] = low if ploidy == 2 else index
        alleles[np.uint64(used + 1)] = high - low * (call & 1)
        sound &= ploidy != 3
        used += int(ploidy) if ploidy < 3 else 2
        offsets[slot + 1] = used
        phased[slot] = call & 1
    return sound
