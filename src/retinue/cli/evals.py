"""The `retinue eval` commands that need only the database, and `retinue feedback`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from retinue.cli import eval_options, options
from retinue.cli.evaluate import run
from retinue.cli.records import open_runs
from retinue.core.errors import ConfigError

_ALL = 2**31 - 1


def add(
    run_ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN_ID]...", help="Runs to make cases of.")] = None,
    to: Annotated[Path, typer.Option(metavar="FILE", help="A .yaml or .jsonl file to add to.")] = Path("cases.yaml"),
    max_score: Annotated[
        float | None, typer.Option(metavar="SCORE", min=0, max=1, help="Also each run whose feedback is this or less.")
    ] = None,
    expected: Annotated[str | None, typer.Option(metavar="TEXT", help="The output that it should give.")] = None,
    contains: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Text that the output should have.")
    ] = None,
    calls: Annotated[list[str] | None, typer.Option(metavar="TOOL", help="A tool that it should call.")] = None,
    never_calls: Annotated[list[str] | None, typer.Option(metavar="TOOL", help="One that it should not.")] = None,
    rubric: Annotated[str | None, typer.Option(metavar="TEXT", help="What a judge should look for.")] = None,
    tenant: options.Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    traceback: options.Traceback = False,
) -> None:
    """Make cases of stored runs. They carry their tool results, so they call no real tool."""
    from retinue.cli.output import emit, say
    from retinue.evals import add_cases, case_from_run
    from retinue.evals.grading import default_scorers
    from retinue.view.text import counted

    if not run_ids and max_score is None:
        raise ConfigError("Give the id of a run, or --max-score to take the runs that had bad feedback.")
    given = {"expected": expected, "contains": contains, "calls": calls, "never_calls": never_calls, "rubric": rubric}
    checks: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    with open_runs(db) as runner:
        rated = [] if max_score is None else runner.runs(tenant=tenant, max_score=max_score, limit=_ALL)
        ids = [*(run_ids or ()), *(result.run_id for result in reversed(rated))]
        cases = [case_from_run(runner, id, tenant=tenant, **checks) for id in dict.fromkeys(ids)]
    added = add_cases(to, cases)
    had = f" It had {len(cases) - len(added):,} already." if len(added) < len(cases) else ""
    emit(f"Added {counted(len(added), 'case')} to {to}.{had}")
    for case in added:
        if scorers := default_scorers([case]):
            say((f"  {case.id} is scored by {', '.join(scorers)}.", "dim"))
        else:
            say((f"  {case.id} checks nothing yet. Give it expected, contains, calls or a rubric.", "yellow"))


def compare(
    before: eval_options.Name,
    after: eval_options.Name,
    tenant: options.Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    json: eval_options.Json = False,
    html: eval_options.Html = None,
    inspector: eval_options.Inspector = eval_options.UI,
    traceback: options.Traceback = False,
) -> None:
    """List the cases that changed between two evaluations.

    It says whether the difference could be chance.
    """
    from retinue import evals
    from retinue.cli.eval_output import Files, print_comparison

    files = Files(html=html, inspector=inspector)
    with open_runs(db) as runner:
        comparison = evals.compare(*(evals.load_report(runner, name, tenant=tenant) for name in (before, after)))
    print_comparison(comparison, json=json)
    files.write(comparison)


def show(
    name: eval_options.Name,
    tenant: options.Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    json: eval_options.Json = False,
    junit: eval_options.Junit = None,
    html: eval_options.Html = None,
    csv: eval_options.Csv = None,
    inspector: eval_options.Inspector = eval_options.UI,
    traceback: options.Traceback = False,
) -> None:
    """Show an evaluation's report again."""
    from retinue.cli.eval_output import Files, print_report
    from retinue.evals import load_report

    files = Files(junit=junit, html=html, csv=csv, inspector=inspector)
    with open_runs(db) as runner:
        report = load_report(runner, name, tenant=tenant)
    print_report(report, json=json)
    files.write(report)


def list_evaluations(
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="At most this many.")] = 20,
    tenant: options.Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """List the stored evaluations, newest first."""
    from retinue.cli.eval_output import print_summaries
    from retinue.cli.output import emit_json, say
    from retinue.core.blocking import block_on
    from retinue.core.jsonio import dumps
    from retinue.evals.saved import Evaluations

    with open_runs(db) as runner:
        summaries = block_on(Evaluations(runner, tenant).summaries(limit))
    if json:
        for summary in summaries:
            emit_json(dumps(summary).decode())
    elif summaries:
        print_summaries(summaries)
    else:
        say("No evaluations.")


def delete(
    name: eval_options.Name,
    tenant: options.Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    traceback: options.Traceback = False,
) -> None:
    """Erase an evaluation, and the runs of its trials."""
    from retinue.cli.output import emit
    from retinue.core.blocking import block_on
    from retinue.evals import load_report
    from retinue.evals.saved import Evaluations

    with open_runs(db) as runner:
        load_report(runner, name, tenant=tenant)
        block_on(Evaluations(runner, tenant).delete(name))
    emit(f"Deleted {name}.")


def feedback(
    run_id: options.RunId,
    score: Annotated[float | None, typer.Option(metavar="0..1", help="0 is bad, and 1 is good.")] = None,
    comment: Annotated[str | None, typer.Option(metavar="TEXT", help="What was good or bad.")] = None,
    tenant: options.Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    traceback: options.Traceback = False,
) -> None:
    """Attach a person's score and comment to a run."""
    from retinue.cli.output import emit

    with open_runs(db) as runner:
        runner.feedback(run_id, score, comment, tenant=tenant)
    emit("Saved.")


class _RunByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["run", *args]
        return super().parse_args(ctx, args)


def eval_commands() -> typer.Typer:
    app = typer.Typer(
        name="eval",
        cls=_RunByDefault,
        help="Score an agent or a team on cases, and compare the scores.",
        subcommand_metavar="TARGET CASES | COMMAND [ARGS]...",
        no_args_is_help=True,
    )
    for command in (run, add, compare, show, delete):
        app.command()(command)
    app.command("list")(list_evaluations)
    return app
