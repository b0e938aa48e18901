"""A report's figures in words, the same in the terminal and on the page."""

from retinue.core.usage import Usage
from retinue.evals.comparison import Comparison
from retinue.evals.report import Report
from retinue.view.text import counted, usage_text

OVERALL = "all scorers"

Table = tuple[list[str], list[list[str]]]  # a header, and rows that begin with a name and go on with figures


def percent(share: float | None) -> str:
    """Never rounds to 100% or 0% what is not."""
    if share is None:
        return "-"
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}".replace(".0%", "%")


def extent(report: Report) -> str:
    planned = len(report.cases) * report.trials_per_case
    text = f"{counted(len(report.cases), 'case')}, {counted(report.trials_per_case, 'trial')} each"
    return (
        text if len(report.trials) == planned else f"{text}; only {len(report.trials):,} of {planned:,} have finished"
    )


def score_table(report: Report) -> Table:
    k = report.trials_per_case
    rows = [["Scorer", "Score", "95% interval", f"pass^{k}", "Cases", "Errors"]]
    for scorer in (*report.scorers, None) if len(report.scorers) > 1 else report.scorers:
        figures = report.figures(scorer)
        interval = f"{percent(figures['low'])} to {percent(figures['high'])}"
        counts = f"{figures['cases']:,}", f"{figures['errors']:,}"
        rows.append([scorer or OVERALL, percent(figures["score"]), interval, percent(figures["pass_all"][-1]), *counts])
    kept = [0, 1, 2, *([3] if k > 1 else []), 4, *([5] if report.errors else [])]
    header, *body = ([row[column] for column in kept] for row in rows)
    return header, body


def usage_lines(report: Report) -> list[tuple[str, str]]:
    parts: list[tuple[str, Usage]] = [("Judge", report.judge_usage), ("Played user", report.user_usage)]
    return [
        (who, usage_text(usage)) for who, usage in [("Usage", report.usage), *(p for p in parts if p[1].model_calls)]
    ]


def difference_table(comparison: Comparison) -> Table:
    scores = [*comparison.scores.items(), *([(OVERALL, comparison.overall)] if len(comparison.scores) > 1 else [])]
    header = ["Scorer", comparison.before.name, comparison.after.name, "Change", "Cases", "p"]
    return header, [
        [name, percent(d.before), percent(d.after), f"{d.difference * 100:+.1f}", f"{d.cases:,}", _p(d.p_value)]
        for name, d in scores
    ]


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def change_table(comparison: Comparison) -> Table:
    return ["Case", "Scorer", comparison.before.name, comparison.after.name], [
        [change.id, name, percent(change.before), percent(change.after)]
        for name, difference in comparison.scores.items()
        for change in difference.changed
    ]


def verdict(comparison: Comparison) -> str:
    """A score may move while the same trials pass, so "no case changed" is not always the whole story."""
    moved = [f"{name}: {each.verdict}" for name, each in comparison.scores.items() if each.changed]
    return comparison.overall.verdict if comparison.overall.changed or not moved else " ".join(moved)


def caveats(comparison: Comparison) -> list[str]:
    before, after = comparison.before, comparison.after
    notes = {
        f"Left out, as only {before.name} has them": comparison.only_before,
        f"Left out, as only {after.name} has them": comparison.only_after,
        "Edited between the two, so a change may not be the member's": comparison.edited,
        "Scorers left out, as only one side has them": sorted({*before.scorers} ^ {*after.scorers}),
        "A scorer raised on some trials of": list(dict.fromkeys(t.case_id for t in before.errors + after.errors)),
    }
    return [
        f"{note}: {', '.join(ids[:5])}{f' and {len(ids) - 5:,} more' if ids[5:] else ''}."
        for note, ids in notes.items()
        if ids
    ]
