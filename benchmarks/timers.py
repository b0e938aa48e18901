"""Measures what sleeping runs cost a server, and how timers fare when a server is killed.

    python benchmarks/timers.py [--sleepers 1000 100000] [--timers 1000] [--postgres]

First, for each count of stored runs that sleep for a month: an idle server's CPU, and how long it takes to wake one
more run. Then three servers share a database, and one gets SIGKILL while the timers fire. The exit code is 1 if a
timer did not fire, or fired twice.
"""

import argparse
import asyncio
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import psutil

from retinue import Context, Runner, workflow

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
import cluster

MONTH = 30 * 86_400
BATCH = 500


def ring(run_id: str) -> float:
    with open(os.environ["TIMERS_LEDGER"], "a") as ledger:
        ledger.write(f"{run_id}\n")
    return time.time()


@workflow
async def alarm(ctx: Context, seconds: float) -> float:
    """Sleeps, or with no time waits for a signal. Gives the time at which its next step ran."""
    await (ctx.sleep(seconds) if seconds else ctx.receive("wake"))
    return await ctx.step(ring, ctx.run_id, idempotent=True)


@contextmanager
def server(db: str):
    command = [sys.executable, "-m", "retinue", "serve", f"{__file__}:alarm", "--port", "0", "--drain", "0"]
    with subprocess.Popen(command, env=os.environ | {"RETINUE_DB": db}, stderr=subprocess.PIPE, text=True) as process:
        try:
            if not (url := re.search(r"http://\S+", greeting := process.stderr.readline())):
                sys.exit(greeting)
            with httpx2.Client(base_url=url[0], trust_env=False, timeout=60) as http:
                yield psutil.Process(process.pid), http
        finally:
            process.kill()


def store_sleepers(db: str, durations: list[float]) -> list:
    async def store():
        async with Runner(alarm, db=db) as runner:
            batches = [durations[start : start + BATCH] for start in range(0, len(durations), BATCH)]
            return [run for batch in batches for run in await asyncio.gather(*map(runner.run_async, batch))]

    return asyncio.run(store())


def wake_one(http: httpx2.Client, seconds: float) -> float:
    """Seconds from a run's timer, or from sending its signal, to its next step."""
    path = f"/v1/runs/{http.post('/v1/runs', json={'input': seconds}).json()['run_id']}"
    while (run := http.get(path, params={"wait": 30}).json())["status"] != "paused":
        if run["status"] == "completed":  # too quick to see it wait
            return wake_one(http, seconds)
    due = run["pending"][0]["until"] or time.time()
    if not seconds:
        http.post(f"{path}/signals", json={"name": "wake"}).raise_for_status()
    time.sleep(max(0, due - time.time()) + 0.1)  # so that the server does not share its time with this client
    while (run := http.get(path, params={"wait": 30}).json())["status"] != "completed":
        time.sleep(0.05)
    return run["output"] - due


def measure_idle(db: str, sleepers: int, seconds: float) -> None:
    store_sleepers(db, [MONTH] * sleepers)
    with server(db) as (process, http):
        late = [statistics.median(wake_one(http, wait) for _ in range(15)) * 1000 for wait in (0.2, 0)]
        before = cpu_seconds(process)
        time.sleep(seconds)
        idle = (cpu_seconds(process) - before) / seconds * 1000
    print(
        f"{sleepers:>7,} sleeping: idle CPU {idle:.2f} ms a second; "
        f"to wake one, by a timer {late[0]:.1f} ms, by a signal {late[1]:.1f} ms"
    )


def cpu_seconds(process: psutil.Process) -> float:
    if sys.platform == "linux":  # the id of the process's CPU clock, as psutil's figure has steps of 10 ms
        return time.clock_gettime(~process.pid << 3 | 2)
    return sum(process.cpu_times()[:2])


def measure_kill(db: str, count: int, spread: float) -> int:
    with ExitStack() as stack:
        servers = [stack.enter_context(server(db))[0] for _ in range(3)]
        due = {
            run.run_id: run.pending[0].until
            for run in store_sleepers(db, [8 + spread * number / count for number in range(count)])
        }
        time.sleep(max(0, statistics.median(due.values()) - time.time()))
        servers[0].kill()
        time.sleep(max(0, max(due.values()) - time.time()))
        runner, deadline = stack.enter_context(Runner(db=db)), time.time() + 60
        while len(done := runner.runs(status="completed", limit=count)) < count and time.time() < deadline:
            time.sleep(1)
        fired = Counter(sum(event.type == "input_answered" for event in runner.events(id)) for id in due)
    rings = Counter(id for id in Path(os.environ["TIMERS_LEDGER"]).read_text().split() if id in due)
    late = sorted((run.output - due[run.run_id]) * 1000 for run in done)
    print(f"{count:,} timers in {spread:g} s, a server killed: {fired[1]:,} fired once, {len(done):,} ended")
    print(f"steps in flight at the kill that ran again: {sum(rings.values()) - len(rings)}")
    print(f"ms late: median {late[len(late) // 2]:.0f}, p99 {late[len(late) * 99 // 100]:.0f}, max {late[-1]:.0f}")
    return 0 if fired[1] == len(done) == count else 1


def main(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as services:
        os.environ["TIMERS_LEDGER"] = f"{folder}/ledger"

        def new_database(name: object) -> str:
            return services.enter_context(cluster.Postgres()).url() if options.postgres else f"{folder}/{name}.db"

        for sleepers in options.sleepers:
            measure_idle(new_database(sleepers), sleepers, options.idle)
        return measure_kill(new_database("kill"), options.timers, options.spread)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sleepers", type=int, nargs="*", default=[1000, 100_000])
    parser.add_argument("--idle", type=float, default=15, help="seconds for which an idle server is watched")
    parser.add_argument("--timers", type=int, default=1000)
    parser.add_argument("--spread", type=float, default=10, help="seconds over which they are due")
    parser.add_argument("--postgres", action="store_true", help="start PostgreSQL, in place of SQLite")
    sys.exit(main(parser.parse_args()))
