import asyncio
from dataclasses import dataclass

import pytest
from evaluating.shop import clerk, team

from retinue import ConfigError, Deny, ErrorPolicy, Hooks, Outcome, RunError, Runner, workflow


def fork(runner, run, at=1, **options):
    return runner.fork(run.run_id, at=at, tools="recorded", **options)


def answer(runner, run, value):
    return runner.resume(run.run_id, answers={run.pending[0].id: value})


def test_calls_are_answered_by_their_arguments_at_any_depth_and_write_the_same_state(opened, db, paid):
    runner = opened(team(), db=db)
    first = runner.run("refund A; refund B; refund A; refund unknown", tenant="acme")
    again = fork(runner, first, tenant="acme")
    assert (again.output, again.state, again.forked_from) == (first.output, {"refunds": 3}, first.run_id)
    assert (again.usage.tool_calls, paid) == (first.usage.tool_calls, ["A", "B", "A"])


def test_a_fork_from_any_event_ends_as_the_original_did_with_no_effect(opened, paid):
    runner = opened(team())
    first = answer(runner, runner.run("refund A; close B; refund A"), True)
    for event in runner.events(first.run_id):
        again = fork(runner, first, event.seq)
        assert (again.output, again.state) == ("refund 1 for A | closed B | refund 3 for A", {"refunds": 2}), event
    assert paid == ["A", "closed B", "A"]


def test_a_new_call_waits_for_an_outcome_and_no_later_process_runs_it(opened, shared_db, paid):
    first = opened(clerk(), db=shared_db).run("refund A; refund B")

    def later():
        return opened(clerk("refund B; refund B; refund C; refund A"), db=shared_db)

    paused = fork(later(), first)
    assert [(r.kind, r.tool, r.arguments) for r in paused.pending] == [("in_doubt", "refund", {"order": "B"})]
    with pytest.raises(ConfigError, match="recorded tools"):
        answer(later(), paused, True)
    later().delete(first.run_id)
    done = answer(later(), answer(later(), paused, Outcome("made up")), False)
    assert done.output.startswith("refund 2 for B | made up | This call was not run")
    assert done.output.endswith(" | refund 1 for A")
    assert (later().fork(done.run_id, at=1).status, paid) == ("paused", ["A", "B"])


def test_a_call_that_is_safe_to_repeat_gets_its_result_again(opened, file, paid):
    first = opened(clerk(), db=file).run("look A")
    assert fork(opened(clerk("look A; look A"), db=file), first).output == '{"order":"A"} | {"order":"A"}'
    assert paid == ["looked A"]


def test_a_denial_and_a_failure_happen_again(opened, paid):
    runner = opened(clerk())
    denied = answer(runner, runner.run("close A"), Deny("Not yours."))
    assert fork(runner, denied).output == denied.output
    with pytest.raises(RunError):
        runner.run("refund locked", run_id="failed")
    with pytest.raises(RunError, match="the ledger is locked") as raised:
        fork(runner, runner.get("failed"))
    assert isinstance(raised.value.__cause__, PermissionError)
    contained = runner.run("refund locked; refund A", on_error=ErrorPolicy(action="report", retries=1))
    assert ((again := fork(runner, contained)).output, len(again.errors), paid) == (contained.output, 1, ["A"])


def test_a_result_passes_through_hooks_once_and_a_guard_still_stops_a_call(opened, file):
    def count(ctx, call):
        ctx.state["calls"] = ctx.state.get("calls", 0) + 1

    hooks = [Hooks(before_tool=count, after_tool=lambda ctx, call, result: f"<{result}>")]
    runner = opened(clerk(hooks=hooks), db=file)
    first = runner.run("look A")
    assert ((again := fork(runner, first)).output, again.state) == (first.output, {"calls": 1})
    guarded = opened(clerk(hooks=[Hooks(before_tool=lambda ctx, call: "Blocked.")]), db=file)
    assert fork(guarded, first).output == "Blocked."


@dataclass
class Receipt:
    number: int


def test_the_steps_of_a_workflow_are_recorded_too():
    sent = []

    def send(to):
        sent.append(to)
        return Receipt(len(sent))

    def mailing(*people):
        @workflow
        async def mail(ctx, input):
            return [receipt.number for receipt in await asyncio.gather(*(ctx.step(send, to) for to in people))]

        return mail

    with Runner(mailing("ada", "bob")) as runner:
        first = runner.run("go")
        store = runner._service.store
        changed = Runner(mailing("bob", "eve"), db=store)
        paused = fork(changed, first)
        assert paused.pending[0].arguments == {"args": ["eve"]}
        assert answer(changed, paused, Outcome(Receipt(9))).output == [first.output[1], 9]
    assert sorted(sent) == ["ada", "bob"]


def test_live_tools_run_again_and_another_word_is_refused(opened, paid):
    runner = opened(clerk())
    first = runner.run("refund A")
    assert (runner.fork(fork(runner, first).run_id, at=1, tools="live").output, paid) == ("refund 2 for A", ["A", "A"])
    with pytest.raises(ConfigError, match="Did you mean 'recorded'"):
        runner.fork(first.run_id, at=1, tools="record")
