"""A coordinate that costs nothing until a query uses it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property, partial
from typing import Any

from sciduck_nb.tables.grid import LONGEST_COORDINATE, Field


def _on_first_use(name: str) -> Any:
    return cached_property(lambda self: getattr(self.describe(), name))


class DeferredField(Field):
    """Its type, array, codec and cast are those of what `describe` gives. It never has a calendar."""

    describe: Callable[[], Any]
    type, array, codec, cast = map(_on_first_use, ("type", "array", "codec", "cast"))
    length: int | None = None

    @classmethod
    def along(cls, dim: str, length: int, describe: Callable[[], Any], **known: Any) -> DeferredField:
        field = object.__new__(cls)
        vars(field).update(known, dims=(dim,), role="coordinate", attrs={}, length=length, describe=describe)
        return field

    @property
    def is_label(self) -> bool:
        return super().is_label if self.length is None else self.length <= LONGEST_COORDINATE

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Field, **{part.name: getattr(self, part.name) for part in fields(self)}), ()
