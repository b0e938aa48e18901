"""A user's program in a process of its own, and ways to watch its server."""

import os
import select
from pathlib import Path

import pytest

from retinue import Agent, Hooks, ModelResponse

needs_linux = pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="watches processes through /proc")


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


def wait_for_exit(pid):
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return
    try:
        assert select.select([handle], [], [], 60)[0], f"process {pid} is still running"
    finally:
        os.close(handle)
