"""Calls and inputs whose meaning is plain work at the first try."""

import dataclasses
import json

import pytest
from providers import dialects
from providers.server import Server
from runtime.support import agent

from retinue import Agent, File, Hooks, Message, Pipeline, ToolCall, workflow
from retinue.testing import call

ITEMS = {"items": ["map"]}
PLAN = File(media_type="image/png", data=b"\x89PNG")
TALK = [
    {"role": "user", "content": "My cat is Miso."},
    {"role": "assistant", "content": "A fine name."},
    {"role": "user", "content": "What is my cat called?"},
]


def pack(items: list[str]):
    return f"packed {items[0]}"


@pytest.mark.parametrize(
    "written",
    [
        ToolCall("pack", malformed=json.dumps(json.dumps(ITEMS))),
        ToolCall("pack<|channel|>commentary", ITEMS),
        ToolCall("functions.pack <|constrain|>json", ITEMS),
    ],
)
def test_a_call_is_mended_before_hooks_and_the_history_see_it(written):
    seen = []
    hooks = Hooks(after_model=lambda ctx, response: seen.extend(response.tool_calls))
    porter = agent("porter", written, "done", tools=[pack], hooks=[hooks])
    porter.run("go")
    _, asked, answered = porter.model.requests[1].messages
    assert [(c.name, c.arguments, c.malformed) for c in (*seen, *asked.tool_calls)] == [("pack", ITEMS, None)] * 2
    assert answered.text == "packed map"


def test_a_provider_may_encode_the_arguments_twice():
    with Server() as server:
        replies = (
            dialects.says("openai-chat", calls=[("pack", json.dumps(ITEMS))]),
            dialects.says("openai-chat", "done"),
        )
        Agent(name="porter", tools=[pack], model=server.model("openai-chat", *replies)).run("go")
    assert server.body["messages"][-1]["content"] == "packed map"


@pytest.mark.parametrize("hooks", [[], [Hooks(after_tool=lambda ctx, call, result: result)]], ids=["plain", "hooked"])
def test_a_file_anywhere_in_a_result_reaches_the_model_as_a_file(hooks):
    @dataclasses.dataclass
    class Floor:
        plan: File

    def look():
        return {"floors": [Floor(PLAN)]}

    reader = agent("reader", call("look"), "done", tools=[look], hooks=hooks)
    reader.run("go")
    told = reader.model.requests[1].messages[-1]
    assert (told.text, told.files) == ('{"floors":[{"plan":"[attached file 1: image/png]"}]}', (PLAN,))


def test_role_and_content_dicts_are_messages_for_an_agent_at_any_depth():
    for wrap in (lambda member: member, lambda member: Pipeline(name="line", members=[member])):
        wrap(friend := agent("friend", "Miso.")).run(TALK)
        assert [{"role": m.role, "content": m.text} for m in friend.model.requests[0].messages] == TALK


def test_dicts_may_hold_a_system_message_tool_calls_and_images():
    asked = {"id": "c1", "type": "function", "function": {"name": "pack", "arguments": json.dumps(ITEMS)}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}}
    (porter := agent("porter", "ok", instructions="Pack.")).run(
        [
            {"role": "system", "content": "Be brief."},
            {"role": "assistant", "content": None, "tool_calls": [asked], "refusal": None},
            {"role": "tool", "tool_call_id": "c1", "content": "packed"},
            {"role": "user", "content": [{"type": "text", "text": "And this?"}, image]},
        ]
    )
    assert porter.model.requests[0].instructions == "Pack."
    assert porter.model.requests[0].messages == [
        Message("user", "Be brief.", note=True),
        Message("assistant", tool_calls=(ToolCall("pack", ITEMS, "c1"),)),
        Message("tool", "packed", call_id="c1", tool="pack"),
        Message("user", "And this?", files=(PLAN,)),
    ]


@pytest.mark.parametrize("data", [TALK[:2], [{**TALK[0], "likes": 4}], [{"role": "user", "content": {"a": 1}}]])
def test_dicts_that_are_not_a_conversation_to_go_on_with_stay_json_with_a_warning(data, caplog):
    (judge := agent("judge", "Fine.")).run(data)
    assert json.loads(judge.model.requests[0].messages[0].text) == data
    assert "looks like messages" in caplog.text


def test_a_workflow_and_a_typed_agent_get_the_dicts_as_they_are():
    @workflow
    async def echo(ctx, input):
        return input

    (typed := agent("typed", "ok", input_type=list[dict])).run(TALK)
    assert echo.run(TALK).output == json.loads(typed.model.requests[0].messages[0].text) == TALK
