"""Measures how search grows: with passages, with other users' memories, and a request with many tools.

Passages are 60 words drawn from 50,000 with Zipf's law, and a query is six words of one of them. The embedder sums a
fixed random vector of 384 numbers for each word, so the times are Retinue's own. They are medians of CPU time, in a
fresh process. --db takes an empty PostgreSQL database on this machine, whose CPU time is then added. Linux only.
"""

import argparse
import asyncio
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads spin, which would count as CPU time

import numpy as np

from retinue import Agent, Runner, tool
from retinue.testing import ScriptedModel, call
from retinue.tools import Knowledge, Memory, ToolSearch

WORDS, QUERIES, PER_DOCUMENT = 50_000, 60, 500


@functools.cache
def word_vectors():
    return np.random.default_rng(0).standard_normal((4_096, 384), np.float32)


def embed(texts):
    rows = [{int(word[1:]) % 4_096 for word in text.split() if word[1:].isdigit()} or {0} for text in texts]
    return [word_vectors()[list(row)].sum(axis=0) for row in rows]


def passages(document):
    odds = 1 / np.arange(20, WORDS + 20)  # the commonest words of a language are stop words, which queries drop
    drawn = np.random.default_rng(document).choice(WORDS, (PER_DOCUMENT, 60), p=odds / odds.sum())
    return [" ".join(f"w{word}" for word in row) for row in drawn]


def clock_for(db):
    """CPU seconds of this process, and of the PostgreSQL processes that are serving the database."""
    backends = []
    for process in Path("/proc").glob("[0-9]*") if "://" in db else ():
        with contextlib.suppress(OSError):
            title = (process / "cmdline").read_bytes().split()
            if title[:1] == [b"postgres:"] and db.rpartition("/")[2].encode() in title:
                backends.append(process / "schedstat")
    used = dict.fromkeys(backends, 0)

    def clock():
        for backend in backends:
            with contextlib.suppress(OSError):  # it may have ended
                used[backend] = int(backend.read_text().split()[0])
        return time.process_time() + sum(used.values()) / 1e9

    return clock


def median_ms(work, items, db):
    times, clock = [], clock_for(db)
    for item in items:
        began = clock()
        work(item)
        times.append(clock() - began)
    return 1000 * statistics.median(times)


def measure_search(db, embedder):
    knowledge, wanted = Knowledge(db=db, embedder=embed if embedder else None), passages(0)[:QUERIES]
    began, found = time.perf_counter(), []
    knowledge.search("w1")
    first = time.perf_counter() - began

    def search(passage):
        found.append(any(passage in hit.text for hit in knowledge.search(" ".join(passage.split()[:6]))))

    ms = median_ms(search, wanted, db)
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return {"ms": ms, "first": first, "peak": peak, "found": statistics.mean(found)}


def search_growth(db, sizes):
    knowledge, added, first = Knowledge(db=db, embedder=embed), 0, {}
    for size in sizes:
        while added * PER_DOCUMENT < size:
            knowledge.add("\n\n".join(f"# p\n\n{text}" for text in passages(added)), id=f"document {added}")
            added += 1
        for mode in ("keywords", "hybrid"):
            command = [sys.executable, __file__, "--db", db, "--measure", mode]
            got = json.loads(subprocess.check_output(command))
            growth = got["ms"] / first.setdefault(mode, got["ms"])
            print(
                f"{size:>7,} passages, {mode:8}: {got['ms']:5.1f} ms, {growth:4.1f}x;"
                f" peak {got['peak']:3.0f} MB; first search {got['first']:.1f} s; found {got['found']:.0%}",
                flush=True,
            )


def recall_growth(db, others):
    def respond(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "Done."
        if last.text == "ask":
            return call("recall", query="w21 w300 w4000")
        return [call("remember", text=" ".join(text.split()[:12])) for text in passages(0)[:50]]

    agent = Agent(name="a", tools=[Memory()], model=ScriptedModel(respond=respond, record=False))
    with Runner(agent, db=db) as runner:

        async def tell(users):
            await asyncio.gather(*(runner.run_async("tell", user_id=f"user {user}") for user in users))

        told = 0
        for count in (0, others):
            asyncio.run(tell(range(told, told := count // 50 + 1)))
            ms = median_ms(lambda _: runner.run("ask", user_id="user 0"), range(QUERIES), db)
            print(f"A run that recalls among 50 memories, beside {count:,} of other users: {ms:.1f} ms", flush=True)


def first_request():
    def report(region: str, year: int, currency: str = "EUR") -> str:
        return ""

    tools = [tool(report, name=f"report_{n}", description=f"Build sales report number {n}.") for n in range(300)]
    sizes = []
    for offered in (tools, [ToolSearch(tools)]):
        Agent(name="a", tools=offered, model=(model := ScriptedModel("Done."))).run("go")
        sizes.append(len(json.dumps([[t.name, t.description, t.parameters] for t in model.requests[0].tools])))
    print(f"300 tools in a first request: {sizes[1]:,} characters in place of {sizes[0]:,}, {sizes[1] / sizes[0]:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="a postgresql:// URL; default: a temporary SQLite file")
    parser.add_argument("--passages", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--memories", type=int, default=20_000)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure_search(options.db, options.measure == "hybrid")))
    else:
        with tempfile.TemporaryDirectory() as folder:
            db = options.db or f"{folder}/index.db"
            search_growth(db, options.passages)
            if options.memories:
                first_request()
                recall_growth(db, options.memories)
