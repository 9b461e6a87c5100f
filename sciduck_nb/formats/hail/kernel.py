"""The decoder: one kernel that interprets a flat program, whatever the schema.

Outputs start zeroed, and a value is written at its slot (its row, or its place among a list's elements), so a missing
value costs one jump. Every read is checked against the end of the input. Lists and strings reserve their room from a
pool before they write. Nothing is undone on stopping: whatever lies past the last whole row is never looked at.
"""

import numpy as np
from numba import njit
from numba.extending import register_jitable

from sciduck_nb.formats.hail.memory import (
    copy,
    count_ones,
    load8,
    load32,
    load64,
    store8,
    store32,
    store64,
    trailing_zeros,
)

#: An instruction's columns. The value is missing if bit BIT of struct OWNER is set, and then NEXT runs.
#: VALID, OUT and EXTRA are output addresses, or 0 to skip. USED and ROOM count a pool. The rest are registers.
OP, OWNER, BIT, NEXT, WIDTH, VARINT, OPTIONAL, AXES, LOOP = range(9)
VALID, OUT, EXTRA, ROOM, USED, BITS, COUNT, INDEX, SLOT = range(9, 18)
COLUMNS = 18
_STEP = 8 * COLUMNS

#: NUMBERS is a whole list, whose element is the next instruction. LIST is followed by its element's program and a
#: REPEAT. The SKIP instructions are quick forms for values that are not wanted.
STRUCT, SKIP_BYTES, SKIP_VARINT, SKIP_STRING, FIXED, VARIABLE, REPEAT, DONE = range(8)
STRING, NUMBERS, SKIP_STRINGS, LIST = range(8, 12)
#: Values of OPTIONAL for a list. A compact list gives no slot to a missing element, and puts positions in EXTRA.
REQUIRED, NULLABLE, COMPACT = range(3)
#: Why the kernel stopped.
ENOUGH, OTHER_TAG, NEEDS_INPUT, NEEDS_ROOM, BAD_LENGTH, BAD_VARINT = range(6)

MOST_COUNT = 2**31 - 1
#: Short strings are copied in two words, so their output has this much to spare.
SLACK = 16
_OVERLONG = 1 << 62
_TOP_BITS = 0x8080808080808080 - 2**64


_helper = register_jitable(forceinline=True)


@_helper
def _get(instruction: int, column: int) -> int:
    return load64(instruction + 8 * column)


@_helper
def _set(instruction: int, column: int, value: int) -> None:
    store64(instruction + 8 * column, value)


@_helper
def _varint(at: int, end: int) -> tuple[int, int]:
    """The value and the next address, which is past the end if there is no such value."""
    if at + 4 <= end:
        word = load32(at)
        if not word & 0x80:
            return word & 127, at + 1
        last = ~word & 0x80808080
        if last:
            own = word & (last ^ (last - 1))
            return own & 0x7F | own >> 1 & 0x3F80 | own >> 2 & 0x1FC000 | own >> 3 & 0xFE00000, at + 1 + (
                trailing_zeros(last) >> 3
            )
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


@_helper
def _number(at: int, end: int, varint: int, width: int) -> tuple[int, int]:
    if varint:
        return _varint(at, end)
    if at + width > end:
        return 0, at + width
    return load64(at) if width == 8 else load32(at) if width == 4 else load8(at), at + width


@_helper
def _put(out: int, slot: int, width: int, value: int) -> None:
    if width == 4:
        store32(out + 4 * slot, value)
    elif width == 8:
        store64(out + 8 * slot, value)
    else:
        store8(out + slot, value)


@_helper
def _is_missing(bits: int, index: int) -> int:
    return load8(bits + (index >> 3)) >> (index & 7) & 1


@_helper
def _skip_numbers(element: int, at: int, end: int, count: int, bits: int) -> int:
    present, index = count, 0
    while bits and index < count:
        present -= count_ones(load8(bits + (index >> 3)) & (1 << min(count - index, 8)) - 1)
        index += 8
    if not _get(element, VARINT):
        return at + present * _get(element, WIDTH)
    while present >= 8 and at + 8 <= end:
        present -= count_ones(~load64(at) & _TOP_BITS)
        at += 8
    while present and at < end:
        present -= load8(at) < 128
        at += 1
    return at + present


@_helper
def _read_numbers(element: int, at: int, end: int, count: int, bits: int, first: int) -> int:
    varint, width, out, valid = _get(element, VARINT), _get(element, WIDTH), _get(element, OUT), _get(element, VALID)
    if not bits and not varint:
        if at + count * width <= end:
            copy(out + first * width, at, count * width)
        return at + count * width
    index = 0
    while index < count and at <= end:
        if not bits or not _is_missing(bits, index):
            value, at = _number(at, end, varint, width)
            _put(out, first + index, width, value)
            if valid:
                store8(valid + first + index, 1)
        index += 1
    return at


@njit(cache=True, nogil=True)
def run(program: int, start: int, size: int, most_rows: int, tag: int) -> tuple[int, int, int, int]:
    """Decode rows that each follow a tag byte. The program and the input are given by address.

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
        following, slot = program, row
        while at <= end:
            here = following
            following += _STEP
            if _get(here, BIT) >= 0:
                if _is_missing(_get(program + _STEP * _get(here, OWNER), BITS), _get(here, BIT)):
                    following = program + _STEP * _get(here, NEXT)
                    continue
                if _get(here, VALID):
                    store8(_get(here, VALID) + slot, 1)
            op = _get(here, OP)
            if op == STRUCT:
                _set(here, BITS, at)
                at += _get(here, WIDTH)
            elif op == SKIP_BYTES:
                at += _get(here, WIDTH)
            elif op == SKIP_VARINT:
                at = _varint(at, end)[1]
            elif op == SKIP_STRING:
                count, at = _varint(at, end)
                if not 0 <= count <= MOST_COUNT:
                    return BAD_LENGTH, row, done, count
                at += count
            elif op == VARIABLE:
                value, at = _varint(at, end)
                _put(_get(here, OUT), slot, _get(here, WIDTH), value)
            elif op == FIXED:
                value, at = _number(at, end, 0, _get(here, WIDTH))
                _put(_get(here, OUT), slot, _get(here, WIDTH), value)
            elif op == REPEAT:
                owner = program + _STEP * _get(here, LOOP)
                index, count, bits = _get(owner, INDEX) + 1, _get(owner, COUNT), _get(owner, BITS)
                while bits and index < count and _is_missing(bits, index):
                    index += 8 if index & 7 == 0 and load8(bits + (index >> 3)) == 255 else 1
                compact = _get(owner, OPTIONAL) == COMPACT
                if index >= count:
                    slot = _get(owner, SLOT)
                    if compact:
                        store32(_get(owner, OUT) + 4 * slot + 4, _get(owner, USED))
                    continue
                _set(owner, INDEX, index)
                slot, following = _get(owner, USED), owner + _STEP
                if compact:
                    _set(owner, USED, slot + 1)
                    if slot >= _get(owner, ROOM):
                        return NEEDS_ROOM, row, done, _get(here, LOOP)
                    store32(_get(owner, EXTRA) + 4 * slot, index)
                else:
                    slot += index - count
                    if _get(following, VALID):
                        store8(_get(following, VALID) + slot, 1)
            elif op == DONE:
                break
            else:
                out, axes = _get(here, OUT), _get(here, AXES)
                if axes < 0:
                    count, at = _number(at, end, _get(here, VARINT), 4)
                else:
                    count = 1
                    for axis in range(axes):
                        length, at = _number(at, end, _get(here, VARINT), 8)
                        if not 0 <= length <= MOST_COUNT:
                            return BAD_LENGTH, row, done, length
                        count = min(count * length, MOST_COUNT + 1)
                        if out:
                            store64(_get(here, EXTRA) + 8 * (slot * axes + axis), length)
                if not 0 <= count <= MOST_COUNT:
                    return BAD_LENGTH, row, done, count
                optional = _get(here, OPTIONAL)
                bits = at if optional else 0
                at += (count + 7) >> 3 if optional else 0
                # WIDTH is the fewest bytes an item takes, so an absurd count is caught before it is given room.
                least, first = at + count * _get(here, WIDTH), _get(here, USED)
                if least > end:
                    at = least
                    break
                if optional == COMPACT:
                    # Every row of a MatrixTable has an entry for each column. LOOP holds their number.
                    if count != _get(here, LOOP):
                        return BAD_LENGTH, row, done, count
                elif out:
                    _set(here, USED, first + count)
                    if first + count > _get(here, ROOM):
                        return NEEDS_ROOM, row, done, (here - program) // _STEP
                    store32(out + 4 * slot + 4, first + count)
                if op == STRING:
                    target = _get(here, EXTRA) + first
                    if out and count <= SLACK and at + SLACK <= end:
                        store64(target, load64(at))
                        store64(target + 8, load64(at + 8))
                    elif out:
                        copy(target, at, count)
                    at += count
                elif op == NUMBERS:
                    if out:
                        at = _read_numbers(following, at, end, count, bits, first)
                    else:
                        at = _skip_numbers(following, at, end, count, bits)
                    following += _STEP
                elif op == SKIP_STRINGS:
                    while count and at <= end:
                        length, at = _varint(at, end)
                        if not 0 <= length <= MOST_COUNT:
                            return BAD_LENGTH, row, done, length
                        at, count = at + length, count - 1
                else:
                    # Elements that take no bytes need no visit.
                    _set(here, COUNT, count if optional or _get(here, WIDTH) else 0)
                    _set(here, BITS, bits)
                    _set(here, INDEX, -1)
                    _set(here, SLOT, slot)
                    following = program + _STEP * (_get(here, NEXT) - 1)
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
