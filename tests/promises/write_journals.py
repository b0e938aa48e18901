"""Crashes random trees, and writes what each left in the store. `test_released_journals.py` finishes them.

Run it with a release's Python, from that release's `tests` folder:

    PYTHONPATH=. ../.venv/bin/python PATH/TO/write_journals.py OUT.json.gz SEEDS [CUTS]

With CUTS it crashes each tree at so many boundaries, and otherwise at every one.
"""

import asyncio
import contextlib
import gzip
import json
import logging
import random
import sys

from promises.checks import RUN, finish, runner_for
from promises.trees import Tree

from retinue.testing.dying_store import Crashed, DyingStore


class StopAtCrash:
    """A runner that does everything but resume a crashed run."""

    def __init__(self, runner):
        self.runner = runner

    def __getattr__(self, name):
        return getattr(self.runner, name)

    async def get_async(self, run_id):
        if (result := await self.runner.get_async(run_id)).status == "interrupted":
            raise Crashed
        return result


async def run(seed, cut):
    tree, store = Tree(seed, pauses=True), DyingStore(cut)
    runner = runner_for(tree, store)
    with contextlib.suppress(Crashed):
        await finish(tree, StopAtCrash(runner), runner.run_async("go", **RUN))
    row, result = await store.get("r"), await runner.get_async("r")
    return {
        "seed": seed,
        "cut": cut,
        "row": {name: getattr(row, name).decode() for name in ("metadata", "request", "outcome")},
        "created": row.created,
        "entries": [(entry.seq, entry.data.decode()) for entry in await store.read("r")],
        "work": tree.work,
        "end": [result.status, result.to_dict()["output"]],
    }


async def main(out, seeds, most=None):
    found = []
    for seed in range(int(seeds)):
        whole = await run(seed, None)
        if len(cuts := range(len(whole["entries"]))) <= 100:
            for cut in random.Random(seed).sample(cuts, min(int(most), len(cuts))) if most else cuts:
                if (crashed := await run(seed, cut))["end"][0] == "interrupted":
                    found.append({**crashed, "end": whole["end"]})
    with gzip.open(out, "wt") as file:
        json.dump(found, file)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(main(*sys.argv[1:]))
