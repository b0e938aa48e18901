"""A loopback server between each framework and the model, so that all get the same settings and are counted alike."""

import json
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MOST_CALLS = 8  # for a task; the longest solution takes five
SETTINGS = {"temperature": 0, "seed": 1, "max_tokens": 200}


class Refused(Exception):
    """The model's server answered with an error."""


def chat_completions(url, key, model):
    """A function from a request's body to its reply's."""

    proxies = urllib.request.ProxyHandler({} if url.startswith("http://127.0.0.1:") else None)

    def complete(body):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
        request = urllib.request.Request(
            f"{url}/chat/completions", json.dumps({**body, "model": model}).encode(), headers
        )
        try:
            with urllib.request.build_opener(proxies).open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if error.code in (400, 422, 500):  # llama.cpp answers 500 to a history with a broken call in it
                raise Refused(error.read().decode(errors="replace")) from None
            raise

    return complete


class Meter(ThreadingHTTPServer):
    """`exchanges` has this task's requests and replies. `fault` is set if the model could not be reached."""

    def __init__(self, complete):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.complete, self.exchanges, self.fault = complete, [], None
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, body):
        if len(self.exchanges) >= MOST_CALLS:
            raise Refused(f"The task has had its {MOST_CALLS} model calls.")
        body.pop("max_completion_tokens", None)
        self.exchanges.append((body, reply := self.complete(body | SETTINGS)))
        return reply


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            status, reply = 200, self.server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        except Exception as error:
            if not isinstance(error, Refused):
                self.server.fault = error
            status, reply = 400, {"error": {"message": str(error)}}  # which no framework retries
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
