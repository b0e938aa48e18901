"""Runs a member for a command: the live view, questions in place, Ctrl-C and the exit code.

This module is heavy, so commands import it in their bodies.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

import typer

from retinue.cli import exits
from retinue.cli.asking import ask, say_command, say_how_to_answer
from retinue.cli.invocation import Invocation
from retinue.cli.options import at_terminal
from retinue.cli.output import answer_text, emit, emit_json, say, stdout_kept_clean
from retinue.core.errors import BusyError, RunError
from retinue.core.events import Event
from retinue.engine.reading.result import RunResult
from retinue.engine.runner import Runner
from retinue.engine.streams import Stream
from retinue.member import Member
from retinue.view.displays import Display, open_display

__all__ = ["Invocation", "drive", "follow", "session_explained", "settle"]


def drive(member: Member[Any], input: object, invocation: Invocation, **options: Any) -> RunResult[Any]:
    """Run `member` and print its answer. `options` are `Runner.run`'s. Raises typer.Exit unless it completes."""
    dependencies = {**invocation.dependencies, **options.pop("dependencies", {})}
    session, user = options.get("session_id"), options.get("user_id")
    with stdout_kept_clean(), invocation.runner(member) as runner, session_explained(runner, invocation, session, user):
        stream = runner.run(input, stream=True, tenant=invocation.tenant, dependencies=dependencies, **options)
        return settle(runner, follow(stream, invocation), invocation, dependencies)


@contextlib.contextmanager
def session_explained(
    runner: Runner[Any], invocation: Invocation, session: str | None, user: str | None
) -> Iterator[None]:
    """A session that waits for an answer gets the commands that give one. The library's own advice is for Python."""
    try:
        yield
    except BusyError:
        paused = session and runner.runs(
            tenant=invocation.tenant, session_id=session, user_id=user, status="paused", limit=1
        )
        if not paused:
            raise
        exits.report(BusyError(f"The session {session!r} takes no new message until its last run is answered."))
        say_how_to_answer(invocation, paused[0].run_id, paused[0].pending)
        raise typer.Exit(exits.FAILED) from None


def settle(
    runner: Runner[Any], result: RunResult[Any], invocation: Invocation, dependencies: dict[str, object] | None = None
) -> RunResult[Any]:
    """Ask for what the run waits on until it ends, and print its answer. Raises typer.Exit unless it completes."""
    while result.status == "paused":
        answers = _answers(result, invocation)
        stream = runner.resume(
            result.run_id,
            tenant=result.tenant,
            by=invocation.by,
            answers=answers,
            dependencies=dependencies or invocation.dependencies,
            stream=True,
        )
        result = follow(stream, invocation)
    if result.status == "cancelled":
        raise typer.Exit(exits.INTERRUPTED)
    output = result.output
    if not invocation.json:
        emit(answer_text(output))
    return result


def _answers(result: RunResult[Any], invocation: Invocation) -> dict[str, object]:
    code = exits.PAUSED
    asked = [request for request in result.pending if request.is_for_person]
    mine = [r for r in asked if not invocation.by or invocation.by.may_answer(r, result.user_id)]
    if mine and at_terminal() and not invocation.json:
        try:
            answers = {request.id: ask(request) for request in mine}
        except (KeyboardInterrupt, EOFError) as refusal:
            code = exits.PAUSED if isinstance(refusal, EOFError) else exits.INTERRUPTED
            say()
        else:
            say()
            return answers
    say_how_to_answer(invocation, result.run_id, result.pending)
    raise typer.Exit(code)


class _JsonLines(Display):
    def show(self, event: Event) -> None:
        emit_json(event.to_json())


def follow(stream: Stream[Any], invocation: Invocation) -> RunResult[Any]:
    """Show one attempt at a run. Raises typer.Exit if it fails."""
    display = _JsonLines() if invocation.json else open_display()
    invocation.keep_db_out_of_git()
    cancelling = threading.Event()
    try:
        with _stoppable(stream, display, invocation, cancelling), display, stream:
            for event in stream:
                display.show(event)
    except RunError as error:
        exits.report(error)
        say_command(invocation, "try again from the step that failed", "resume", error.run_id or stream.run_id)
        # Ctrl-C reaches a tool's child processes too, so the tool may fail before the cancel arrives.
        raise typer.Exit(exits.INTERRUPTED if cancelling.is_set() else exits.FAILED) from None
    return stream.result


@contextlib.contextmanager
def _stoppable(
    stream: Stream[Any], display: Display, invocation: Invocation, cancelling: threading.Event
) -> Iterator[None]:
    """Ctrl-C cancels the run. A second one, or SIGTERM, leaves at once, as a crash would: the run can be resumed."""

    def on_signal(number: int, _frame: object) -> None:
        if number == signal.SIGINT and not cancelling.is_set():
            cancelling.set()
            # Not here: the handler may have interrupted code that holds the stream's lock or stderr's.
            threading.Thread(target=cancel, daemon=True).start()
            return
        try:
            display.close()
            say("Stopped without waiting for the calls in flight.")
            say_command(invocation, "go on", "resume", stream.run_id)
        finally:
            os._exit(128 + number)  # a normal exit would wait for tools' threads

    def cancel() -> None:
        display.notice("Cancelling. Press Ctrl-C again to stop at once.")
        stream.cancel()

    # A shell starts a background job with SIGINT ignored, and means it to stay so.
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
