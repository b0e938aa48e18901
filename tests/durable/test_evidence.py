"""What the journal keeps so that a person can see why a run went as it did."""

import contextlib
import functools
from dataclasses import dataclass

import pytest

from retinue import Agent, Hooks, ModelError, ModelResponse, RunError, Runner, workflow
from retinue.testing import ScriptedModel

SECRET = "sk-0123456789"


def events_of(runner, run_id, kind):
    return [event for event in runner.events(run_id) if event.type == kind]


def test_a_steps_arguments_are_kept_by_name_without_secrets(tmp_path, monkeypatch):
    @dataclass
    class Settings:
        dsn: str

    def send(to, api_key, options, *more, note=""):
        return "sent"

    @workflow
    async def mail(ctx, input):
        settings = ctx.dependencies["settings"]
        options = {"retries": 2, "Authorization": "abc", "with": [settings]}
        more = f"at {settings.dsn}", f"Bearer {SECRET}", "postgresql://app:hunter2@db/x", object()
        return await ctx.step(functools.partial(send, note="hi"), "ada", "k-1", options, *more, key="send")

    monkeypatch.setenv("MAIL_TOKEN", SECRET)
    with Runner(mail, db=tmp_path / "runs.db", dependencies={"settings": Settings("a-private-dsn")}) as runner:
        [started] = events_of(runner, runner.run("go").run_id, "step_started")
    assert started.arguments == {
        "to": "ada",
        "api_key": "<hidden>",
        "options": {"retries": 2, "Authorization": "<hidden>", "with": ["<settings>"]},
        "3": "at <settings>",
        "4": "Bearer <hidden>",
        "5": "postgresql://app:<hidden>@db/x",
        "6": "<object>",
        "note": "hi",
    }


@pytest.mark.parametrize(
    "large", ["x" * 100_000, list(range(50_000)), dict.fromkeys(range(50_000)), b"x" * 100_000], ids=type
)
def test_a_large_argument_is_cut_short(large):
    @workflow
    async def measure(ctx, input):
        return await ctx.step(len, large)

    with Runner(measure) as runner:
        [started] = events_of(runner, runner.run("go").run_id, "step_started")
    assert "…" in str(started.arguments) and len(started.to_json()) < 2500


def connect():
    raise ConnectionError("refused")


def post():
    try:
        connect()
    except OSError as error:
        raise RuntimeError("no ledger") from error


def test_a_failure_keeps_its_causes_and_their_places_through_a_replay():
    @workflow
    async def books(ctx, input):
        try:
            await ctx.call(posting, input)
        except RunError:
            await ctx.ask("Give up?")
            raise

    @workflow
    async def posting(ctx, input):
        await ctx.step(post)

    with Runner(books) as runner:
        paused = runner.run("go")
        with pytest.raises(RunError):
            runner.resume(paused.run_id, answers={paused.pending[0].id: "yes"})
        outer, inner = runner.get(paused.run_id).to_dict()["error"]["causes"]
    assert (outer["type"], outer["detail"], inner["type"]) == ("RuntimeError", "no ledger", "ConnectionError")
    assert outer["frames"][-1] == f"test_evidence.py:{post.__code__.co_firstlineno + 4} in post"
    assert inner["frames"][-1] == f"test_evidence.py:{connect.__code__.co_firstlineno + 1} in connect"


@pytest.mark.parametrize("hiding", ["from None", "a ModelError"])
def test_a_cause_that_may_hold_a_key_is_not_kept(hiding):
    def reply(request):
        try:
            raise ValueError(SECRET)
        except ValueError as error:
            if hiding == "from None":
                raise RuntimeError("it failed") from None
            raise ModelError("it failed", kind="auth") from error

    with Runner(Agent(name="a", model=ScriptedModel(respond=reply))) as runner:
        with contextlib.suppress(RunError):
            runner.run("go", run_id="r")
        [failed] = events_of(runner, "r", "run_failed")
    assert [cause.detail for cause in failed.error.causes] == ["it failed"]


@pytest.mark.parametrize(
    ("hooks", "expected"),
    [
        (Hooks(after_model=lambda ctx, response: None), None),
        (Hooks(after_model=lambda ctx, response: response), None),
        (Hooks(after_model=lambda ctx, response: ModelResponse(text="Other.")), "after_model"),
        (Hooks(before_model=lambda ctx, request: ModelResponse(text="Cached.")), "before_model"),
    ],
)
def test_a_reply_says_if_a_hook_gave_it(hooks, expected):
    with Runner(Agent(name="a", model=ScriptedModel("Mine."), hooks=[hooks])) as runner:
        [reply] = events_of(runner, runner.run("go").run_id, "model_call_completed")
    assert reply.replaced_by == expected
