"""URLs taken apart, and shown without the credentials they may carry."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field
from urllib.parse import quote

from sciduck_nb.errors import SourceError, listed

#: The kind of secret that each scheme takes.
KINDS = {
    **dict.fromkeys(["http", "https"], "http"),
    **dict.fromkeys(["s3", "s3a", "s3n"], "s3"),
    "r2": "r2",
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["az", "azure", "abfs", "abfss"], "azure"),
    "hf": "huggingface",
    "sftp": "sftp",
}
_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://")
# Outside HTTP a question mark is a glob, unless it starts DuckDB's S3 settings or an Azure signature.
_SETTINGS = re.compile(r"\?(?=s3_\w+=|([^/?]*&)?(sig|sv)=)")
_USER = re.compile(r"(?<=://)[^/\s'\"]*:[^/\s]*@|(?<=http://)[^/\s'\"]*@|(?<=https://)[^/\s'\"]*@", re.IGNORECASE)
_QUERY = re.compile(
    rf"(\bhttps?://[^?'\"\n]*|://[^'\"\n]*?(?={_SETTINGS.pattern}))\?[^\s'\"]*[^\s'\".,:;)]", re.IGNORECASE
)

_CREDENTIAL = re.compile(
    r"\b(secret|storage_options)\b|access_key|(session|bearer)_token|connection_string|proxy_password|password\s*="
    r"|://[^\s/'\"]*:[^\s'\"]*@",  # A password with a bare slash in it does not parse as one.
    re.IGNORECASE,
)


def is_url(path: str) -> bool:
    match = _SCHEME.match(path)
    return match is not None and match[1].lower() != "file"


def redact(text: str) -> str:
    """Any text, with the passwords and query strings of the URLs in it left out."""
    return _QUERY.sub(r"\1", _USER.sub("", text)) if "://" in text else text


def may_hold_credentials(code: str) -> bool:
    """Quoting such SQL or Python in an error would copy them into saved notebooks and logs."""
    return _CREDENTIAL.search(code) is not None or redact(code) != code


@dataclass(frozen=True)
class Origin:
    """A server or a bucket, with whatever credentials its URL carried."""

    scheme: str
    host: str
    user: str = field(default="", repr=False)
    query: str = field(default="", repr=False)

    @property
    def kind(self) -> str:
        return KINDS[self.scheme]

    def url(self, key: str) -> str:
        container = f"{self.user}@" if self.kind == "azure" and self.user else ""
        return f"{self.scheme}://{container}{self.host}/{key}"


def split(url: str) -> tuple[Origin, str]:
    """The origin, and the key under it. An HTTP key is percent-encoded; any other is literal."""
    scheme, _, rest = url.partition("://")
    if (scheme := scheme.lower()) not in KINDS:
        raise SourceError(f"Cannot read {scheme}:// URLs. The schemes are: {listed(KINDS)}.")
    if KINDS[scheme] == "http":
        rest, _, query = rest.partition("#")[0].partition("?")
    elif settings := _SETTINGS.search(rest):
        rest, query = rest[: settings.start()], rest[settings.end() :]
    else:
        query = ""
    authority, _, key = rest.partition("/")
    user, _, host = authority.rpartition("@")
    if not re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?", host):
        # The text is not shown: a password with a slash in it ends up here.
        raise SourceError(f"This {scheme}:// URL has no valid host or bucket. Percent-encode any password in it.")
    if KINDS[scheme] == "http":
        key = re.sub("%2e", ".", quote(key, safe="/%:@!$&'()*+,;=[]"), flags=re.IGNORECASE)
    return Origin(scheme, host.lower() if KINDS[scheme] in ("http", "sftp") else host, user, query), normal(key)


def normal(key: str) -> str:
    """Dots are resolved here, so that a key cannot climb out of a secret's scope on the server."""
    return posixpath.normpath("/" + key.lstrip("/"))[1:]
