"""Waiting on a run that someone else is running."""

import asyncio
import contextlib

from retinue.engine.reading.following import follow, until_settled
from retinue.engine.reading.reader import RunReader
from retinue.engine.service.attempt import Attempt
from retinue.stores.base import RunRow


async def watch(reader: RunReader, attempt: Attempt, row: RunRow, after: int) -> int:
    """Wait until the run stops, and give its events to the attempt's stream. Returns the last seq that was given."""

    async def relay() -> None:
        nonlocal after
        if stream := attempt.reader:
            async with contextlib.aclosing(follow(reader.store, row, after, reader.running_here)) as events:
                async for event in events:
                    stream.put(event)
                    after = event.seq
                    await stream.room()
        await until_settled(reader.store, row, reader.running_here)

    if not attempt.stop_as:
        watching = asyncio.create_task(relay())
        attempt.wake = watching.cancel  # a cancel ends only the watching
        try:
            await asyncio.wait([watching])
        finally:
            watching.cancel()
        if not watching.cancelled():
            watching.result()
    return after
