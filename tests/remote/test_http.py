"""Locations over HTTP give a file's exact bytes, or raise."""

import gzip
import os
import pickle
import ssl
import subprocess
import threading
import time
from types import SimpleNamespace

import pytest

from sciduck_nb.errors import SourceError
from sciduck_nb.storage import Access, NotListable, gather, read_all
from sciduck_nb.storage.stores import http
from tests.remote.conftest import DATA
from tests.remote.servers import program
from tests.remote.web import WebServer


@pytest.fixture
def file(server):
    return Access().locate(f"{server.url}/data.bin")


def test_near_ranges_share_a_request_and_far_ones_overlap(server, file):
    server.expect_together("data", 3)
    ranges = [(900_000, 900_010), (0, 10), (500, 600), (400_000, 400_001), (5, 20)]
    assert file.read_ranges(ranges) == [DATA[start:stop] for start, stop in ranges]
    assert len(server.requests) == 3
    assert file.size() == len(DATA) and len(server.requests) == 3


def test_readers_of_one_file_share_requests(server, file, monkeypatch):
    def linger(seconds):
        while file._seen.merger._readers < len(starts):
            time.sleep(0.01)
        all_came.set()

    starts, all_came = range(0, len(DATA), 1 << 14), threading.Event()
    file.read_range(0, 1)
    server.allows = lambda request: all_came.wait()
    monkeypatch.setattr("sciduck_nb.storage.ranges.time", SimpleNamespace(monotonic=time.monotonic, sleep=linger))
    assert b"".join(gather(lambda start: file.read_range(start, start + (1 << 14)), starts)) == DATA
    assert len(server.requests) == 3  # The first, a lone reader's, and that of all the rest.


@pytest.mark.parametrize("fault", [408, 429, 500, 503, "reset", "short"])
def test_passing_faults_are_retried_and_lasting_ones_raise(server, file, fault):
    server.fail("data", fault, times=2)
    assert file.read() == DATA
    server.fail("data", fault, times=2)
    assert file.read_range(10, 5000) == DATA[10:5000]
    server.fail("data", fault)
    with pytest.raises(OSError, match="data.bin failed 6 times") as caught:
        read_all([file])
    assert not isinstance(caught.value, FileNotFoundError)


def test_a_timeout_is_retried(server):
    server.fail("data", "hang", times=1)
    assert Access(storage_options={"timeout": 0.3, "retries": 100}).locate(f"{server.url}/data.bin").read() == DATA


@pytest.mark.parametrize(("code", "error"), [(401, PermissionError), (403, PermissionError), (410, OSError)])
def test_refusals_raise_at_once(server, file, code, error):
    server.fail("data", code)
    with pytest.raises(error, match=f"HTTP {code}"):
        read_all([file])
    assert len(server.requests) == 1


def test_a_server_that_ignores_ranges_is_read_once_or_refused(server, file, monkeypatch):
    server.ranges = False
    assert [file.read_range(7, 99), file.read_tail(5), file.read_range(1000, 1001)] == [
        DATA[7:99],
        DATA[-5:],
        DATA[1000:1001],
    ]
    assert len(server.requests) == 1
    server.fail("data", "short")
    with pytest.raises(OSError, match="failed 6 times"):
        pickle.loads(pickle.dumps(file)).read_range(900_000, 900_010)
    monkeypatch.setattr(http, "LARGEST_UNRANGED", 1000)
    with pytest.raises(OSError, match="ignores byte ranges"):
        pickle.loads(pickle.dumps(file)).read_range(7, 99)


def test_a_capped_range_is_completed_and_a_wrong_one_raises(server, file):
    server.fail("data", "capped", times=3)
    assert file.read_range(100, 9000) == DATA[100:9000]
    server.fail("data", "shifted")
    with pytest.raises(OSError, match="another range"):
        file.read_range(100, 9000)


def test_two_versions_of_a_file_are_never_mixed(server, file):
    file.read_range(0, 10)
    before = file.stamp()
    file.read_range(30, 40)
    assert file.stamp() == before and len(server.requests) == 2
    (server.root / "data.bin").write_bytes(DATA[::-1])
    os.utime(server.root / "data.bin", (1, 1))
    with pytest.raises(OSError, match="changed while it was read"):
        file.read_range(10, 20)
    assert file.stamp() != before


def test_small_reads_of_an_open_file_are_cached(server, file):
    with file.open() as opened:
        for start in (40_000, 8, 20_000, 700_000, 100, 700_900):
            opened.seek(start)
            assert opened.read(600) == DATA[start : start + 600]
    assert len(server.requests) == 2


def test_a_server_without_an_index_cannot_glob(server):
    with pytest.raises(NotListable):
        Access().locate(server.url).children()
    with pytest.raises(SourceError, match="Name the files in a list"):
        Access().expand(f"{server.url}/*.bin")


def test_redirects_are_followed_but_not_for_ever(server):
    server.redirects = {"/moved": "/data.bin", "/loop": "/loop"}
    assert Access().locate(f"{server.url}/moved").read_range(3, 9) == DATA[3:9]
    with pytest.raises(OSError, match="redirects more than"):
        Access().locate(f"{server.url}/loop").read()


def test_a_body_that_the_server_compresses_is_decoded_within_a_limit(server, monkeypatch):
    server.file_headers = {"Content-Encoding": "gzip"}
    for name in ("chunk", "metadata.json.gz"):
        (server.root / name).write_bytes(packed := gzip.compress(bytes(5000), mtime=0))
    root = Access().locate(server.url)
    assert (root.child("chunk").read(), root.child("metadata.json.gz").read()) == (bytes(5000), packed)
    with pytest.raises(OSError, match="cannot be read by byte ranges"):
        root.child("chunk").read_range(0, 10)
    monkeypatch.setattr(http, "LARGEST_DECODED", 4000)
    with pytest.raises(OSError, match="expands past"):
        root.child("chunk").read()


def test_certificates_are_verified(server, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl", "OpenSSL"), *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context, secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), WebServer(server.root)
    context.load_cert_chain(certificate, key)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    with secure:
        url = f"{secure.url.replace('http', 'https')}/data.bin"
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            Access().locate(url).read()
        assert Access(storage_options={"ca_cert_file": certificate}).locate(url).read() == DATA


def test_a_proxy_is_used_with_its_own_login(server):
    with WebServer(server.root) as proxy:
        options = {"http_proxy": proxy.url, "http_proxy_username": "u", "http_proxy_password": "p"}
        assert not Access(storage_options=options).locate(f"{server.url}/data.bin").exists()
    assert (proxy.requests[0].path, server.requests) == (f"{server.url}/data.bin", [])
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic dTpw"


def test_a_glob_does_not_skip_a_folder_that_is_refused(folder):
    with WebServer(folder, listing=True) as server:
        server.fail("/b/", 403)
        with pytest.raises(SourceError, match="HTTP 403"):
            Access().expand(f"{server.url}/*/1*.h5")


@pytest.mark.parametrize("pattern", ["*/raw/*.h5", "**/*.h5"])
def test_a_glob_skips_absent_and_empty_folders_but_not_one_with_no_index(server, pattern):
    for name in ("a/raw", "b/raw", "empty/raw", "without"):
        (server.root / name).mkdir(parents=True)
    for name in ("a/raw/1.h5", "b/raw/2.h5", "welcome"):
        (server.root / name).write_text('<title>Welcome</title><a href="../">Home</a>')
    server.listing, server.file_headers, url = True, {"Content-Type": "text/html"}, f"{server.url}/{pattern}"
    assert [location.name for _, location in Access().expand(url)] == ["1.h5", "2.h5"]
    for page in ("/absent", "/welcome"):
        server.redirects = {"/b/raw/": page}
        with pytest.raises(SourceError, match="b/raw/ cannot be listed"):
            Access().expand(url)


def test_a_home_page_does_not_prove_a_named_folder_absent(server):
    (server.root / "home").write_text('<a href="about.html">About</a>')
    server.redirects, server.file_headers = {"/": "/home"}, {"Content-Type": "text/html"}
    with pytest.raises(SourceError, match="runs/ cannot be listed"):
        Access().expand(f"{server.url}/runs/*.h5")


def test_an_index_page_that_is_cut_short_is_not_believed(server):
    (server.root / "index").write_text("".join(f"<a href={number}.h5>file</a>" for number in range(10)))
    server.redirects, server.file_headers = {"/": "/index"}, {"Content-Type": "text/html"}
    server.fail("index", "short", times=1)
    assert len(Access().locate(server.url).children()) == 10


def test_only_links_into_a_folder_are_its_files(server):
    (server.root / "index").write_text('<a href="a.h5">a</a> <a href="mailto:webmaster">mail</a>')
    server.redirects, server.file_headers = {"/": "/index"}, {"Content-Type": "text/html"}
    assert Access().locate(server.url).children() == ["a.h5"]


def test_a_range_refused_inside_the_file_is_not_its_end(server, file):
    file.size()
    server.fail("data", 416)
    with pytest.raises(OSError, match="lies inside it"):
        file.read_range(10, 20)
