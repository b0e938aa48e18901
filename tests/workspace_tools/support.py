"""Has a scripted agent use the workspace tools."""

import textwrap

import pytest

from retinue import Agent
from retinue.testing import ScriptedModel
from retinue.tools import workspace as tools

TOOLS = [getattr(tools, name) for name in tools.__all__ if name != "Workspace"]


def agent(*replies, **options):
    return Agent(name="hand", tools=TOOLS, model=ScriptedModel(*replies, "done"), corrections=50, **options)


def results(member):
    return [message.text for message in member.model.requests[-1].messages if message.role == "tool"]


def use(workspace, *replies, **options):
    """The text of each call's result. A reply is a call, or a list of calls."""
    member = agent(*replies, **options)
    assert member.run("go", dependencies={"workspace": workspace}).output == "done"
    return results(member)


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())


def snapshot(root):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty workspace, with the baselines kept beside it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "project").mkdir()
    return tmp_path / "project"
