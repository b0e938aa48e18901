"""A lane is a thread with a connection. It starts when it is given work, and ends when it has had none for a while.

A store has one lane for reads and one for writes, so that neither waits for the other.
"""

import asyncio
import json
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from retinue.core.errors import BusyError, NotFoundError, StoreError
from retinue.stores.sql import threads
from retinue.stores.sql.lease import NEWS, Leases
from retinue.stores.sqlite import file
from retinue.stores.sqlite.owners import Owners

T = TypeVar("T")

IDLE_SECONDS = 5.0
POLL_SECONDS = 0.05  # how soon a signal from another process is seen
ERASE_SECONDS = 0.25  # enough for an ordinary read to end, and other writes wait meanwhile
_BATCH = 1000


class Job(NamedTuple):
    future: asyncio.Future[Any]
    work: Callable[[sqlite3.Connection], Any]
    then: Callable[[Any], Any] | None  # has the work's result once it has committed, and gives the job's


class Lane:
    """Runs jobs one at a time."""

    def __init__(self, path: Path, patience: float) -> None:
        self._path = path
        self._patience = patience
        self._db: sqlite3.Connection | None = None
        self._reset()
        threads.track(self)

    def _reset(self) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()  # None asks the thread to end
        self._thread: threading.Thread | None = None
        self._thread_lock = threading.Lock()
        self._db_lock = threading.RLock()

    def submit(
        self, work: Callable[[sqlite3.Connection], Any], then: Callable[[Any], Any] | None = None
    ) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        with self._thread_lock:
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="retinue-sqlite", daemon=True)
                thread.start()
                self._thread = thread
            self._jobs.put(Job(future, work, then))
        return future

    async def close(self) -> None:
        if self._thread is not None:
            await self.submit(_close)

    def stop(self, wait: float = 0.0) -> None:
        """Takes no lock, because the garbage collector calls it."""
        if thread := self._thread:
            self._jobs.put(None)
            if wait:
                thread.join(wait)

    def before_fork(self) -> None:
        # A child that inherits a connection believes that it holds the parent's locks, and can lose commits.
        self._db_lock.acquire()
        self._disconnect()

    def after_fork(self, *, child: bool) -> None:
        if child:
            self._reset()
        else:
            self._db_lock.release()

    def _serve(self) -> None:
        worked = time.monotonic()
        stopping = False
        while True:
            jobs: list[Job] = []
            closers: list[Job] = []
            with suppress(Empty):
                job = self._jobs.get(timeout=POLL_SECONDS if self._has_duties() else IDLE_SECONDS)
                while True:
                    if job is None:
                        stopping = True
                    else:
                        (closers if job.work is _close else jobs).append(job)
                    if len(jobs) >= _BATCH or self._jobs.empty():
                        break
                    job = self._jobs.get()
            if jobs:
                self._run(jobs)
                worked = time.monotonic()
            job = None  # a finished job must not keep its store alive
            jobs.clear()
            self._do_duties()
            idle = not self._has_duties() and time.monotonic() - worked >= IDLE_SECONDS
            ended = bool(stopping or closers or idle) and self._end(stopping)
            threads.deliver((closer.future, None) for closer in closers)
            if ended:
                return

    def _end(self, stopping: bool) -> bool:
        with self._db_lock:
            self._disconnect()
            with self._thread_lock:
                if not self._jobs.empty() or not self._leave(stopping):
                    return False
                self._thread = None
                return True

    def _disconnect(self) -> None:
        if self._db is not None:
            db, self._db = self._db, None
            db.close()

    def _use(self, work: Callable[[sqlite3.Connection], T], *, patient: bool = True) -> T:
        """Do the work, again and again while the file is locked. Any fault is a StoreError."""
        deadline = time.monotonic() + (self._patience if patient else 0)
        while True:
            try:
                with self._db_lock:
                    if self._db is None:
                        self._db = file.connect(self._path)
                    return work(self._db)
            except Exception as error:
                if not file.is_locked(error) or time.monotonic() >= deadline:
                    raise file.explain(error, self._path) from error.__cause__ or error
            time.sleep(0.001)

    def _run(self, jobs: list[Job]) -> None:
        for job in jobs:
            try:
                result = self._use(job.work)
            except StoreError as error:
                result = error
            threads.deliver([(job.future, result)])

    def _has_duties(self) -> bool:
        return False

    def _do_duties(self) -> None:
        pass

    def _leave(self, stopping: bool) -> bool:
        return True


def _close(db: sqlite3.Connection) -> None:
    """Marks the job that closes a lane."""


class WriteLane(Lane):
    """Commits all the jobs that are waiting in one transaction, and looks after the runs that the store owns."""

    def __init__(self, path: Path, patience: float) -> None:
        self.owners = Owners(path)
        super().__init__(path, patience)

    def _reset(self) -> None:
        super()._reset()
        self.owners.leave(forked=True)
        self.leases = Leases()
        self._unerased = False
        self._polled = 0.0
        self._seen: int | None = None  # SQLite's count of other connections' commits, at the last poll

    def _disconnect(self) -> None:
        super()._disconnect()
        self._seen = None

    def _run(self, jobs: list[Job]) -> None:
        try:
            results = self._use(lambda db: self._commit(db, jobs))
        except StoreError as error:
            if len(jobs) > 1 and not (isinstance(error.__cause__, Exception) and file.is_locked(error.__cause__)):
                for job in jobs:  # so that only the job at fault fails
                    self._run([job])
                return
            results = [error] * len(jobs)
        threads.deliver(
            (job.future, job.then(result) if job.then and not isinstance(result, Exception) else result)
            for job, result in zip(jobs, results, strict=True)
        )

    def _commit(self, db: sqlite3.Connection, jobs: list[Job]) -> list[Any]:
        results = []
        strays = self.leases.strays.copy()
        with file.transaction(db):
            if strays:
                db.executemany("UPDATE retinue_runs SET owner = NULL WHERE position = ? AND epoch = ?", strays)
            for job in jobs:
                try:
                    results.append(job.work(db))
                except (BusyError, NotFoundError) as refusal:
                    results.append(refusal.with_traceback(None))
        self.leases.strays -= strays
        return results

    def erase(self, seconds: float = ERASE_SECONDS) -> bool:
        """Empty the write-ahead log, which still holds what was deleted.

        Returns False if a reader prevents that for `seconds`. The lane then keeps trying between its jobs.
        """
        checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
        self._unerased, deadline = True, time.monotonic() + seconds
        while True:
            with suppress(StoreError):
                self._unerased = self._use(lambda db: db.execute(checkpoint).fetchone()[0], patient=False)
            if not self._unerased or time.monotonic() >= deadline:
                return not self._unerased
            time.sleep(0.005)

    def tell_leases(self) -> None:
        """Pass on new signals, and the news that a run was taken."""
        self._seen = None
        with suppress(StoreError):  # the next poll tries again
            self._use(self._poll, patient=False)

    def _poll(self, db: sqlite3.Connection) -> None:
        (version,) = db.execute("PRAGMA data_version").fetchone()
        if version != self._seen and (claims := self.leases.claims()):
            positions = json.dumps([position for position, _ in claims])
            news = db.execute(NEWS.format("IN (SELECT value FROM json_each(?))"), (positions,)).fetchall()
            self.leases.hear(claims, news)
        self._seen = version

    def _has_duties(self) -> bool:
        return bool(self.leases or self.leases.strays or self._unerased)

    def _do_duties(self) -> None:
        if not self._has_duties() or time.monotonic() - self._polled < POLL_SECONDS:
            return
        with suppress(StoreError):
            if self.leases:
                self._use(self._poll, patient=False)
            if self.leases.strays:
                self._use(lambda db: self._commit(db, []), patient=False)
        if self.leases.strays and not self.leases:
            with self._db_lock:
                self._leave(stopping=False)  # the file cannot be written, but this frees them just as well
        if self._unerased:
            self.erase(0)
        self._polled = time.monotonic()

    def _leave(self, stopping: bool) -> bool:
        if self.leases and not stopping:
            return False
        self.owners.leave()
        self.leases.strays.clear()
        return True
