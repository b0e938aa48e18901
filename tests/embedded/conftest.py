import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from embedded import tiny
from embedded.hub import WEIGHTS, Hub
from embedded.processes import servers_of, wait_for_exit

PRELUDE = """
import asyncio, os, sys, threading
from embedded.processes import speaker
from retinue import RetinueError
from retinue.models import Local
agent = speaker(Local(max_tokens=4, context=512, threads=1))
"""
ASK_ONCE = """
try:
    print(agent.run("hello").output)
except RetinueError as error:
    sys.exit(str(error))
"""


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    from retinue.models.local.convert import convert

    folder = tmp_path_factory.mktemp("tiny")
    for name, body in tiny.published_files().items():
        (folder / name).write_bytes(body)
    convert(folder, folder / "tiny.gguf", lambda done, total: None)
    return folder / "tiny.gguf"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder that the default model goes in."""
    monkeypatch.setenv("RETINUE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


@pytest.fixture
def hub(cache, tmp_path, monkeypatch):
    """Offers the publisher's weights, and no ready file."""
    for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Hub() as server:
        server.files = {WEIGHTS + name: body for name, body in tiny.published_files().items()}
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.release.set()
        server.shutdown()


@pytest.fixture
def start(hub):
    """Starts a program that has `agent`, on the default model."""
    started = []

    def start(code=ASK_ONCE):
        command = [sys.executable, "-W", "error", "-c", PRELUDE + code]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, cwd=Path(__file__).parent.parent, text=True, **pipes))
        return started[-1]

    yield start
    for program in started:
        with program:
            program.kill()


@pytest.fixture
def new_servers():
    """Lists the servers that this test has started in this process, and stops them after it."""
    earlier = set(servers_of(os.getpid()))

    def listed():
        return sorted(set(servers_of(os.getpid())) - earlier)

    yield listed
    for pid in listed():
        os.kill(pid, signal.SIGKILL)
        wait_for_exit(pid)
