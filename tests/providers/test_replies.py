"""Replies in all the forms that servers give them."""

import json

import pytest
from providers.dialects import chunk, forms, says
from providers.server import Recorder, Reply, complete, sse

from retinue import Message, ModelError

OVERLOADED = {
    "openai-chat": {"error": {"message": "The engine is overloaded", "type": "server_error"}},
    "openai-responses": {"type": "error", "error": {"code": "server_is_overloaded", "message": "Try later"}},
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    "gemini": {"error": {"code": 503, "message": "The model is overloaded.", "status": "UNAVAILABLE"}},
}


def failure(model, **fields):
    with pytest.raises(ModelError) as caught:
        complete(model, **fields)
    return caught.value


def test_text_calls_and_usage_are_read_whichever_form_was_asked_for(server, api, stream):
    calls = [("f", {"city": "Paris"}), ("f", {"city": "Rome"}), ("g", {})]
    whole, events = forms(api, "One moment.", calls, secret="abcd")
    model = server.model(api, Reply(whole, headers={"Content-Type": "text/event-stream"}), sse(*events))
    for _ in range(2):
        deltas = Recorder() if stream else None
        reply = complete(model, deltas=deltas)
        assert [(call.name, call.arguments) for call in reply.tool_calls] == calls
        assert len({call.id for call in reply.tool_calls}) == 3
        assert (reply.usage.input_tokens, reply.usage.cached_tokens, reply.usage.output_tokens) == (1000, 400, 50)
        assert reply.text == "One moment."
        assert not deltas or (deltas.said, deltas.thought) == (reply.text, reply.reasoning[0].text)


@pytest.mark.parametrize("ending", ["length", "refusal"])
def test_a_cut_or_refused_reply_says_so(server, api, stream, ending):
    reply = complete(server.model(api, says(api, "So f", ending=ending)), deltas=Recorder() if stream else None)
    assert (reply.text, reply.finish_reason) == ("So f", ending)


def test_a_blocked_gemini_prompt_is_a_refusal(server):
    assert complete(server.model("gemini", {"promptFeedback": {"blockReason": "SAFETY"}})).finish_reason == "refusal"


@pytest.mark.parametrize("marks", [[{"index": 0, "id": "a"}, {"index": 0, "id": "b"}], [{}, {}], [{"index": 0}] * 2])
def test_two_calls_stay_apart_when_a_server_does_not_number_them(server, marks):
    events = []
    for mark, city in zip(marks, "PR", strict=True):
        events.append(chunk(tool_calls=[{**mark, "function": {"name": "f", "arguments": '{"city":'}}]))
        events.append(chunk(tool_calls=[{**mark, "function": {"arguments": f'"{city}"}}'}}]))
    calls = complete(server.model("openai-chat", sse(*events, chunk("tool_calls")))).tool_calls
    assert [call.arguments for call in calls] == [{"city": "P"}, {"city": "R"}] and calls[0].id != calls[1].id


def test_a_chunk_with_no_delta_or_no_choices_is_skipped(server):
    empty = [
        {},
        {"choices": None},
        {"choices": []},
        {"choices": [{"index": 0}]},
        {"choices": [{"delta": None}]},
        "ping",
    ]
    body = sse(*empty, chunk(content="a"), *empty, chunk(content="b"), chunk("stop"))
    assert complete(server.model("openai-chat", body)).text == "ab"


@pytest.mark.parametrize(("text", "malformed"), [('{"a": ', True), ("[1]", True), ("", False), ("null", False)])
def test_arguments_that_are_not_an_object_are_kept_for_the_model_to_correct(server, text, malformed):
    body = sse(chunk("tool_calls", tool_calls=[{"index": 0, "function": {"name": "f", "arguments": text}}]))
    (call,) = complete(server.model("openai-chat", body)).tool_calls
    assert (call.arguments, call.malformed) == ({}, text if malformed else None)


@pytest.mark.parametrize(
    ("content", "thought", "said"),
    [
        ("\n<think>a < b</think>\n\nYes <think>", "a < b", "Yes <think>"),
        ("<think>cut </thi", "cut </thi", ""),
        (" <thing>", "", " <thing>"),
        ("<th", "", "<th"),
    ],
)
def test_a_leading_think_block_is_reasoning_wherever_the_deltas_cut_it(server, content, thought, said):
    for size in 1, 2, 5, 99:
        deltas = [chunk(content=content[start : start + size]) for start in range(0, len(content), size)]
        server.replies, deltas = [sse(*deltas, chunk("stop"))], Recorder()
        assert complete(server.model("openai-chat"), deltas=deltas).text == said
        assert (deltas.thought, deltas.said) == (thought, said)


def test_a_surrogate_pair_split_between_deltas_is_joined(server):
    body = sse(chunk(content="\ud83c"), chunk(content="\udf0d"), chunk("stop"))
    assert complete(server.model("openai-chat", body)).text == "🌍"


def test_the_other_forms_of_chat_reasoning_go_back_as_they_came(server):
    detail = {"type": "reasoning.text", "index": 0}
    extra = {"google": {"thought_signature": "sig"}}
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    openrouter = [chunk(reasoning=t, reasoning_details=[{**detail, "text": t}]) for t in ("H", "m.")]
    openrouter.append(chunk(reasoning_details=[{**detail, "signature": "sig"}]))
    call = chunk("tool_calls", tool_calls=[{"index": 0, "id": "c", "function": {"name": "f"}, "extra_content": extra}])
    for events, field, expected in [
        (openrouter, "reasoning_details", [{**detail, "text": "Hm.", "signature": "sig"}]),
        ([chunk(content=[thinking])], "content", [thinking]),
        ([chunk(reasoning="Hm.")], "reasoning", "Hm."),
        ([chunk(content="<think>Hm.</think>")], "content", "<think>Hm.</think>"),
    ]:
        server.replies = [sse(*events, call)]
        reply = complete(server.model("openai-chat"))
        said = Message("assistant", tool_calls=tuple(reply.tool_calls), reasoning=tuple(reply.reasoning))
        complete(server.model("openai-chat"), [said, Message("tool", "ok", call_id="c")])
        returned = server.body["messages"][0]
        assert returned[field] == expected and returned["tool_calls"][0]["extra_content"] == extra


def test_an_error_is_the_same_with_a_status_in_a_200_or_in_a_stream(server, api):
    error, start = OVERLOADED[api], sse(*forms(api, "Hello")[1][:2])
    named, bare = f"event: error\n{sse(error)}", json.dumps(error, indent=2)
    for reply in Reply(error, 503), error, start + sse(error), start + named, start + bare:
        server.replies = [reply]
        assert failure(server.model(api), deltas=Recorder()).kind == "overloaded"


def test_a_failed_response_event_is_an_error(server):
    failed = {"status": "failed", "output": [], "error": {"code": "context_length_exceeded", "message": "Too long"}}
    model = server.model("openai-responses", sse({"type": "response.failed", "response": failed}), failed)
    assert failure(model).kind == failure(model).kind == "context_window"


def test_a_stream_that_just_ends_is_never_a_success(server, api):
    body = sse(*forms(api, "Hello there")[1])
    end = body.index("re", body.index("the"))
    for reply in "", sse("[DONE]"), body[:end], body[: body.index("\n\n", end) + 2]:
        server.replies = [reply]
        error = failure(server.model(api), deltas=Recorder())
        assert error.kind == "connection" and "ended before" in str(error)


@pytest.mark.parametrize("body", ["<html>Sign in</html>", "{}", "[1]", '{"choices": 3, "content": 3', '{"ok": true}'])
def test_a_body_of_another_kind_is_a_protocol_error(server, api, body):
    error = failure(server.model(api, body))
    assert error.kind == "protocol" and body in str(error) and "base_url" in str(error)


@pytest.mark.parametrize(
    ("status", "error", "kind", "advice"),
    [
        (401, {"message": "Incorrect API key"}, "authentication", "API key"),
        (400, {"message": "API key not valid. Please pass a valid API key."}, "authentication", "API key"),
        (429, {"message": "Rate limit reached"}, "rate_limit", "max_concurrency"),
        (429, {"message": "You exceeded your quota", "code": "insufficient_quota"}, "rate_limit", "billing"),
        (529, {"message": "Overloaded"}, "overloaded", "Fallback"),
        (500, {"message": "Oops"}, "server", "Try later"),
        (400, {"message": "This model's maximum context length is 8192 tokens"}, "context_window", "history="),
        (400, {"message": "prompt is too long: 210000 tokens > 200000 maximum"}, "context_window", "history="),
        (400, {"message": "The input token count (9) exceeds the maximum"}, "context_window", "history="),
        (400, {"message": "Too many", "type": "exceed_context_size_error"}, "context_window", "history="),
        (400, {"message": "Your request exceeded model token limit: 262144"}, "context_window", "history="),
        (400, {"message": "Range of input length should be [1, 30720]"}, "context_window", "history="),
        (400, {"message": "Prompt too long", "code": "1261"}, "context_window", "history="),
        (400, {"message": "Output blocked by content filtering policy"}, "refusal", "Change the input"),
        (400, {"message": "Failed to generate JSON", "code": "json_validate_failed"}, "protocol", "stronger model"),
        (400, {"message": "Encrypted content is not supported", "param": "include"}, "bad_request", "(in include)"),
        (400, {"message": "Filtered", "code": "content_filter"}, "refusal", "Change the input"),
        (413, {"message": "Request exceeds the maximum size"}, "too_large", "smaller files"),
        (404, {"message": "No such model"}, "bad_request", "model's name"),
    ],
)
def test_failures_are_told_apart_and_say_what_to_do(server, status, error, kind, advice):
    raised = failure(server.model("openai-chat", Reply({"error": error}, status)))
    assert (raised.status, raised.kind) == (status, kind)
    assert error["message"] in str(raised) and advice in str(raised)


def fragment(arguments, name=None, index=0, id=None):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


OPENED = fragment("", "f", id="c")
HALVES = [fragment('{"a":'), fragment("{}}")]


@pytest.mark.parametrize(
    "events",
    [
        [OPENED, *HALVES, fragment('{"a": {}}')],
        [OPENED, *HALVES, fragment('{"a": {}}', "f", id="c")],
        [fragment("{}", "f", id="c"), *HALVES],
        [fragment("{}", "f", id="c"), fragment('{"a":', "f", id="c"), fragment("{}}", "f", id="c")],
        [OPENED, *HALVES, fragment("{}")],
        [OPENED, fragment('{"a'), fragment('{"a":{'), fragment('{"a":{}}')],
        [OPENED, fragment('{"a":'), fragment("{}}", index=1)],
        [OPENED, *HALVES, fragment("", "", index=1)],
    ],
    ids=["again", "all again", "{} first", "{} named", "{} last", "cumulative", "index moves", "padding"],
)
def test_a_call_that_a_server_restates_or_pads_is_one_call(server, events):
    calls = complete(server.model("openai-chat", sse(*events, chunk("tool_calls")))).tool_calls
    assert [(call.id, call.name, call.arguments) for call in calls] == [("c", "f", {"a": {}})]


@pytest.mark.parametrize("pieces", [['{"a":', '{"b":1}'], ['{"a":1}', '{"a":2}'], ["{}", '{"a"']])
def test_arguments_that_are_cut_or_disagree_are_not_guessed(server, pieces):
    (call,) = complete(server.model("openai-chat", sse(OPENED, *map(fragment, pieces), chunk("stop")))).tool_calls
    assert call.malformed == "".join(pieces)


@pytest.mark.parametrize("second", [{"id": "d"}, {"id": "c", "index": 1}, {}])
def test_two_equal_calls_stay_two(server, second):
    body = sse(fragment('{"a":1}', "f", id="c"), fragment('{"a":1}', "f", **second), chunk("tool_calls"))
    assert [call.arguments for call in complete(server.model("openai-chat", body)).tool_calls] == [{"a": 1}] * 2


def test_calls_that_come_in_choices_of_their_own_are_found(server):
    messages = [{"content": "On it."}, *({"tool_calls": [{"id": name, "function": {"name": name}}]} for name in "fg")]
    body = {"choices": [{"message": message, "finish_reason": "tool_calls"} for message in messages]}
    reply = complete(server.model("openai-chat", body))
    assert (reply.text, [call.name for call in reply.tool_calls]) == ("On it.", ["f", "g"])


@pytest.mark.parametrize(
    ("provider", "counts"),
    [
        (None, {"completion_tokens": 100, "completion_tokens_details": {"reasoning_tokens": 90}}),
        (None, {"completion_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 90}}),
        ("gemini", {"completion_tokens": 10}),
    ],
)
def test_reasoning_is_counted_once_in_the_output_wherever_a_server_counts_it(server, provider, counts):
    body = sse(chunk("stop", content="Hi"), {"usage": {"prompt_tokens": 30, "total_tokens": 130, **counts}})
    usage = complete(server.model("openai-chat", body, provider=provider)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.reasoning_tokens) == (30, 100, 90)


def test_counts_that_are_written_as_decimals_are_read(server):
    body = sse(chunk("stop", content="Hi"), {"usage": {"prompt_tokens": 30.0, "completion_tokens": 2.0}})
    assert repr(complete(server.model("openai-chat", body)).usage.total_tokens) == "32"


@pytest.mark.parametrize("field", ["object", "type"])
def test_an_unwrapped_error_in_mid_stream_is_not_the_end_of_the_answer(server, field):
    body = sse(chunk(content="So"), {field: "error", "message": "Out of memory", "code": 500}, "[DONE]")
    error = failure(server.model("openai-chat", body), deltas=Recorder())
    assert error.kind == "server" and "Out of memory" in str(error)


@pytest.mark.parametrize(
    ("ending", "kind", "detail"),
    [
        ({**chunk(), "x_groq": {"id": "req_1", "error": "over_capacity"}}, "overloaded", "over_capacity"),
        ({**chunk("stop"), "x_groq": {"error": "internal error"}}, "server", "internal error"),
        (chunk("function_call_filter: MALFORMED_FUNCTION_CALL"), "protocol", "MALFORMED_FUNCTION_CALL"),
        (chunk("repetition"), "protocol", "repetition"),
    ],
    ids=["groq is full", "groq fails", "gemini", "vllm"],
)
def test_a_chat_reply_that_the_provider_broke_off_is_asked_for_again(server, ending, kind, detail):
    broken = sse(chunk(content="So"), ending, "[DONE]")
    error = failure(server.model("openai-chat", broken, broken, says("openai-chat", "Hello")))
    assert error.kind == kind and detail in str(error)
    assert complete(server.model("openai-chat", retries=1)).text == "Hello"


def test_a_chat_filter_that_names_its_reason_is_a_refusal(server):
    body = sse(chunk(content="So"), chunk("content_filter: PROHIBITED_CONTENT"), "[DONE]")
    assert complete(server.model("openai-chat", body)).finish_reason == "refusal"
