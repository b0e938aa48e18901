"""Samples as medians, and Retinue's against its targets."""

import statistics
from dataclasses import dataclass

from rig.venvs import FRAMEWORKS, PEERS

MOST_OF_BASELINE = 1.1


@dataclass(frozen=True)
class Measure:
    """Retinue's target is at most `of_floor` times the socket floor, or the best peer divided by `under_peer`."""

    title: str
    workload: str
    figure: str
    unit: str
    of_floor: float | None = None
    under_peer: int | None = None


MEASURES = (
    Measure("One tool turn", "turn", "cpu_ms", "ms", of_floor=2.8),
    Measure("Streamed delta, in a burst", "stream", "cpu_us_per_delta", "µs", of_floor=1.1),
    Measure("Streamed delta, 2 ms apart", "paced", "cpu_us_per_delta", "µs", of_floor=1.1),
    Measure("200 tool rounds", "long", "cpu_ms_200", "ms", of_floor=1.6),
    Measure("500 concurrent runs", "concurrent", "cpu_s", "s", of_floor=2.2),
    Measure("500 concurrent runs, peak memory", "concurrent", "peak_rss_mb", "MB", of_floor=1.5),
    Measure("Process start to first answer", "cold", "first_answer_cpu_s", "s", of_floor=1.5),
    Measure("Three-deep streamed delegation", "nested", "cpu_ms", "ms", under_peer=7),
    Measure("A turn in a 100-turn SQLite session", "stored", "cpu_ms_mean", "ms", under_peer=7),
)


def current(rows):
    """Leaves out a sample if the same workload was later measured on another version of its framework."""
    latest = {(row["peer"], row["workload"]): row["version"] for row in rows}
    return [row for row in rows if row["version"] == latest[row["peer"], row["workload"]]]


def samples(rows, peer, workload, figure):
    own = [row for row in rows if (row["peer"], row["workload"]) == (peer, workload)]
    return [row["figures"][figure] for row in own if row.get("figures")]


def medians(rows, measure):
    found = {peer: samples(rows, peer, measure.workload, measure.figure) for peer in FRAMEWORKS}
    return {peer: statistics.median(values) for peer, values in found.items() if values}


def number(value):
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value % 1 else f"{value:.0f}"


def amount(value, measure):
    return "" if value is None else f"{number(value)} {measure.unit}"


def table(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def targets_table(rows):
    header = [
        "Workload (client CPU)",
        "Socket floor",
        "aiohttp floor",
        "Retinue",
        "Best peer",
        "Ratio",
        "Target",
        "Result",
    ]
    return table(header, [target_line(measure, medians(rows, measure)) for measure in MEASURES])


def target_line(measure, found):
    floor, ours = found.get("socket"), found.get("retinue")
    best = min((peer for peer in PEERS if peer in found), key=found.get, default=None)
    cells = [amount(found.get(name), measure) for name in ("socket", "aiohttp", "retinue", best)]
    if best:
        cells[-1] += f" ({FRAMEWORKS[best][0]})"
    ratio, result = "", "not measured"
    if measure.of_floor:
        target = f"≤ {measure.of_floor}x the socket"
        if ours and floor:
            ratio, result = f"{ours / floor:.2f}x", "met" if ours <= floor * measure.of_floor else "missed"
    else:
        target = f"≤ 1/{measure.under_peer} of the best peer"
        if ours and best:
            ratio = f"1/{found[best] / ours:.1f}"
            result = "met" if ours * measure.under_peer <= found[best] else "missed"
    return [measure.title, *cells, ratio, target, result]


def baseline_table(rows):
    lines = []
    for measure in MEASURES:
        found = medians(rows, measure)
        if (before := found.get("baseline")) and (ours := found.get("retinue")):
            cells = amount(before, measure), amount(ours, measure), f"{ours / before:.2f}x", f"≤ {MOST_OF_BASELINE}x"
            lines.append([measure.title, *cells, "met" if ours <= before * MOST_OF_BASELINE else "missed"])
    return table(["Workload (client CPU)", "Baseline", "Retinue", "Ratio", "Target", "Result"], lines) if lines else ""


def detail_table(rows, workload):
    """Every figure of one workload, as its median and range, with the samples that failed."""
    rows = [row for row in rows if row["workload"] == workload and (row.get("figures") or "error" in row)]
    figures = list(dict.fromkeys(name for row in rows for name in row.get("figures", ())))
    lines = []
    for peer, (label, _) in FRAMEWORKS.items():
        if own := [row for row in rows if row["peer"] == peer]:
            failed = sum("error" in row for row in own)
            count = f"{len(own) - failed}" + (f" ({failed} failed)" if failed else "")
            cells = [spread(samples(own, peer, workload, figure)) for figure in figures]
            lines.append([f"{label} ({own[0]['version']})", count, *cells])
    return table([workload, "samples", *figures], lines) if lines else ""


def spread(values):
    if not values:
        return ""
    low, high = min(values), max(values)
    return number(statistics.median(values)) + (f" ({number(low)} to {number(high)})" if low != high else "")
