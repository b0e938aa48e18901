import secrets
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from fleet.team import team
from storage.services import cluster, fresh_database, temporal

from retinue import Runner
from retinue.temporal import Temporal

TARGET = f"{Path(__file__).with_name('team.py')}:team"


class Fleet:
    """A database and a task queue of its own, a runner that hands runs over, and real worker processes."""

    target = TARGET

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.db, self.queue = fresh_database(), secrets.token_hex(6)
        self.workers = []
        self.runner = self.new_runner()

    def new_runner(self, member=team):
        workers = Temporal(temporal().address, task_queue=self.queue)
        return self.stack.enter_context(Runner(member, db=self.db, workers=workers))

    def add_worker(self, *arguments):
        worker = cluster.Worker(TARGET, self.db, temporal().address, "--task-queue", self.queue, *arguments)
        self.workers.append(self.stack.enter_context(worker))
        self.stack.callback(lambda: print(worker.output()))
        self.stack.callback(worker.stop, signal.SIGKILL)
        return worker

    def ledger(self, run_id):
        path = self.folder / f"{run_id}.ledger"
        return [
            (what, int(pid)) for what, pid in map(str.split, path.read_text().splitlines() if path.exists() else [])
        ]

    def calls(self, run_id):
        return [what for what, _ in self.ledger(run_id)]

    def open(self, run_id):
        (self.folder / f"{run_id}.open").touch()

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.02)

    def reach(self, run_id, what, times=1):
        self.until(lambda: self.calls(run_id).count(what) >= times)


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_FOLDER", str(tmp_path))
    with ExitStack() as stack:
        yield Fleet(tmp_path, stack)
