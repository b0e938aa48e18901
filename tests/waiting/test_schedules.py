import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from retinue import ConfigError, NotFoundError, Runner, workflow
from retinue.stores.schedules import Schedules


@workflow
async def report(ctx, topic):
    return [topic, ctx.tenant, ctx.user_id, ctx.metadata]


def test_each_time_starts_one_run_across_processes_and_missed_times_start_one(opened, shared_db, skip_ahead):
    runners = [opened(report, db=shared_db) for _ in range(3)]
    who = {"tenant": "acme", "user_id": "ada", "metadata": {"k": 1}}
    for seconds in (3600, 10 * 3600):
        for runner in runners:  # as each would at its start
            runner.schedule("hourly", "sales", cron="0 * * * *", **who)
        skip_ahead(seconds)
        with ThreadPoolExecutor() as pool:
            (run,) = [run for runs in pool.map(Runner.wake, runners) for run in runs]
        assert run.output == ["sales", "acme", "ada", {"k": 1}] and run.run_id.startswith("hourly@20")
    assert len(runner.runs(tenant="acme")) == 2
    assert 0 < runner.schedules(tenant="acme")[0].next_time - time.time() <= 3600
    runner.unschedule("hourly", tenant="acme")
    skip_ahead(3600)
    assert runner.wake() == []
    with pytest.raises(NotFoundError):
        runner.unschedule("hourly", tenant="acme")


def test_a_crash_before_the_schedule_moves_on_neither_loses_nor_doubles_a_run(opened, file, skip_ahead, monkeypatch):
    async def die(*_):
        raise OSError("killed")

    opened(report, db=file).schedule("daily", "sales", cron="0 0 * * *")
    skip_ahead(86_400)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="killed"):
        patch.setattr(Schedules, "advance", die)
        opened(report, db=file).wake()
    (runner := opened(report, db=file)).wake()
    assert [runner.wait(run.run_id).status for run in runner.runs()] == ["completed"]


@pytest.mark.parametrize(
    ("start", "times"),
    [
        ("2027-03-27T12:00+01:00", ["2027-03-28T03:00+02:00", "2027-03-29T02:30+02:00"]),
        ("2027-10-30T12:00+02:00", ["2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"]),
    ],
)
def test_a_daily_time_comes_once_on_the_days_that_the_clocks_change(opened, skip_ahead, start, times):
    skip_ahead(datetime.fromisoformat(start).timestamp() - time.time())
    runner = opened(report)
    runner.schedule("night", "backup", cron="30 2 * * *", timezone="Europe/Paris")
    for moment in (datetime.fromisoformat(text).timestamp() for text in times):
        assert runner.schedules()[0].next_time == moment
        skip_ahead(moment - time.time() + 1)
        assert len(runner.wake()) == 1


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"cron": "every day"}, "five fields"),
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "0 0 31 2 *"}, "cron line"),
        ({"cron": None}, "cron line"),
        ({"cron": "0 0 * * *", "timezone": "Mars/Olympus"}, "not a time zone"),
        ({"cron": "0 0 * * *", "timezone": "../etc"}, "not a time zone"),
        ({"cron": "0 0 * * *", "run_id": "r"}, "takes no run_id"),
    ],
)
def test_a_wrong_schedule_is_not_stored(opened, options, problem):
    with pytest.raises(ConfigError, match=problem):
        (runner := opened(report)).schedule("s", "go", **options)
    assert runner.schedules() == []
