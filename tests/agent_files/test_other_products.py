"""Claude Code's agent files and OpenHands' micro-agents, as they are."""

import json
import sys
import tarfile
from pathlib import Path

import pytest
from agent_files.support import loaded
from mcp_tools.support import HERE

from retinue import Limits, load
from retinue.testing import ScriptedModel

PUBLIC = Path(__file__).parents[3] / "shared/data/agents.tar.gz"
SERVER = {"command": sys.executable, "args": ["-S", str(HERE / "fake_server.py")]}
GUARD = "hooks:\n  PreToolUse:\n    - matcher: {}\n      hooks:\n        - type: command\n          command: ./check.sh"


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)


def offered(agent):
    model = ScriptedModel("done")
    agent.run("go", model=model)
    return [tool.name for tool in model.requests[0].tools]


@pytest.mark.parametrize(
    ("front", "tools", "warning"),
    [
        ("color: green", [], ""),
        ("tools: []", [], ""),
        ("tools: Read, Edit, MultiEdit, Grep, Glob, LS", ["read_file", "edit_file", "search", "list_files"], ""),
        ("allowed-tools: Read", ["read_file"], ""),
        (
            "tools: Read, WebFetch, Agent(Write, Bash), Newcomer",
            ["read_file"],
            "WebFetch, Agent(Write, Bash), Newcomer",
        ),
        ("tools: Bash(git diff:*), Read", ["read_file"], "Bash(git diff:*)"),
        ("tools: Read, Write, Bash\ndisallowedTools: Write, Bash(rm:*)", ["read_file"], "all of Bash"),
        ("disallowedTools: Write", [], ""),
        ("tools: Read, mcp__nowhere__find", ["read_file"], "nowhere is left out"),
        (f"tools: Read, Bash, Edit\n{GUARD.format('Bash|Edit')}", ["read_file"], "hooks has no effect"),
        (f"tools: Read, Bash\n{GUARD.format(chr(34) + '*' + chr(34))}", [], "hooks has no effect"),
    ],
)
def test_an_agent_gets_no_tool_that_its_file_does_not_allow(tmp_path, caplog, front, tools, warning):
    assert [tool.name for tool in loaded(tmp_path, a=front).tools] == tools
    assert warning in caplog.text if warning else not caplog.text


def test_turns_and_the_plan_mode_bind_the_agent(tmp_path):
    agent = loaded(tmp_path, a="maxTurns: 7\npermissionMode: plan\nlimits: {cost: 2}")
    assert (agent.read_only, agent.limits) == (True, Limits(model_calls=7, cost=2))


def test_a_short_model_name_is_anthropics_only_where_that_can_work(tmp_path, monkeypatch, caplog):
    assert loaded(tmp_path, a="model: haiku").model is None and "ANTHROPIC_API_KEY" in caplog.text
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    assert loaded(tmp_path, a="model: haiku").model.startswith("anthropic:claude-haiku-")
    assert loaded(tmp_path, a="model: claude-opus-4-5").model == "anthropic:claude-opus-4-5"
    monkeypatch.setenv("RETINUE_MODEL_HAIKU", "ollama:small")
    assert loaded(tmp_path, a="model: haiku").model == "ollama:small"


def test_only_the_listed_tools_of_the_projects_mcp_server_are_offered(tmp_path):
    (agents := tmp_path / ".claude/agents").mkdir(parents=True)
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"shop": SERVER, "other": SERVER}}))
    front = "tools: mcp__shop__echo, mcp__shop__pid\ndisallowedTools: mcp__shop__pid\nmcpServers: other"
    assert offered(loaded(agents, a=front)) == ["mcp__shop__echo"]


def test_a_server_in_the_file_is_offered_less_what_is_denied(tmp_path):
    front = f"mcpServers:\n  - shop: {json.dumps(SERVER)}\ndisallowedTools: mcp__shop__pid"
    names = offered(loaded(tmp_path, a=front))
    assert "mcp__shop__echo" in names and "mcp__shop__pid" not in names


def test_a_micro_agent_loads_with_its_servers(tmp_path):
    front = f"""
        name: fetcher
        type: task
        version: 1.0.0
        agent: CodeActAgent
        triggers:
        - /fetch
        inputs:
          - name: URL
            description: "What to get"
        mcp_tools:
          stdio_servers:
            - name: "shop"
              command: {SERVER["command"]}
              args: {json.dumps(SERVER["args"])}
    """
    assert "echo" in offered(loaded(tmp_path, a=front))


def test_skills_are_named_by_folder_or_as_in_the_project(tmp_path, caplog):
    (agents := tmp_path / ".claude/agents").mkdir(parents=True)
    for folder in (tmp_path / ".claude/skills/named", tmp_path / ".claude/skills/unnamed", agents / "more/placed"):
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text("---\ndescription: Helps.\n---\nHelp.")
    agent = loaded(agents, a="skills: named, more, absent")
    assert repr(agent.tools) == "(<Skills: named, placed>,)" and "absent is left out" in caplog.text
    assert offered(agent) == ["read_skill"]


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the public agent files")
def test_every_public_agent_file_loads(tmp_path):
    with tarfile.open(PUBLIC) as archive:
        texts = [archive.extractfile(file).read() for file in archive if file.name.endswith(".md")]
    for text in texts:
        (tmp_path / "a.md").write_bytes(text)
        agent = load(tmp_path / "a.md")
        assert agent.instructions and agent.description and (b"\ntools:" in text or not agent.tools)
    assert texts
