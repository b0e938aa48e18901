"""`retinue eval TARGET CASES`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli import eval_options, options
from retinue.cli.exits import FAILED, INTERRUPTED
from retinue.core.errors import ConfigError, suggestion

if TYPE_CHECKING:
    from retinue.evals import Report


def run(
    target: options.Target,
    cases: Annotated[Path, typer.Argument(metavar="CASES", help="A .jsonl, .json, .yaml or .csv file.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="To compare it by. Give it again to go on with it.")
    ] = None,
    restart: Annotated[bool, typer.Option("--restart", help="First erase the evaluation that has this name.")] = False,
    trials: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="How often to try each case.")] = 1,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, help="How many trials run at once.")] = 4,
    scorer: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE.py:NAME",
            help="A built-in scorer, or your own. Repeatable. Default: the built-in ones that the cases call for.",
        ),
    ] = None,
    fail_under: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[SCORER=]SHARE", help="Exit with 1 if the score is lower, such as 0.9 or 90%. Repeatable."
        ),
    ] = None,
    model: options.ModelName = None,
    judge_model: Annotated[str | None, typer.Option(metavar="MODEL", help="Default: the member's.")] = None,
    user_model: Annotated[str | None, typer.Option(metavar="MODEL", help="Plays the user. Default: the same.")] = None,
    tenant: options.Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    dep: options.Dep = None,
    workspace: options.Workspace = None,
    json: eval_options.Json = False,
    junit: eval_options.Junit = None,
    html: eval_options.Html = None,
    csv: eval_options.Csv = None,
    inspector: eval_options.Inspector = eval_options.UI,
    traceback: options.Traceback = False,
) -> None:
    """Try an agent or a team on a file of cases, and score it. The word `run` may be left out.

    It exits with 1 if a score is below --fail-under, or if a scorer raised.
    """
    from retinue.cli.eval_output import Files, ProgressBar, print_report
    from retinue.cli.invocation import Invocation
    from retinue.cli.output import say, stdout_kept_clean
    from retinue.cli.target import load_target
    from retinue.evals import evaluate, read_cases
    from retinue.evals.evaluation import new_name
    from retinue.evals.grading import default_scorers

    files = Files(junit=junit, html=html, csv=csv, inspector=inspector, source=cases)
    found, floors = read_cases(cases), dict(map(_floor, fail_under or ()))
    invocation = Invocation(target=target, db=db, model=model, deps=dep, workspace=workspace)
    with stdout_kept_clean():
        scorers = _scorers(scorer) if scorer else default_scorers(found)
        for wanted in floors.keys() - {None, *scorers}:
            raise ConfigError(
                f"--fail-under names {wanted!r}, which is not a scorer.{suggestion(str(wanted), scorers)}"
            )
        member = load_target(target)
        name = name or new_name(member.name)
        invocation.keep_db_out_of_git()
        try:
            with invocation.runner(member, dependencies=invocation.dependencies) as runner, ProgressBar(name) as bar:
                settings: dict[str, Any] = {"trials": trials, "concurrency": concurrency, "restart": restart}
                settings |= {"tenant": tenant, "judge_model": judge_model, "user_model": user_model}
                report = evaluate(runner, found, scorers=scorers, name=name, progress=bar, **settings)
        except KeyboardInterrupt:
            say(f"Stopped. To go on, run this again with --name {name}{' and no --restart' if restart else ''}.")
            raise typer.Exit(INTERRUPTED) from None
    print_report(report, json=json)
    files.write(report)
    if problems := _problems(report, floors):
        say(*[part for problem in problems for part in (("\nFailed: ", "bold red"), problem)])
        raise typer.Exit(FAILED)


def _floor(text: str) -> tuple[str | None, float]:
    scorer, _, number = text.rpartition("=")
    try:
        share = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise ConfigError(f"--fail-under takes a share from 0 to 1, such as 0.9, 90% or exact=0.9, not {text!r}.")
    return scorer or None, share


def _scorers(names: list[str]) -> dict[str, Any]:
    from retinue.cli.target import load_attribute
    from retinue.evals.grading import BUILT_IN

    found: dict[str, Any] = {}
    for text in names:
        source, _, name = text.rpartition(":")
        if not source and name not in BUILT_IN:
            raise ConfigError(f"There is no built-in scorer {name!r}.{suggestion(name, BUILT_IN)}")
        if name in found:
            raise ConfigError(f"Two scorers have the name {name!r}.")
        found[name] = load_attribute(source, name) if source else BUILT_IN[name]()
    return found


def _problems(report: "Report", floors: dict[str | None, float]) -> list[str]:
    from retinue.evals.tables import percent
    from retinue.view.text import counted

    problems = [f"{counted(len(report.errors), 'trial')} could not be scored."] if report.errors else []
    for scorer, floor in floors.items():
        if (score := report.score(scorer)) is not None and score < floor - 1e-9:
            what = f"{scorer} scored {percent(score)}" if scorer else f"{percent(score)} passed"
            problems.append(f"{what}, which is under {percent(floor)}.")
    return problems
