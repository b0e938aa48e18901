import base64
import json

import pytest
from serving.agui import of_type, play, post, said, sent
from serving.desk import desk, refund
from serving.hosting import Api, hosted, refusal, served
from serving.paced import RESET, PacedModel

from retinue import Agent, Caller, ErrorPolicy, ModelError, ModelResponse, Parallel, Runner, ToolCall, tool, workflow
from retinue.core.messages import Reasoning
from retinue.server import create_app
from retinue.testing import ScriptedModel, call


def test_the_real_client_completes_a_nested_run_with_an_approval():
    approve = {"status": "resolved", "payload": {"approved": True}}
    paused, resumed, again = play(desk, {"say": "refund"}, approve, {"say": "thanks"})

    billing, clerk = of_type(paused, "SUBAGENT_STARTED")
    delegation, _, gated = of_type(paused, "TOOL_CALL_START")
    assert (billing["name"], billing["parentToolCallId"]) == ("billing", delegation["toolCallId"])
    assert (clerk["name"], clerk["parentSubagentRunId"]) == ("clerk", billing["subagentRunId"])
    (interrupt,) = paused["events"][-1]["outcome"]["interrupts"]
    assert (interrupt["subagentRunId"], interrupt["toolCallId"]) == (clerk["subagentRunId"], gated["toolCallId"])
    assert [event["outcome"]["interruptIds"] for event in of_type(paused, "SUBAGENT_FINISHED")] == [
        [interrupt["id"]],
        [],
    ]

    assert of_type(resumed, "SUBAGENT_STARTED")[1]["subagentRunId"] == clerk["subagentRunId"]
    assert of_type(resumed, "TOOL_CALL_START") == []
    assert of_type(resumed, "TOOL_CALL_RESULT")[0]["toolCallId"] == gated["toolCallId"]
    assert resumed["result"] == "Desk: Billing: Clerk: refunded 12.5 on A-7 for ada"
    assert [name for name, _ in said(resumed)] == ["clerk", "billing", "desk"]
    assert said(again)[-1] == ("desk", "Desk: Billing: Clerk: thanks")


def test_the_real_client_can_deny_answer_abandon_and_see_a_failure():
    turns = play(
        desk,
        *({"say": "refund"}, {"status": "resolved", "payload": {"approved": False, "reason": "too much"}}),
        *({"say": "question"}, {"status": "resolved", "payload": "A-9"}),
        *({"say": "question"}, {"status": "cancelled"}),
        {"say": "fail"},
    )
    assert "too much" in turns[1]["result"]
    assert turns[2]["events"][-1]["outcome"]["interrupts"][0]["message"] == "Which order?"
    assert turns[3]["result"].endswith("A-9")
    assert turns[5]["events"][-1]["outcome"] == {"type": "cancelled"}
    assert [event["type"] for event in turns[6]["events"][-3:]] == ["SUBAGENT_ERROR", "SUBAGENT_ERROR", "RUN_ERROR"]
    assert "desk > billing > clerk" in turns[6]["events"][-1]["message"]


def test_the_real_client_is_left_with_the_truth_after_resets_and_retries():
    thought = ModelResponse(text="Second try.", reasoning=[Reasoning("Hmm.")])
    flaky = Agent(name="flaky", model=ScriptedModel(ModelError("down"), thought))
    wavering = Agent(name="wavering", model=PacedModel("Wrong ", "start", RESET, "Right."))
    both = Parallel(name="both", members=[flaky, wavering], on_error=ErrorPolicy("raise", retries=1))

    @workflow
    async def flow(ctx, input):
        ctx.state["stage"] = "done"
        ctx.emit("progress", None)
        return " ".join((await ctx.call(both, input)).values())

    (turn,) = play(flow, {"say": "go"})
    assert sorted(said(turn)) == [("flaky", "Second try."), ("flow", "Second try. Right."), ("wavering", "Right.")]
    assert [message["content"] for message in turn["messages"] if message["role"] == "reasoning"] == ["Hmm."]
    assert (turn["state"], of_type(turn, "CUSTOM")[0]["name"]) == ({"stage": "done"}, "progress")


@pytest.mark.parametrize(
    ("elsewhere", "entry", "outcome"),
    [
        ({"post": "cancel"}, {"status": "resolved", "payload": {"approved": True}}, "cancelled"),
        ({"post": "cancel"}, {"status": "cancelled"}, "cancelled"),
        ({"post": "resume", "answer": {"deny": "too much"}}, {"status": "cancelled"}, "success"),
    ],
)
def test_the_real_client_gets_past_an_interrupt_that_was_settled_elsewhere(elsewhere, entry, outcome):
    _, late, after = play(desk, {"say": "refund"}, elsewhere, entry, {"say": "thanks"})
    assert late["events"][-1]["outcome"] == {"type": outcome}
    assert after["result"] == "Desk: Billing: Clerk: thanks"


def test_an_approved_call_that_failed_is_not_run_again_and_the_thread_can_go_on():
    tries = []

    @tool(requires_approval=True)
    def pay() -> str:
        """Pay."""
        tries.append(1)
        raise TimeoutError("the bank is slow")

    approve = {"status": "resolved", "payload": {"approved": True}}
    payer = Agent(name="payer", tools=[pay], model=ScriptedModel(call("pay"), "Hello."))
    _, failed, again, dropped, after = play(
        payer, {"say": "pay"}, approve, approve, {"status": "cancelled"}, {"say": "hi"}
    )
    assert failed["events"][-1] == again["events"][-1]
    assert dropped["events"][-1]["outcome"] == {"type": "cancelled"}
    assert (len(tries), after["result"]) == (1, "Hello.")


def test_the_real_client_sees_the_state_emptied():
    @workflow
    async def cart(ctx, input):
        ctx.state.clear() if input == "empty" else ctx.state.update(item=input)

    assert [turn["state"] for turn in play(cart, {"say": "lamp"}, {"say": "empty"})] == [{"item": "lamp"}, {}]


def test_each_interrupt_names_its_own_call():
    calls = [ToolCall("refund", {"order": order, "amount": 1}) for order in "AB"]
    with served(Agent(name="a", model=ScriptedModel(ModelResponse(tool_calls=calls)), tools=[refund])) as api:
        events = sent(post(api, "r"))
    orders = {e["toolCallId"]: json.loads(e["delta"])["order"] for e in events if e["type"] == "TOOL_CALL_ARGS"}
    interrupts = events[-1]["outcome"]["interrupts"]
    assert sorted((orders[i["toolCallId"]], i["metadata"]["arguments"]["order"]) for i in interrupts) == [
        ("A", "A"),
        ("B", "B"),
    ]


@pytest.mark.parametrize("payload", [None, "yes", {}, {"approved": "true"}, {"approved": True, "editedArgs": {}}])
def test_an_unclear_payload_approves_nothing(api, payload):
    (interrupt,) = sent(post(api, "r1"))[-1]["outcome"]["interrupts"]
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]
    assert refusal(post(api, "r2", resume=resume)) == (422, "invalid_request")
    assert api.settled("r1")["status"] == "paused"


def test_an_approval_can_change_the_calls_arguments(api):
    (interrupt,) = sent(post(api, "r1"))[-1]["outcome"]["interrupts"]
    payload = {"approved": True, "editedArgs": {"order": "A-7", "amount": 5}}
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]
    assert "refunded 5.0 on A-7" in sent(post(api, "r2", resume=resume))[-1]["result"]


def test_a_request_sent_again_replays_and_runs_nothing_twice(api):
    ending = sent(post(api, "r1"))[-1]
    assert sent(post(api, "r1"))[-1] == ending
    resume = [{"interruptId": ending["outcome"]["interrupts"][0]["id"], "status": "resolved", "payload": True}]
    assert sent(post(api, "r2", resume=resume))[-1] == sent(post(api, "r2", resume=resume))[-1]
    assert (api.ids(), api.settled("r1")["usage"]["model_calls"]) == (["r1"], 6)


def test_a_plain_message_answers_the_threads_question(api):
    post(api, "r1", "question")
    events = sent(post(api, "r2", "A-9"))
    assert events[-1]["result"] == "Desk: Billing: Clerk: A-9"
    for stream in (events, sent(post(api, "r2", "A-9"))):
        assert "TOOL_CALL_START" not in [event["type"] for event in stream]
        assert stream[-1] == events[-1]


@pytest.mark.parametrize("ending", ["approved", "withdrawn"])
def test_an_approval_that_needs_a_manager_can_be_watched_or_withdrawn_but_not_given(tmp_path, ending):
    @tool(requires_approval=True, approvers=["manager"])
    def pay() -> str:
        """Pay."""
        return "paid"

    payer = Agent(name="payer", tools=[pay], model=ScriptedModel(call("pay"), "Paid."))
    tokens = {"token-of-ada": Caller("ada", tenant="acme", roles=["manager"]), "token-of-twin": Caller("ada")}
    with served(payer, tmp_path / "runs.db", tokens=tokens) as nobody, Api(nobody.url, "token-of-ada") as ada:
        (interrupt,) = sent(post(ada, "r1"))[-1]["outcome"]["interrupts"]
        assert interrupt["metadata"]["approvers"] == ["manager"]
        look = {"interruptId": interrupt["id"], "status": "resolved"}
        assert refusal(post(ada, "r2", resume=[{**look, "payload": True}])) == (403, "forbidden")
        with Api(nobody.url, "token-of-twin") as of_another_tenant:
            assert refusal(post(of_another_tenant, "r2", resume=[look])) == (422, "invalid_request")
        assert sent(post(ada, "r3", resume=[look]))[-1]["outcome"]["interrupts"] == [interrupt]
        if ending == "withdrawn":
            assert sent(post(ada, "r4", resume=[{**look, "status": "cancelled"}]))[-1]["outcome"]["type"] == "cancelled"
            return
        with Runner(payer, db=tmp_path / "runs.db") as runner:
            runner.resume("r1", answers={interrupt["id"]: True}, by=Caller("bob", tenant="acme", roles=["manager"]))
        assert sent(post(ada, "r4", resume=[look]))[-1]["result"] == "Paid."


def test_a_wait_for_a_signal_is_an_interrupt_that_the_client_can_look_at_but_not_answer(tmp_path):
    @workflow
    async def checkout(ctx, input):
        return await ctx.receive("paid", timeout=3600)

    with served(checkout, tmp_path / "runs.db") as api, Runner(checkout, db=tmp_path / "runs.db") as runner:
        (interrupt,) = sent(post(api, "r1"))[-1]["outcome"]["interrupts"]
        assert (interrupt["reason"], interrupt["metadata"]["name"]) == ("signal", "paid")
        look = {"interruptId": interrupt["id"], "status": "resolved"}
        assert refusal(post(api, "r2", resume=[{**look, "payload": "forged"}])) == (403, "forbidden")
        runner.signal("r1", "paid", "in full")
        runner.wake()
        assert sent(post(api, "r3", resume=[look]))[-1]["result"] == "in full"


def test_dismissing_a_question_that_was_answered_elsewhere_does_not_cancel_its_run():
    @workflow
    async def survey(ctx, input):
        return [await ctx.ask("One?"), await ctx.ask("Two?")]

    with served(survey) as api:
        (interrupt,) = sent(post(api, "r1"))[-1]["outcome"]["interrupts"]
        api.answer(api.settled("r1"), "yes")
        ending = sent(post(api, "r2", resume=[{"interruptId": interrupt["id"], "status": "cancelled"}]))[-1]
    assert [interrupt["message"] for interrupt in ending["outcome"]["interrupts"]] == ["Two?"]


@pytest.mark.parametrize(("kind", "is_kept"), [("bad_request", False), ("authentication", True)])
def test_a_file_that_the_provider_refuses_does_not_fail_later_turns(kind, is_kept):
    model = ScriptedModel(ModelError("cannot fetch the image", kind=kind), "Fine.")
    content = [{"type": "text", "text": "See this."}, attached("image", "https://example.com/gone.png", source="url")]
    with served(Agent(name="a", model=model)) as api:
        assert sent(post(api, "r1", content))[-1]["type"] == "RUN_ERROR"
        assert sent(post(api, "r2", "Never mind."))[-1]["result"] == "Fine."
    earlier = model.requests[1].messages[0]
    assert (bool(earlier.files), "left out" in earlier.text) == (is_kept, not is_kept)


def test_a_server_with_several_members_runs_the_one_that_is_named(tmp_path):
    members = [Agent(name=name, model=ScriptedModel(f"I am {name}.")) for name in "ab"]
    runners = [Runner(member, db=tmp_path / "runs.db") for member in members]
    with runners[0], runners[1], hosted(create_app(runners)) as url, Api(url) as api:
        assert refusal(post(api, "r1")) == (422, "invalid_request")
        assert sent(post(api, "r1", path="/ag-ui?member=b"))[-1]["result"] == "I am b."


def test_a_denial_that_comes_too_late_is_refused(api):
    (interrupt,) = sent(post(api, "r1"))[-1]["outcome"]["interrupts"]
    api.answer(api.settled("r1"), True)
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": False}}]
    assert refusal(post(api, "r2", resume=resume)) == (422, "invalid_request")


def attached(kind, value, media_type=None, source="data"):
    value = base64.b64encode(value).decode() if isinstance(value, bytes) else value
    return {"type": kind, "source": {"type": source, "value": value, "mimeType": media_type}}


def test_an_attachment_that_cannot_be_used_is_named_to_the_model_and_the_thread_goes_on():
    unusable = [
        attached("audio", b"RIFF", "audio/wav"),
        attached("image", b"<html>Not found</html>", "image/png"),
        attached("image", "not base64!", "image/png"),
        attached("image", "file-1", source="file"),
        attached("image", "blob:1234", source="url"),
        attached("document", "https://example.com/a.xlsx", "application/vnd.ms-excel", "url"),
        {"type": "hologram"},
    ]
    usable = [attached("document", "a,é".encode("utf-16"), "text/csv"), attached("image", b"\x89PNG", "image/jpeg")]
    messages = [{"id": "m", "role": "user", "content": [*unusable, *usable]}]
    model = ScriptedModel("Seen.", "Fine.")
    with served(Agent(name="a", model=model)) as api:
        assert sent(post(api, "r1", messages=messages))[-1]["result"] == "Seen."
        messages.append({"id": "n", "role": "user", "content": "Never mind."})
        assert sent(post(api, "r2", messages=messages))[-1]["result"] == "Fine."
    (message,) = model.requests[0].messages
    assert (message.text.count("was left out"), message.text.splitlines()[-1]) == (len(unusable), "a,é")
    assert [file.media_type for file in message.files] == ["image/png"]
