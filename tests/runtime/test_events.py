import asyncio
import contextlib
import json
import threading

import pytest
from runtime.support import CONTAINERS, PATIENCE, agent, endings, forever, of_type, sent, team, using

from retinue import ConfigError, Context, Parallel, RunError, Runner, tool
from retinue.testing import call


def nested():
    return CONTAINERS["team"](using(tool(lambda: "found it", name="look")), "boss")


def test_an_agents_events_come_in_order():
    events = list(using(tool(lambda: "two words", name="look")).run("go", stream=True))
    assert [event.type for event in events] == [
        *["run_started", "model_call_started", "model_call_completed", "tool_call_started", "tool_call_completed"],
        *["model_call_started", "text_delta", "text_delta", "model_call_completed", "run_completed"],
    ]
    assert json.loads(events[-1].to_json())["usage"]["total_tokens"] == 30


def test_parallel_children_share_one_labelled_stream(run):
    calls = [call("ask_a", task="x"), call("ask_b", task="x"), call("ask_a", task="y")]
    result = run(team("boss", [agent("a", "one two", "one two"), agent("b", "three four")], calls, "done"))
    texts = {}
    for event in of_type(run.events, "text_delta"):
        key = event.path, event.run_id, event.parent_run_id
        texts[key] = texts.get(key, "") + event.text
    assert sorted((path, parent, text) for (path, _, parent), text in texts.items()) == [
        (("boss",), None, "done"),
        (("boss", "a"), result.run_id, "one two"),
        (("boss", "a"), result.run_id, "one two"),
        (("boss", "b"), result.run_id, "three four"),
    ]
    seqs = [event.seq for event in run.events]
    assert seqs == sorted(set(seqs)) and {event.root_run_id for event in run.events} == {result.run_id}


def test_a_working_childs_events_arrive_live_and_never_enter_its_parents_prompt():
    seen = threading.Event()

    def work(ctx: Context):
        ctx.emit("progress", "halfway")
        return seen.wait(PATIENCE)

    boss = CONTAINERS["team"](using(work), "boss")
    for event in boss.run("go", stream=True):
        if event.type == "custom":
            seen.set()
    assert sent(boss) == ["go", "", "true"]


def test_member_events_false_gives_the_roots_alone_but_subscribers_get_all():
    heard = []
    with Runner(nested()) as runner:
        runner.subscribe("all", heard.append)
        assert {event.path for event in runner.run("go", stream=True, member_events=False)} == {("boss",)}
    assert {event.path for event in heard} == {("boss",), ("boss", "worker")}


def test_a_failed_stream_yields_its_failure_and_then_raises():
    events = []
    with pytest.raises(RunError, match="boom"):
        events.extend(CONTAINERS["team"](agent("a", ValueError("boom")), "boss").run("go", stream=True))
    assert endings(events) == [("a", "failed"), ("boss", "failed")]
    assert events[-1].error.path == ("boss", "a")


@pytest.mark.parametrize("position", range(20))
def test_a_break_on_any_event_ends_every_run_and_leaves_no_task(position):
    async def main():
        heard = []
        async with Runner(nested()) as runner:
            runner.subscribe("all", heard.append)
            async with runner.run_async("go", stream=True) as stream:
                count = 0
                async for _ in stream:
                    if (count := count + 1) > position:
                        break
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert len(endings(heard)) == len(of_type(heard, "run_started"))
        assert stream.result.status in ("cancelled", "completed")

    asyncio.run(main())


def test_leaving_a_sync_stream_cancels_the_run():
    runner = Runner(CONTAINERS["team"](using(forever), "boss"))
    for event in runner.run("go", stream=True):
        if event.type == "tool_call_started" and event.tool == "forever":
            break
    assert runner.get(event.root_run_id).status == "cancelled"


def test_leaving_an_async_stream_without_with_cancels_the_run():
    async def main():
        runner = Runner(using(forever))
        async for event in runner.run_async("go", stream=True):
            if event.type == "tool_call_started":
                break
        return await asyncio.wait_for(runner.wait_async(event.run_id), PATIENCE)

    assert asyncio.run(main()).status == "cancelled"


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_cancel_stops_the_members_too_children_first(kind):
    stream, events = CONTAINERS[kind](using(forever), "top").run("go", stream=True), []
    for event in stream:
        events.append(event)
        if event.type == "tool_call_started" and event.tool == "forever":
            stream.cancel()
    assert endings(events) == [("worker", "cancelled"), ("top", "cancelled")]
    assert (stream.result.status, stream.result.errors) == ("cancelled", [])


def test_cancelling_the_awaiting_task_cancels_the_tree_whatever_the_policy():
    async def main():
        started, stopped = asyncio.Event(), []

        async def hang():
            try:
                started.set()
                await forever()
            finally:
                stopped.append(True)

        runner = Runner(Parallel(name="p", members=[using(hang)]), on_error="ignore")
        task = asyncio.create_task(runner.run_async("go", run_id="r"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return stopped, (await runner.get_async("r")).status

    assert asyncio.run(main()) == ([True], "cancelled")


def test_a_stream_starts_when_read_and_is_read_once():
    talker = agent("a", "ok")
    stream = talker.run("go", stream=True)
    with pytest.raises(ConfigError, match="has not ended"):
        _ = stream.result
    assert not talker.model.requests
    assert next(stream).run_id == stream.run_id
    assert list(stream)[-1].output == stream.result.output == "ok"
    with pytest.raises(ConfigError, match="only once"):
        iter(stream)


def test_a_stream_cancelled_before_it_is_read_calls_no_model():
    talker = agent("a", "ok")
    stream = talker.run("go", stream=True)
    stream.cancel()
    list(stream)
    assert (stream.result.status, talker.model.requests) == ("cancelled", [])


def test_a_run_waits_for_its_reader_and_loses_nothing():
    async def main():
        talker = agent("a", "word " * 5000)
        async with Runner(talker) as runner:
            stream = runner.run_async("go", stream=True)
            await anext(stream)
            for _ in range(100):
                await asyncio.sleep(0)
            assert (await runner.get_async(stream.run_id)).status == "running"
            return of_type([event async for event in stream], "text_delta")

    assert len(asyncio.run(main())) == 5000


def test_a_message_sent_in_mid_run_reaches_the_leader_and_not_a_delegate():
    told = threading.Event()
    worker = using(tool(lambda: told.wait(PATIENCE), name="wait"))
    boss = team("boss", [worker], call("ask_worker", task="x"), "done")
    stream = boss.run("go", stream=True)
    for event in stream:
        if event.type == "tool_call_started" and event.tool == "wait":
            stream.send("In French.")
            told.set()
    assert sent(boss)[-1] == "In French." and "In French." not in sent(worker)


def test_subscribers_get_every_event_once_even_if_one_raises(caplog):
    plain, awaited = [], []

    async def slowly(event):
        await asyncio.sleep(0)
        awaited.append(event)

    with Runner(nested()) as runner:
        runner.subscribe("broken", lambda event: 1 / 0)
        runner.subscribe("plain", plain.append)
        runner.subscribe("awaited", slowly)
        with pytest.raises(ConfigError, match="'plain'"):
            runner.subscribe("plain", print)
        streamed = list(runner.run("go", stream=True))
        runner.unsubscribe("plain")
        runner.run("again")
    assert plain == streamed == awaited[: len(streamed)] and len(of_type(awaited, "run_completed")) == 4
    assert "'broken' raised" in caplog.text


def test_a_slow_subscriber_holds_up_no_run_and_close_delivers_its_queue():
    release, heard = threading.Event(), []
    with Runner(agent("a", "ok")) as runner:
        runner.subscribe("slow", lambda event: release.wait(PATIENCE) and heard.append(event))
        assert (runner.run("go").output, heard) == ("ok", [])
        release.set()
    assert heard[-1].type == "run_completed"


def test_a_subscriber_that_raises_cancelled_error_still_gets_the_rest():
    heard = []

    async def fussy(event):
        heard.append(event)
        raise asyncio.CancelledError

    with Runner(nested()) as runner:
        runner.subscribe("fussy", fussy)
        assert list(runner.run("go", stream=True))
    assert endings(heard) == [("worker", "completed"), ("boss", "completed")]


def test_a_stream_that_was_closed_unread_never_calls_a_model():
    talker = agent("a", "ok")
    with talker.run("go", stream=True) as stream:
        pass
    list(stream)
    assert (stream.result.status, talker.model.requests) == ("cancelled", [])


def test_a_subscriber_added_in_mid_run_gets_the_rest():
    heard = []
    with Runner(using(tool(lambda: runner.subscribe("late", heard.append), name="join"))) as runner:
        runner.run("go")
    assert [heard[0].type, heard[-1].type] == ["tool_call_completed", "run_completed"]


def test_a_reader_cannot_change_what_the_model_is_sent():
    def login(password: str):
        return "in"

    worker = agent("a", call("login", password="x"), "ok", tools=[login])
    for event in worker.run("go", stream=True):
        if event.type == "tool_call_started":
            with contextlib.suppress(TypeError):
                event.arguments.clear()
    assert worker.model.requests[-1].messages[1].tool_calls[0].arguments == {"password": "x"}


def test_a_reader_that_redacts_an_event_changes_nothing_in_the_run():
    async def log_in(user: str, password: str = "") -> dict:
        return {"token": password}

    clerk = agent("clerk", [call("log_in", user=user, password="p") for user in "ab"], "done", tools=[log_in])

    async def redact():
        async for event in clerk.run_async("go", stream=True):
            if event.type == "model_call_completed":
                for asked in event.response.tool_calls:
                    asked.arguments.clear()
            elif event.type in ("tool_call_started", "tool_call_completed"):
                (event.arguments if event.type == "tool_call_started" else event.result).clear()

    asyncio.run(redact())
    _, reply, *results = clerk.model.requests[-1].messages
    assert [asked.arguments["password"] for asked in reply.tool_calls] == ["p", "p"]
    assert [message.text for message in results] == ['{"token":"p"}'] * 2
