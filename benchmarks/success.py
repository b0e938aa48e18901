"""Task success of one support desk, built in Retinue and in two other frameworks, on the same model.

Each result is appended to a file as it comes, and running the same command again goes on from there.
"""

import argparse
import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from desk import scripted
from desk.meter import Meter, chat_completions
from desk.tasks import TASKS, TEST, TUNING, succeeded
from rig import venvs

from retinue.evals.stats import interval, paired_p_value
from retinue.models.local import Local

FRAMEWORKS = ("retinue", "openai-agents", "adk")
QUIET = {"OTEL_SDK_DISABLED": "true", "OPENAI_AGENTS_DISABLE_TRACING": "1", "NO_PROXY": "127.0.0.1"}


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["test"], help="test (the default), tuning, or ids such as t01")
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument(
        "--model",
        default="local",
        help="local, a name at --url, or to check the harness: solver (must score 1) or idle (must score 0)",
    )
    parser.add_argument("--url", help="a Chat Completions API, whose key is in OPENAI_API_KEY")
    parser.add_argument("-o", "--output", type=Path, default=venvs.CACHE / "success.jsonl")
    parser.add_argument("--again", action="store_true", help="also run what has a result, as after a change")
    parser.add_argument("--report", action="store_true", help="run nothing")
    chosen = parser.parse_args()
    sets = {"test": TEST, "tuning": TUNING}
    chosen.tasks = list(dict.fromkeys(id for word in chosen.tasks for id in sets.get(word, [word])))
    if unknown := [id for id in chosen.tasks if id not in TASKS]:
        parser.error(f"there is no task {unknown[0]}")
    if chosen.url is None and chosen.model not in ("local", "solver", "idle"):
        parser.error(f"--model {chosen.model} needs --url")
    return chosen


def model_of(chosen):
    if chosen.url:
        return chat_completions(chosen.url.rstrip("/"), os.environ.get("OPENAI_API_KEY", "none"), chosen.model)
    if chosen.model == "local":
        server = asyncio.run(Local()._server())
        return chat_completions(f"{server.address.result()}/v1", server.key, "local")
    return scripted.solver() if chosen.model == "solver" else scripted.idle


def start(framework, url):
    """The framework's process, and its version."""
    python, version = sys.executable, "this checkout"
    if framework != "retinue":
        python, version = venvs.python(framework), venvs.install(framework)
    kept = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [python, "-m", "desk.child", framework, url]
    return subprocess.Popen(command, cwd=venvs.BENCHMARKS, env=kept | QUIET, **pipes), version


def attempt(child, meter, id):
    meter.exchanges, began = [], time.monotonic()
    print(json.dumps(TASKS[id]["text"]), file=child.stdin, flush=True)
    if not (line := child.stdout.readline()) or meter.fault:  # not the framework's failure, so it is not recorded
        sys.exit(f"The task {id} could not be run: {meter.fault or 'the process ended'}.")
    ending = json.loads(line)
    return {
        "success": succeeded(id, ending["calls"]) and "error" not in ending,
        "tokens": sum(reply["usage"]["total_tokens"] for _, reply in meter.exchanges),
        "seconds": round(time.monotonic() - began, 1),
        **ending,
        "replies": [reply["choices"][0]["message"] for _, reply in meter.exchanges],
        "last_request": meter.exchanges[-1][0] if meter.exchanges else None,
    }


def read(path, model):
    """The newest result of each framework and task. A line that a kill cut short is passed over."""
    results = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            if (row := json.loads(line))["model"] == model:
                results[row["framework"], row["task"]] = row
    return results


def run(chosen, jobs):
    chosen.output.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as exits:
        meter, output = exits.enter_context(Meter(model_of(chosen))), exits.enter_context(chosen.output.open("a"))
        children = {framework: start(framework, meter.url) for framework in dict(jobs)}
        for child, _ in children.values():
            exits.enter_context(child)
            exits.callback(child.kill)
        for framework, id in jobs:
            child, version = children[framework]
            row = {"framework": framework, "version": version, "model": chosen.model, "task": id}
            row |= attempt(child, meter, id)
            output.write("\n" + json.dumps(row))
            output.flush()
            print(id, framework, "ok" if row["success"] else "FAILED", f"{row['seconds']} s", file=sys.stderr)


def report(chosen, results):
    """Over the tasks that every framework has done."""
    ids = [id for id in chosen.tasks if all((framework, id) in results for framework in chosen.frameworks)]
    print(f"{len(ids)} of {len(chosen.tasks)} tasks, on the model {chosen.model}\n")
    print("| Framework | Success | 95% interval | Tokens for each success | p, paired with Retinue |")
    print("|---|---|---|---|---|")
    for framework in chosen.frameworks if ids else ():
        rows = [results[framework, id] for id in ids]
        wins, (low, high) = sum(row["success"] for row in rows), interval([row["success"] for row in rows])
        each = f"{sum(row['tokens'] for row in rows) / wins:,.0f}" if wins else "-"
        p = "-"
        if framework != "retinue" and "retinue" in chosen.frameworks:
            p = f"{paired_p_value([row['success'] - results['retinue', row['task']]['success'] for row in rows]):.2g}"
        print(f"| {venvs.FRAMEWORKS[framework][0]} | {wins} of {len(ids)} | {low:.0%} to {high:.0%} | {each} | {p} |")


def main():
    chosen = options()
    done = {} if chosen.again else read(chosen.output, chosen.model)
    # Task by task, so that a run that is cut short still has pairs to compare.
    jobs = [(framework, id) for id in chosen.tasks for framework in chosen.frameworks if (framework, id) not in done]
    if jobs and not chosen.report:
        run(chosen, jobs)
    report(chosen, read(chosen.output, chosen.model))


if __name__ == "__main__":
    main()
