"""Tells a pattern that its run was cancelled, so that it can stop work which goes on elsewhere."""

import asyncio
from typing import Any

from retinue.core.errors import LimitError
from retinue.core.failures import describe
from retinue.core.log import log
from retinue.engine.execution.settings import Runnable
from retinue.engine.replay.index import RecordedRun
from retinue.engine.steps.step import Step
from retinue.engine.tasks import wait_out

_PATIENCE = 5.0  # seconds; a cancel from another process waits 15 for this one


async def call_on_cancel(member: Any, ctx: Any, run: RecordedRun) -> None:
    """Whatever `on_cancel` does, the cancel goes on."""

    async def call() -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                await member.on_cancel(ctx, [record.event for record in run.records if record.role == "public"])
        except Exception as error:
            log.warning(
                "The work of %r in run %s may still be going. %s", member.name, ctx.root_run_id, describe(error)
            )

    await wait_out([asyncio.create_task(call())])  # in a task of its own, which a second cancel does not reach


def has_on_cancel(member: Runnable[Any]) -> bool:
    return hasattr(member, "on_cancel")


async def after_stop(step: Step, error: BaseException) -> None:
    """A member's `act` has raised. A pause, a shutdown or a takeover leaves its work for the next attempt."""
    execution = step.execution
    is_real = not (execution.recording or any(plugin.replays_only for plugin in execution.plugins))
    if is_real and isinstance(error, asyncio.CancelledError | LimitError) and execution.stopping in (None, "cancelled"):
        await call_on_cancel(step.frame.member, step.context, execution.journal.index().runs[step.frame.run_id])
