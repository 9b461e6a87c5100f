"""Web servers, through urllib3. Every answer is checked against what was asked for."""

from __future__ import annotations

import functools
import html
import logging
import re
import urllib.request
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import unquote, urljoin, urlsplit

import urllib3

from sciduck_nb.storage import urls
from sciduck_nb.storage.location import ListingRefused, NotListable
from sciduck_nb.storage.secrets import Secret
from sciduck_nb.storage.stores import Reply, Status, Store, Transient
from sciduck_nb.storage.threads import MOST_REQUESTS, THREAD_NAME

T = TypeVar("T")
Response = urllib3.BaseHTTPResponse
#: A server that ignores Range may send this much whole. Past it, every read would be a download.
LARGEST_UNRANGED = 64 << 20
LARGEST_DECODED = 512 << 20
MOST_REDIRECTS = 10
_CONTENT_RANGE = re.compile(r"bytes[ =](?:(\d+)-(\d+)|\*)/(\d+|\*)")
_LINK = re.compile(r"""<a\s[^<>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)
#: This tells an empty folder from one whose own home page hides its files.
_INDEX_TITLE = re.compile(r"<title>\s*(Index of|Directory listing)", re.IGNORECASE)


def _hide_signatures(record: logging.LogRecord) -> bool:
    """urllib3 logs each URL whole."""
    if record.threadName == THREAD_NAME and isinstance(record.args, tuple):
        record.args = tuple(part.partition("?")[0] if isinstance(part, str) else part for part in record.args)
    return True


for _name in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_name).addFilter(_hide_signatures)


class HttpStore(Store):
    def get(self, key: str, span: slice | None) -> Reply:
        if span is None:
            return self.request(key, self.address(key), {}, lambda response: self._whole(key, response))
        reply = self._range(key, span)
        parts, reached = [reply.data], reply.start + len(reply.data)
        stop = min((limit for limit in (span.stop, reply.status.size) if limit is not None), default=0)
        # Some servers cap the length of a range.
        while parts[-1] and reached < stop:
            rest = self._range(key, slice(reached, stop))
            if rest.status.contradicts(reply.status):
                raise OSError(f"{self.origin.url(key)} changed while it was read")
            parts.append(rest.data[reached - rest.start :])
            reached += len(parts[-1])
        return Reply(b"".join(parts), reply.start, reply.status)

    def _range(self, key: str, span: slice) -> Reply:
        wanted = f"bytes={span.start}" if span.stop is None else f"bytes={span.start}-{span.stop - 1}"
        return self.request(key, self.address(key), {"Range": wanted}, lambda r: self._part(key, span, r))

    def status(self, key: str) -> Status:
        # A signed URL is valid for GET alone.
        return self.request(key, self.address(key), {"Range": "bytes=0-0"}, _status)

    def entries(self, key: str) -> dict[str, bool]:
        """The links of an index page, as Apache, nginx and Python's http.server write one."""
        folder = f"{key}/" if key else ""

        def page(response: Response) -> bytes:
            return self._decoded(folder, response) if "html" in response.headers.get("Content-Type", "") else b""

        try:
            text = self.request(key, self.address(folder), {}, page).decode(errors="replace")
        except FileNotFoundError:
            text = ""
        except PermissionError as error:
            raise ListingRefused(f"{self.origin.url(folder)} cannot be listed. {error}") from None
        base, found = self.origin.url(folder), {}
        for link in map("".join, _LINK.findall(text)):
            target = unquote(urljoin(base, html.unescape(link)).partition("#")[0].partition("?")[0])
            name = target.removeprefix(unquote(base))
            if name != target and name.strip("/") and "/" not in name[:-1]:
                found[name.rstrip("/")] = name.endswith("/")
        if not found and not _INDEX_TITLE.search(text):
            raise NotListable(f"{base} cannot be listed: the server gives no index of it")
        return found

    def address(self, key: str) -> str:
        return self.origin.url(key) + (f"?{self.origin.query}" if self.origin.query else "")

    def credentials(self, url: str) -> dict[str, str]:
        """Decided again at each redirect, so that a secret never follows one out of its scope."""
        origin, key = urls.split(url)
        if (origin.scheme, origin.host) != (self.origin.scheme, self.origin.host):
            return {}
        secret = self.keyring.secret_for(key) or Secret("http")
        headers = {}
        if token := secret.get("bearer_token"):
            headers["authorization"] = f"Bearer {token}"
        if user := secret.get("username"):
            headers |= urllib3.make_headers(basic_auth=f"{user}:{secret.get('password', '')}")
        if self.origin.user:
            headers |= urllib3.make_headers(basic_auth=":".join(map(unquote, self.origin.user.partition(":")[::2])))
        return headers | {name.lower(): value for name, value in secret.get("extra_http_headers", ())}

    def request(self, key: str, url: str, headers: dict[str, str], read: Callable[[Response], T]) -> T:
        return self.retrying(key, lambda: self._attempt(key, url, headers, read))

    def _attempt(self, key: str, url: str, headers: dict[str, str], read: Callable[[Response], T]) -> T:
        for _ in range(MOST_REDIRECTS):
            response = None
            try:
                response = self._send(url, headers)
                if not (target := response.get_redirect_location()):
                    self._check(key, response, ranged="Range" in headers)
                    return read(response)
            except (urllib3.exceptions.SSLError, urllib3.exceptions.NameResolutionError) as error:
                lasting = "CERTIFICATE" in str(error) or "not known" in str(error)
                raise (OSError if lasting else Transient)(f"Cannot reach {urlsplit(url).hostname}: {error}") from None
            except urllib3.exceptions.HTTPError as error:
                # urllib3's own text may quote the query string.
                raise Transient(f"{type(error).__name__} ({_cause(error)})") from None
            finally:
                if response is not None:
                    _release(response)
            url = urljoin(url, target)
        raise OSError(f"{self.origin.url(key)} redirects more than {MOST_REDIRECTS} times")

    def _send(self, url: str, headers: dict[str, str]) -> Response:
        parts = urlsplit(url)
        return self._pools(f"{parts.scheme}://{parts.netloc}").urlopen(
            "GET",
            url,
            headers={"Accept-Encoding": "identity", **headers, **self.credentials(url)},
            timeout=urllib3.Timeout(connect=min(self.timeout, 10), read=self.timeout),
            redirect=False,
            retries=False,
            preload_content=False,
        )

    @functools.cached_property
    def _pools(self) -> Callable[[str], urllib3.PoolManager]:
        return functools.lru_cache(16)(functools.partial(pool_for, self.secret))

    def _check(self, key: str, response: Response, ranged: bool) -> None:
        code = response.status
        if code == 404:
            raise self.missing(key)
        if code in (401, 403):
            raise self.denied(key, f"HTTP {code}")
        if code in (408, 429) or code >= 500:
            after = response.headers.get("Retry-After", "")
            raise Transient(f"HTTP {code}", float(after) if after.isdigit() else 0)
        if code not in ((200, 206, 416) if ranged else (200,)):
            raise OSError(f"{self.origin.url(key)} answered HTTP {code}")

    def _whole(self, key: str, response: Response) -> Reply:
        # Some servers label a .gz file as encoded; its reader expects it as stored.
        if "Content-Encoding" not in response.headers or key.endswith("gz"):
            return Reply(response.read(decode_content=False), 0, _status(response))
        return Reply(self._decoded(key, response), 0, _status(response))

    def _decoded(self, key: str, response: Response) -> bytes:
        data = response.read(LARGEST_DECODED)
        if response.read(1):
            raise OSError(f"The reply for {self.origin.url(key)} expands past {LARGEST_DECODED >> 20} MiB")
        return data

    def _part(self, key: str, span: slice, response: Response) -> Reply:
        status = _status(response)
        if response.status == 416:
            if status.size and span.start < status.size:
                raise OSError(f"{self.origin.url(key)} refused a range that lies inside it (HTTP 416)")
            return Reply(b"", max(span.start, 0), status)
        if response.status == 200:
            small = (status.size or 0) <= LARGEST_UNRANGED
            data = response.read(LARGEST_UNRANGED + 1, decode_content=not key.endswith("gz")) if small else b""
            if not small or len(data) > LARGEST_UNRANGED:
                raise OSError(f"The server of {self.origin.url(key)} ignores byte ranges. Download the file first")
            if response.length_remaining:
                raise Transient("a body shorter than its Content-Length")
            return Reply(data, 0, Status(len(data), status.version))
        given = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        first = span.start if span.stop is not None else max((status.size or 0) + span.start, 0)
        if not given or not given[1] or not int(given[1]) <= first <= int(given[2]) or not (span.stop or status.size):
            raise OSError(f"{self.origin.url(key)} answered with another range than the one asked for")
        if response.headers.get("Content-Encoding", "identity") != "identity" and not key.endswith("gz"):
            raise OSError(f"The server compresses {self.origin.url(key)}, so it cannot be read by byte ranges")
        data = response.read(decode_content=False)
        if len(data) != int(given[2]) + 1 - int(given[1]):
            raise Transient("a body that does not match its Content-Range")
        return Reply(data, int(given[1]), status)


def _status(response: Response) -> Status:
    headers = response.headers
    if headers.get("Content-Encoding", "identity") != "identity" and response.status == 200:
        return Status(None, None)
    if response.status == 200:
        size = headers.get("Content-Length", "")
    else:
        size = headers.get("Content-Range", "").rpartition("/")[2]
    version = headers.get("ETag", "").removeprefix("W/") or headers.get("Last-Modified")
    return Status(int(size) if size.isdigit() else None, version)


def _release(response: Response) -> None:
    """A short unread body is cheaper to drain than a new connection is to open."""
    if response.length_remaining is not None and response.length_remaining < 1 << 16:
        response.drain_conn()
    elif not response.closed:
        response.close()
    response.release_conn()


def _cause(error: BaseException) -> str:
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return getattr(error, "strerror", None) or ("timed out" if isinstance(error, TimeoutError) else "broken reply")


def pool_for(secret: Secret, url: str) -> urllib3.PoolManager:
    options = {"maxsize": 2 * MOST_REQUESTS, "ca_certs": secret.get("ca_cert_file")}
    if not secret.get("verify_ssl", True):
        options["cert_reqs"] = "CERT_NONE"
    parts, proxy = urlsplit(url), secret.proxy()
    if not proxy and not urllib.request.proxy_bypass(parts.netloc):
        proxy = urllib.request.getproxies().get(parts.scheme)
    if not proxy:
        return urllib3.PoolManager(**options)
    parsed = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    headers = urllib3.make_headers(proxy_basic_auth=unquote(parsed.auth or "") or None)
    return urllib3.ProxyManager(parsed._replace(auth=None).url, proxy_headers=headers, **options)
