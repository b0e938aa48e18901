"""Agents and teams on every API."""

import json
from itertools import pairwise

import pytest
from providers.dialects import chunk, says
from providers.rules import assert_valid
from providers.server import CLASSES, HANG_UP, Reply, sse
from pydantic import BaseModel

from retinue import Agent, Handoff, ModelError, RunError, Runner, tool
from retinue.events import TextDeltaEvent, TextResetEvent
from retinue.models import Fallback, Price

SECRET = "U0VDUkVUU0VDUkVU"
PARIS = [("weather", {"city": "Paris"})]


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}."


def finish(runner, stream, text="go"):
    if not stream:
        return runner.run(text)
    events = runner.run(text, stream=True)
    list(events)
    return events.result


def test_reasoning_goes_back_unchanged_after_a_resume_from_disk(server, api, stream, tmp_path):
    def runner():
        agent = Agent(name="a", model=server.model(api), tools=[tool(requires_approval=True)(weather)])
        return Runner(agent, db=tmp_path / "runs.db")

    server.replies = [says(api, "Looking.", PARIS, secret=SECRET), says(api, "Sunny.")]
    with runner() as first:
        paused = finish(first, stream)
    with runner() as second:
        assert second.resume(paused.run_id, answers={paused.pending[0].id: True}).output == "Sunny."
    assert_valid(api, server.body)
    sent = json.dumps(server.body)
    assert sent.count(f'"{SECRET}"') == 1 and "Looking." in sent and "Sunny in Paris." in sent


@pytest.mark.parametrize("receiving", CLASSES)
def test_a_conversation_is_handed_to_any_provider_without_the_senders_reasoning(server, other, api, receiving):
    replies = says(api, "", PARIS, secret=SECRET), says(api, "", [("transfer_to_b", {})], secret=SECRET)
    sender = Agent(name="a", model=server.model(api, *replies), tools=[weather])
    receiver = Agent(name="b", model=other.model(receiving, says(receiving, "Done.")))
    assert Handoff(name="desk", members=[sender, receiver]).run("go").output == "Done."
    assert_valid(receiving, other.body)
    sent = json.dumps(other.body)
    assert "Sunny in Paris." in sent and SECRET not in sent and "Hm." not in sent


def test_a_handoff_within_one_provider_leaves_no_reasoning_without_its_call(server, api):
    model = server.model(api, says(api, "", [("transfer_to_b", {})], secret=SECRET), says(api, "Done."))
    members = [Agent(name="a"), Agent(name="b")]
    assert Handoff(name="desk", members=members, model=model).run("go").output == "Done."
    assert_valid(api, server.body)


def test_each_request_starts_with_the_bytes_of_the_one_before(server, api, tmp_path):
    calling = says(api, "", PARIS, secret=SECRET)
    server.replies = [calling, calling, says(api, "Sunny.", secret=SECRET), says(api, "Bye.")]
    for text in "Weather?", "Thanks.":
        agent = Agent(name="a", instructions="Be brief.", model=server.model(api), tools=[weather])
        with Runner(agent, db=tmp_path / "runs.db") as runner:
            runner.run(text, session_id="s")
    bodies = [seen.raw for seen in server.requests]
    assert len(bodies) == 4
    assert all(later.startswith(earlier[:-2]) for earlier, later in pairwise(bodies))


def test_reasoning_that_the_provider_no_longer_accepts_is_left_out(server):
    refusal = Reply({"error": {"message": "messages.1.content.0: Invalid `signature` in `thinking` block."}}, 400)
    api = "anthropic"
    replies = says(api, "", PARIS, secret=SECRET), refusal, says(api, "", [("weather", {"city": "Rome"})]), refusal
    with pytest.raises(RunError, match="signature"):
        Agent(name="a", model=server.model(api, *replies), tools=[weather]).run("go")
    assert [SECRET.encode() in seen.raw for seen in server.requests] == [False, True, False, False]


def test_a_free_form_output_is_validated_here(server, api):
    class Scores(BaseModel):
        scores: dict[str, int]

    model = server.model(api, says(api, '{"scores": {"a": "many"}}'), says(api, '{"scores": {"a": 1}}'))
    assert Agent(name="a", model=model, output_type=Scores).run("go").output == Scores(scores={"a": 1})
    assert b'"strict":true' not in server.requests[0].raw


@pytest.mark.parametrize(("ending", "kind"), [("length", "truncated"), ("refusal", "refusal")])
def test_a_cut_or_refused_reply_fails_the_run(server, api, ending, kind):
    with pytest.raises(RunError) as caught:
        Agent(name="a", model=server.model(api, says(api, "So", ending=ending))).run("go")
    assert caught.value.__cause__.kind == kind


def test_a_fallback_drops_the_partial_text_and_bills_the_model_that_answered(server, other):
    first = server.model("openai-chat", (sse(chunk(content="Goodb")), HANG_UP), price=Price(input=99, output=99))
    second = other.model("anthropic", says("anthropic", "Hello"), price=Price(input=1, output=2))
    events = Agent(name="a", model=Fallback(first, second)).run("go", stream=True)
    shown = [
        e.text if isinstance(e, TextDeltaEvent) else "|"
        for e in events
        if isinstance(e, TextDeltaEvent | TextResetEvent)
    ]
    assert "".join(shown) == "Goodb|Hello"
    assert events.result.usage.cost == pytest.approx(0.0011)


def test_a_fallback_that_runs_out_names_every_failure(server, other):
    first, second = server.model("openai-chat", Reply("Down", 500)), other.model("gemini", Reply("Busy", 429))
    with pytest.raises(RunError, match=r"Down.*Busy") as caught:
        Agent(name="a", model=Fallback(first, second)).run("go")
    assert isinstance(caught.value.__cause__, ModelError) and caught.value.__cause__.kind == "rate_limit"


class City(BaseModel):
    name: str


@pytest.mark.parametrize(
    ("api", "message"),
    [
        ("openai-chat", "This model does not support response format `json_schema`."),
        ("openai-responses", "'text.format' of type 'json_schema' is not supported with this model."),
        ("anthropic", "The compiled grammar is too large, which would cause performance issues."),
        ("gemini", "Function calling with a response mime type: 'application/json' is unsupported"),
    ],
)
def test_an_output_schema_that_the_provider_refuses_is_asked_for_in_words_from_then_on(server, api, message):
    refusal = Reply({"error": {"message": message}}, 400)
    agent = Agent(name="a", model=server.model(api, refusal, says(api, '{"name": "Oslo"}')), output_type=City)
    assert agent.run("go").output == agent.run("go").output == City(name="Oslo")
    assert [b"JSON Schema" in seen.raw for seen in server.requests] == [False, True, True]


def test_a_refusal_that_words_do_not_mend_is_raised_and_the_schema_is_kept(server):
    refusal = Reply({"error": {"message": "Invalid schema for function 'f'"}}, 400)
    model = server.model("openai-chat", refusal, refusal, says("openai-chat", '{"name": "Oslo"}'))
    agent = Agent(name="a", model=model, output_type=City)
    with pytest.raises(RunError, match="Invalid schema"):
        agent.run("go")
    agent.run("go")
    assert ["response_format" in seen.body for seen in server.requests] == [True, False, True]


def phased(*items):
    """A reply of the Responses API. A (phase, text) is a message."""
    output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SECRET}]
    for phase, text in items:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        fields = {"role": "assistant", "status": "completed", "phase": phase, "content": content}
        output.append({"type": "message", "id": f"msg_{len(output)}", **fields})
    whole = {"status": "completed", "output": output}
    deltas = [{"type": "response.output_text.delta", "delta": text} for _, text in items]
    return lambda seen: sse(*deltas, {"type": "response.completed", "response": whole}) if seen.streams else whole


def test_commentary_is_no_part_of_the_final_answer(server, stream):
    reply = phased(("commentary", '{"name": "Looking"}'), ("final_answer", '{"name": "Oslo"}'))
    with Runner(Agent(name="a", model=server.model("openai-responses", reply), output_type=City)) as runner:
        assert finish(runner, stream).output == City(name="Oslo")
    assert len(server.requests) == 1


@pytest.mark.parametrize("answer", [[("final_answer", "Oslo.")], [("final_answer", "")], []])
def test_commentary_goes_back_in_its_place_and_is_the_text_if_nothing_else_is_said(server, answer):
    items = [("commentary", "Looking."), *answer]
    said = [(phase, text) for phase, text in items if text]
    with Runner(Agent(name="a", model=server.model("openai-responses", phased(*items)))) as runner:
        assert [runner.run("go", session_id="s").output for _ in range(2)] == [said[-1][1]] * 2
    assert_valid("openai-responses", server.body)
    _, reasoning, *returned, _ = server.body["input"]
    assert reasoning["encrypted_content"] == SECRET
    assert [(item["phase"], item["content"][0]["text"]) for item in returned] == said


def test_the_work_of_geminis_own_tools_goes_back_unchanged(server, stream):
    search = {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB"}
    parts = [
        {"text": "Looking."},
        {"toolCall": {**search, "args": {"queries": ["capital of France"]}}, "thoughtSignature": "QUFB"},
        {"toolResponse": {**search, "response": {"found": "Paris"}}, "thoughtSignature": "QkJC"},
        {"executableCode": {"language": "PYTHON", "code": "print(1)"}, "thoughtSignature": "Q0ND"},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}},
        {"functionCall": {"id": "c1", "name": "weather", "args": {"city": "Paris"}}, "thoughtSignature": "RERE"},
    ]
    reply = {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}
    model = server.model("gemini", sse(reply) if stream else reply, says("gemini", "Sunny."))
    with Runner(Agent(name="a", model=model, tools=[weather])) as runner:
        assert finish(runner, stream).output == "Sunny."
    assert_valid("gemini", server.body)
    assert server.body["contents"][1]["parts"] == parts
