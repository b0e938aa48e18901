"""Score against cost, as SVG."""

import math
from collections.abc import Sequence
from html import escape
from statistics import fmean

from retinue.evals.exports import printable
from retinue.evals.report import Report, mean_cost
from retinue.evals.tables import percent

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 320, 68, 32, 16, 52


def plot(reports: Sequence[Report]) -> str:
    """A dot for each case, and for each report its mean with the interval. Tokens stand in for an unknown cost."""
    priced = all(report.usage.cost for report in reports)
    spent = [
        {
            id: (mean_cost(trials) or 0.0) if priced else fmean(trial.usage.total_tokens for trial in trials)
            for id, trials in report.by_case.items()
        }
        for report in reports
    ]
    ticks = _ticks(max((amount for amounts in spent for amount in amounts.values()), default=0))

    def x(amount: float) -> str:
        return f"{_LEFT + amount / ticks[-1] * (_WIDTH - _LEFT - _RIGHT):.1f}"

    def y(score: float) -> str:
        return f"{_TOP + (1 - score) * (_HEIGHT - _TOP - _BOTTOM):.1f}"

    def label(amount: float) -> str:
        return "$" + (f"{amount:.8f}".rstrip("0").rstrip(".")) if priced else f"{amount:,.1f}".removesuffix(".0")

    parts = []
    for score in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f'<line class="grid" x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y(score)}" y2="{y(score)}"/>')
        parts.append(f'<text x="{_LEFT - 10}" y="{y(score)}" dy="4" text-anchor="end">{score:.0%}</text>')
    parts += [f'<text x="{x(tick)}" y="{y(0)}" dy="22" text-anchor="middle">{label(tick)}</text>' for tick in ticks]
    axis = "Cost of a trial" if priced else "Tokens in a trial"
    parts.append(f'<text x="{x(ticks[-1] / 2)}" y="{_HEIGHT - 6}" text-anchor="middle">{axis}</text>')
    parts.append(f'<text transform="translate(14 {y(0.5)}) rotate(-90)" text-anchor="middle">Trials passed</text>')
    for number, (report, amounts) in enumerate(zip(reports, spent, strict=True)):
        parts.append(f'<g class="series{number}">')
        for id, score in report.case_scores().items():
            title = escape(printable(f"{id}: {percent(score)}, {label(amounts[id])}"))
            parts.append(
                f'<circle class="case" cx="{x(amounts[id])}" cy="{y(score)}" r="4"><title>{title}</title></circle>'
            )
        if (mean := report.score()) is not None:
            at, (low, high) = x(fmean(amounts.values())), report.interval()
            parts.append(f'<path class="interval" d="M{at} {y(low)}m-6 0h12m-6 0V{y(high)}m-6 0h12"/>')
            parts.append(f'<path class="mean" d="M{at} {y(mean)}m0 -8l8 8l-8 8l-8 -8z"/>')
        parts.append("</g>")
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Score against cost">{"".join(parts)}</svg>'


def _ticks(largest: float) -> list[float]:
    """Round numbers from 0 to at least `largest`."""
    if largest <= 0:
        return [0, 1]
    unit = 10 ** math.floor(math.log10(largest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= largest)
    return [step * number for number in range(math.ceil(largest / step) + 1)]
