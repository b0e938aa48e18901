import base64

import openai
import pytest
from serving.hosting import served
from serving.paced import RESET, PacedModel

from retinue import Agent, Hooks, ModelError, ModelResponse, Team, ToolCall
from retinue.testing import ScriptedModel


def client(api, key="unused"):
    return openai.OpenAI(base_url=f"{api.url}/v1", api_key=key)


def chat(api, *contents, **options):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=False)]
    return client(api).chat.completions.create(model="desk", messages=messages, **options)


def content(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_the_official_client_streams_a_nested_run(users):
    ada, _, _ = users
    sdk = client(ada, "token-of-ada")
    (model,) = sdk.models.list()
    assert sdk.models.retrieve("desk") == model
    messages = [{"role": "user", "content": "hello"}]
    with sdk.chat.completions.stream(model=model.id, messages=messages, stream_options={"include_usage": True}) as s:
        completion = s.get_final_completion()
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Desk: Billing: Clerk: hello", "stop")
    assert choice.message.reasoning_content == "desk > billing\ndesk > billing > clerk\n"
    assert (
        completion.usage.total_tokens == ada.settled(completion.id.removeprefix("chatcmpl-"))["usage"]["total_tokens"]
    )
    with pytest.raises(openai.AuthenticationError):
        client(ada, "wrong").models.list()


def test_neither_a_preamble_nor_a_delegates_text_is_content():
    preamble = ModelResponse(text="Let me ask.", tool_calls=[ToolCall("ask_aide", {"task": "x"})])
    aide = Agent(name="aide", model=ScriptedModel("Some notes."))
    with served(Team(name="desk", members=[aide], model=ScriptedModel(preamble, "The answer."))) as api:
        assert content(chat(api, "hi", stream=True)) == "The answer."


def test_an_agent_that_can_only_answer_streams_as_it_writes():
    model = PacedModel("Hello ", ..., "there")
    with served(Agent(name="desk", model=model)) as api:
        chunks = chat(api, "hi", stream=True)
        assert next(filter(None, (chunk.choices[0].delta.content for chunk in chunks))) == "Hello "
        model.go()
        assert content(chunks) == "there"


def test_text_that_a_hook_may_replace_is_held():
    hooks = [Hooks(after_run=lambda ctx, output: "[redacted]")]
    with served(Agent(name="desk", model=PacedModel("a ", "secret"), hooks=hooks)) as api:
        assert content(chat(api, "hi", stream=True)) == "[redacted]"


@pytest.mark.parametrize(
    ("rest", "error"),
    [((RESET, "Hel", "lo there"), None), ((RESET, "Goodbye"), "started over"), ((ModelError("down"),), "down")],
)
def test_a_stream_ends_with_the_exact_answer_or_with_an_error(rest, error):
    model = PacedModel("Hello ", ..., *rest)
    with served(Agent(name="desk", model=model)) as api:
        chunks = chat(api, "hi", stream=True)
        next(filter(None, (chunk.choices[0].delta.content for chunk in chunks)))
        model.go()
        if error is None:
            assert content(chunks) == "there"
        else:
            with pytest.raises(openai.APIError, match=error):
                content(chunks)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("task", "code", "says"), [("fail", "run_failed", "locked"), ("refund", "run_paused", "refund")]
)
def test_a_failure_or_an_approval_is_an_error_that_the_client_does_not_retry(api, stream, task, code, says):
    with pytest.raises(openai.APIError, match=says) as caught:
        content(chat(api, task, stream=stream))
    assert caught.value.code == code
    assert api.ids() == [caught.value.body["run_id"]]


def test_in_a_session_a_question_is_the_reply_and_the_next_message_answers_it(api):
    session = {"extra_headers": {"X-Session-Id": "s"}}
    asked = chat(api, "question", **session)
    assert (asked.choices[0].message.content, asked.retinue["status"]) == ("Which order?", "paused")
    answered = chat(api, "question", "Which order?", "A-9", **session)
    assert answered.choices[0].message.content == "Desk: Billing: Clerk: A-9"
    assert len(api.ids()) == 1


def test_an_image_goes_on_as_the_type_that_it_really_is():
    model = ScriptedModel("A dot.")
    url = "data:image/jpeg;base64," + base64.b64encode(b"\x89PNG\r\n").decode()
    with served(Agent(name="desk", model=model)) as api:
        chat(api, [{"type": "image_url", "image_url": {"url": url}}])
    assert model.requests[0].messages[0].files[0].media_type == "image/png"


def test_the_transcript_and_its_images_reach_the_model():
    model = ScriptedModel("A dot.")
    url = f"data:image/png;base64,{base64.b64encode(b'png').decode()}"
    parts = [{"type": "text", "text": "And this?"}, {"type": "image_url", "image_url": {"url": url}}]
    with served(Agent(name="desk", model=model)) as api:
        assert chat(api, "hi", "Hello.", parts, temperature=0).choices[0].message.content == "A dot."
        with pytest.raises(openai.UnprocessableEntityError, match="must be http"):
            chat(api, [{"type": "image_url", "image_url": {"url": "picture.png"}}])
    messages = model.requests[0].messages
    assert [(m.role, m.text) for m in messages] == [("user", "hi"), ("assistant", "Hello."), ("user", "And this?")]
    assert messages[-1].files[0].data == b"png"
