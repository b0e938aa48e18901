"""Retinue's A2A server, as the official SDK's client sees it."""

import asyncio

import httpx2
import pytest
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from google.protobuf.json_format import MessageToDict
from serving.desk import desk
from serving.hosting import Api, Latch, frames, hosted, served
from starlette.applications import Starlette
from starlette.routing import Mount

from retinue import Agent, Caller, Hooks, Runner, tool, workflow
from retinue.server import create_app
from retinue.testing import ScriptedModel, call

CARD = "/.well-known/agent-card.json"
CALLERS = {
    "token-of-ada": Caller("ada", tenant="acme"),
    "token-of-bob": Caller("bob", tenant="acme"),
    "token-of-other-ada": Caller("ada", tenant="bolt"),
    "token-of-manager": Caller("max", tenant="acme", roles=["manager"]),
}


def ask(url, method, request, *, token=None, streaming=False):
    """What the SDK's client gives, as JSON."""

    async def main():
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
            client = await create_client(url, ClientConfig(httpx_client=http, streaming=streaming))
            answer = getattr(client, method)(request)
            return (
                MessageToDict(await answer) if asyncio.iscoroutine(answer) else [MessageToDict(a) async for a in answer]
            )

    return asyncio.run(main())


def message(text, at_once=False, **ids):
    parts = [text if isinstance(text, a2a.Part) else a2a.Part(text=text)]
    said = a2a.Message(message_id="m", role=a2a.Role.ROLE_USER, parts=parts, **ids)
    return a2a.SendMessageRequest(message=said, configuration={"return_immediately": at_once})


def send(url, text, token=None, **options):
    return ask(url, "send_message", message(text, **options), token=token)[0]["task"]


def gist(task):
    parts = task["artifacts"][0]["parts"] if "artifacts" in task else task["status"]["message"]["parts"]
    return task["status"]["state"].removeprefix("TASK_STATE_"), parts[0]["text"]


def test_each_member_has_a_card_and_is_served_wherever_the_app_is_mounted():
    greeter = Agent(name="the greeter", description="Says hello.", model=ScriptedModel("Hello."))
    with Runner(desk) as first, Runner(greeter) as second:
        app = Starlette(routes=[Mount("/agents", create_app([first, second], tokens=CALLERS))])
        with hosted(app) as root, Api(url := f"{root}/agents") as nobody:
            card = nobody.get(CARD).json()
            assert [skill["id"] for skill in card["skills"]] == ["desk", "the greeter"]
            assert card["securitySchemes"]["bearer"] == {"httpAuthSecurityScheme": {"scheme": "Bearer"}}
            assert nobody.post("/a2a", json={}).status_code == nobody.post(f"/a2a/desk{CARD}").status_code == 401
            assert nobody.get(f"/a2a/nobody{CARD}").status_code == 404
            assert gist(send(url, "hi", "token-of-ada")) == ("COMPLETED", "Desk: Billing: Clerk: hi")
            assert gist(send(f"{url}/a2a/the%20greeter", "hi", "token-of-ada")) == ("COMPLETED", "Hello.")


def test_a_question_is_input_required_and_is_answered_after_a_restart(tmp_path):
    with served(desk, tmp_path / "runs.db") as api:
        task = send(api.url, "question")
        assert gist(task) == ("INPUT_REQUIRED", "Which order?")
    with served(desk, tmp_path / "runs.db") as api:
        done = send(api.url, "A-7", task_id=task["id"])
        assert gist(done) == ("COMPLETED", "Desk: Billing: Clerk: A-7")
        assert [said["parts"][0]["text"] for said in done["history"]] == ["question", "Which order?", "A-7"]
        assert api.settled(task["id"])["session_id"] == task["contextId"]
        with pytest.raises(a2a.UnsupportedOperationError, match="is completed"):
            send(api.url, "More", task_id=task["id"])


def test_only_a_plain_yes_approves():
    with served(desk) as api:
        task = send(api.url, "refund")
        assert gist(task)[1] == 'May clerk call refund({"order":"A-7","amount":12.5})? Answer yes or no.'
        with pytest.raises(a2a.InvalidParamsError, match='"yes" or "no"'):
            send(api.url, "Yes, but half", task_id=task["id"])
        assert "refunded 12.5" in gist(send(api.url, " Yes.", task_id=task["id"]))[1]
        assert "too much" in gist(send(api.url, "no: too much", task_id=send(api.url, "refund")["id"]))[1]


def test_a_stream_gives_the_task_then_pieces_then_the_whole_output():
    async def pause(ctx, request):
        await asyncio.sleep(0.2)

    poet = Agent(name="poet", model=ScriptedModel("Roses are red."), hooks=[Hooks(before_model=pause)])
    with served(poet) as api:
        first, *_, whole, last = ask(api.url, "send_message", message("Go"), streaming=True)
    assert "task" in first and last["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"
    assert whole["artifactUpdate"]["artifact"]["parts"] == [{"text": "Roses are red."}]
    assert whole["artifactUpdate"]["lastChunk"] and "append" not in whole["artifactUpdate"]


def test_a_timer_or_a_signal_is_not_input_required():
    @workflow
    async def waiter(ctx, input):
        await (ctx.sleep(0.05) if input == "timer" else ctx.receive("paid"))
        return "Awake."

    with served(waiter) as api:
        assert gist(send(api.url, "timer")) == ("COMPLETED", "Awake.")
        id = send(api.url, "signal", at_once=True)["id"]
        assert api.settled(id)["status"] == "paused"
        assert gist(ask(api.url, "get_task", a2a.GetTaskRequest(id=id))) == (
            "WORKING",
            "Waiting for the signal 'paid'.",
        )
        with pytest.raises(a2a.UnsupportedOperationError, match="not waiting for anything"):
            send(api.url, "paid", task_id=id)


def test_a_subscription_lasts_through_a_pause_until_the_task_ends():
    with served(desk) as api:
        id = send(api.url, "question")["id"]
        call = {"jsonrpc": "2.0", "id": 1, "method": "SubscribeToTask", "params": {"id": id}}
        with api.stream("POST", "/a2a", json=call) as response:
            updates = (frame["data"]["result"] for frame in frames(response))
            assert gist(next(updates)["task"]) == ("INPUT_REQUIRED", "Which order?")
            send(api.url, "A-7", task_id=id)
            states = [update["statusUpdate"]["status"]["state"] for update in updates if "statusUpdate" in update]
    assert set(states[:-1]) == {"TASK_STATE_WORKING"} and states[-1] == "TASK_STATE_COMPLETED"


def test_a_task_is_cancelled_and_listed(tmp_path):
    with served(desk) as api:
        latch, done = Latch(tmp_path), [send(api.url, "hi")["id"] for _ in range(2)]
        id = send(api.url, latch.task, at_once=True)["id"]
        latch.reached()
        assert ask(api.url, "cancel_task", a2a.CancelTaskRequest(id=id))["status"]["state"] == "TASK_STATE_CANCELED"
        with pytest.raises(a2a.TaskNotCancelableError):
            ask(api.url, "cancel_task", a2a.CancelTaskRequest(id=done[0]))
        page = ask(api.url, "list_tasks", a2a.ListTasksRequest(page_size=2))
        rest = ask(api.url, "list_tasks", a2a.ListTasksRequest(page_token=page["nextPageToken"]))
        assert [task["id"] for task in page["tasks"] + rest["tasks"]] == [id, *reversed(done)]
        assert ask(api.url, "list_tasks", a2a.ListTasksRequest(status="TASK_STATE_COMPLETED"))["totalSize"] == 2


def test_a_task_keeps_to_its_tenant_its_user_and_its_approvers():
    @tool(requires_approval=True, approvers=["manager"])
    def pay() -> str:
        """Pay."""
        return "Paid."

    shop = Agent(name="shop", tools=[pay], model=ScriptedModel(call("pay"), "It is paid."))
    with served(shop, tokens=CALLERS) as api:
        task = send(api.url, "Pay", "token-of-ada")
        assert gist(task) == ("INPUT_REQUIRED", "Waiting for someone with the role manager to answer.")
        for token in ("token-of-bob", "token-of-other-ada"):
            assert "tasks" not in ask(api.url, "list_tasks", a2a.ListTasksRequest(tenant="acme"), token=token)
            for method, request in {
                "get_task": a2a.GetTaskRequest(id=task["id"], tenant="acme"),
                "cancel_task": a2a.CancelTaskRequest(id=task["id"]),
                "subscribe": a2a.SubscribeToTaskRequest(id=task["id"]),
                "send_message": message("yes", task_id=task["id"]),
            }.items():
                with pytest.raises(a2a.TaskNotFoundError):
                    ask(api.url, method, request, token=token, streaming=True)
        with pytest.raises(a2a.UnsupportedOperationError):
            send(api.url, "yes", "token-of-ada", task_id=task["id"])
        assert gist(send(api.url, "yes", "token-of-manager", task_id=task["id"])) == ("COMPLETED", "It is paid.")


@pytest.mark.parametrize("hide", [[], ["errors"]])
def test_a_failure_is_told_unless_the_server_hides_errors(hide):
    with served(desk, tokens=CALLERS, hide=hide) as api:
        task = send(api.url, "fail", "token-of-ada")
    assert gist(task)[0] == "FAILED" and ("the ledger is locked" in str(task)) == (not hide)


def test_bad_calls_get_the_protocols_errors():
    def sending(**fields):
        said = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}], **fields}
        return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": said}}

    cases = [
        ([], -32600),
        ({"jsonrpc": "2.0", "id": 1, "method": "Send"}, -32601),
        ({"jsonrpc": "2.0", "id": 1, "method": "message/send"}, -32009),
        ({"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": []}}, -32602),
        (sending(parts=[]), -32602),
        (sending(parts=[{}]), -32602),
        (sending(parts=[{"text": ""}]), -32602),
        (sending(contextId="a/b"), -32602),
        (sending(parts=[{"raw": "AAEC", "mediaType": "application/zip"}]), -32005),
    ]
    with served(desk) as api:
        assert [api.post("/a2a", json=body).json()["error"]["code"] for body, _ in cases] == [c for _, c in cases]
        for body in (b"{", b"[" * 100_000):
            assert api.post("/a2a", content=body).json()["error"]["code"] == -32700
        assert api.post("/a2a", content=b"hi", headers={"Content-Type": "text/plain"}).json()["error"]["code"] == -32005
        assert api.ids() == []
