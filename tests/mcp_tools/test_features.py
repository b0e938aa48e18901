"""Instructions, changing lists, limits, resources, prompts and users, against the official SDK's server."""

import asyncio

import pytest
from mcp_tools.depot import depot as make_depot
from mcp_tools.depot import running
from mcp_tools.support import agent_with, offered, results

from retinue import Agent, ConfigError, RunError, Runner, ToolError
from retinue.testing import ScriptedModel, call
from retinue.tools import MCPServer
from retinue.tools.mcp import pool


def caller(server, tool="whoami"):
    def respond(request):
        return request.messages[-1].text if request.messages[-1].role == "tool" else call(tool)

    return Agent(name="clerk", model=ScriptedModel(respond=respond), tools=[server])


@pytest.mark.parametrize("newest", [False, True])
def test_a_tool_that_the_server_adds_is_offered_in_the_same_run(newest):
    with running(make_depot([]), newest=newest) as url:
        agent = agent_with(MCPServer(url=url), call("unlock"), call("weigh"), "done")
        agent.run("go")
    assert ["weigh" in [tool.name for tool in request.tools] for request in agent.model.requests] == [False, True, True]
    assert results(agent)[1].text == "3 g"


def test_the_servers_instructions_follow_the_agents_unless_they_are_turned_off(depot):
    agents = [
        agent_with(MCPServer(url=depot.url, name="depot", instructions=wanted), "done", instructions="Help.")
        for wanted in (True, False)
    ]
    assert [agent.run("go") and agent.model.requests[0].instructions for agent in agents] == [
        "Help.\n\nThe server 'depot' says this of its tools:\nWeights are in grams.",
        "Help.",
    ]


def test_a_call_that_asks_nothing_adds_no_step_even_after_an_approval(depot):
    server = MCPServer(url=depot.url, requires_approval=True, approvers=["clerk"])
    with Runner(agent_with(server, call("dump", size=1), "done")) as runner:
        paused = runner.run("go")
        assert paused.pending[0].approvers == ("clerk",)
        runner.resume(paused.run_id, answers={paused.pending[0].id: True})
        assert not [event for event in runner.events(paused.run_id) if event.type == "step_started"]


def test_tools_are_listed_once_for_each_run_however_many_turns_it_has(depot):
    turns = [call("dump", size=size) for size in range(1, 4)]
    with Runner(agent_with(MCPServer(url=depot.url), *turns, "done", "again")) as runner:
        runner.run("go")
        assert depot.requests.count("tools/list") == 1
        runner.run("go")
    assert (depot.requests.count("tools/list"), depot.requests.count("initialize")) == (2, 1)


@pytest.mark.parametrize("fault", ["blank-cursor", "blank-end", "blank-refused"])
def test_an_empty_cursor_is_followed_and_no_tool_is_lost_or_repeated(fake, fault):
    assert len(offered(fake.server(fault))) == 13


@pytest.mark.parametrize("size", [101, 17_000_000])
def test_a_result_over_the_limit_is_refused_and_the_session_goes_on(depot, size):
    server = MCPServer(url=depot.url, max_result_bytes=100)
    agent = agent_with(server, call("dump", size=size), call("dump", size=100), "done")
    agent.run("go")
    over, within = results(agent)
    assert over.is_error and "over the limit of 100 bytes (max_result_bytes)" in over.text
    assert (within.text, depot.requests.count("initialize")) == ("x" * 100, 1)


def test_a_model_can_list_and_read_resources_and_prompts(depot):
    uris = ["depot://bins/7", "depot://blank", "depot://map", "depot://none"]
    calls = [call("d_list_resources"), *(call("d_read_resource", uri=uri) for uri in uris)]
    calls += [call("d_list_prompts"), call("d_get_prompt", name="audit", arguments={"aisle": 4})]
    server = MCPServer(url=depot.url, resources=True, prompts=True, prefix="d")
    agent = agent_with(server, [*calls, call("d_get_prompt", name="audit")], "done", read_only=True)
    agent.run("go")
    listed, filled, blank, image, missing, prompts, prompt, incomplete = results(agent)
    assert "House rules." in listed.text and "depot://bins/{number}" in listed.text
    assert (filled.text, blank.text) == ("Bin 7 is full.", "[The resource depot://blank is empty.]")
    assert image.files[0].data == b"\x89PNG map"
    assert missing.is_error and "depot://none" in missing.text
    assert '"aisle"' in prompts.text
    assert "Count aisle 4." in prompt.text and prompt.files[0].data == b"\x89PNG plan"
    assert incomplete.is_error


def test_resources_and_prompts_add_no_tool_unless_they_are_asked_for(depot):
    assert not {"list_resources", "read_resource", "get_prompt"} & offered(MCPServer(url=depot.url)).keys()


@pytest.mark.parametrize("newest", [False, True])
def test_code_can_read_a_resource_and_run_a_prompt(newest):
    async def main(server):
        assert [item["name"] for item in await server.list_resources()] == ["rules", "blank", "map", "bin"]
        assert (await server.list_prompts())[0]["description"] == "Check an aisle."
        with pytest.raises(ToolError, match="depot://none"):
            await server.read_resource("depot://none")
        model = ScriptedModel("done")
        agent = Agent(name="a", model=model, instructions=lambda ctx: server.read_resource("depot://rules"))
        await agent.run_async(await server.get_prompt("audit", aisle=4))
        return model.requests[0]

    with running(make_depot([]), newest=newest) as url:
        request = asyncio.run(main(MCPServer(url=url)))
    assert (request.instructions, request.messages[0].text) == ("No liquids.", "Count aisle 4.")
    assert request.messages[-1].files[0].data == b"\x89PNG plan"


async def token_of(ctx):
    return {"Authorization": f"Bearer key-of-{ctx.user_id}"}


@pytest.mark.parametrize("headers", [token_of, lambda ctx: {"Authorization": f"Bearer key-of-{ctx.user_id}"}])
def test_each_user_has_their_own_headers_and_session(depot, headers):
    async def main():
        async with Runner(caller(MCPServer(url=depot.url, headers=headers))) as runner:
            return await asyncio.gather(*(runner.run_async("go", user_id=user) for user in ("ada", "bob", "ada")))

    ada, bob, again = (result.output.split(" in ") for result in asyncio.run(main()))
    assert (ada[0], bob[0], again) == ("Bearer key-of-ada", "Bearer key-of-bob", ada)
    assert ada[1] != bob[1]


@pytest.mark.parametrize(
    ("options", "sessions"), [({}, 1), ({"headers": {"Authorization": "Bearer shared"}}, 2), ({"per_user": True}, 2)]
)
def test_users_share_only_a_session_that_has_no_credentials(depot, options, sessions):
    with Runner(caller(MCPServer(url=depot.url, **options))) as runner:
        assert len({runner.run("go", user_id=user).output for user in ("ada", "bob")}) == sessions


def test_users_of_one_name_in_two_tenants_do_not_share_a_session(depot):
    with Runner(caller(MCPServer(url=depot.url, headers=token_of))) as runner:
        assert len({runner.run("go", user_id="ada", tenant=tenant).output for tenant in ("acme", "apex")}) == 2


def test_runs_with_no_user_and_different_credentials_do_not_share_a_session(depot):
    server = MCPServer(url=depot.url, headers=lambda ctx: {"Authorization": ctx.dependencies["key"]})
    with Runner(caller(server)) as runner:
        one, two = (runner.run("go", dependencies={"key": key}).output.split(" in ") for key in ("one", "two"))
    assert (one[0], two[0]) == ("one", "two") and one[1] != two[1]


def test_a_command_is_started_for_each_user_on_request_and_the_idlest_is_stopped(fake, monkeypatch):
    monkeypatch.setattr(pool, "_MOST_SESSIONS", 2)
    with Runner(caller(fake.server(per_user=True), "pid")) as runner:
        pids = [runner.run("go", user_id=user).output for user in ("ada", "bob", "ada", "cy", "ada", "bob")]
    assert [fake.pids.index(int(pid)) for pid in pids] == [0, 1, 0, 2, 0, 3]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"headers": lambda ctx: "Bearer secret-value"}, "headers must map names to values"),
        ({"headers": lambda ctx: {"A": "secret-value\r\nB: c"}}, "'A' holds a line break"),
        ({"auth": lambda ctx: "secret-value"}, "auth must be an httpx2.Auth"),
    ],
)
def test_a_function_that_gives_unusable_credentials_fails_the_run_without_showing_them(options, words):
    with pytest.raises(RunError, match=words) as caught:
        offered(MCPServer(url="http://127.0.0.1:1/mcp", **options))
    assert "secret-value" not in str(caught.value)


def test_credentials_that_depend_on_a_run_cannot_be_used_outside_one():
    with pytest.raises(ConfigError, match="inside a run"):
        asyncio.run(MCPServer(url="http://127.0.0.1:1/mcp", headers=token_of).list_prompts())


def test_a_tool_that_only_other_users_have_may_be_named_but_not_misspelt(depot):
    assert "dump" in offered(MCPServer(url=depot.url, headers=token_of, requires_approval=["close_account"]))
    with pytest.raises(RunError, match="Did you mean 'scrap'"):
        offered(MCPServer(url=depot.url, headers=token_of, requires_approval=["scrapp"]))
