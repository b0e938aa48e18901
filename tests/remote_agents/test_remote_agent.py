"""`RemoteAgent`, against the official SDK's server and against another Retinue."""

import asyncio
import logging
import socket

import pytest
from pydantic import BaseModel
from remote_agents.sdk_server import sdk_server
from serving.desk import desk
from serving.hosting import TOKENS, Api, Latch, hosted, served, until
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

import retinue
from retinue import (
    Agent,
    Approve,
    ConfigError,
    Deny,
    File,
    LimitError,
    Limits,
    ModelResponse,
    Outcome,
    Parallel,
    RemoteAgent,
    RunError,
    Runner,
    Team,
    Usage,
    events,
    tool,
    workflow,
)
from retinue.models import Model, Price
from retinue.server import create_app
from retinue.testing import ScriptedModel, call

SECRET = "sk-very-secret-1234"


def led(remote):
    def says(request):
        last = request.messages[-1]
        return f"Lead: {last.text}" if last.role == "tool" else call(f"ask_{remote.name}", task=last.text)

    return Team(name="lead", members=[remote], model=ScriptedModel(respond=says))


def answer(runner, run, value):
    return runner.resume(run.run_id, answers={request.id: value for request in run.pending})


def streamed_text(seen):
    text = ""
    for event in seen:
        text = "" if event.type == "text_reset" else text + (event.text if event.type == "text_delta" else "")
    return text


@pytest.mark.parametrize("options", [{}, {"streaming": False}, {"binding": "HTTP+JSON"}], ids=str)
def test_an_sdk_agent_answers_asks_fails_and_is_cancelled(options):
    with sdk_server(**options) as (url, agent), Runner(led(RemoteAgent(name="travel", url=url))) as runner:
        assert runner.run("Rome").output == "Lead: Booked: Rome"
        assert runner.run("at once").output == "Lead: Done at once."
        run = runner.run("question")
        assert [(r.kind, r.question, r.path) for r in run.pending] == [("question", "Which city?", ("lead", "travel"))]
        assert answer(runner, run, "Oslo").output == "Lead: Booked: Oslo"
        with pytest.raises(RunError, match=r"'travel' at 127.* failed: No seats"):
            runner.run("fail", run_id="f")
        assert runner.resume("f").output == "Lead: Booked: fail"
        run = runner.start("hold")
        until(lambda: "hold" in agent.heard)
        assert runner.cancel(run.run_id).status == "cancelled" and len(agent.cancelled) == 1
        assert agent.heard == ["Rome", "at once", "question", "Oslo", "fail", "fail", "hold"]


def test_an_sdk_agents_progress_streams_and_a_session_keeps_its_context():
    with sdk_server() as (url, agent), Runner(RemoteAgent(name="travel", url=url)) as runner:
        seen = list(runner.run("Rome", session_id="s", stream=True))
        assert [(e.name, e.data) for e in seen if e.type == "custom"] == [("remote_status", {"text": "Looking"})]
        assert streamed_text(seen) == "Booked: Rome"
        runner.run("Oslo", session_id="s")
        runner.run("Bern", session_id="t")
        assert agent.contexts[0] == agent.contexts[1] != agent.contexts[2]


def test_a_shutdown_leaves_the_task_going_and_a_resume_rejoins_it(tmp_path):
    with sdk_server() as (url, agent):
        remote = RemoteAgent(name="travel", url=url)
        with served(remote, tmp_path / "runs.db") as api:
            id = api.start("hold")
            until(lambda: agent.heard)
        agent.released = True
        with served(remote, tmp_path / "runs.db") as api:
            assert api.settled(id)["output"] == "Booked: hold"
        assert (agent.heard, agent.cancelled) == (["hold"], [])


def test_a_retinues_events_approvals_and_questions_come_into_the_tree():
    with served(desk) as api, Runner(led(RemoteAgent(name="desk", url=api.url))) as runner:
        run = runner.run("refund")
        assert [(r.kind, r.tool, r.arguments["amount"]) for r in run.pending] == [("approval", "refund", 12.5)]
        done = answer(runner, run, Approve(arguments={"order": "A-7", "amount": 5}))
        assert "refunded 5.0 on A-7" in done.output
        told = [(e.name, e.data.get("tool")) for e in runner.events(run.run_id) if isinstance(e, events.CustomEvent)]
        assert told.count(("remote_tool_call_completed", "refund")) == 1
        assert done.usage.by_member["desk"].total_tokens == api.settled(api.ids()[0])["usage"]["total_tokens"] > 0
        assert "too much" in answer(runner, runner.run("refund"), Deny("too much")).output
        assert answer(runner, runner.run("question"), "A-7").output == "Lead: Desk: Billing: Clerk: A-7"
        assert streamed_text(RemoteAgent(name="desk", url=api.url).run("hi", stream=True)) == "Desk: Billing: Clerk: hi"


def test_a_remote_timer_or_approver_is_waited_for_and_not_asked_about():
    @tool(requires_approval=True, approvers=["manager"])
    async def pay(ctx: retinue.Context) -> str:
        """Pay."""
        await ctx.sleep(0.2)
        return "Paid."

    shop = Agent(name="shop", tools=[pay], model=ScriptedModel(call("pay"), "It is paid."))
    tokens = {**TOKENS, "token-of-manager": retinue.Caller("max", roles=["manager"])}
    with served(shop, tokens=tokens) as api, Api(api.url, "token-of-manager") as manager:
        remote = RemoteAgent(name="shop", url=api.url, headers={"Authorization": "Bearer token-of-ada"})
        with Runner(remote) as runner:
            id = runner.start("Pay").run_id
            until(lambda: any(getattr(event, "name", "") == "remote_input_requested" for event in runner.events(id)))
            manager.answer(until(lambda: manager.get("/v1/inbox").json()["runs"])[0], True)
            assert runner.wait(id).output == "It is paid."


def test_an_answer_that_the_server_refuses_is_asked_for_again():
    with served(desk) as api, Runner(RemoteAgent(name="desk", url=api.url)) as runner:
        again = answer(runner, runner.run("refund"), Approve(arguments={"amount": "lots"}))
        assert [request.tool for request in again.pending] == ["refund"]
        assert any("do not fit" in str(e.data) for e in runner.events(again.run_id) if e.type == "custom")
        assert "refunded 12.5" in answer(runner, again, True).output


class Priced(Model):
    provider, name, price = "acme", "large", Price(input=2, output=10)

    async def complete(self, request, deltas):
        usage = Usage(input_tokens=1000, output_tokens=100)
        if request.messages[0].text == "spend":
            await asyncio.sleep(0.05)
            return ModelResponse(tool_calls=[retinue.ToolCall("count", {"n": len(request.messages)})], usage=usage)
        return ModelResponse(text="Hello.", usage=usage)


@tool
def count(n: int) -> int:
    """Count."""
    return n


def test_metadata_and_usage_cross_and_a_limit_stops_the_remote_run():
    labels = {"order": 2**60 + 1, "tags": ["a"]}
    with (
        served(Agent(name="paid", model=Priced(), tools=[count]), tokens=TOKENS) as api,
        Api(api.url, "token-of-bob") as bob,
    ):
        remote = RemoteAgent(
            name="paid", url=api.url, headers=lambda ctx: {"Authorization": f"Bearer token-of-{ctx.user_id}"}
        )
        usage = remote.run("hi", metadata=labels, user_id="bob").usage
        assert (usage.model_calls, usage.total_tokens, usage.cost) == (1, 1100, pytest.approx(0.003))
        assert bob.settled(bob.ids()[0])["metadata"] == labels
        with pytest.raises(LimitError, match="tokens=2000"):
            remote.run("spend", user_id="bob", limits=Limits(tokens=2000))
        assert bob.settled(bob.ids()[0])["status"] == "cancelled"


def test_typed_values_and_files_cross_whole_to_the_member_of_that_name():
    class Order(BaseModel):
        id: int

    @workflow
    async def echo(ctx, input):
        return input.files[0] if isinstance(input, retinue.Message) else input

    with Runner(desk) as first, Runner(echo) as second, hosted(create_app([first, second])) as url:
        typed = RemoteAgent(name="echo", url=url, input_type=Order, output_type=Order)
        for order in (Order(id=7), Order(id=2**60 + 1)):
            assert typed.run(order).output == order
        picture = File(media_type="image/png", data=b"\x89PNG...", name="a.png")
        assert RemoteAgent(name="any", url=f"{url}/a2a/echo").run(["Look", picture]).output == picture
        with pytest.raises(RunError, match=r"has no member 'ecko'\. Did you mean 'echo'"):
            RemoteAgent(name="ecko", url=url).run("hi")


def test_a_cancel_reaches_a_task_that_is_running_or_paused(tmp_path):
    with served(desk) as api, Runner(led(RemoteAgent(name="desk", url=api.url))) as runner:
        run = runner.start((latch := Latch(tmp_path)).task)
        latch.reached()
        runner.cancel(run.run_id)
        runner.cancel(runner.run("question").run_id)
        assert runner.run("refund", session_id="s").status == "paused"
        runner.run("hi", session_id="s", supersede=True)
        assert len(api.ids(status="cancelled")) == 3


def test_a_workflows_deadline_cancels_the_task(tmp_path):
    latch = Latch(tmp_path)

    @workflow
    async def hurried(ctx, url):
        try:
            async with asyncio.timeout(None) as deadline:
                reached = asyncio.ensure_future(asyncio.to_thread(latch.reached))
                reached.add_done_callback(lambda _: deadline.reschedule(0))
                return await ctx.call(RemoteAgent(name="desk", url=url), latch.task)
        except TimeoutError:
            return "Too slow."

    with served(desk) as api:
        assert hurried.run(api.url).output == "Too slow."
        assert len(api.ids(status="cancelled")) == 1


def test_what_the_remote_server_hides_and_its_tools_results_stay_there():
    with served(desk, tokens=TOKENS, hide=["errors"]) as api:
        remote = RemoteAgent(name="desk", url=api.url, headers={"Authorization": "Bearer token-of-ada"})
        with Runner(remote) as runner:
            with pytest.raises(RunError, match="An administrator can see why"):
                runner.run("fail", run_id="r")
            assert "ledger" not in str(runner.events("r"))
            done = answer(runner, runner.run("refund"), True)
            assert "refunded" not in str([event for event in runner.events(done.run_id) if event.type == "custom"])


def test_a_task_that_a_siblings_failure_cancelled_is_in_doubt_on_a_resume(tmp_path):
    latch, tries = Latch(tmp_path), []

    @workflow
    async def flaky(ctx, input):
        await ctx.step(latch.reached)
        tries.append(1)
        return 1 / (len(tries) - 1)

    with served(desk) as api:
        runner = Runner(Parallel(name="both", members=[RemoteAgent(name="desk", url=api.url), flaky]))
        with runner, pytest.raises(RunError, match="ZeroDivisionError"):
            runner.run(latch.task, run_id="r")
        with runner:
            run = runner.resume("r")
            assert [(request.kind, request.tool) for request in run.pending] == [("in_doubt", "desk")]
            assert "By hand" in str(answer(runner, run, Outcome("By hand")).output)
        assert api.ids() == api.ids(status="cancelled") != []


def test_a_resume_resumes_a_retinues_failed_run():
    done = []

    @workflow
    async def flaky(ctx, input):
        await ctx.step(lambda: done.append("charged"))
        done.append("tried")
        return 1 / (len(done) - 2)

    with served(flaky) as api, Runner(RemoteAgent(name="flaky", url=api.url)) as runner:
        with pytest.raises(RunError, match=r"failed: .*ZeroDivisionError"):
            runner.run("Go", run_id="r")
        assert runner.resume("r").output == 1 and done == ["charged", "tried", "tried"]


def test_a_fork_on_recorded_tools_and_a_check_send_nothing():
    with sdk_server() as (url, agent), Runner(led(RemoteAgent(name="travel", url=url))) as runner:
        done, paused = runner.run("Rome"), runner.run("question")
        assert runner.fork(done.run_id, at=0, tools="recorded").output == "Lead: Booked: Rome"
        runner.cancel(runner.fork(paused.run_id, at=0, tools="recorded").run_id)
        assert runner.check_open_runs() == []
        assert (agent.heard, agent.cancelled) == (["Rome", "question"], [])


def test_an_echoed_credential_reaches_no_event_log_or_journal(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "retinue")
    with sdk_server() as (url, _):
        remote = RemoteAgent(name="travel", url=url, headers={"Authorization": f"Bearer {SECRET}"})
        seen = list(remote.run("echo", db=tmp_path / "runs.db", stream=True))
    assert seen[-1].output == "Booked: [hidden]"
    assert SECRET not in f"{seen}{caplog.text}{[path.read_bytes() for path in tmp_path.glob('runs.db*')]}"


async def slow(request):
    await request.body()
    await request.receive()  # until the client leaves
    return Response()


FAULTS = {
    "slow": (slow, r"did not answer within 1 s\. The message may have taken effect"),
    "large": (lambda _: Response(b" " * 20_000), r"over 10,000 bytes .* may have taken effect"),
    "malformed": (lambda _: Response("<html>"), r"malformed answer .* may have taken effect"),
    "empty": (lambda _: JSONResponse({"jsonrpc": "2.0", "id": 1, "result": {"task": {}}}), "names no task"),
    "broken": (lambda r: Response(r.headers["x-key"], 500), r"HTTP 500: \[hidden\]\. The message may have"),
    "refusing": (lambda _: Response(status_code=401), r"check the credentials.* had no effect"),
}


def faulty(respond, place="/"):
    interface = {"url": place, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    card = JSONResponse({"name": "x", "supportedInterfaces": [interface], "capabilities": {"streaming": True}})
    return hosted(
        Starlette(routes=[Route("/.well-known/agent-card.json", card), Route("/", respond, methods=["POST"])])
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_server_gives_an_error_that_names_it_and_says_what_is_known(fault):
    respond, expected = FAULTS[fault]
    with faulty(respond) as url:
        timeout = 1 if fault == "slow" else 60
        remote = RemoteAgent(
            name="travel", url=url, headers={"X-Key": SECRET}, timeout=timeout, max_result_bytes=10_000
        )
        with Runner(remote) as runner:
            with pytest.raises(RunError, match=f"'travel' at 127.*{expected}"):
                runner.run("Go", run_id="r")
            assert SECRET not in str(runner.events("r"))
            if fault != "refusing":
                assert [request.kind for request in runner.resume("r").pending] == ["in_doubt"]


def test_a_server_that_is_down_or_points_elsewhere_is_sent_nothing():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(RunError, match=r"'travel' at 127.* cannot be reached .* Nothing was sent"):
            RemoteAgent(name="travel", url=nowhere).run("Go")
        with faulty(slow, nowhere) as url, pytest.raises(RunError, match="not sent your headers"):
            RemoteAgent(name="travel", url=url, headers={"X-Key": SECRET}).run("Go")


@pytest.mark.parametrize(
    "options",
    [{"url": "localhost"}, {"url": f"http://a:{SECRET}@localhost"}, {"headers": {"A": f"{SECRET}\nB"}}, {"timeout": 0}],
    ids=range(4),
)
def test_a_wrong_definition_is_refused_without_quoting_it(options):
    with pytest.raises(ConfigError, match="travel") as caught:
        RemoteAgent(**{"name": "travel", "url": "http://localhost", **options})
    assert SECRET not in str(caught.value)


def test_an_agent_file_names_a_remote_agent(tmp_path, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", "token-of-ada")
    with served(desk, tokens=TOKENS) as api:
        remote = f"- name: desk\n  url: {api.url}\n  headers:\n    Authorization: Bearer ${{DESK_TOKEN}}"
        (tmp_path / "lead.md").write_text(f"---\nname: lead\nremote_agents:\n{remote}\n---\nDelegate.\n")
        model = ScriptedModel(call("ask_desk", task="hi"), "Done.")
        assert retinue.load(tmp_path / "lead.md").run("Go", model=model).output == "Done."
        assert model.requests[-1].messages[-1].text == "Desk: Billing: Clerk: hi"
