"""The settings that each kind of secret takes, and the other names that `storage_options` may use for them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from sciduck_nb.errors import SqlError, listed, suggest
from sciduck_nb.storage import urls
from sciduck_nb.storage.secrets import Secret

_WEB = "verify_ssl ca_cert_file http_proxy http_proxy_username http_proxy_password extra_http_headers"
_S3 = f"""{_WEB} key_id secret session_token region endpoint url_style use_ssl requester_pays anonymous
    url_compatibility_mode kms_key_id chain profile assume_role_arn external_id refresh validation"""
FIELDS = {
    kind: f"provider retries timeout {names}".split()
    for kind, names in {
        "http": f"{_WEB} bearer_token username password",
        "huggingface": f"{_WEB} token endpoint",
        "s3": _S3,
        "r2": f"{_S3} account_id",
        "gcs": f"{_S3} bearer_token service_account service_account_key",
        "azure": f"""{_WEB} connection_string account_name account_key sas_token access_token tenant_id client_id
            client_secret chain endpoint anonymous proxy_user_name proxy_password""",
        "sftp": """username password key_path key_passphrase use_agent known_hosts_path host_key_fingerprint port
            host_key_algorithms""",
    }.items()
}
#: The settings whose values may be listed. Every other is redacted.
PUBLIC = frozenset(
    """provider retries timeout verify_ssl ca_cert_file username region endpoint url_style use_ssl requester_pays
    anonymous chain profile account_id account_name key_path use_agent known_hosts_path host_key_fingerprint port
    host_key_algorithms""".split()  # noqa: SIM905
)
_FLAGS = {"verify_ssl", "use_ssl", "requester_pays", "anonymous", "url_compatibility_mode", "use_agent"}
_NUMBERS = {"retries": (int, 0, 100), "timeout": (float, 0.001, 86400), "port": (int, 1, 65535)}
_PATHS = {"ca_cert_file", "key_path", "known_hosts_path", "service_account"}
_PROVIDERS = {
    "azure": ["config", "credential_chain", "service_principal", "access_token", "managed_identity"],
    "http": ["config", "env"],
    "sftp": ["config"],
}
#: As s3fs, gcsfs, adlfs, fsspec and obstore spell them.
_ALIASES = {
    **dict.fromkeys(["key", "access_key_id", "aws_access_key_id"], "key_id"),
    **dict.fromkeys(["secret_access_key", "aws_secret_access_key"], "secret"),
    **dict.fromkeys(["token", "aws_session_token"], "session_token"),
    **dict.fromkeys(["anon", "skip_signature"], "anonymous"),
    **dict.fromkeys(["region_name", "aws_region"], "region"),
    "endpoint_url": "endpoint",
    "addressing_style": "url_style",
    "headers": "extra_http_headers",
    "verify": "verify_ssl",
    "key_filename": "key_path",
    "passphrase": "key_passphrase",
}
_CONNECTION_FIELDS = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_token",
    "blobendpoint": "endpoint",
    "endpointsuffix": "suffix",
}


def checked(kind: str, given: Mapping[str, Any], name: str = "", scopes: Iterable[str] = ()) -> Secret:
    """A secret from settings as a user wrote them. No error quotes a value."""
    if kind not in FIELDS:
        raise SqlError(f"There is no secret of type {kind}. {suggest(kind, FIELDS)}")
    for key in given:
        if key not in FIELDS[kind]:
            raise SqlError(f"A secret of type {kind} has no such setting. {suggest(key, FIELDS[kind])}")
    settings = {key: _value(key, value) for key, value in given.items() if value is not None}
    providers = _PROVIDERS.get(kind, ["config", "credential_chain"])
    if settings.get("provider", "config") not in providers:
        raise SqlError(f"The PROVIDER of a secret of type {kind} is one of: {listed(providers)}.")
    if settings.get("url_style", "path") not in ("path", "vhost", "virtual"):
        raise SqlError("URL_STYLE is 'path' or 'vhost'.")
    if not re.fullmatch(r"[\w-]*", settings.get("region", "")):  # It becomes part of a host's name.
        raise SqlError("REGION is a name such as 'eu-west-1'.")
    if bool(settings.get("key_id")) != bool(settings.get("secret")):
        raise SqlError("KEY_ID and SECRET go together. Give both, or neither.")
    if kind == "r2" and not settings.keys() & {"account_id", "endpoint"}:
        raise SqlError("A secret of type r2 needs an ACCOUNT_ID or an ENDPOINT.")
    if kind == "sftp":
        _check_sftp(settings)
    return Secret.of(kind, settings, name, [_scope(kind, scope) for scope in scopes])


def from_options(kind: str, options: Mapping[str, Any]) -> Secret:
    settings = {}
    for key, value in _flat(options):
        if kind == "gcs" and key == "token":
            settings.update(_google_token(value))
        else:
            settings[key if key in FIELDS[kind] else _ALIASES.get(key, key)] = value
    if isinstance(verify := settings.get("verify_ssl"), str) and os.path.exists(verify):
        settings["ca_cert_file"] = settings.pop("verify_ssl")
    if kind == "sftp" and not settings.keys() & {"known_hosts_path", "host_key_fingerprint"}:
        settings["known_hosts_path"] = "~/.ssh/known_hosts"
    if unknown := [key for key in settings if key not in FIELDS[kind]]:
        raise SqlError(f"storage_options has no {unknown[0]!r} for {kind}. {suggest(unknown[0], FIELDS[kind])}")
    return checked(kind, settings)


def azure_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With any connection string taken apart."""
    given = dict(settings)
    for part in given.pop("connection_string", "").split(";"):
        name, _, value = part.strip().partition("=")
        if name.lower() in _CONNECTION_FIELDS:
            given[_CONNECTION_FIELDS[name.lower()]] = value
    return given


def _flat(options: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    for key, value in options.items():
        if key in ("client_kwargs", "config_kwargs", "s3"):
            yield from _flat(value)
        else:
            yield key.lower(), value


def _google_token(token: Any) -> dict[str, Any]:
    if token == "anon":
        return {"anonymous": True}
    if token in (None, "google_default", "cloud"):
        return {"provider": "credential_chain"}
    if isinstance(token, Mapping):
        return {"service_account_key": json.dumps(dict(token))}
    return {"service_account" if os.path.isfile(os.path.expanduser(token)) else "bearer_token": token}


def _value(key: str, value: Any) -> Any:
    if key in _FLAGS:
        if (text := str(value).lower()) not in ("true", "false", "1", "0"):
            raise SqlError(f"{key.upper()} is true or false.")
        return text in ("true", "1")
    if key in _NUMBERS:
        parse, low, high = _NUMBERS[key]
        if not re.fullmatch(r"\d+" if parse is int else r"\d+\.?\d*", str(value)) or not low <= parse(value) <= high:
            raise SqlError(f"{key.upper()} is a number from {low} to {high}.")
        return parse(value)
    if key == "extra_http_headers":
        if not isinstance(value, Mapping) or not all(re.fullmatch(r"[\w-]+", str(name)) for name in value):
            raise SqlError("EXTRA_HTTP_HEADERS is a MAP of header names to values.")
        return {str(name): _line(key, text) for name, text in value.items()}
    if isinstance(value, Mapping | list | tuple):
        raise SqlError(f"{key.upper()} is one text value.")
    if key in _PATHS:
        return os.path.abspath(os.path.expanduser(value if isinstance(value, os.PathLike) else str(value)))
    if key in ("provider", "url_style"):
        return str(value).lower()
    return _line(key, value) if key.endswith("token") or key == "key_id" else str(value)


def _line(key: str, value: Any) -> str:
    """HTTP libraries quote a header that they refuse."""
    text = str(value).strip()
    if not (text.isascii() and text.isprintable()):
        raise SqlError(f"{key.upper()} must be printable ASCII on one line.")
    return text


def _scope(kind: str, scope: str) -> str:
    scheme, mark, rest = scope.partition("://")
    if not mark or urls.KINDS.get(scheme.lower()) != kind:
        schemes = listed(f"{scheme}://" for scheme, own in urls.KINDS.items() if own == kind)
        raise SqlError(f"The SCOPE of a secret of type {kind} starts with {schemes}")
    if rest and ((origin := urls.split(scope)[0]).query or (origin.user and kind != "azure")):
        raise SqlError("A SCOPE holds no user name, password or query. Give those as settings.")
    return scope


def _check_sftp(settings: Mapping[str, Any]) -> None:
    if not settings.get("username"):
        raise SqlError("An SFTP secret needs a USERNAME.")
    if ("password" in settings) + ("key_path" in settings) + settings.get("use_agent", False) != 1:
        raise SqlError("An SFTP secret needs exactly one of PASSWORD, KEY_PATH and USE_AGENT true.")
    if "key_passphrase" in settings and "key_path" not in settings:
        raise SqlError("KEY_PASSPHRASE goes only with KEY_PATH.")
    if not settings.keys() & {"known_hosts_path", "host_key_fingerprint"}:
        raise SqlError("An SFTP secret needs KNOWN_HOSTS_PATH or HOST_KEY_FINGERPRINT, to verify the server.")
    fingerprint = settings.get("host_key_fingerprint", "0" * 40)
    if not re.fullmatch(r"[0-9a-fA-F]{40}|SHA256:[A-Za-z0-9+/]{43}=?", fingerprint):
        raise SqlError("HOST_KEY_FINGERPRINT is SHA256:<base64>, as ssh-keygen -l prints it, or 40 hex digits of SHA1.")
