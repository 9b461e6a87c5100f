"""Credentials that no secret gives: the SDKs' environment variables, and DuckDB's settings in an S3 URL.

They are read on the client, so that they reach a cluster's workers as secrets do.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from sciduck_nb.errors import SourceError, listed
from sciduck_nb.storage import settings
from sciduck_nb.storage.secrets import Keyring, Secret
from sciduck_nb.storage.urls import Origin

_VARIABLES = {
    "s3": {
        "key_id": ["AWS_ACCESS_KEY_ID"],
        "secret": ["AWS_SECRET_ACCESS_KEY"],
        "session_token": ["AWS_SESSION_TOKEN"],
        "profile": ["AWS_PROFILE"],
        "region": ["AWS_REGION", "AWS_DEFAULT_REGION"],
        "endpoint": ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"],
        "ca_cert_file": ["AWS_CA_BUNDLE"],
        "requester_pays": ["AWS_REQUESTER_PAYS"],
    },
    "gcs": {"service_account": ["GOOGLE_APPLICATION_CREDENTIALS"], "endpoint": ["STORAGE_EMULATOR_HOST"]},
    "azure": {
        "connection_string": ["AZURE_STORAGE_CONNECTION_STRING"],
        "account_name": ["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"],
        "account_key": ["AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"],
        "sas_token": ["AZURE_STORAGE_SAS_TOKEN"],
        "tenant_id": ["AZURE_TENANT_ID"],
        "client_id": ["AZURE_CLIENT_ID"],
        "client_secret": ["AZURE_CLIENT_SECRET"],
    },
    "huggingface": {"token": ["HF_TOKEN"], "endpoint": ["HF_ENDPOINT"]},
    "http": {"ca_cert_file": ["REQUESTS_CA_BUNDLE"]},
}
#: These say where a service is, so they also fill the gaps in a secret.
_PLACE = ("region", "endpoint", "ca_cert_file")
_LOGINS = {
    *("key_id", "anonymous", "profile", "assume_role_arn", "bearer_token", "service_account_key"),
    *("connection_string", "account_key", "sas_token", "access_token"),
}
#: DuckDB's own. Any other, such as a proxy, would let a URL divert a secret.
_IN_URL = (
    *("s3_access_key_id", "s3_secret_access_key", "s3_session_token", "s3_region", "s3_endpoint"),
    *("s3_use_ssl", "s3_url_style", "s3_requester_pays", "s3_url_compatibility_mode"),
)


def keyring_for(origin: Origin, secrets: Sequence[Secret]) -> Keyring:
    found = _variables(origin.kind)
    ambient = replace(Secret.of(origin.kind, found), is_ambient=True)
    keyring = Keyring.of(origin, [*secrets, ambient])
    account = settings.azure_settings(found).get("account_name")
    entries = []
    for prefix, secret in keyring.entries:
        given = dict(secret.settings)
        inherits = given.get("provider", "config" if secret.name else "") != "config" and not given.keys() & _LOGINS
        # One Azure account's key or signature is not for another to see.
        if given.get("account_name", account) != account and account:
            inherits = False
        given = {name: value for name, value in found.items() if inherits or name in _PLACE} | given
        if origin.query and origin.kind in ("s3", "r2", "gcs"):
            given = _with_query(origin, given)
        entries.append((prefix, replace(secret, settings=tuple(sorted(given.items())))))
        if not prefix:
            break
    return Keyring(tuple(entries))


def _variables(kind: str) -> dict[str, Any]:
    found = {}
    for name, variables in _VARIABLES.get(kind, {}).items():
        if value := next(filter(None, map(os.environ.get, variables)), None):
            found[name] = value
    if not found.keys() >= {"key_id", "secret"}:
        found = {name: value for name, value in found.items() if name not in ("key_id", "secret")}
    if kind == "gcs" and "://" not in found.get("endpoint", "://"):
        found["endpoint"] = f"http://{found['endpoint']}"
    return dict(settings.checked(kind, found).settings) if found else {}


def _with_query(origin: Origin, given: dict[str, Any]) -> dict[str, Any]:
    pairs = [part.partition("=")[::2] for part in origin.query.split("&")]
    if not all(name in _IN_URL for name, _ in pairs):
        raise SourceError(f"The settings in {origin.scheme}:// URLs are: {listed(_IN_URL)}.")
    own = dict(settings.from_options(origin.kind, {name[3:]: unquote(value) for name, value in pairs}).settings)
    if "key_id" in own:
        given.pop("session_token", None)
    if own.get("endpoint", given.get("endpoint")) != given.get("endpoint"):
        # A URL cannot send a secret to a server of its own choosing.
        return {"anonymous": "key_id" not in own} | own
    return given | own
