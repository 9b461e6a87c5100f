"""Azure Blob Storage."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from typing import Any

import obstore.store

from sciduck_nb.storage.settings import azure_settings
from sciduck_nb.storage.stores import Reply
from sciduck_nb.storage.stores.bucket import BucketStore

_ACCOUNT_HOST = re.compile(r"(\w+)\.(?:blob|dfs)\.(core\.(?:windows\.net|usgovcloudapi\.net|chinacloudapi\.cn))")


class AzureStore(BucketStore):
    def bucket_and_path(self, key: str) -> tuple[str, str]:
        """From az://container/path, az://account.host/container/path or abfss://container@account.host/path."""
        if self.origin.user or "." not in self.origin.host:
            return self.origin.user or self.origin.host, key
        container, _, path = key.partition("/")
        return container, path

    def get(self, key: str, span: slice | None) -> Reply:
        if span is not None and span.stop is None:  # Azure has no ranges that count from the end.
            size = self.status(key).size or 0
            span = slice(max(size + span.start, 0), size) if size else None
        return super().get(key, span)

    def clients(self, bucket: str) -> Iterator[Any]:
        given = self._settings()
        account = given.get("account_name")
        if not account and "endpoint" not in given:
            raise PermissionError(
                f"{self.origin.url('')} names no storage account. Write az://ACCOUNT.blob.core.windows.net/{bucket}/, "
                "or give ACCOUNT_NAME or CONNECTION_STRING in a secret"
            )
        endpoint = given.get("endpoint") or f"blob.{given.get('suffix', 'core.windows.net')}"
        endpoint = endpoint.rstrip("/") if "://" in endpoint else f"https://{account}.{endpoint}"

        def client(kind: str | None, **config: Any) -> Any:
            config |= {"credential_type": kind} if kind else {}
            config |= {"account_name": account or "account", "endpoint": endpoint, "skip_signature": kind is None}
            return obstore.store.AzureStore(bucket, **config, **self.options(endpoint))

        provider, chain = given.get("provider"), given.get("chain", "cli;workload_identity").lower()
        if given.get("anonymous"):
            yield client(None)
        elif "sas_token" in given:
            yield client("sas_token", sas_key=given["sas_token"].lstrip("?"))
        elif "account_key" in given:
            yield client("access_key", account_key=given["account_key"])
        elif "access_token" in given:
            yield client("bearer_token", token=given["access_token"])
        elif "client_secret" in given:
            yield client("client_secret", **{name: given.get(name, "") for name in _PRINCIPAL})
        elif provider == "managed_identity" or "managed_identity" in chain.split(";")[0]:
            yield client("managed_identity", **{name: given[name] for name in given.keys() & {"client_id"}})
        elif provider == "credential_chain":
            # "auto" is obstore's own chain: the environment, a workload identity, then the machine's identity.
            yield client("azure_cli" if ("cli" in chain or "default" in chain) and shutil.which("az") else "auto")
        else:
            yield client(None)
        if self.secret.is_ambient and given.keys() & {"sas_token", "account_key", "client_secret"}:
            yield client(None)

    def _settings(self) -> dict[str, Any]:
        given = azure_settings(dict(self.secret.settings))
        if "." in self.origin.host:
            if not (named := _ACCOUNT_HOST.fullmatch(self.origin.host)):
                raise PermissionError(
                    f"{self.origin.host} is not an Azure storage host. Give it as a secret's ENDPOINT"
                )
            # One account's key or signature is not for another to see.
            if given.get("account_name", named[1]) != named[1]:
                given = {}
            given |= {"account_name": named[1], "suffix": named[2]}
        return given | ({"sas_token": self.origin.query} if self.origin.query else {})


_PRINCIPAL = ("tenant_id", "client_id", "client_secret")
