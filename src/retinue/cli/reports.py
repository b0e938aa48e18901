"""Stored runs, laid out for reading."""

import io
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from retinue.cli.asking import describe
from retinue.cli.output import Part, answer_text, emit_json, say, styled, writing_to
from retinue.core.callers import Caller
from retinue.core.events import Event, InputAnsweredEvent, InputRequestedEvent, RunStartedEvent
from retinue.core.jsonio import dumps
from retinue.core.pauses import Request
from retinue.core.usage import NO_USAGE, Usage, total
from retinue.engine.reading.result import RunResult
from retinue.stores.rows import Feedback
from retinue.view.drawing import Drawing
from retinue.view.text import console_on, dollars, duration, one_line, usage_text
from retinue.view.tree import Tree

_COLOURS = {"completed": "green", "failed": "red", "running": "cyan", "queued": "cyan"}
_PIPED_WIDTH = 120


def _console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every encoding has the tree's characters
    console = console_on(sys.stdout)
    if not console.file.isatty():
        console.width = _PIPED_WIDTH
    return console


def _print(console: Console, text: Text) -> None:
    with writing_to(console.file):
        console.print(text, soft_wrap=True)


def print_sections(*sections: Sequence[Text]) -> None:
    """With a blank line between those that have any lines."""
    _print(_console(), Text("\n\n").join(Text("\n").join(lines) for lines in sections if lines))


def _status(result: RunResult[Any]) -> Part:
    return result.status, _COLOURS.get(result.status, "yellow")


def _when(result: RunResult[Any]) -> str:
    return datetime.fromtimestamp(result.created).strftime("%Y-%m-%d %H:%M")


def table(header: Sequence[str], rows: Sequence[Sequence[Part]], *, numeric: Sequence[int]) -> list[Text]:
    """Unlike rich's tables, it never shortens or wraps a cell, so an id can always be copied."""
    cells = [[styled((title, "dim")) for title in header], *([styled(part) for part in row] for row in rows)]
    widths = [max(cell_len(row[column].plain) for row in cells) for column in range(len(header))]
    lines = []
    for row in cells:
        for column, cell in enumerate(row):
            cell.align("right" if column in numeric else "left", widths[column])
        lines.append(Text("  ").join(row))
        lines[-1].rstrip()
    return lines


def print_runs(results: Sequence[RunResult[Any]], *, tenants: bool = False) -> None:
    rows: list[list[Part]] = [
        [
            one_line(result.run_id),
            *[one_line(result.tenant or "")] * tenants,
            _status(result),
            one_line(result.member, 24),
            _when(result),
            f"{result.usage.total_tokens:,}",
            one_line(result.input, 80),
        ]
        for result in results
    ]
    console = _console()
    lines = table(
        ["RUN", *["TENANT"] * tenants, "STATUS", "MEMBER", "STARTED", "TOKENS", "INPUT"], rows, numeric=[4 + tenants]
    )
    if console.file.isatty():
        for line in lines:
            line.truncate(max(console.width, len(lines[0])), overflow="ellipsis")
    _print(console, Text("\n").join(lines))


def print_inbox(results: Sequence[RunResult[Any]], caller: Caller) -> None:
    blocks = []
    for result in results:
        heading = styled(
            (result.run_id, "bold"), (f" · {one_line(result.user_id or 'no user')} · {_when(result)}", "dim")
        )
        mine = [_request(request) for request in result.pending if caller.may_answer(request, result.user_id)]
        blocks.append(Text("\n").join([heading, *mine]))
    _print(_console(), Text("\n\n").join(blocks))


def print_usage(fields: Sequence[str], sums: Mapping[tuple[str | None, ...], Usage]) -> None:
    def row(names: Sequence[str | None], used: Usage) -> list[Part]:
        counts = used.model_calls, used.input_tokens, used.cached_tokens, used.output_tokens
        cost = (dollars(used.known_cost) or "$0") + ("+?" if used.cost is None else "")
        return [*("-" if name is None else one_line(name) for name in names), *(f"{n:,}" for n in counts), cost]

    rows, whole = (
        [row(key, used) for key, used in sums.items()],
        total(c for used in sums.values() for c in used._charges),
    )
    if len(rows) > 1:
        rows.append(row(["total", *[""] * (len(fields) - 1)], whole))
    header = [*map(str.upper, fields), "MODEL CALLS", "TOKENS IN", "CACHED", "TOKENS OUT", "COST"]
    _print(_console(), Text("\n").join(table(header, rows, numeric=range(len(fields), len(header)))))
    if whole.cost is None:
        say(("+? marks calls to a model with no known price, which the cost leaves out.", "dim"))


def _request(request: Request) -> Text:
    return styled(*describe(request), (f"\n  request id: {request.id}", "dim"))


def _answers(events: Sequence[Event]) -> list[Text]:
    """Who answered each request, and when."""
    asked = {event.request.id: event.request for event in events if isinstance(event, InputRequestedEvent)}
    lines = []
    for event in events:
        if isinstance(event, InputAnsweredEvent) and (event.by or event.arguments is not None):
            verb = {True: "approved", False: "denied", None: "answered"}[event.approved]
            about = one_line(asked[event.request_id].tool or asked[event.request_id].question)
            change = "" if event.arguments is None else f", changed to {one_line(event.arguments)}"
            when = datetime.fromtimestamp(event.time).strftime("%Y-%m-%d %H:%M:%S")
            lines.append(styled((f"{when}  ", "dim"), f"{one_line(event.by or 'someone')} {verb} {about}{change}"))
    return lines


def _replay(result: RunResult[Any], events: Sequence[Event]) -> tuple[Tree, float]:
    """The tree, and the time up to which its unfinished runs count."""
    tree = Tree()
    for event in events:
        tree.apply(event)
    return tree, events[-1].time if events and result.status != "running" else time.time()


def _members(result: RunResult[Any], events: Sequence[Event], tree: Tree, now: float) -> list[dict[str, Any]]:
    """A member's time includes its own members', and its usage does not."""
    names = {event.run_id: event.path[-1] for event in events if isinstance(event, RunStartedEvent)}
    seconds: defaultdict[str, float] = defaultdict(float)
    for run_id, name in names.items():
        seconds[name] += tree.runs[run_id].seconds(now)
    usages = result.usage.by_member
    return [
        {"name": name, "runs": count, "seconds": seconds[name], "usage": usages.get(name, NO_USAGE).to_dict()}
        for name, count in Counter(names.values()).items()
    ]


def print_run_as_json(result: RunResult[Any], events: Sequence[Event]) -> None:
    members = _members(result, events, *_replay(result, events))
    emit_json(dumps({**result.to_dict(), "members": members, "events": [e.to_dict() for e in events]}).decode())


def print_run(result: RunResult[Any], events: Sequence[Event]) -> None:
    console = _console()
    tree, now = _replay(result, events)
    facts = {
        "tenant": result.tenant,
        "session": result.session_id,
        "user": result.user_id,
        "metadata": result.metadata,
        "forked from": result.forked_from,
        "trial of": result.trial,
        "feedback": result.feedback and _feedback(result.feedback),
        "input": result.input,
    }
    heading = [
        styled(
            (result.run_id, "bold"), "  ", _status(result), (f" · {_when(result)} · {usage_text(result.usage)}", "dim")
        ),
        *(styled((f"{name}: ", "dim"), one_line(value)) for name, value in facts.items() if value is not None),
    ]
    rows = [
        [
            one_line(member["name"], 40),
            f"{member['runs']:,}",
            duration(member["seconds"]),
            *(f"{member['usage'][name]:,}" for name in ("model_calls", "input_tokens", "output_tokens")),
            dollars(member["usage"]["cost"]),
        ]
        for member in _members(result, events, tree, now)
    ]
    header = ["MEMBER", "RUNS", "TIME", "MODEL CALLS", "TOKENS IN", "TOKENS OUT", "COST"]
    gutter = max(5, len(str(events[-1].seq)) if events else 0)  # numbers leap after a crash
    sections = [
        heading,
        Drawing(console.width, now, gutter=gutter).lines(tree),
        table(header, rows, numeric=range(1, 7)) if rows else [],
        _answers(events),
        _ending(result),
    ]
    print_sections(*sections)


def _feedback(feedback: Feedback) -> str:
    parts = (
        None if feedback.score is None else f"{feedback.score:g}",
        feedback.comment,
        feedback.by and f"by {feedback.by}",
    )
    return " · ".join(filter(None, parts))


def _ending(result: RunResult[Any]) -> list[Text]:
    if result.status == "completed":
        return [styled(answer_text(result.to_dict()["output"]))]
    if result.error is not None:
        return [styled(("Error: ", "bold red"), str(result.error))]
    return list(map(_request, result.pending))
