"""Files over SSH, through paramiko. A channel serves one request at a time, so several are kept."""

from __future__ import annotations

import queue
import stat
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from urllib.parse import urlsplit

import paramiko

from sciduck_nb.storage.secrets import Keyring, Secret
from sciduck_nb.storage.stores import Reply, Status, Store, Transient, ssh
from sciduck_nb.storage.urls import Origin

T = TypeVar("T")
CONNECTIONS = 4
#: OpenSSH allows ten by default.
CHANNELS_EACH = 8
#: Reads are pipelined this far. paramiko's bookkeeping is quadratic in it.
WINDOW_BYTES = 4 << 20


class _Connection:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.transport: paramiko.Transport | None = None


class SftpStore(Store):
    def __init__(self, origin: Origin, secret: Secret, keyring: Keyring) -> None:
        super().__init__(origin, secret, keyring)
        self._idle: queue.LifoQueue[tuple[_Connection, paramiko.SFTPClient | None]] = queue.LifoQueue()
        for connection in [_Connection() for _ in range(CONNECTIONS)]:
            for _ in range(CHANNELS_EACH):
                self._idle.put((connection, None))
        #: Counts refused logins, so that the requests that were waiting on one do not each try again.
        self._refusals: list[PermissionError] = []
        self._login = threading.Lock()

    def get(self, key: str, span: slice | None) -> Reply:
        def get(client: paramiko.SFTPClient) -> Reply:
            with client.open(f"/{key}", "rb") as file:
                status = self._status(key, file.stat())
                start, stop, _ = (span or slice(None)).indices(status.size or 0)
                windows = ((low, min(WINDOW_BYTES, stop - low)) for low in range(start, stop, WINDOW_BYTES))
                data = b"".join(part for window in windows for part in file.readv([window]))
            if len(data) != max(stop - start, 0):
                raise Transient("a short read")
            return Reply(data, start, status)

        return self._call(key, get)

    def status(self, key: str) -> Status:
        return self._call(key, lambda client: self._status(key, client.stat(f"/{key}")))

    def entries(self, key: str) -> dict[str, bool]:
        def entries(client: paramiko.SFTPClient) -> dict[str, bool]:
            found = {}
            for item in client.listdir_attr(f"/{key}"):
                with suppress(FileNotFoundError):  # A broken link.
                    target = client.stat(f"/{key}/{item.filename}") if stat.S_ISLNK(item.st_mode or 0) else item
                    found[item.filename] = stat.S_ISDIR(target.st_mode or 0)
            return found

        return self._call(key, entries)

    def links(self, key: str) -> set[str]:
        items = self._call(key, lambda client: client.listdir_attr(f"/{key}"))
        return {item.filename for item in items if stat.S_ISLNK(item.st_mode or 0)}

    def _status(self, key: str, attributes: paramiko.SFTPAttributes) -> Status:
        if stat.S_ISDIR(attributes.st_mode or 0):
            raise IsADirectoryError(f"{self.origin.url(key)} is a folder")
        return Status(attributes.st_size, attributes.st_mtime)

    def _call(self, key: str, request: Callable[[paramiko.SFTPClient], T]) -> T:
        refusals = len(self._refusals)
        return self.retrying(key, lambda: self._attempt(key, request, refusals))

    def _attempt(self, key: str, request: Callable[[paramiko.SFTPClient], T], refusals: int) -> T:
        connection, client = self._idle.get()
        try:
            if client is None or client.sock.closed:
                try:
                    client = self._channel(connection, refusals)
                except paramiko.ChannelException:  # The server allows fewer channels to a connection.
                    client = self._channel(connection := _Connection(), refusals)
            try:
                return request(client)
            except FileNotFoundError:
                raise self.missing(key) from None
            except PermissionError:
                raise PermissionError(f"{self.secret.get('username')} may not read {self.origin.url(key)}") from None
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            raise
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            if client is not None:
                with suppress(OSError, EOFError):
                    client.close()
            client = None
            raise Transient(str(error) or type(error).__name__) from None
        finally:
            self._idle.put((connection, client))

    def _channel(self, connection: _Connection, refusals: int) -> paramiko.SFTPClient:
        with connection.lock:
            if connection.transport is None or not connection.transport.is_active():
                connection.transport = self._connect(refusals)
                weakref.finalize(connection, connection.transport.close)
            transport = connection.transport
        try:
            channel = transport.open_session(window_size=2 * WINDOW_BYTES, timeout=self.timeout)
        except paramiko.ChannelException:
            raise
        except paramiko.SSHException:
            transport.close()
            raise
        channel.settimeout(self.timeout)
        channel.invoke_subsystem("sftp")
        return paramiko.SFTPClient(channel)

    def _connect(self, refusals: int) -> paramiko.Transport:
        place, secret, shown = urlsplit(f"//{self.origin.host}"), self.secret, self.origin.url("")
        if self.origin.user:
            raise PermissionError(f"An sftp:// URL holds no user name or password. Give them in a secret for {shown}")
        if not secret.get("username"):
            raise PermissionError(
                f"No secret covers this path on {shown}. Make one with CREATE SECRET (TYPE sftp, SCOPE '{shown}', "
                "USERNAME ..., KEY_PATH ..., KNOWN_HOSTS_PATH ...)"
            )
        port = secret.get("port", 22)
        if place.port not in (None, port):
            raise PermissionError(f"The port in {shown} is not the secret's PORT, {port}")
        with self._login:
            if len(self._refusals) > refusals:
                raise self._refusals[-1]
            try:
                return ssh.connect(place.hostname or "", port, secret, self.timeout)
            except PermissionError as error:
                self._refusals.append(PermissionError(str(error)))
                raise
