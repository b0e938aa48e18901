"""Runs that release 0.1 crashed in the middle of. Set JOURNALS to try a larger file from `write_journals.py`."""

import asyncio
import gzip
import json
import logging
import os
from pathlib import Path

import pytest
from promises.checks import FINISHED, after, check_all, check_not_repeated, runner_for
from promises.trees import Tree

from retinue.stores.base import Ending, Entry, RunRow
from retinue.stores.memory import MemoryStore

FILE = Path(os.environ.get("JOURNALS") or Path(__file__).with_name("format_1_journals.json.gz"))
CRASHES = json.loads(gzip.decompress(FILE.read_bytes()))


async def store_of(crash, member):
    store, row = MemoryStore(), {name: text.encode() for name, text in crash["row"].items()}
    row = RunRow(run_id="r", member=member, session_id="s", user_id="u", created=crash["created"], **row)
    lease = await store.create(row, own=True, entries=[Entry(seq, data.encode()) for seq, data in crash["entries"]])
    await lease.take_turn()
    await lease.release(Ending(status="running"))
    return store


@pytest.mark.parametrize("crash", CRASHES, ids=lambda crash: f"seed {crash['seed']}, cut {crash['cut']}")
def test_a_run_that_the_first_release_crashed_in_is_finished_with_no_call_repeated(crash, caplog):
    caplog.set_level(logging.ERROR, "retinue")
    tree = Tree(crash["seed"], pauses=True, wide=False)
    tree.work += map(tuple, crash["work"])

    async def main():
        runner, before = runner_for(tree, await store_of(crash, tree.root.name)), len(tree.work)
        done = {(event.run_id, event.step) for event in await runner.events_async("r") if isinstance(event, FINISHED)}
        resuming = after(runner.resume_async("r"), lambda: check_not_repeated(tree.work[before:], done))
        return await check_all(tree, runner, resuming)

    result = asyncio.run(main())
    assert [result.status, result.to_dict()["output"]] == crash["end"]
