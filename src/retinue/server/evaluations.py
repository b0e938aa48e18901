"""The routes for feedback, forks on recorded tools, cases and evaluations. All but feedback are for admins."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from retinue.core.errors import ForbiddenError
from retinue.engine.calls import forked_run
from retinue.engine.options import MAX_COMMENT, ForkOptions
from retinue.engine.runner import service_of
from retinue.evals import case_from_run_async, compare
from retinue.evals.saved import Evaluations
from retinue.server import schemas
from retinue.server.client import Client, CurrentClient
from retinue.server.problems import Json
from retinue.server.runs import RunId

router = APIRouter(prefix="/v1", tags=["Evaluations"])

_RUN = "/runs/{run_id:path}"
_EVALUATION = "/evaluations/{name:path}"


class NewFeedback(BaseModel):
    model_config = ConfigDict(extra="forbid")
    score: float | None = Field(None, ge=0, le=1, strict=True, description="0 is bad, and 1 is good.")
    comment: str | None = Field(None, max_length=MAX_COMMENT)


class NewFork(BaseModel):
    model_config = ConfigDict(extra="forbid")
    at: int = Field(0, ge=0, le=2**53, strict=True, description="The `seq` of the last event to keep.")


class Figures(BaseModel):
    score: float | None = Field(description="The mean over cases.")
    low: float = Field(description="With `high`, its 95% interval.")
    high: float
    cases: int
    errors: int = Field(description="The trials on which a scorer raised.")
    pass_all: list[float | None] = Field(description="pass^k, for k from 1 up.")


class Summary(BaseModel):
    name: str
    member: str
    created: float
    cases: int
    trials: int = Field(description="For each case.")
    finished: int = Field(description="Trials, in all.")
    overall: Figures = Field(description="Of passing every scorer.")
    scores: dict[str, Figures]
    usage: schemas.Usage
    judge_usage: schemas.Usage
    user_usage: schemas.Usage


class Summaries(BaseModel):
    evaluations: list[Summary]


class Evaluation(Summary):
    results: list[dict[str, Any]] = Field(description="Each case's `id`, `input`, `score`, `cost` and `trials`.")


class Difference(BaseModel):
    before: float
    after: float
    difference: float
    cases: int
    p_value: float
    could_be_chance: bool
    verdict: str
    changed: list[dict[str, Any]] = Field(description="Each case's `id`, `before` and `after`.")


class Comparison(BaseModel):
    before: Summary
    after: Summary
    paired: int
    overall: Difference
    scores: dict[str, Difference]
    only_before: list[str]
    only_after: list[str]
    edited: list[str] = Field(description="Cases with the same id in both, but other contents.")


def _require_admin(client: Client) -> None:
    if not client.is_admin:
        raise ForbiddenError("Only an admin may fork runs, make cases and read evaluations.")


def _evaluations(client: Client) -> Evaluations:
    _require_admin(client)
    return Evaluations(client.service.runner, client.tenant)


@router.post(f"{_RUN}/feedback", summary="Give feedback", response_model=schemas.Run)
async def give_feedback(client: CurrentClient, run_id: RunId, body: NewFeedback) -> Json:
    """A score, a comment or both. They replace any that the run had."""
    run = await client.service.runner.feedback_async(
        run_id, body.score, body.comment, by=client.user_id, **client.scope
    )
    return Json(client.public(run))


@router.post(f"{_RUN}/fork", status_code=202, summary="Fork on recorded tools", response_model=schemas.Run)
async def fork_run(client: CurrentClient, run_id: RunId, body: NewFork | None = None) -> Json:
    """Runs today's code from an event on. No tool runs: a call that the original did not make waits for its outcome."""
    row, service = await client.check(run_id), client.service
    _require_admin(client)
    service.admit()
    options: ForkOptions = {"tools": "recorded", "tenant": client.tenant}
    fork = forked_run(
        service_of(service.runner_of(row.member)), run_id, body.at if body else 0, options, background=True
    )
    with service.handing_over():
        await fork.until_accepted()
    return Json(client.public(await client.get(fork.run_id)), 202)


@router.get(f"{_RUN}/case", summary="Make a case of a run", response_model=dict[str, Any])
async def get_case(client: CurrentClient, run_id: RunId) -> Json:
    """A line for a JSONL file of cases, with the run's session and tool results."""
    await client.check(run_id)
    _require_admin(client)
    return Json((await case_from_run_async(client.service.runner, run_id, tenant=client.tenant)).to_dict())


@router.get("/evaluations", summary="List evaluations", response_model=Summaries)
async def list_evaluations(client: CurrentClient, limit: Annotated[int, Query(ge=1, le=500)] = 100) -> Json:
    """Newest first."""
    return Json({"evaluations": await _evaluations(client).summaries(limit)})


@router.get(_EVALUATION, summary="Read an evaluation", response_model=Evaluation)
async def get_evaluation(client: CurrentClient, name: str) -> Json:
    return Json((await _evaluations(client).report(name)).to_dict())


@router.delete(_EVALUATION, status_code=204, summary="Delete an evaluation")
async def delete_evaluation(client: CurrentClient, name: str) -> Response:
    """Erases its report and the runs of its trials."""
    await (evaluations := _evaluations(client)).report(name)
    await evaluations.delete(name)
    return Response(status_code=204)


@router.get("/comparison", summary="Compare two evaluations", response_model=Comparison)
async def get_comparison(client: CurrentClient, before: str, after: str) -> Json:
    """Pairs their cases by id, and says whether the difference could be chance."""
    evaluations = _evaluations(client)
    return Json(compare(await evaluations.report(before), await evaluations.report(after)).to_dict())
