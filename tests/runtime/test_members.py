import asyncio
from dataclasses import dataclass

import pytest
from runtime.support import CONTAINERS, agent, calling, endings, of_type, sent, team, using

from retinue import (
    Agent,
    Context,
    GroupChat,
    LimitError,
    Loop,
    Parallel,
    Pipeline,
    RunError,
    Runner,
    StuckError,
    Team,
    tool,
    workflow,
)
from retinue.testing import ScriptedModel, call


@dataclass
class Point:
    x: int
    y: int


@pytest.mark.parametrize("inner", CONTAINERS)
@pytest.mark.parametrize("outer", CONTAINERS)
def test_every_kind_nests_in_every_other_and_keeps_the_context(run, outer, inner):
    def whoami(ctx: Context):
        return (
            f"{ctx.dependencies['token']}-{ctx.metadata['trace']}-{ctx.user_id}-{ctx.session_id}-{'.'.join(ctx.path)}"
        )

    root = CONTAINERS[outer](CONTAINERS[inner](using(whoami), "inner"), "outer")
    result = run(root, metadata={"trace": "t"}, dependencies={"token": "k"}, user_id="u", session_id="s")
    assert "k-t-u-s-outer.inner.worker" in str(result.output)
    assert endings(run.events) == [("worker", "completed"), ("inner", "completed"), ("outer", "completed")]
    assert all((e.metadata, e.user_id, e.session_id) == ({"trace": "t"}, "u", "s") for e in run.events)
    assert result.usage.model_calls == 2 + 2 * [outer, inner].count("team")


def test_an_agent_gets_its_tools_results_and_answers(run):
    def add(a: int, b: int):
        return a + b

    adder = agent("adder", call("add", a=1, b=2), "It is 3.", tools=[add], instructions="Add.")
    result = run(adder, "1+2?")
    assert (result.status, result.output) == ("completed", "It is 3.")
    assert sent(adder) == ["1+2?", "", "3"]
    assert adder.model.requests[0].instructions == "Add."


def test_an_agent_that_sends_only_empty_messages_is_stopped(run):
    model = ScriptedModel(respond=lambda _: " \n")
    with pytest.raises(StuckError, match="no progress"):
        run(Agent(name="mute", model=model))
    assert len(model.requests) == 4


def test_a_call_written_as_text_is_sent_back_once():
    def look():
        return "found"

    assert agent("a", '{"name": "look", "arguments": {}}', call("look"), "ok", tools=[look]).run("go").output == "ok"


def test_tool_choice_holds_until_the_first_call():
    def look():
        return "found"

    worker = using(look, tool_choice="required")
    worker.run("go")
    assert [request.tool_choice for request in worker.model.requests] == ["required", None]


def test_a_delegate_sees_only_its_task_and_its_leader_only_the_result(run):
    def dig():
        return "raw notes"

    digger = agent("digger", call("dig"), "first", "second", tools=[dig])
    boss = team("boss", [digger], call("ask_digger", task="one"), call("ask_digger", task="two"), "done")
    assert run(boss, "a secret").output == "done"
    assert (sent(digger, 0), sent(digger, 2)) == (["one"], ["two"])
    assert sent(boss) == ["a secret", "", "first", "", "second"]


@pytest.mark.parametrize("verbatim", [True, ["poet"]])
def test_a_verbatim_answer_costs_no_further_call(run, verbatim):
    boss = team("boss", [agent("poet", Point(1, 2), output_type=Point)], call("ask_poet", task="x"), verbatim=verbatim)
    result = run(boss)
    assert (result.output, result.usage.model_calls) == (Point(1, 2), 2)


def test_two_delegations_at_once_are_not_passed_on_verbatim():
    calls = [call("ask_a", task="x"), call("ask_b", task="x")]
    assert team("boss", [agent("a", "A"), agent("b", "B")], calls, "both", verbatim=True).run("go").output == "both"


@pytest.mark.parametrize("name", ["Dr. Who", "研究员", "x" * 100, "a/b"])
def test_any_name_gives_a_safe_tool_name(name):
    boss = team("boss", [agent(name, "hi")], lambda request: call(request.tools[0].name, task="x"), verbatim=True)
    assert boss.run("go").output == "hi"
    tool_name = boss.model.requests[0].tools[0].name
    assert tool_name.isascii() and len(tool_name) <= 64 and tool_name.replace("_", "").isalnum()


def test_a_model_is_the_members_else_an_ancestors_else_the_runners():
    own, above, runners = (ScriptedModel(text) for text in ("own", "above", "runners"))
    inner = Parallel(name="inner", members=[Agent(name="a", model=own), Agent(name="b")], model=above)
    result = Runner(Parallel(name="root", members=[inner, Agent(name="c")]), model=runners).run("go")
    assert result.output == {"inner": {"a": "own", "b": "above"}, "c": "runners"}


def test_a_member_is_immutable_and_replace_copies_it():
    tools = []
    first = Agent(name="first", instructions="Be brief.", tools=tools)
    tools.append(print)
    with pytest.raises(AttributeError, match="replace"):
        first.name = "other"
    second = first.replace(name="second")
    assert (first.name, second.name, second.instructions, second.tools) == ("first", "second", "Be brief.", ())


def test_a_copy_keeps_members_and_tools_that_came_from_a_generator():
    def look():
        return "found"

    boss = Team(name="boss", members=(Agent(name=name) for name in "ab"), tools=iter([look])).replace(name="chief")
    assert ([member.name for member in boss.members], len(boss.tools)) == (["a", "b"], 1)


def test_a_pipeline_feeds_each_output_to_the_next(run):
    first, second = agent("first", Point(1, 2), output_type=Point), agent("second", "end")
    assert run(Pipeline(name="p", members=[first, second])).output == "end"
    assert sent(second) == ['{"x":1,"y":2}']


def test_parallel_members_really_overlap_and_keep_their_order(run):
    barrier = asyncio.Barrier(2)

    async def meet(request):
        await barrier.wait()
        return request.instructions

    members = [agent(name, meet, instructions=name.upper()) for name in "ba"]
    assert list(run(Parallel(name="p", members=members)).output.items()) == [("b", "B"), ("a", "A")]


def test_a_loop_gives_later_rounds_the_input_and_the_last_output(run):
    writer = agent("writer", "draft 1", "draft 2", "final")
    assert run(Loop(name="l", members=[writer], until=lambda text: text == "final"), "a poem").output == "final"
    [task] = sent(writer)
    assert "a poem" in task and "draft 2" in task and "draft 1" not in task


def test_a_loop_fails_if_until_is_never_met_and_ends_normally_without_one():
    writer = Agent(name="writer", model=ScriptedModel(respond=lambda _: "draft"))
    assert Loop(name="l", members=[writer], max_rounds=3).run("go").usage.model_calls == 3
    with pytest.raises(LimitError, match="2 rounds"):
        Loop(name="l", members=[writer], until=lambda _: False, max_rounds=2).run("go")


def test_a_loop_does_not_take_a_failed_rounds_input_for_its_output():
    writer = agent("writer", "draft", ValueError("down"))
    assert Loop(name="l", members=[writer], max_rounds=2, on_error="ignore").run("a poem").output == "draft"


def test_a_failed_round_does_not_meet_until_with_the_words_of_the_task():
    writer = agent("writer", ValueError("down"), "DONE at last")
    loop = Loop(name="l", members=[writer], until=lambda text: "DONE" in text, on_error="ignore")
    assert loop.run("Say DONE when you finish.").output == "DONE at last"


def test_a_group_takes_turns_and_hears_words_but_not_tool_calls(run):
    def look():
        return "private"

    ann, bob = agent("ann", call("look"), "a1", "a2", tools=[look]), agent("bob", "b1")
    assert run(GroupChat(name="g", members=[ann, bob], max_turns=3), "topic").output == "a2"
    assert sent(bob) == ["topic", "ann: a1"]
    assert [(m.role, m.text) for m in ann.model.requests[-1].messages][1:] == [("assistant", "a1"), ("user", "bob: b1")]


def test_until_and_speaker_see_this_runs_conversation_even_in_a_session():
    seen = []

    def speaker(messages):
        seen.append([message.text for message in messages])
        return "bob"

    async def until(messages):
        return any(message.author == "bob" for message in messages)

    runner = Runner(GroupChat(name="g", members=[agent("ann"), agent("bob", "b1", "b2")], speaker=speaker, until=until))
    assert [runner.run(text, session_id="s").output for text in ("one", "two")] == ["b1", "b2"]
    assert seen == [["one"], ["two"]]


def test_a_model_chooses_the_speaker_and_nonsense_falls_to_the_next_in_turn(run):
    members = [agent("ann", "a1"), agent("ann lee", "l1")]
    chat = GroupChat(name="g", members=members, speaker="model", model=ScriptedModel("**Ann Lee**.", "?"), max_turns=2)
    assert run(chat).output == "a1"
    assert [e.text for e in of_type(run.events, "text_delta")] == ["l1", "a1"]


def test_a_speaker_function_that_names_nobody_fails_with_a_suggestion():
    with pytest.raises(RunError, match="Did you mean 'ann'"):
        GroupChat(name="g", members=[agent("ann")], speaker=lambda _: "anne").run("go")


def test_a_workflow_in_a_group_gets_the_conversation_as_text():
    @workflow
    async def minutes(ctx, text):
        return text

    chat = GroupChat(name="g", members=[agent("ann", "hello"), minutes], max_turns=2)
    assert chat.run("topic").output == "user: topic\n\nann: hello"


def test_a_workflow_calls_maps_steps_and_emits(run):
    shout = Agent(name="shout", model=ScriptedModel(respond=lambda request: request.messages[-1].text.upper()))

    @workflow
    async def job(ctx, text):
        words = await ctx.step(str.split, await ctx.call(shout, text))
        ctx.emit("words", {"count": len(words)})
        return await ctx.map(shout, ["a", "b", "a"]), await ctx.map(shout, []), words

    assert run(job, "x y").output == (["A", "B", "A"], [], ["X", "Y"])
    assert [(e.name, e.data, e.path) for e in of_type(run.events, "custom")] == [("words", {"count": 2}, ("job",))]


def test_map_keeps_to_its_concurrency():
    active, most = set(), []

    @workflow
    async def item(ctx, number):
        active.add(number)
        await asyncio.sleep(0)
        most.append(len(active))
        active.remove(number)
        return number

    @workflow
    async def job(ctx, _):
        return await ctx.map(item, range(9), concurrency=2)

    assert (job.run("go").output, max(most)) == (list(range(9)), 2)


def test_an_async_tool_calls_members_within_the_tree(run):
    async def consult(ctx: Context):
        return await ctx.call(agent("expert", "advice"), "help")

    result = run(using(consult))
    assert (result.output, result.usage.model_calls) == ("advice", 3)
    assert of_type(run.events, "run_completed")[0].path == ("worker", "expert")


@pytest.mark.parametrize("style", ["sync", "async", "blocking in async"])
def test_a_plain_run_inside_a_tool_is_a_separate_tree(run, style):
    def peek(ctx: Context):
        ctx.state["inner"] = True
        return f"{ctx.metadata} {ctx.path}"

    async def awaiting():
        return (await using(peek, "other").run_async("x")).output

    async def blocking():
        return plain()

    def plain():
        return using(peek, "other").run("x").output

    result = run(using({"sync": plain, "async": awaiting, "blocking in async": blocking}[style]), metadata={"a": 1})
    assert (result.output, result.usage.model_calls, result.state) == ("None ('other',)", 2, {})
    assert {event.path for event in run.events} == {("worker",)}


def test_beneath_a_read_only_member_only_read_only_tools_are_offered_or_run(run):
    ran = []

    @tool(read_only=True)
    def read(ctx: Context):
        return ctx.read_only

    def write():
        ran.append("write")

    worker = Agent(name="worker", tools=[read, write], model=calling(call("read"), call("write")))
    output = run(CONTAINERS["team"](worker, "boss", read_only=True)).output
    assert output.startswith("true") and "read-only" in output and not ran
    assert [spec.name for spec in worker.model.requests[0].tools] == ["read"]


def test_a_script_fails_on_an_extra_call_and_on_an_unused_reply():
    with pytest.raises(RunError, match="script has 0 replies"):
        agent("a").run("go")
    talker = agent("a", "one", "two")
    talker.run("go")
    with pytest.raises(AssertionError, match="never used"):
        talker.model.assert_done()


def test_a_withheld_tool_is_never_forced():
    tools = [tool(lambda: 1, name="write"), tool(lambda: 1, name="read", read_only=True)]
    worker = agent("a", "ok", tools=tools, tool_choice="write", read_only=True)
    worker.run("go")
    assert worker.model.requests[0].tool_choice is None
