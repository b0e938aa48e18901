"""Turns the arguments of `run`, `resume` and `fork` into an attempt that has not begun.

Everything that can be wrong with the arguments is found here, in the caller's own frame.
"""

import os
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from retinue.core.errors import ConfigError, suggestion
from retinue.core.jsonio import dumps
from retinue.core.limits import as_policy, given
from retinue.core.readonly import read_only_metadata
from retinue.core.recorded import RecordedCall
from retinue.engine.format.given import given_writes
from retinue.engine.format.inputs import freeze_input, read_input
from retinue.engine.format.records import RunRequest
from retinue.engine.options import (
    AttemptOptions,
    ForkOptions,
    ResumeOptions,
    RunOptions,
    as_caller,
    as_dependencies,
    as_id,
    as_tenant,
    refuse_unknown,
)
from retinue.engine.reading.result import RunResult
from retinue.engine.reading.scope import Scope, scope_of
from retinue.engine.service.attempt import Attempt
from retinue.engine.service.service import RunService
from retinue.stores.base import RunRow


def new_run(
    service: RunService,
    input: object,
    options: RunOptions,
    *,
    background: bool = False,
    trial: str | None = None,
    recording: list[RecordedCall] | None = None,
) -> Attempt:
    refuse_unknown("run", options, RunOptions)
    admission, dependencies = service.admission, _dependencies(service, options, background)
    row, request, metadata = new_row(service, input, options, list(dependencies), recording)
    row.managed, row.trial = background and admission.managed, trial
    work = partial(admission.begin, row=row, request=request)
    attempt = service.attempt(row.run_id, work, dependencies, background=background)
    attempt.metadata = metadata
    if admission.guard.hooks:  # a stream can be sent a message before its run begins
        attempt.guard = partial(admission.guard.check, row, dependencies=dependencies)
    return attempt


def new_row(
    service: RunService,
    input: object,
    options: RunOptions,
    dependencies: Sequence[str] = (),
    recording: list[RecordedCall] | None = None,
) -> tuple[RunRow, RunRequest, dict[str, Any] | None]:
    admission, member = service.admission, service.require_member()
    metadata = read_only_metadata(options.get("metadata"))
    request = RunRequest(
        member.kind,
        *freeze_input(input, member),
        list(dependencies),
        given(options.get("limits")),
        as_policy(options.get("on_error")),
        bool(options.get("supersede")),
        may_reply=bool(options.get("reply", True)),
        given=given_writes(options),
        recording=recording,
    )
    admission.check(request.limits)
    admission.check_size(request.input, request.limits)
    session_id, now = as_id("session_id", options.get("session_id")), time.time()
    if member.input_type is not None and session_id is None:  # in a session, it may be the reply to a question
        read_input(request.input, request.shape, member)
    row = RunRow(
        run_id=as_id("run_id", options.get("run_id")) or new_run_id(),
        member=member.name,
        tenant=as_tenant(options.get("tenant")),
        session_id=session_id,
        user_id=as_id("user_id", options.get("user_id")),
        metadata=dumps(metadata),
        request=dumps(request),
        created=now,
        updated=now,
    )
    return row, request, metadata


def _dependencies(service: RunService, options: AttemptOptions, background: bool) -> dict[str, Any]:
    dependencies = as_dependencies(options.get("dependencies"))
    if dependencies and background and service.workers:
        raise ConfigError("Live objects cannot travel to a worker. Give these dependencies to the worker's Runner.")
    return dependencies


def resumed_run(service: RunService, run_id: str, options: ResumeOptions, background: bool) -> Attempt:
    refuse_unknown("resume", options, ResumeOptions)
    answers, bounds = options.get("answers") or {}, given(options.get("limits"))
    if not isinstance(answers, Mapping):
        raise ConfigError("answers= takes a dict from the ids in result.pending to their answers.")
    service.admission.check(bounds)
    for answer in answers.values():
        service.admission.check_size(answer, bounds)
    work = partial(
        service.admission.resume,
        run_id=run_id,
        scope=_scope(options),
        answers=dict(answers),
        by=options.get("by"),
        bounds=bounds,
    )
    attempt = service.attempt(run_id, work, _dependencies(service, options, background), background=background)
    attempt.given = given_writes(options)
    return attempt


def forked_run(service: RunService, run_id: str, at: int, options: ForkOptions, *, background: bool = False) -> Attempt:
    refuse_unknown("fork", options, ForkOptions)
    if (tools := options.get("tools")) not in (None, "live", "recorded"):
        raise ConfigError(f"tools={tools!r:.40} is not known.{suggestion(str(tools), ['live', 'recorded'])}")
    service.admission.check(bounds := given(options.get("limits")))
    work = partial(service.admission.fork, source=run_id, at=at, scope=_scope(options), bounds=bounds, tools=tools)
    return service.attempt(new_run_id(), work, _dependencies(service, options, background), background=background)


async def in_background(
    service: RunService, attempt: Attempt, options: AttemptOptions, stream: bool = False
) -> RunResult[Any]:
    if stream:
        raise ConfigError("A background run has no stream of its own. Read it with Runner.follow().")
    await attempt.until_accepted()
    return attempt.result or await service.reader.get(attempt.run_id, Scope(_scope(options).tenant))


def new_run_id() -> str:
    return f"run_{os.urandom(10).hex()}"


def _scope(options: AttemptOptions) -> Scope:
    tenant = options.get("tenant")
    if (by := options.get("by")) is not None:
        if tenant not in (None, (caller := as_caller(by)).tenant):
            raise ConfigError(f"tenant={tenant!r} is not the tenant of the caller in by=. Leave tenant= out.")
        tenant = caller.tenant
    return scope_of(tenant, options.get("user_id"))
