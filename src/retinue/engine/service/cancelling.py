"""Calls `on_cancel` for a run that was closed while nobody was running it, such as a paused one."""

import asyncio
from typing import Any

from retinue.engine.execution.checks import walk
from retinue.engine.execution.settings import Runnable, Settings, names_of
from retinue.engine.format.records import Decoder, read_request
from retinue.engine.reading.reader import RunReader
from retinue.engine.replay.index import Index, RecordedRun
from retinue.engine.service.guard import OutsideContext
from retinue.engine.steps.cancelling import call_on_cancel, has_on_cancel
from retinue.stores.base import RunRow


async def after_close(root: Runnable[Any] | None, settings: Settings, reader: RunReader, row: RunRow) -> None:
    if root is None or not any(map(has_on_cancel, walk(root))) or read_request(row.request).recording is not None:
        return

    async def tell(run_id: str, run: RecordedRun) -> None:
        path = run.records[0].event.path
        if (line := _members_along(root, path)) and has_on_cancel(line[-1]):
            inherited = {name: value for member in line for name, value in member.dependencies.items()}
            ctx = OutsideContext(row, Decoder(row).metadata, {**settings.dependencies, **inherited})
            ctx.run_id, ctx.path = run_id, path
            await call_on_cancel(line[-1], ctx, run)

    runs = Index().catch_up(await reader.records(row)).runs
    await asyncio.gather(*(tell(run_id, run) for run_id, run in runs.items() if not run.node.done))


def _members_along(root: Runnable[Any], path: tuple[str, ...]) -> list[Runnable[Any]]:
    """Empty if one of them is not among the `members` of the one above."""
    line, choices = [], [root]
    for name in path:
        if not (named := [member for member in choices if name in names_of(member)]):
            return []
        line.append(named[0])
        choices = list(named[0].members)
    return line
