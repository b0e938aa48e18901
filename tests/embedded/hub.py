"""A model hub on loopback."""

import hashlib
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

READY = "/ggml-org/SmolLM3-3B-GGUF/resolve/main/SmolLM3-Q4_K_M.gguf"
WEIGHTS = "/HuggingFaceTB/SmolLM3-3B/resolve/main/"


class Hub(ThreadingHTTPServer):
    """Serves `files`, and 403 for the rest. The download of `stall` stops halfway until `release` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {}
        self.downloads = []
        self.damaged = self.stall = None
        self.stalled, self.release = threading.Event(), threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path)
        self.send_response(403 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        if body is not None:
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()

    def do_GET(self):
        hub = self.server
        self.do_HEAD()
        hub.downloads.append(self.path)
        body = hub.files.get(self.path, b"")
        body = body[::-1] if self.path == hub.damaged else body
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2])
            if self.path == hub.stall:
                hub.stalled.set()
                hub.release.wait()
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *args):
        pass
