"""Logins and host keys, against OpenSSH. Passwords go to paramiko's server, which needs no system account."""

import base64
import hashlib
import os
import socket
import subprocess
import threading

import paramiko
import pytest

from sciduck_nb.errors import SqlError
from sciduck_nb.storage import Access, read_all
from tests.remote import servers
from tests.remote.conftest import DATA


@pytest.fixture
def read(con, access, sftp):
    def read(settings):
        con.sql(f"CREATE OR REPLACE SECRET s ({sftp.details['login']}, {settings.format(**sftp.details)})")
        return access.locate(f"{sftp.url}/data.bin").read_range(5, 50)

    return read


KEY, KNOWN = "KEY_PATH '{home}/key'", "KNOWN_HOSTS_PATH '{home}/known_hosts'"


def test_a_key_with_a_passphrase(read):
    assert read(f"KEY_PATH '{{home}}/locked', KEY_PASSPHRASE 'open sesame', {KNOWN}") == DATA[5:50]
    with pytest.raises(PermissionError, match="KEY_PASSPHRASE is wrong"):
        read(f"KEY_PATH '{{home}}/locked', KEY_PASSPHRASE 'other', {KNOWN}")
    with pytest.raises(PermissionError, match="authentication failed"):
        read(f"KEY_PATH '{{home}}/host', {KNOWN}")


def test_an_agent(read, sftp, monkeypatch):
    with pytest.raises(PermissionError, match="No SSH agent"):
        read(f"USE_AGENT true, {KNOWN}")
    path = sftp.details["home"] / "agent"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
    agent = [servers.program("ssh-agent", "OpenSSH"), "-D", "-a", path]
    with servers.running(agent, lambda: subprocess.run(["ssh-add", "-l"], capture_output=True).returncode == 1):
        subprocess.run(["ssh-add", "-q", path.with_name("host"), path.with_name("key")], check=True)
        assert read(f"USE_AGENT true, {KNOWN}") == DATA[5:50]


def test_fingerprints(read, sftp):
    public = sftp.details["home"] / "host.pub"
    sha256 = subprocess.check_output(["ssh-keygen", "-lf", public], text=True).split()[1]
    sha1 = hashlib.sha1(base64.b64decode(public.read_text().split()[1])).hexdigest()
    for fingerprint in (sha256, sha1.upper()):
        assert read(f"{KEY}, HOST_KEY_FINGERPRINT '{fingerprint}'") == DATA[5:50]
    for more in (KNOWN, "HOST_KEY_ALGORITHMS 'ecdsa-sha2-nistp256'"):
        with pytest.raises(PermissionError, match="does not match HOST_KEY_FINGERPRINT"):
            read(f"{KEY}, HOST_KEY_FINGERPRINT '{sha256}', {more}")


def test_known_hosts_files(read, sftp, tmp_path):
    home = sftp.details["home"]
    line = (home / "known_hosts").read_text()
    name, key = line.split(" ", 1)
    (hashed := tmp_path / "hashed").write_text(f"# comment\n@cert-authority * {key}{line}")
    subprocess.run(["ssh-keygen", "-Hf", hashed], check=True, capture_output=True)
    assert read(f"{KEY}, KNOWN_HOSTS_PATH '{hashed}'") == DATA[5:50]
    for text in ("", f"{name} {(home / 'key.pub').read_text()}", f"{line}@revoked * {key}", f"*,!{name} {key}"):
        (tmp_path / "bad").write_text(text)
        with pytest.raises(PermissionError, match="The host key of"):
            read(f"{KEY}, KNOWN_HOSTS_PATH '{tmp_path}/bad'")


def test_a_url_needs_a_secret_that_fits_it(con, access, sftp, server):
    with pytest.raises(PermissionError, match="No secret covers"):
        access.locate(sftp.url).children()
    con.sql(f"CREATE SECRET ({sftp.secret})")
    with pytest.raises(PermissionError, match="not the secret's PORT"):
        access.locate(f"sftp://127.0.0.1:{server.server_port}/x").read()
    with pytest.raises(PermissionError, match="holds no user name"):
        access.locate(sftp.url.replace("://", "://me:word@")).read()
    assert access.locate(sftp.url.replace(f":{sftp.details['port']}", "")).exists()


def test_a_server_that_allows_one_channel(con, access, folder, tmp_path):
    with servers.sshd(folder, tmp_path, sessions=1) as served:
        con.sql(f"CREATE SECRET ({served.secret})")
        assert read_all([access.locate(f"{served.url}/a/1.h5")] * 4) == [b"a/1.h5"] * 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("PASSWORD 'p', KNOWN_HOSTS_PATH 'k'", "needs a USERNAME"),
        ("USERNAME 'u', KNOWN_HOSTS_PATH 'k', USE_AGENT false", "exactly one"),
        ("USERNAME 'u', PASSWORD 'p', USE_AGENT true, KNOWN_HOSTS_PATH 'k'", "exactly one"),
        ("USERNAME 'u', PASSWORD 'p', KEY_PASSPHRASE 'x', KNOWN_HOSTS_PATH 'k'", "only with KEY_PATH"),
        ("USERNAME 'u', PASSWORD 'p'", "to verify the server"),
        ("USERNAME 'u', PASSWORD 'p', HOST_KEY_FINGERPRINT 'abc'", "40 hex digits"),
        ("USERNAME 'u', PASSWORD 'p', KNOWN_HOSTS_PATH 'k', PORT 65536", "1 to 65535"),
        ("USERNAME 'u', PASSWORD 'p', KNOWN_HOSTS_PATH 'k', SCOPE 'sftp://u@127.0.0.1/'", "no user name"),
    ],
)
def test_rules_are_checked_at_creation(con, settings, message):
    with pytest.raises(SqlError, match=message):
        con.sql(f"CREATE SECRET (TYPE sftp, {settings})")


class PasswordServer(paramiko.ServerInterface):
    def __init__(self):
        self.key, self.offered, self.transports = paramiko.ECDSAKey.generate(), [], []
        self.listener = socket.create_server(("127.0.0.1", 0))

    def serve(self):
        while True:
            try:
                self.transports.append(transport := paramiko.Transport(self.listener.accept()[0]))
            except OSError:
                return
            transport.add_server_key(self.key)
            transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Sizes)
            transport.start_server(threading.Event(), self)

    def check_auth_password(self, username, password):
        self.offered.append(password)
        return paramiko.AUTH_SUCCESSFUL if password == "right" else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, number):
        return paramiko.OPEN_SUCCEEDED


class Sizes(paramiko.SFTPServerInterface):
    def stat(self, path):
        return paramiko.SFTPAttributes.from_stat(os.stat(path))


def test_a_password_goes_only_to_the_verified_server_and_a_lost_connection_is_remade(folder):
    server = PasswordServer()
    threading.Thread(target=server.serve, daemon=True).start()

    def size(password, fingerprint=server.key.fingerprint):
        options = {"username": "u", "password": password, "host_key_fingerprint": fingerprint}
        options["port"] = server.listener.getsockname()[1]
        return Access(storage_options=options).locate(f"sftp://127.0.0.1{folder}/data.bin").size()

    with server.listener:
        with pytest.raises(PermissionError, match="does not match"):
            size("right", "0" * 40)
        assert server.offered == []
        with pytest.raises(PermissionError, match="authentication failed"):
            size("wrong")
        assert size("right") == len(DATA)
        server.transports[-1].close()
        assert size("right") == len(DATA)
        assert server.offered == ["wrong", "right", "right"]
        server.listener.shutdown(socket.SHUT_RDWR)
