"""Retrieval from the command line, the server, agent files and the example."""

import json
import runpy
from contextlib import ExitStack

import pytest
from agent_files.support import loaded, retinue
from programs import ROOT
from retrieval.support import obedient
from serving.hosting import Api, refusal, served

from retinue import Agent, Caller, ConfigError, Runner
from retinue.testing import ScriptedModel, call
from retinue.tools import Knowledge, Memory

TELLER = Agent(name="a", tools=[Memory()], model=obedient(tell=call("remember", text="Likes \x1b[31m tea.")))


def test_the_index_command_shows_progress_and_names_what_it_left_out(docs, tmp_path):
    folder = docs({"a.md": "Tea is free.", "b\x1b[31m.pdf": "Not a PDF."})
    first = retinue(tmp_path, "index", "docs", "--db", "k.db")
    assert (first.returncode, first.stdout) == (0, "Indexed 1 file; 0 unchanged, 0 removed, 1 left out.\n")
    assert "Reading files: 2 of 2" in first.stderr and ".pdf: it is damaged" in first.stderr
    assert "\x1b" not in first.stderr
    assert Knowledge(folder, db=tmp_path / "k.db").index().unchanged == ["docs/a.md"]
    folder.rename(tmp_path / "moved")
    removed = retinue(tmp_path, "index", "docs", "--db", "k.db", "--remove", "--json")
    assert json.loads(removed.stdout)["removed"] == ["docs/a.md"]
    assert Knowledge(db=tmp_path / "k.db").search("tea") == []


def test_memories_are_listed_corrected_and_deleted_from_the_command_line(tmp_path):
    def memories(*words):
        return retinue(tmp_path, "memories", *words, "--user", "ada", "--tenant", "acme", "--db", "runs.db")

    with Runner(TELLER, db=tmp_path / "runs.db") as runner:
        runner.run("tell", user_id="ada", tenant="acme", run_id="r1")
        id, _, run_id, text = memories("list").stdout.split(maxsplit=3)
        assert run_id == "r1" and text.startswith("Likes") and "\x1b" not in text
        memories("correct", id, "Likes coffee.")
        assert [memory.text for memory in runner.memories(user_id="ada", tenant="acme")] == ["Likes coffee."]
        assert [memories("delete", id).returncode for _ in range(2)] == [0, 2]


def test_on_the_server_a_memory_is_its_users_and_their_admins_alone(tmp_path):
    callers = {
        "ada": Caller("ada", tenant="acme"),
        "bob": Caller("bob", tenant="acme"),
        "boss": Caller("boss", tenant="acme", roles=["admin"]),
        "rival": Caller("ada", tenant="bolt", roles=["admin"]),
    }

    async def authenticate(request):
        return callers.get(request.headers.get("authorization", "").removeprefix("Bearer "))

    with served(TELLER, tmp_path / "runs.db", authenticate=authenticate) as api, ExitStack() as stack:
        ada, bob, boss, rival = (stack.enter_context(Api(api.url, name)) for name in callers)
        ada.run("tell", run_id="r1")
        (memory,) = ada.get("/v1/memories").json()["memories"]
        path = f"/v1/memories/{memory['id']}"
        assert (memory["run_id"], memory["tenant"]) == ("r1", "acme")
        for other in (bob, rival):
            assert other.get("/v1/memories").json() == {"memories": []}
            assert (
                refusal(other.patch(path, json={"text": "Mine."})) == refusal(other.delete(path)) == (404, "not_found")
            )
        assert refusal(bob.get("/v1/memories?user_id=ada")) == (403, "forbidden")
        assert refusal(ada.patch(path, json={"text": " "})) == (422, "invalid_request")
        assert boss.patch(f"{path}?user_id=ada", json={"text": "Likes coffee."}).json()["text"] == "Likes coffee."
        assert (ada.delete(path).status_code, ada.get("/v1/memories").json()) == (204, {"memories": []})


def test_an_agent_file_names_knowledge_memory_and_tools_to_search(docs, tmp_path):
    docs({"a.md": "Tea is free."})
    agent = loaded(
        tmp_path,
        clerk="""
            knowledge: docs
            memory:
              auto recall: yes
              embedder: shop.py:embed
            tool_search: shop.py:refund, read_file
        """,
        shop_py='''
            def embed(texts):
                return [[1.0] for text in texts]

            def refund() -> str:
                """Give money back."""
        ''',
    )
    calls = [
        call("search_knowledge", query="tea"),
        call("remember", text="Likes tea."),
        call("search_tools", query="money"),
    ]
    agent.run("go", model=(model := ScriptedModel(calls, "Done.")), user_id="ada")
    assert [message.is_error for message in model.requests[1].messages[-3:]] == [False] * 3
    assert "Tea is free." in model.requests[1].messages[-3].text
    assert "refund" in [spec.name for spec in model.requests[1].tools]


@pytest.mark.parametrize(
    ("front", "message"),
    [
        ("knowledge: nowhere", "a.md:2: Knowledge: there is no file or folder"),
        ("memory:\n  auto_recal: true", "Did you mean 'auto_recall'"),
        ("memory:\n  extract_with: gpt-5", "provider:model"),
        ("tool_search: [read_file, shell]\ndisallowedTools: shell", "tool_search"),
    ],
)
def test_a_mistake_in_an_agent_file_is_named(tmp_path, front, message):
    with pytest.raises(ConfigError, match=message):
        loaded(tmp_path, a=front)


def test_the_example_answers_from_its_documents_and_remembers_its_user(monkeypatch, capsys):
    def respond(request):
        last = request.messages[-1]
        if request.output_schema:
            return {"facts": [{"text": "Works in Oslo."}] if "Oslo" in json.loads(last.text)["user"] else []}
        if last.role == "user":
            return call("search_knowledge", query=last.text)
        return f"{json.loads(last.text)[0]['source']}, knowing Oslo: {'Works in Oslo' in request.messages[0].text}"

    monkeypatch.setattr("retinue.models.resolve.resolve_model", lambda text: ScriptedModel(respond=respond))
    runpy.run_path(str(ROOT / "examples" / "handbook" / "assistant.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "documents/leave.md: Leave > Holidays, knowing Oslo: True" in printed
    assert printed.count("Remembered: Works in Oslo.") == 2
