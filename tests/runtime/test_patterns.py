"""A user's own Pattern."""

import itertools

import pytest

from retinue import Agent, ConfigError, Context, LimitError, Limits, Pattern, RunError, Runner, ask_user, workflow
from retinue.testing import ScriptedModel, call, crash_test


def saying(name, *replies, **options):
    return Agent(name=name, model=ScriptedModel(*replies), **options)


class Debate(Pattern):
    def __init__(self, *, rounds=2, **options):
        super().__init__(**options)
        self.rounds = rounds

    async def act(self, ctx, input):
        conversation = ctx.conversation()
        for _ in range(self.rounds):
            for member in self.members:
                try:
                    last = await conversation.give_turn(member, briefing="Be brief.")
                except RunError as error:
                    if ctx.contain(error):
                        conversation.say(f"{member.name} has left.")
        return last


def test_members_take_turns_and_the_conversation_becomes_the_sessions():
    pro, con = saying("pro", "Yes.", "Still yes."), saying("con", "No.", "Still no.")
    runner = Runner(Debate(name="debate", members=[pro, con]))
    assert runner.run("Tea?", session_id="s").output == "Still no."
    assert [m.text for m in con.model.requests[1].messages] == ["Tea?", "pro: Yes.", "No.", "pro: Still yes."]
    assert con.model.requests[0].instructions == "Be brief."
    assert [m.author for m in runner.history("s")] == [None, "pro", "con", "pro", "con"]


def test_a_members_own_question_stays_out_of_the_patterns_conversation():
    asker = saying("asker", call("ask_user", question="Green?"), "Green it is.", tools=[ask_user])
    runner = Runner(Debate(name="debate", members=[asker], rounds=1))
    runner.run("Tea?", session_id="s")
    runner.run("Yes.", session_id="s")
    assert [m.text for m in runner.history("s")] == ["Tea?", "Green it is."]


def test_a_failure_is_contained_only_if_on_error_says_so():
    def debate(**options):
        return Debate(name="d", members=[saying("pro", OSError("down")), saying("con", "No.")], rounds=1, **options)

    with pytest.raises(RunError, match="d > pro: OSError: down"):
        debate().run("Tea?")
    result = (reported := debate(on_error="report")).run("Tea?")
    assert (result.output, [error.path for error in result.errors]) == ("No.", [("d", "pro")])
    assert reported.members[1].model.requests[0].messages[-1].text == "pro has left."


def test_a_pattern_survives_a_crash_anywhere_and_keeps_its_decisions():
    numbers = itertools.count()

    class Draw(Pattern):
        async def act(self, ctx, input):
            drawn = await ctx.decide(lambda: next(numbers))
            await ctx.ask("Go on?")
            return [drawn, *await ctx.gather(ctx.call(member, input) for member in self.members)]

    runner = Runner(Draw(name="draw", members=[saying("a", "A"), saying("b", "B")]))
    paused = runner.run("go")
    assert runner.resume(paused.run_id, answers={paused.pending[0].id: "yes"}).output == [0, "A", "B"]
    debate = Debate(name="d", members=[Agent(name=n) for n in "ab"], model=ScriptedModel(respond=lambda _: "Hm."))
    assert crash_test(Runner(debate), "Tea?") > 10


def test_a_pattern_is_immutable_once_it_is_built_and_can_be_replaced():
    debate = Debate(name="d", members=[saying("a")], rounds=3)
    with pytest.raises(AttributeError, match="immutable"):
        debate.rounds = 4
    assert (debate.replace(rounds=4).rounds, debate.replace(name="e").rounds) == (4, 3)


def test_a_cost_limit_binds_a_member_that_the_pattern_did_not_list():
    class Surprise(Pattern):
        async def act(self, ctx, input):
            return await ctx.conversation().give_turn(saying("unlisted", "Hi"))

    with pytest.raises(RunError, match="the price of 'scripted' is not known"):
        Surprise(name="s").run("go", limits=Limits(cost=1))


def test_a_patterns_own_error_has_its_path():
    class Impatient(Pattern):
        async def act(self, ctx, input):
            raise ctx.error(LimitError, "Too slow.")

    with pytest.raises(LimitError, match=r"^i: Too slow"):
        Impatient(name="i").run("go")


class NoAct(Pattern):
    pass


class SyncAct(Pattern):
    def act(self, ctx, input): ...


class NoInput(Pattern):
    async def act(self, ctx): ...


class NoSuper(Pattern):
    def __init__(self, name): ...


@pytest.mark.parametrize("kind", [NoAct, SyncAct, NoInput, NoSuper])
def test_a_wrong_subclass_is_named_with_what_it_should_have(kind):
    with pytest.raises(ConfigError, match=rf"{kind.__name__}.* must (have `async def act|call super)"):
        kind(name="p")


@pytest.mark.parametrize(("second", "advice"), [("one", "names two steps 'one'"), ("a/b", "letters, digits")])
def test_a_step_name_that_would_confuse_a_resume_is_refused(second, advice):
    class Twice(Pattern):
        async def act(self, ctx, input):
            return [await ctx.call(self.members[0], input, step=step) for step in ("one", second)]

    with pytest.raises(RunError, match=advice):
        Twice(name="t", members=[saying("a", "1", "2")]).run("go")


def test_a_workflows_ctx_has_only_what_context_promises():
    @workflow
    async def look(ctx, _):
        return [name for name in dir(ctx) if name[0] != "_"]

    assert look.run("go").output == [name for name in dir(Context) if name[0] != "_"]
