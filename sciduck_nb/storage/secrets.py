"""Credentials, and the URLs that each may be sent to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from sciduck_nb.storage.urls import KINDS, Origin, split

#: The key in `Access.state` of a connection's secrets by name.
STATE = "secrets"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@dataclass(frozen=True)
class Secret:
    kind: str
    name: str = ""
    #: URL prefixes. With none, it serves every URL of its kind.
    scopes: tuple[str, ...] = ()
    #: Sorted (name, value) pairs, named as in CREATE SECRET.
    settings: tuple[tuple[str, Any], ...] = field(default=(), repr=False)
    #: Found in the environment, not given for this purpose. If it is refused, the store may still be public.
    is_ambient: bool = False

    @classmethod
    def of(cls, kind: str, settings: Mapping[str, Any], name: str = "", scopes: Iterable[str] = ()) -> Secret:
        pairs = ((key, tuple(v.items()) if isinstance(v, Mapping) else v) for key, v in settings.items())
        return cls(kind, name, tuple(scopes), tuple(sorted(pairs)))

    def get(self, name: str, default: Any = None) -> Any:
        return next((value for key, value in self.settings if key == name), default)

    def proxy(self) -> str | None:
        if not (proxy := self.get("http_proxy")):
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        user = self.get("http_proxy_username") or self.get("proxy_user_name")
        password = self.get("http_proxy_password") or self.get("proxy_password", "")
        return proxy.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@") if user else proxy

    def prefixes(self, origin: Origin) -> list[str | None]:
        """The keys it covers at an origin. None stands for a scope that names no host."""
        if self.kind != origin.kind:
            return []
        found: list[str | None] = [] if self.scopes else [None]
        for scope in self.scopes:
            scheme, _, rest = scope.partition("://")
            if not rest:
                found += [None] if _family(scheme.lower()) == _family(origin.scheme) else []
                continue
            own, key = split(scope)
            if _place(own) == _place(origin):
                found.append(key + "/" if key and scope.endswith("/") else key)
        return found


def _family(scheme: str) -> str:
    return scheme if scheme in _DEFAULT_PORTS else KINDS[scheme]


def _place(origin: Origin) -> tuple[str, str, str]:
    """Hosts match whole: example.org must not cover example.org.net. An SFTP secret checks the port itself."""
    host = origin.host.removesuffix(_DEFAULT_PORTS.get(origin.scheme, ""))
    if origin.kind == "sftp" and not host.endswith("]"):
        host = host.rsplit(":", 1)[0]
    return _family(origin.scheme), host, origin.user if origin.kind == "azure" else ""


@dataclass(frozen=True)
class Keyring:
    """The secrets that cover some of one origin, most specific first. Only these travel to a cluster's workers."""

    entries: tuple[tuple[str, Secret], ...] = ()

    @classmethod
    def of(cls, origin: Origin, secrets: Iterable[Secret]) -> Keyring:
        entries = [(prefix, secret) for secret in secrets for prefix in secret.prefixes(origin)]
        entries.sort(key=lambda entry: (entry[1].is_ambient, entry[0] is None, -len(entry[0] or ""), entry[1].name))
        return cls(tuple((prefix or "", secret) for prefix, secret in entries))

    def secret_for(self, key: str) -> Secret | None:
        return next((secret for prefix, secret in self.entries if f"{key}/".startswith(prefix)), None)
