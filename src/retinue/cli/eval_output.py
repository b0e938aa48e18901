"""Evaluations on the terminal, and the files that are written of them."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from retinue.cli.output import emit_json, say, styled
from retinue.cli.reports import print_sections, table
from retinue.core.errors import ConfigError, RetinueError
from retinue.core.jsonio import dumps
from retinue.evals import Comparison, Report, tables, to_csv, to_html, to_junit
from retinue.evals.page import check_inspector
from retinue.view.text import console_on, counted, dollars, one_line

_MOST_LISTED = 20
_LOG_SECONDS = 15


class ProgressBar:
    """A bar on a terminal. A log gets a line now and then."""

    def __init__(self, name: str) -> None:
        console = console_on(sys.stderr)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
        )
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task(one_line(name, 40), total=None)
        self._name, self._logged = name, 0.0

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def __call__(self, finished: int, total: int) -> None:
        if not self._logged:
            self._logged = time.monotonic()
            self._bar.reset(self._task, completed=finished, total=total)
            if finished:
                say((f"{finished:,} of {counted(total, 'trial')} had finished before, and are kept.", "dim"))
        elif self._bar.disable and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            say(f"{self._name}: {finished:,} of {counted(total, 'trial')}")
        self._bar.update(self._task, completed=finished)


@dataclass(kw_only=True)
class Files:
    """Make it before the work, so that a wrong path costs no model call."""

    inspector: str
    html: Path | None = None
    junit: Path | None = None
    csv: Path | None = None
    source: Path | None = None

    def __post_init__(self) -> None:
        check_inspector(self.inspector)
        self.html, self.junit, self.csv = (path and path.resolve() for path in (self.html, self.junit, self.csv))
        taken = [self.source and self.source.resolve()]
        for path in filter(None, (self.html, self.junit, self.csv)):
            if path in taken:
                raise ConfigError(f"{path} is named twice, and would be overwritten.")
            folder = next(parent for parent in path.parents if parent.exists())
            if path.is_dir() or not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
                raise ConfigError(f"Cannot write a file at {path}.")
            taken.append(path)

    def write(self, result: Any) -> None:
        page: Callable[[Any], str] = partial(to_html, inspector=self.inspector)
        for path, render in ((self.html, page), (self.junit, to_junit), (self.csv, to_csv)):
            if path is not None:
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(render(result).encode())
                except OSError as error:
                    raise RetinueError(f"Cannot write {path}: {error.strerror}.") from None


def _table(content: tables.Table, names: int = 1) -> list[Text]:
    header, rows = content
    cells = [[one_line(cell, 200) for cell in row] for row in rows]
    return table([one_line(title, 200) for title in header], cells, numeric=range(names, len(header))) if rows else []


def _more(count: int) -> list[Text]:
    return [styled((f"... and {count - _MOST_LISTED:,} more. --html and --json have all.", "dim"))] * (
        count > _MOST_LISTED
    )


def print_report(report: Report, *, json: bool) -> None:
    if json:
        return emit_json(dumps(report.to_dict()).decode())
    failing = [trials for trials in report.by_case.values() if not all(trial.passed for trial in trials)]
    lines = []
    for trials in failing[:_MOST_LISTED]:
        bad = [trial for trial in trials if not trial.passed]
        counts = f"  {len(trials) - len(bad)} of {len(trials)} passed  {bad[0].run_id}"
        mark = ("! ", "bold yellow") if bad[0].passed is None else ("✗ ", "bold red")
        lines.append(styled(mark, (one_line(bad[0].case_id), "bold"), (counts, "dim")))
        lines.append(styled(("    input: ", "dim"), one_line(bad[0].input, 100)))
        lines += [styled(f"    {one_line(fault)}") for fault in bad[0].faults()]
    print_sections(
        lines + _more(len(failing)),
        [styled((one_line(report.name), "bold"), (f" · {one_line(report.member)} · {tables.extent(report)}", "dim"))],
        _table(tables.score_table(report)),
        [styled((f"{who}: ", "dim"), usage) for who, usage in tables.usage_lines(report)],
    )


def print_comparison(comparison: Comparison, *, json: bool) -> None:
    if json:
        return emit_json(dumps(comparison.to_dict()).decode())
    header, changes = tables.change_table(comparison)
    overall = comparison.overall
    colour = "bold" if overall.could_be_chance else "bold green" if overall.difference > 0 else "bold red"
    print_sections(
        _table((header, changes[:_MOST_LISTED]), names=2) + _more(len(changes)),
        _table(tables.difference_table(comparison)),
        [styled((f"{r.name}: ", "dim"), tables.usage_lines(r)[0][1]) for r in (comparison.before, comparison.after)],
        [styled((note, "yellow")) for note in tables.caveats(comparison)],
        [styled((tables.verdict(comparison), colour))],
    )


def print_summaries(summaries: Sequence[dict[str, Any]]) -> None:
    rows = [
        [
            each["name"],
            each["member"],
            datetime.fromtimestamp(each["created"]).strftime("%Y-%m-%d %H:%M"),
            f"{each['finished']:,} of {each['cases'] * each['trials']:,}",
            tables.percent(each["overall"]["score"]),
            dollars(each["usage"]["cost"]),
        ]
        for each in summaries
    ]
    print_sections(_table((["NAME", "MEMBER", "STARTED", "TRIALS", "PASSED", "COST"], rows), names=3))
