"""`retinue resume` and `retinue fork`."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli import options
from retinue.cli.code import exit_if_rejected
from retinue.core.errors import ConfigError

if TYPE_CHECKING:
    from retinue.core.pauses import Request

Tools = StrEnum("Tools", "live recorded")


def resume(
    target: options.Target,
    run_id: options.RunId,
    approve: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Approve a call, or run an in-doubt one again.")
    ] = None,
    deny: Annotated[
        list[str] | None, typer.Option(metavar="ID[=REASON]", help="Refuse a call, or go on without an in-doubt one.")
    ] = None,
    answer: Annotated[
        list[str] | None, typer.Option(metavar="ID=TEXT", help="Answer a question, or give an in-doubt call's result.")
    ] = None,
    change: Annotated[
        list[str] | None,
        typer.Option(metavar="ID=JSON", help="Approve a call with these arguments in place of its own."),
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="USER", help="Answer as this person, who goes on record.")] = None,
    role: options.Roles = None,
    tenant: options.Tenant = None,
    model: options.ModelName = None,
    db: options.Db = options.DEFAULT_DB,
    dep: options.Dep = None,
    workspace: options.Workspace = None,
    json: options.JsonEvents = False,
    traceback: options.Traceback = False,
) -> None:
    """Go on with a paused, failed or crashed run.

    Finished calls are not made again. On a terminal, requests that no option answers are asked in place.
    """
    from retinue.cli.drive import Invocation, follow, settle
    from retinue.cli.output import stdout_kept_clean
    from retinue.cli.target import load_target
    from retinue.core.callers import Caller

    if role and by is None:
        raise ConfigError("--role goes with --by USER.")
    caller = None if by is None else Caller(by, tenant=tenant, roles=role or ())
    invocation = Invocation(
        target=target,
        db=options.existing_db(db),
        tenant=tenant,
        by=caller,
        model=model,
        deps=dep,
        workspace=workspace,
        json=json,
    )
    with stdout_kept_clean(), invocation.runner(load_target(target)) as runner:
        stored = runner.get(run_id, tenant=tenant)
        if stored.status == "cancelled":
            raise ConfigError(f"Run {run_id} was cancelled, which is final. `retinue fork` can start from its steps.")
        answers: dict[str, object] = {}
        for request_id, value in (
            *_answers(stored.pending, approve or (), deny or (), answer or ()),
            *_changes(change),
        ):
            if answers.setdefault(request_id, value) != value:
                raise ConfigError(f"Request {request_id} has two different answers. Keep one.")
        stream = runner.resume(
            run_id, tenant=tenant, by=caller, answers=answers, dependencies=invocation.dependencies, stream=True
        )
        result = settle(runner, follow(stream, invocation), invocation)
    exit_if_rejected(target, result.output)


def _answers(
    pending: Sequence["Request"], approve: Sequence[str], deny: Sequence[str], answer: Sequence[str]
) -> Iterator[tuple[str, object]]:
    from retinue.cli.asking import outcome
    from retinue.core.pauses import Deny

    kinds = {request.id: request.kind for request in pending}
    for request_id in approve:
        _expect(kinds.get(request_id) != "question", request_id, "is a question. Use --answer ID=TEXT")
        yield request_id, True
    for item in deny:
        request_id, _, reason = item.partition("=")
        _expect(kinds.get(request_id) != "question", request_id, "is a question. Use --answer ID=TEXT")
        _expect(not reason or kinds.get(request_id) != "in_doubt", request_id, "is in doubt, and takes no reason")
        yield request_id, Deny(reason) if reason else False
    for request_id, text in (options.read_pairs(answer, "--answer") or {}).items():
        _expect(kinds.get(request_id) != "approval", request_id, "is an approval. Use --approve or --deny")
        yield request_id, outcome(text) if kinds.get(request_id) == "in_doubt" else text


def _changes(items: Sequence[str] | None) -> Iterator[tuple[str, object]]:
    from retinue.core.jsonio import loads
    from retinue.core.pauses import Approve

    for request_id, text in (options.read_pairs(items, "--change") or {}).items():
        try:
            arguments = loads(text)
        except ValueError:
            arguments = None
        _expect(isinstance(arguments, dict), request_id, """needs a JSON object, as in --change 'ID={"amount": 4}'""")
        yield request_id, Approve(arguments=arguments)


def _expect(fits: bool, request_id: str, otherwise: str) -> None:
    if not fits:
        raise ConfigError(f"Request {request_id} {otherwise}.")


def fork(
    target: options.Target,
    run_id: options.RunId,
    at: Annotated[int, typer.Option(metavar="SEQ", min=0, help="The last event to keep. `retinue show` numbers them.")],
    tools: Annotated[
        Tools | None,
        typer.Option(metavar="live|recorded", help="With recorded, no tool runs: calls get the original's results."),
    ] = None,
    tenant: options.Tenant = None,
    model: options.ModelName = None,
    db: options.Db = options.DEFAULT_DB,
    dep: options.Dep = None,
    workspace: options.Workspace = None,
    json: options.JsonEvents = False,
    traceback: options.Traceback = False,
) -> None:
    """Start a new run from an earlier step of another.

    What had finished by then is kept, and the rest runs afresh. The first run does not change.
    """
    from retinue.cli.drive import Invocation, follow, settle
    from retinue.cli.output import stdout_kept_clean
    from retinue.cli.target import load_target

    invocation = Invocation(
        target=target, db=options.existing_db(db), tenant=tenant, model=model, deps=dep, workspace=workspace, json=json
    )
    with stdout_kept_clean(), invocation.runner(load_target(target)) as runner:
        mode: Any = tools and tools.value
        stream = runner.fork(
            run_id, at=at, tools=mode, tenant=tenant, dependencies=invocation.dependencies, stream=True
        )
        result = settle(runner, follow(stream, invocation), invocation)
    exit_if_rejected(target, result.output)
