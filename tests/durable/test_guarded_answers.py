import pytest

from retinue import Agent, Handoff, Hooks, NotFoundError, Runner
from retinue.testing import ScriptedModel


def reject(ctx, output):
    raise ValueError("no secrets")


@pytest.mark.parametrize(("hook", "heard"), [(lambda ctx, output: "[hidden]", ["[hidden]"]), (reject, [])])
def test_the_next_member_hears_an_answer_as_its_hooks_left_it(hook, heard):
    first = Agent(name="first", model=ScriptedModel("the secret"), hooks=[Hooks(after_run=hook)])
    second = Agent(name="second", model=ScriptedModel("bye"))
    runner = Runner(Handoff(name="desk", members=[first, second], on_answer="next", on_error="ignore"))
    runner.run("hi", session_id="s")

    assert [m.text for m in second.model.requests[0].messages if m.role == "assistant"] == heard
    assert [m.text for m in runner.history("s") if m.role == "assistant"] == [*heard, "bye"]


@pytest.mark.parametrize("which", ["run_id", "session_id"])
def test_an_id_that_is_none_by_mistake_does_not_erase_the_user(which):
    runner = Runner(Agent(name="a", model=ScriptedModel("hello")))
    runner.run("hi", session_id="s", user_id="u")
    with pytest.raises(NotFoundError):
        runner.delete(**{which: None}, user_id="u")
    assert len(runner.runs(user_id="u")) == 1
