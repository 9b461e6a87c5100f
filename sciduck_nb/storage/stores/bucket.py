"""What the object stores have in common, through obstore."""

from __future__ import annotations

import re
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import obstore

from sciduck_nb.storage import stores
from sciduck_nb.storage.secrets import Keyring, Secret
from sciduck_nb.storage.stores import Reply, Status, Store
from sciduck_nb.storage.urls import Origin

T = TypeVar("T")
#: After a refusal, credentials are looked up again if they are older than this.
FRESH_SECONDS = 10
_FAULTS = {"timed out": "a timeout", "refused": "connection refused", "dns error": "an unknown host"}


class Refused(OSError):
    """A failed request, reduced to what is safe to show: obstore's text quotes signatures and key IDs."""

    def __init__(self, url: str, error: Exception) -> None:
        text = str(error)
        status = re.search(r"status code: (\d{3})", text)
        code = re.search(r"<Code>(\w+)</Code>", text)
        self.status = int(status[1]) if status else 301 if "redirect without LOCATION" in text else 0
        self.code = code[1] if code else ""
        fault = next((name for sign, name in _FAULTS.items() if sign in text.lower()), "no valid reply")
        self.reason = f"HTTP {self.status} {self.code}".strip() if self.status else fault
        super().__init__(f"{url} failed with {self.reason}")


class BucketStore(Store):
    has_prefixes = True

    def __init__(self, origin: Origin, secret: Secret, keyring: Keyring) -> None:
        super().__init__(origin, secret, keyring)
        self._lock = threading.Lock()
        self._logins: dict[str, _Logins] = {}

    @abstractmethod
    def clients(self, bucket: str) -> Iterator[Any]:
        """An obstore store for each way to log in, best first. A later one is made only after a refusal."""

    def bucket_and_path(self, key: str) -> tuple[str, str]:
        return self.origin.host, key

    def options(self, endpoint: str | None) -> dict[str, Any]:
        secret = self.secret
        client = {
            "allow_http": bool(endpoint and endpoint.startswith("http://")),
            "allow_invalid_certificates": not secret.get("verify_ssl", True),
            "connect_timeout": timedelta(seconds=min(self.timeout, 10)),
            "read_timeout": timedelta(seconds=self.timeout),
            "timeout": timedelta(hours=1),
            "default_headers": dict(secret.get("extra_http_headers", ())),
        }
        if path := secret.get("ca_cert_file"):
            client["root_certificate"] = Path(path).read_bytes()
        if proxy := secret.proxy():
            client["proxy_url"] = proxy
        pauses = {
            "init_backoff": timedelta(seconds=stores.FIRST_PAUSE_SECONDS),
            "max_backoff": timedelta(seconds=stores.LONGEST_PAUSE_SECONDS),
            "base": 3,
        }
        retry = {"max_retries": self.retries, "backoff": pauses, "retry_timeout": timedelta(minutes=5)}
        return {"client_options": client, "retry_config": retry}

    def get(self, key: str, span: slice | None) -> Reply:
        options: Any = {}
        if span is not None:
            options["range"] = {"suffix": -span.start} if span.stop is None else (span.start, span.stop)

        def get(client: Any, path: str) -> Reply:
            result = obstore.get(client, path, options=options)
            (start, stop), status = result.range, _status(result.meta)
            if len(data := result.bytes().to_bytes()) != stop - start:
                raise OSError(f"{self.origin.url(key)} came back with the wrong length")
            return Reply(data, start, status)

        try:
            return self.call(key, get)
        except Refused as error:
            # A range past the end is refused, as is any range of an empty object.
            if span is None or error.status not in (0, 416) or error.reason in _FAULTS.values():
                raise
            if (status := self.status(key)).size and span.start < status.size:
                raise
            return Reply(b"", max(span.start, 0), status)

    def status(self, key: str) -> Status:
        return self.call(key, lambda client, path: _status(obstore.head(client, path)))

    def entries(self, key: str) -> dict[str, bool]:
        def entries(client: Any, path: str) -> dict[str, bool]:
            listing = obstore.list_with_delimiter(client, path or None)
            files = {item["path"]: False for item in listing["objects"] if item["path"] != path}
            found = files | dict.fromkeys(listing["common_prefixes"], True)
            return {name.rpartition("/")[2]: is_folder for name, is_folder in found.items()}

        if found := self.call(key, entries, is_object=False):
            return found
        raise self.missing(key)

    def call(self, key: str, request: Callable[[Any, str], T], is_object: bool = True) -> T:
        bucket, path = self.bucket_and_path(key)
        if is_object and not path:
            raise self.missing(key)
        with self._lock:
            logins = self._logins.setdefault(bucket, _Logins(self.clients(bucket)))
        reasons: list[str] = []
        try:
            for client in logins:
                try:
                    answer = request(client, path)
                except FileNotFoundError:
                    raise self.missing(key) from None
                except (obstore.exceptions.BaseError, ValueError, NotImplementedError) as error:
                    refusal = Refused(self.origin.url(key), error)
                else:
                    logins.prefer(client)
                    return answer
                if refusal.status == 404:
                    raise self.missing(key)
                if refusal.status not in (401, 403) and refusal.code not in ("ExpiredToken", "InvalidToken"):
                    raise refusal
                reasons.append(refusal.reason)
        finally:
            if logins.broken:
                self.forget()
        if time.monotonic() > logins.made + FRESH_SECONDS:
            self.forget()
        raise self.denied(key, reasons[0] if reasons else "no credentials were found")

    def forget(self) -> None:
        self._logins = {}


class _Logins:
    """The clients made so far, with the last to succeed first."""

    def __init__(self, more: Iterator[Any]) -> None:
        self.made = time.monotonic()
        self.broken: Exception | None = None
        self._more, self._known, self._lock = more, list[Any](), threading.Lock()
        self._best: Any = None

    def __iter__(self) -> Iterator[Any]:
        if (best := self._best) is not None:
            yield best
        number = 0
        while (client := self._numbered(number)) is not None:
            if client is not best:
                yield client
            number += 1

    def _numbered(self, number: int) -> Any:
        with self._lock:
            if number == len(self._known) and self.broken is None:
                try:
                    self._known.append(next(self._more, None))
                except (obstore.exceptions.BaseError, ValueError):
                    self.broken = OSError("The credentials or the endpoint are malformed. Check the secret")
                except FileNotFoundError as error:
                    self.broken = OSError(f"The credentials name a file that does not exist: {error.filename}")
                except Exception as error:
                    self.broken = error
            if self.broken is not None:
                raise self.broken
            return self._known[number]

    def prefer(self, client: Any) -> None:
        self._best = client


def _status(meta: Any) -> Status:
    return Status(meta["size"], meta["e_tag"] or meta["last_modified"])


def endpoint_url(secret: Secret, default: str | None = None) -> str | None:
    """DuckDB writes an endpoint without its scheme, and says which with USE_SSL."""
    endpoint = secret.get("endpoint") or default
    if endpoint and "://" not in endpoint:
        endpoint = f"{'https' if secret.get('use_ssl', True) else 'http'}://{endpoint}"
    return endpoint and endpoint.rstrip("/")
