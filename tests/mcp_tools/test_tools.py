"""What an agent is offered, and what it gets back."""

import logging
import re
import subprocess
import sys
import traceback

import pytest
from mcp_tools.support import agent_with, offered, results

from retinue import ConfigError, RetinueError, Runner
from retinue.testing import call
from retinue.tools.mcp import MCPServer

SECRET = "sk-very-secret-value"


def test_every_page_of_tools_is_offered_under_distinct_safe_names(fake):
    tools = offered(fake.server())
    assert len(tools) == 13
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in tools)
    assert tools["echo"].parameters == {"type": "object", "properties": {}}


def test_a_renamed_tool_is_called_by_its_own_name(fake):
    server = fake.server(include=["a?b", "读"])
    agent = agent_with(server, lambda request: [call(tool.name) for tool in request.tools], "done")
    agent.run("go")
    assert [message.text for message in results(agent)] == ["this is a.b", "this is a/b", "this is a_b", "this is 读"]
    assert results(agent)[2].tool == "a_b"


def test_filters_take_the_servers_names_and_the_prefix_comes_after(fake):
    assert list(offered(fake.server(include=["pid", "re*"], exclude=["reject"], prefix="shop"))) == [
        "shop_pid",
        "shop_refuse",
    ]


@pytest.mark.parametrize("option", ["include", "requires_approval"])
def test_a_misspelt_tool_name_is_an_error(fake, option):
    with pytest.raises(RetinueError, match=f"{option} names 'ecko'.*Did you mean 'echo'"):
        offered(fake.server(**{option: ["ecko"]}))


def test_two_servers_with_the_same_tools_need_a_prefix(fake):
    agent = agent_with(fake.server(include=["echo"]), "done")
    with pytest.raises(RetinueError, match="echo"):
        agent.replace(tools=[*agent.tools, fake.server(include=["echo"])]).run("go")
    assert agent.replace(tools=[*agent.tools, fake.server(include=["echo"], prefix="b")]).run("go").output == "done"


@pytest.mark.parametrize(
    "gate", [True, ["ec*"], lambda ctx, call: (call.name, call.arguments) == ("echo", {"text": "x"})]
)
def test_a_gated_call_runs_once_and_only_after_approval(fake, gate):
    agent = agent_with(fake.server(requires_approval=gate, prefix="shop"), call("shop_echo", text="x"), "done")
    with Runner(agent) as runner:
        paused = runner.run("go")
        assert (paused.pending[0].tool, fake.calls) == ("shop_echo", [])
        assert runner.resume(paused.run_id, answers={paused.pending[0].id: True}).output == "done"
    assert fake.calls == ["echo"]


def test_a_read_only_hint_counts_only_if_the_server_is_trusted(fake):
    assert list(offered(fake.server(), read_only=True)) == []
    assert list(offered(fake.server(trusted=True), read_only=True)) == ["pid"]


def test_the_servers_errors_go_back_to_the_model(fake):
    calls = [call("refuse"), call("reject"), call("echo", text="\ud800"), call("echo", text="fine")]
    agent = agent_with(fake.server(env={"TOKEN": SECRET}), calls, "sorry")
    assert agent.run("go").output == "sorry"
    refused, rejected, broken, fine = results(agent)
    assert [message.is_error for message in results(agent)] == [True, True, True, False]
    assert "no such order for <TOKEN>" in refused.text
    assert "order must be a number" in rejected.text
    assert "broken Unicode" in broken.text
    assert fine.text == "fine"


def test_images_and_pdfs_come_back_as_files(fake):
    agent = agent_with(fake.server(), [call("media"), call("structured")], "done")
    agent.run("go")
    media, structured = results(agent)
    assert [(file.media_type, file.data[:4]) for file in media.files] == [
        ("image/png", b"\x89PNG"),
        ("application/pdf", b"%PDF"),
    ]
    assert "Here:" in media.text
    assert "3 bytes of audio/wav" in media.text
    assert structured.text == '{"degrees":21}'


def test_structured_content_is_shown_only_if_it_adds_to_the_text(fake):
    cases = [
        ("Found 1 order.", {"orders": [{"id": "A1"}]}, 'Found 1 order.\n{"orders":[{"id":"A1"}]}'),
        ('{"id": "A\\n1", "paid": true}', {"id": "A\n1", "paid": True, "note": None}, '{"id": "A\\n1", "paid": true}'),
        ("Shipped.", {"result": "Shipped."}, "Shipped."),
        ("42", {"result": 42}, "42"),
    ]
    agent = agent_with(fake.server(), [call("structured", text=text, data=data) for text, data, _ in cases], "done")
    agent.run("go")
    assert [seen.text for seen in results(agent)] == [shown for *_, shown in cases]


def test_a_server_inherits_no_keys(fake, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    agent = agent_with(
        fake.server(env={"REGION": "eu"}), [call("getenv", name="SHOP_API_KEY"), call("getenv", name="REGION")], "done"
    )
    agent.run("go")
    assert [message.text for message in results(agent)] == ["None", "eu"]


@pytest.mark.parametrize(("fault", "words"), [("broken", "cannot log in with"), ("chatty", "out of disk, with")])
def test_a_crash_is_explained_in_the_servers_words_without_its_secrets(fake, caplog, capfd, fault, words):
    caplog.set_level(logging.DEBUG)
    agent = agent_with(fake.server(fault, env={"TOKEN": SECRET}), call("crash"))
    with pytest.raises(RetinueError, match=f"{words} <TOKEN>") as caught:
        agent.run("go")
    assert SECRET not in "".join([*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()])


def test_a_repr_shows_no_secret():
    local = MCPServer(command="npx", args=["--key", SECRET], env={"TOKEN": SECRET})
    remote = MCPServer(url=f"http://u:{SECRET}@127.0.0.1:1/{SECRET}?key={SECRET}", headers={"X-Key": SECRET})
    assert [repr(local), repr(remote)] == ["MCPServer(name='npx')", "MCPServer(name='http://127.0.0.1:1')"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either a command"),
        ({"command": "x", "url": "http://127.0.0.1:1"}, "either a command"),
        ({"command": "x", "args": "-y thing"}, "args must be a list"),
        ({"command": "x", "include": "echo"}, "include must be a list"),
        ({"command": "x", "env": {"TOKEN": None}}, r"env\['TOKEN'\] must be text"),
        ({"command": "x", "headers": {"A": "b"}}, "headers go with a url"),
        ({"command": "x", "timeout": 0}, "timeout must be"),
        ({"command": "x", "trusted": "no"}, "trusted must be"),
        ({"url": "127.0.0.1:1/mcp"}, "must look like http"),
        ({"url": "http://127.0.0.1:1", "headers": {"A": f"{SECRET}\r\nB: c"}}, "'A' holds a line break"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(options, words):
    with pytest.raises(ConfigError, match=words) as caught:
        MCPServer(**options)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": "no-such-program"}, "'no-such-program'.*on PATH"),
        ({"command": "no-such-program --key abc"}, "Put its arguments in args"),
        ({"command": sys.executable, "cwd": "/no/such/folder"}, "/no/such/folder, is not a folder"),
    ],
)
def test_a_server_that_cannot_start_says_why(options, words):
    with pytest.raises(RetinueError, match=words):
        offered(MCPServer(**options))


def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match=r"\.\[mcp\]"):
        MCPServer(command="npx")


def test_defining_a_server_does_not_import_the_sdk():
    script = "import sys; from retinue.tools.mcp import *; MCPServer(command='x'); sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
