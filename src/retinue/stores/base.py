"""What the engine needs from a store. Journal entries, requests and outcomes are opaque bytes to it.

The rules that every store keeps:

- A run has at most one owner, who holds its `Lease`. Ownership dies with the owner's process.
- Each claim raises the run's epoch, and a write with an older epoch fails with BusyError.
- A lease's writes commit in order. After one fails, all later ones fail, so a journal has no holes.
- A session has at most one open run. It stays open, even with no owner, until a release closes it.
- One store object serves any number of threads and event loops, and leaks nothing if it is never closed.
- Any other fault is a StoreError that names its cause.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from retinue.core.errors import BusyError
from retinue.stores.hub import Hub

Status = Literal["queued", "running", "paused", "completed", "failed", "cancelled"]


class Entry(Struct, frozen=True):
    """A line of a journal. One that is not `durable` (a token delta) goes to watchers and is not stored."""

    seq: int
    data: bytes
    durable: bool = True


class RunRow(Struct, kw_only=True):
    """A root run."""

    run_id: str
    member: str
    session_id: str | None = None
    user_id: str | None = None
    metadata: bytes = b"null"  # a JSON object, or null
    request: bytes = b""
    status: Status = "queued"
    outcome: bytes = b""
    created: float = 0.0
    updated: float = 0.0
    managed: bool = False  # a server or a worker will take it up if its owner dies
    closed: bool = False  # it can never run again
    alias: str | None = None  # its message answered that run's question, so it never ran itself
    # The store sets these three.
    position: int = 0  # rises in order of creation
    epoch: int = 0
    alive: bool = False  # it has an owner whose process is alive


class SessionRow(Struct, kw_only=True):
    session_id: str
    user_id: str | None
    open_run: str | None = None
    turns: int = 0  # how many Turns it has
    revision: str = ""  # random; changes when one of its runs is deleted, so that caches can tell


class Turn(Struct, frozen=True):
    """What a closed run left to its session. It outlives the run's deletion, and goes with the session."""

    run_id: str
    data: bytes


class Ending(Struct, kw_only=True):
    """How a lease ends. All of it commits in one transaction, which also sets the row's `updated`."""

    status: Status
    entries: Sequence[Entry] = ()
    outcome: bytes | None = None  # None keeps the stored one
    request: bytes | None = None  # None keeps the stored one
    alias: str | None = None
    managed: bool | None = None  # None keeps the stored one
    # Marks the row closed and drops its signals. If the run is its session's open one, the session is freed and
    # `turn` is appended to it.
    close: bool = False
    turn: bytes = b""


class RunFilter(Struct, kw_only=True):
    """Selects runs. None matches anything. Aliases are never listed."""

    user_id: str | None = None
    session_id: str | None = None
    member: str | None = None
    statuses: Sequence[Status] | None = None
    metadata: Mapping[str, Any] | None = None  # each of these top-level keys has this JSON value
    managed: bool | None = None
    updated_before: float | None = None
    before: int | None = None  # a position


class Lease(ABC):
    """Ownership of one run. It is used from the event loop that obtained it."""

    row: RunRow  # as it was just after the claim

    @abstractmethod
    def append(self, entries: Sequence[Entry]) -> asyncio.Future[None] | None:
        """Queue entries. The future, which the caller never cancels, ends when they are durable; None means they are.

        Once they have committed they are published, in order, on the hub's `run_topic`.
        """

    @abstractmethod
    async def take_turn(self) -> SessionRow | RunRow:
        """Make this run its session's open run, set it "running" and return the session; or return the run in the way.

        That is the session's open run if it is another, or else the earliest run of the session that is "queued",
        was created before this one, and is alive or managed.
        """

    @abstractmethod
    def listen(self, callback: Callable[[bytes], None]) -> None:
        """Have `callback` called, from any thread, once with each of the run's signals, old and new, in order.

        It is called with `LOST` if the store learns that another owner has taken the run.
        """

    @abstractmethod
    async def release(self, ending: Ending) -> None:
        """Commit the ending and give the run up. The lease is given up even if the write fails.

        Then publishes the entries and an empty list on `run_topic`, and an empty list on `session_topic`.
        """


LOST = b"lost"


def taken_over(run_id: str) -> BusyError:
    return BusyError(f"Run {run_id!r} was taken over by another owner, so this one has stopped.")


class Store(ABC):
    """Constructing one does no I/O. It opens, and makes or migrates its tables, on first use."""

    def __init__(self) -> None:
        self.hub = Hub()

    @abstractmethod
    async def create(
        self, row: RunRow, *, own: bool, entries: Sequence[Entry] = (), eager: bool = False
    ) -> Lease | RunRow | None:
        """Add a run, with any first entries, and its session if that is new.

        Returns the existing row if the id is taken, else the lease (epoch 1) if `own`, else None (epoch 0).
        Raises NotFoundError, and adds nothing, if the session has another `user_id`. `eager` says that `take_turn`
        comes next, so a store may do that in the same commit.
        """

    @abstractmethod
    async def claim(self, run_id: str, *, force: bool = False, status: Status | None = None) -> Lease:
        """Take a run. Raises NotFoundError, or BusyError if it is alive and not `force`.

        The lease's row has the status from before the claim. Unless the run is closed, `status` replaces the stored
        one, except that a "queued" run that is not yet its session's open run stays so until `take_turn`.
        """

    @abstractmethod
    async def get(self, run_id: str) -> RunRow | None: ...

    @abstractmethod
    async def runs(self, where: RunFilter, limit: int) -> list[RunRow]:
        """Newest first."""

    @abstractmethod
    async def read(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Entry]:
        """The stored entries with a greater seq, in order."""

    @abstractmethod
    async def session(self, session_id: str) -> SessionRow | None: ...

    @abstractmethod
    async def turns(
        self, session_id: str, skip: int = 0, *, journals: bool = True
    ) -> list[tuple[Turn, RunRow | None, list[Entry]]]:
        """The session's turns after the first `skip`, with each run's row and journal if asked for and not deleted."""

    @abstractmethod
    async def signal(self, run_id: str, data: bytes) -> None:
        """Durably leave a signal for the run's present or next owner. Does nothing if the run is closed or unknown."""

    @abstractmethod
    async def delete(
        self, *, run_id: str | None = None, session_id: str | None = None, user_id: str | None = None
    ) -> int:
        """Erase one run, one session, or all of a user's runs and sessions. Exactly one argument is given.

        Aliases of a deleted run go with it, and a session whose open run is deleted is freed. A session whose last
        run is deleted keeps its turns. Returns the number of runs, aliases aside. Raises BusyError, and erases
        nothing, if one of them is alive.
        """

    async def close(self) -> None:  # noqa: B027
        """Let go of files, connections and threads. The store opens again if it is used again."""


def run_topic(run_id: str) -> str:
    return f"run:{run_id}"


def session_topic(session_id: str) -> str:
    return f"session:{session_id}"
