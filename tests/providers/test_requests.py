"""What is sent, checked against the official SDKs' types."""

import json
import random
from datetime import date
from typing import Any, Literal

import jsonschema
import msgspec
import pytest
from providers.dialects import says
from providers.rules import assert_valid
from providers.server import CLASSES, Recorder, Reply, complete
from pydantic import BaseModel, Field

from retinue import File, Message, ToolCall
from retinue.core.messages import Reasoning, ToolSpec

WEATHER = ToolSpec("weather", "The weather.", {"type": "object", "properties": {"city": {"type": "string"}}})
PNG = File(media_type="image/png", data=b"\x89PNG")
PDF = File(media_type="application/pdf", data=b"%PDF", name="a.pdf")
LINKED = File(media_type="image/png", url="https://example.invalid/a.png")


class Stop(BaseModel):
    city: str = Field(min_length=2)
    day: date | None = None


class Trip(BaseModel):
    stops: list[Stop]
    first: Stop = Field(description="Where it starts.")
    mode: Literal["rail", "air"] = "rail"


class Tagged(BaseModel):
    tags: dict[str, int]


class Loose(BaseModel):
    value: Any


class Tree(BaseModel):
    children: list["Tree"]


def sent(server, api, messages=None, *, options=None, stream=False, **fields):
    model = server.model(api, says(api, "{}"), **options or {})
    complete(model, messages, deltas=Recorder() if stream else None, **fields)
    return server.body


def enforced(body):
    """The schema that a request holds the model to."""
    chat = body.get("response_format", {}).get("json_schema")
    described = chat or (body.get("text") or body.get("output_config") or {}).get("format") or {}
    if described.get("strict", True):
        return described.get("schema") or body.get("generationConfig", {}).get("responseJsonSchema")


def test_the_checker_refuses_what_the_sdks_do_not_know(server, api):
    body = sent(server, api)
    assert_valid(api, body)
    next(body[name] for name in ("messages", "input", "contents") if name in body)[0]["colour"] = "red"
    with pytest.raises((AssertionError, ValueError)):
        assert_valid(api, body)


@pytest.mark.parametrize("choice", [None, "auto", "none", "required", "weather"])
def test_a_request_with_every_option_is_valid(server, api, choice):
    options = {"temperature": 0.25, "top_p": 0.75, "max_tokens": 9999, "reasoning": "low"}
    options |= {} if api == "openai-responses" else {"stop": "THE END"}
    options |= {"seed": 4242} if api in ("openai-chat", "gemini") else {}
    options |= {} if api == "gemini" else {"parallel_tool_calls": False}
    messages = [Message("user", "Look.", files=(PNG, PDF, LINKED))]
    fields = {"instructions": "Be brief.", "tools": (WEATHER,), "output_schema": Trip.model_json_schema()}
    body = sent(server, api, messages, options=options, stream=True, tool_choice=choice, metadata={"k": "v1"}, **fields)
    assert_valid(api, body)
    text = json.dumps(body)
    given = [str(value) for name, value in options.items() if name not in ("reasoning", "parallel_tool_calls")]
    assert all(word in text for word in [*given, "Be brief.", "iVBORw==", "JVBERg==", LINKED.url])
    assert text.count('"weather"') == (2 if choice == "weather" else 1)
    assert '"v1"' not in text


def replies_of_every_api(server):
    """Real replies' messages, each tagged with its own provider, as they come back from the journal."""
    made = []
    for api in CLASSES:
        for text, calls in ("Well.", []), ("", [("weather", {})]), ("Both.", [("weather", {}), ("gone", {"a": 1})]):
            server.replies = [says(api, text, calls, secret="c2VjcmV0")]
            reply = complete(server.model(api))
            message = Message("assistant", text, tool_calls=tuple(reply.tool_calls), reasoning=tuple(reply.reasoning))
            made.append(msgspec.json.decode(msgspec.json.encode(message), type=Message))
    return made


def conversation(rng, replies):
    odd = [ToolCall("a b.c", {}, "functions.a:0", '{"cut'), ToolCall("weather", {"city": "\ud800"}, "x" * 90)]
    plain = [Message("assistant", text) for text in ("", " ", "Fine.")]
    users = [Message("user", text) for text in ("", "Hi.", "\udc00")] + [Message("user", files=(PDF,))]
    messages = []
    for message in rng.sample(
        [*replies, *plain, *users, Message("assistant", tool_calls=tuple(odd))], rng.randrange(9)
    ):
        calls = [call for call in message.tool_calls if rng.random() < 0.7]
        calls = [msgspec.structs.replace(c, id=c.id + "_2") if rng.random() < 0.2 else c for c in calls]
        text = rng.choice([message.text, message.text, "", "Edited."])
        messages.append(msgspec.structs.replace(message, text=text, tool_calls=tuple(calls)))
        for call in calls:
            result = {"text": rng.choice(["", "ok"]), "files": rng.choice([(), (PNG,)]), "is_error": rng.random() < 0.3}
            messages.append(Message("tool", call_id=call.id, tool=call.name, **result))
    return messages


def test_any_conversation_from_any_mix_of_providers_makes_a_valid_request(server, api):
    rng, replies = random.Random(1), replies_of_every_api(server)
    server.replies = []
    for _ in range(60):
        messages = conversation(rng, replies)
        body = sent(server, api, messages, tools=rng.choice([(), (WEATHER,)]))
        assert_valid(api, body)
        assert json.dumps(body).count("iVBORw==") == sum(message.files.count(PNG) for message in messages)
        assert json.dumps(body).count("Edited.") == sum(message.text == "Edited." for message in messages)


def test_anthropic_gets_unique_ids_from_a_provider_that_repeats_them(server):
    call = ToolCall("weather", {}, "call_0")
    exchange = [Message("assistant", tool_calls=(call,)), Message("tool", "ok", call_id="call_0", tool="weather")]
    assert_valid("anthropic", sent(server, "anthropic", [Message("user", "go"), *exchange * 3]))


def test_an_output_schema_is_enforced_and_accepts_what_the_type_accepts(server, api):
    schema = enforced(sent(server, api, output_schema=Trip.model_json_schema()))
    stop = {"city": "Oslo", "day": None}
    jsonschema.validate({"stops": [stop], "first": stop, "mode": "air"}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"stops": [stop], "first": stop, "mode": "sea"}, schema)
    if api.startswith("openai"):
        for node in schema, schema["$defs"]["Stop"]:
            assert node["additionalProperties"] is False and node["required"] == list(node["properties"])
        assert [form.keys() for form in schema["properties"]["first"]["anyOf"]] == [{"$ref"}]
        assert schema["properties"]["first"]["description"]


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
@pytest.mark.parametrize("kind", [Tagged, Loose])
def test_a_free_form_output_is_described_but_never_strict(server, api, kind):
    body = sent(server, api, output_schema=kind.model_json_schema())
    assert enforced(body) is None and kind.__name__ in json.dumps(body)


@pytest.mark.parametrize(
    ("api", "options", "kind"),
    [
        ("openai-chat", {"provider": "deepseek"}, Trip),
        ("openai-chat", {"provider": "groq"}, Trip),
        ("gemini", {"name": "gemini-2.5-flash"}, Trip),
        ("anthropic", {"name": "claude-sonnet-4-20250514"}, Trip),
        ("anthropic", {}, Tree),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_asked_for_in_words(server, api, options, kind):
    model = server.model(api, says(api, '```json\n{"a": 1}\n```'), **options)
    reply = complete(model, tools=(WEATHER,), output_schema=kind.model_json_schema())
    assert enforced(server.body) is None and "JSON Schema" in json.dumps(server.body)
    assert reply.text == '{"a": 1}'


def test_anthropic_is_told_to_cache_the_prefix_and_the_conversation(server):
    marker = {"type": "ephemeral"}
    body = sent(server, "anthropic", instructions="Be brief.", tools=(WEATHER,))
    assert body["cache_control"] == body["system"][-1]["cache_control"] == marker
    assert sent(server, "anthropic", tools=(WEATHER,))["tools"][-1]["cache_control"] == marker


@pytest.mark.parametrize(
    ("api", "name", "reasoning", "expected"),
    [
        ("anthropic", "claude-sonnet-4-5", "low", '{"type": "enabled", "budget_tokens": 2048}'),
        ("anthropic", "claude-sonnet-4-20250514", 3000, '{"type": "enabled", "budget_tokens": 3000}'),
        ("anthropic", "claude-opus-5", "high", '"output_config": {"effort": "high"}'),
        ("anthropic", "claude-opus-4-6", "none", '{"type": "disabled"}'),
        ("gemini", "gemini-2.5-flash", "none", '"thinkingBudget": 0'),
        ("gemini", "gemini-3-flash-preview", "low", '"thinkingLevel": "LOW"'),
        ("openai-responses", "gpt-5", "high", '"effort": "high"'),
        ("openai-chat", "gpt-5", "high", '"reasoning_effort": "high"'),
    ],
)
def test_reasoning_is_asked_for_in_the_models_own_terms(server, api, name, reasoning, expected):
    body = sent(server, api, options={"name": name, "reasoning": reasoning})
    assert_valid(api, body)
    assert expected in json.dumps(body)


def test_a_thinking_budget_waits_for_the_end_of_a_turn_that_began_without_thinking(server):
    call = Message("assistant", tool_calls=(ToolCall("weather", {}, "c1"),))
    turn = [Message("user", "go"), call, Message("tool", "ok", call_id="c1", tool="weather")]
    options = {"reasoning": 2000}
    assert "thinking" not in sent(server, "anthropic", turn, options=options)
    assert "thinking" not in sent(server, "anthropic", options=options, tools=(WEATHER,), tool_choice="required")
    later = [*turn, Message("assistant", "Sunny."), Message("user", "And now?")]
    assert "thinking" in sent(server, "anthropic", later, options=options)


def test_mistral_and_deepseek_get_another_providers_calls_in_the_form_they_insist_on(server):
    call = Message("assistant", tool_calls=(ToolCall("weather", {}, "toolu_0123456789"),))
    result = Message("tool", "ok", call_id="toolu_0123456789", tool="weather")
    messages = [Message("user", "a"), Message("user", "b"), call, result, Message("user", "c")]
    mistral = sent(server, "openai-chat", messages, options={"provider": "mistral"})["messages"]
    assert [message["role"] for message in mistral] == ["user", "assistant", "tool", "assistant", "user"]
    assert mistral[1]["tool_calls"][0]["id"] == mistral[2]["tool_call_id"] and len(mistral[2]["tool_call_id"]) == 9
    deepseek = sent(server, "openai-chat", messages, options={"provider": "deepseek"})["messages"]
    assert deepseek[0]["content"] == "a\n\nb" and deepseek[1]["reasoning_content"] == ""


def test_extra_fields_are_merged_and_none_removes_one(server):
    extra = {"generationConfig": {"topK": 3, "seed": None}, "tools": [{"googleSearch": {}}], "labels": {"a": "b"}}
    body = sent(server, "gemini", options={"temperature": 0, "seed": 1, "extra_body": extra}, tools=(WEATHER,))
    assert body["generationConfig"] == {"temperature": 0, "topK": 3} and body["labels"] == {"a": "b"}
    assert [next(iter(tool)) for tool in body["tools"]] == ["functionDeclarations", "googleSearch"]


def test_half_a_surrogate_pair_is_sent_as_valid_unicode(server, api):
    sent(server, api, [Message("user", "a\ud800b")], instructions="\udfff")
    assert "a\ufffdb" in server.requests[0].raw.decode()


def parameters_sent(server, api, parameters):
    (tool,) = sent(server, api, tools=(ToolSpec("f", "", parameters),))["tools"]
    tool = tool.get("function") or tool.get("functionDeclarations", [tool])[0]
    schema = tool.get("parameters") or tool.get("input_schema") or tool["parametersJsonSchema"]
    jsonschema.Draft202012Validator.check_schema(schema)
    return schema


def test_every_array_in_a_tools_schema_has_items(server, api):
    pair = [{"type": "number"}] * 2
    properties = {
        "point": {"type": "array", "prefixItems": pair},
        "size": {"type": "array", "items": pair},
        "items": {"anyOf": [{"type": ["array", "null"]}], "default": None},
        "filter": {"type": "object", "default": {"type": "array"}, "required": None},
    }
    assert parameters_sent(server, api, {"type": "object", "properties": properties})["properties"] == {
        "point": {"type": "array", "prefixItems": pair, "items": {}},
        "size": {"type": "array", "prefixItems": pair, "items": {}},
        "items": {"anyOf": [{"type": ["array", "null"], "items": {}}], "default": None},
        "filter": {"type": "object", "default": {"type": "array"}},
    }


def test_branches_at_the_top_of_a_tools_schema_become_one_object(server, api):
    text = {"type": "string"}
    link = {"properties": {"kind": {"const": "link"}, "url": text}, "required": ["url"]}
    inline = {"properties": {"kind": {"const": "inline"}, "body": text}, "required": ["body"]}
    branching = {
        "$defs": {"Link": link},
        "allOf": [{"properties": {"page": text}, "required": ["page"]}],
        "oneOf": [{"$ref": "#/$defs/Link"}, inline],
        "not": {"required": ["url", "body"]},
    }
    schema = parameters_sent(server, api, branching)
    assert not schema.keys() & {"allOf", "oneOf", "anyOf", "not"}
    assert (list(schema["properties"]), schema["required"]) == (["page", "kind", "url", "body"], ["page"])
    assert '[["url"],["body"]]' in schema["description"]
    jsonschema.validate({"page": "p", "kind": "link", "url": "u"}, schema)
    jsonschema.validate({"page": "p", "kind": "inline", "body": "b"}, schema)


def test_deepseek_and_gemini_get_a_stand_in_for_the_reasoning_of_another_providers_message(server):
    call = Message("assistant", tool_calls=(ToolCall("weather", {}, "c"),))
    messages = [Message("user", "a"), call, Message("tool", "ok", call_id="c"), Message("assistant", "Sunny.")]
    assert sent(server, "openai-chat", messages, options={"provider": "deepseek"})["messages"][3] == {
        "role": "assistant",
        "content": "Sunny.",
        "reasoning_content": "",
    }
    (call,) = sent(server, "openai-chat", messages, options={"provider": "gemini"})["messages"][1]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


@pytest.mark.parametrize("reasoning", [None, "high"])
@pytest.mark.parametrize("choice", [None, "auto", "none", "required", "weather"])
def test_deepseek_does_not_think_when_a_call_is_forced(server, reasoning, choice):
    options = {"provider": "deepseek", "reasoning": reasoning}
    body = sent(server, "openai-chat", options=options, tools=(WEATHER,), tool_choice=choice)
    if choice in ("required", "weather"):
        assert body["tool_choice"] and body["thinking"] == {"type": "disabled"} and "reasoning_effort" not in body
    else:
        assert body.get("thinking") == (reasoning and {"type": "enabled"})


@pytest.mark.parametrize("more", [{"required": []}, {"allOf": [{}]}])
def test_a_tool_without_arguments_has_no_empty_list_of_required_ones(server, api, more):
    schema = {"type": "object", "properties": {}}
    assert parameters_sent(server, api, {**schema, **more}) == schema


@pytest.mark.parametrize(
    ("provider", "form", "complaint"),
    [
        ("groq", "reasoning", "messages[2].reasoning: reasoning is not supported with this model"),
        ("groq", "reasoning", "'messages.2' : property 'reasoning' is unsupported"),
        ("mistral", "chunk", "Reasoning input is not enabled for this model"),
    ],
)
@pytest.mark.parametrize("before", [[], [Message("assistant", "One moment.")]], ids=["alone", "merged"])
def test_a_model_that_takes_no_reasoning_is_asked_again_without_its_siblings(server, provider, form, complaint, before):
    def answer(seen):
        return Reply({"error": {"message": complaint}}, 400) if b"Hm." in seen.raw else says("openai-chat", "Hi")(seen)

    model = server.model("openai-chat", answer, provider=provider)
    thought = Reasoning("Hm.", model._codec._tag, {"form": form})
    messages = [Message("user", "a"), *before, Message("assistant", "b", reasoning=(thought,)), Message("user", "c")]
    assert complete(model, messages).text == complete(model, messages).text == "Hi"
    assert len(server.requests) == 3
