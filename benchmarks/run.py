"""Measures the client-side cost of Retinue, its peers and two bare loops against a scripted server on loopback.

Linux only. Use a quiet machine: contention inflates CPU time too. Samples are appended to --out and reported whole,
so one sitting can be taken in parts.
"""

import argparse
import compileall
import contextlib
import datetime
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from rig import chart, results, venvs
from rig.workloads import WORKLOADS


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    add, peers, workloads = (
        parser.add_argument,
        [name for name in venvs.FRAMEWORKS if name != "baseline"],
        list(WORKLOADS),
    )
    add("-p", "--peers", nargs="+", default=peers, choices=peers, metavar="PEER", help=", ".join(peers))
    add("-w", "--workloads", nargs="+", default=workloads, choices=workloads, metavar="NAME", help=", ".join(workloads))
    add("-b", "--baseline", type=Path, metavar="FOLDER", help="another checkout of Retinue, to measure beside this one")
    add("-n", "--repeats", type=int, default=5, help="fresh processes for each (5); 0 only reports")
    add("-o", "--out", type=Path, default=venvs.CACHE / f"{datetime.date.today()}.jsonl", help="default: today's file")
    add("--chart", type=Path, default=venvs.PROJECT / "docs/images/performance.svg", help="where to draw the chart")
    add("--timeout", type=int, default=180, help="seconds for each process (180)")
    add("--install", action="store_true", help="only install")
    args = parser.parse_args()
    if args.baseline:
        if not (args.baseline / "src/retinue").is_dir():
            parser.error(f"{args.baseline} is not a checkout of Retinue: it has no src/retinue")
        args.baseline, args.peers = args.baseline.resolve(), ["baseline", *args.peers]
    return args


@contextlib.contextmanager
def server():
    command = [venvs.python("aiohttp"), "-m", "rig.server"]
    with subprocess.Popen(command, cwd=venvs.BENCHMARKS, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip() or sys.exit("The scripted server did not start.")
        finally:
            process.terminate()


def sample(peer, workload, url, timeout):
    driver = "retinue" if peer == "baseline" else peer
    command = [venvs.python(peer), "-m", "rig.sample", driver, workload, url]
    bare = {"LANG": "C.UTF-8"}  # no real key or proxy reaches a framework
    try:
        done = subprocess.run(command, cwd=venvs.BENCHMARKS, env=bare, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return {"error": f"over {timeout} s"}
    sys.stderr.write(done.stderr[-1500:])
    if done.returncode:
        return {"error": f"exit {done.returncode}"}
    return {"figures": json.loads(done.stdout.splitlines()[-1])}


def measure(args, versions):
    """Returns whether every sample succeeded."""
    # Repeats are outermost, so that drift falls on every framework alike.
    plan = list(itertools.product(range(args.repeats), args.workloads, args.peers))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    sound = True
    with server() as url, args.out.open("a") as out:
        for position, (_, workload, peer) in enumerate(plan, 1):
            start, load = time.monotonic(), round(os.getloadavg()[0], 2)
            outcome = sample(peer, workload, url, args.timeout)
            row = {"peer": peer, "version": versions[peer], "workload": workload, "load": load, **outcome}
            print(json.dumps(row), file=out, flush=True)
            said = outcome.get("error") or outcome["figures"] or "not offered"
            print(
                f"{position}/{len(plan)} {workload} {peer} ({time.monotonic() - start:.1f} s): {said}", file=sys.stderr
            )
            sound &= "error" not in outcome
    return sound


def report(args):
    if not args.out.exists():
        sys.exit(f"There are no samples in {args.out}.")
    rows = results.current([json.loads(line) for line in args.out.read_text().splitlines()])
    details = [results.detail_table(rows, workload) for workload in WORKLOADS]
    tables = [*details, results.targets_table(rows), results.baseline_table(rows)]
    print("\n\n".join(filter(None, tables)))
    print(f"\nSamples: {args.out}. Highest load average: {max((row['load'] for row in rows), default=0)}.")
    found = [results.medians(rows, measure).keys() for measure in results.MEASURES]
    if all("retinue" in peers and peers & set(venvs.PEERS) for peers in found):
        args.chart.parent.mkdir(parents=True, exist_ok=True)
        args.chart.write_text(chart.draw(rows), encoding="utf-8")
        print(f"Chart: {args.chart}")
    else:
        print("The chart is drawn once every workload has samples of Retinue and a peer.")


def main():
    args, sound = options(), True
    if args.repeats or args.install:
        versions = {name: venvs.install(name, args.baseline) for name in dict.fromkeys(["aiohttp", *args.peers])}
        compileall.compile_dir(venvs.BENCHMARKS / "rig", quiet=1)
        if args.install:
            return
        sound = measure(args, versions)
    report(args)
    sys.exit(None if sound else "Some samples failed: see above.")


if __name__ == "__main__":
    main()
