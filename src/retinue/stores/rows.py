"""The values that go into a store and come out of it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from retinue.core.usage import Charge
from retinue.stores.keys import Key, key_of

Status = Literal["queued", "running", "paused", "completed", "failed", "cancelled"]


class Entry(Struct, frozen=True, gc=False):
    """A line of a journal. One that is not `durable` (a token delta) goes to watchers and is not stored.

    Its `charges` are entered in the ledger in the same commit. They are not read back, so a copied entry is free.
    """

    seq: int
    data: bytes
    durable: bool = True
    charges: tuple[Charge, ...] = ()


class Feedback(Struct, frozen=True, kw_only=True):
    """What a person thought of a run."""

    score: float | None = None
    comment: str | None = None
    by: str | None = None
    time: float = 0.0


class RunRow(Struct, kw_only=True):
    """A root run. Its ids, and those of the runs that it names, are within its tenant."""

    run_id: str
    member: str
    tenant: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    metadata: bytes = b"null"  # a JSON object, or null
    request: bytes = b""  # a JSON object, in which a search reads "input"
    status: Status = "queued"
    outcome: bytes = b""
    created: float = 0.0
    updated: float = 0.0
    managed: bool = False  # a server or a worker will take it up if its owner dies
    closed: bool = False  # it can never run again
    alias: str | None = None  # its message answered that run's question, so it never ran itself
    trial: str | None = None  # the evaluation that it is a trial of
    forked_from: str | None = None
    # The store sets the rest.
    wake: float | None = None  # when it is due: see `Waits`
    feedback: Feedback | None = None
    position: int = 0  # rises in order of creation
    epoch: int = 0
    alive: bool = False  # it has an owner whose process is alive

    @property
    def key(self) -> Key:
        return key_of(self.run_id, self.tenant)

    @property
    def session_key(self) -> Key:
        """Only for a run that has a session."""
        return key_of(self.session_id or "", self.tenant)


class SessionRow(Struct, kw_only=True):
    session_id: str
    user_id: str | None
    tenant: str | None = None
    open_run: str | None = None
    turns: int = 0  # how many Turns it has
    revision: str = ""  # random; changes when one of its runs is deleted, so that caches can tell

    @property
    def key(self) -> Key:
        return key_of(self.session_id, self.tenant)


class Turn(Struct, frozen=True):
    """What a closed run left to its session. It outlives the run's deletion, and goes with the session."""

    run_id: str
    data: bytes


class Backlog(Struct, frozen=True):
    """A member's runs that have one status, in all tenants."""

    member: str
    status: Status
    runs: int
    since: float  # the earliest `updated` among them
    asking_since: float | None = None  # the same, among those that wait for a person


class Mail(Struct, frozen=True):
    """Something left for a run: a signal, or with no name the answers to requests. It is kept until the run closes."""

    number: int  # 1, 2, 3 and so on within the run
    name: str | None
    data: bytes
    time: float


Posted = Literal["stored", "duplicate", "full", "closed"]


class Waits(Struct, frozen=True, kw_only=True):
    """What a paused run waits for.

    It is due at `until`, or as soon as it has mail past the number `seen` that is an answer or one of `signals`.
    That includes mail which came while it was pausing.
    """

    until: float | None = None
    signals: Sequence[str] = ()
    seen: int = 0
    approvers: Sequence[str] = ()  # the roles in whose inboxes it belongs
    person: bool = False  # it waits for someone's answer, and not only for a time or a signal


class Ending(Struct, kw_only=True):
    """How a lease ends. All of it commits in one transaction, which also sets the row's `updated`."""

    status: Status
    entries: Sequence[Entry] = ()
    outcome: bytes | None = None  # None keeps the stored one
    request: bytes | None = None  # None keeps the stored one
    alias: str | None = None
    managed: bool | None = None  # None keeps the stored one
    waits: Waits | None = None  # None keeps the stored ones, unless the run has ended
    # Marks the row closed and drops its signals and its mail. If the run is its session's open one, the session is
    # freed and `turn` is appended to it.
    close: bool = False
    turn: bytes = b""

    @property
    def ends_waiting(self) -> bool:
        return self.close or self.status in ("completed", "failed", "cancelled")


class RunFilter(Struct, kw_only=True):
    """Selects runs. None matches anything, except as `tenant` or `trial`. Aliases are never listed."""

    tenant: str | None = None
    all_tenants: bool = False
    trial: str | None = None
    all_trials: bool = False  # trials of every evaluation, and ordinary runs too
    user_id: str | None = None
    session_id: str | None = None  # of `tenant`
    member: str | None = None
    statuses: Sequence[Status] | None = None
    metadata: Mapping[str, Any] | None = None  # each of these top-level keys has this JSON value
    managed: bool | None = None
    prefer_ownerless: bool = False  # among queued and running runs, the store may leave out those that are alive
    approvers: Sequence[str] | None = None  # it waits for one of these roles of `tenant`
    waits_for_person: bool = False
    has_feedback: bool | None = None
    min_score: float | None = None
    max_score: float | None = None
    text: str | None = None  # is in its id or its input, in any letter case
    updated_before: float | None = None
    before: int | None = None  # a position
