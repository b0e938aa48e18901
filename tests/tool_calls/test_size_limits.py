import json

import pytest
from runtime.support import agent, calling, team

from retinue import Agent, ConfigError, File, Hooks, Limits, Runner, ToolCall, ask_user
from retinue.testing import call

BIG = "é" * 600


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def save(a: dict):
    return "saved"


@pytest.mark.parametrize("input", [BIG, {"text": BIG}, ["Look.", File(media_type="image/png", data=b"x" * 1200)]])
def test_an_input_that_is_too_large_is_refused_and_the_session_goes_on(input):
    with Runner(agent("desk", "one", "two"), limits=Limits(input_bytes=1000)) as runner:
        with pytest.raises(ConfigError, match=r"1,000 bytes.*Limits\(input_bytes="):
            runner.run(input, session_id="s")
        assert runner.run("Hello.", session_id="s").output == "one"
        assert [message.text for message in runner.history("s")] == ["Hello.", "one"]
        assert runner.run(input, limits=Limits(input_bytes=None)).output == "two"


def test_an_answer_that_is_too_large_is_refused_and_the_question_stays_open():
    desk = agent(
        "desk", call("ask_user", question="Which?"), "Done.", tools=[ask_user], limits=Limits(input_bytes=1000)
    )
    with Runner(desk) as runner:
        paused = runner.run("Hello.")
        with pytest.raises(ConfigError, match="input_bytes"):
            runner.resume(paused.run_id, answers={paused.pending[0].id: BIG})
        assert runner.resume(paused.run_id, answers={paused.pending[0].id: "This."}).output == "Done."


@pytest.mark.parametrize("hooks", [[], [Hooks(after_tool=lambda ctx, call, result: None)]], ids=["plain", "hooked"])
@pytest.mark.parametrize("result", [BIG, [BIG], ["Plan", File(media_type="image/png", data=b"x" * 1200)]], ids=len)
def test_the_model_is_told_of_a_result_that_is_too_large_and_it_is_not_stored(result, hooks, tmp_path):
    def export():
        return result

    clerk = Agent(name="clerk", tools=[export], model=calling(call("export")), hooks=hooks)
    with Runner(clerk, db=tmp_path / "runs.db") as runner:
        told = runner.run("go", limits=Limits(result_bytes=1000)).output
    assert told.startswith("The call ran, but") and "1,000 bytes" in told
    assert not any(BIG.encode() in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())
    assert "The call ran" not in clerk.run("go", limits=Limits(result_bytes=2000)).output


def test_a_member_may_raise_a_default_but_not_a_limit_that_was_set_above_it():
    def run(**options):
        deep = ToolCall("save", json.loads(nested(150)))
        inner = Agent(name="inner", tools=[save], model=calling(deep), limits=Limits(argument_depth=150))
        return team("lead", [inner], call("ask_inner", task="go"), verbatim=True).run("go", **options).output

    assert run() == "saved"
    assert "more than 120 levels" in run(limits=Limits(argument_depth=120))


@pytest.mark.parametrize("depth", [101, 900, 50_000])
def test_arguments_that_are_too_deep_are_sent_back_and_leave_the_history_readable(depth, tmp_path):
    written = ToolCall("save", json.loads(nested(depth))) if depth < 200 else ToolCall("save", malformed=nested(depth))
    with Runner(Agent(name="clerk", tools=[save], model=calling(written)), db=tmp_path / "runs.db") as runner:
        assert "more than 100 levels" in runner.run("go", session_id="s").output
        assert len(runner.history("s")) == 4


def test_the_deepest_arguments_that_can_be_allowed_are_stored_and_read(tmp_path):
    clerk = Agent(name="clerk", tools=[save], model=calling(ToolCall("save", json.loads(nested(150)))))
    with Runner(clerk, db=tmp_path / "runs.db", limits=Limits(argument_depth=None)) as runner:
        result = runner.run("go")
        assert result.output == "saved" and all(event.to_json() for event in runner.events(result.run_id))
    with pytest.raises(ConfigError, match="at most 150"):
        Limits(argument_depth=151)
