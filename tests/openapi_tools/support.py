import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from runtime.support import calling

from retinue import Agent
from retinue.testing import call

HANG_UP, STALL = object(), object()
TEXT = {"type": "string"}


class API(ThreadingHTTPServer):
    """Keeps each request, and answers with `status`, `headers` and `body`."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.over = [], threading.Event()
        self.status, self.headers, self.body = 200, {"Content-Type": "application/json"}, {"ok": True}
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *args):
        self.over.set()
        self.shutdown()
        self.server_close()

    @property
    def last(self):
        return self.requests[-1]

    def handle_error(self, request, client_address):
        pass  # a client that gives up hangs up


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        api, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        target = self.requestline.split()[1]
        api.requests.append(SimpleNamespace(method=self.command, target=target, headers=self.headers, body=body))
        if api.body is STALL:
            api.over.wait()
        if api.body in (HANG_UP, STALL):
            return
        self.send_response(api.status)
        for name, value in api.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(api.body if isinstance(api.body, bytes) else json.dumps(api.body).encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *args):
        pass


def document(path="/things", method="get", schemas=None, **operation):
    paths = {path: {method: {"operationId": "go", **operation}}}
    return {"openapi": "3.0.3", "info": {"title": "Shop"}, "paths": paths, "components": {"schemas": schemas or {}}}


def parameter(name, place, schema=None, **more):
    return {"name": name, "in": place, "schema": schema or {}, **more}


def body(schema, media_type="application/json", **more):
    return {"required": True, "content": {media_type: {"schema": schema, **more}}}


def caller(toolset, tool="go", /, **arguments):
    """An agent that makes one call, and answers with what it was told."""
    return Agent(name="clerk", tools=[toolset], model=calling(call(tool, **arguments)))


def said(toolset, tool="go", /, **arguments):
    return caller(toolset, tool, **arguments).run("go").output


def tools_of(toolset):
    return {tool.name: tool for tool in asyncio.run(toolset.tools(None))}
