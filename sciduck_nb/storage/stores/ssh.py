"""An SSH connection, opened only to a server whose key is the expected one."""

from __future__ import annotations

import base64
import fnmatch
import hashlib
import socket
from contextlib import closing, suppress
from pathlib import Path

import paramiko

from sciduck_nb.storage.secrets import Secret


def connect(host: str, port: int, secret: Secret, timeout: float) -> paramiko.Transport:
    name = host if port == 22 else f"[{host}]:{port}"
    known = _known_keys(path, name) if (path := secret.get("known_hosts_path")) else None
    connection = socket.create_connection((host, port), min(timeout, 10))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    transport = paramiko.Transport(connection)
    try:
        _prefer(transport.get_security_options(), secret, known or [])
        transport.start_client(timeout=timeout)
        _verify(transport.get_remote_server_key(), name, secret, known)
        _log_in(transport, secret)
    except BaseException:
        transport.close()
        raise
    return transport


def _known_keys(path: str, name: str) -> list[tuple[str, str]]:
    """The type and text of each key that a known_hosts file accepts for a host."""
    try:
        lines = [line.split() for line in Path(path).read_text(errors="replace").splitlines()]
    except OSError as error:
        raise PermissionError(f"Cannot read KNOWN_HOSTS_PATH {path}: {error.strerror}") from None
    revoked = {words[3] for words in lines if len(words) > 3 and words[0] == "@revoked"}
    entries = (words for words in lines if len(words) > 2 and words[0][0] not in "#@" and words[2] not in revoked)
    return [(words[1], words[2]) for words in entries if _names(words[0], name)]


def _names(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError, AssertionError):
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
    each = patterns.lower().replace("[", "[[]").split(",")
    matching = [pattern for pattern in each if fnmatch.fnmatchcase(name, pattern.removeprefix("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _prefer(options: paramiko.SecurityOptions, secret: Secret, known: list[tuple[str, str]]) -> None:
    supported = list(options.key_types)
    if wanted := secret.get("host_key_algorithms"):
        if not (chosen := [name for name in map(str.strip, wanted.split(",")) if name in supported]):
            raise PermissionError(f"HOST_KEY_ALGORITHMS names none of: {', '.join(supported)}")
        options.key_types = chosen
    else:
        types = {type for type, _ in known}
        options.key_types = sorted(supported, key=lambda n: ("ssh-rsa" if n.startswith("rsa-") else n) not in types)


def _verify(key: paramiko.PKey, name: str, secret: Secret, known: list[tuple[str, str]] | None) -> None:
    sha256 = "SHA256:" + base64.b64encode(hashlib.sha256(key.asbytes()).digest()).decode().rstrip("=")
    problem = None
    if known is not None and key.get_base64() not in {text for _, text in known}:
        problem = f"is not {'the one' if known else 'listed'} in {secret.get('known_hosts_path')}"
    given = secret.get("host_key_fingerprint")
    if given and given.rstrip("=") != sha256 and given.lower() != hashlib.sha1(key.asbytes()).hexdigest():
        problem = "does not match HOST_KEY_FINGERPRINT"
    if problem:
        raise PermissionError(f"The host key of {name} ({key.get_name()} {sha256}) {problem}. Nothing was sent to it")


def _log_in(transport: paramiko.Transport, secret: Secret) -> None:
    user = secret.get("username")
    with suppress(paramiko.AuthenticationException):
        if (password := secret.get("password")) is not None:
            transport.auth_password(user, password)
        elif secret.get("key_path"):
            transport.auth_publickey(user, _private_key(secret))
        else:
            _use_agent(transport, user)
    if not transport.is_authenticated():
        raise PermissionError(f"SSH authentication failed for {user}. Check the secret {secret.name}".rstrip())


def _private_key(secret: Secret) -> paramiko.PKey:
    path, phrase = secret.get("key_path"), secret.get("key_passphrase")
    try:
        return paramiko.PKey.from_path(path, phrase.encode() if phrase else None)
    except OSError as error:
        raise PermissionError(f"Cannot read KEY_PATH {path}: {error.strerror}") from None
    except (ValueError, TypeError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
        raise PermissionError(f"{path} is not a private key, or KEY_PASSPHRASE is wrong or missing") from None


def _use_agent(transport: paramiko.Transport, user: str) -> None:
    with closing(paramiko.Agent()) as agent:
        if not agent.get_keys():
            raise PermissionError("No SSH agent with a key is at SSH_AUTH_SOCK. Start one, and run ssh-add")
        for key in agent.get_keys():
            with suppress(paramiko.AuthenticationException):
                transport.auth_publickey(user, key)
                return
