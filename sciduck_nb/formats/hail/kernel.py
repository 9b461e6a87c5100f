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

#: An instruction's columns. OWNER, NEXT and LOOP are distances in bytes from the instruction itself.
#: The value is missing if byte BYTE of struct OWNER's bits has the bit MASK, and then NEXT runs.
#: A skip covers ALWAYS values, and one more for each bit of MAYBE that is clear in that byte.
#: VALID, OUT and EXTRA are output addresses, or 0. USED and ROOM count a pool. The rest are registers.
OP, MASK, OWNER, BYTE, MAYBE, ALWAYS, WIDTH, NEXT, VARINT, OPTIONAL, AXES, LOOP = range(12)
VALID, OUT, EXTRA, ROOM, USED, BITS, GAPS, COUNT, INDEX, SLOT = range(12, 22)
COLUMNS = 22
STEP = 8 * COLUMNS

#: The SKIP instructions step over a run of unwanted values. The element of SKIP_LIST or NUMBERS is the next
#: instruction, and LIST is followed by its element's program and a REPEAT, which holds the loop's registers.
STRUCT, SKIP_BYTES, SKIP_VARINTS, SKIP_STRINGS, SKIP_LIST, FIXED, VARIABLE, STRING, REPEAT, DONE = range(10)
NUMBERS, LIST = range(10, 12)
#: Values of OPTIONAL for a list. A compact list gives no slot to a missing element, and puts positions in EXTRA.
REQUIRED, NULLABLE, COMPACT = range(3)
#: Why the kernel stopped.
ENOUGH, OTHER_TAG, NEEDS_INPUT, NEEDS_ROOM, IMPOSSIBLE = range(5)

MOST_COUNT = 2**31 - 1
#: Short strings are copied in two words, so their output has this much to spare.
SLACK = 16
#: The address that follows a number of over 64 bits, or a length that is negative or too large.
_NOWHERE = 1 << 62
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
            return 0, _NOWHERE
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
def _length(at: int, end: int, varint: int, width: int) -> tuple[int, int]:
    length, at = _number(at, end, varint, width)
    return (length, at) if 0 <= length <= MOST_COUNT else (0, _NOWHERE)


@_helper
def _missing_byte(field: int) -> int:
    return load8(load64(field + _get(field, OWNER)) + _get(field, BYTE))


@_helper
def _present_fields(skip: int) -> int:
    return count_ones(~_missing_byte(skip) & _get(skip, MAYBE)) if _get(skip, MAYBE) else 0


@_helper
def _present_elements(bits: int, count: int) -> int:
    present, index = count, 0
    while index < count:
        present -= count_ones(load8(bits + (index >> 3)) & (1 << min(count - index, 8)) - 1)
        index += 8
    return present


@_helper
def _skip_varints(at: int, end: int, count: int) -> int:
    while count and at + 8 <= end:
        lasts = ~load64(at) & _TOP_BITS
        if count_ones(lasts) >= count:
            while count > 1:
                lasts, count = lasts & lasts - 1, count - 1
            return at + 1 + (trailing_zeros(lasts) >> 3)
        at, count = at + 8, count - count_ones(lasts)
    while count and at < end:
        count -= load8(at) < 128
        at += 1
    return at + count


@_helper
def _skip_strings(at: int, end: int, count: int, varint: int) -> int:
    while count and at <= end:
        length, at = _length(at, end, varint, 4)
        at, count = at + length, count - 1
    return at


@_helper
def _skip_elements(element: int, at: int, end: int, count: int) -> int:
    if _get(element, OP) == SKIP_VARINTS:
        return _skip_varints(at, end, count * _get(element, ALWAYS))
    if _get(element, OP) == SKIP_STRINGS:
        return _skip_strings(at, end, count * _get(element, ALWAYS), _get(element, VARINT))
    return at + count * _get(element, ALWAYS)


@_helper
def _reserve(here: int, slot: int, count: int) -> int:
    """The first of so many slots in the instruction's pool, or -1 if it lacks room."""
    first = _get(here, USED)
    _set(here, USED, first + count)
    store32(_get(here, OUT) + 4 * slot + 4, first + count)
    return first if first + count <= _get(here, ROOM) else -1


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
            following += STEP
            if _get(here, MASK):
                if _missing_byte(here) & _get(here, MASK):
                    following = here + _get(here, NEXT)
                    continue
                if _get(here, VALID):
                    store8(_get(here, VALID) + slot, 1)
            op = _get(here, OP)
            if op == STRUCT:
                _set(here, BITS, at)
                at += _get(here, WIDTH)
            elif op == SKIP_BYTES:
                at += _get(here, ALWAYS) + _present_fields(here) * _get(here, WIDTH)
            elif op == SKIP_VARINTS:
                at = _skip_varints(at, end, _get(here, ALWAYS) + _present_fields(here))
            elif op == SKIP_STRINGS:
                at = _skip_strings(at, end, _get(here, ALWAYS) + _present_fields(here), _get(here, VARINT))
            elif op == SKIP_LIST:
                count, at = _length(at, end, _get(here, VARINT), 4)
                if _get(here, OPTIONAL):
                    bits, at = at, at + (count + 7 >> 3)
                    count = _present_elements(bits, count) if at <= end else 0
                at = _skip_elements(following, at, end, count)
                following += STEP
            elif op == VARIABLE:
                value, at = _varint(at, end)
                _put(_get(here, OUT), slot, _get(here, WIDTH), value)
            elif op == FIXED:
                value, at = _number(at, end, 0, _get(here, WIDTH))
                _put(_get(here, OUT), slot, _get(here, WIDTH), value)
            elif op == STRING:
                count, text = _length(at, end, _get(here, VARINT), 4)
                at = text + count
                if at > end:
                    break
                first = _reserve(here, slot, count)
                if first < 0:
                    return NEEDS_ROOM, row, done, (here - program) // STEP
                target = _get(here, EXTRA) + first
                if count <= SLACK and text + SLACK <= end:
                    store64(target, load64(text))
                    store64(target + 8, load64(text + 8))
                else:
                    copy(target, text, count)
            elif op == REPEAT:
                previous, count, bits = _get(here, INDEX), _get(here, COUNT), _get(here, GAPS)
                index = previous + 1
                while bits and index < count and _is_missing(bits, index):
                    index += 8 if index & 7 == 0 and load8(bits + (index >> 3)) == 255 else 1
                if index >= count:
                    slot = _get(here, SLOT)
                    continue
                _set(here, INDEX, index)
                element = here + _get(here, LOOP)
                if _get(here, EXTRA):
                    slot += 1
                    store32(_get(here, EXTRA) + 4 * slot, index)
                else:
                    slot += index - previous
                    if _get(element, VALID):
                        store8(_get(element, VALID) + slot, 1)
                # This does the work of an element's leading STRUCT, and NEXT is then the instruction after that.
                _set(element, BITS, at)
                at += _get(here, WIDTH)
                following = here + _get(here, NEXT)
            elif op == DONE:
                break
            else:
                out, axes, optional = _get(here, OUT), _get(here, AXES), _get(here, OPTIONAL)
                if axes < 0:
                    count, at = _length(at, end, _get(here, VARINT), 4)
                else:
                    count = 1
                    for axis in range(axes):
                        length, after = _length(at, end, _get(here, VARINT), 8)
                        count, at = min(count * length, MOST_COUNT + 1), max(at, after)
                        if out:
                            store64(_get(here, EXTRA) + 8 * (slot * axes + axis), length)
                # Every row of a MatrixTable has an entry for each column. ALWAYS holds their number.
                if count > MOST_COUNT or (optional == COMPACT and at <= end and count != _get(here, ALWAYS)):
                    return IMPOSSIBLE, row, done, 0
                bits = at if optional else 0
                at += (count + 7) >> 3 if optional else 0
                # WIDTH is the fewest bytes an item takes, so an absurd count is caught before it is given room.
                if at + count * _get(here, WIDTH) > end:
                    at += count * _get(here, WIDTH)
                    break
                slots = _present_elements(bits, count) if optional == COMPACT or (optional and not out) else count
                first = _reserve(here, slot, slots) if out else 0
                if first < 0:
                    return NEEDS_ROOM, row, done, (here - program) // STEP
                if op == NUMBERS:
                    if out:
                        at = _read_numbers(following, at, end, count, bits, first)
                    else:
                        at = _skip_elements(following, at, end, slots)
                    following += STEP
                    continue
                following = here + _get(here, NEXT) - STEP
                # Elements that take no bytes need no visit.
                _set(following, COUNT, (count if out else slots) if optional or _get(here, WIDTH) else 0)
                _set(following, GAPS, bits if out else 0)
                _set(following, EXTRA, _get(here, EXTRA) if optional == COMPACT else 0)
                _set(following, INDEX, -1)
                _set(following, SLOT, slot)
                slot = first - 1
        if at > end:
            return IMPOSSIBLE if at >= _NOWHERE else NEEDS_INPUT, row, done, at - start - done
    return ENOUGH, most_rows, at - start, 0


@njit(cache=True, nogil=True)
def fill_offsets(offsets: np.ndarray) -> None:
    """A missing list or string wrote no end offset, so it takes the one before."""
    last = 0
    for slot in range(len(offsets)):
        last = max(last, offsets[slot])
        offsets[slot] = last
