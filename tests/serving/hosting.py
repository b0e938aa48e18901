"""Real servers on loopback, and a small client for them."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import quote

import httpx2
import uvicorn

from retinue import Runner
from retinue.server import create_app

TOKENS = {"token-of-ada": "ada", "token-of-bob": "bob"}
DESK = f"{Path(__file__).parent / 'desk.py'}:desk"


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


@contextlib.contextmanager
def hosted(app):
    """Serves an ASGI app in a thread, and gives its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def served(member, db=None, **options):
    with (
        Runner(member, db=db) as runner,
        hosted(create_app(runner, drain_seconds=0, **options)) as url,
        Api(url) as api,
    ):
        yield api


def command(*arguments):
    return [sys.executable, "-m", "retinue", *map(str, arguments)]


@contextlib.contextmanager
def process(*arguments, **variables):
    """Runs a `retinue` command that serves, and gives the process and a client."""
    environment = {**os.environ, **variables}
    with subprocess.Popen(
        command(*arguments, "--port", 0), stderr=subprocess.PIPE, text=True, env=environment
    ) as child:
        try:
            line = child.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert url, line + child.stderr.read()
            with Api(url[0]) as api:
                yield child, api
        finally:
            child.kill()


def frames(response):
    """Server-sent events, each a dict of its fields."""
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if name:
            fields[name] = json.loads(value) if name == "data" and value != "[DONE]" else value
        elif fields:
            yield fields
            fields = {}


class Api(httpx2.Client):
    def __init__(self, url, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, timeout=60, trust_env=False)
        self.url = url

    def start(self, input, **fields):
        response = self.post("/v1/runs", json={"input": input, **fields})
        assert response.status_code == 202, response.text
        return response.json()["run_id"]

    def settled(self, run_id):
        return self.get(f"/v1/runs/{quote(run_id, safe='')}", params={"wait": 50}).raise_for_status().json()

    def run(self, input, **fields):
        return self.settled(self.start(input, **fields))

    def answer(self, run, answer):
        answers = {request["id"]: answer for request in run["pending"]}
        response = self.post(f"/v1/runs/{run['run_id']}/resume", json={"answers": answers})
        assert response.status_code == 202, response.text
        return self.settled(run["run_id"])

    def events(self, run_id, **options):
        with self.stream("GET", f"/v1/runs/{run_id}/events", **options) as response:
            return list(frames(response.raise_for_status()))

    def ids(self, **filters):
        return [run["run_id"] for run in self.get("/v1/runs", params=filters).raise_for_status().json()["runs"]]


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


class Latch:
    """Keeps a run of the desk in its `hold` tool."""

    def __init__(self, folder):
        self._path = folder / "latch"
        self.task = f"hold {self._path}"

    def reached(self):
        until(Path(f"{self._path}.held").exists)

    def release(self):
        self._path.touch()
