import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest
from project.stored_team import Quote, effects, shop
from project.stored_tenants import MANAGER, claim
from storage.services import fresh_database

from retinue import LimitError, Quota, Runner
from retinue.stores.postgres import schema
from retinue.testing import replay

HERE = Path(__file__).parent


def format_1_in_postgres(file):
    """A database with the tables that format 1 made, and the rows of the SQLite file."""
    url = fresh_database()

    async def copy(source):
        target = await asyncpg.connect(url)
        await target.execute(f"{schema.migration(1)}; UPDATE retinue_format SET version = 1")
        for table in ("runs", "entries", "sessions", "turns"):
            for found in source.execute(f"SELECT * FROM retinue_{table}"):
                row = dict(found)
                if table == "runs":
                    row |= {"managed": bool(row["managed"]), "closed": bool(row["closed"]), "stamp": 0, "owner": None}
                marks = ", ".join(f"${number}" for number in range(1, len(row) + 1))
                into = f"INSERT INTO retinue_{table} ({', '.join(row)}) OVERRIDING SYSTEM VALUE VALUES ({marks})"
                await target.execute(into, *row.values())
        await target.execute("ALTER TABLE retinue_runs ALTER position RESTART WITH 100")
        await target.close()

    with closing(sqlite3.connect(file)) as source:
        source.row_factory = sqlite3.Row
        asyncio.run(copy(source))
    return url


@pytest.fixture(
    params=[
        *sorted(path.name for path in HERE.glob("format_*.db")),
        pytest.param("postgres", marks=pytest.mark.xdist_group("services")),
    ]
)
def runner(request, tmp_path):
    effects.clear()
    if request.param == "postgres":
        db = format_1_in_postgres(shutil.copy(HERE / "format_1.db", tmp_path))
    else:
        db = shutil.copy(HERE / request.param, tmp_path)
    with Runner(shop, db=db) as runner:
        yield runner


def test_a_released_database_opens_whole(runner):
    assert [(run.run_id, run.status) for run in runner.runs(user_id="u")] == [
        ("crash", "interrupted"),
        ("fail", "failed"),
        ("paused", "paused"),
        ("completed", "completed"),
    ]
    done = runner.get("completed")
    assert (done.output, done.state, done.metadata) == (Quote(600), {"charges": 1}, {"case": "completed"})
    assert (done.usage.model_calls, done.usage.by_member["billing"].total_tokens) == (8, 30)
    assert [message.text for message in runner.history("s")] == ["café \0", '{"cents":600}', "café \0"]
    assert isinstance(runner.get("fail").error.__cause__, ConnectionError)
    assert runner.usage(user_id="u").model_calls == sum(run.usage.model_calls for run in runner.runs()) == 26
    assert replay(runner, "completed").output == Quote(600)


@pytest.mark.parametrize(("run_id", "charges"), [("paused", 2), ("fail", 1), ("crash", 1)])
def test_its_unfinished_runs_go_on_and_repeat_nothing(runner, run_id, charges):
    result = runner.resume(run_id)
    result = runner.resume(run_id, answers={request.id: True for request in result.pending})
    assert (result.output, result.state, result.usage.model_calls) == (Quote(600), {"charges": charges}, 8)
    assert effects == ["charge"]


def test_format_2_keeps_tenants_approvals_signals_schedules_and_the_ledger(tmp_path):
    hers = {"tenant": "acme", "user_id": "ada"}
    with Runner(claim, db=shutil.copy(HERE / "format_2.db", tmp_path), quota=Quota(runs=3)) as runner:
        assert (runner.usage(**hers).cost, runner.get("approved", **hers).feedback.comment) == (3, "Quick.")
        assert [request.kind for request in runner.get("asleep", **hers).pending] == ["timer"]
        assert [schedule.cron for schedule in runner.schedules(**hers)] == ["0 9 1 1 *"]
        runner.unschedule("yearly", **hers)

        (woken,) = runner.wake()
        assert woken.output[0].endswith("refunded 4") and woken.output[1] == "approved"
        (paused,) = runner.inbox(MANAGER)
        assert runner.signal("paused", "paid", "again", key="once", **hers) is False
        done = runner.resume("paused", answers={paused.pending[0].id: True}, by=MANAGER)
        assert done.output == ["refunded 900", "paused"]
        with pytest.raises(LimitError):
            runner.run("now", **hers)
