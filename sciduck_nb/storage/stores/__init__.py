"""One kind of server each. A Store makes single requests; `RemoteLocation` builds on them."""

from __future__ import annotations

import errno
import functools
import os
import pkgutil
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

from sciduck_nb.storage.location import Buffer
from sciduck_nb.storage.secrets import Keyring, Secret
from sciduck_nb.storage.threads import check_stopped
from sciduck_nb.storage.urls import Origin

T = TypeVar("T")
RETRIES = 5
TIMEOUT_SECONDS = 30
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 20
_CLASSES = {
    "http": "http:HttpStore",
    "huggingface": "hub:HubStore",
    "s3": "s3:S3Store",
    "r2": "s3:S3Store",
    "gcs": "gcs:GcsStore",
    "azure": "azure:AzureStore",
    "sftp": "sftp:SftpStore",
}
_opening = threading.Lock()


@dataclass(frozen=True)
class Status:
    size: int | None
    #: An entity tag, or failing that a time of modification.
    version: Hashable

    def contradicts(self, other: Status) -> bool:
        """A server may leave either out of some replies."""
        pairs = (self.size, other.size), (self.version, other.version)
        return any(ours is not None and theirs is not None and ours != theirs for ours, theirs in pairs)


@dataclass(frozen=True)
class Reply:
    data: Buffer
    #: Where the data starts in the object. A server that ignores ranges sends more than was asked for.
    start: int
    status: Status


class Transient(OSError):
    """A failure that may pass."""

    def __init__(self, message: str, pause: float = 0) -> None:
        super().__init__(message)
        self.pause = pause


class Store(ABC):
    """Errors name the URL and hold no credentials."""

    #: True when a missing object may still be a folder, which only a listing shows.
    has_prefixes = False

    def __init__(self, origin: Origin, secret: Secret, keyring: Keyring) -> None:
        self.origin, self.secret, self.keyring = origin, secret, keyring
        self.retries = int(secret.get("retries", RETRIES))
        self.timeout = float(secret.get("timeout", TIMEOUT_SECONDS))

    @abstractmethod
    def get(self, key: str, span: slice | None) -> Reply:
        """The object, the bytes of `slice(start, stop)`, or the last ones with `slice(-count, None)`."""

    @abstractmethod
    def status(self, key: str) -> Status: ...

    @abstractmethod
    def entries(self, key: str) -> dict[str, bool]:
        """Each name directly inside a folder, and whether it is a folder."""

    def links(self, key: str) -> set[str]:
        return set()

    def missing(self, key: str) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "No such object", self.origin.url(key))

    def denied(self, key: str, reason: str) -> PermissionError:
        if self.secret.name:
            advice = f"Check the secret {self.secret.name}"
        else:
            advice = f"Give credentials with CREATE SECRET (TYPE {self.origin.kind}, ...) or storage_options"
        return PermissionError(f"Access to {self.origin.url(key)} was refused ({reason}). {advice}")

    def retrying(self, key: str, attempt: Callable[[], T]) -> T:
        number = 0
        while True:
            try:
                return attempt()
            except Transient as error:
                if number >= self.retries:
                    raise OSError(f"{self.origin.url(key)} failed {number + 1} times, last with: {error}") from None
                pause = max(error.pause, FIRST_PAUSE_SECONDS * 2**number * random.uniform(0.5, 1))
            time.sleep(min(pause, LONGEST_PAUSE_SECONDS))
            check_stopped()
            number += 1


def store_for(origin: Origin, key: str, keyring: Keyring) -> Store:
    secret = keyring.secret_for(key) or Secret(origin.kind)
    with _opening:
        return _store(os.getpid(), origin, secret, keyring)


@functools.lru_cache(32)
def _store(process: int, origin: Origin, secret: Secret, keyring: Keyring) -> Store:
    """Kept so that connections are reused. Making one touches no network."""
    return pkgutil.resolve_name(f"{__name__}.{_CLASSES[origin.kind]}")(origin, secret, keyring)
