"""A provider on loopback that gives scripted replies and keeps what it was sent."""

import asyncio
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl

from retinue import Message, ModelRequest
from retinue.models import Anthropic, Gemini, OpenAIChat, OpenAIResponses, get_reply

CLASSES = {"openai-chat": OpenAIChat, "openai-responses": OpenAIResponses, "anthropic": Anthropic, "gemini": Gemini}
HANG_UP = object()


@dataclass
class Reply:
    """`body` is text, JSON, HANG_UP, or a tuple of steps: text or bytes to send, a function to call, or HANG_UP."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def sse(*events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.replies, self.requests = [], []
        self.over = threading.Event()
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *args):
        self.over.set()
        self.shutdown()
        self.server_close()

    def model(self, api, *replies, name="m", **options):
        """Replies are given in order, and the last again and again. One may be a function of the request."""
        self.replies += replies
        return CLASSES[api](name, **{"base_url": self.url, "api_key": "dummy", "retries": 0, **options})

    def answer(self, request):
        with self._lock:
            reply = self.replies[min(len(self.requests), len(self.replies) - 1)]
            self.requests.append(request)
        reply = reply(request) if callable(reply) else reply
        return reply if isinstance(reply, Reply) else Reply(reply)

    @property
    def body(self):
        return self.requests[-1].body

    def handle_error(self, request, client_address):
        pass  # a client that gives up hangs up


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        body = dict(parse_qsl(raw.decode())) if "urlencoded" in self.headers["Content-Type"] else json.loads(raw)
        streams = bool(body.get("stream")) or "alt=sse" in self.path or self.path.endswith("-stream")
        facts = {"path": self.path, "headers": self.headers, "peer": self.client_address}
        reply = self.server.answer(SimpleNamespace(raw=raw, body=body, streams=streams, **facts))
        if reply.body is HANG_UP:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in {"Transfer-Encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for step in reply.body if isinstance(reply.body, tuple) else [reply.body]:
            if step is HANG_UP:
                self.close_connection = True
                return
            if callable(step):
                step()
            elif (
                data := step
                if isinstance(step, bytes)
                else (step if isinstance(step, str) else json.dumps(step)).encode()
            ):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass


class Recorder:
    """Takes deltas, and shows what a reader of the stream would have on screen."""

    def __init__(self):
        self.said, self.thought = "", ""

    def text(self, text):
        self.said += text

    def reasoning(self, text):
        self.thought += text

    def reset(self):
        self.said, self.thought = "", ""

    async def drain(self):
        pass


def request(messages=None, **fields):
    return ModelRequest(messages=[Message("user", "go")] if messages is None else messages, **fields)


def complete(model, messages=None, *, deltas=None, **fields):
    """One call, as the engine makes it."""
    return asyncio.run(get_reply(model, request(messages, **fields), deltas))
