"""An HTTP server that misbehaves."""

import json
import logging
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp_tools.support import agent_with, free_port, offered, results

from retinue import RetinueError
from retinue.testing import call
from retinue.tools.mcp import MCPServer

SECRET = "very-secret-value"
HEADERS = {"Authorization": f"Bearer {SECRET}"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, state = message["method"], self.server
        if not self.path.startswith("/mcp"):
            return self.reply(404)
        if self.headers["Authorization"] != HEADERS["Authorization"]:
            return self.reply(401)
        if method == "initialize":
            info = {"serverInfo": {"name": "web", "version": "1"}, "capabilities": {"tools": {}}}
            return self.result(message, protocolVersion="2025-06-18", **info)
        if self.headers["Mcp-Session-Id"] != state.session:
            return self.reply(404)
        if "id" not in message:
            return self.reply(202)
        if method == "tools/list":
            return self.result(message, tools=[{"name": "do", "inputSchema": {"type": "object"}}])
        if method != "tools/call":
            return self.result(message)
        state.calls.append(how := message["params"]["arguments"]["how"])
        if how == "quote":
            return self.reply(200, id=message["id"], error={"code": -32603, "message": f"{SECRET} has expired"})
        if how.isdigit():
            return self.reply(int(how))
        if how != "drop":
            self.result(message, content=[{"type": "text", "text": "x" * 3_000_000 if how == "big" else state.session}])

    def do_GET(self):
        self.reply(405)

    do_DELETE = do_GET

    def result(self, message, **result):
        self.reply(200, id=message["id"], result=result)

    def reply(self, status, **body):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Mcp-Session-Id", self.server.session)
        self.end_headers()
        if body:
            self.wfile.write(f"data: {json.dumps({'jsonrpc': '2.0', **body})}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.session, server.calls, server.url = "first", [], f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_an_expired_session_is_replaced_before_the_next_call(web):
    def expire_and_call(request):
        web.session = "second"
        return call("do", how="b")

    agent = agent_with(MCPServer(url=web.url, headers=HEADERS), call("do", how="a"), expire_and_call, "done")
    agent.run("go")
    assert ([message.text for message in results(agent)], web.calls) == (["first", "second"], ["a", "b"])


def test_a_result_of_megabytes_arrives(web):
    agent = agent_with(MCPServer(url=web.url, headers=HEADERS), call("do", how="big"), "done")
    agent.run("go")
    assert results(agent)[0].text.startswith("xxx")


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("drop", "lost during 'do'. The call may have run"),
        ("502", "HTTP 502.*The call may have run"),
        ("401", "did not run 'do': it answered HTTP 401. Check the credentials"),
        ("quote", "> has expired"),
    ],
)
def test_a_failed_call_is_sent_once_and_explained_without_secrets(web, caplog, how, words):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(RetinueError, match=words) as caught:
        agent_with(MCPServer(url=f"{web.url}?key={SECRET}", headers=HEADERS), call("do", how=how)).run("go")
    assert web.calls == [how]
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_server_that_cannot_be_joined_says_what_to_check(web):
    with pytest.raises(RetinueError, match=r"HTTP 401\. Check the credentials"):
        offered(MCPServer(url=web.url))
    with pytest.raises(RetinueError, match="Check the url's path"):
        offered(MCPServer(url=web.url.replace("/mcp", "/wrong"), headers=HEADERS))
    with pytest.raises(RetinueError, match="Check that it is running"):
        offered(MCPServer(url=f"http://127.0.0.1:{free_port()}/mcp"))


def test_a_server_on_loopback_is_not_reached_through_the_environments_proxy(web, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    assert list(offered(MCPServer(url=web.url, headers=HEADERS))) == ["do"]
