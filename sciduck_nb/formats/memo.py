"""Remembers what was worked out from an object, for as long as that object lives."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def once_per_object(function: Callable[..., T]) -> Callable[..., T]:
    """Keyed by the identity of the first argument, which need not be hashable. The answer must not refer to it."""
    known: dict[int, T] = {}

    @functools.wraps(function)
    def remembering(owner: Any, *more: Any) -> T:
        if id(owner) not in known:
            known[id(owner)] = function(owner, *more)
            weakref.finalize(owner, known.pop, id(owner), None)
        return known[id(owner)]

    return remembering
