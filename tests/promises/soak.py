"""`make soak`: the crash test of random trees at length, and then with real kills."""

import argparse
import asyncio
import contextlib
import json
import logging
import multiprocessing
import os
import random
import signal
import tempfile
import threading
from pathlib import Path
from unittest import mock

from promises.checks import (
    FINISHED,
    RUN,
    after,
    check_all,
    check_ledger,
    check_not_repeated,
    crash_everywhere,
    runner_for,
)
from promises.trees import Tree

from retinue import NotFoundError, RunError
from retinue.engine.runner import service_of
from retinue.stores.base import run_topic

processes = multiprocessing.get_context("forkserver")  # a new interpreter, so its hash seed is not this one's
processes.set_forkserver_preload(["promises.checks", "retinue.stores.sqlite", "pydantic.main"])


def doomed(seed, folder):
    """Works on a tree, noting its work and what the store says is committed, until it kills itself."""
    logging.disable(logging.ERROR)  # each pretended crash is logged
    notes, chance = os.open(folder / "notes", os.O_WRONLY | os.O_CREAT | os.O_APPEND), random.Random(seed)
    left, delay = chance.randint(1, 12), chance.choice([0, 0.0003, 0.001, 0.003])

    def note(*fields):
        os.write(notes, json.dumps(fields).encode() + b"\n")

    def on_work(work):
        nonlocal left
        note("work", *work)
        if (left := left - 1) == 0:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()

    async def main():
        tree = Tree(seed, pauses=True, on_work=on_work)
        runner = runner_for(tree, folder / "runs.db")
        with service_of(runner).store.hub.watch(
            run_topic("r"), lambda entries: note("committed", *(e.seq for e in entries))
        ):
            await check_all(tree, runner, runner.run_async("go", **RUN))

    asyncio.run(main())
    os._exit(0)


async def recover(seed, folder):
    """Returns whether the kill had caught the run unfinished."""
    notes = [json.loads(line) for line in (folder / "notes").read_text().splitlines()]
    tree = Tree(seed, pauses=True)
    tree.work += [tuple(fields) for kind, *fields in notes if kind == "work"]
    async with runner_for(tree, folder / "runs.db") as runner:
        stored = {entry.seq for entry in await service_of(runner).store.read("r")}
        assert stored >= {seq for kind, *seqs in notes if kind == "committed" for seq in seqs}, "a commit was lost"
        with contextlib.suppress(NotFoundError, RunError):
            if (await runner.get_async("r")).status == "interrupted":
                done = {
                    (event.run_id, event.step)
                    for event in await runner.events_async("r")
                    if isinstance(event, FINISHED)
                }
                before = len(tree.work)
                step = after(runner.resume_async("r"), lambda: check_not_repeated(tree.work[before:], done))
                await check_ledger(runner, await check_all(tree, runner, step))
                return True
    return False


def kill_and_recover(seed):
    with tempfile.TemporaryDirectory() as name:
        process = processes.Process(target=doomed, args=(seed, Path(name)))
        with mock.patch.dict(os.environ, PYTHONHASHSEED="random"):
            process.start()
        process.join(60)
        assert process.exitcode in (0, -signal.SIGKILL), f"seed {seed} exited with {process.exitcode}"
        try:
            return process.exitcode != 0 and asyncio.run(recover(seed, Path(name)))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1000, help="the first")
    options = parser.parse_args()
    logging.disable(logging.ERROR)  # each pretended crash is logged
    crashes, kills, seed = 0, 0, options.seed
    while crashes < options.crashes:
        crashes, seed = crashes + asyncio.run(crash_everywhere(seed, most=100)), seed + 1
    print(f"{crashes} crash points in {seed - options.seed} random trees: every promise held.", flush=True)
    while kills < options.kills:
        kills, seed = kills + kill_and_recover(seed), seed + 1
    print(f"{kills} kill -9s in mid-run: no finished call repeated, no committed event lost, no invalid history.")


if __name__ == "__main__":
    main()
