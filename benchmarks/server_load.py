"""Holds many streamed runs open at once on one `retinue serve` process, and counts what is lost.

    python benchmarks/server_load.py [--runs 1000]

Each run is a team with one delegation: three model calls, over HTTP, to a mock provider in this process, journaled in
SQLite. The provider holds back its replies until every run has been accepted, has called it, and has a client on its
event stream. Then all of them go at once. The exit code is 1 if a run or a stored event was lost.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field

import aiohttp
import psutil
from aiohttp import web

from retinue import Agent, Team
from retinue.models import OpenAIChat
from retinue.server.listen import allow_many_connections

model = OpenAIChat("mock", max_concurrency=int(os.environ.get("LOAD_MODEL_CALLS", "0")) or None)
team = Team(name="lead", members=[Agent(name="writer")], model=model)


class Provider:
    """Chat Completions. Each word of a reply is the time at which it was sent."""

    def __init__(self, words: int, interval: float) -> None:
        self.words, self.interval = words, interval
        self.calls = 0
        self.go = asyncio.Event()

    async def reply(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self.calls += 1
        await self.go.wait()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(delta: dict, finish: str | None = None) -> None:
            chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        task = next(message["content"] for message in body["messages"] if message["role"] == "user")
        if body.get("tools") and body["messages"][-1]["role"] == "user":
            function = {"name": "ask_writer", "arguments": json.dumps({"task": task})}
            await send(
                {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": function}]}, "tool_calls"
            )
        else:
            for _ in range(self.words):
                await asyncio.sleep(self.interval)
                await send({"content": f"@{time.monotonic()} "})
            await send({"content": task}, "stop")
        await response.write(b"data: [DONE]\n\n")
        return response


@dataclass
class Run:
    task: str
    id: str = ""
    accept_seconds: float = 0.0
    attached: bool = False
    ended: float = 0.0
    event_ids: list[int] = field(default_factory=list)
    word_delays: list[float] = field(default_factory=list)
    last: dict = field(default_factory=dict)


async def drive(http: aiohttp.ClientSession, run: Run, posting: asyncio.Semaphore) -> None:
    async with posting:
        began = time.monotonic()
        async with http.post("/v1/runs", json={"input": run.task}) as response:
            run.id = (await response.json())["run_id"]
        run.accept_seconds = time.monotonic() - began
    async with http.get(f"/v1/runs/{run.id}/events") as response:
        async for line in response.content:
            run.attached = True
            if line.startswith(b"id: "):
                run.event_ids.append(int(line[4:]))
            elif line.startswith(b"data: "):
                run.last = json.loads(line[6:])
                if run.last["type"] == "text_delta":
                    run.word_delays += [time.monotonic() - float(t) for t in re.findall(r"@(\S+)", run.last["text"])]
    run.ended = time.monotonic()


async def intact(http: aiohttp.ClientSession, run: Run, reading: asyncio.Semaphore) -> bool:
    """Whether the client got its own answer, and exactly the events that the journal has."""
    async with reading, http.get(f"/v1/runs/{run.id}/events") as response:
        stored = [int(id) for id in re.findall(r"^id: (\d+)$", await response.text(), re.MULTILINE)]
    return run.last["type"] == "run_completed" and run.last["output"].endswith(run.task) and run.event_ids == stored


def spread(seconds: list[float]) -> str:
    ordered = sorted(seconds) or [float("nan")]
    shares = {"p50": 0.5, "p99": 0.99, "max": 1}
    return ", ".join(
        f"{name} {ordered[int(share * (len(ordered) - 1))] * 1000:,.0f} ms" for name, share in shares.items()
    )


async def measure(url: str, server: psutil.Process, provider: Provider, options: argparse.Namespace) -> int:
    def megabytes() -> float:
        return server.memory_info().rss / 1e6

    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=options.timeout)
    async with aiohttp.ClientSession(url, connector=connector, timeout=timeout, raise_for_status=True) as http:
        posting = asyncio.Semaphore(options.posting)
        provider.go.set()
        await drive(http, Run("warm-up"), posting)
        provider.go.clear()
        provider.calls = 0
        idle, cpu = megabytes(), sum(server.cpu_times()[:2])

        runs = [Run(f"task-{number}.") for number in range(options.runs)]
        tasks = [asyncio.create_task(drive(http, run, posting)) for run in runs]
        calls = min(len(runs), options.model_calls or len(runs))
        while (provider.calls < calls or not all(run.attached for run in runs)) and not any(t.done() for t in tasks):
            await asyncio.sleep(0.05)
        held, peak = sum(run.attached and not run.ended for run in runs), megabytes()
        released = time.monotonic()
        provider.go.set()
        while (await asyncio.wait(tasks, timeout=0.25))[1]:
            peak = max(peak, megabytes())
        cpu = sum(server.cpu_times()[:2]) - cpu
        errors = [task.exception() for task in tasks if task.exception()]
        lost = len(runs) - sum(await asyncio.gather(*(intact(http, run, posting) for run in runs if run.ended)))

    delays = [delay for run in runs for delay in run.word_delays]
    floor = 2 * options.words * options.interval
    print(f"streams open at once   {held:,} of {len(runs):,}")
    print(f"runs lost or damaged   {lost}" + (f" (first error: {errors[0]!r})" if errors else ""))
    print(f"stored events          {sum(len(run.event_ids) for run in runs):,}")
    print(f"words streamed live    {len(delays):,} of {2 * options.words * len(runs):,}")
    print(f"POST to accepted       {spread([run.accept_seconds for run in runs])} ({options.posting} at a time)")
    print(f"provider to client     {spread(delays)}")
    print(
        f"release to run's end   {spread([r.ended - released for r in runs if r.ended])} (the model takes {floor:g} s)"
    )
    print(
        f"server memory          {idle:.0f} MB idle, {peak:.0f} MB peak, {(peak - idle) * 1000 / len(runs):.0f} kB each"
    )
    print(f"server CPU             {cpu * 1000 / len(runs):.1f} ms a run")
    return 1 if lost or held < len(runs) else 0


async def main(options: argparse.Namespace) -> int:
    allow_many_connections()
    provider = Provider(options.words, options.interval)
    app = web.Application()
    app.router.add_post("/v1/chat/completions", provider.reply)
    mock = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await mock.setup()
    await web.TCPSite(mock, "127.0.0.1", 0, backlog=4096).start()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RETINUE_")}
    environment |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{mock.addresses[0][1]}/v1", "OPENAI_API_KEY": "none"}
    environment["LOAD_MODEL_CALLS"] = str(options.model_calls)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "retinue", "serve", f"{__file__}:team"]
        command += ["--port", "0", "--db", f"{folder}/runs.db", "--max-runs", str(options.runs), "--drain", "0"]
        server = await asyncio.create_subprocess_exec(*command, env=environment, stderr=subprocess.PIPE)
        greeting = (await server.stderr.readline()).decode()
        log = asyncio.create_task(server.stderr.read())
        try:
            if not (url := re.search(r"http://\S+", greeting)):
                sys.exit(greeting)
            return await measure(url[0], psutil.Process(server.pid), provider, options)
        finally:
            if server.returncode is None:
                server.terminate()
            sys.stderr.write((await log).decode())
            await server.wait()
            await mock.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--words", type=int, default=10, help="in each of a run's two text replies")
    parser.add_argument("--interval", type=float, default=0.25, help="seconds between words")
    parser.add_argument("--posting", type=int, default=20, help="requests to start a run that are made at a time")
    parser.add_argument(
        "--model-calls", type=int, default=0, help="the most at once, to stay under the limit on open files (0: any)"
    )
    parser.add_argument("--timeout", type=float, default=180, help="seconds after which a stream counts as lost")
    sys.exit(asyncio.run(main(parser.parse_args())))
