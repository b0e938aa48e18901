import asyncio
import contextlib
import json
import signal
import subprocess
import sys

import pytest
from evaluating.shop import clerk, team

from retinue import Agent, Caller, ConfigError, Deny, File, Handoff, ModelError, NotFoundError, Quota, Runner, workflow
from retinue.evals import Case, add_cases, case_from_run, evaluate, load_report, read_cases
from retinue.testing import ScriptedModel, call

SAID = {"said": lambda case, result: result.text == case.expected}


def only_trial(member, case, **options):
    (trial,) = evaluate(Runner(member), [case], **{"scorers": SAID, **options}).trials
    return trial


def test_trials_stay_out_of_runs_inboxes_usage_and_quotas(opened, db):
    runner = opened(clerk(), db=db, quota=Quota(runs=1))
    cases = [Case("hello", "hello"), Case("close A", "?", user_id="ada"), Case("a", "b", replies=["b"], state={"n": 1})]
    report = evaluate(runner, cases, trials=2, name="nightly", tenant="acme")
    assert (report.score(), runner.runs(all_tenants=True)) == (pytest.approx(2 / 3), [])
    assert (runner.inbox(Caller("ada", tenant="acme")), runner.usage(tenant="acme").model_calls) == ([], 0)
    assert runner.usage(tenant="acme", trial="nightly").model_calls == report.usage.model_calls == 8
    assert {run.trial for run in runner.runs(tenant="acme", trial="nightly")} == {"nightly"}
    assert load_report(runner, "nightly", tenant="acme") == report
    with pytest.raises(NotFoundError):
        load_report(runner, "nightly")
    runner.delete(user_id="ada", tenant="acme")
    assert list(load_report(runner, "nightly", tenant="acme").by_case) == [cases[0].id, cases[2].id]


def test_no_more_trials_run_at_once_than_asked():
    running, most, progress, full = set(), [], [], asyncio.Event()

    @workflow
    async def wait(ctx, input):
        running.add(input)
        most.append(len(running))
        if len(running) == 3:
            full.set()
        await full.wait()
        running.remove(input)
        return input

    cases = [Case(str(n), str(n)) for n in range(9)]
    evaluate(Runner(wait), cases, concurrency=3, progress=lambda *counts: progress.append(counts))
    assert (max(most), progress) == (3, [(n, 9) for n in range(10)])


@pytest.mark.parametrize(
    ("rule", "output"),
    [(True, "closed A"), (["close"], "closed A"), (["refund"], "denied"), (lambda request: Deny("No way"), "No way")],
)
def test_a_rule_answers_approvals(rule, output):
    assert output in only_trial(team(), Case("close A", approve=rule)).output


def test_what_a_case_cannot_answer_fails_the_trial_and_says_what_to_add(paid):
    assert "Give the case an approve rule" in only_trial(team(), Case("close A")).error
    assert "'Which order?', and the user had no reply left" in only_trial(team(), Case("ask")).error
    unknown = only_trial(team(), Case("refund A", tool_results=[]))
    assert (unknown.passed, 'refund(order="A"), which is not in' in unknown.error, paid) == (False, True, [])


def test_a_scripted_user_answers_questions_and_takes_further_turns(paid):
    seen = []
    results = [{"tool": "refund", "arguments": {"order": "A"}, "result": text} for text in ("first", "second")]
    results.append({"tool": "close", "result": "whatever"})
    case = Case("ask; refund A", replies=["Order A.", "refund A; close B"], tool_results=results)
    trial = only_trial(clerk(), case, scorers={"all": lambda case, result: not seen.append(result)})
    assert [message.text for message in seen[0].conversation] == [
        *("ask; refund A", "Which order?", "Order A.", "Order A. | first", "refund A; close B", "second | whatever")
    ]
    assert (trial.usage.model_calls, paid) == (6, [])


def test_a_model_plays_the_user_until_it_stops_and_is_counted_apart():
    user = ScriptedModel("ask", "Order A.", "thanks", "Bye. ###STOP###")
    trial = only_trial(clerk(), Case(user="You are Ada.", expected="thanks"), user_model=user)
    assert (trial.passed, trial.usage.model_calls, trial.user_usage.model_calls) == (True, 3, 4)
    assert [(m.role, m.text) for m in user.requests[1].messages[1:]] == [("assistant", "ask"), ("user", "Which order?")]
    endless = ScriptedModel(respond=lambda _: "more")
    assert only_trial(clerk(), Case("hi", user="Ada", max_turns=3), user_model=endless).usage.model_calls == 3


def test_a_played_user_that_fails_is_not_held_against_the_member(opened, file):
    runner, cases = opened(clerk(), db=file), [Case("hi", "hi", user="Ada")]
    broken = evaluate(runner, cases, name="n", user_model=ScriptedModel(ModelError("down")))
    assert (broken.score(), len(broken.errors)) == (None, 1)
    assert evaluate(runner, cases, name="n", user_model=ScriptedModel("###STOP###")).score() == 1


def test_a_case_from_a_run_begins_where_it_did_and_calls_no_tool(opened, db, paid, tmp_path):
    greeter = Agent(name="greeter", model=ScriptedModel(respond=lambda _: call("transfer_to_clerk")))
    agent = clerk(instructions=lambda ctx: f"{ctx.user_id} {ctx.metadata} {ctx.state}")
    runner = opened(Handoff(name="desk", members=[greeter, agent]), db=db)
    who = {"session_id": "s", "user_id": "ada", "metadata": {"plan": "pro"}}
    runner.run("refund A", **who)
    sent = len(agent.model.requests)
    run = runner.run(
        ["ask; close B; refund C", File(media_type="image/png", data=b"\x89PNG")], state={"page": "cart"}, **who
    )
    for reply in ("Order B.", True):
        run = runner.resume(run.run_id, answers={run.pending[0].id: reply})
    runner.run("refund D", **who)
    effects, original = list(paid), agent.model.requests[sent : sent + 4]

    add_cases(tmp_path / "cases.yaml", [case_from_run(runner, run.run_id)])
    report = evaluate(runner, read_cases(tmp_path / "cases.yaml"))

    def shown(requests):
        return [(r.instructions, [(m.role, m.text, m.files) for m in r.messages]) for r in requests]

    assert (report.score("exact"), paid, len(greeter.model.requests)) == (1, effects, 1)
    assert shown(agent.model.requests[-4:]) == shown(original)
    assert len(runner.history("s")) == len(agent.model.requests[sent + 5].messages) + 1


def test_a_trial_is_sent_its_signals_and_waits_only_for_a_short_timer(opened):
    @workflow
    async def ship(ctx, seconds):
        await ctx.sleep(seconds)
        return [await ctx.receive("paid"), await ctx.receive("paid")]

    runner = opened(ship)
    runner.run(0.001, run_id="r")
    for amount in (3, [4]):
        runner.signal("r", "paid", amount)
    while runner.resume("r").status == "paused":
        pass
    passed, unsent, long = evaluate(runner, [case_from_run(runner, "r"), Case(0, []), Case(3600, [])]).trials
    assert (passed.output, "the case's signals" in unsent.error, "sleeps for longer" in long.error) == (
        [3, [4]],
        True,
        True,
    )
    assert runner.runs(trial=runner.get(long.run_id).trial, status="paused") == []


def test_a_question_expires_if_it_is_left_or_is_answered_too_late():
    @workflow
    async def hurry(ctx, input):
        with contextlib.suppress(TimeoutError):
            await ctx.ask("Quick?", expires=1e-6)
        return await ctx.ask("And now?")

    cases = [Case("go", "b", answers=[first, "b"]) for first in (None, "a")]
    assert evaluate(Runner(hurry), cases).score() == 1


def test_a_bad_run_is_never_expected_again(opened):
    runner = opened(clerk())
    runner.run("hello", run_id="r")
    runner.feedback("r", 0)
    assert case_from_run(runner, "r").to_dict() == {"id": "r", "input": "hello", "tool_results": []}
    runner.feedback("r", 0, "It was curt.")
    assert "It was curt." in case_from_run(runner, "r").rubric
    assert case_from_run(runner, "r", contains="Hi").rubric is None


def test_a_named_evaluation_does_only_what_is_missing_or_has_changed(opened, db):
    runner = opened(agent := clerk(), db=db)

    def model_calls(cases, **options):
        before = len(agent.model.requests)
        report = evaluate(runner, cases, name="n", **options)
        return len(agent.model.requests) - before, report.score()

    a, b = Case("a", "a", id="a"), Case("b", "c", id="b", replies=["c"])
    assert model_calls([a, b]) == (3, 1)
    assert model_calls([b, a], trials=2) == (3, 1)
    assert model_calls([a, b], scorers={"mine": lambda case, result: 1 / 0}) == (0, None)
    assert model_calls([a, b], scorers={"mine": lambda case, result: len(result.conversation) == 2}) == (0, 0.5)
    assert model_calls([a, b], scorers={"mine": lambda case, result: len(result.conversation) > 1}) == (0, 1)
    assert model_calls([Case("x", "a", id="a"), b]) == (1, 0.5)
    assert model_calls([a, b], restart=True) == (3, 1)
    assert len(runner.runs(trial="n")) == 3


def test_a_changed_member_cannot_inherit_anothers_trials(opened, file):
    evaluate(opened(clerk(), db=file), [Case("a", "a")], name="n")
    with pytest.raises(ConfigError, match="another name"):
        evaluate(opened(clerk(instructions="Be brief."), db=file), [Case("a", "a")], name="n")


PROGRAM = """
import json, os, signal, sys
from retinue import Agent, Runner
from retinue.evals import Case, evaluate
from retinue.testing import ScriptedModel, call

db, last, count = sys.argv[1], sys.argv[2], int(sys.argv[3])

def double(n: int) -> int:
    with open(db + ".calls", "a") as calls:
        print(n, file=calls)
    if str(n) == last:
        os.kill(os.getpid(), signal.SIGKILL)
    return 2 * n + (n % 7 == 0)

def respond(request):
    message = request.messages[-1]
    return message.text if message.role == "tool" else call("double", n=int(message.text))

with Runner(Agent(name="a", tools=[double], model=ScriptedModel(respond=respond)), db=db) as runner:
    report = evaluate(runner, [Case(str(n), str(2 * n)) for n in range(count)], name="big")
print(json.dumps({**report.to_dict(), "created": 0}))
"""


def test_an_evaluation_that_is_killed_repeats_no_finished_trial_and_reports_the_same(tmp_path, count=60):
    def run(db, last):
        command = [sys.executable, "-c", PROGRAM, tmp_path / db, str(last), str(count)]
        return subprocess.run(command, capture_output=True, text=True)

    assert run("broken", count // 2).returncode == -signal.SIGKILL
    finished = {trial.input for trial in load_report(Runner(db=tmp_path / "broken"), "big").trials}
    before = len((tmp_path / "broken.calls").read_text().split())
    resumed, unbroken = (json.loads(run(db, None).stdout) for db in ("broken", "unbroken"))
    assert count // 4 < len(finished) < count
    assert finished.isdisjoint((tmp_path / "broken.calls").read_text().split()[before:])
    assert (resumed, resumed["finished"]) == (unbroken, count)
