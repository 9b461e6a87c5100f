"""Metadata files, names that must stay inside a store, and the wording of damage."""

from __future__ import annotations

import functools
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sciduck_nb.errors import LimitError, ReadError, SourceError
from sciduck_nb.storage import Location

METADATA = "metadata.json.gz"
MOST_METADATA_BYTES = 256 << 20
#: Past this size, real metadata never unzips to more than so many times its own.
SMALL_METADATA_BYTES, MOST_GROWTH = 16 << 20, 100


class Damage(Exception):
    """Bytes or metadata that Hail cannot have written. `reading` adds the file's name."""


class TooLarge(Exception):
    """An input past one of our limits. `reading` adds the file's name."""


def missing(file: object) -> ReadError:
    return ReadError(f"{file} is missing. The store is incomplete, or changed during the query.")


@contextmanager
def reading(file: object) -> Iterator[None]:
    try:
        yield
    except Damage as error:
        raise ReadError(f"Cannot read {file}: {error}. Copy the store again, or rewrite it with Hail.") from None
    except TooLarge as error:
        raise LimitError(f"Cannot read {file}: {error}. If the store is sound, rewrite it smaller with Hail.") from None
    except MemoryError:
        raise LimitError(f"Cannot read {file}: it is damaged, or needs more memory than is free.") from None
    except FileNotFoundError:
        raise missing(file) from None
    except OSError as error:
        raise ReadError(f"Cannot read {file}: {error.strerror or error}") from error


@contextmanager
def interpreting(file: object) -> Iterator[None]:
    """Like `reading`, around code that takes JSON apart and trusts its shape."""
    with reading(file):
        try:
            yield
        except KeyError as error:
            raise Damage(f"the metadata has no {error}") from None
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError, RecursionError) as error:
            raise Damage(f"the metadata is malformed ({str(error)[:200]})") from None


def read_json(file: Location) -> Any:
    """A JSON file, gzipped or not. The value is shared between callers, so it must not be changed."""
    with interpreting(file):
        return _parse_once(bytes(file.read()))


def parse_json(content: bytes) -> Any:
    most = min(MOST_METADATA_BYTES, max(SMALL_METADATA_BYTES, MOST_GROWTH * len(content)))
    if content.startswith(b"\x1f\x8b"):
        unzipper = zlib.decompressobj(wbits=31)
        try:
            content = unzipper.decompress(content, most + 1)
        except zlib.error as error:
            raise Damage(f"the metadata does not decompress ({error})") from None
        if len(content) <= most and not unzipper.eof:
            raise Damage("the metadata is truncated")
    if len(content) > most:
        raise TooLarge(f"the metadata is larger than {most >> 20} MiB")
    return json.loads(content)


#: Keyed by content, so it is never stale.
_parse_once = functools.lru_cache(maxsize=16)(parse_json)


def plain_name(name: Any) -> str:
    """A file name from metadata, which must not lead out of its folder."""
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name or "\\" in name or "\0" in name:
        raise Damage(f"the file name {str(name)[:200]!r} leaves the store")
    return name


def require_success(store: Location) -> None:
    if not store.child("_SUCCESS").exists():
        raise SourceError(f"{store} has no _SUCCESS file, so its write or copy did not finish. Write or copy it again.")
