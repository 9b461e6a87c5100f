import os
import random
from dataclasses import replace

import pytest

from sciduck_nb.storage import Access, stores
from tests.remote import servers
from tests.remote.web import WebServer

DATA = random.Random(0).randbytes(1 << 20)
NAMES = ["a/1.h5", "a/2.h5", "a/.hidden.h5", "a/deep/3.h5", "b/1.h5", "b/it's é 100% #+&.h5", "c[1].h5"]
SCHEMES = ["http", "s3", "r2", "gs", "az", "hf", "sftp"]


@pytest.fixture(scope="package", autouse=True)
def _no_real_cloud(tmp_path_factory):
    """No login of this machine's is visible, and every default endpoint is a server of ours that holds nothing."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch, WebServer(home) as nowhere:
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "GOOGLE_", "AZURE_", "HF_", "SSH_", "CLOUDSDK_", "BOTO_")):
                patch.delenv(name)
        for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "STORAGE_EMULATOR_HOST", "HF_ENDPOINT"):
            patch.setenv(name, nowhere.url)
        patch.setenv("GCE_METADATA_HOST", nowhere.url.removeprefix("http://"))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "*")
        patch.setenv("HOME", str(home))
        patch.setattr(stores, "FIRST_PAUSE_SECONDS", 0.001)
        yield


@pytest.fixture(autouse=True)
def _no_earlier_logins():
    stores._store.cache_clear()


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    for name, data in {"data.bin": DATA, "empty": b"", **{name: name.encode() for name in NAMES}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


@pytest.fixture
def server(tmp_path):
    """A web server of the test's own folder, which holds data.bin."""
    (tmp_path / "data.bin").write_bytes(DATA)
    with WebServer(tmp_path) as running:
        yield running


@pytest.fixture(scope="package")
def http(folder):
    with WebServer(folder, listing=True) as running:
        running.allows = lambda request: request.headers["Authorization"] == "Bearer t0ken"
        yield servers.Served(running.url, "TYPE http, BEARER_TOKEN 't0ken'")


@pytest.fixture(scope="package")
def moto(folder):
    with servers.moto(folder) as served:
        yield served


@pytest.fixture
def s3(moto):
    return replace(moto, secret=f"TYPE s3, {moto.secret}")


@pytest.fixture
def r2(moto):
    return replace(moto, url="r2://private/data", secret=f"TYPE r2, {moto.secret}")


@pytest.fixture
def gs(moto):
    """Google's XML API, which obstore uses, is S3's for reading and listing."""
    secret = f"TYPE gcs, BEARER_TOKEN 't0ken', ENDPOINT '{moto.details['endpoint_url']}'"
    return replace(moto, url="gs://public/data", secret=secret)


@pytest.fixture(scope="package")
def az(folder):
    with servers.azurite(folder) as served:
        yield served


@pytest.fixture(scope="package")
def hf(folder, tmp_path_factory):
    with servers.hub(folder, tmp_path_factory.mktemp("hub")) as served:
        yield served


@pytest.fixture(scope="package")
def sftp(folder, tmp_path_factory):
    with servers.sshd(folder, tmp_path_factory.mktemp("ssh")) as served:
        yield served


@pytest.fixture
def access(con):
    """Sees the secrets made on `con`."""
    return Access(state=con._core.catalog.state)


@pytest.fixture(params=SCHEMES)
def served(request, con):
    """Each kind of server, with its secret made on `con`."""
    served = request.getfixturevalue(request.param)
    con.sql(f"CREATE SECRET ({served.secret})")
    return served
