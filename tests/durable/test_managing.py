import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from durable.support import KINDS, Gate, agent, approve, echo, in_order, inside, payer, texts

from retinue import BusyError, ConfigError, NotFoundError, RunError, Runner, events, workflow
from retinue.engine.runner import service_of
from retinue.testing import call


@workflow
async def obey(ctx, input):
    ctx.state[input] = True
    if input == "fail":
        raise ValueError("as asked")
    return await ctx.ask("Sure?") if input == "pause" else input


def ids(runs):
    return [run.run_id for run in runs]


def test_a_background_run_is_watched_and_its_failure_is_returned(make):
    gate = Gate()
    runner = make(agent(gate.then(ValueError("broken"))))
    started = runner.start("go", metadata={"trace": "t"})
    assert (started.status, started.input, started.metadata) == ("running", "go", {"trace": "t"})
    with pytest.raises(RunError, match="running"):
        _ = runner.get(started.run_id).output
    gate.open()
    result = runner.wait(started.run_id)
    assert (result.status, result.error.path) == ("failed", ("clerk",))
    assert "broken" in json.dumps(result.to_dict())


def test_a_run_id_never_starts_a_second_run(make):
    gate = Gate()
    clerk = agent(gate.then("once"))
    runner = make(clerk)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(runner.run, "go", run_id="r", session_id="s") for _ in range(4)]
        gate.reached()
        assert runner.start("other", run_id="r").input == "go"
        gate.open()
    assert {job.result().output for job in jobs} == {runner.run("other", run_id="r").output} == {"once"}
    assert isinstance(list(runner.run("go", run_id="r", stream=True))[-1], events.RunCompletedEvent)
    assert (len(clerk.model.requests), texts(runner.history("s"))) == (1, ["go", "once"])


def test_a_reused_run_id_gives_a_pause_or_a_failure_as_it_stands(make):
    runner = make(obey)
    assert runner.run("pause", run_id="p").pending == runner.run("fine", run_id="p").pending
    for input in ("fail", "fine"):
        with pytest.raises(RunError, match="as asked"):
            runner.run(input, run_id="f")


def test_a_run_id_of_another_members_is_refused(opened, file):
    opened(obey, db=file).run("fine", run_id="r")
    with pytest.raises(ConfigError, match="taken by a run of 'obey'"):
        opened(agent(), db=file).run("go", run_id="r")


def test_giving_up_on_a_reused_run_id_leaves_the_run_alone(make):
    gate = Gate()
    runner = make(agent(gate.then("done")))
    runner.start("go", run_id="r")
    with runner.run("go", run_id="r", stream=True) as stream:
        for _ in stream:
            stream.cancel()
    assert stream.result.status == "running"
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(runner.run_async("go", run_id="r"), 0.02))
    gate.open()
    assert runner.wait("r").output == "done"


def test_another_users_run_or_session_is_like_an_unknown_one(make):
    runner = make(obey)
    runner.run("pause", run_id="r", session_id="s", user_id="ada")
    before = runner.events("r")
    naming_a_run = [runner.get, runner.wait, runner.events, runner.resume, runner.cancel, runner.delete]
    naming_a_run += [
        lambda id, **user: list(runner.follow(id, **user)),
        lambda id, **user: runner.send(id, "hi", **user),
        lambda id, **user: runner.fork(id, at=1, **user),
        lambda id, **user: runner.runs(before=id, **user),
    ]
    naming_a_session = [runner.history, lambda id, **user: runner.delete(session_id=id, **user)]
    for action, id in [*((a, "r") for a in naming_a_run), *((a, "s") for a in naming_a_session)]:
        with pytest.raises(NotFoundError) as theirs:
            action(id, user_id="eve")
        with pytest.raises(NotFoundError) as unknown:
            action("?", user_id="ada")
        assert str(theirs.value).replace(f"'{id}'", "'?'") == str(unknown.value)
    for user_id in ("eve", None):
        with pytest.raises(NotFoundError):
            runner.run("hi", run_id="r", user_id=user_id)
    assert runner.runs(user_id="eve", session_id="s") == []
    assert runner.events("r", user_id="ada") == before


def test_runs_are_filtered_and_paged_newest_first(make):
    runner = make(obey)
    for n in range(7):
        runner.run("pause" if n % 3 == 0 else "fine", run_id=str(n), user_id="ab"[n % 2], metadata={"big": n > 3})
    assert ids(runner.runs(limit=3)) + ids(runner.runs(before="4")) == list("6543210")
    assert ids(runner.runs(status="paused", user_id="a")) == ["6", "0"]
    assert ids(runner.runs(metadata={"big": True}, status="completed")) == ["5", "4"]
    assert runner.runs(member="nobody") == runner.runs(limit=0) == []


@pytest.mark.parametrize(
    "wrong",
    [
        lambda runner: runner.runs(status="pasued"),
        lambda runner: runner.runs(limit=None),
        lambda runner: runner.runs(user_id=7),
        lambda runner: runner.runs(member=obey),
        lambda runner: runner.get("r", user_id=""),
        lambda runner: runner.events("r", after=-1),
        lambda runner: runner.history("s", limit="2"),
        lambda runner: runner.delete(),
        lambda runner: runner.delete(user_id=""),
        lambda runner: runner.delete("r", session_id="s"),
        lambda runner: runner.prune(older_than=30),
        lambda runner: runner.fork("r", at=10**6),
        lambda runner: runner.send("r", ""),
        lambda runner: runner.resume("r", answers=[True]),
        lambda runner: runner.resume("r", background=True, stream=True),
    ],
)
def test_a_bad_argument_is_a_config_error_and_changes_nothing(wrong, opened):
    runner = opened(obey)
    runner.run("pause", run_id="r", session_id="s")
    with pytest.raises(ConfigError):
        wrong(runner)
    assert [run.status for run in runner.runs()] == ["paused"]


def test_stored_events_are_the_streams_without_deltas(make):
    runner = make(inside("nested", agent("a few words")))
    live = list(runner.run("go", run_id="r", stream=True, user_id="u", metadata={"trace": "t"}))
    stored = runner.events("r")
    assert stored == [event for event in live if not isinstance(event, events.TextDeltaEvent)]
    assert runner.events("r", after=stored[2].seq, limit=2) == stored[3:5]
    assert list(runner.follow("r", after=stored[2].seq)) == stored[3:]


def test_a_follower_gets_deltas_and_can_leave_and_come_back(make):
    gate = Gate()
    runner = make(agent(gate.then("a few words")))
    run_id = runner.start("go").run_id
    left = next(runner.follow(run_id))
    seen = []
    for event in runner.follow(run_id, after=left.seq):
        seen.append(event)
        gate.open()
    assert "".join(event.text for event in seen if isinstance(event, events.TextDeltaEvent)) == "a few words"
    assert [left, *(event for event in seen if not isinstance(event, events.TextDeltaEvent))] == runner.events(run_id)


def test_a_follower_keeps_the_deltas_that_come_while_the_store_is_slow_to_read(make, monkeypatch):
    gate = Gate()
    runner = make(agent(gate.then("a few words")))
    run_id = runner.start("go").run_id
    gate.reached()
    store = service_of(runner).store
    read = store.read

    async def read_after_the_reply(*arguments, **options):
        gate.open()
        while not (await store.get(run_id)).outcome:
            await asyncio.sleep(0.01)
        return await read(*arguments, **options)

    monkeypatch.setattr(store, "read", read_after_the_reply)
    seen = list(runner.follow(run_id))
    assert "".join(event.text for event in seen if isinstance(event, events.TextDeltaEvent)) == "a few words"
    assert [event for event in seen if not isinstance(event, events.TextDeltaEvent)] == runner.events(run_id)


@pytest.mark.parametrize("kind", ["agent", "parallel", "nested"])
def test_a_cancel_stops_every_member_and_is_final(kind, make):
    gate = Gate()
    runner = make(inside(kind, agent(gate.then("never"))))
    run_id = runner.start("go").run_id
    gate.reached()
    assert runner.cancel(run_id).status == runner.cancel(run_id).status == runner.resume(run_id).status == "cancelled"
    paths = [event.path for event in runner.events(run_id) if isinstance(event, events.RunCancelledEvent)]
    assert (paths[0][-1], [len(path) for path in paths]) == ("clerk", list(range(len(paths), 0, -1)))


def test_a_runner_with_no_member_manages_runs_but_cannot_resume_them(opened, file):
    runner, manager = opened(obey, db=file), opened(db=file)
    paused, done = runner.run("pause", session_id="s"), runner.run("fine")
    with pytest.raises(ConfigError, match="no member"):
        manager.resume(paused.run_id)
    cancelled = manager.cancel(paused.run_id)
    assert (cancelled.status, cancelled.pending, manager.cancel(done.run_id).output) == ("cancelled", [], "fine")
    assert runner.run("fresh", session_id="s").output == "fresh"


def test_a_run_outlives_the_loop_or_the_block_that_was_running_it(opened, file):
    gate = Gate()
    clerk = agent(gate.then("never"), gate.then("never"), "done")

    async def start_and_leave():
        await opened(clerk, db=file).start_async("go", run_id="r")
        await asyncio.to_thread(gate.reached)

    asyncio.run(start_and_leave())
    with pytest.raises(KeyError), Runner(clerk, db=file) as runner:
        assert runner.get("r").status == "interrupted"
        last = runner.events("r")[-1].seq
        runner.resume("r", background=True)
        next(e for e in runner.follow("r", after=last) if isinstance(e, events.ModelCallStartedEvent))
        raise KeyError
    gate.open()
    assert runner.get("r").status == "interrupted"
    assert runner.resume("r").status == "completed"


@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_at_any_event_keeps_what_was_finished_and_does_the_rest(kind, opened):
    paid, log = [], []
    clerk = agent(respond=in_order(call("pay", amount=5), "done", log=log.append), tools=[payer(paid)])
    runner = opened(inside(kind, clerk, log.append))
    original = runner.run("go", session_id="s")
    stored, history = runner.events(original.run_id), runner.history("s")
    for event in stored:
        paid.clear(), log.clear()
        fork = runner.fork(original.run_id, at=event.seq)
        assert bool(fork.pending) == (isinstance(event, events.ToolCallStartedEvent) and event.tool == "pay")
        fork = approve(runner, fork) if fork.pending else fork
        later = [e for e in stored if e.seq > event.seq]
        assert len(log) == sum(isinstance(e, events.ModelCallCompletedEvent) for e in later)
        assert len(paid) == sum(isinstance(e, events.ToolCallCompletedEvent) and e.tool == "pay" for e in later)
        assert (fork.output, fork.session_id) == (original.output, None)
    assert (runner.events(original.run_id), runner.history("s")) == (stored, history)


def test_a_fork_has_the_session_as_it_was_and_can_answer_otherwise(make):
    runner = make(obey)
    runner.run("before", session_id="s")
    original = approve(runner, runner.run("pause", session_id="s"), "yes")
    runner.run("after", session_id="s")
    asked = next(e for e in runner.events(original.run_id) if isinstance(e, events.InputRequestedEvent))
    fork = runner.fork(original.run_id, at=asked.seq)
    runner.delete(session_id="s")
    result = approve(runner, fork, "no")
    assert (result.output, result.state) == ("no", {"before": True, "pause": True})


@pytest.mark.parametrize("end", ["cancelled", "failed"])
def test_a_fork_at_its_last_event_is_the_way_on_for_a_closed_run(end, make):
    gate, paid = Gate(), []
    stop = gate.then("never") if end == "cancelled" else ConnectionError("down")
    runner = make(agent(call("pay", amount=5), stop, respond=echo, tools=[payer(paid)]))
    runner.start("go", run_id="r", session_id="s")
    if end == "cancelled":
        gate.reached()
        runner.cancel("r")
    runner.run("something else", session_id="s")
    assert runner.get("r").status == end
    assert (runner.fork("r", at=runner.events("r")[-1].seq).output, paid) == ("re: paid 5", [5])


def test_a_run_a_session_or_a_user_is_erased(make):
    clerk = agent(respond=echo)
    runner = make(clerk)
    for run_id, session_id, user_id in ["1sa", "2sa", "3ta", "4ua", "5vb"]:
        runner.run(run_id, run_id=run_id, session_id=session_id, user_id=user_id)
    assert runner.delete("1") == 1
    runner.run("6", session_id="s", user_id="a")
    assert texts(clerk.model.requests[-1].messages) == ["2", "re: 2", "6"]
    assert (runner.delete(session_id="s"), runner.delete(user_id="a"), ids(runner.runs())) == (2, 2, ["5"])
    runner.run("7", session_id="s", user_id="b")
    assert texts(runner.history("s")) == ["7", "re: 7"]


def test_what_one_runner_erases_another_no_longer_sends(opened, file):
    runner = opened(agent(respond=echo), db=file)
    first, _ = (runner.run(text, session_id="s") for text in ("secret", "b"))
    opened(db=file).delete(first.run_id)
    runner.run("c", session_id="s")
    assert texts(runner.member.model.requests[-1].messages) == ["b", "re: b", "c"]


def test_pruning_spares_what_is_recent_paused_or_running_and_keeps_state(make):
    gate = Gate()

    @workflow
    async def flow(ctx, input):
        return await (gate.hold() if input == "hold" else ctx.call(obey, input))

    runner = make(flow)
    runner.run("fine", session_id="s")
    runner.wait(runner.start("fail", session_id="s").run_id)
    kept = [runner.run("pause").run_id, runner.start("hold", user_id="u").run_id]
    with pytest.raises(BusyError):
        runner.delete(user_id="u")
    assert (runner.prune(older_than=timedelta(days=1)), runner.prune(older_than=timedelta(0))) == (0, 2)
    assert (sorted(ids(runner.runs())), runner.history("s")) == (sorted(kept), [])
    assert runner.run("later", session_id="s").state == {"fine": True, "later": True}


def test_with_no_db_only_old_runs_outside_sessions_are_forgotten(opened):
    runner = opened(obey)
    kept = [runner.run("pause"), runner.run("fine", session_id="s"), runner.wait(runner.start("fail").run_id)]
    recent = [runner.run("fine") for _ in range(120)][-100:]
    assert ids(runner.runs(limit=500)) == ids(kept + recent)[::-1]
