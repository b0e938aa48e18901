"""Workflows that wait for the outside world and for the clock."""

from datetime import timedelta

from retinue import Context, workflow


@workflow
async def checkout(ctx: Context, order: str) -> str:
    """Waits up to three days for the signal "paid"."""
    try:
        return f"Paid by {await ctx.receive('paid', timeout=timedelta(days=3))}."
    except TimeoutError:
        return "Nobody paid."


@workflow
async def follow_up(ctx: Context, task: str) -> str:
    """Sleeps for a week."""
    await ctx.sleep(timedelta(days=7))
    return "How is the lamp?"
