"""The sync calls, from awkward places. What could hang or warn runs in a process of its own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime.support import agent, python

from retinue import Agent, Runner
from retinue.testing import ScriptedModel

STRICT = ("-X", "dev", "-W", "error")


def test_the_sync_calls_work_inside_a_running_loop():
    async def cell():
        talker = agent("a", "one", "two")
        return talker.run("go").output, list(talker.run("go", stream=True))[-1].output

    assert asyncio.run(cell()) == ("one", "two")


def test_one_runner_serves_many_threads_and_loops():
    runner = Runner(Agent(name="echo", model=ScriptedModel(respond=lambda request: request.messages[-1].text)))

    def ask(n):
        return (runner.run(str(n)) if n % 2 else asyncio.run(runner.run_async(str(n)))).output

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(40))) == [str(n) for n in range(40)]


@pytest.mark.parametrize("db", [None, "runs.db"])
def test_a_runner_that_is_never_closed_prints_no_warning(tmp_path, db):
    source = f"""
        import asyncio, gc
        def look(): return "x"
        async def hang(): await asyncio.Event().wait()
        async def listen(event): await asyncio.sleep(0)
        def runner(tool):
            model = ScriptedModel(respond=lambda r: "ok" if r.messages[-1].role == "tool" else call(tool.__name__))
            made = Runner(Agent(name="a", tools=[tool], model=model), db={db and str(tmp_path / db)!r})
            made.subscribe("async", listen)
            return made
        kept = runner(look)
        kept.subscribe("last", lambda event: event.type == "run_completed" and print("done"))
        kept.run("go")
        asyncio.run(runner(look).run_async("go"))
        runner(look).run("never read", stream=True)
        next(runner(hang).run("dropped", stream=True))
        gc.collect()
        half_read = runner(hang).run("go", stream=True)
        next(half_read)
        async def leave():
            async for event in runner(hang).run_async("go", stream=True): break
        asyncio.run(leave())
    """
    process = python(source, *STRICT)
    warnings = [line for line in process.stderr.splitlines() if not line.startswith("Executing <")]  # a slow machine
    assert (process.returncode, process.stdout, warnings) == (0, "done\n", [])


@pytest.mark.parametrize("way", ["runner.run('go', run_id='r')", "list(runner.run('go', run_id='r', stream=True))"])
def test_ctrl_c_cancels_a_sync_call_and_the_runner_goes_on(way):
    source = f"""
        import asyncio, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async def hang():
            try:
                await asyncio.sleep(0.05)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                await asyncio.Event().wait()
            finally:
                print("cleaned up")
        runner = Runner(Agent(name="a", tools=[hang], model=ScriptedModel(call("hang"), "next")))
        try:
            {way}
        except KeyboardInterrupt:
            print(runner.get("r").status, runner.run("again").output)
    """
    process = python(source)
    assert (process.stdout, process.stderr) == ("cleaned up\ncancelled next\n", "")


def test_sync_runs_nest_through_hooks_and_tools():
    source = """
        def deepest(): return Agent(name="c", model=ScriptedModel("deep")).run("go").output
        middle = Agent(name="b", tools=[deepest], model=ScriptedModel(call("deepest"), lambda r: r.messages[-1].text))
        guard = Hooks(after_run=lambda ctx, output: middle.run(output).output)
        print(Agent(name="a", model=ScriptedModel("x"), hooks=[guard]).run("go").output)
    """
    assert python(source).stdout == "deep\n"


def test_a_sync_close_in_async_code_delivers_to_async_subscribers():
    source = """
        import asyncio
        heard = []
        async def listen(event):
            heard.append(event.type)
            await asyncio.sleep(0.01)
        async def main():
            with Runner(Agent(name="a", model=ScriptedModel("ok"))) as runner:
                runner.subscribe("async", listen)
                await runner.run_async("go")
            print(heard[-1])
        asyncio.run(main())
    """
    assert python(source).stdout == "run_completed\n"


def test_a_sync_close_in_async_code_does_not_wait_for_a_stream_that_was_left():
    source = """
        import asyncio
        async def main():
            with Runner(Agent(name="a", model=ScriptedModel(lambda _: asyncio.Event().wait()))) as runner:
                async for event in runner.run_async("go", stream=True): break
            print((await runner.wait_async(event.run_id)).status)
        asyncio.run(main())
    """
    assert python(source).stdout == "cancelled\n"
