"""All that a `RemoteAgent` sends. Each public method but `cancel_task` is the function of one `ctx.step`.

Their names and results are stored. A result says how the task stands: its `state`, and the `position` from which to go
on following it. The stream that a message opens stays open for the `follow_task` after it, which otherwise subscribes.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import msgspec
from a2a import types as a2a

from retinue.a2a.extension import Order, Progress, Spending, pack, unpack
from retinue.a2a.parts import parts_of, text_part
from retinue.core.errors import OutcomeUnknownError
from retinue.core.events import public_json
from retinue.core.messages import Message
from retinue.core.pauses import Request
from retinue.core.prices import Price
from retinue.core.usage import Usage
from retinue.core.values import to_json
from retinue.members.remote.address import Address
from retinue.members.remote.connection import Connection, Fault, Updates
from retinue.members.remote.patience import Patience
from retinue.members.remote.reading import KnownTask, text_of

Stop = dict[str, Any]

_CANCEL_GRACE = 2.0  # seconds that a cancel waits for a message in flight, to learn which task to cancel


class RemoteTask:
    failure = "It gave no reason."

    def __init__(self, address: Address, ctx: Any) -> None:
        self._address, self._ctx, self._connection = address, ctx, Connection(address, ctx)
        self.context_key = f"a2a_context:{address.name}"
        self._task, self._stream = KnownTask(), list[Updates]()  # the list holds the open stream, if there is one
        self._position, self._shown = 0, list[str]()
        self._answered: a2a.TaskStatus | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._close_stream()
        finally:
            await self._connection.close()

    async def _close_stream(self) -> None:
        while self._stream:
            await self._stream.pop().aclose()

    @contextmanager
    def _explained(self, effect: str, *, sends: bool = False) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            if sends and not fault.had_no_effect:
                raise OutcomeUnknownError(f"{self._address} {fault} The message may have taken effect.") from None
            raise ConnectionError(f"{self._address} {fault} {effect}") from None

    async def read_card(self) -> bool:
        """Whether the server is a Retinue."""
        with self._explained("Nothing was sent to it."):
            await self._connection.open()
        return self._connection.is_retinue

    async def send_task(self, input: Any, attempt: int) -> Stop:
        ctx = self._ctx
        ctx.check_limits()
        parts = parts_of([input.text, *input.files] if isinstance(input, Message) and input.files else input)
        id = f"{ctx.idempotency_key}-{attempt}"
        context_id = ctx.state.get(self.context_key) if len(ctx.path) == 1 else None
        message = a2a.Message(message_id=id, context_id=context_id, parts=parts)
        await self._send(message, Order(run_id=id, metadata=to_json(ctx.metadata)), 0)
        stop = {"state": "working", "position": 0} if self._task.id else self._stop()
        return {"id": self._task.id, "context_id": self._task.context_id, **stop}

    async def answer_task(self, task_id: str, context_id: str, position: int, answers: dict[str, Any]) -> Stop:
        answers, self._answered = to_json(answers), self._task.status
        with self._explained("The answer was not sent."):
            await self._connection.open()
            if not self._connection.is_retinue and not self._task.id:  # a resume has yet to see the question's status
                self._answered = (await self._connection.call("get_task", a2a.GetTaskRequest(id=task_id))).status
        parts = [text_part("Answers.")] if self._connection.is_retinue else parts_of(next(iter(answers.values())))
        id = f"{self._ctx.idempotency_key}-{task_id}-{position}"
        message = a2a.Message(message_id=id, task_id=task_id, context_id=context_id, parts=parts)
        if refusal := await self._send(message, Order(answers=answers), position):
            # A request that is still open is asked again. If the task went on without this answer, that is an error.
            with self._explained("The answer had no effect."):
                await self._close_stream()
                task = await self._connection.call("get_task", a2a.GetTaskRequest(id=task_id))
                if task.status.state != a2a.TaskState.TASK_STATE_INPUT_REQUIRED:
                    raise refusal
            self._answered = None
            self._ctx.emit("remote_answer_refused", {"text": f"It {refusal}"})
        return (
            self._stop() if self._task.state == "completed" and not self._connection.is_retinue else _working(position)
        )

    async def retry_task(self, task_id: str, position: int) -> Stop:
        """Resume a Retinue's failed run, so that it repeats nothing that it had finished."""
        message = a2a.Message(message_id=f"{task_id}-{position}", task_id=task_id, parts=[text_part("Try again.")])
        await self._send(message, Order(retry=True), position)
        return _working(position)

    async def _send(self, message: a2a.Message, order: Order, position: int) -> Fault | None:
        """Returns once the server has the message. Its refusal of an answer as invalid is returned, not raised."""
        with self._explained("The message was not sent."):
            await self._connection.open()
        metadata = pack(order) if self._connection.is_retinue else None
        message.role = a2a.Role.ROLE_USER
        sending = asyncio.create_task(
            self._deliver(a2a.SendMessageRequest(message=message, metadata=metadata), position)
        )
        try:
            await asyncio.wait([sending])
        except asyncio.CancelledError:
            # The step ends with its result if that comes soon, and the cancel then goes on.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([sending], timeout=_CANCEL_GRACE)
            if sending.cancel():
                await asyncio.wait([sending])
                raise
            if sending.exception():
                raise
            if task := asyncio.current_task():
                task.uncancel()  # it is the same cancel, and `asyncio.timeout` counts them
                task.cancel()
        fault = sending.exception()
        if order.answers and isinstance(fault, Fault) and fault.refusal is a2a.InvalidParamsError:
            return fault
        with self._explained("The message had no effect.", sends=True):
            sending.result()
        return None

    async def _deliver(self, request: a2a.SendMessageRequest, position: int) -> None:
        patience, may_have_arrived = Patience(self._address.timeout), False
        while True:
            await self._close_stream()
            self._stream.append(self._connection.updates("send_message", request, position))
            try:
                async with asyncio.timeout(self._address.timeout):
                    if (first := await anext(self._stream[0], None)) is None:
                        raise Fault("ended its answer before it named a task", may_pass=True)
                await self._take(first)
                return
            except TimeoutError:
                raise Fault(f"did not answer within {self._address.timeout:g} s") from None
            except Fault as fault:
                may_have_arrived |= not fault.had_no_effect
                fault.had_no_effect = not may_have_arrived
                if not (fault.may_pass and self._connection.is_retinue and await patience.wait()):
                    raise

    async def follow_task(self, task_id: str, position: int) -> Stop:
        """Until it ends or needs an answer."""
        patience, self._position = Patience(self._address.timeout), position
        with self._explained("Its task may have taken effect, and may still be going. A resume rejoins it."):
            while True:
                try:
                    if stop := await self._read(task_id, patience):
                        await self._close_stream()
                        return await self._finish(stop)
                    if not await patience.wait():
                        raise Fault(f"told nothing of its task for {self._address.timeout:g} s")
                except Fault as fault:
                    has_just_ended = fault.refusal is a2a.UnsupportedOperationError
                    if not ((fault.may_pass or has_just_ended) and await patience.wait()):
                        raise
                await self._close_stream()

    async def _read(self, task_id: str, patience: Patience) -> Stop | None:
        """Read one stream, or take one look. None if the task is still going after that."""
        connection = self._connection
        await connection.open()
        if not self._stream:
            await self._show("", restart=True)
            if not connection.is_retinue:
                task = await connection.call("get_task", a2a.GetTaskRequest(id=task_id))
                await self._take(a2a.StreamResponse(task=task))
                patience.renew(keep_delay=True)
                if patience.has_slowed and not (task.status.HasField("timestamp") or task.status.message.message_id):
                    self._answered = None  # a second question would look just like the first
            if connection.streams:
                request = a2a.SubscribeToTaskRequest(id=task_id)
                self._stream.append(connection.updates("subscribe", request, self._position))
        if self._has_stopped():
            return self._stop()
        while self._stream and (update := await anext(self._stream[0], None)) is not None:
            patience.renew(keep_delay=update.HasField("task"))
            progress = await self._take(update)
            if progress and progress.pending is not None:
                return self._stop(progress.pending)
            if self._has_stopped():
                return self._stop()
        return None

    def _has_stopped(self) -> bool:
        """A Retinue says so itself, after its last event. Another may go on showing a question that is answered."""
        return not self._connection.is_retinue and self._task.state != "working" and self._task.status != self._answered

    async def _take(self, update: a2a.StreamResponse) -> Progress | None:
        task, before = self._task, self._task.status.message
        with _readable():
            task.apply(update)
            progress = unpack(update.status_update.metadata, Progress) if self._connection.is_retinue else None
            said = text_of(task.status.message) if task.state == "working" and task.status.message != before else ""
        self._connection.check_size(task.size)
        if update.HasField("status_update"):
            self._answered = None
        if progress:
            await self._relay(progress)
        elif not self._connection.is_retinue:
            if said:
                self._ctx.emit("remote_status", {"text": said})
            if text := "".join(part.text for part in update.artifact_update.artifact.parts):
                await self._show(text, restart=not update.artifact_update.append)
        return progress

    async def _relay(self, progress: Progress) -> None:
        """A resume reads the same events again. `ctx.emit` and `ctx.step` leave out those that are stored."""
        if progress.spending:
            await self._ctx.step(self.count_usage, progress.seq, public_json(progress.spending), idempotent=True)
        if progress.event == "model_call_started":
            self._ctx.check_limits()
        elif progress.event:
            self._ctx.emit(f"remote_{progress.event}", progress.details)
        await self._show(progress.text, restart=progress.restarts_text)
        self._position = progress.seq

    async def count_usage(self, seq: int, spending: dict[str, Any]) -> None:
        spent = msgspec.convert(spending, Spending)
        usage = Usage(**{name: count for name, count in spending.items() if name.endswith("_tokens")})
        # The server knows its own prices, so this is the rate that comes to what it paid.
        rate = None if spent.cost is None else spent.cost * 1e6 / max(usage.total_tokens, 1)
        price = None if rate is None else Price(input=rate, output=rate)
        self._ctx.add_usage(usage, provider=spent.provider, model=spent.model, price=price)

    async def _show(self, text: str, *, restart: bool = False) -> None:
        self._shown = [text] if restart else self._shown
        if not restart:
            self._shown.append(text)
        await self._ctx.show_text(text, restart=restart)

    async def _finish(self, stop: Stop) -> Stop:
        """Readers of the stream end with the whole output, whatever they have missed."""
        if isinstance(output := stop.get("output"), str):
            shown = "".join(self._shown)
            await (self._show(output[len(shown) :]) if output.startswith(shown) else self._show(output, restart=True))
        return stop

    def _stop(self, pending: list[Request] | None = None) -> Stop:
        task = self._task
        # Only a Retinue has positions. For another they count its questions, so that each answer has an id of its own.
        stop: Stop = {"state": task.state, "position": self._position + (not self._connection.is_retinue)}
        with self._explained("Its task has stopped, and may have taken effect."), _readable():
            if task.state == "completed":
                stop["output"] = task.output()
            elif task.state == "input_required":
                question = text_of(task.status.message) or f"{self._address.name} needs more input."
                stop["pending"] = public_json(pending or [Request(id="", kind="question", path=(), question=question)])
            elif reason := text_of(task.status.message).strip()[:2000]:
                self.failure = reason if reason.endswith(".") else f"{reason}."
        return stop

    async def cancel_task(self, task_id: str) -> None:
        with self._explained("It was not told to cancel."):
            try:
                await self._connection.call("cancel_task", a2a.CancelTaskRequest(id=task_id))
            except Fault as fault:
                if fault.refusal not in (a2a.TaskNotCancelableError, a2a.TaskNotFoundError):
                    raise


def _working(position: int) -> Stop:
    return {"state": "working", "position": position}


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise Fault(f"gave a malformed answer ({error})") from None
