"""A user's program in a process of its own, and ways to watch its server."""

import sys
import time
from pathlib import Path

import pytest

from retinue import Agent, Hooks, ModelResponse

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="watches processes through /proc")


def speaker(model, **options):
    """The tiny model never stops by itself, so take what it wrote up to the cap as its answer."""
    accept = Hooks(after_model=lambda ctx, response: ModelResponse(text=response.text, usage=response.usage))
    return Agent(name="speaker", model=model, hooks=[accept], **options)


def servers_of(parent):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            its_parent = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
            if its_parent == parent and b"retinue.models.local" in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
        except OSError:
            continue
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for_exit(pid):
    deadline = time.monotonic() + 60
    while is_running(pid):
        assert time.monotonic() < deadline, f"process {pid} is still running"
        time.sleep(0.02)
