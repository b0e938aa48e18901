"""Slow readers, and servers that stop."""

import asyncio
import threading
import tracemalloc

import pytest
from serving.desk import desk
from serving.hosting import DESK, Api, frames, hosted, process, until

from retinue import Runner, workflow
from retinue.server import create_app

MB = 2**20


@workflow
async def talkative(ctx, count: int) -> str:
    await ctx.ask("Begin?")
    for number in range(count):
        ctx.emit("page", f"{number} " + "x" * 100_000)
        await ctx.step(int)
    return "Done."


def talk(runner, count):
    paused = runner.run(count)
    return runner.resume(paused.run_id, answers={paused.pending[0].id: "yes"}).run_id


def allocated_by(work):
    """The memory that `work` still holds when it calls its argument."""
    found = []
    tracemalloc.start()
    try:
        work(lambda: found.append(tracemalloc.get_traced_memory()))
    finally:
        tracemalloc.stop()
    return found[0]


def test_reading_the_start_of_a_large_run_loads_little_of_it(tmp_path):
    with Runner(talkative, db=tmp_path / "runs.db") as runner:
        run_id = talk(runner, 100)

        def read(measure):
            assert len(runner.events(run_id, limit=10)) == 10
            following = runner.follow(run_id)
            assert [next(following) for _ in range(10)]
            measure()
            assert sum(event.type == "custom" for event in following) == 98

        assert allocated_by(read)[1] < 3 * MB


def test_a_follower_that_stalls_during_a_run_holds_little_of_it_and_misses_nothing(tmp_path):
    async def stall(runner, measure):
        paused = await runner.run_async(100)
        await runner.resume_async(paused.run_id, answers={paused.pending[0].id: "yes"}, background=True)
        following = runner.follow_async(paused.run_id)
        seen = [await anext(following)]
        await runner.wait_async(paused.run_id)
        measure()
        assert seen + [event async for event in following] == await runner.events_async(paused.run_id)

    with Runner(talkative, db=tmp_path / "runs.db") as runner:
        talk(runner, 1)  # so that imports are not measured
        assert allocated_by(lambda measure: asyncio.run(stall(runner, measure)))[0] < 4 * MB


def test_a_stuck_subscriber_has_a_bounded_backlog_and_the_log_says_what_it_missed(caplog):
    heard, go_on = [], threading.Event()
    with Runner(talkative) as runner:
        runner.subscribe("slow", lambda event: go_on.wait() and heard.append(event), max_backlog=MB)
        stored = runner.events(talk(runner, 60))
        go_on.set()
        until(lambda: "caught up" in caplog.text)
        later = runner.run(0).run_id
    first = [event.seq for event in heard if event.run_id != later]
    assert first == [event.seq for event in stored[: len(first)]] and len(first) < len(stored) / 2
    assert f"missed {len(stored) - len(first)} events" in caplog.text
    assert heard[-1].run_id == later


def test_a_draining_server_leaves_queued_runs_for_the_next(tmp_path, latch):
    with process("serve", DESK, "--db", tmp_path / "runs.db", "--drain", 100) as (server, api):
        first, second = api.start(latch.task, session_id="s"), api.start("hi", session_id="s")
        latch.reached()
        server.terminate()
        assert "Waiting for the runs" in server.stderr.readline()
        latch.release()
        assert server.wait(60) == 0
    with Runner(desk, db=tmp_path / "runs.db") as runner:
        assert [runner.get(id).status for id in (first, second)] == ["completed", "queued"]
        assert runner.events(second) == []
        with hosted(create_app(runner)) as url, Api(url) as api:
            assert api.settled(second)["status"] == "completed"


STUBBORN = '''
import threading
from pathlib import Path
from retinue import Agent
from retinue.testing import ScriptedModel, call

{kind} work() -> str:
    """Never end."""
    Path(__file__).with_name("began").touch()
    threading.Event().wait()

agent = Agent(name="a", tools=[work], model=ScriptedModel(call("work")))
'''


@pytest.mark.parametrize("kind", ["def", "async def"], ids=["in a thread", "blocking the loop"])
def test_a_tool_that_never_ends_does_not_keep_a_server_past_its_drain(tmp_path, kind):
    (tmp_path / "a.py").write_text(STUBBORN.format(kind=kind))
    with process("serve", tmp_path / "a.py", "--db", tmp_path / "runs.db", "--drain", 0) as (server, api):
        api.start("go", run_id="r")
        until((tmp_path / "began").exists)
        server.terminate()
        assert server.wait(60) == 0


def test_ui_shows_the_run_of_a_dead_server_as_interrupted(tmp_path, latch):
    with process("serve", DESK, "--db", tmp_path / "runs.db") as (server, api):
        run_id = api.start(latch.task)
        latch.reached()
        with Runner(db=tmp_path / "runs.db") as runner, hosted(create_app(runner)) as url, Api(url) as ui:
            assert ui.ids(status="running") == [run_id]
            with ui.stream("GET", f"/v1/runs/{run_id}/events") as response:
                server.kill()
                assert list(frames(response))[-1]["event"] == "tool_call_started"
            assert (ui.ids(status="running"), ui.ids(status="interrupted")) == ([], [run_id])
            assert ui.settled(run_id)["status"] == "interrupted"
