"""Every spelling of a step's key. Keys are stored, so none of these may change.

A key names a step within one member's run. It is the key of the step around it, a "/", and the step's own *segment*.
No segment depends on timing, so parallel work can be replayed in any order.

A segment that starts with "~" is optional: a newer version of the code may add or drop that step, as with a hook,
and open runs still resume. A pattern names its own steps, and the built-in ones keep their released names.
"""

import re

from retinue.core.fingerprint import fingerprint

OPTIONAL = "~"

# Within a member's run.
BEFORE_RUN = "~before"
AFTER_RUN = "~after"
GUARDED = "~guarded"  # the root has `before_run` hooks, so its input joins the session only once they pass it
CONVERSATION = "~conversation"  # the root keeps a conversation, which becomes the session's
GIVEN = "~given"  # the `state=` and `frontend=` that the run was started with
PREPARED = "~prepared"  # followed by a seq: what a toolset's `prepare` wrote to the state
RECEIVED = "~received"  # followed by an id: a message that was sent in mid-run
USAGE = "~usage"  # within any step: what `ctx.add_usage` was given, which a replay does not look for
REPLY = "m"  # followed by a count: the model call for an agent's reply

# Within a tool call.
APPROVAL = "~approval"
APPROVAL_RULE = "~rule"
BEFORE_TOOL = "~hooked"
DELEGATE = "run"
DOUBT = "~doubt"  # followed by how often the call has started
UNRECORDED = "~unrecorded"  # the request for its result, in a run on recorded tools

# A resume runs "after" hooks without the code before them, so their steps are numbered apart, with this suffix.
AFTER_HOOKS = "_after"

_FROM_CODE = rf"[csqzr][0-9a-f]{{12}}({AFTER_HOOKS})?\.\d+(@\w+)?"


def call_identity(member: str, key: str | None, input: object) -> str:
    return "c" + fingerprint(member, key, input if key is None else None)


def step_identity(function: str, key: str | None, args: object, keywords: object) -> str:
    input = (None,) if key is not None else (args, keywords) if keywords else (args,)
    return "s" + fingerprint(function, key, *input)


def question_identity(question: str, key: str | None) -> str:
    return "q" + fingerprint(key, question if key is None else None)


def timer_identity() -> str:
    return "z" + fingerprint()  # not of its duration, which may be worked out from the clock


def signal_identity(name: str) -> str:
    return "r" + fingerprint(name)


def decision_identity(function: str, args: object) -> str:
    return "d" + fingerprint(function, args)


def event_identity(name: str) -> str:
    return "~e" + fingerprint(name)


def identity_of(key: str) -> str:
    return key.rpartition("/")[2].partition(".")[0]


def has_identity(segment: str) -> bool:
    """Whether a segment is that of a call, a step, a question, a timer or a signal that code did not name."""
    return bool(re.fullmatch(_FROM_CODE, segment))


def with_branch(segment: str, branch: str) -> str:
    """A step that was taken in a task of the user's own also says which step came before it in that task."""
    return f"{segment}@{branch}" if branch else segment


def branch_of(segment: str) -> str:
    return segment.partition("@")[2]


def without_branches(key: str) -> str:
    return re.sub(r"@\w+", "", key)


def tool_call(reply: str, position: int) -> str:
    return f"t{reply[1:]}.{position}"


def taken_message(turn: int, position: int) -> str:
    return f"i{turn}.{position}"


def said(turn: str) -> str:
    """Where a member's output joins the conversation. The turns "g3" and "h3" have always had "~said3"."""
    return "~said" + re.sub(r"^[gh](?=\d+$)", "", turn)
