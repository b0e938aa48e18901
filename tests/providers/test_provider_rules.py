"""The providers' own rules: paused turns, endings, errors, reasoning options and names."""

import json

import brotli
import pytest
from providers.dialects import SEARCH, chunk, claude, forms, gemini, says, text_block
from providers.rules import assert_valid
from providers.server import HANG_UP, Recorder, Reply, complete, sse

from retinue import Agent, Message, ModelError, RunError, Runner
from retinue.core.messages import ToolSpec

CHAT, RESPONSES = "openai-chat", "openai-responses"


def failure(model, **fields):
    with pytest.raises(ModelError) as caught:
        complete(model, **fields)
    return caught.value


SUMMARY = {"type": "compaction", "content": "Tides.", "encrypted_content": "abc"}


def test_a_turn_that_claude_pauses_twice_is_one_reply(server, stream):
    pauses = (
        claude([text_block("Looking. "), SEARCH], "pause_turn", container={"id": "c1"}),
        claude([SUMMARY], "compaction"),
    )
    model, deltas = server.model("anthropic", *pauses, claude([text_block("Noon.")])), Recorder() if stream else None
    response = complete(model, deltas=deltas)
    assert (response.text, response.usage.input_tokens, response.usage.model_calls) == ("Looking. Noon.", 21, 1)
    assert server.body["messages"][1:] == [{"role": "assistant", "content": [text_block("Looking. "), SEARCH, SUMMARY]}]
    assert server.body["container"] == "c1" and (not stream or deltas.said == response.text)
    complete(model, [Message("user", "go"), Message("assistant", response.text, reasoning=tuple(response.reasoning))])
    assert server.body["messages"][1]["content"] == [text_block("Looking. "), SEARCH, SUMMARY, text_block("Noon.")]


def test_a_gemini_reply_is_continued_with_its_latest_token(server, stream):
    parts = [gemini(word, "CONTINUATION", continuationToken=word) for word in "ab"]
    response = complete(server.model("gemini", *parts, gemini("c", "STOP")), deltas=Recorder() if stream else None)
    assert (response.text, response.finish_reason, response.usage.output_tokens) == ("abc", "stop", 9)
    assert [seen.body.get("continuationToken") for seen in server.requests] == [None, "a", "b"]


def test_a_turn_that_never_ends_is_cut_short(server):
    assert complete(server.model("anthropic", claude([SEARCH], "pause_turn"))).finish_reason == "length"
    assert len(server.requests) == 21


@pytest.mark.parametrize(
    ("api", "reply", "kind"),
    [
        ("anthropic", claude([text_block("First,")], "server_timeout"), "timeout"),
        ("gemini", gemini("First,", "OTHER"), "server"),
        ("gemini", gemini("First,", "CONTINUATION"), "truncated"),
        (CHAT, sse(chunk("OTHER", content="First,")), "server"),
        (CHAT, sse(chunk("recitation", content="First,")), "refusal"),
    ],
)
def test_half_an_answer_is_not_taken_for_a_whole(server, api, reply, kind):
    with pytest.raises(RunError) as caught:
        Agent(name="a", model=server.model(api, reply)).run("go")
    assert caught.value.__cause__.kind == kind


def failed(code):
    return {"status": "failed", "output": [], "error": {"code": code, "message": "No."}}


def capped(code):
    return Reply({"error": {"type": "rate_limit_error", "message": "No.", "details": {"error_code": code}}}, 429)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        *((failed(code), "refusal") for code in ("bio_policy", "misalignment_policy_violation", "invalid_prompt")),
        *((failed(code), "bad_request") for code in ("empty_image_file", "data_residency_mismatch", "invalid_image")),
        (failed("failed_to_download_image"), "bad_request"),
        (failed("image_file_too_large"), "too_large"),
        (capped("linked_organization_spend_limit_reached"), "rate_limit"),
    ],
)
def test_a_block_a_bad_input_or_a_spending_limit_is_not_sent_again(server, reply, kind):
    assert failure(server.model(RESPONSES, reply, retries=2)).kind == kind and len(server.requests) == 1


def test_the_provider_can_ask_for_a_retry(server):
    again = Reply("", 400, {"x-should-retry": "true", "Retry-After": "0"})
    assert complete(server.model(CHAT, again, says(CHAT, "Hi"), retries=1)).text == "Hi"


def test_a_request_that_the_server_had_time_to_work_on_is_not_sent_again(server, monkeypatch):
    monkeypatch.setattr("retinue.models.transport._STALE_SECONDS", 0.01)
    model = server.model(CHAT, says(CHAT, "Hi"), lambda _: server.over.wait(0.05) or HANG_UP)
    with Runner(Agent(name="a", model=model)) as runner:
        runner.run("go")
        with pytest.raises(RunError, match="broke"):
            runner.run("go")
    assert len(server.requests) == 2


@pytest.mark.parametrize("keep_alive", [": wait\n\n", "\n", sse({"choices": []})])
def test_a_reply_of_keep_alives_meets_the_total_timeout(server, keep_alive):
    steps = (keep_alive, lambda: server.over.wait(0.01)) * 6000
    error = failure(server.model(CHAT, steps, total_timeout=0.1, retries=2))
    assert error.kind == "timeout" and "total_timeout=" in str(error) and error.attempts == 1


def test_a_brotli_reply_is_read_within_the_size_limit(server):
    packed = brotli.compress(json.dumps(forms(CHAT, "x" * 100_000)[0]).encode())
    model = server.model(CHAT, Reply((packed[:20], packed[20:]), headers={"Content-Encoding": "br"}))
    assert len(complete(model).text) == 100_000
    assert failure(server.model(CHAT, max_reply_bytes=5000)).kind == "too_large"


@pytest.mark.parametrize(
    ("api", "name", "asked", "sent"),
    [
        ("anthropic", "claude-opus-4-7", 4000, '"effort":"low"'),
        ("anthropic", "claude-sonnet-4-6", 4000, '"budget_tokens":4000'),
        ("anthropic", "claude-opus-4-6", "xhigh", '"effort":"high"'),
        ("gemini", "gemini-2.5-pro", "none", '"thinkingBudget":128'),
        ("gemini", "gemini-2.5-flash", "none", '"thinkingBudget":0'),
        ("gemini", "gemini-2.5-flash", 99_000, '"thinkingBudget":24576'),
        ("gemini", "gemini-3.1-pro-preview", "minimal", '"thinkingLevel":"LOW"'),
        (CHAT, "gemini-2.5-pro", "none", '"reasoning_effort":"low"'),
        (RESPONSES, "gpt-5-mini", "none", '"effort":"minimal"'),
    ],
)
def test_a_model_is_asked_for_the_nearest_reasoning_that_it_has(server, api, name, asked, sent):
    complete(server.model(api, says(api, "Hi"), name=name, reasoning=asked))
    assert sent in server.requests[0].raw.decode()


@pytest.mark.parametrize(
    ("asked", "complaint", "accepted"),
    [
        (
            "max",
            "Unsupported value (reasoning.effort). Supported values are: 'low', and 'high'.",
            {"effort": "high", "summary": "auto"},
        ),
        ("none", "Unsupported parameter: 'reasoning.effort' is not supported with this model.", None),
        ("low", "Your organization must be verified to generate summaries (reasoning.summary).", {"effort": "low"}),
    ],
)
def test_a_refused_effort_is_replaced_once_and_with_a_warning(server, caplog, asked, complaint, accepted):
    def answer(seen):
        return says(RESPONSES, "Hi")(seen) if seen.body.get("reasoning") == accepted else Reply(complaint, 400)

    model = server.model(RESPONSES, answer, reasoning=asked)
    assert complete(model).text == "Hi" and "`reasoning`" in caplog.text
    before = len(server.requests)
    assert complete(model).text == "Hi" and len(server.requests) == before + 1


def test_reasoning_that_a_model_cannot_do_at_all_is_an_error(server):
    model = server.model(CHAT, Reply("Unrecognized request argument: reasoning_effort", 400), reasoning="high")
    assert failure(model).kind == "bad_request" and len(server.requests) == 1


def test_geminis_thoughts_signature_and_tokens_are_read_through_a_gateway(server):
    signed = {"google": {"thought_signature": "c2ln"}}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 55}
    events = chunk(content="<thought>Hm.</thought>Go"), {**chunk("stop", extra_content=signed), "usage": usage}
    model = server.model(CHAT, sse(*events), name="google/gemini-3-flash")
    response = complete(model)
    assert (response.text, response.usage.output_tokens, response.usage.reasoning_tokens) == ("Go", 45, 40)
    complete(model, [Message("assistant", "Go", reasoning=tuple(response.reasoning))])
    assert server.body["messages"][0] == {"role": "assistant", "content": "Go", "extra_content": signed}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("Hm.\n</think>\n\nNine.", "Nine."),
        ("Hm.</think>Nine.", "Nine."),
        ("So nine. </think> Nine.", "Nine."),
        ('```json\n{"a": 3}\n```\nNo.\n</think>\n{"a": 8}', '{"a": 8}'),
        ("They ask about `</think>`.\n</think>\nIt is `</think>`.", "It is `</think>`."),
        ("</think>Nine.", "Nine."),
        ("It ends with `</think>`.", None),
        ("The tag </think> ends it.", None),
        ("Write <think>a</think> first.", None),
        ("```\n</think>\n```", None),
        ('{"tag": "a</think>b"}', None),
    ],
)
def test_text_before_a_lone_closing_tag_is_reasoning_unless_the_tag_is_only_mentioned(server, content, said):
    events, deltas = [chunk(content=content[start : start + 3]) for start in range(0, len(content), 3)], Recorder()
    response = complete(server.model(CHAT, sse(*events, chunk("stop"))), deltas=deltas)
    assert response.text == deltas.said == (said or content)
    assert deltas.thought == "".join(item.text for item in response.reasoning)


def test_once_a_model_has_shown_the_habit_its_reasoning_is_never_streamed_as_text(server):
    class Watcher(Recorder):
        resets = 0

        def reset(self):
            self.resets += 1
            super().reset()

    model, seen = server.model(CHAT, *[says(CHAT, "Hm.</think> Nine.")] * 2, says(CHAT, "Ten.")), []
    for _ in range(4):
        complete(model, deltas=(deltas := Watcher()))
        seen.append((deltas.thought, deltas.said, deltas.resets))
    assert seen == [("Hm.", "Nine.", 1), ("Hm.", "Nine.", 0), ("", "Ten.", 1), ("", "Ten.", 0)]


def test_a_reference_follows_its_renamed_parameter(server):
    properties = {"a[b]": {"type": "integer"}, "c": {"$ref": "#/properties/a%5Bb%5D"}}
    tool = ToolSpec("t", "", {"type": "object", "properties": properties})
    complete(server.model("anthropic", says("anthropic", "Hi")), tools=(tool,))
    sent = server.body["tools"][0]["input_schema"]["properties"]
    assert (list(sent), sent["c"]) == (["a_b", "c"], {"$ref": "#/properties/a_b"})


def test_names_that_a_provider_refuses_are_mapped_both_ways(server, api, stream):
    names = "$skip", "skip", "城市", "page-size"
    schema = {"type": "object", "properties": {name: {"type": "integer"} for name in names}, "required": ["$skip"]}
    tools = tuple(ToolSpec(name, "", schema) for name in ("7day.get", "7day/get", "_7day_get", "x" * 70))

    def offered(body):
        found = [tool.get("function", tool) for tool in body["tools"][0].get("functionDeclarations", body["tools"])]
        key = next(key for key in ("parameters", "input_schema", "parametersJsonSchema") if key in found[0])
        return [(tool["name"], {name: n for n, name in enumerate(tool[key]["properties"])}) for tool in found]

    model = server.model(api, lambda seen: says(api, calls=offered(seen.body), secret="c2VjcmV0")(seen))
    response = complete(model, tools=tools, tool_choice="7day/get", deltas=Recorder() if stream else None)
    assert [(c.name, c.arguments) for c in response.tool_calls] == [
        (tool.name, {name: n for n, name in enumerate(names)}) for tool in tools
    ]
    said = Message("assistant", tool_calls=tuple(response.tool_calls), reasoning=tuple(response.reasoning))
    results = [Message("tool", "ok", call_id=call.id, tool=call.name) for call in response.tool_calls]
    complete(model, [Message("user", "go"), said, *results], tools=tools)
    assert_valid(api, server.body)
    assert all(b"7day/get" not in seen.raw for seen in server.requests) and b"c2VjcmV0" in server.requests[-1].raw
    assert (b'"$skip"' in server.requests[-1].raw) == (api in (CHAT, RESPONSES))
