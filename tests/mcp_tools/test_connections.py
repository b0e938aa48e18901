"""When a server starts and stops, and what becomes of a call when it dies."""

import asyncio
import contextvars
import gc
import os
import signal
import subprocess
import sys
import weakref

import pytest
from mcp_tools.support import HERE, agent_with, alive, results, until, until_async

from retinue import Agent, ErrorPolicy, RunError, Runner
from retinue.testing import ScriptedModel, call


def pid_agent(server):
    def respond(request):
        return request.messages[-1].text if request.messages[-1].role == "tool" else call("pid")

    return Agent(name="clerk", model=ScriptedModel(respond=respond), tools=[server])


EXITS = {
    "shorthand": "agent.run('go')",
    "unclosed": "runner = Runner(agent); runner.run('go')",
    "unclosed async": "runner = Runner(agent); asyncio.run(runner.run_async('go'))",
    "while it is being stopped": "import gc, time; Runner(agent).run('go'); del agent; gc.collect(); time.sleep(0.3)",
}


@pytest.mark.parametrize("ending", EXITS.values(), ids=EXITS)
@pytest.mark.slow
def test_a_program_exits_cleanly_and_stops_even_a_server_that_ignores_its_closed_stdin(fake, ending):
    script = f"""
import asyncio, pathlib
from mcp_tools.support import Fake, agent_with
from retinue import Runner
from retinue.testing import call
agent = agent_with(Fake(pathlib.Path({str(fake.log.parent)!r})).server("stubborn"), call("pid"), "done")
{ending}
"""
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", script], cwd=HERE.parent, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr, fake.calls) == (0, "", ["pid"])
    assert not alive(fake.pids[0])


def test_concurrent_runs_share_one_server(fake):
    async def main():
        async with Runner(pid_agent(fake.server())) as runner:
            outputs = {result.output for result in await asyncio.gather(*(runner.run_async("go") for _ in range(20)))}
        assert outputs == {str(pid) for pid in fake.pids}
        assert len(outputs) == 1
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_the_server_stops_when_the_last_runner_closes(fake):
    agent = pid_agent(fake.server())
    first, second = Runner(agent), Runner(agent)
    assert first.run("go").output == second.run("go").output
    first.close()
    assert alive(fake.pids[0])
    asyncio.run(second.close_async())  # on another loop than the connection's
    assert not alive(fake.pids[0])
    assert agent.run("go").output == str(fake.pids[1])


def test_each_event_loop_has_its_own_connection_which_ends_with_it(fake):
    with Runner(pid_agent(fake.server())) as runner:
        for count in (1, 2):
            assert asyncio.run(runner.run_async("go")).output == str(fake.pids[-1])
            assert (len(fake.pids), alive(fake.pids[-1])) == (count, False)


def test_a_forgotten_runner_leaves_no_server(fake):
    Runner(pid_agent(fake.server())).run("go")
    until(lambda: gc.collect() >= 0 and not alive(fake.pids[0]))


def test_a_connection_keeps_nothing_of_the_run_that_opened_it(fake):
    class User:
        pass

    current = contextvars.ContextVar("current")

    async def main():
        async def as_user(user):
            current.set(user)
            await runner.run_async("go")

        async with Runner(pid_agent(fake.server())) as runner:
            user = User()
            remains = weakref.ref(user)
            await asyncio.create_task(as_user(user))
            del user
            await runner.run_async("go")
            gc.collect()
            assert remains() is None

    asyncio.run(main())


def test_a_server_that_dies_between_two_calls_is_started_again(fake):
    def kill_and_call(request):
        os.kill(fake.pids[0], signal.SIGKILL)  # and no wait: the client has not yet seen it die
        return call("echo", text="again")

    agent = agent_with(fake.server(), call("pid"), kill_and_call, "done")
    assert agent.run("go").output == "done"
    assert (fake.calls, len(fake.pids), results(agent)[1].text) == (["pid", "echo"], 2, "again")


def test_a_call_that_may_have_run_fails_and_is_not_sent_again(fake):
    with pytest.raises(RunError, match=r"lost during 'crash'\. The call may have run"):
        agent_with(fake.server(), call("crash")).run("go")
    assert fake.calls == ["crash"]


def test_neither_a_retry_nor_a_resume_repeats_a_call_that_may_have_run(fake):
    agent = agent_with(fake.server(), call("crash"), "done", on_error=ErrorPolicy("raise", retries=2))
    with Runner(agent) as runner:
        try:
            result = runner.run("go")
        except RunError as error:
            result = runner.resume(error.run_id)
        assert [request.kind for request in result.pending] == ["in_doubt"]
        assert runner.resume(result.run_id, answers={result.pending[0].id: False}).output == "done"
    assert fake.calls == ["crash"]


def test_the_run_can_go_on_after_a_reported_crash(fake):
    agent = agent_with(fake.server(), call("crash"), call("echo", text="back"), "done", on_error="report")
    assert len(agent.run("go").errors) == 1
    assert "may have run" in results(agent)[0].text
    assert results(agent)[1].text == "back"


def test_a_call_that_times_out_is_cancelled_on_the_server(fake):
    with pytest.raises(RunError, match=r"did not answer 'hang' within 0.05 s. The call may have run"):
        agent_with(fake.server(timeout=0.05), call("hang")).run("go")
    assert fake.calls == ["hang", "cancelled"]


def test_a_server_that_is_stuck_after_a_timeout_is_replaced(fake):
    agent = agent_with(fake.server(timeout=0.5), call("hang", seconds=60), call("pid"), "done", on_error="report")
    agent.run("go")
    assert (fake.calls, len(fake.pids)) == (["hang", "pid"], 2)


def test_cancelling_a_run_cancels_its_call_and_spares_the_connection(fake):
    async def main():
        async with Runner(agent_with(fake.server(), call("hang"), call("pid"), "done")) as runner:
            run = asyncio.create_task(runner.run_async("go"))
            await until_async(lambda: fake.calls)
            run.cancel()
            await asyncio.wait([run])
            assert (await runner.run_async("go")).output == "done"

    asyncio.run(main())
    assert (fake.calls, len(fake.pids)) == (["hang", "cancelled", "pid"], 1)


def test_closing_the_runner_stops_a_server_that_never_finished_starting(fake):
    async def main():
        async with Runner(agent_with(fake.server("mute"))) as runner:
            run = asyncio.create_task(runner.run_async("go"))
            await until_async(lambda: fake.pids)
            run.cancel()
            await asyncio.wait([run])
        assert not alive(fake.pids[0])

    asyncio.run(main())


@pytest.mark.parametrize("age", ["old", "new"])
def test_a_server_that_knows_only_the_handshake_or_only_discovery_is_joined(fake, age):
    agent = agent_with(fake.server(age), call("echo", text="a"), call("echo", text="b"), "done")
    agent.run("go")
    assert [message.text for message in results(agent)] == ["a", "b"]


def test_a_tool_or_a_result_that_leaves_out_a_required_field_is_still_read(fake):
    agent = agent_with(fake.server("sloppy"), call("echo", text="a"), call("structured"), "done")
    agent.run("go")
    assert agent.model.requests[0].tools[0].parameters == {"type": "object", "properties": {}}
    assert [message.text for message in results(agent)] == ["a", '{"degrees":21}']
