"""The demo's runners, with the runs that it opens on."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from retinue import Deny, File, RunError, Runner, RunResult
from retinue.demo.accounts import month_end, payouts
from retinue.demo.learning import CASES, VERSIONS, concierge
from retinue.demo.support import front_desk, support
from retinue.demo.waiting import checkout, follow_up
from retinue.demo.writing import newsletter, workshop
from retinue.evals import evaluate_async

_DAMAGED = "Order 4817 arrived damaged, and I was charged twice."


@contextmanager
def demo_runners() -> Iterator[list[Runner[Any]]]:
    """A runner for each member. They share a journal that is erased afterwards."""
    with TemporaryDirectory(prefix="retinue-demo-") as folder, ExitStack() as stack:
        db = Path(folder, "runs.db")
        members = (support, front_desk, workshop, newsletter, month_end, payouts, concierge, checkout, follow_up)
        runners = [stack.enter_context(Runner[Any](member, db=db)) for member in members]
        logging.disable(logging.WARNING)  # the failures are part of the script
        try:
            asyncio.run(_play(db, *runners))
        finally:
            logging.disable(logging.NOTSET)
        yield runners


async def _play(db: Path, *runners: Runner[Any]) -> None:
    desk, front, chat, news, books, bank, helper, till, reminder = runners
    await asyncio.gather(
        _two_turns(desk),
        _denied(desk),
        _cancelled(front),
        front.run_async("Can I change my delivery address?", session_id="chat-2288"),
        chat.run_async("Find a slogan for the new lamp.", session_id="slogans"),
        news.run_async("Write the December newsletter."),
        _failed(books, "Close the books for November.", "november"),
        _in_doubt(bank),
        helper.run_async("Leave parcels with my neighbour at number 12.", user_id="ada"),
        helper.run_async("I prefer email to phone calls.", user_id="ada"),
        _evaluated(db),
        till.run_async("Order 4902: one desk lamp."),
        reminder.run_async("Ask about order 4611 next week."),
        news.schedule_async("monthly-newsletter", "Write the newsletter.", cron="0 9 1 * *", timezone="Europe/London"),
        # The demo's server has no tenant, so it shows these runs only on its usage page.
        news.run_async("Write the newsletter.", tenant="acme"),
        chat.run_async("Find a slogan.", tenant="globex"),
        desk.run_async(_DAMAGED, session_id="chat-2291", metadata={"ticket": 5120, "channel": "web"}),
    )


async def _answer(runner: Runner[Any], run: RunResult[Any], answer: object) -> None:
    await runner.resume_async(run.run_id, answers={request.id: answer for request in run.pending})


async def _two_turns(runner: Runner[Any]) -> None:
    photo = File.from_path(Path(__file__).with_name("parcel.png"))
    said = ["My lamp came like this, and you charged me twice for it.", photo]
    await _answer(runner, await runner.run_async(said, session_id="chat-2274"), True)
    last = await runner.run_async("Thank you. When will the new one arrive?", session_id="chat-2274")
    await runner.feedback_async(last.run_id, 1, "Quick and clear.")


async def _evaluated(db: Path) -> None:
    for name, member in VERSIONS.items():
        async with Runner(member, db=db) as runner:
            await evaluate_async(runner, CASES, name=name, trials=2, concurrency=16)


async def _denied(runner: Runner[Any]) -> None:
    run = await runner.run_async("I see two charges for my broken lamp.", session_id="chat-2280")
    await _answer(runner, run, Deny("The bank has already reversed it."))


async def _cancelled(runner: Runner[Any]) -> None:
    await runner.cancel_async((await runner.run_async("Please send order 4790 somewhere else.")).run_id)


async def _failed(runner: Runner[Any], task: str, run_id: str) -> None:
    with suppress(RunError):
        await runner.run_async(task, run_id=run_id)


async def _in_doubt(runner: Runner[Any]) -> None:
    await _failed(runner, "Pay the glassworks' invoice.", "invoice-88")
    await runner.resume_async("invoice-88")
