"""Real servers on loopback. Each serves a folder, and says with which URL and secret to reach it."""

import base64
import getpass
import hashlib
import hmac
import json
import os
import random
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote, urlencode

import obstore.store
import pytest
import urllib3

from tests.remote.web import WebServer


@dataclass
class Served:
    url: str
    #: The inside of a CREATE SECRET that opens it.
    secret: str = ""
    details: dict = field(default_factory=dict)


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}


def program(name, package):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"{package} is not installed")


def free_port():
    """Below the ports that the kernel hands out, so that no other test takes it before its server does."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", random.SystemRandom().randrange(10000, 32000))) as s:
            return s.getsockname()[1]


@contextmanager
def running(command, is_ready):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_ready():
                assert process.poll() is None, f"{command[0]} ended with status {process.returncode}"
                time.sleep(0.05)
            yield
        finally:
            process.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def moto(folder):
    """An S3 server with the folder in two buckets."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    import boto3

    server.start()
    endpoint = "127.0.0.1:{1}".format(*server.get_host_and_port())
    session = boto3.Session("setup", "setup", region_name="us-east-1")
    s3, iam = (session.client(service, endpoint_url=f"http://{endpoint}") for service in ("s3", "iam"))
    for bucket, acl in (("private", "private"), ("public", "public-read")):
        s3.create_bucket(Bucket=bucket, ACL=acl)
        for name, path in files_in(folder).items():
            s3.put_object(Bucket=bucket, Key=f"data/{name}", Body=path.read_bytes(), ACL=acl)
    iam.create_user(UserName="reader")
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}
    iam.put_user_policy(UserName="reader", PolicyName="read", PolicyDocument=json.dumps(policy))
    keys = iam.create_access_key(UserName="reader")["AccessKey"]
    key, secret = keys["AccessKeyId"], keys["SecretAccessKey"]
    try:
        yield Served(
            "s3://private/data",
            f"KEY_ID '{key}', SECRET '{secret}', ENDPOINT '{endpoint}', USE_SSL false, URL_STYLE 'path'",
            {"key": key, "secret": secret, "endpoint_url": f"http://{endpoint}"},
        )
    finally:
        server.stop()


@contextmanager
def azurite(folder):
    port, key = free_port(), base64.b64encode(os.urandom(32)).decode()
    command = ["env", f"AZURITE_ACCOUNTS=lab:{key}", program("azurite-blob", "Azurite"), "--blobHost", "127.0.0.1"]
    command += ["--blobPort", str(port), "--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with running(command, lambda: listening(port)):
        endpoint, signature = f"http://127.0.0.1:{port}/lab", _account_signature("lab", key)
        assert urllib3.request("PUT", f"{endpoint}/box?restype=container&{signature}").status == 201
        options = {"account_name": "lab", "account_key": key, "endpoint": endpoint}
        store = obstore.store.AzureStore("box", **options, client_options={"allow_http": True})
        for name, path in files_in(folder).items():
            store.put(f"data/{name}", path.read_bytes())
        connection = f"DefaultEndpointsProtocol=http;AccountName=lab;AccountKey={key};BlobEndpoint={endpoint};"
        details = {**options, "sas_token": signature, "connection_string": connection}
        yield Served("az://box/data", f"TYPE azure, CONNECTION_STRING '{connection}'", details)


def _account_signature(account, key):
    expiry = f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}"
    fields = {"sp": "rwlc", "ss": "b", "srt": "sco", "st": "", "se": expiry, "sip": "", "spr": "", "sv": "2019-12-12"}
    digest = hmac.digest(base64.b64decode(key), "\n".join([account, *fields.values(), ""]).encode(), hashlib.sha256)
    return urlencode({name: value for name, value in fields.items() if value} | {"sig": base64.b64encode(digest)})


def new_key(path, type="ed25519", passphrase=""):
    subprocess.run([program("ssh-keygen", "OpenSSH"), "-q", "-t", type, "-N", passphrase, "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


@contextmanager
def sshd(folder, home, sessions=10):
    """OpenSSH's server, for the current user and two keys made here."""
    binary, port, user = program("sshd", "OpenSSH's server"), free_port(), getpass.getuser()
    if os.geteuid() == 0 and not os.path.isdir("/run/sshd"):
        pytest.skip("sshd needs the folder /run/sshd when run as root")
    (home / "authorized").write_text(new_key(home / "key") + new_key(home / "locked", passphrase="open sesame"))
    new_key(home / "host")
    # The key that is known is not the one that a client would choose first.
    (home / "known_hosts").write_text(f"[127.0.0.1]:{port} {new_key(home / 'host_ecdsa', 'ecdsa')}")
    (home / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nHostKey {home}/host_ecdsa\nPidFile none\n"
        f"AuthorizedKeysFile {home}/authorized\nStrictModes no\nPasswordAuthentication no\nMaxSessions {sessions}\n"
        "KbdInteractiveAuthentication no\nDisableForwarding yes\nSubsystem sftp internal-sftp -R\n"
        "ForceCommand internal-sftp -R\n"
    )
    command = [binary, "-D", "-f", home / "config"]
    # From 9.8 on, sshd shuts a client out for a while after several failed logins in quick succession.
    if "persourcepenalties" in subprocess.check_output([*command, "-T"], text=True).lower():
        command += ["-o", "PerSourcePenalties=no"]
    with running(command, lambda: listening(port)):
        login = f"TYPE sftp, SCOPE 'sftp://127.0.0.1/', PORT {port}, USERNAME '{user}'"
        secret = f"{login}, KEY_PATH '{home}/key', KNOWN_HOSTS_PATH '{home}/known_hosts'"
        yield Served(f"sftp://127.0.0.1:{port}{folder}", secret, {"login": login, "home": home, "port": port})


@contextmanager
def hub(folder, root):
    """A stand-in for the Hugging Face Hub: its tree listings, and files that redirect to a second server."""
    with WebServer(root) as api, WebServer(folder) as content:
        api.allows = lambda request: request.headers["Authorization"] == "Bearer hf_token"
        for name in files_in(folder):
            api.redirects[f"/datasets/lab/set/resolve/main/{name}"] = f"{content.url}/{quote(name)}?signed"
        for number, inner in enumerate(path for path in [folder, *folder.rglob("*")] if path.is_dir()):
            kinds = {
                str(path.relative_to(folder)): "directory" if path.is_dir() else "file" for path in inner.iterdir()
            }
            (root / str(number)).write_text(json.dumps([{"path": path, "type": kind} for path, kind in kinds.items()]))
            api.redirects[f"/api/datasets/lab/set/tree/main{str(inner).removeprefix(str(folder))}"] = f"/{number}"
        secret = f"TYPE huggingface, TOKEN 'hf_token', ENDPOINT '{api.url}'"
        yield Served("hf://datasets/lab/set", secret, {"api": api, "content": content})
