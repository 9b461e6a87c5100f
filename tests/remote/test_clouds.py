"""Where the object stores find credentials, and how they fail."""

import json
import re

import pytest

from sciduck_nb.storage import Access, read_all
from tests.remote.conftest import DATA


@pytest.fixture
def strict(moto, monkeypatch):
    """moto, now verifying each signature against its IAM users."""
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.details["endpoint_url"])
    return moto.details


def read(url="s3://private/data", access=None, **options):
    return (access or Access(storage_options=options)).locate(url).child("a/1.h5").read()


@pytest.mark.parametrize(("scheme", "kind"), [("s3", "s3"), ("s3a", "s3"), ("s3n", "s3"), ("r2", "r2"), ("gcs", "gcs")])
def test_keys_in_a_secret(con, access, moto, strict, scheme, kind, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "belongs to another login")
    con.sql(f"CREATE SECRET s (TYPE {kind}, {moto.secret})")
    assert read(f"{scheme}://private/data", access) == b"a/1.h5"
    con.sql(f"CREATE OR REPLACE SECRET s (TYPE {kind}, {moto.secret.replace(strict['secret'], 'wrong')})")
    with pytest.raises(PermissionError, match=r"HTTP 403 SignatureDoesNotMatch.*Check the secret s") as caught:
        read(f"{scheme}://private/data", access)
    assert strict["key"] not in repr(caught.value)


def test_keys_in_options_in_a_url_and_in_the_environment(strict, monkeypatch):
    key, secret, endpoint = strict.values()
    assert read(key=key, secret=secret, client_kwargs={"endpoint_url": endpoint}) == b"a/1.h5"
    assert read(f"s3://private/data?s3_access_key_id={key}&s3_secret_access_key={secret}") == b"a/1.h5"
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    assert read() == b"a/1.h5"


def test_profiles(con, access, strict, monkeypatch, tmp_path):
    lines = f"[lab]\naws_access_key_id={strict['key']}\naws_secret_access_key={strict['secret']}"
    (tmp_path / "credentials").write_text(lines)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    con.sql("CREATE SECRET (TYPE s3, PROVIDER credential_chain, PROFILE 'lab')")
    assert read(access=access) == read(profile="lab") == b"a/1.h5"
    with pytest.raises(PermissionError, match=r"\(absent\) could not be found"):
        read(profile="absent")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert read() == b"a/1.h5"


def test_a_public_bucket_needs_no_credentials_and_no_metadata_service(moto, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.details["endpoint_url"])
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", moto.details["endpoint_url"])
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
    monkeypatch.setenv("GCE_METADATA_HOST", server.url.removeprefix("http://"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    monkeypatch.setenv("NO_GCE_CHECK", "false")
    assert read("s3://public/data") == read("gs://public/data") == b"a/1.h5"
    assert server.requests == []
    with pytest.raises(PermissionError, match=r"HTTP 403.*CREATE SECRET \(TYPE s3"):
        read()


@pytest.fixture
def bucket(server, monkeypatch):
    """The web server as an object store with one bucket, `b`, so that headers can be seen and faults injected."""
    (server.root / "b").mkdir()
    (server.root / "b" / "x").write_bytes(DATA)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
    return server


def serve(server, path, text):
    (server.root / path).parent.mkdir(parents=True, exist_ok=True)
    (server.root / path).write_text(text)


def test_stale_ambient_keys_do_not_lock_a_public_bucket(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "old")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "old")
    bucket.allows = lambda request: "Authorization" not in request.headers
    assert [Access().locate("s3://b/x").read() for _ in range(2)] == [DATA, DATA]
    assert [request.status for request in bucket.requests] == [401, 200, 200]


def test_a_machines_own_identity_is_tried_after_a_refusal(bucket, monkeypatch):
    roles = "latest/meta-data/iam/security-credentials/"
    keys = {"AccessKeyId": "MACHINE", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
    serve(bucket, f"{roles}role", json.dumps(keys))
    google = json.dumps({"access_token": "MACHINE", "expires_in": 3600})
    serve(bucket, "computeMetadata/v1/instance/service-accounts/default/token", google)
    monkeypatch.setattr("botocore.utils.InstanceMetadataFetcher._get_iam_role", lambda *_, **__: "role")
    monkeypatch.setattr("sciduck_nb.storage.stores.gcs.METADATA_SECONDS", 100)
    monkeypatch.setenv("AWS_METADATA_SERVICE_TIMEOUT", "100")
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", bucket.url)
    monkeypatch.setenv("GCE_METADATA_HOST", bucket.url.removeprefix("http://"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    monkeypatch.setenv("NO_GCE_CHECK", "false")
    bucket.allows = lambda request: request.path != "/b/x" or "MACHINE" in request.headers.get("Authorization", "")
    assert Access().locate("s3://b/x").read() == Access().locate("gs://b/x").read() == DATA


def test_a_google_service_account(bucket, tmp_path, monkeypatch):
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import rsa

    pem = rsa.generate_private_key(65537, 2048).private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
    account = {"type": "service_account", "private_key": pem.decode(), "private_key_id": "1", "client_email": "a@b"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    bucket.allows = lambda request: request.headers.get("Authorization", "").startswith("Bearer ey")
    assert Access(storage_options={"token": account}).locate("gs://b/x").read() == DATA
    with pytest.raises(OSError, match="malformed") as caught:
        Access(storage_options={"token": {**account, "private_key": 31337}}).locate("gs://b/x").read()
    assert "31337" not in str(caught.value)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    assert Access().locate("gs://b/x").read() == DATA


def test_a_bucket_in_another_region_is_found(bucket):
    bucket.fault_headers = {"x-amz-bucket-region": "eu-north-1"}
    bucket.fail("/b", 301, times=2)
    assert Access(storage_options={"key": "k", "secret": "s"}).locate("s3://b/x").read() == DATA
    assert "/eu-north-1/s3/" in bucket.requests[-1].headers["Authorization"]


def test_a_url_cannot_send_a_secret_to_another_endpoint(con, access, s3, bucket):
    con.sql(f"CREATE SECRET ({s3.secret})")
    assert access.locate(f"s3://b/x?s3_endpoint={bucket.url}").read() == DATA
    assert "Authorization" not in bucket.requests[0].headers


@pytest.mark.parametrize("fault", [429, 500, 503, "reset", "short", "hang"])
def test_faults_are_retried_and_then_raise(bucket, fault):
    def file(retries):
        options = {"anon": True, "retries": retries, "timeout": 0.3 if fault == "hang" else 30}
        return Access(storage_options=options).locate("s3://b/x")

    bucket.fail("x", fault, times=1)
    assert file(100).read_range(10, 9000) == DATA[10:9000]
    bucket.fail("x", fault)
    with pytest.raises(OSError, match="s3://b/x"):
        read_all([file(2)])


@pytest.mark.parametrize("fault", ["shifted", "ignored"])
def test_a_wrong_range_raises(bucket, fault):
    bucket.ranges = fault != "ignored"
    bucket.fail("x", fault)
    with pytest.raises(OSError, match="s3://b/x"):
        Access().locate("s3://b/x").read_range(10, 9000)


def test_azure_logins_and_url_forms(con, access, az, monkeypatch):
    details = az.details
    place = {"account_name": "lab", "endpoint": details["endpoint"]}
    with pytest.raises(PermissionError, match="names no storage account"):
        read(az.url)
    with pytest.raises(PermissionError, match="HTTP 403"):
        read(az.url, **place)
    assert read(az.url, **place, sas_token=details["sas_token"]) == b"a/1.h5"
    assert read(f"{az.url}?{details['sas_token']}", **place) == b"a/1.h5"
    assert read(f"{details['endpoint']}/box/data?{details['sas_token']}") == b"a/1.h5"
    with pytest.raises(PermissionError) as caught:
        read(az.url, **place, sas_token=re.sub("sig=.{4}", "sig=LEAK", details["sas_token"]))
    assert "LEAK" not in str(caught.value)
    con.sql(f"CREATE SECRET ({az.secret})")
    for url in ("azure://lab.blob.core.windows.net/box/data", "abfss://box@lab.dfs.core.windows.net/data"):
        assert read(url, access) == b"a/1.h5"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", details["connection_string"])
    assert read(az.url) == b"a/1.h5"


def test_a_hub_token_comes_from_the_environment_and_stays_with_the_hub(hf, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ENDPOINT", hf.details["api"].url)
    with pytest.raises(PermissionError, match="TYPE huggingface"):
        read(hf.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    (tmp_path / "token").write_text("hf_token\n")
    assert read(f"{hf.url}@main") == b"a/1.h5"
    (tmp_path / "token").unlink()
    monkeypatch.setenv("HF_TOKEN", "hf_token")
    assert read(hf.url) == b"a/1.h5"
    assert not any("Authorization" in request.headers for request in hf.details["content"].requests)
