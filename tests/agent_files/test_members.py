import json
import sys

import pytest
from agent_files.support import loaded, retinue, write

from retinue import ConfigError, LimitError, load
from retinue.testing import ScriptedModel, call

SERVER = """
from mcp.server import MCPServer
server = MCPServer("sums")
@server.tool()
def add(a: int, b: int) -> int:
    return a + b
server.run()
"""


def test_a_file_with_members_is_a_team_and_paths_start_from_each_file(tmp_path):
    (tmp_path / "staff").mkdir()
    code = 'from rates import RATE\ndef price(count: int) -> int:\n    """The price."""\n    return count * RATE'
    write(tmp_path / "staff", clerk="tools: shop.py:price", shop_py=code, rates_py="RATE = 7")
    team = loaded(tmp_path, boss="members: staff\\clerk\nverbatim: clerk")
    model = ScriptedModel(call("ask_clerk", task="Six?"), call("price", count=6), lambda sent: sent.messages[-1].text)
    assert team.kind == "team" and team.run("go", model=model).output == "42"


@pytest.mark.parametrize(
    ("options", "replies", "output"),
    [
        ("pattern: pipeline", ["one", "two"], "two"),
        ("pattern: Parallel", ["same", "same"], {"a": "same", "b": "same"}),
        ("pattern: group chat\nmax_turns: 3", ["one", "two", "three"], "three"),
        ("pattern: group-chat\nspeaker: round robin\nuntil: DONE", ["one", "DONE."], "DONE."),
        ("pattern: loop\nuntil: DONE\nmax_rounds: 2", ["1", "2", "3", "DONE"], "DONE"),
        ("pattern: handoff\nroutes:\n  a: b", [call("transfer_to_b"), "from b"], "from b"),
        ("pattern: handoff\non_answer:\n  A: next", ["from a", "from b"], "from b"),
        ("pattern: pipeline\non_error:\n  action: ignore\n  retries: 0", ["one", ValueError("no")], "one"),
    ],
)
def test_each_pattern_runs_with_its_options(tmp_path, options, replies, output):
    model = ScriptedModel(*replies)
    member = loaded(tmp_path, top=f"members: a.md, b.md\n{options}", a="", b="")
    assert member.run("Say DONE at the end", model=model).output == output
    model.assert_done()


def test_limits_bind_the_member(tmp_path):
    member = loaded(tmp_path, top="members: a, b\npattern: pipeline\nlimits: {model_calls: 1, cost: none}", a="", b="")
    with pytest.raises(LimitError):
        member.run("go", model=ScriptedModel("one", "two"))


def test_fields_type_the_input_and_the_output(tmp_path):
    judge = """
        input: title, body
        output:
          level: low | high
          why: str, Be brief: one line
          lines: list[int]
          schema: {type: date, optional: yes}
          owner: str?
    """
    wrong, right = ({"level": level, "why": "x", "lines": [1], "schema": "2030-01-02"} for level in ("mid", "low"))
    model = ScriptedModel(call("ask_judge", title="t", body="b"), json.dumps(wrong), json.dumps(right))
    verdict = loaded(tmp_path, top="members: judge\nverbatim: yes", judge=judge).run("go", model=model).output
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["title", "body"]
    assert model.requests[1].output_schema["properties"]["why"]["description"] == "Be brief: one line"
    assert (verdict.level, verdict.lines, verdict.schema_.year, verdict.owner) == ("low", [1], 2030, None)


@pytest.mark.parametrize("tools", ["\n  - sums:\n      command: {python}\n      args: [sums.py]", "mcp.json:sums"])
def test_an_mcp_server_is_a_tool(tmp_path, tools):
    pytest.importorskip("mcp")
    entry = {"command": sys.executable, "args": [str(tmp_path / "sums.py")]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"sums": entry}}))
    member = loaded(tmp_path, a="tools: " + tools.format(python=sys.executable), sums_py=SERVER)
    assert (
        "5" in member.run("go", model=ScriptedModel(call("add", a=2, b=3), lambda sent: sent.messages[-1].text)).output
    )


@pytest.mark.parametrize(
    ("files", "place", "message"),
    [
        ({"a": "members:\n  - b.md\n  - codr.md", "b": "", "coder": ""}, "a.md:4", "Did you mean 'coder.md'?"),
        ({"a": "members: b.md", "b": "name: b\nmembers: a.md"}, "b.md:3", "cycle: a.md > b.md > a.md"),
        ({"a": "members: b.md", "b": "modle: x"}, "b.md:2", "Did you mean 'model'?"),
        ({"a": "members: b\npattern: handoff\nroutes:\n  b: bb", "b": ""}, "a.md:5", "Did you mean 'b'?"),
        ({"a": "tools: t.py:prise", "t_py": "def price(): ..."}, "a.md:2", "Did you mean 'price'?"),
        ({"a": "tools: t.py:price", "t_py": "x = 1\n1 / 0"}, "a.md:2", "(t.py, line 2): ZeroDivisionError"),
        ({"a": "members: t.py:x", "t_py": "x = 1"}, "a.md:2", "must be an agent, team or workflow"),
    ],
)
def test_a_wrong_reference_is_reported_where_it_is_made(tmp_path, files, place, message):
    with pytest.raises(ConfigError) as caught:
        loaded(tmp_path, **files)
    assert str(caught.value).startswith(f"{tmp_path / place}: ") and message in str(caught.value)


def test_two_members_may_share_one_of_their_own(tmp_path):
    top = loaded(tmp_path, top="members: a, b", a="members: c", b="members: c", c="")
    assert [member.members[0].name for member in top.members] == ["c", "c"]


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        load(tmp_path / "a.md")
    with pytest.raises(ConfigError, match="is a folder"):
        load(tmp_path)


def test_check_draws_the_tree_without_a_key(tmp_path):
    code = "from retinue import Agent\nb = Agent(name='b', description='\\x1b[31m')"
    write(tmp_path, top="model: openai:gpt-5\nmembers: a, b.py:b", a="tools: shell\nread_only: true", b_py=code)
    done = retinue(tmp_path, "check", "top.md")
    assert done.returncode == 0 and done.stdout.splitlines() == [
        "top (team, openai:gpt-5)",
        "├── a (agent, read-only)",
        "│       tools: shell",
        r"└── b (agent): \x1b[31m",
    ]
    wrong = retinue(tmp_path, "check", "b.py:b", "--model", "opnai:gpt-5")
    assert wrong.returncode == 2 and "Did you mean 'openai'?" in wrong.stderr
