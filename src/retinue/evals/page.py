"""A report or a comparison as one HTML file, with no script and nothing to fetch."""

from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape
from importlib.resources import files
from urllib.parse import quote

from retinue.core.errors import ConfigError
from retinue.core.jsonio import as_text
from retinue.evals import tables
from retinue.evals.comparison import Comparison
from retinue.evals.exports import printable
from retinue.evals.plot import plot
from retinue.evals.report import Report, Trial
from retinue.view.text import counted, one_line

INSPECTOR = "http://127.0.0.1:8001"
_LONGEST_TEXT = 4000


def to_html(result: Report | Comparison, *, inspector: str = INSPECTOR) -> str:
    """A page with the figures, a plot of score against cost, and the failed trials.

    Each of those links to its run at `inspector`, the address of `retinue ui` or of your server.
    """
    check_inspector(inspector)
    if isinstance(result, Comparison):
        title, body = f"{result.before.name} and {result.after.name}", _comparison(result, inspector)
    else:
        title, body = result.name, _report(result, inspector)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>{_text(title)}</title><style>{files(__package__).joinpath('page.css').read_text()}</style>"
        f"<main><h1>{_text(title)}</h1>{body}</main></html>\n"
    )


def check_inspector(address: str) -> None:
    if not address.startswith(("http://", "https://")):
        raise ConfigError(f"The inspector's address begins with http:// or https://, unlike {address!r:.80}.")


def _text(value: object) -> str:
    text = as_text(value)
    more = f"… and {len(text) - _LONGEST_TEXT:,} more characters" if len(text) > _LONGEST_TEXT else ""
    return escape(printable(text[:_LONGEST_TEXT] + more))


def _report(report: Report, inspector: str) -> str:
    when = datetime.fromtimestamp(report.created, UTC).strftime("%Y-%m-%d %H:%M UTC")
    low, high = map(tables.percent, report.interval())
    raised = (
        f'<p class="note">A scorer raised on {counted(len(report.errors), "trial")}, which its figures leave out.</p>'
    )
    return "".join(
        [
            f'<p class="muted">{_text(report.member)} · {tables.extent(report)} · {when}</p>',
            f'<p class="lead"><b>{tables.percent(report.score())}</b> passed ',
            f'<span class="muted">95% interval: {low} to {high}</span></p>',
            raised if report.errors else "",
            _table(tables.score_table(report)),
            *(f'<p class="muted">{who}: {_text(usage)}</p>' for who, usage in tables.usage_lines(report)),
            _figure([report]),
            _cases("Cases that did not always pass", report, list(report.by_case), inspector),
        ]
    )


def _comparison(comparison: Comparison, inspector: str) -> str:
    before, after, overall = comparison.before, comparison.after, comparison.overall
    changes = tables.change_table(comparison)
    worse = [c.id for difference in comparison.scores.values() for c in difference.changed if c.after < c.before]
    return "".join(
        [
            f'<p class="lead"><b>{tables.percent(overall.before)} → {tables.percent(overall.after)}</b> passed</p>',
            f"<p>{_text(tables.verdict(comparison))}</p>",
            *(f'<p class="note">{_text(note)}</p>' for note in tables.caveats(comparison)),
            _table(tables.difference_table(comparison)),
            *(f'<p class="muted">{_text(r.name)}: {_text(tables.usage_lines(r)[0][1])}</p>' for r in (before, after)),
            _figure([before, after]),
            f"<h2>Cases that changed</h2>{_table(changes)}" if changes[1] else "",
            _cases("Cases that got worse", after, list(dict.fromkeys(worse)), inspector),
        ]
    )


def _table(table: tables.Table) -> str:
    header, rows = table
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{"".join(f"<th>{_text(t)}</th>" for t in header)}</tr>{body}</table></div>'


def _figure(reports: Sequence[Report]) -> str:
    keys = "".join(f'<b class="series{number}">◆ {_text(r.name)}</b> ' for number, r in enumerate(reports))
    caption = f"{keys}Each dot is a case. The diamond is their mean, with its 95% interval."
    return f"<h2>Score against cost</h2><figure>{plot(reports)}<figcaption>{caption}</figcaption></figure>"


def _cases(heading: str, report: Report, ids: list[str], inspector: str) -> str:
    groups = [report.by_case[id] for id in ids if not all(trial.passed for trial in report.by_case[id])]
    groups.sort(key=lambda trials: sum(bool(trial.passed) for trial in trials))
    parts = [f"<h2>{heading} ({len(groups):,})</h2>"] if groups else []
    for position, trials in enumerate(groups):
        first, passes = trials[0], sum(bool(trial.passed) for trial in trials)
        expected = "" if first.expected is None else f"<dt>Expected</dt><dd>{_text(first.expected)}</dd>"
        parts.append(
            f"<details{' open' if position < 3 else ''}><summary><b>{_text(first.case_id)}</b>"
            f'<span class="muted">{_text(one_line(first.input, 120))}</span>'
            f"<span>{passes} of {len(trials)} passed</span></summary>"
            f"<dl><dt>Input</dt><dd>{_text(first.input)}</dd>{expected}</dl>"
            f"{''.join(_trial(trial, inspector) for trial in trials if not trial.passed)}</details>"
        )
    return "".join(parts)


def _trial(trial: Trial, inspector: str) -> str:
    link = escape(f"{inspector.rstrip('/')}/#/runs/{quote(trial.run_id, safe='')}")
    faults = "".join(f'<div class="fault">{_text(fault)}</div>' for fault in trial.faults())
    output = "" if trial.error else _text(trial.output)
    return f'<dl><dt><a href="{link}">Trial {trial.number}</a></dt><dd>{faults}{output}</dd></dl>'
