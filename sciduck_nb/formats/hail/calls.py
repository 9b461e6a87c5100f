"""Genotype calls, which Hail packs into one integer: a bit of phase, two of ploidy, then the alleles' index."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numba import njit
from numba.extending import register_jitable

from sciduck_nb.formats.hail.frames import allocate
from sciduck_nb.formats.hail.metadata import Damage
from sciduck_nb.formats.hail.types import CALL

#: Two calls of each kind. Most functions of a call cannot tell the two apart.
_KINDS = [
    ([], []),
    ([0], [0]),
    ([1], [7]),
    ([0, 0], [0, 0]),
    ([0, 1], [7, 0]),
    ([1, 2], [7, 5]),
    ([1, 1], [7, 7]),
]
ALT_ALLELES = pa.array([np.count_nonzero(alleles) for alleles, _ in _KINDS], pa.float32())


def by_kind(function: Callable[[pa.Array], pa.Array | None]) -> pa.Array | None:
    """A function's value for each kind of call, or None if it depends on more than that."""
    examples = [(pair[phased], bool(phased)) for phased in (0, 1) for pair in _KINDS]
    values, count = function(pa.array([*examples, None], CALL)), len(_KINDS)
    if values is None or values[-1].is_valid or not values[:count].equals(values[count:-1]):
        return None
    return values[:count]


def kinds_of(calls: np.ndarray) -> np.ndarray:
    kinds = allocate(len(calls) + 1).view(np.int8)[:-1]
    _check(_classify(calls, kinds))
    return kinds


def unpack(calls: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Each call's alleles, and whether it is phased."""
    count = len(calls)
    ends, alleles = allocate(4 * count + 4).view(np.int32), allocate(8 * count + 8).view(np.int32)
    phased = allocate(count + 1)[:count]
    _check(_unpack(calls, ends, alleles, phased))
    values = pa.Array.from_buffers(pa.int32(), int(ends[-1]), [None, pa.py_buffer(alleles)])
    return pa.Array.from_buffers(CALL[0].type, count, [None, pa.py_buffer(ends)], children=[values]), phased


def _check(sound: bool) -> None:
    if not sound:
        raise Damage("a call has more than two alleles")


@register_jitable(forceinline=True)
def _parts(packed: int) -> tuple[int, int, int]:
    """The ploidy, the first allele and the second."""
    call = np.int64(packed) & 0xFFFFFFFF
    ploidy, index = call >> 1 & 3, call >> 3
    high = np.int64(index >= 1) + np.int64(index >= 3)
    if index >= 6:
        high = (np.int64(np.sqrt(8.0 * index + 1.0)) - 1) >> 1
    low = index - (high * (high + 1) >> 1)
    return int(ploidy), int(low if ploidy == 2 else index), int(high - low * (call & 1))


@njit(cache=True, nogil=True)
def _unpack(calls: np.ndarray, offsets: np.ndarray, alleles: np.ndarray, phased: np.ndarray) -> bool:
    used, sound = 0, True
    offsets[0] = 0
    for slot in range(len(calls)):
        ploidy, alleles[np.uint64(used)], alleles[np.uint64(used + 1)] = _parts(calls[slot])
        sound &= ploidy != 3
        used += min(ploidy, 2)
        offsets[slot + 1] = used
        phased[slot] = calls[slot] & 1
    return sound


@register_jitable(forceinline=True)
def _kind(packed: int) -> int:
    """A place in `_KINDS`, or -1."""
    ploidy, first, second = _parts(packed)
    if ploidy == 2:
        return 6 if first == second > 0 else 3 + (first > 0) + (second > 0)
    return -1 if ploidy == 3 else ploidy * (1 + (first > 0))


@njit(cache=True, nogil=True)
def _classify(calls: np.ndarray, kinds: np.ndarray) -> bool:
    common, lowest = np.empty(256, np.int8), 0
    for packed in range(256):
        common[packed] = _kind(packed)
    for slot in range(len(calls)):
        kind = common[np.uint8(calls[slot])] if np.uint32(calls[slot]) < 256 else _kind(calls[slot])
        kinds[slot], lowest = kind, min(lowest, kind)
    return lowest == 0
