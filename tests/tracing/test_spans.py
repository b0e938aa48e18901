import asyncio
import json
import sys

import pytest
from opentelemetry import trace
from providers.dialects import says
from providers.server import Reply, Server

from retinue import (
    Agent,
    ConfigError,
    File,
    Handoff,
    ModelError,
    ModelResponse,
    Parallel,
    RunError,
    Runner,
    Team,
    ToolError,
    Usage,
    otel,
    tool,
    workflow,
)
from retinue.models import Fallback
from retinue.testing import ScriptedModel, call

CHAT = f"chat {ScriptedModel().name}"


def run(member, input, **options):
    return member.run(input, **options)


def run_async(member, input, **options):
    return asyncio.run(member.run_async(input, **options))


def stream(member, input, **options):
    return list(member.run(input, stream=True, **options))


def stream_async(member, input, **options):
    async def main():
        return [event async for event in member.run_async(input, stream=True, **options)]

    return asyncio.run(main())


def desk(traces):
    def look_up(order: str) -> str:
        """Find an order."""
        with traces.span("SELECT"):
            return "private result"

    clerk_model = ScriptedModel(call("look_up", order="private argument"), "private answer")
    clerk = Agent(name="clerk", instructions="private instructions", tools=[look_up], model=clerk_model)
    return Team(name="desk", members=[clerk], model=ScriptedModel(call("ask_clerk", task="private task"), "done"))


@pytest.mark.parametrize("way", [run, run_async, stream, stream_async])
def test_spans_nest_as_the_tree_does_under_the_callers_span(traces, way):
    with traces.span("request") as request:
        way(desk(traces), "go", metadata={"tenant": "acme"})
        assert trace.get_current_span() is request
    assert traces.outline() == [
        "request",
        "  invoke_agent desk",
        f"    {CHAT}",
        "    execute_tool ask_clerk",
        "      invoke_agent clerk",
        f"        {CHAT}",
        "        execute_tool look_up",
        "          SELECT",
        f"        {CHAT}",
        f"    {CHAT}",
    ]
    ours = [span for span in traces.spans if span.instrumentation_scope.name == "retinue"]
    assert {span.attributes["retinue.metadata.tenant"] for span in ours} == {"acme"}
    assert traces.errors() == {}


def test_a_later_run_does_not_inherit_an_earlier_callers_span(traces):
    with Runner(Agent(name="a", model=ScriptedModel("1", "2"))) as runner:
        with traces.span("request"):
            runner.run("go")
        runner.run("go")
    assert traces.outline() == ["request", "  invoke_agent a", f"    {CHAT}", "invoke_agent a", f"  {CHAT}"]


def test_a_background_run_sits_under_the_span_that_started_it(traces):
    with Runner(Agent(name="a", model=ScriptedModel("1"))) as runner:
        with traces.span("request"):
            started = runner.start("go")
        runner.wait(started.run_id)
    assert traces.outline() == ["request", "  invoke_agent a", f"    {CHAT}"]


def test_overlapping_members_keep_their_own_spans(traces):
    both = asyncio.Barrier(2)

    async def work(name: str) -> str:
        await both.wait()
        with traces.span(f"inside {name}"):
            await both.wait()
        return "ok"

    members = [Agent(name=n, tools=[work], model=ScriptedModel(call("work", name=n), "done")) for n in "ab"]
    Parallel(name="both", members=members).run("go")
    by_id = {span.context.span_id: span for span in traces.spans}
    for name in "ab":
        assert by_id[traces.one(f"inside {name}").parent.span_id].attributes["retinue.path"] == ("both", name)
        assert by_id[traces.one(f"invoke_agent {name}").parent.span_id].name == "invoke_workflow both"


def test_a_workflows_own_spans_enclose_its_steps_and_calls(traces):
    writer = Agent(name="writer", model=ScriptedModel("text"))

    def save(text):
        with traces.span("INSERT"):
            return 1

    @workflow
    async def publish(ctx, input):
        with traces.span("drafting"):
            text = await ctx.call(writer, input)
        return await ctx.step(save, text)

    publish.run("go")
    lines = traces.outline()
    assert lines[:4] == ["invoke_workflow publish", "  drafting", "    invoke_agent writer", f"      {CHAT}"]
    assert (lines[4].startswith("  step "), lines[4].endswith("save"), lines[5:]) == (True, True, ["    INSERT"])


def test_attributes_follow_the_conventions(traces):
    usage = Usage(input_tokens=30, output_tokens=7, cached_tokens=20)
    agent = Agent(name="a", model=ScriptedModel(ModelResponse(text="hi", usage=usage)))
    metadata = {"n": 1, "tags": ["x"], "deep": {"a": [1]}, "none": None, "big": 2**70, "odd": "\ud800"}
    with Runner(agent) as runner:
        result = runner.run("go", session_id="s", user_id="u", metadata=metadata)
    chat = traces.one(CHAT)
    assert chat.kind is trace.SpanKind.CLIENT
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": agent.model.provider,
        "gen_ai.request.model": agent.model.name,
        "gen_ai.agent.name": "a",
        "gen_ai.conversation.id": "s",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "user.id": "u",
        "retinue.root_run_id": result.run_id,
        "retinue.metadata.n": 1,
        "retinue.metadata.tags": ("x",),
        "retinue.metadata.deep": '{"a":[1]}',
        "retinue.metadata.big": str(2**70),
        "retinue.metadata.odd": "\\ud800",
    }
    assert {key: chat.attributes.get(key) for key in expected} == expected
    assert traces.one("invoke_agent a").attributes["retinue.usage.input_tokens"] == 30


def test_nothing_that_was_said_is_recorded_by_default(traces):
    desk(traces).run("private input")
    with pytest.raises(RunError):
        Agent(name="a", model=ScriptedModel(ModelError("private prompt", status=429, kind="rate_limit"))).run("go")
    assert "private" not in "".join(span.to_json() for span in traces.spans)
    assert traces.one("invoke_agent a").status.description == "ModelError (rate_limit, HTTP 429)"


def test_content_is_recorded_on_request(traces):
    otel.instrument(traces.provider, content=True)
    desk(traces).run(["look", File(media_type="image/png", data=b"\x89PNG")])
    last = [span for span in traces.named(CHAT) if span.attributes["gen_ai.agent.name"] == "clerk"][-1].attributes
    look_up = traces.one("execute_tool look_up").attributes
    call_id = look_up["gen_ai.tool.call.id"]
    assert [message["parts"] for message in json.loads(last["gen_ai.input.messages"])] == [
        [{"type": "text", "content": "private task"}],
        [{"type": "tool_call", "id": call_id, "name": "look_up", "arguments": {"order": "private argument"}}],
        [{"type": "tool_call_response", "id": call_id, "response": "private result"}],
    ]
    assert "private instructions" in json.loads(last["gen_ai.system_instructions"])[0]["content"]
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "private answer"}]
    assert json.loads(look_up["gen_ai.tool.call.arguments"]) == {"order": "private argument"}
    assert look_up["gen_ai.tool.call.result"] == "private result"
    (given,) = json.loads(traces.one("invoke_agent desk").attributes["gen_ai.input.messages"])
    assert [part["content"] for part in given["parts"]] == ["look", "[image/png file]"]


def broken(**options):
    def explode() -> str:
        raise KeyError("private key")

    return Agent(name="a", tools=[explode], model=ScriptedModel(call("explode"), "done"), **options)


def test_a_failure_marks_every_span_that_it_passes_through(traces):
    otel.instrument(traces.provider, content=True)
    with pytest.raises(RunError):
        broken().run("go")
    assert traces.errors() == {"execute_tool explode": "KeyError", "invoke_agent a": "KeyError"}
    assert "private key" in traces.one("execute_tool explode").status.description


def test_a_contained_failure_marks_only_the_call_that_failed(traces):
    broken(on_error="report").run("go")
    assert traces.one("execute_tool explode")
    assert traces.errors() == {"execute_tool explode": "KeyError"}
    assert [event.name for event in traces.one("invoke_agent a").events] == ["retinue.failure_contained"]
    assert "private" not in "".join(span.to_json() for span in traces.spans)


def test_a_models_slips_mark_the_tool_and_not_the_run(traces):
    def find() -> str:
        raise ToolError("private hint")

    Agent(name="a", tools=[find], model=ScriptedModel([call("find"), call("nothing")], "done")).run("go")
    assert traces.errors() == {"execute_tool find": "ToolError", "execute_tool nothing": "ToolError"}
    assert "private" not in "".join(span.to_json() for span in traces.spans)


@pytest.mark.parametrize(("answer", "status"), [(True, "completed"), (False, "denied")])
def test_a_pause_is_no_error_and_a_resume_traces_only_new_work(traces, answer, status):
    @tool(requires_approval=True)
    def refund() -> str:
        return "ok"

    clerk = Agent(name="clerk", tools=[refund], model=ScriptedModel(call("refund"), "done"))
    with Runner(Team(name="desk", members=[clerk], model=ScriptedModel(call("ask_clerk", task="t"), "done"))) as runner:
        paused = runner.run("go")
        runner.resume(paused.run_id, answers={paused.pending[0].id: answer})
    for name in ("invoke_agent desk", "execute_tool ask_clerk", "invoke_agent clerk"):
        assert [span.attributes["retinue.status"] for span in traces.named(name)] == ["paused", "completed"]
    assert traces.one("execute_tool refund").attributes["retinue.status"] == status
    assert (len(traces.named(CHAT)), traces.errors()) == (4, {})


def test_a_handoff_is_marked_on_the_span_of_its_conversation(traces):
    members = [Agent(name="a", model=ScriptedModel(call("transfer_to_b"))), Agent(name="b", model=ScriptedModel("hi"))]
    Handoff(name="desk", members=members).run("go")
    (event,) = traces.one("invoke_workflow desk").events
    assert (event.name, dict(event.attributes)) == ("retinue.handoff", {"retinue.source": "a", "retinue.target": "b"})


def waiting_desk():
    """Never finishes, so a reader that leaves always leaves work under way."""

    async def wait() -> str:
        await asyncio.Event().wait()

    clerk = Agent(name="clerk", tools=[wait], model=ScriptedModel(call("wait")))
    return Team(name="desk", members=[clerk], model=ScriptedModel(call("ask_clerk", task="t")))


def is_last(event):
    return event.type == "tool_call_started" and event.tool == "wait"


def test_break_on_any_event_closes_every_span(traces):
    for stop in range(100):
        with Runner(waiting_desk()) as runner, traces.span("request") as request:
            for seen, event in enumerate(runner.run("go", stream=True)):  # noqa: B007
                if seen == stop:
                    break
            assert trace.get_current_span() is request
        assert traces.started == len(traces.spans)
        assert traces.named("invoke_agent desk")[stop].attributes["retinue.status"] == "cancelled"
        if is_last(event):
            break
    assert (stop >= 7, traces.errors()) == (True, {})


def test_break_on_any_async_event_closes_every_span_and_leaves_no_task(traces):
    async def leave_at(stop):
        async with Runner(waiting_desk()) as runner:
            seen = 0
            async for event in runner.run_async("go", stream=True):  # noqa: B007
                if seen == stop:
                    break
                seen += 1
        assert traces.started == len(traces.spans)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            assert "async_generator" in repr(task)  # asyncio's own, closing the iterator that was left
            await task
        assert not trace.get_current_span().get_span_context().is_valid
        return event

    assert next(stop for stop in range(100) if is_last(asyncio.run(leave_at(stop)))) >= 7
    assert traces.errors() == {}


def test_instrumenting_twice_traces_once_and_uninstrument_lets_a_run_finish(traces):
    def switch_off() -> str:
        otel.uninstrument()
        return "off"

    otel.instrument(traces.provider)
    agent = Agent(name="a", tools=[switch_off], model=ScriptedModel(call("switch_off"), "done", "untraced"))
    agent.run("go")
    agent.run("go")
    assert traces.outline() == ["invoke_agent a", f"  {CHAT}", "  execute_tool switch_off", f"  {CHAT}"]


def test_a_missing_api_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ConfigError, match=r"\.\[otel\]"):
        otel.instrument()


def test_a_call_that_falls_back_names_the_model_that_answered(traces):
    with Server() as first, Server() as second:
        down = first.model("openai-chat", Reply("", 503), name="asked")
        model = Fallback(down, second.model("gemini", says("gemini", "Hi"), name="spare"))
        Agent(name="a", model=model).run("go")
    values = traces.one("chat asked").attributes
    assert (values["gen_ai.provider.name"], values["gen_ai.response.model"]) == ("gcp.gemini", "spare")
    (failed,) = traces.one("chat asked").events
    assert failed.name == "retinue.model_failed"
    assert (failed.attributes["gen_ai.request.model"], failed.attributes["error.type"]) == ("asked", "overloaded")


def test_a_span_names_the_model_as_the_provider_does(traces):
    with Server() as server:
        reply = {"model": "gpt-5-2025-08-07", "choices": [{"message": {"content": "Hi"}}]}
        Agent(name="a", model=server.model("openai-chat", reply, name="mine")).run("go")
    assert traces.one("chat mine").attributes["gen_ai.response.model"] == "gpt-5-2025-08-07"


def test_an_input_that_only_looks_like_messages_is_recorded_as_data(traces):
    otel.instrument(traces.provider, content=True)
    data = [{"role": "user", "files": [{"media_type": "image/png"}]}]
    Agent(name="a", model=ScriptedModel("Hello.")).run(data)
    (message,) = json.loads(traces.one("invoke_agent a").attributes["gen_ai.input.messages"])
    assert json.loads(message["parts"][0]["content"]) == data
