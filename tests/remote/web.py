"""A web server on loopback with byte ranges, a delay, injected faults and a log of requests.

with WebServer(folder, delay=0.05) as server:
    con.sql(f"FROM '{server.url}/store.zarr'").fetchall()
    assert len(server.requests) <= 10
"""

import html
import os
import re
import socket
import struct
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote


@dataclass
class Request:
    path: str
    query: str
    range: str | None
    headers: object
    status: int = 0
    sent: int = 0


class WebServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, root, delay=0.0, listing=False, ranges=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.delay, self.listing, self.ranges = Path(root), delay, listing, ranges
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        #: A function of a Request. A false answer is HTTP 401.
        self.allows = lambda request: True
        #: Paths that redirect, with their targets.
        self.redirects = {}
        #: Sent with each injected status code, and with each file.
        self.fault_headers, self.file_headers = {}, {}
        self.closing = threading.Event()
        self._faults, self._lock = [], threading.Lock()

    def fail(self, part, fault, times=10**9):
        """Spoil requests whose path contains `part`.

        A fault is a status code, 'reset', 'hang', 'short' (half the promised body), 'shifted' (another range) or
        'capped' (an honest half of the range).
        """
        self._faults.append([part, fault, times])

    def expect_together(self, part, count):
        """Answer no request whose path contains `part` until `count` have come. A serial client waits for ever."""

        def allows(request):
            while sum(part in other.path for other in self.requests) < count and part in request.path:
                if self.closing.wait(0.01):
                    return False
            return True

        self.allows = allows

    def heal(self):
        self._faults.clear()

    @property
    def bytes_sent(self):
        return sum(request.sent for request in self.requests)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def admit(self, request):
        """Logs and delays a request, and returns its fault."""
        with self._lock:
            self.requests.append(request)
            entry = next((entry for entry in self._faults if entry[0] in request.path and entry[2]), [0, None, 0])
            entry[2] -= 1
        time.sleep(self.delay)
        return entry[1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        self.entry = Request(unquote(path), query, self.headers.get("Range"), self.headers)
        fault = server.admit(self.entry)
        target = server.root / self.entry.path.lstrip("/")
        if fault == "hang":
            server.closing.wait()
        if fault in ("hang", "reset") or server.closing.is_set():
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        elif isinstance(fault, int):
            self.answer(fault, server.fault_headers)
        elif not server.allows(self.entry):
            self.answer(401)
        elif self.entry.path in server.redirects:
            self.answer(302, {"Location": server.redirects[self.entry.path]})
        elif ".." in target.parts:
            self.answer(400)
        elif target.is_file():
            self.send_file(target, fault)
        elif target.is_dir() and server.listing:
            names = ["../", *(child.name + "/" * child.is_dir() for child in target.iterdir())]
            page = "".join(f'<a href="{quote(name)}">{html.escape(name)}</a>\n' for name in names)
            self.answer(200, {"Content-Type": "text/html"}, f"<title>Index of a folder</title>{page}".encode())
        else:
            self.answer(404)

    do_HEAD = do_GET

    def do_PUT(self):
        self.send_response(405)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def send_file(self, target, fault):
        status = target.stat()
        code, start, stop, size = 200, 0, status.st_size, status.st_size
        headers = {"ETag": f'"{status.st_mtime_ns}-{size}"', "Last-Modified": self.date_time_string(status.st_mtime)}
        headers |= self.server.file_headers
        if self.server.ranges:
            headers["Accept-Ranges"] = "bytes"
        if self.server.ranges and (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.entry.range or "")):
            first, last = wanted.groups()
            start = int(first) if first else max(size - int(last), 0)
            stop = min(int(last) + 1, size) if first and last else size
            if start >= size:
                return self.answer(416, {"Content-Range": f"bytes */{size}"})
            start += fault == "shifted"
            stop -= (stop - start) // 2 if fault == "capped" else 0
            code, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{size}"
        self.answer(code, headers, length=stop - start)
        self.close_connection |= fault == "short"
        count = 0 if self.command == "HEAD" else (stop - start) // (2 if fault == "short" else 1)
        self.entry.sent = count
        with open(target, "rb") as file, suppress(ConnectionError):
            if count:
                self.connection.sendfile(file, start, count)

    def answer(self, code, headers=None, body=b"", length=None):
        self.entry.status = code
        self.send_response(code)
        for name, value in {**(headers or {}), "Content-Length": len(body) if length is None else length}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body)


if __name__ == "__main__":
    # For benchmarks, whose server must not share the client's GIL. It ends when its input closes.
    with WebServer(sys.argv[1], float(sys.argv[2])) as running:
        print(running.url, flush=True)
        os.read(0, 1)
