import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from retinue import Agent
from retinue.testing import ScriptedModel
from retinue.tools.mcp import MCPServer

HERE = Path(__file__).parent


class Fake:
    """`fake_server.py`, and what it has logged."""

    def __init__(self, folder):
        self.log = folder / "calls.log"
        self.log.touch()

    def server(self, *faults, env=None, **options):
        env = {"CALL_LOG": str(self.log), **(env or {})}
        return MCPServer(command=sys.executable, args=["-S", HERE / "fake_server.py", *faults], env=env, **options)

    @property
    def pids(self):
        return [int(line.split()[1]) for line in self.log.read_text().splitlines() if line.startswith("started")]

    @property
    def calls(self):
        return [line for line in self.log.read_text().splitlines() if not line.startswith("started")]


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def until(condition):
    """Wait for something that another process does."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


async def until_async(condition):
    await asyncio.to_thread(until, condition)


def agent_with(server, *replies, **options):
    return Agent(name="clerk", model=ScriptedModel(*replies), tools=[server], **options)


def results(agent):
    """The tool results that the agent's model last saw."""
    return [message for message in agent.model.requests[-1].messages if message.role == "tool"]


def offered(server, **options):
    agent = agent_with(server, "done", **options)
    agent.run("go")
    return {tool.name: tool for tool in agent.model.requests[0].tools}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, port, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            until(lambda: process.poll() is not None or listening(port))
            assert process.poll() is None
            yield process
        finally:
            process.kill()
