"""Google Cloud Storage: with HMAC keys by the S3 protocol, as DuckDB does, and otherwise with Google's own logins."""

from __future__ import annotations

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import obstore.store
import urllib3

from sciduck_nb.storage.stores.bucket import endpoint_url
from sciduck_nb.storage.stores.s3 import S3Store

#: How long a refusal waits on a machine that is not Google's.
METADATA_SECONDS = 2


class GcsStore(S3Store):
    def default_endpoint(self) -> str:
        return "https://storage.googleapis.com"

    def clients(self, bucket: str) -> Iterator[Any]:
        secret, endpoint = self.secret, endpoint_url(self.secret, self.default_endpoint())
        self._bucket_url = f"{endpoint}/{bucket}"

        def client(provider: Any = None, **config: Any) -> Any:
            config = {"base_url": endpoint, "skip_signature": False, **config}
            return obstore.store.GCSStore(bucket, credential_provider=provider, **config, **self.options(endpoint))

        if secret.get("key_id"):
            yield from super().clients(bucket)
        elif token := secret.get("bearer_token"):
            yield client(lambda: {"token": token, "expires_at": None})
        elif key := secret.get("service_account_key"):
            yield client(service_account_key=key)
        elif secret.get("anonymous"):
            yield client(skip_signature=True)
        else:
            if path := secret.get("service_account") or _gcloud_login():
                yield client(application_credentials=path)
            if not secret.name or (not path and secret.get("provider") != "credential_chain"):
                yield client(skip_signature=True)
            if not path and _is_google_machine():
                yield client(_machine_token)


def _gcloud_login() -> str | None:
    folder = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    path = os.path.join(folder, "application_default_credentials.json")
    return path if os.path.exists(path) else None


def _is_google_machine() -> bool:
    try:
        return os.environ.get("NO_GCE_CHECK", "").lower() != "true" and bool(_machine_token())
    except (urllib3.exceptions.HTTPError, ValueError, KeyError):
        return False


def _machine_token() -> dict[str, Any]:
    """obstore can ask for this too, but would retry for a long time on a machine that is not Google's."""
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
    headers = {"Metadata-Flavor": "Google"}
    reply = urllib3.request("GET", url, headers=headers, timeout=METADATA_SECONDS, retries=False).json()
    return {"token": reply["access_token"], "expires_at": datetime.now(UTC) + timedelta(seconds=reply["expires_in"])}
