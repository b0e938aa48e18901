"""The `mcpServers` files that users have. Each is checked by what the server that it starts can see."""

import json
import os
import sys

import pytest
from mcp_tools.support import HERE, agent_with, offered, results

from retinue import ConfigError, load
from retinue.testing import call
from retinue.tools.mcp import MCPServer, load_mcp_servers

SCRIPT = str(HERE / "fake_server.py")
ENTRY = {"command": sys.executable, "args": ["-S", SCRIPT], "env": {"WORD": "café // not a comment,}"}}
CLAUDE = json.dumps({"mcpServers": {"shop": ENTRY}, "globalShortcut": ""}, indent=2, ensure_ascii=False)

FILES = {
    "claude": CLAUDE.encode(),
    "bom": CLAUDE.encode("utf-8-sig"),
    "utf-16": CLAUDE.replace("\n", "\r\n").encode("utf-16"),
    "vs code": json.dumps({"inputs": [], "servers": {"shop": {"type": "stdio", **ENTRY}}}).encode(),
    "vs code settings": json.dumps({"editor.tabSize": 2, "mcp": {"servers": {"shop": ENTRY}}}).encode(),
    "bare": json.dumps({"shop": {**ENTRY, "autoApprove": [], "trust": True, "timeout": 60000}}).encode(),
    "comments": f'// mine\n{{"mcpServers": /* " */ {{"shop": {json.dumps(ENTRY)}, // last\n}},}}'.encode(),
}


def seen_by(server, *names):
    agent = agent_with(server, [call("getenv", name=name) for name in names], "done")
    agent.run("go")
    return [message.text for message in results(agent)]


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_each_apps_file_gives_the_same_server(tmp_path, content):
    (tmp_path / "mcp.json").write_bytes(content)
    servers = load_mcp_servers(tmp_path / "mcp.json")
    assert list(servers) == ["shop"]
    assert seen_by(servers["shop"], "WORD") == ["café // not a comment,}"]


def test_variables_are_filled_in_once(tmp_path, monkeypatch):
    monkeypatch.setenv("SET", "${HOME}")
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text("# keys\nexport F='a # b'\nG=c # d\nA=loses\n")
    env = {"A": "${SET}", "B": "${env:SET}", "C": "${UNSET:-x}", "D": "${workspaceFolder}${/}a", "E": 8080, "H": "$SET"}
    entry = {**ENTRY, "env": env, "envFile": "${workspaceFolder}/.env"}
    (tmp_path / ".vscode/mcp.json").write_text(json.dumps({"servers": {"shop": entry}}))
    server = load_mcp_servers(str(tmp_path / ".vscode/mcp.json"))["shop"]
    expected = ["${HOME}", "${HOME}", "x", f"{tmp_path}{os.sep}a", "8080", "a # b", "c", "$SET"]
    assert seen_by(server, *"ABCDEFGH") == expected


def test_an_env_file_has_escapes_earlier_variables_and_values_of_several_lines(tmp_path):
    (tmp_path / ".env").write_bytes('A="x\\ty"\r\nB=${A}/é\r\nC="one\r\ntwo"\r\n'.encode("utf-16"))
    server = MCPServer.from_config("shop", {**ENTRY, "envFile": str(tmp_path / ".env")})
    assert seen_by(server, *"ABC") == ["x\ty", "x\ty/é", "one\ntwo"]


@pytest.mark.parametrize("line", ["KEY: secret", "KEY:secret", 'KEY="secret'])
def test_a_line_of_an_env_file_that_would_be_lost_is_named_and_not_shown(tmp_path, line):
    (tmp_path / ".env").write_text(f"A=1\n\n{line}\n")
    with pytest.raises(ConfigError, match="line 3 is not NAME=value") as caught:
        MCPServer.from_config("shop", {**ENTRY, "envFile": str(tmp_path / ".env")})
    assert "secret" not in str(caught.value).rpartition(".env")[2]


def test_a_whole_command_line_is_split_and_cwd_is_relative_to_the_file(tmp_path):
    entry = {"command": f"'{sys.executable}' -S fake_server.py", "cwd": os.path.relpath(HERE, tmp_path)}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
    assert "echo" in offered(load_mcp_servers(tmp_path / "mcp.json")["shop"])


def test_an_entry_can_filter_and_prefix():
    entry = {**ENTRY, "includeTools": ["pid", "echo"], "disabledTools": ["pid"], "prefix": "shop"}
    assert list(offered(MCPServer.from_config("shop", entry))) == ["shop_echo"]


def test_disabled_and_unwanted_servers_are_not_read():
    needs_a_key = {"serverUrl": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer ${UNSET}"}}
    servers = {"a": ENTRY, "b": {**needs_a_key, "disabled": True}, "c": {**needs_a_key, "enabled": False}}
    assert list(load_mcp_servers({"mcpServers": servers})) == ["a"]
    assert list(load_mcp_servers({"mcpServers": {"a": ENTRY, "b": needs_a_key}}, only=["a"])) == ["a"]
    with pytest.raises(ConfigError, match="'b' is disabled"):
        load_mcp_servers(servers, only=["b"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "line 1, column 1 is not valid JSON"),
        ('/* a\nb */ {"mcpServers": {"a" {}}}', "line 2, column 26 is not valid JSON"),
        ('{ // a\n// b\n"a": {"command": "C:\\Users"}}', "line 3, column 21 is not valid JSON"),
        ('{"a": {"command": "x", "timeout": NaN}}', "timeout must be a number"),
        ("[]", "No MCP servers are listed"),
        ('{"mcpServer": {"a": {"command": "x"}}}', "No MCP servers are listed"),
        ('{"mcpServers": []}', "must map each server's name"),
        ('{"mcpServers": {"a": "npx"}}', "'a': Its settings must be a mapping"),
        ('{"mcpServers": {"a": {}}}', "'a': An MCP server takes either"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' is given twice"),
        ('{"mcpServers": {"a": {"command": "${UNSET}"}}}', "'a': The environment variable UNSET is not set"),
        ('{"servers": {"a": {"command": "x", "env": {"K": "${input:key}"}}}}', "Only VS Code can prompt"),
        ('{"mcpServers": {"a": {"command": "x", "require_approval": true}}}', "Did you mean 'requires_approval'"),
        ('{"mcpServers": {"a": {"url": "ws://127.0.0.1", "type": "ws"}}}', "type must be"),
    ],
)
def test_a_wrong_file_says_what_to_mend(tmp_path, text, words):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ConfigError, match=words):
        load_mcp_servers(tmp_path / "mcp.json")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"Cannot read .*nothing\.json"):
        load_mcp_servers(tmp_path / "nothing.json")


def test_a_file_can_switch_on_resources_and_prompts_and_set_the_limit(depot, tmp_path):
    (tmp_path / "clerk.md").write_text(
        f"---\ntools:\n  - depot:\n      url: {depot.url}\n      resources: yes\n      prompts: true\n"
        "      per_user: true\n      elicitation: false\n      max_result_bytes: 10\n---\nHelp.\n"
    )
    (server,) = load(tmp_path / "clerk.md").tools
    agent = agent_with(server, [call("read_resource", uri="depot://rules"), call("list_prompts")], "done")
    agent.run("go")
    assert all("over the limit of 10 bytes" in message.text for message in results(agent))


def test_a_file_can_name_a_sign_in(monkeypatch):
    monkeypatch.delenv("NO_SUCH_SECRET", raising=False)
    oauth = {"grant": "client_credentials", "issuer": "http://127.0.0.1:1", "client_id": "a"}
    with pytest.raises(ConfigError, match="NO_SUCH_SECRET is not set"):
        MCPServer.from_config(
            "a", {"url": "http://127.0.0.1:1", "oauth": {**oauth, "client_secret": "${NO_SUCH_SECRET}"}}
        )
    with pytest.raises(ConfigError, match="needs issuer, client_id and client_secret"):
        MCPServer.from_config("a", {"url": "http://127.0.0.1:1", "oauth": oauth})


@pytest.mark.parametrize(
    "theirs",
    [{"oauth": {"clientId": "a", "callbackPort": 1}}, {"auth": {"CLIENT_ID": "a"}}, {"instructions": "Be brief."}],
)
def test_other_apps_settings_with_like_names_do_not_stop_a_file_from_loading(depot, theirs):
    assert "ship" in offered(MCPServer.from_config("a", {"url": depot.url, **theirs}))
