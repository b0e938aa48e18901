import pytest
from runtime.support import CONTAINERS, agent, of_type, sent, using

from retinue import ErrorPolicy, Hooks, Message, ModelResponse, Pipeline, RunError, Runner, ToolError, tool, workflow
from retinue.testing import call

NAMES = ["before_run", "before_model", "after_model", "before_tool", "after_tool", "after_run"]
look = tool(lambda: "found", name="look")


def logging_to(log, label):
    return Hooks(**{name: lambda ctx, *_, name=name: log.append((name, label, ctx.path)) for name in NAMES})


@pytest.mark.parametrize("kind", CONTAINERS)
def test_hooks_fire_at_every_depth_before_from_outside_and_after_from_inside(run, kind):
    log = []
    root = CONTAINERS[kind](using(look, hooks=[logging_to(log, "own")]), "top", hooks=[logging_to(log, "top")])
    run(Runner(root, hooks=[logging_to(log, "runner")]))
    for name in NAMES:
        order = [label for hook, label, path in log if hook == name and path == ("top", "worker")][:3]
        assert order == (["runner", "top", "own"] if name.startswith("before") else ["own", "top", "runner"])
    assert ("before_run", "own", ("top",)) not in log


def test_run_hooks_replace_the_input_and_the_output(run):
    async def shout(ctx, text):
        return text.upper()

    talker = agent("a", "reply", hooks=[Hooks(before_run=shout, after_run=shout)])
    assert (run(talker, "ask").output, sent(talker), run.events[-1].output) == ("REPLY", ["ASK"], "REPLY")


@pytest.mark.parametrize("value", ["", 0, False, []])
def test_a_falsy_replacement_is_a_replacement(value):
    assert agent("a", "x", hooks=[Hooks(after_run=lambda *_: value)]).run("go").output == value
    for name in ("before_tool", "after_tool"):
        stream = using(look, hooks=[Hooks(**{name: lambda *_: value})], corrections=9).run("go", stream=True)
        assert next(event for event in stream if event.type == "tool_call_completed").result == value


def test_before_model_edits_one_call_only(run):
    def edit(ctx, request):
        request.instructions += " Be brief."
        request.messages.insert(0, Message("user", "extra"))

    worker = using(look, instructions="Help.", hooks=[Hooks(before_model=edit)])
    run(worker)
    assert (worker.model.requests[1].instructions, sent(worker)) == ("Help. Be brief.", ["extra", "go", "", "found"])


def test_before_model_answers_in_the_models_place_for_free(run):
    result = run(agent("a", hooks=[Hooks(before_model=lambda *_: ModelResponse(text="cached"))]))
    assert (result.output, result.usage.total_tokens) == ("cached", 0)
    assert [event.text for event in of_type(run.events, "text_delta")] == ["cached"]


def test_after_model_reads_every_reply_and_a_replacement_keeps_its_usage(run):
    seen = []

    def read(ctx, response):
        seen.append((response.text, response.reasoning, [(c.name, c.arguments) for c in response.tool_calls]))
        return None if response.tool_calls else ModelResponse(text="clean")

    result = run(using(look, hooks=[Hooks(after_model=read)]))
    assert seen == [("", [], [("look", {})]), ("found", [], [])]
    assert (result.output, result.usage.total_tokens) == ("clean", 30)


def test_before_tool_stands_in_for_the_tool_and_after_tool_sees_that(run):
    hooks = Hooks(before_tool=lambda ctx, call: f"no {call.name}", after_tool=lambda ctx, call, result: f"[{result}]")
    assert run(using(tool(lambda: 1 / 0, name="look"), hooks=[hooks])).output == "[no look]"


def test_before_tool_may_raise_tool_error_to_correct_the_model():
    def refuse(*_):
        raise ToolError("Not on Sundays.")

    assert using(look, hooks=[Hooks(before_tool=refuse)]).run("go").output == "Not on Sundays."


@pytest.mark.parametrize("name", NAMES)
def test_a_hook_that_raises_fails_its_member(run, name):
    def guard(*_):
        raise PermissionError("blocked")

    with pytest.raises(RunError) as caught:
        run(CONTAINERS["team"](using(look, hooks=[Hooks(**{name: guard})]), "boss"))
    assert (caught.value.path, type(caught.value.__cause__)) == (("boss", "worker"), PermissionError)


def test_a_guardrail_on_a_tool_ends_its_member_and_is_contained_only_above_it():
    def guard(*_):
        raise PermissionError("blocked")

    worker = agent("a", call("look"), "ok", tools=[look], hooks=[Hooks(after_tool=guard)])
    result = Pipeline(name="p", members=[worker]).run("go", on_error="report")
    assert (result.output, len(worker.model.requests), result.errors[0].path) == ("go", 1, ("p", "a"))


@pytest.mark.parametrize("name", ["after_model", "after_tool", "after_run"])
def test_a_retry_runs_a_failed_after_hook_again_and_not_the_call(name):
    tries, looks = iter([1]), []

    def flaky(*_):
        if next(tries, 0):
            raise ValueError("flaky")

    worker = using(tool(lambda: looks.append(1) or "found", name="look"), hooks=[Hooks(**{name: flaky})])
    result = Pipeline(name="p", members=[worker], on_error=ErrorPolicy(retries=1)).run("go")
    assert (result.output, result.usage.model_calls, len(worker.model.requests), looks) == ("found", 2, 2, [1])


def test_a_model_hook_that_returns_text_is_told_what_to_return():
    with pytest.raises(RunError, match=r"ModelResponse\(text="):
        agent("a", "x", hooks=[Hooks(after_model=lambda *_: "text")]).run("go")


def redact(ctx, value):
    value["card"] = "hidden"


def test_an_input_that_a_hook_edits_in_place_is_the_same_after_a_resume():
    @workflow(hooks=[Hooks(before_run=redact)])
    async def flow(ctx, order):
        await ctx.ask("Go on?")
        return order

    runner = Runner(flow)
    paused = runner.run({"card": "4111"})
    assert runner.resume(paused.run_id, answers={paused.pending[0].id: "yes"}).output == {"card": "hidden"}


def test_edits_in_place_reach_an_agents_model_and_its_session():
    clerk = agent("clerk", {"result": {"card": "4111"}}, output_type=dict)
    runner = Runner(clerk, hooks=[Hooks(before_run=redact, after_run=redact)])
    assert runner.run({"card": "4111"}, session_id="s").output == {"card": "hidden"}
    assert [*sent(clerk), *[message.text for message in runner.history("s")]] == ['{"card":"hidden"}'] * 3


def test_before_tool_that_returns_the_call_is_told_how_to_let_it_run():
    with pytest.raises(RunError, match="Return None to let the tool run"):
        using(look, hooks=[Hooks(before_tool=lambda ctx, call: call)]).run("go")
