"""Amazon S3 and the stores that speak its protocol. botocore finds credentials as the AWS tools do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import obstore.store
import urllib3

from sciduck_nb.storage.stores.bucket import BucketStore, Refused, endpoint_url
from sciduck_nb.storage.stores.http import pool_for

T = TypeVar("T")
#: botocore's provider that asks the machine's metadata service, which is a wait anywhere but on EC2.
_INSTANCE = "iam-role"


class S3Store(BucketStore):
    _found_region: str | None = None

    def default_endpoint(self) -> str | None:
        account = self.secret.get("account_id")
        return account and f"https://{account}.r2.cloudflarestorage.com"

    def clients(self, bucket: str) -> Iterator[Any]:
        secret = self.secret
        client = functools.partial(self._client, bucket)
        if secret.get("anonymous"):
            yield client(None)
        elif secret.get("key_id"):
            keys = {"access_key_id": secret.get("key_id"), "secret_access_key": secret.get("secret")}
            yield client(lambda: {**keys, "token": secret.get("session_token"), "expires_at": None})
            if secret.is_ambient:
                yield client(None)
        elif self.origin.kind == "r2" and not endpoint_url(secret, self.default_endpoint()):
            return
        elif secret.get("provider", "config" if secret.name else "") == "config":
            yield client(None)
        else:
            yield from self._from_chain(client)

    def _from_chain(self, client: Callable[..., Any]) -> Iterator[Any]:
        import botocore.exceptions
        import botocore.session

        try:
            session = botocore.session.Session(profile=self.secret.get("profile"))
            chain, profile = session.get_component("credential_provider"), session.get_scoped_config()
            instance = chain.get_provider(_INSTANCE)
            chain.remove(_INSTANCE)
            if found := chain.load_credentials():
                yield client(self._provider(session, found), profile)
            if not self.secret.name:
                yield client(None, profile)
            if not found and (found := instance.load()):
                yield client(self._provider(session, found), profile)
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
            raise PermissionError(f"Cannot load AWS credentials: {error}") from None

    def _provider(self, session: Any, credentials: Any) -> Callable[[], Any]:
        import botocore.credentials

        if role := self.secret.get("assume_role_arn"):
            extra = {"ExternalId": external} if (external := self.secret.get("external_id")) else {}
            fetch = botocore.credentials.AssumeRoleCredentialFetcher(session.create_client, credentials, role, extra)
            credentials = botocore.credentials.DeferredRefreshableCredentials(fetch.fetch_credentials, "assume-role")
        credentials.get_frozen_credentials()

        def provide() -> dict[str, Any]:
            # botocore renews 10 minutes early. obstore asks again 5 minutes before the time given here.
            now = credentials.get_frozen_credentials()
            keys = {"access_key_id": now.access_key, "secret_access_key": now.secret_key, "token": now.token}
            return {**keys, "expires_at": datetime.now(UTC) + timedelta(minutes=8)}

        return provide

    def _client(self, bucket: str, credentials: Any, profile: dict[str, Any] | None = None) -> Any:
        secret, profile = self.secret, profile or {}
        default_region = "us-east-1" if self.origin.kind == "s3" else "auto"
        region = self._found_region or secret.get("region") or profile.get("region") or default_region
        endpoint = endpoint_url(secret, self.default_endpoint() or profile.get("endpoint_url"))
        if endpoint in (None, "https://s3.amazonaws.com"):
            endpoint = f"https://s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
        self._bucket_url = f"{endpoint}/{bucket}"
        if by_host := secret.get("url_style") in ("vhost", "virtual"):
            self._bucket_url = endpoint = endpoint.replace("://", f"://{bucket}.")
        # obstore also reads AWS_* variables, so every choice that they could change is spelled out.
        config: Any = {
            "region": region,
            "endpoint": endpoint,
            "aws_endpoint_url_s3": endpoint,
            "virtual_hosted_style_request": by_host,
            "skip_signature": credentials is None,
            "request_payer": secret.get("requester_pays", False),
        }
        return obstore.store.S3Store(bucket, config=config, credential_provider=credentials, **self.options(endpoint))

    def call(self, key: str, request: Callable[[Any, str], T], is_object: bool = True) -> T:
        """A bucket in another region refuses the request, but says where it is to anyone who asks."""
        try:
            return super().call(key, request, is_object)
        except Refused as error:
            if error.status not in (301, 400) or not (region := self._region()):
                raise
        if region != self._found_region:
            self._found_region = region
            self.forget()
        return super().call(key, request, is_object)

    def _region(self) -> str | None:
        with suppress(urllib3.exceptions.HTTPError), pool_for(self.secret, self._bucket_url) as pool:
            reply = pool.request("HEAD", self._bucket_url, redirect=False, retries=False, timeout=self.timeout)
            return reply.headers.get("x-amz-bucket-region")
        return None
