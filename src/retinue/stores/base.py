"""What the engine needs from a store. Journal entries, requests and outcomes are opaque bytes to it.

The rules that every store keeps:

- Runs and sessions are named by a `Key`: the same id in two tenants names two things.
- A run has at most one owner, who holds its `Lease`. Ownership dies with the owner's process.
- Each claim raises the run's epoch, and a write with an older epoch fails with BusyError.
- A lease's writes commit in order. After one fails, all later ones fail, so a journal has no holes.
- A session has at most one open run. It stays open, even with no owner, until a release closes it.
- One store object serves any number of threads and event loops, and leaks nothing if it is never closed.
- Any other fault is a StoreError that names its cause.
"""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from retinue.core.errors import BusyError
from retinue.stores.hub import Hub
from retinue.stores.keys import Key, run_topic, session_topic
from retinue.stores.rows import (
    Backlog,
    Ending,
    Entry,
    Feedback,
    Mail,
    Posted,
    RunFilter,
    RunRow,
    SessionRow,
    Status,
    Turn,
    Waits,
)

if TYPE_CHECKING:
    from sqlite3 import Connection

__all__ = [
    "LOST",
    "Ending",
    "Entry",
    "Lease",
    "Mail",
    "RunFilter",
    "RunRow",
    "SessionRow",
    "Status",
    "Store",
    "Turn",
    "Waits",
    "run_topic",
    "session_topic",
    "taken_over",
]

T = TypeVar("T")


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


def fitting(sizes: Sequence[int], max_bytes: int) -> int:
    """How many entries of these sizes start within `max_bytes`."""
    return sum(end - size < max_bytes for size, end in zip(sizes, itertools.accumulate(sizes), strict=True))


class Store(ABC):
    """Constructing one does no I/O. It opens, and makes or migrates its tables, on first use."""

    dialect: Literal["sqlite", "postgres"] = "sqlite"  # of `query` and `execute`

    def __init__(self) -> None:
        self.hub = Hub()

    @property
    def location(self) -> str:
        """Equal for stores that were given the same database. It holds no password."""
        return f"memory {id(self)}"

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
    async def claim(self, run: Key, *, force: bool = False, status: Status | None = None) -> Lease:
        """Take a run. Raises NotFoundError, or BusyError if it is alive and not `force`.

        The lease's row has the status from before the claim. Unless the run is closed, `status` replaces the stored
        one, except that a "queued" run that is not yet its session's open run stays so until `take_turn`.
        """

    @abstractmethod
    async def get(self, run: Key) -> RunRow | None: ...

    @abstractmethod
    async def runs(self, where: RunFilter, limit: int) -> list[RunRow]:
        """Newest first."""

    @abstractmethod
    async def read(
        self, run: Key, after: int = 0, limit: int | None = None, *, max_bytes: int | None = None
    ) -> list[Entry]:
        """The stored entries with a greater seq, in order. The one that reaches `max_bytes` is the last."""

    @abstractmethod
    async def unfinished(self) -> list[Backlog]:
        """How many runs of each member are queued, running, paused, or failed and open. Trials are left out."""

    @abstractmethod
    async def session(self, session: Key) -> SessionRow | None: ...

    @abstractmethod
    async def turns(
        self, session: Key, skip: int = 0, *, journals: bool = True, last: int | None = None
    ) -> list[tuple[Turn, RunRow | None, list[Entry]]]:
        """The session's turns after the first `skip`, with each run's row and journal if asked for and not deleted.

        With `last`, only that many of the newest turns come with theirs, and older ones whose data is `{}` may be
        left out.
        """

    @abstractmethod
    async def signal(self, run: Key, data: bytes) -> None:
        """Durably leave a signal for the run's present or next owner. Does nothing if the run is closed or unknown."""

    async def silence(self, row: RunRow) -> float:
        """For how many seconds the process that owns the run has given no sign of life. 0 if the store cannot tell.

        One that is working gives a sign each second, even while its event loop is blocked.
        """
        return 0.0

    @abstractmethod
    async def post(self, run: Key, name: str | None, data: bytes, *, dedupe: str | None = None, limit: int) -> Posted:
        """Durably leave mail for a run, whatever it is doing, and make it due if it waits for that: see `Waits`.

        Nothing is stored if the run has had mail with this `dedupe`, has `limit` pieces already, or is closed.
        Raises NotFoundError.
        """

    @abstractmethod
    async def mail(self, run: Key, after: int = 0) -> list[Mail]:
        """The run's mail with a greater number, in order."""

    @abstractmethod
    async def due(self, member: str, now: float, limit: int) -> list[RunRow]:
        """The member's runs, of all tenants, whose `wake` has come and that are not alive or queued. Earliest first.

        A claim leaves `wake` as it is, so a run whose waker died is due again.
        """

    @abstractmethod
    async def next_wake(self, member: str, after: float) -> float | None:
        """The earliest `wake` later than `after` among the member's runs."""

    @abstractmethod
    async def set_feedback(self, run: Key, feedback: Feedback) -> None:
        """Replace the run's feedback. Raises NotFoundError."""

    @abstractmethod
    async def delete(
        self,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        user_id: str | None = None,
        tenant: str | None = None,
    ) -> int:
        """Erase one run, one session, or all of a user's runs and sessions. Exactly one of those is given.

        Aliases of a deleted run go with it, and a session whose open run is deleted is freed. A session whose last
        run is deleted keeps its turns. Returns the number of runs, aliases aside. Raises BusyError, and erases
        nothing, if one of them is alive.
        """

    # The ledger, schedules and the like are written once, in SQL, over these three. A store in memory has their tables
    # in a SQLite database in memory, which it makes on first use.

    @abstractmethod
    async def query(self, sql: str, *values: Any) -> Sequence[Any]:
        """The rows of a query that has a `?` for each value."""

    @abstractmethod
    async def execute(self, sql: str, *values: Any) -> int:
        """Commit one INSERT, UPDATE or DELETE, and count its rows.

        It must be safe to repeat, as PostgreSQL is sent it again if the connection drops. There, a write of several
        statements is a stored function, called with `query`.
        """

    async def transact(self, work: Callable[["Connection"], T]) -> T:
        """Do `work` in one transaction, if the dialect is SQLite. It may be rolled back and done again."""
        raise NotImplementedError

    async def scrub(self) -> None:  # noqa: B027
        """Overwrite the copies of deleted rows that the store can reach, as `delete` does."""

    async def close(self) -> None:  # noqa: B027
        """Let go of files, connections and threads. The store opens again if it is used again."""
