import asyncio
import time

import pytest
from pydantic import BaseModel, field_validator
from tenants.support import ADA, ADMIN, HERS, MANAGER, answering, billing, calling

from retinue import (
    Agent,
    Approve,
    Caller,
    ConfigError,
    Deny,
    ForbiddenError,
    Hooks,
    NotFoundError,
    RunError,
    Team,
    Tool,
    ask_user,
    tool,
    workflow,
)
from retinue.core.errors import OutcomeUnknownError
from retinue.testing import call, replay
from retinue.tools import OpenAPI, Toolset


def answers_of(runner, run):
    return [event for event in runner.events(run.run_id, tenant="acme") if event.type == "input_answered"]


def test_only_another_person_with_the_role_approves_and_is_on_record(opened, db):
    paid = []
    runner = opened(billing(paid, approvers=["manager", "cfo"]), db=db)
    paused = runner.run("Refund me", **HERS)
    assert paused.pending[0].approvers == ("manager", "cfo")
    updated = runner.get(paused.run_id, **HERS).updated
    herself = Caller("ada", tenant="acme", roles=["manager", "admin"])
    for caller in (ADA, herself, ADMIN, Caller("eve", tenant="acme")):
        assert runner.inbox(caller) == []
        for answer in (True, False, Approve(arguments={"amount": 1})):
            with pytest.raises(ForbiddenError, match="manager"):
                runner.resume(paused.run_id, answers=answering(paused, answer), by=caller)
    with pytest.raises(NotFoundError):
        runner.resume(paused.run_id, answers=answering(paused), by=Caller("max", tenant="bolt", roles=["manager"]))
    assert (paid, answers_of(runner, paused)) == ([], [])
    assert runner.get(paused.run_id, **HERS).updated == updated

    before = time.time()
    assert runner.resume(paused.run_id, answers=answering(paused), by=MANAGER).output == "refunded 900"
    (answer,) = answers_of(runner, paused)
    assert (answer.by, runner.inbox(MANAGER)) == ("max", [])
    assert before <= answer.time <= time.time()
    assert runner.resume(paused.run_id, answers=answering(paused), by=MANAGER).status == "completed"
    assert paid == [("acme", 900)]


def test_a_request_with_no_approvers_is_for_its_user_or_an_admin(opened):
    runner = opened(billing([]))
    for caller in (ADA, ADMIN):
        paused = runner.run("Refund me", **HERS)
        assert [run.run_id for run in runner.inbox(caller)] == [paused.run_id]
        with pytest.raises(NotFoundError):
            runner.resume(paused.run_id, answers=answering(paused), by=MANAGER)
        assert runner.resume(paused.run_id, answers=answering(paused), by=caller).status == "completed"


def test_an_approver_may_not_answer_the_users_own_question(opened):
    refund = billing([], approvers=["manager"]).tools[0]
    model = calling(call("refund", amount=900), call("ask_user", question="Why?"))
    runner = opened(Agent(name="desk", tools=[refund, ask_user], model=model))
    paused = runner.run("Refund me", **HERS)
    answers = {request.id: True if request.approvers else "Because" for request in paused.pending}
    with pytest.raises(ForbiddenError):
        runner.resume(paused.run_id, answers=answers, by=MANAGER)
    assert answers_of(runner, paused) == []


def test_the_inbox_pages_through_a_callers_own_runs_and_those_of_their_roles(opened, db):
    guarded, plain = (billing([], approvers=roles).tools[0] for roles in (["manager"], []))

    class Either(Toolset):
        async def tools(self, ctx):
            return [guarded if ctx.metadata["guarded"] else plain]

    runner = opened(Agent(name="desk", tools=[Either()], model=calling(call("refund", amount=9))), db=db)
    for number, (user, is_guarded) in enumerate(
        [("ada", 1), ("max", 0), ("max", 1), ("ada", 0), ("bob", 1), ("max", 1)]
    ):
        runner.run("Refund me", run_id=str(number), tenant="acme", user_id=user, metadata={"guarded": is_guarded})
    pages = [runner.inbox(MANAGER, limit=1)]
    while pages[-1]:
        pages.append(runner.inbox(MANAGER, limit=1, before=pages[-1][-1].run_id))
    assert [run.run_id for page in pages for run in page] == ["4", "1", "0"]
    assert [run.run_id for run in runner.inbox(ADMIN)] == ["3", "1"]


def test_running_a_call_in_doubt_again_needs_its_approvers_too(opened):
    @tool(requires_approval=True, approvers=["manager"])
    def refund(amount: int) -> str:
        """Give money back."""
        raise OutcomeUnknownError("the bank hung up")

    runner = opened(Agent(name="desk", tools=[refund], model=calling(call("refund", amount=900))))
    paused = runner.run("Refund me", **HERS)
    with pytest.raises(RunError):
        runner.resume(paused.run_id, answers=answering(paused, Approve(arguments={"amount": 5})), by=MANAGER)
    doubt = runner.resume(paused.run_id, by=ADA)
    assert [(r.kind, r.approvers, r.arguments) for r in doubt.pending] == [("in_doubt", ("manager",), {"amount": 5})]
    with pytest.raises(ForbiddenError):
        runner.resume(paused.run_id, answers=answering(doubt), by=ADA)


def test_changed_arguments_reach_the_hooks_the_tool_and_the_model(opened, db):
    paid, hooked = [], []
    hooks = [Hooks(before_tool=lambda ctx, call: hooked.append(dict(call.arguments)))]
    runner = opened(billing(paid, hooks=hooks), db=db)
    paused = runner.run("Refund me", session_id="s", **HERS)
    changed = answering(paused, Approve(arguments={"amount": 400}))
    done = runner.resume(paused.run_id, answers=changed, by=ADA)
    assert (paid, hooked) == ([("acme", 400)], [{"amount": 400}])
    assert "changed" in done.output and '{"amount":400}' in done.output and done.output.endswith("refunded 400")
    assert runner.history("s", **HERS)[2].text == done.output
    assert runner.resume(paused.run_id, answers=changed, by=ADA).output == done.output
    with pytest.raises(ConfigError, match="different answer"):
        runner.resume(paused.run_id, answers=answering(paused), by=ADA)


class Transfer(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def is_even(cls, amount):
        assert amount % 2 == 0, "it must be even"
        return amount


@tool(requires_approval=True)
def send(transfer: Transfer) -> int:
    """Send money."""
    return transfer.amount


class Later(Toolset):
    async def tools(self, ctx):
        parameters = {"properties": {"amount": {"type": "integer"}}, "required": ["amount"]}
        return [
            Tool.from_schema(
                name="send", parameters=parameters, function=lambda ctx, given: given["amount"], requires_approval=True
            )
        ]


@pytest.mark.parametrize(
    ("offered", "asked", "wrong"),
    [
        (send, {"transfer": {"amount": 2}}, [{"transfer": {"amount": 3}}, {}, {"transfer": {"amount": 2}, "to": "me"}]),
        (Later(), {"amount": 2}, [{"amount": "lots"}, {}, [4], {"amount": object()}]),
    ],
    ids=["function", "toolset"],
)
def test_changed_arguments_that_do_not_fit_are_refused_at_any_depth(opened, file, offered, asked, wrong):
    bank = Agent(name="bank", tools=[offered], model=calling(call("send", **asked)))
    team = Team(name="lead", members=[bank], model=calling(call("ask_bank", task="Pay")))
    paused, runner = opened(team, db=file).run("Pay", **HERS), opened(team, db=file)
    for arguments in wrong:
        with pytest.raises(ConfigError, match="arguments"):
            runner.resume(paused.run_id, answers=answering(paused, Approve(arguments=arguments)), by=ADA)
    assert (answers_of(runner, paused), runner.get(paused.run_id, **HERS).status) == ([], "paused")
    assert runner.resume(paused.run_id, answers=answering(paused, Approve()), by=ADA).output == "2"


@pytest.mark.parametrize(
    "options", [{"approvers": "manager"}, {"approvers": [""]}, {"approvers": ["a"], "requires_approval": False}]
)
def test_approvers_that_would_guard_nothing_are_refused(options):
    with pytest.raises(ConfigError, match="approvers"):
        tool(**{"requires_approval": True, **options})(send.function)


def test_a_member_and_an_api_take_approvers_too(opened):
    document = {"openapi": "3.1.0", "paths": {"/refunds": {"post": {"operationId": "refund"}}}}
    api = OpenAPI(document, base_url="http://127.0.0.1:1", requires_approval=True, approvers=["cfo"])
    tools = [api, billing([]).as_tool(approvers=["manager"])]
    desk = Agent(name="desk", tools=tools, model=calling(call("refund"), call("ask_billing", task="Pay")))
    assert {r.tool: r.approvers for r in opened(desk).run("Go").pending} == {
        "refund": ("cfo",),
        "ask_billing": ("manager",),
    }


def test_a_run_with_changed_arguments_can_be_replayed(opened):
    runner = opened(billing(paid := [], approvers=["manager"]))
    paused = runner.run("Refund me", **HERS)
    done = runner.resume(paused.run_id, answers=answering(paused, Approve(arguments={"amount": 4})), by=MANAGER)
    assert (replay(runner, done.run_id, tenant="acme").output, paid) == (done.output, [("acme", 4)])


def test_changed_arguments_that_only_the_running_tool_can_refuse_do_not_run_it(opened):
    class Bank(Toolset):
        async def tools(self, ctx):
            return [send]

    runner = opened(Agent(name="desk", tools=[Bank()], model=calling(call("send", transfer={"amount": 2}))))
    paused = runner.run("Pay")
    odd = Approve(arguments={"transfer": {"amount": 3}})
    assert "it must be even" in runner.resume(paused.run_id, answers=answering(paused, odd)).output


@pytest.mark.parametrize("reply", [float("nan"), (1, {2: b"\xff"}), "\ud800\0", 2**70], ids=ascii)
def test_an_answer_of_any_kind_is_not_taken_for_a_different_one(opened, file, reply):
    @workflow
    async def form(ctx, text: str) -> str:
        return ascii(await ctx.ask("Well?"))

    runner = opened(form, db=file)
    paused = runner.run("Hi")
    assert [runner.resume(paused.run_id, answers=answering(paused, reply)).output for _ in range(2)] == [
        ascii(reply)
    ] * 2


def three_payments(paid, working, go):
    @tool(requires_approval=True)
    async def pay(number: int) -> str:
        """Pay."""
        working.set()
        await go.wait()
        paid.append(number)
        return "paid"

    return Agent(name="desk", tools=[pay], model=calling(*(call("pay", number=number) for number in range(3))))


@pytest.mark.parametrize("background", [True, False], ids=["background", "waiting"])
def test_answers_that_come_while_the_run_is_busy_are_all_heeded(opened, shared_db, background):
    async def main():
        paid, working, go = [], asyncio.Event(), asyncio.Event()
        first, *others = (opened(three_payments(paid, working, go), db=shared_db) for _ in range(3))
        paused = await first.run_async("Pay", run_id="r", **HERS)
        ids = [request.id for request in paused.pending]
        await first.resume_async("r", answers={ids[0]: True}, by=ADA, background=True)
        await working.wait()
        late = [
            asyncio.ensure_future(runner.resume_async("r", answers={id: answer}, by=ADMIN, background=background))
            for runner, id, answer in zip(others, ids[1:], [True, Deny("no")], strict=True)
        ]
        if background:
            assert [run.status for run in await asyncio.gather(*late)] == ["running"] * 2
            with pytest.raises(ConfigError, match="different answer"):
                await first.resume_async("r", answers={ids[2]: True}, by=ADA)
        go.set()
        await asyncio.gather(*late)
        assert (await first.wait_async("r", **HERS)).status == "completed"
        assert sorted(paid) == [0, 1]

    asyncio.run(main())


def test_an_answer_outlives_the_process_that_took_it(opened, file):
    async def main():
        paid, working, go = [], asyncio.Event(), asyncio.Event()
        first, second = (opened(three_payments(paid, working, go), db=file) for _ in range(2))
        ids = [request.id for request in (await first.run_async("Pay", run_id="r")).pending]
        await first.resume_async("r", answers={ids[0]: True}, background=True)
        await working.wait()
        await second.resume_async("r", answers={ids[1]: True, ids[2]: True}, background=True)
        await second.__aexit__(Exception, None, None)
        go.set()
        await first.close_async()
        assert (await first.resume_async("r")).status == "completed"
        assert sorted(paid) == [0, 1, 2]

    asyncio.run(main())


def test_of_two_different_answers_at_once_the_one_that_was_accepted_stands(opened, shared_db):
    async def main():
        paid = []
        runners = [opened(billing(paid), db=shared_db) for _ in range(2)]
        for _ in range(5):
            paid.clear()
            paused = await runners[0].run_async("Refund me")
            both = (
                r.resume_async(paused.run_id, answers=answering(paused, yes))
                for r, yes in zip(runners, [True, False], strict=True)
            )
            approval, denial = await asyncio.gather(*both, return_exceptions=True)
            assert sorted([isinstance(approval, ConfigError), isinstance(denial, ConfigError)]) == [False, True]
            assert (await runners[0].wait_async(paused.run_id)).status == "completed"
            assert bool(paid) == isinstance(denial, ConfigError)

    asyncio.run(main())
