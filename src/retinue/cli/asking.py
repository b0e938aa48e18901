"""A paused run's requests: asked in place, or printed with the commands that answer them."""

import contextlib
import json
import sys
from collections.abc import Sequence

from retinue.cli.invocation import Invocation
from retinue.cli.output import Part, say
from retinue.core.jsonio import loads
from retinue.core.pauses import Deny, Outcome, Request
from retinue.view.text import path_text

_REMEDIES: dict[str, tuple[tuple[str, str, str], ...]] = {
    "timer": (),
    "signal": (),
    "approval": (("approve", "--approve", ""), ("deny", "--deny", "")),
    "question": (("answer", "--answer", "=YOUR ANSWER"),),
    "in_doubt": (
        ("run it again", "--approve", ""),
        ("go on without it", "--deny", ""),
        ("give its result", "--answer", "=ITS RESULT"),
    ),
}


def _is_unrecorded(request: Request) -> bool:
    """It comes from a run on recorded tools, where the call cannot be run."""
    return request.kind == "in_doubt" and request.question is not None


def describe(request: Request) -> list[Part]:
    """Nothing is shortened: an approval binds the arguments that were shown."""
    parts: list[Part] = [("? ", "bold yellow"), (path_text(request.path), "bold")]
    if not request.is_for_person:
        return [*parts, f" waits for {request.describe_wait()}"]
    if request.kind == "question":
        return [*parts, " asks: ", (request.question or "").replace("\n", "\n  ")]
    tool = (request.tool or "a step", "bold cyan")
    if request.kind == "approval":
        parts += [" wants to call ", tool]
    elif _is_unrecorded(request):
        parts += [" calls ", tool, ", for which there is no recorded result"]
    else:
        parts += [" was cut off in ", tool, ", which may or may not have taken effect"]
    for name, value in (request.arguments or {}).items():
        label = name if name.isidentifier() else json.dumps(name)
        if isinstance(value, str) and "\n" in value:
            shown = "".join(f"\n    │ {line}" for line in value.split("\n"))
        else:
            shown = json.dumps(value, ensure_ascii=False)
        parts += [(f"\n    {label}: ", "dim"), shown]
    if request.approvers:
        parts += [("\n  approvers: ", "dim"), ", ".join(request.approvers)]
    return parts


def read_line(prompt: str) -> str:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (importing it gives input() line editing)
    return input(prompt).strip()


def ask(request: Request) -> object:
    """Raises KeyboardInterrupt or EOFError if the person will not answer now."""
    _drop_typed_keys()
    say()
    say(*describe(request))
    if request.kind == "question":
        while not (reply := read_line("  Answer: ")):
            pass
        return reply
    if request.kind == "approval":
        if _choose("  Approve? [y]es, [n]o: ", "yes", "no") == "yes":
            return True
        reason = read_line("  Reason (optional): ")
        return Deny(reason) if reason else False
    if _is_unrecorded(request):
        choice = _choose("  [s]kip it, or [g]ive its result: ", "skip", "give")
    else:
        choice = _choose("  [r]un it again, [s]kip it, or [g]ive its result: ", "run", "skip", "give")
    return outcome(read_line("  Result (text or JSON): ")) if choice == "give" else choice == "run"


def _drop_typed_keys() -> None:
    """What was typed or pasted before a request was shown is no answer to it."""
    with contextlib.suppress(ImportError):
        import termios

        with contextlib.suppress(termios.error):  # the terminal has gone, which the prompt will find
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _choose(prompt: str, *choices: str) -> str:
    while True:
        typed = read_line(prompt).lower()
        for choice in choices:
            if typed in (choice, choice[0]):
                return choice


def outcome(text: str) -> Outcome:
    try:
        return Outcome(loads(text))
    except ValueError:
        return Outcome(text)


def say_how_to_answer(invocation: Invocation, run_id: str, pending: Sequence[Request]) -> None:
    how = "answer" if any(request.is_for_person for request in pending) else "run these"
    say(f"\nThe run is paused. To go on, {how} from {invocation.folder}:")
    for request in pending:
        say()
        say(*describe(request))
        for label, flag, placeholder in _REMEDIES[request.kind][1 if _is_unrecorded(request) else 0 :]:
            say((f"  To {label}:\n    ", "dim"), invocation.command("resume", run_id, flag, request.id + placeholder))
        if request.name:
            say(("  To send it:\n    ", "dim"), invocation.signal_command(run_id, request.name))
        if not request.is_for_person:
            say(("  To go on once it has come:\n    ", "dim"), invocation.command("resume", run_id))
    _say_caveats(invocation)


def say_command(invocation: Invocation, purpose: str, verb: str, *arguments: str) -> None:
    say((f"To {purpose}:\n    ", "dim"), invocation.command(verb, *arguments))
    _say_caveats(invocation)


def _say_caveats(invocation: Invocation) -> None:
    for caveat in invocation.caveats():
        say((caveat, "dim"))
