"""The workloads. Each checks the answer that it gets, and the server checks the tools' results.

Agents are built outside the timing, and every figure is this process's CPU time unless its name says otherwise.
"""

import asyncio
import contextlib
import logging
import os
import tempfile
import time


async def lookup(key: str, limit: int) -> str:
    """Look up a record by key."""
    return f"found-{key}-{limit}"


async def read_page(url: str) -> str:
    """Read one page of a document."""
    return f"page-{url} ".ljust(1000, "x")


async def add(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


async def weather(city: str, celsius: bool) -> str:
    """Get the weather in a city."""
    return "sunny"


async def notify(recipients: list[str], text: str) -> str:
    """Send a message to some people."""
    return "sent"


TOOLS = [lookup, read_page, add, weather, notify]
TURN = "tool=lookup rounds=1 expect=found-abc-3"


def prompt(directive):
    return f"You are a helpful assistant. [[rig {directive}]]"


def words(count=5, say="w"):
    return " ".join(f"{say}{i}" for i in range(count))


def check(got, want):
    if got.strip() != want:
        raise AssertionError(f"wrong answer: {got!r:.300}, wanted {want!r:.100}")


def median(values):
    """`statistics` would add its import time to every driver's cold start."""
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[~(len(ordered) // 2)]) / 2


def memory_mb(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


async def cpu(once, batch=1, seconds=1.0):
    """Median over batches of CPU seconds per call. Batches keep collector pauses in the figure."""
    samples = []
    while not samples or sum(samples) * batch < seconds:
        start = time.process_time()
        for _ in range(batch):
            await once()
        samples.append((time.process_time() - start) / batch)
    return median(samples)


def answering(driver, directive):
    run = driver.plain(prompt(directive), TOOLS)

    async def once():
        check(await run(), words())

    return once


async def cold(driver):
    """Both CPU figures count from process start, interpreter included."""
    result = {"import_cpu_s": time.process_time(), "import_rss_mb": memory_mb("VmRSS")}
    check(await driver.plain(prompt("rounds=0"), [])(), words())
    return {**result, "first_answer_cpu_s": time.process_time(), "first_answer_rss_mb": memory_mb("VmRSS")}


async def turn(driver):
    once = answering(driver, TURN)
    for _ in range(5):
        await once()
    return {"cpu_ms": await cpu(once, batch=10) * 1e3}


async def stream(driver, count=2000, gap=0, seconds=1.0):
    async def consume(run, count):
        deltas = [text async for text in run() if text]
        check("".join(deltas), words(count))
        assert len(deltas) == count, f"{len(deltas)} deltas, wanted {count}"

    await consume(driver.streamed(prompt("deltas=50")), 50)
    run = driver.streamed(prompt(f"deltas={count} gap={gap}"))
    return {"cpu_us_per_delta": await cpu(lambda: consume(run, count), seconds=seconds) / count * 1e6}


async def paced(driver):
    """As from a real model: each delta arrives in a socket read of its own."""
    return await stream(driver, count=500, gap=0.002, seconds=0)


async def nested(driver):
    run = driver.nested(
        prompt("rounds=1 tool=mid arg.member_id=mid expect=mid4 say=root"),
        prompt("rounds=1 tool=leaf arg.member_id=leaf expect=leaf199 say=mid"),
        prompt("deltas=200 say=leaf"),
    )

    async def once():
        deltas = [text async for text in run() if text]
        check("".join(d for d in deltas if d.startswith("root")), words(say="root"))
        return sum(d.startswith("leaf") and d.count(" ") == 1 for d in deltas)

    surfaced = await once()
    return {"cpu_ms": await cpu(once, batch=2) * 1e3, "leaf_deltas_seen": surfaced}


async def long(driver):
    short, full = (answering(driver, f"tool=read_page rounds={n} expect=page-abc") for n in (20, 200))
    await short()
    return {"cpu_ms_20": await cpu(short, seconds=0.5) * 1e3, "cpu_ms_200": await cpu(full) * 1e3}


def database_bytes(path):
    """Logical size: the file's size once its write-ahead log is folded in."""
    import sqlite3

    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA page_count").fetchone()[0] * db.execute("PRAGMA page_size").fetchone()[0]


async def stored(driver):
    """100 `turn`s in one session; the server reports how much history it was sent."""
    await answering(driver, TURN)()
    times, result = [], {}
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "sessions.db")
        async with driver.stored(prompt(f"{TURN} history=1"), TOOLS, path) as run:
            for n in range(1, 101):
                start = time.process_time()
                check(await run(), f"{words()} users={n} tools={n}")
                times.append((time.process_time() - start) * 1e3)
                if n in (10, 100):
                    result[f"db_bytes_{n}"] = database_bytes(path)
    return {
        "cpu_ms_mean": sum(times) / 100,
        "cpu_ms_first10": median(times[:10]),
        "cpu_ms_last10": median(times[-10:]),
        **result,
    }


async def concurrent(driver):
    once = answering(driver, f"{TURN} delay=0.2")
    await once()
    # On a starved machine the SDK's 5 s connect timeout fires; such a sample overstates the cost.
    retries, log = [], logging.getLogger("openai._base_client")
    log.setLevel(logging.INFO)
    log.addFilter(lambda record: retries.append(1) if "Retrying" in str(record.msg) else None)
    wall, start = time.perf_counter(), time.process_time()
    await asyncio.gather(*(once() for _ in range(500)))
    return {
        "wall_s": time.perf_counter() - wall,
        "cpu_s": time.process_time() - start,
        "peak_rss_mb": memory_mb("VmHWM"),
        "retries": len(retries),
    }


WORKLOADS = {f.__name__: f for f in (cold, turn, stream, paced, nested, long, stored, concurrent)}
