"""Checks that Retinue's costs grow in a line, by measuring each case at two sizes in fresh processes.

The model is scripted and in process. Time is CPU time. Memory is the peak of Python's allocations, traced in a process
of its own, as the resident size hides the first megabyte or so in pages that the process already has. Linux only.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc

from rig.results import number, table
from rig.workloads import check, database_bytes, memory_mb, read_page

from retinue import Agent, Limits, Runner, Team, ask_user
from retinue.events import TextDeltaEvent
from retinue.testing import ScriptedModel, call

CPU, OWN_CPU, MEMORY = "CPU ms", "CPU ms without the collector", "memory MB"
LIFTED = Limits(
    model_calls=None, tool_calls=None, tokens=None, seconds=None, depth=None, concurrency=None, repeats=None
)


def model(respond):
    return ScriptedModel(respond=respond, record=False)


def after(calls):
    """A model that makes the calls and then says "done"."""
    return model(lambda request: "done" if request.messages[-1].role == "tool" else calls)


def solo():
    return Agent(name="solo", tools=[read_page], model=after(call("read_page", url="a")))


def reader(rounds, *, then_ask=False):
    def respond(request):
        made = len(request.messages) // 2
        if made < rounds:
            return call("read_page", url=str(made))
        return call("ask_user", question="Go on?") if then_ask and made == rounds else "done"

    return Agent(name="reader", tools=[read_page, ask_user], model=model(respond))


def tower(depth, answer="done"):
    member = Agent(name="level1", model=model(lambda _: answer))
    for level in range(2, depth + 1):
        member = Team(name=f"level{level}", members=[member], model=after(call(f"ask_{member.name}", task="go")))
    return member


async def answer(runner, **options):
    result = await runner.run_async("go", **options)
    check(result.output, "done")
    return result


@contextlib.contextmanager
def cost():
    figures, collections = {}, []
    gc.collect()
    gc.callbacks.append(lambda *_: collections.append(time.process_time()))  # as each starts and stops
    tracemalloc.reset_peak()
    memory, start = tracemalloc.get_traced_memory()[0], time.process_time()
    yield figures
    if tracemalloc.is_tracing():
        figures[MEMORY] = (tracemalloc.get_traced_memory()[1] - memory) / 1e6
    else:
        figures[CPU] = (time.process_time() - start) * 1e3
        figures[OWN_CPU] = figures[CPU] - (sum(collections[1::2]) - sum(collections[::2])) * 1e3


async def rounds(size):
    runner = Runner(reader(size), limits=LIFTED)
    with cost() as figures:
        assert (await answer(runner)).usage.tool_calls == size
    return figures


async def fan_out(size):
    calls = [call("ask_solo", task=str(n)) for n in range(size)]
    runner = Runner(Team(name="lead", members=[solo()], model=after(calls)), limits=LIFTED)
    with cost() as figures:
        assert (await answer(runner)).usage.model_calls == 2 * size + 2
    return figures


async def concurrent(size):
    everyone = asyncio.Barrier(size)  # so that all the runs really are in flight at once

    async def respond(request):
        if request.messages[-1].role != "tool":
            return call("read_page", url="a")
        await everyone.wait()
        return "done"

    runner = Runner(Agent(name="solo", tools=[read_page], model=model(respond)), limits=LIFTED)
    with cost() as figures:
        await asyncio.gather(*(answer(runner) for _ in range(size)))
    return figures


async def depth(size):
    runner, repeats = Runner(tower(size), limits=LIFTED), 1 if tracemalloc.is_tracing() else 50
    with cost() as figures:
        for _ in range(repeats):
            assert (await answer(runner)).usage.model_calls == 2 * size - 1
    return {name: figure / repeats for name, figure in figures.items()}


async def delta(size, count=50_000):
    runner = Runner(tower(size, "word " * count), limits=LIFTED)
    seen = 0
    with cost() as figures:
        async for event in runner.run_async("go", stream=True):
            seen += isinstance(event, TextDeltaEvent)
    assert seen >= count
    return {"CPU µs": figures[CPU] * 1e3 / seen}


async def lifetime(size):
    runner = Runner(solo())
    for _ in range(size):
        await answer(runner)
    return {"whole process MB": memory_mb("VmRSS")}


async def storage(size):
    with tempfile.TemporaryDirectory() as folder:
        async with Runner(solo(), db=f"{folder}/runs.db") as runner:
            for _ in range(size):
                await answer(runner, session_id="s")
        return {"kB": database_bytes(f"{folder}/runs.db") / 1e3}


async def resume(size):
    """A step is a model call or a tool call. The runner that resumes is new, so it has only the file."""
    member = reader(size // 2, then_ask=True)
    with tempfile.TemporaryDirectory() as folder:
        async with Runner(member, db=f"{folder}/runs.db", limits=LIFTED) as runner:
            paused = await runner.run_async("go")
        async with Runner(member, db=f"{folder}/runs.db", limits=LIFTED) as runner:
            await runner.runs_async(limit=1)  # opening the file is a fixed cost, which would flatter the ratio
            with cost() as figures:
                start = time.perf_counter()
                result = await runner.resume_async(paused.run_id, answers={paused.pending[0].id: "yes"})
                wall = time.perf_counter() - start
    check(result.output, "done")
    return {CPU: figures[CPU], "wall ms": wall * 1e3}


# What is counted, the two sizes, and the most that a figure may grow between them.
CASES = {
    rounds: ("tool rounds", 200, 2000, 12),
    fan_out: ("delegates at once", 100, 1000, 11),
    concurrent: ("concurrent runs", 1000, 10_000, 11),
    depth: ("levels", 2, 20, 15.6),  # 13 times the model calls, with the same fifth to spare
    delta: ("levels above a delta", 1, 20, 1.2),
    lifetime: ("runs in one process", 10_000, 100_000, 1.05),
    storage: ("turns in a SQLite session", 100, 1000, 11),
    resume: ("steps to resume", 200, 2000, 12),
}
TRACED = (rounds, fan_out, concurrent, depth)
BY_NAME = {case.__name__: case for case in CASES}


async def sample(name, size):
    await answer(Runner(Team(name="lead", members=[solo()], model=after(call("ask_solo", task="warm up")))))
    return await BY_NAME[name](int(size))


def measure(name, size, *flags):
    return json.loads(subprocess.check_output([sys.executable, *flags, __file__, "--sample", name, str(size)]))


def medians(name, sizes, repeats):
    # The sizes take turns, so that drift falls on both alike.
    turns = [[measure(name, size) for size in sizes] for _ in range(repeats)]
    for size, found in zip(sizes, zip(*turns, strict=True), strict=True):
        memory = measure(name, size, "-X", "tracemalloc") if BY_NAME[name] in TRACED else {}  # a count: once is enough
        print(f"{name} at {size:,}: {found} {memory}", file=sys.stderr)
        yield {**{figure: statistics.median(one[figure] for one in found) for figure in found[0]}, **memory}


def lines(name, repeats, shrink):
    unit, *sizes, allowed = CASES[BY_NAME[name]]
    sizes = [max(size // shrink, 1) if sizes[0] >= 100 else size for size in sizes]
    small, large = medians(name, sizes, repeats)
    for figure in small:
        ratio = large[figure] / small[figure] if small[figure] else math.inf
        cells = [f"{sizes[0]:,} and {sizes[1]:,} {unit}", figure, number(small[figure]), number(large[figure])]
        yield [*cells, f"{ratio:.2f}x", f"≤ {allowed}x", "met" if ratio <= allowed else "missed"]


def help_seconds():
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "retinue", "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-c", "--cases", nargs="+", default=list(BY_NAME), choices=list(BY_NAME))
    parser.add_argument("-n", "--repeats", type=int, default=5, help="fresh processes at each size (5)")
    parser.add_argument("--shrink", type=int, default=1, help="divide the counts by this, for a quick look")
    parser.add_argument("--sample", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.sample:
        return print(json.dumps(asyncio.run(sample(*args.sample))))
    if min(args.repeats, args.shrink) < 1:
        parser.error("--repeats and --shrink must be at least 1")
    rows = [line for name in args.cases for line in lines(name, args.repeats, args.shrink)]
    print(table(["Case", "Figure", "Small", "Large", "Growth", "Allowed", "Result"], rows))
    print(f"\n`retinue --help` takes {statistics.median(help_seconds() for _ in range(args.repeats)):.2f} s.")


if __name__ == "__main__":
    main()
