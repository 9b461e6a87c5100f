"""CREATE SECRET, DROP SECRET and their listings. DuckDB hides a secret's values, so they are kept here.

No error from this module quotes the statement.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import duckdb

from sciduck_nb import engine
from sciduck_nb.errors import Error, SqlError
from sciduck_nb.quoting import quote, quote_text
from sciduck_nb.session.commands import DONE, Request
from sciduck_nb.sql.tokens import Token, between_commas, closing
from sciduck_nb.storage import is_url, redact, settings, urls
from sciduck_nb.storage.secrets import STATE, Keyring, Secret
from sciduck_nb.tables import fold_case

_MODIFIERS = {"or", "replace", "temp", "temporary", "persistent"}
_FORM = "Write CREATE [OR REPLACE] SECRET [IF NOT EXISTS] [name] (TYPE s3, SETTING 'value', ...)."
#: The key in the catalog's state of the names of secrets that DuckDB's own readers have been offered.
_OFFERED = "secrets offered"
_DUCKDB_READS = re.compile(r"\.(parquet|csv|tsv|json|jsonl|ndjson|duckdb|db)\b", re.IGNORECASE)
_DUCKDB_READERS = re.compile(r"attach|to|glob|read_(parquet|csv|json|ndjson|text|blob)\w*|\w+_scan|parquet_\w+")


def handle(request: Request) -> str | None:
    tokens = request.tokens
    if tokens[0].word in ("create", "drop"):
        at = next((index for index in range(1, len(tokens)) if tokens[index].word not in _MODIFIERS), 0)
        if tokens[at].word == "secret":
            return (_create if tokens[0].word == "create" else _drop)(request, at)
    if not request.catalog.state.get(STATE):
        return None
    if _needs_duckdb_to_read(tokens):
        _offer(request)
    return _with_listings(request)


def _create(request: Request, at: int) -> str | None:
    tokens, secrets = request.tokens, request.catalog.state.setdefault(STATE, {})
    modifiers = {token.word for token in tokens[:at]}
    opening = next((index for index, token in enumerate(tokens) if token.text == "("), None)
    if opening is None or closing(tokens, opening) != len(tokens) - 1 or tokens[-1].text != ")" or tokens[-1].depth:
        raise SqlError(f"This CREATE SECRET is malformed. {_FORM}")
    given = _settings(request, between_commas(tokens, opening))
    if "type" not in given:
        raise SqlError(f"A secret needs a TYPE. {_FORM}")
    if (kind := str(given.pop("type")).lower()) not in settings.FIELDS:
        return _left_to_duckdb(request, kind, given, tokens[opening].start)
    head = tokens[at + 1 : opening]
    if if_absent := [token.word for token in head[:3]] == ["if", "not", "exists"]:
        head = head[3:]
    if len(head) > 1 and head[-2].word == "in":
        head, modifiers = head[:-2], modifiers | ({"persistent"} if head[-1].word != "memory" else set())
    if len(head) > 1:
        raise SqlError(f"This CREATE SECRET is malformed. {_FORM}")
    if "persistent" in modifiers:
        raise SqlError(
            "Secrets are never written to disk. Leave out PERSISTENT, or use the cloud's own profile or environment."
        )
    name = fold_case(head[0].value) if head else f"__default_{kind}"
    scopes = given.pop("scope", None) or []
    secret = settings.checked(kind, given, name, map(str, scopes if isinstance(scopes, list | tuple) else [scopes]))
    if name in secrets and "replace" not in modifiers:
        if if_absent:
            return DONE
        raise SqlError(f"A secret named {name} already exists. Use CREATE OR REPLACE SECRET.")
    _withdraw(request, name)
    secrets[name] = secret
    return "SELECT true AS Success"


def _left_to_duckdb(request: Request, kind: str, given: dict[str, Any], opening: int) -> str:
    """A secret for one of DuckDB's other extensions, such as postgres."""
    try:
        _make_in_duckdb(request, request.text[:opening], {"type": kind, **given})
    except duckdb.Error as error:
        reason = str(error).partition("\n")[0]
        for value in given.values():
            reason = reason.replace(value, "...") if isinstance(value, str) and value else reason
        raise SqlError(f"{reason}\nFor Zarr, HDF5 and Hail the types are: {', '.join(settings.FIELDS)}.") from None
    return "SELECT true AS Success"


def _settings(request: Request, items: list[list[Token]]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for number, (key, *value) in enumerate(items, 1):
        if not key.is_name or fold_case(key.value) in given:
            raise SqlError(f"Setting {number} of this secret has no name, or repeats one. {_FORM}")
        try:
            given[fold_case(key.value)] = _value(request, value)
        except (Error, duckdb.Error):
            raise SqlError(f"Cannot evaluate setting {number} of this secret. Check its quotes and commas.") from None
    return given


def _value(request: Request, tokens: list[Token]) -> Any:
    if not tokens:
        return True
    if len(tokens) == 1 and tokens[0].is_name:
        return None if tokens[0].word == "null" else tokens[0].value
    if len(tokens) == 4 and tokens[0].word == "getenv":
        return os.environ.get(tokens[2].value, "")
    if len(tokens) == 2 and tokens[0].text == "$":
        return request.names.param(tokens[1].value).value
    query = f"SELECT ({request.text[tokens[0].start : tokens[-1].stop]})"
    if any(token.word in ("$", "(") for token in tokens):
        return request.sql(query).fetchall()[0][0]
    return engine.helper().rows(query)[0][0]  # The user's own connection may be logging its queries.


def _drop(request: Request, at: int) -> str | None:
    rest, secrets = request.tokens[at + 1 :], request.catalog.state.get(STATE, {})
    if [token.word for token in rest[:2]] == ["if", "exists"]:
        rest = rest[2:]
    if not rest or request.tokens[1].word == "persistent" or (name := fold_case(rest[0].value)) not in secrets:
        return None
    _withdraw(request, name)
    del secrets[name]
    return DONE


def _needs_duckdb_to_read(tokens: list[Token]) -> bool:
    """Whether DuckDB itself will open a URL, for which it loads httpfs in any case."""
    if any(token.word in ("httpfs", "azure") for token in tokens[1:2]) and tokens[0].word == "load":
        return True
    for index, token in enumerate(tokens):
        if token.kind == "string_const" and is_url(token.value):
            before = next((other.word for other in reversed(tokens[:index]) if other.is_name), "")
            if _DUCKDB_READS.search(redact(token.value).rpartition("/")[2]) or _DUCKDB_READERS.fullmatch(before):
                return True
    return False


def _offer(request: Request) -> None:
    """Repeats our secrets to DuckDB. Doing so sooner would make it download httpfs for nothing."""
    offered = request.catalog.state.setdefault(_OFFERED, set())
    for name, secret in request.catalog.state[STATE].items():
        if name not in offered and secret.kind != "sftp":
            given = {key: value for key, value in secret.settings if key not in ("retries", "timeout", "anonymous")}
            # DuckDB compares plain prefixes, so without the slash example.org would cover example.org.net.
            scopes = [scope if scope.count("/") > 2 or scope.endswith("/") else f"{scope}/" for scope in secret.scopes]
            given |= {"scope": scopes} if scopes else {}
            with suppress(duckdb.Error):
                _make_in_duckdb(request, f"CREATE OR REPLACE SECRET {quote(name)}", {"type": secret.kind, **given})
                offered.add(name)


def _withdraw(request: Request, name: str) -> None:
    if name in (offered := request.catalog.state.get(_OFFERED, set())):
        request.catalog.engine.rows(f"DROP TEMPORARY SECRET IF EXISTS {quote(name)}")
        offered.remove(name)


def _make_in_duckdb(request: Request, head: str, given: Mapping[str, Any]) -> None:
    """Texts are bound as parameters, which DuckDB's query log leaves out."""
    texts: dict[str, Any] = {}

    def written(key: str, value: Any) -> str:
        if key == "extra_http_headers":
            pairs = (f"{quote_text(header)}: {written('', text)}" for header, text in dict(value).items())
            return f"MAP {{{', '.join(pairs)}}}"
        if not isinstance(value, str):
            return engine.literal(value)
        if key in ("type", "provider"):
            return quote_text(value)
        texts[name := f"text{len(texts)}"] = value
        return f"${name}"

    options = ", ".join(f"{quote(key)} {written(key, value)}" for key, value in given.items())
    request.catalog.engine.rows(f"{head} ({options})", texts)


def _with_listings(request: Request) -> str | None:
    """The statement with our secrets added to its first `duckdb_secrets()` or `which_secret(url, type)`."""
    tokens, secrets = request.tokens, request.catalog.state[STATE]
    for index, token in enumerate(tokens[1:-2], 1):
        if token.word not in ("duckdb_secrets", "which_secret") or tokens[index + 1].text != "(":
            continue
        if tokens[index - 1].text == ".":
            continue
        stop = tokens[closing(tokens, index + 1)].stop
        theirs = f"FROM system.main.{request.text[token.start : stop]}"
        if token.word == "duckdb_secrets":
            names = ", ".join(map(quote_text, secrets))
            rows = " UNION ALL ".join([f"{theirs} WHERE name NOT IN ({names})", *map(_row, secrets.values())])
        elif secret := _chosen(request, between_commas(tokens, index + 1)):
            rows = f"SELECT {quote_text(secret.name)} AS name, 'TEMPORARY' AS persistent, 'memory' AS storage"
        else:
            rows = theirs
        before = "FROM " if tokens[0].word == "call" else request.text[: token.start]
        return f"{before}({rows}){request.text[stop:]}"
    return None


def _chosen(request: Request, arguments: list[list[Token]]) -> Secret | None:
    values = [str(_value(request, argument)) for argument in arguments]
    if len(values) != 2 or urls.KINDS.get(values[0].partition("://")[0]) != values[1].lower():
        return None
    origin, key = urls.split(values[0])
    return Keyring.of(origin, request.catalog.state[STATE].values()).secret_for(key)


def _row(secret: Secret) -> str:
    provider = secret.get("provider", "config")
    scopes = secret.scopes or [f"{scheme}://" for scheme, kind in urls.KINDS.items() if kind == secret.kind]
    shown = {"name": secret.name, "type": secret.kind, "provider": provider, "scope": ",".join(scopes)}
    shown |= {key: redact(str(value)) if key in settings.PUBLIC else "redacted" for key, value in secret.settings}
    text = ";".join(f"{key}={value}" for key, value in shown.items())
    first = ", ".join(map(quote_text, [secret.name, secret.kind, provider]))
    return f"SELECT {first}, false, 'memory', [{', '.join(map(quote_text, scopes))}], {quote_text(text)}"
