"""Repositories on the Hugging Face Hub: hf://datasets/OWNER/NAME[@REVISION]/path."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from sciduck_nb.storage.stores.http import HttpStore, Response


class HubStore(HttpStore):
    has_prefixes = True

    @property
    def endpoint(self) -> str:
        return self.secret.get("endpoint", "https://huggingface.co").rstrip("/")

    def address(self, key: str) -> str:
        kind, repository, revision, path = self._parts(key)
        return f"{self.endpoint}/{'' if kind == 'models' else kind + '/'}{repository}/resolve/{revision}/{path}"

    def entries(self, key: str) -> dict[str, bool]:
        def page(response: Response) -> tuple[list[dict[str, str]], str]:
            following = re.search(r'<([^>]+)>;\s*rel="next"', response.headers.get("Link", ""))
            return json.loads(response.read()), following[1] if following else ""

        kind, repository, revision, path = self._parts(key)
        url, found = f"{self.endpoint}/api/{kind}/{repository}/tree/{revision}/{path}".rstrip("/"), dict[str, bool]()
        while url:
            items, url = self.request(key, url, {}, page)
            found |= {item["path"].rpartition("/")[2]: item["type"] == "directory" for item in items}
        return found

    def credentials(self, url: str) -> dict[str, str]:
        """Large files redirect to another host, which must not see the token."""
        token = self.secret.get("token") or self._saved_token()
        return {"authorization": f"Bearer {token}"} if token and url.startswith(f"{self.endpoint}/") else {}

    def _saved_token(self) -> str | None:
        home = os.environ.get("HF_HOME", "~/.cache/huggingface")
        with suppress(OSError):
            return Path(os.environ.get("HF_TOKEN_PATH", f"{home}/token")).expanduser().read_text().strip()
        return None

    def _parts(self, key: str) -> tuple[str, str, str, str]:
        parts = [self.origin.host, *key.split("/")]
        kind = parts.pop(0) if parts[0] in ("datasets", "spaces", "models") else "models"
        if len(parts) < 2 or not parts[1]:
            raise OSError(f"{self.origin.url(key)} names no repository. Write hf://datasets/OWNER/NAME/path")
        name, _, revision = parts[1].partition("@")
        revision = "refs/convert/parquet" if revision == "~parquet" else unquote(revision) or "main"
        return kind, quote(f"{parts[0]}/{name}"), quote(revision, safe=""), quote("/".join(parts[2:]))
