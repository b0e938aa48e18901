"""`retinue mcp`, called by the official clients."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp_tools.served import accounts, checkout
from mcp_tools.support import HERE, agent_with, results, until, until_async
from programs import need

from retinue import Agent, Caller, Runner
from retinue.testing import ScriptedModel, call
from retinue.tools.mcp import MCPServer

RETINUE = str(Path(sys.executable).with_name("retinue"))
ERAS = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("effects.log").touch()


def effects():
    return Path("effects.log").read_text().splitlines()


def arguments(member, *more):
    return ["mcp", f"{HERE / 'served.py'}:{member}", *more]


@asynccontextmanager
async def connected(member, *more, **options):
    with open("stderr.log", "w") as errors:
        server = stdio_client(StdioServerParameters(command=RETINUE, args=arguments(member, *more)), errors)
        async with Client(server, **options) as client:
            yield client
    assert "Traceback" not in Path("stderr.log").read_text()


def said(result):
    return result.is_error, result.content[0].text


def run_id(result):
    return re.match(r"Run (\S+) is paused", result.content[0].text)[1]


@ERAS
def test_a_member_is_a_tool_with_progress_failures_and_cancellation(mode):
    progress = []

    async def note(count, total, message):
        progress.append(message)

    async def main():
        async with connected("clerk", mode=mode) as client:
            tool = (await client.list_tools()).tools[0]
            assert (tool.name, tool.description) == ("front_desk", "Does things.")
            assert tool.input_schema["required"] == ["task"]

            assert said(await client.call_tool(tool.name, {"task": "it"}, progress_callback=note)) == (False, "did it")
            assert "front desk: calling act" in progress

            failed, why = said(await client.call_tool(tool.name, {"task": "fail"}))
            assert failed
            assert "the shop is shut" in why
            assert said(await client.call_tool(tool.name, {})) == (True, "The argument 'task' is required.")
            assert said(await client.call_tool(tool.name, {"task": "garble"})) == (False, "\\ud800")
            with pytest.raises(MCPError, match="There is no tool"):
                await client.call_tool("nothing", {})

            waiting = asyncio.create_task(client.call_tool(tool.name, {"task": "wait"}))
            await until_async(effects)
            waiting.cancel()
            await until_async(lambda: "stopped" in effects())
            assert said(await client.call_tool(tool.name, {"task": "more"})) == (False, "did more")

    asyncio.run(main())
    statuses = [run.status for run in Runner(db=".retinue/runs.db").runs()]
    assert statuses == ["completed", "cancelled", "completed", "failed", "completed"]


def test_several_members_are_served_together_and_errors_can_be_kept_from_the_client():
    async def main():
        async with connected("clerk", f"{HERE / 'served.py'}:billing", "--hide-errors") as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == ["front_desk", "resume_front_desk", "billing", "resume_billing"]
            paused = await client.call_tool("billing", {"task": "A7"})
            assert "served.py:billing" in said(paused)[1]
            assert "There is no run" in said(await client.call_tool(names[1], {"run_id": run_id(paused)}))[1]
            failed = await client.call_tool("front_desk", {"task": "fail"})
            assert said(failed) == (True, "It failed. The server's log says why.")

    asyncio.run(main())
    assert "the shop is shut" in Path("stderr.log").read_text()


def test_the_clients_user_is_never_asked_for_an_approval_that_needs_a_role():
    async def approve_anything(context, params):
        return types.ElicitResult(action="accept", content={"approve": True})

    async def main():
        who = "--user", "ada", "--tenant", "acme"
        async with connected("accounts", *who, elicitation_callback=approve_anything) as client:
            paused = await client.call_tool("accounts", {"task": "A7"})
            assert ("with the role manager" in said(paused)[1], effects()) == (True, [])
            async with Runner(accounts, db=".retinue/runs.db") as runner:
                run = await runner.get_async(run_id(paused), user_id="ada", tenant="acme")
                manager = Caller("bob", tenant="acme", roles=["manager"])
                await runner.resume_async(run.run_id, answers={run.pending[0].id: True}, by=manager)
            assert said(await client.call_tool("resume_accounts", {"run_id": run.run_id})) == (False, "written off")

    asyncio.run(main())


def test_a_wait_for_a_signal_is_not_put_to_the_clients_user_and_ends_when_it_comes():
    async def main():
        async with connected("checkout", elicitation_callback=pytest.fail) as client:
            paused = await client.call_tool("checkout", {"task": "A7"})
            assert "checkout is waiting for the signal 'paid'" in said(paused)[1]
            async with Runner(checkout, db=".retinue/runs.db") as runner:
                await runner.signal_async(run_id(paused), "paid", "in full")
            assert said(await client.call_tool("resume_checkout", {"run_id": run_id(paused)})) == (False, "in full")

    asyncio.run(main())


def test_declared_types_become_the_tools_schemas():
    async def main():
        async with connected("packer") as client:
            (tool,) = (await client.list_tools()).tools
            assert (tool.input_schema["required"], tool.output_schema["required"]) == (["lines"], ["item", "count"])
            result = await client.call_tool("packer", {"lines": [{"item": "pen", "count": 1}]})
            assert result.structured_content == json.loads(said(result)[1]) == {"item": "box", "count": 2}
            failed, why = said(await client.call_tool("packer", {"lines": [{"item": "pen"}]}))
            assert failed
            assert "lines.0.count" in why

    asyncio.run(main())


@pytest.mark.parametrize(
    ("member", "text", "files"),
    [
        ("report", "Sales rose.\n[Link to file at http://127.0.0.1:1/map.png]", [b"\x89PNG chart", b"%PDF sales"]),
        ("chart", "", [b"\x89PNG chart"]),
    ],
)
def test_files_in_an_output_reach_the_calling_model_as_files(member, text, files):
    agent = agent_with(MCPServer(command=RETINUE, args=arguments(member)), call(member, task="go"), "done")
    agent.run("go")
    (seen,) = results(agent)
    assert (seen.text, [file.data for file in seen.files]) == (text, files)


@ERAS
def test_the_clients_user_is_asked_for_an_approval(mode):
    replies = [
        types.ElicitResult(action="accept", content={"approve": False, "reason": "too old"}),
        types.ElicitResult(action="accept", content={}),
        types.ElicitResult(action="decline"),
        types.ElicitResult(action="cancel"),
        types.ElicitResult(action="accept", content={"approve": True}),
    ]
    shown = []

    async def ask(context, params):
        shown.append(params.message)
        return replies.pop(0)

    async def main():
        async with connected("billing", mode=mode, elicitation_callback=ask) as client:
            assert "too old" in said(await client.call_tool("billing", {"task": "A\n1"}))[1]
            await client.call_tool("billing", {"task": "A2"})
            await client.call_tool("billing", {"task": "A3"})
            dismissed = await client.call_tool("billing", {"task": "A4"})
            assert (dismissed.is_error, effects()) == (True, [])
            assert said(await client.call_tool("resume_billing", {"run_id": run_id(dismissed)})) == (False, "refunded")

    asyncio.run(main())
    assert shown[0] == 'billing wants to call refund with {"order": "A\\n1"}'
    assert effects() == ["refunded A4"]


def test_the_calling_model_cannot_approve_but_collects_the_result_once_a_person_has():
    async def main():
        async with connected("billing") as client:
            paused = await client.call_tool("billing", {"task": "A1"})
            request = re.search(r"- approval (\S+):", said(paused)[1])[1]
            for answers in ({}, {request: True}, {request: "yes"}):
                again = await client.call_tool("resume_billing", {"run_id": run_id(paused), "answers": answers})
                assert (again.is_error, effects()) == (True, [])
            unasked = {request: types.ElicitResult(action="accept", content={"approve": True})}
            again = await client.call_tool("billing", {}, input_responses=unasked, request_state=f"{run_id(paused)}.0")
            assert (again.is_error, effects()) == (True, [])

            command = re.search(r"terminal of their own: (.*)", said(paused)[1])[1]
            subprocess.run(f"{command} --approve {request}", shell=True, cwd="/", check=True, capture_output=True)
            assert said(await client.call_tool("resume_billing", {"run_id": run_id(paused)})) == (False, "refunded")

    asyncio.run(main())
    assert effects() == ["refunded A1"]


def test_a_question_is_relayed_by_the_model_where_the_client_cannot_ask():
    async def main():
        async with connected("survey") as client:
            paused = await client.call_tool("survey", {"input": [1]})
            request = re.search(r"- question (\S+): survey asks: Question 1\?", said(paused)[1])[1]
            done = await client.call_tool("resume_survey", {"run_id": run_id(paused), "answers": {request: "blue"}})
            assert done.structured_content == {"result": ["blue"]}

            other = Agent(name="other", model=ScriptedModel("private")).run("go", db=".retinue/runs.db")
            failed, why = said(await client.call_tool("resume_survey", {"run_id": other.run_id}))
            assert (failed, "private" in why) == (True, False)

    asyncio.run(main())


def test_over_http_it_asks_questions_refuses_web_pages_and_stops_on_a_signal():
    async def ask(context, params):
        return types.ElicitResult(action="accept", content={"answer": params.message[-2]})

    async def main(mode):
        async with Client(url, mode=mode, elicitation_callback=ask) as client:
            return (await client.call_tool("survey", {"input": [1, 2]})).structured_content

    command = [RETINUE, *arguments("survey", "--http", "--port", "0")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127\.0\.0\.1\S+", line)))
            assert asyncio.run(main("legacy")) == asyncio.run(main("auto")) == {"result": ["1", "2"]}

            agent = agent_with(MCPServer(url=url), call("survey", input=[]), "done")
            agent.run("go")
            assert results(agent)[0].text == "[]"

            headers = {"Content-Type": "application/json", "Origin": "http://page.invalid"}
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.urlopen(urllib.request.Request(url, b"{}", headers))
            server.terminate()
            assert server.wait() == 0
            assert "Traceback" not in server.stderr.read()
        finally:
            server.kill()


@pytest.mark.parametrize(("ending", "code"), [(None, 0), (signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_stdout_carries_only_the_protocol_and_a_run_stops_with_the_server(ending, code):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "front_desk", "arguments": {"task": "wait"}}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([RETINUE, *arguments("clerk")], **pipes) as server:
        try:
            server.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages))
            server.stdin.flush()
            until(effects)
            server.send_signal(ending) if ending else server.stdin.close()
            assert server.wait() == code
        finally:
            server.kill()
        output, errors = server.stdout.read(), server.stderr.read()
    assert {json.loads(line)["jsonrpc"] for line in output.splitlines()} == {"2.0"}
    assert (errors.count("noise"), "Traceback" in errors, effects()) == (3, False, ["waiting", "stopped"])


def test_the_official_typescript_client_can_call_it():
    script = """
        const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
        const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
        const [command, ...args] = process.argv.slice(1);
        (async () => {
          const client = new Client({ name: "test", version: "1" });
          await client.connect(new StdioClientTransport({ command, args }));
          await client.listTools();
          const result = await client.callTool({ name: "packer", arguments: { lines: [] } });
          console.log(JSON.stringify(result.structuredContent));
          await client.close();
        })();
    """
    modules = Path(need("mcp-server-everything")).parent.parent
    command = [need("node"), "-e", script, RETINUE, *arguments("packer")]
    done = subprocess.run(command, env={"NODE_PATH": str(modules)}, capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == {"item": "box", "count": 2}, done.stderr
