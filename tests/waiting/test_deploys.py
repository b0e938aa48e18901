"""Changing the code while runs are open."""

import pytest

from retinue import Agent, GroupChat, Handoff, Parallel, Pipeline, ReplayError, Team, tool, workflow
from retinue.testing import ScriptedModel, call, replay
from retinue.tools import Knowledge, diff
from retinue.tools.baselines import baselines_folder


def respond(request):
    if (last := request.messages[-1]).role == "tool":
        return last.text
    return call(name := request.tools[0].name, **({"task": "t"} if name.startswith("ask_") else {"amount": 9}))


def billing(paid, name="billing", function=None, **options):
    def refund(amount: int) -> str:
        """Give money back."""
        paid.append(amount)
        return "refunded"

    return Agent(name=name, tools=[tool(function or refund, requires_approval=True, name="refund")], **options)


def flow(member):
    @workflow(name="top")
    async def body(ctx, _):
        ctx.state["seen"] = await ctx.step(str, [ctx.session_id, ctx.state.get("seen")])
        return await ctx.call(member, "go")

    return body


PARENTS = {
    "root": lambda member: member,
    "team": lambda member: Team(name="top", members=[member], verbatim=True),
    "workflow": flow,
    "pipeline": lambda member: Pipeline(name="top", members=[member]),
    "parallel": lambda member: Parallel(name="top", members=[member]),
    "group chat": lambda member: GroupChat(name="top", members=[member], speaker=lambda _: member, max_turns=1),
    "handoff": lambda member: Handoff(name="top", members=[Agent(name="triage"), member], routes={"triage": [member]}),
}


@pytest.mark.parametrize("parent", PARENTS.values(), ids=PARENTS)
def test_a_renamed_member_is_found_before_the_deploy_and_previous_names_keeps_its_runs(opened, file, parent):
    paid, model = [], ScriptedModel(respond=respond)

    def runner(**options):
        return opened(parent(billing(paid, **options)), db=file, model=model)

    old = runner()
    first = old.run("go", session_id="s", tenant="acme")
    old.resume(first.run_id, tenant="acme", answers={first.pending[0].id: False})
    paused = old.run("again", session_id="s", tenant="acme")
    calls, events = len(model.requests), old.events(paused.run_id, tenant="acme")
    assert old.check_open_runs() == []
    (broken,) = runner(name="payments").check_open_runs()
    assert (broken.run_id, broken.tenant) == (paused.run_id, "acme") and "'billing'" in broken.reason.replace(
        "ask_", ""
    )
    renamed = runner(name="payments", previous_names=["billing"])
    assert renamed.check_open_runs() == []
    assert (paid, len(model.requests), old.events(paused.run_id, tenant="acme")) == ([], calls, events)
    done = renamed.resume(paused.run_id, tenant="acme", answers={paused.pending[0].id: True})
    assert ("refunded" in str(done.output), paid) == (True, [9])


def test_a_changed_parameter_is_named_by_the_check_the_resume_and_replay(opened, db):
    def refund(cents: int) -> str: ...

    model = ScriptedModel(respond=respond)
    paused = (old := opened(billing([]), db=db, model=model)).run("go")
    changed = opened(billing([], function=refund), db=db or old._service.store, model=model)
    problem = r"the tool 'refund'.*cents"
    assert "cents" in changed.check_open_runs()[0].reason
    with pytest.raises(AssertionError, match=problem):
        replay(changed, paused.run_id)
    with pytest.raises(ReplayError, match=problem):
        changed.resume(paused.run_id)


def test_a_due_run_that_the_code_cannot_resume_stays_due(opened, file, skip_ahead, caplog):
    def version(text):
        @workflow(name="flow")
        async def body(ctx, _):
            await ctx.step(str, text)
            await ctx.sleep(60)

        return opened(body, db=file)

    version("one").run("go")
    skip_ahead(61)
    assert version("two").wake() == [] and "cannot go on" in caplog.text
    assert [run.status for run in version("one").wake()] == ["completed"]


def test_the_check_leaves_what_toolsets_keep_where_it_was(opened, file, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (workspace := tmp_path / "work").mkdir()
    knowledge, agent = Knowledge(), billing([], model=ScriptedModel(respond=respond))
    agent = agent.replace(tools=[*agent.tools, knowledge, diff])
    runner = opened(agent, db=file, dependencies={"workspace": workspace})
    paused = runner.run("go")
    assert runner.check_open_runs() == []
    knowledge.add("Refunds take a week.", id="policy")
    assert [hit.id for hit in Knowledge(db=file).search("refunds")] == ["policy"]
    runner.delete(paused.run_id)
    assert list(baselines_folder().iterdir()) == []
