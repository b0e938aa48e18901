import pytest

from retinue import Agent, Context, Deny, Handoff, Parallel, Runner, Team, ToolError, ask_user, tool, workflow
from retinue.testing import ScriptedModel, call, crash_test, replay


def once(calls, answer):
    return ScriptedModel(respond=lambda request: answer if request.messages[-1].role == "tool" else calls)


def shop(effects, instructions="Ship it.", gated=True):
    def reserve(ctx: Context) -> dict:
        effects.append("reserve")
        ctx.state["reserved"] = ctx.state.get("reserved", 0) + 1
        return {"bin": 4}

    @tool(requires_approval=gated)
    async def ship() -> str:
        effects.append("ship")
        return "shipped"

    def wrap() -> str:
        raise ToolError("no paper")

    model = once([call("reserve"), call("ship"), call("wrap"), call("ask_user", question="Gift?")], "on its way")
    clerk = Agent(name="clerk", instructions=instructions, tools=[reserve, ship, wrap, ask_user], model=model)
    return Team(name="shop", members=[clerk], model=once(call("ask_clerk", task="ship"), "done"))


def answer(request):
    return "yes" if request.kind == "question" else True


def recorded(db, member, answer=answer, **options):
    with Runner(member, db=db) as runner:
        result = runner.run("go", **options)
        if result.pending:
            runner.resume(result.run_id, answers={request.id: answer(request) for request in result.pending})
    return result.run_id


def test_a_scripted_model_fails_on_an_extra_call_and_on_an_unused_reply():
    model = ScriptedModel("one", "two")
    assert Agent(name="a", model=model).run("go").output == "one"
    with pytest.raises(AssertionError, match="never used"):
        model.assert_done()
    with pytest.raises(Exception, match="script has 0 replies"):
        Agent(name="a", model=ScriptedModel()).run("go")


@pytest.mark.parametrize("answer", [answer, lambda request: "no" if request.kind == "question" else Deny("too late")])
def test_a_replay_calls_no_model_and_no_tool(tmp_path, answer):
    run_id, effects = recorded(tmp_path / "db", shop([]), answer), []
    team = shop(effects)
    result = replay(Runner(team, db=tmp_path / "db"), run_id)
    assert (result.output, result.state, effects) == ("done", {"reserved": 1}, [])
    assert team.model.requests == team.members[0].model.requests == []


def test_a_replay_shows_where_a_model_would_be_sent_something_else(tmp_path):
    run_id = recorded(tmp_path / "db", shop([]))
    with pytest.raises(AssertionError, match=r"(?s)shop > clerk.*-instructions: Ship it\..*\+instructions: Hold it\."):
        replay(Runner(shop([], "Hold it."), db=tmp_path / "db"), run_id)


def test_a_replay_notices_that_an_approval_is_gone(tmp_path):
    run_id = recorded(tmp_path / "db", shop([]))
    with pytest.raises(AssertionError, match="no longer makes"):
        replay(Runner(shop([], gated=False), db=tmp_path / "db"), run_id)


def test_a_replay_notices_other_calls_and_another_output(tmp_path):
    a, b = (Agent(name=name, model=ScriptedModel(respond=lambda _: "hi")) for name in "ab")
    run_id = recorded(tmp_path / "db", Parallel(name="both", members=[a]))
    with pytest.raises(AssertionError, match="both > b now makes a model call"):
        replay(Runner(Parallel(name="both", members=[a, b]), db=tmp_path / "db"), run_id)

    def flow(suffix):
        async def body(ctx, text):
            return await ctx.call(a, text) + suffix

        return workflow(body)

    run_id = recorded(tmp_path / "db", flow("!"))
    with pytest.raises(AssertionError, match=r"output is now 'hi\?'"):
        replay(Runner(flow("?"), db=tmp_path / "db"), run_id)


def test_a_later_turn_of_a_session_replays_with_its_history(tmp_path):
    triage = Agent(name="triage", model=ScriptedModel(call("transfer_to_billing")))
    desk = Handoff(name="desk", members=[triage, Agent(name="billing", model=ScriptedModel("first", "second"))])
    _, second = (recorded(tmp_path / "db", desk, session_id="s") for _ in range(2))
    assert replay(Runner(desk, db=tmp_path / "db"), second).output == "second"


def test_a_sound_team_passes_the_crash_test():
    effects = []
    assert crash_test(Runner(shop(effects)), "go", effects=effects, answer=answer) > 20
    assert sorted(effects) == ["reserve", "ship"]


def test_the_crash_test_asks_a_model_each_thing_once():
    model = ScriptedModel("only once")
    assert crash_test(Runner(Agent(name="a", model=model)), "go") == 4
    model.assert_done()


def test_the_crash_test_reports_an_effect_outside_a_step():
    effects = []

    @workflow
    async def careless(ctx, text):
        effects.append("email")
        return await ctx.step(len, text)

    with pytest.raises(AssertionError, match="'email' was repeated"):
        crash_test(Runner(careless), "go", effects=effects)


def test_the_crash_test_reports_a_tool_that_only_claims_to_be_idempotent():
    effects = []

    @tool(idempotent=True)
    def refund() -> str:
        effects.append("refund")
        return "ok"

    with pytest.raises(AssertionError, match="'refund' was repeated"):
        crash_test(Runner(Agent(name="a", tools=[refund], model=once(call("refund"), "ok"))), "go", effects=effects)


def test_the_crash_test_reports_a_result_that_depends_on_the_attempt():
    attempts = []

    @workflow
    async def moody(ctx, text):
        attempts.append(1)
        return len(attempts)

    with pytest.raises(AssertionError, match="the output was"):
        crash_test(Runner(moody), "go")
