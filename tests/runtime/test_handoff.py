import pytest
from runtime.support import agent, of_type, sent

from retinue import Agent, Handoff, Hooks, LimitError, ModelResponse, RunError, Runner, StuckError, workflow
from retinue.core.messages import Reasoning
from retinue.testing import ScriptedModel, call


def to(name):
    return call(f"transfer_to_{name}")


def always(name, reply):
    return Agent(name=name, model=ScriptedModel(respond=lambda _: reply))


def offered(member):
    return [spec.name for spec in member.model.requests[0].tools]


def test_a_specialist_that_answers_finishes_the_run_and_saw_no_routing(run):
    triage, billing = agent("triage", to("billing")), agent("billing", "Refunded.")
    assert run(Handoff(name="desk", members=[triage, billing]), "help").output == "Refunded."
    assert sent(billing) == ["help"]
    assert [(e.source, e.target) for e in of_type(run.events, "handoff")] == [("triage", "billing")]


def test_work_done_in_the_same_reply_as_a_transfer_reaches_the_receiver_without_the_transfer(run):
    def look():
        return "order 7"

    reply = ModelResponse(text="One moment.", tool_calls=[to("b"), call("look"), to("c")])
    receiver = agent("b", "done")
    run(Handoff(name="desk", members=[agent("a", reply, tools=[look]), receiver, agent("c")]))
    messages = receiver.model.requests[0].messages
    assert [[c.name for c in m.tool_calls] for m in messages] == [[], ["look"], []]
    assert (messages[2].text, messages[2].call_id) == ("order 7", messages[1].tool_calls[0].id)


def test_reasoning_that_led_only_to_a_transfer_is_dropped():
    reply = ModelResponse(text="Over to b.", tool_calls=[to("b")], reasoning=[Reasoning("hm", "other", {"sig": 1})])
    receiver = agent("b", "done")
    Handoff(name="desk", members=[agent("a", reply), receiver]).run("go")
    messages = receiver.model.requests[0].messages
    assert not any(message.reasoning for message in messages) and messages[-1].role == "user"


def test_routes_limit_the_exits_and_a_wrong_one_is_corrected():
    a, b = agent("a", to("c"), to("b")), agent("b", "done")
    assert Handoff(name="desk", members=[a, b, agent("c")], routes={"a": ["b"]}).run("go").output == "done"
    assert (offered(a), offered(b)) == (["transfer_to_b"], [])
    assert "You can reach: b" in sent(a)[-1]


def test_the_correction_of_a_wrong_transfer_says_whom_it_is_for():
    b = agent("b", "done")
    Handoff(name="desk", members=[agent("a", to("nobody"), to("b")), b]).run("go")
    assert sent(b)[-1].startswith("a, you cannot")


def test_a_member_with_no_exits_that_imitates_a_transfer_is_corrected():
    b = agent("b", to("a"), "done")
    assert Handoff(name="desk", members=[agent("a", to("b")), b], routes={"a": ["b"]}).run("go").output == "done"


def test_stay_goes_on_until_finish(run):
    worker = agent("worker", "Thinking.", "Still thinking.", call("finish"), call("finish", answer="42"))
    assert run(Handoff(name="desk", members=[worker], on_answer="stay")).output == "42"
    assert all(request.messages[-1].role == "user" for request in worker.model.requests)


def test_stay_ends_at_the_turn_limit():
    with pytest.raises(LimitError, match="3 turns"):
        Handoff(name="desk", members=[always("a", "Hm.")], on_answer="stay", max_turns=3).run("go")


@pytest.mark.parametrize(("routes", "output"), [(None, "from c"), ({"a": ["c", "b"], "c": ["b"]}, "from b")])
def test_next_follows_the_line_or_the_first_route(run, routes, output):
    members = [agent(name, f"from {name}") for name in "abc"]
    assert run(Handoff(name="desk", members=members, routes=routes, on_answer="next")).output == output
    assert "from a" in sent(members[2])


def test_ask_user_pauses_for_the_reply(run):
    clerk = agent("clerk", "Which order?", call("finish", answer="Found it."))
    runner = Runner(Handoff(name="desk", members=[clerk], on_answer="ask_user"))
    paused = run(runner)
    assert (paused.status, paused.pending[0].question) == ("paused", "Which order?")
    assert runner.resume(paused.run_id, answers={paused.pending[0].id: "7"}).output == "Found it."
    assert sent(clerk) == ["go", "Which order?", "7"]


def test_on_answer_by_name_leaves_the_others_at_finish():
    members = [agent(name, f"from {name}") for name in "abc"]
    assert Handoff(name="desk", members=members, on_answer={"a": "next"}).run("go").output == "from b"


@pytest.mark.parametrize("names", ["ab", "abc"])
@pytest.mark.parametrize("chatter", ["", "Not mine."])
def test_passing_the_buck_is_named_and_stopped_within_eight_calls(names, chatter):
    ring = zip(names, names[1:] + names[0], strict=True)
    members = [always(name, ModelResponse(text=chatter, tool_calls=[to(target)])) for name, target in ring]
    with pytest.raises(StuckError, match="a -> b"):
        Handoff(name="desk", members=members).run("go")
    assert sum(len(member.model.requests) for member in members) <= 8


def test_going_back_and_forth_with_work_between_is_allowed():
    def work(step: int):
        return step

    a = agent("a", *[to("b")] * 4, "done")
    b = agent("b", *[reply for step in range(4) for reply in (call("work", step=step), to("a"))], tools=[work])
    assert Handoff(name="desk", members=[a, b]).run("go").output == "done"


def test_in_a_session_the_last_holder_starts():
    runner = Runner(Handoff(name="desk", members=[agent("a", to("b"), "new"), agent("b", "one", "two")]))
    assert [runner.run("go", session_id=session).output for session in "sst"] == ["one", "two", "new"]


def test_a_member_that_is_not_an_agent_gets_text_and_its_output_is_an_answer():
    @workflow
    async def echo(ctx, text):
        return {"heard": text}

    assert Handoff(name="desk", members=[agent("a", to("echo")), echo]).run("help").output == {"heard": "help"}


def test_a_typed_agent_may_hand_off_or_answer_in_its_type():
    members = [agent("a", to("b"), output_type=int), agent("b", {"result": [1]}, output_type=list[int])]
    assert Handoff(name="desk", members=members).run("go").output == [1]


@pytest.mark.parametrize(("policy", "told"), [("report", True), ("ignore", False)])
def test_a_contained_failure_returns_the_conversation_to_the_sender(run, policy, told):
    triage = agent("triage", to("billing"), "Billing is down.")
    result = run(Handoff(name="desk", members=[triage, agent("billing", ValueError("boom"))], on_error=policy))
    assert (result.output, result.errors[0].path) == ("Billing is down.", ("desk", "billing"))
    assert ("boom" in sent(triage)[-1]) is told


def test_a_failure_with_nobody_left_to_take_over_is_raised():
    with pytest.raises(RunError, match="boom"):
        Handoff(name="desk", members=[agent("a", ValueError("boom"))], on_error="report").run("go")


def test_the_next_holder_hears_an_answer_as_its_after_model_hook_left_it():
    redact = Hooks(after_model=lambda ctx, response: ModelResponse(text=response.text.replace("4111", "****")))
    b = agent("b", "done")
    Handoff(name="desk", members=[agent("a", "Card 4111.", hooks=[redact]), b], on_answer="next").run("go")
    assert "Card ****." in sent(b)


def test_a_call_that_only_slips_is_not_work():
    members = [always(name, [call("nothing"), to(target)]) for name, target in ("ab", "ba")]
    with pytest.raises(StuckError, match="a -> b"):
        Handoff(name="desk", members=members).run("go")
