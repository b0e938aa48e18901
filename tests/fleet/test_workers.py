"""Real worker processes, on a real PostgreSQL and a real Temporal."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import threading
import urllib.request

import pytest
from fleet.team import clerk, team
from serving.hosting import Api, hosted
from storage.services import cluster, postgres, temporal
from temporalio.client import Client

from retinue import Caller, ConfigError, RetinueError, Runner, events
from retinue.server import create_app
from retinue.temporal import Temporal, Worker
from retinue.temporal.delivery import Delivery

pytestmark = pytest.mark.xdist_group("services")

DONE = "all done: the clerk has finished"


def on_workflow(fleet, run_id, action):
    async def act():
        client = await Client.connect(temporal().address)
        return await action(client.get_workflow_handle(f"{fleet.queue}/{run_id}"))

    return asyncio.run(act())


def finished_history(fleet, run_id):
    on_workflow(fleet, run_id, lambda handle: handle.result())
    return on_workflow(fleet, run_id, lambda handle: handle.fetch_history())


def deliveries(history):
    """The attempt number of each activity."""
    return [number for event in history.events if (number := event.activity_task_started_event_attributes.attempt)]


@pytest.fixture
def work_here(fleet):
    """Starts a worker on a thread of this process."""

    def start(member=team, **options):
        worker = Worker(fleet.new_runner(member), **{"drain_seconds": 0, **options})
        thread = threading.Thread(target=worker.run)
        thread.start()
        fleet.stack.callback(thread.join)
        fleet.stack.callback(worker.stop)

    return start


def test_a_killed_workers_runs_finish_on_the_survivor(fleet):
    victim, runs = fleet.add_worker(), [f"r{n}" for n in range(6)]
    for run_id in runs:
        fleet.runner.start("reserve wait ship", run_id=run_id)
        fleet.reach(run_id, "wait")
    victim.stop(signal.SIGKILL)
    dead, alive = victim.process.pid, fleet.add_worker().process.pid
    for run_id in runs:
        fleet.open(run_id)
        fleet.reach(run_id, "ship")
        result = fleet.runner.wait(run_id)
        assert (result.output, result.usage.model_calls) == (DONE, 6)
        assert fleet.ledger(run_id) == [("reserve", dead), ("wait", dead), ("wait", alive), ("ship", alive)]


def test_two_tenants_runs_with_one_id_are_two_workflows_and_answers_reach_each(fleet, work_here):
    for tenant in ("acme", "bölt"):
        fleet.runner.start("refund", run_id="r", session_id="s", user_id="ada", tenant=tenant)
    work_here()
    for tenant, answer in [("acme", True), ("bölt", False)]:
        (request,) = fleet.runner.wait("r", tenant=tenant).pending
        fleet.runner.resume("r", answers={request.id: answer}, by=Caller("ada", tenant=tenant), background=True)
        assert fleet.runner.wait("r", tenant=tenant).output == DONE
        assert fleet.runner.usage(tenant=tenant).model_calls == 4
    assert fleet.calls("r") == ["refund"]


def test_a_frozen_worker_that_wakes_writes_nothing(fleet):
    frozen = fleet.add_worker("--max-runs", "1")
    fleet.runner.start("reserve wait ship", run_id="r")
    fleet.reach("r", "wait")
    frozen.process.send_signal(signal.SIGSTOP)
    other = fleet.add_worker()
    fleet.reach("r", "wait", 2)
    other.process.send_signal(signal.SIGSTOP)  # so that the stale worker gets to the next tool first, if it can
    before = fleet.runner.events("r")
    fleet.open("r")
    frozen.process.send_signal(signal.SIGCONT)
    frozen.stop()  # it exits once it has finished with the run
    assert fleet.runner.events("r") == before and "ship" not in fleet.calls("r")
    other.process.send_signal(signal.SIGCONT)
    fleet.reach("r", "ship")
    assert fleet.runner.wait("r").output == DONE
    assert [line for line in fleet.ledger("r") if line[0] == "ship"] == [("ship", other.process.pid)]


def test_a_worker_that_froze_as_a_tool_s_start_was_committed_does_not_begin_it(fleet):
    frozen = fleet.add_worker("--max-runs", "1")
    fleet.runner.start("doze ship", run_id="r")
    fleet.reach("r", "frozen")
    other = fleet.add_worker()
    (request,) = fleet.runner.wait("r").pending
    assert (request.kind, request.tool) == ("in_doubt", "ship")
    fleet.runner.resume("r", answers={request.id: True}, background=True)  # it has plainly not been shipped
    assert fleet.runner.wait("r").output == DONE
    frozen.process.send_signal(signal.SIGCONT)
    frozen.stop()  # it exits once it has finished with the run
    assert [line for line in fleet.ledger("r") if line[0] == "ship"] == [("ship", other.process.pid)]


def test_an_approval_holds_no_worker_and_survives_a_restart_of_everything(fleet):
    worker = fleet.add_worker()
    fleet.runner.start("reserve refund", run_id="r")
    (request,) = fleet.runner.wait("r").pending
    assert deliveries(finished_history(fleet, "r")) == [1]
    fleet.runner.close()
    worker.stop(signal.SIGKILL)
    for service in (temporal(), postgres()):
        service.stop()
        service.start()
    worker.start()
    runner = fleet.new_runner()
    runner.resume("r", answers={request.id: True}, background=True)
    assert runner.wait("r").output == DONE
    assert fleet.calls("r") == ["reserve", "refund"] and fleet.ledger("r")[1][1] == worker.process.pid


@pytest.mark.parametrize("through", ["retinue", "temporal"])
def test_a_cancel_reaches_a_running_tool(fleet, work_here, through):
    work_here()
    fleet.runner.start("wait ship", run_id="r")
    fleet.reach("r", "wait")
    if through == "retinue":
        fleet.runner.cancel("r")
    else:
        on_workflow(fleet, "r", lambda handle: handle.cancel())
    assert fleet.runner.wait("r").status == "cancelled"
    assert fleet.calls("r") == ["wait", "stopped"]


def test_a_run_started_while_temporal_is_down_is_done_when_it_is_back(fleet, work_here, caplog):
    fleet.runner.start("ship", run_id="before")
    temporal().stop()
    try:
        assert fleet.runner.start("ship", run_id="during").status == "queued"
    finally:
        temporal().start()
    assert "'during' is stored" in caplog.text
    work_here()
    assert [fleet.runner.wait(run_id).output for run_id in ("before", "during")] == [DONE, DONE]


def test_a_worker_that_temporal_gives_up_on_keeps_a_run_that_nobody_takes(fleet, work_here, monkeypatch):
    given_up, wind_down = threading.Event(), Delivery._wind_down
    monkeypatch.setattr(Delivery, "_wind_down", lambda *arguments: given_up.set() or wind_down(*arguments))
    work_here()
    fleet.runner.start("wait ship", run_id="r")
    fleet.reach("r", "wait")
    on_workflow(fleet, "r", lambda handle: handle.terminate())
    fleet.until(given_up.is_set)
    fleet.open("r")
    assert fleet.runner.wait("r").output == DONE and fleet.calls("r") == ["wait", "ship"]


def test_a_stopped_worker_hands_its_runs_on(fleet, work_here):
    worker = fleet.add_worker("--drain", "0.1")
    fleet.runner.start("reserve wait ship", run_id="r")
    fleet.reach("r", "wait")
    worker.stop()
    assert worker.process.returncode == 0
    work_here()
    fleet.open("r")
    fleet.reach("r", "ship")
    assert fleet.runner.wait("r").output == DONE
    assert fleet.calls("r") == ["reserve", "wait", "stopped", "wait", "ship"]


def test_a_blocked_event_loop_does_not_start_the_run_elsewhere(fleet, work_here):
    work_here()
    fleet.runner.start("block", run_id="r")
    assert fleet.runner.wait("r").output == DONE
    assert deliveries(finished_history(fleet, "r")) == [1] and fleet.calls("r") == ["block"]


def test_a_runs_own_failure_is_not_retried_and_only_its_id_reaches_temporal(fleet, work_here):
    work_here()
    fleet.runner.start("reserve fail", run_id="r", metadata={"label": "CONFIDENTIAL"}, user_id="CONFIDENTIAL")
    assert "CONFIDENTIAL fault" in str(fleet.runner.wait("r").error)
    history = finished_history(fleet, "r")
    assert deliveries(history) == [1] and fleet.calls("r") == ["reserve", "fail"]
    assert not re.search(b"CONFIDENTIAL|reserve", b"".join(event.SerializeToString() for event in history.events))


def test_a_run_that_keeps_killing_its_worker_ends_as_failed(fleet):
    worker = fleet.add_worker("--max-crashes", "2")
    fleet.runner.start("reserve die", run_id="r")
    for _ in range(2):
        worker.process.wait(60)
        worker.start()
    fleet.until(lambda: fleet.runner.get("r").status == "failed")
    assert "worker died" in str(fleet.runner.get("r").error)
    assert fleet.calls("r") == ["reserve", "die", "die"] and worker.process.poll() is None


def test_a_sessions_runs_keep_their_order_even_with_room_for_only_one(fleet, work_here):
    runs = [f"r{n}" for n in range(4)]
    for run_id in runs:
        fleet.runner.start("ship", run_id=run_id, session_id="s")
    work_here(max_runs=1)
    assert [fleet.runner.wait(run_id).status for run_id in runs] == ["completed"] * 4
    endings = [fleet.runner.events(run_id)[-1].time for run_id in runs]
    assert endings == sorted(endings)


def test_a_worker_leaves_another_members_run_alone(fleet, work_here, caplog):
    work_here(clerk)
    fleet.runner.start("ship", run_id="r")
    fleet.until(lambda: "its own task queue" in caplog.text)
    work_here()
    assert fleet.runner.wait("r").output == DONE


@pytest.mark.parametrize("one_queue", [True, False])
def test_one_worker_serves_several_members(fleet, one_queue):
    other = Temporal(temporal().address, task_queue=fleet.queue if one_queue else f"{fleet.queue}-clerk")
    runners = [fleet.runner, fleet.stack.enter_context(Runner(clerk, db=fleet.db, workers=other))]
    worker = Worker(runners, drain_seconds=0)
    (thread := threading.Thread(target=worker.run)).start()
    fleet.stack.callback(thread.join)
    fleet.stack.callback(worker.stop)
    outputs = [runner.wait(runner.start("reserve").run_id).output for runner in runners]
    assert outputs == [DONE, "the clerk has finished"]


def test_a_worker_on_another_database_says_so(fleet, work_here, caplog, tmp_path):
    fleet.runner.start("ship", run_id="r")
    fleet.db = tmp_path / "another.db"
    work_here()
    fleet.until(lambda: "Run 'r' is not in this worker's database" in caplog.text)
    assert fleet.runner.get("r").status == "queued"


def test_a_server_that_cannot_reach_temporal_accepts_runs_and_starts_again(fleet, work_here, caplog):
    accepted = []
    for _ in range(2):
        absent = Temporal(f"{cluster.HOST}:{cluster.free_port()}")
        with Runner(team, db=fleet.db, workers=absent) as runner, hosted(create_app(runner)) as url, Api(url) as api:
            accepted.append(api.start("ship"))
    assert "Cannot use Temporal" in caplog.text
    work_here()
    assert [fleet.runner.wait(run_id).output for run_id in accepted] == [DONE, DONE]

    with Runner(team, db=fleet.db, workers=absent) as runner, hosted(create_app(runner)) as url, Api(url) as api:
        fork = api.post(f"/v1/runs/{accepted[0]}/fork")
    assert (fork.status_code, fork.json()["forked_from"]) == (202, accepted[0])


def test_a_run_that_the_workers_code_does_not_match_fails_and_says_so(fleet, work_here):
    work_here(clerk.replace(name=team.name))
    fleet.runner.start("ship", run_id="r")
    assert "belongs to the team" in str(fleet.runner.wait("r").error)
    assert deliveries(finished_history(fleet, "r")) == [1]


def test_any_runner_streams_a_workers_token_deltas(fleet, work_here):
    work_here()
    fleet.runner.start("wait", run_id="r")
    seen = []
    for event in fleet.new_runner().follow("r"):
        seen.append(event)
        if isinstance(event, events.ToolCallStartedEvent) and event.tool == "wait":
            fleet.open("r")
    deltas = [event for event in seen if isinstance(event, events.TextDeltaEvent)]
    assert "".join(event.text for event in deltas if event.path == ("shop",)) == DONE
    assert [event for event in seen if event not in deltas] == fleet.runner.events("r")


def test_the_cluster_script_serves_a_run_and_stops_everything(fleet):
    command = [sys.executable, cluster.__file__, fleet.target, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            banner = "".join(process.stdout.readline() for _ in range(6))
            url = re.search(r"http://\S+", banner)[0]
            body = json.dumps({"input": "ship", "run_id": "r"}).encode()
            urllib.request.urlopen(f"{url}/v1/runs", body).close()
            with urllib.request.urlopen(f"{url}/v1/runs/r?wait=30") as response:
                assert json.load(response)["output"] == DONE
            assert f"pid {fleet.ledger('r')[0][1]} " in banner
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert not any(cluster.is_listening(int(port)) for port in re.findall(r"127.0.0.1:(\d+)", banner))


def test_wrong_settings_give_clear_errors(tmp_path):
    def work(**settings):
        with Runner(team, db=tmp_path / "runs.db", workers=Temporal(**settings)) as runner:
            Worker(runner).run()

    with pytest.raises(ConfigError, match="HOST:PORT"):
        Temporal("http://localhost:7233")
    with pytest.raises(ConfigError, match="workers=Temporal"):
        Worker(Runner(team))
    with pytest.raises(RetinueError, match=r"absent.*Check the namespace"):
        work(address=temporal().address, namespace="absent")
    with pytest.raises(RetinueError, match="Check that it is running") as caught:
        work(address=f"127.0.0.1:{cluster.free_port()}", api_key="hunter2")
    assert "hunter2" not in str(caught.value)
