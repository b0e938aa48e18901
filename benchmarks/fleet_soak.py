"""Soaks a fleet on this machine: PostgreSQL, Temporal and three workers, with kills, freezes and a database restart.

    python benchmarks/fleet_soak.py [--runs 1000] [--seconds 110] [--seed 1]

It first measures what a run costs with no faults. It exits with 1 if a run is lost or a finished call is repeated.
"""

import argparse
import asyncio
import logging
import os
import random
import secrets
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from retinue import Agent, Context, Runner, Team, events, tool
from retinue.temporal import Temporal
from retinue.testing import ScriptedModel, call

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
import cluster

BACKLOG = 20
CALL_SECONDS = 0.2
FREEZE_SECONDS = 8
MODEL_CALLS = 7
TOOL_CALLS = 4

# The workload: root asks mid, mid asks leaf, and leaf calls two tools. Each execution is written in a ledger.


def note(run_id, what):
    with open(os.environ["SOAK_LEDGER"], "a") as ledger:
        ledger.write(f"{run_id} {what} {os.getpid()} {time.time()}\n")


async def perform(run_id, what):
    note(run_id, what)
    await asyncio.sleep(CALL_SECONDS)


@tool(idempotent=True)
async def look_up(ctx: Context) -> str:
    """Safe to repeat. In a run that is to be cancelled, it never returns."""
    await perform(ctx.root_run_id, "look_up")
    if ctx.root_run_id.startswith("cancel"):
        try:
            await asyncio.Event().wait()
        finally:
            note(ctx.root_run_id, "stopped")
    return secrets.token_hex(100)


async def charge(ctx: Context) -> str:
    """Must never run twice."""
    await perform(ctx.root_run_id, "charge")
    return secrets.token_hex(100)


def scripted(name, *tools):
    async def respond(request):
        run_id, done = request.messages[0].text, sum(message.role == "tool" for message in request.messages)
        await perform(run_id, f"{name}.{done}")
        if done == len(tools):
            return f"{name} finished {run_id}" + " word" * 30
        return call(tools[done], task=run_id) if tools[done].startswith("ask_") else call(tools[done])

    return ScriptedModel(respond=respond)


leaf = Agent(name="leaf", model=scripted("leaf", "look_up", "charge"), tools=[look_up, charge])
mid = Team(name="mid", model=scripted("mid", "ask_leaf"), members=[leaf])
team = Team(name="root", model=scripted("root", "ask_mid"), members=[mid])


class Execution(NamedTuple):
    what: str
    pid: int
    time: float


class Fault(NamedTuple):
    kind: str
    pid: int
    time: float


def read_ledger():
    ledger = defaultdict(list)
    for run_id, what, pid, when in map(str.split, Path(os.environ["SOAK_LEDGER"]).read_text().splitlines()):
        ledger[run_id].append(Execution(what, int(pid), float(when)))
    return ledger


def cpu_seconds(*pids):
    roots = [psutil.Process(pid) for pid in pids]
    return sum(sum(process.cpu_times()[:4]) for root in roots for process in [root, *root.children()])


def spread(seconds):
    if not seconds:
        return "none"
    ordered = sorted(seconds)
    p95 = ordered[int(0.95 * len(ordered))]
    return f"median {statistics.median(ordered):.2f} s, p95 {p95:.2f} s, max {ordered[-1]:.2f} s (n={len(ordered)})"


async def finish_all(runner, deadline):
    while time.monotonic() < deadline:
        if not any(
            [await runner.runs_async(status=s, limit=1) for s in ("queued", "running", "interrupted", "queued")]
        ):
            return
        await asyncio.sleep(0.5)
    print("Some runs did not finish in time, so the figures below are incomplete.")


async def start_all(runner, run_ids, seconds):
    """Runs arrive at an even rate, but wait for a backlog: Temporal's development server is easily swamped."""
    async with asyncio.TaskGroup() as starts:
        for n, run_id in enumerate(run_ids):
            while n % 5 == 0 and len(await runner.runs_async(status="queued", limit=BACKLOG)) == BACKLOG:
                await asyncio.sleep(0.2)
            starts.create_task(runner.start_async(run_id, run_id=run_id))
            await asyncio.sleep(seconds / len(run_ids))


async def measure_cost(runner, postgres, temporal, workers, count):
    def counters():
        cpu = {
            "workers' CPU, ms": cpu_seconds(*(worker.process.pid for worker in workers)),
            "PostgreSQL's CPU, ms": cpu_seconds(postgres.process.pid),
            "Temporal's CPU, ms": cpu_seconds(temporal.process.pid),
            "submitter's CPU, ms": time.process_time(),
        }
        queries = {
            "journal rows": "count(*) FROM retinue_entries",
            "journal bytes": "sum(length(data)) FROM retinue_entries",
            "bytes on disk, with indexes": "sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables",
            "write-ahead log bytes": "pg_current_wal_lsn() - '0/0'",
            "commits, with NOTIFY batches": "pg_current_xact_id()",
        }
        values = postgres.sql("SELECT " + ", ".join(f"(SELECT {query})" for query in queries.values())).split("|")
        return {name: 1000 * value for name, value in cpu.items()} | dict(zip(queries, map(float, values), strict=True))

    await start_all(runner, [f"warm-{n}" for n in range(20)], 2)
    await finish_all(runner, time.monotonic() + 30)
    before, began = counters(), time.monotonic()
    await start_all(runner, [f"calm-{n}" for n in range(count)], count / 10)
    await finish_all(runner, time.monotonic() + 60)
    took = time.monotonic() - began
    await asyncio.sleep(1)  # the last workflows close
    print(
        f"Per run ({MODEL_CALLS} model calls, {TOOL_CALLS} tool calls), over {count} runs in {took:.0f} s, no faults:"
    )
    for name, value in counters().items():
        print(f"  {name:30} {(value - before[name]) / count:10,.1f}")


async def cause_faults(postgres, workers, seconds, chance, faults, arrivals):
    began, restarted = time.monotonic(), False
    while not arrivals.done():
        await asyncio.sleep(chance.uniform(2, 4))
        worker = chance.choice(workers)
        if not restarted and time.monotonic() - began > seconds / 2:
            restarted = True
            faults.append(Fault("database restart", 0, time.time()))
            await asyncio.to_thread(postgres.stop)
            await asyncio.to_thread(postgres.start)
        elif chance.random() < 0.5:
            faults.append(Fault("kill", worker.process.pid, time.time()))
            await asyncio.to_thread(worker.stop, signal.SIGKILL)
            await asyncio.to_thread(worker.start)
        else:
            faults.append(Fault("freeze", worker.process.pid, time.time()))
            worker.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(FREEZE_SECONDS)
            worker.process.send_signal(signal.SIGCONT)


async def cancel_some(runner, count, seconds):
    """When each cancel was asked for, and the status that it gave."""

    async def one(n):
        run_id = f"cancel-{n}"
        await asyncio.sleep(n * seconds / count)
        await runner.start_async(run_id, run_id=run_id)
        while not any(getattr(event, "tool", "") == "look_up" for event in await runner.events_async(run_id)):
            await asyncio.sleep(0.5)
        await asyncio.sleep(2 * CALL_SECONDS)
        asked = time.time()
        status = (await runner.cancel_async(run_id)).status
        return run_id, asked, time.time() - asked, status

    return await asyncio.gather(*map(one, range(count)))


def finished_calls(journal):
    """The time at which each model call and tool finished, by its name in the ledger."""
    finished, replies = defaultdict(list), Counter()
    for event in journal:
        if isinstance(event, events.ModelCallCompletedEvent):
            finished[f"{event.path[-1]}.{replies[event.path]}"].append(event.time)
            replies[event.path] += 1
        elif isinstance(event, events.ToolCallCompletedEvent):
            finished[event.tool].append(event.time)
    return finished


def was_struck(faults, pid, when):
    return any(fault.pid == pid and -1 < when - fault.time < FREEZE_SECONDS + 2 for fault in faults)


async def audit(runner, run_ids, faults, cancels):
    ledger, counts, failovers = read_ledger(), Counter(), defaultdict(list)
    for run_id in run_ids:
        result, journal = await runner.get_async(run_id), await runner.events_async(run_id)
        counts["lost"] += not (result.status == "completed" and result.output.startswith(f"root finished {run_id} "))
        finished, executions = finished_calls(journal), ledger[run_id]
        counts["repeated"] += max(0, sum(map(len, finished.values())) - MODEL_CALLS - TOOL_CALLS)
        counts["repeated"] += max(0, sum(execution.what == "charge" for execution in executions) - 1)
        counts["repeated"] += sum(one.time > min(finished.get(one.what, [one.time])) for one in executions)
        counts["redone"] += len(executions) - len({execution.what for execution in executions})
        counts["in doubt"] += sum(getattr(event, "status", "") == "unknown" for event in journal)
        # A failover lasts from the fault to the first call that the run makes on another worker.
        for last, first in pairwise(executions):
            if last.pid != first.pid:
                struck = [
                    fault for fault in faults if fault.pid == last.pid and last.time - 0.1 < fault.time < first.time
                ]
                if struck:
                    failovers[struck[0].kind].append(first.time - struck[0].time)
                else:
                    counts["needless"] += 1

    times = defaultdict(list)
    for run_id, asked, took, status in cancels:
        counts["lost"] += status != "cancelled"
        pids = {execution.pid for execution in ledger[run_id]}
        times[any(was_struck(faults, pid, asked) for pid in pids)].append(took)
    print(f"{len(run_ids)} runs and {len(cancels)} cancelled ones, under {dict(Counter(f.kind for f in faults))}:")
    for label, value in {
        "lost": counts["lost"],
        "finished calls repeated": counts["repeated"],
        "calls in flight, made again": counts["redone"],
        "tools in doubt, not run again": counts["in doubt"],
        "moved off a healthy worker": counts["needless"],
        "failover after a kill": spread(failovers["kill"]),
        "failover after a freeze": spread(failovers["freeze"]),
        "cancel": spread(times[False]),
        "cancel, its worker struck": spread(times[True]),
    }.items():
        print(f"  {label:30} {value}")
    return counts["lost"] + counts["repeated"]


async def soak(options, postgres, temporal, workers):
    async with Runner(team, db=postgres.url(), workers=Temporal(temporal.address)) as runner:
        await measure_cost(runner, postgres, temporal, workers, max(20, options.runs // 5))
        run_ids, faults = [f"soak-{n}" for n in range(options.runs)], []
        arrivals = asyncio.create_task(start_all(runner, run_ids, options.seconds))
        _, _, cancels = await asyncio.gather(
            arrivals,
            cause_faults(postgres, workers, options.seconds, random.Random(options.seed), faults, arrivals),
            cancel_some(runner, max(3, options.runs // 25), options.seconds),
        )
        await finish_all(runner, time.monotonic() + 120)
        return await audit(runner, run_ids, faults, cancels)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=110, help="over which the runs arrive, if the fleet keeps up")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults")
    options = parser.parse_args()
    logging.basicConfig()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began, load = time.monotonic(), os.getloadavg()[0]
    with ExitStack() as stack:
        os.environ["SOAK_LEDGER"] = stack.enter_context(tempfile.NamedTemporaryFile()).name
        postgres, temporal = stack.enter_context(cluster.Postgres()), stack.enter_context(cluster.TemporalServer())
        arguments = f"{__file__}:team", postgres.url(), temporal.address, "--in-doubt", "report", "--max-runs", "60"
        workers = [stack.enter_context(cluster.Worker(*arguments)) for _ in range(3)]
        wrong = asyncio.run(soak(options, postgres, temporal, workers))
        if wrong:
            print(*(worker.output()[-3000:] for worker in workers), sep="\n", file=sys.stderr)
    print(f"{time.monotonic() - began:.0f} s on {os.cpu_count()} cores. ", end="")
    print(f"Load average: {load:.1f} before, {os.getloadavg()[0]:.1f} at the end.")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
