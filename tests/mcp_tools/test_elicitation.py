"""A server's question reaches a person, and their answer reaches the server or the model is told why not."""

import asyncio

import pytest
from mcp.server.request_state import RequestStateSecurity
from mcp_tools.depot import depot as make_depot
from mcp_tools.depot import running
from mcp_tools.support import agent_with, results, until
from programs import need

from retinue import RunError, Runner
from retinue.testing import call
from retinue.tools import MCPServer
from retinue.tools.mcp import calls

OSLO = {"city": "Oslo", "boxes": 2}


def reply(runner, result, *answers):
    for answer in answers:
        (request,) = result.pending
        assert request.kind == "question"
        result = runner.resume(result.run_id, answers={request.id: answer})
    return result


def test_a_form_is_asked_field_by_field_and_the_call_runs_once(depot):
    agent = agent_with(MCPServer(url=depot.url, name="depot"), call("ship", item="lamp"), "done")
    with Runner(agent) as runner:
        paused = runner.run("go")
        assert paused.pending[0].tool == "ship"
        assert paused.pending[0].question.startswith("The MCP server 'depot' asks: Where to send the lamp?\nCity\n")
        paused = reply(runner, paused, "Oslo", "a few")
        assert "That did not fit: boxes takes a whole number." in paused.pending[0].question
        paused = reply(runner, paused, "0")
        assert "minimum of 1" in paused.pending[0].question
        paused = reply(runner, paused, " 2 ")
        assert 'one of: slow, fast; "skip" for slow' in paused.pending[0].question
        assert reply(runner, paused, "FAST").output == "done"
    assert (results(agent)[0].text, depot.log) == ("lamp: 2 to Oslo, fast", ["packed lamp", "shipped lamp"])


@pytest.mark.parametrize(
    ("answers", "result"),
    [
        ([OSLO], "lamp: 2 to Oslo, slow"),
        (['{"boxes": "2"}', "Oslo"], "lamp: 2 to Oslo, slow"),
        (["Oslo", 2, "skip"], "lamp: 2 to Oslo, slow"),
        (["Oslo", "Decline"], "decline"),
    ],
)
def test_a_form_can_be_answered_whole_in_part_or_not_at_all(depot, answers, result):
    agent = agent_with(MCPServer(url=depot.url), call("ship", item="lamp"), "done")
    with Runner(agent) as runner:
        reply(runner, runner.run("go"), *answers)
    assert results(agent)[0].text == result


def test_parallel_calls_each_get_their_own_answer_whenever_it_comes(depot):
    agent = agent_with(MCPServer(url=depot.url), [call("ship", item="lamp"), call("ship", item="desk")], "done")
    with Runner(agent) as runner:
        paused = runner.run("go")
        for item, city in (("desk", "Rome"), ("lamp", "Oslo")):
            (request,) = (request for request in paused.pending if item in request.question)
            paused = runner.resume(paused.run_id, answers={request.id: {"city": city, "boxes": 1}})
    assert [message.text for message in results(agent)] == ["lamp: 1 to Oslo, slow", "desk: 1 to Rome, slow"]


def test_a_call_that_was_lost_in_the_pause_is_not_repeated_unless_the_model_asks(depot, tmp_path):
    ship = call("ship", item="lamp")
    with Runner(agent_with(MCPServer(url=depot.url), ship), db=tmp_path / "runs.db") as runner:
        paused = runner.run("go")

    def try_again(request):
        assert depot.log == ["packed lamp"]
        return ship

    agent = agent_with(MCPServer(url=depot.url), try_again, "done")
    with Runner(agent, db=tmp_path / "runs.db") as runner:
        assert reply(runner, paused, OSLO).output == "done"  # and nobody is asked twice
    lost, second = results(agent)
    assert lost.is_error and "the server never got the answer" in lost.text and "Oslo" in lost.text
    assert second.text == "lamp: 2 to Oslo, slow"


def test_a_lost_call_that_is_safe_to_repeat_starts_over_with_the_answer(depot, tmp_path):
    agent = agent_with(MCPServer(url=depot.url, trusted=True), call("quote"), "done")
    paused = agent.run("go", db=tmp_path / "runs.db")
    with Runner(agent, db=tmp_path / "runs.db") as runner:
        reply(runner, paused, "yes")
    assert results(agent)[0].text == "quoted: True"


def test_a_call_that_fails_after_its_answer_is_in_doubt_and_runs_again_only_if_a_person_says_so(depot):
    agent = agent_with(MCPServer(url=depot.url), call("wire"), "done")
    with Runner(agent) as runner:
        paused = runner.run("go")
        with pytest.raises(RunError, match="may have run"):
            reply(runner, paused, "yes")
        (doubt,) = runner.resume(paused.run_id).pending
        assert (doubt.kind, depot.log) == ("in_doubt", ["wired"])
        assert runner.resume(paused.run_id, answers={doubt.id: True}).output == "done"
    assert (results(agent)[0].text, depot.log) == ("wired", ["wired", "wired"])


def test_the_model_is_told_when_the_server_went_on_without_the_answer(depot):
    server = MCPServer(url=depot.url)
    agent = agent_with(server, call("hurry"), "done")
    with Runner(agent) as runner:
        paused = runner.run("go")
        depot.log.append("stop waiting")
        (sessions,) = server._pool._loops
        until(lambda: all(held.task.done() for held, _ in sessions._held.values()))
        reply(runner, paused, "yes")
    assert "stopped waiting before the user answered" in results(agent)[0].text
    assert results(agent)[0].text.endswith("sent unwrapped")


@pytest.mark.parametrize(("answer", "result"), [("yes", "paid"), ("no", "The call was not run")])
def test_a_page_that_must_be_visited_first_is_shown_and_never_opened(depot, answer, result):
    agent = agent_with(MCPServer(url=depot.url), call("pay"), "done")
    with Runner(agent) as runner:
        paused = runner.run("go")
        assert "http://127.0.0.1/card" in paused.pending[0].question
        depot.log.append("card added")
        reply(runner, paused, answer)
    assert results(agent)[0].text.startswith(result)


def test_a_server_cannot_ask_if_elicitation_is_off(depot):
    agent = agent_with(
        MCPServer(url=depot.url, elicitation=False), call("ship", item="lamp"), "done", on_error="report"
    )
    assert (agent.run("go").output, depot.log) == ("done", ["packed lamp"])


@pytest.mark.parametrize("keeps_its_key", [True, False])
def test_on_the_newest_protocol_a_call_outlasts_a_restart_of_both_sides(tmp_path, keeps_its_key):
    log, paused = [], None
    replies = [[call("scrap")], [], ["done"] if keeps_its_key else [call("scrap"), "done"]]
    for turn, script in enumerate(replies):
        security = RequestStateSecurity(keys=[bytes([0 if keeps_its_key or turn < 2 else 1]) * 32])
        with running(make_depot(log, request_state_security=security), newest=True) as url:
            agent = agent_with(MCPServer(url=url, name="depot"), *script or ["unused"])
            with Runner(agent, db=tmp_path / "runs.db") as runner:
                paused = reply(runner, paused, "yes") if paused else runner.run("go")
    assert (paused.output, log, results(agent)[-1].text) == ("done", ["scrapped"], "scrapped: True")
    assert keeps_its_key or "the server refused to go on" in results(agent)[0].text


def test_the_reference_server_asks_over_stdio():
    server = MCPServer(command=need("mcp-server-everything"))
    agent = agent_with(server, call("trigger-elicitation-request"), "done")
    with Runner(agent) as runner:
        reply(runner, runner.run("go"), {"name": "Ada Lovelace", "check": "yes"})
    assert "Ada Lovelace" in results(agent)[0].text


def test_a_question_that_names_no_call_is_never_put_to_another_run():
    async def main():
        router, ends = calls.Calls(), {run: asyncio.Event() for run in ("ada", "bob")}
        ada, bob = (calls.Call(end.wait(), run, TimeoutError) for run, end in ends.items())
        router.add(ada)
        router.add(bob)
        first = asyncio.create_task(router.ask({"message": "Bob's"}))
        assert await asyncio.create_task(router.ask({"message": "Ada's"})) is None  # or both would wait for ever
        assert (ada.question, bob.question) == (None, None)
        ends["ada"].set()
        question = await bob.outcome(None)
        question.reply.set_result({"action": "decline"})
        assert (question.params, await first) == ({"message": "Bob's"}, {"action": "decline"})

    asyncio.run(main())
