import asyncio
import os
import random
from pathlib import Path

import pytest
from retrieval.support import Topics, ids, obedient, pdf

from retinue import Agent, ConfigError, Runner
from retinue.testing import call
from retinue.tools import Knowledge

TEXTS = {
    "shipping": "Parcels leave the warehouse on Mondays.",
    "french": "Le café est fermé le dimanche.",
    "chinese": "退货需要在三十天内完成。猫不能退。",
    "japanese": "荷物は月曜日に倉庫から発送されます。",
    "thai": "พัสดุจะถูกส่งออกจากคลังสินค้าในวันจันทร์",
    "korean": "환불은 삼십일 이내에 가능합니다.",
    "hindi": "किताब मेज़ पर है",
    "odd \0 \ud800 id": "A NUL \0 and half a pair \ud800 beside a zebra.",
    "hamlet": "To be or not to be",
}
QUERIES = {
    'when does my "parcel leave? (NOT sure) *': "shipping",
    "warehouse'); DROP TABLE x; -- & | ! :* \\ % NEAR(a b) ^ \0 \ud800": "shipping",
    "CAFE ferme": "french",
    "怎么退货": "chinese",
    "猫": "chinese",
    "倉庫はどこ": "japanese",
    "คลังสินค้า": "thai",
    "환불": "korean",
    "किताब": "hindi",
    "zebras " + "x" * 100_000: "odd \0 \ud800 id",
    "not to be": "hamlet",
}


def test_a_query_is_text_in_any_script_with_any_signs(any_db):
    knowledge = Knowledge(db=any_db)
    assert knowledge.search("anything") == []
    for id, text in TEXTS.items():
        knowledge.add(text, id=id)
    assert [knowledge.search(query)[0].id for query in QUERIES] == list(QUERIES.values())
    assert [knowledge.search(query) for query in ("", "  ", '"*()', "giraffe")] == [[]] * 4


def test_adding_again_replaces_and_removing_erases(any_db):
    knowledge = Knowledge(db=any_db)
    knowledge.add("Returns take thirty days.", id="returns")
    knowledge.add("Returns take sixty days.", id="returns", metadata={"year": 2026})
    assert [(hit.text, hit.metadata) for hit in knowledge.search("returns thirty")] == [
        ("Returns take sixty days.", {"year": 2026})
    ]
    assert (knowledge.remove("returns"), knowledge.remove("returns"), knowledge.search("returns")) == (True, False, [])


def test_a_removed_text_is_nowhere_in_the_files(tmp_path):
    knowledge = Knowledge(db=tmp_path / "k.db", embedder=Topics())
    knowledge.add("The codeword is marzipan.", id="secret")
    knowledge.remove("secret")
    assert not any(b"marzipan" in file.read_bytes() for file in tmp_path.glob("k.db*") if file.is_file())


def test_tenants_and_metadata_narrow_a_search(vector_db):
    knowledge = Knowledge(db=vector_db, embedder=Topics())
    knowledge.add("A dog for all.", id="all", metadata={"lang": "en", "year": 2026})
    knowledge.add("A dog for Acme.", id="own", tenant="acme", metadata={"lang": "fr"})
    knowledge.add("A dog for Bolt.", id="own", tenant="bolt")
    for query in ("dog", "puppy"):
        assert ids(knowledge.search(query)) == ["all"]
        assert {hit.text for hit in knowledge.search(query, tenant="acme")} == {"A dog for all.", "A dog for Acme."}
        assert ids(knowledge.search(query, tenant="acme", where={"lang": "fr"})) == ["own"]
        assert ids(knowledge.search(query, tenant="bolt", where={"lang": "en", "year": 2026.0})) == ["all"]
        assert knowledge.search(query, where={"year": "2026"}) == []
    assert (knowledge.remove("own"), knowledge.remove("own", tenant="acme")) == (False, True)
    assert sorted(ids(knowledge.search("puppy", tenant="bolt"))) == ["all", "own"]


def test_the_best_of_many_matches_is_found_and_a_filter_reaches_past_them(db, monkeypatch):
    monkeypatch.setattr("retinue.tools.retrieval.index._MOST_MATCHES", 200)
    monkeypatch.setattr("retinue.tools.retrieval.index._COMMON", 100)
    knowledge = Knowledge(db=db)
    sections = (
        f"# {n}\nA tax form, number {n}, in {'blue' if n % 2 else 'red'} ink on thick paper." for n in range(300)
    )
    knowledge.add("\n".join(sections), id="forms")
    knowledge.add("Tax, tax and more tax.", id="best", metadata={"kind": "essay"})
    assert knowledge.search("tax")[0].id == "best"
    assert knowledge.search("blue tax 217")[0].section == "217"
    assert ids(knowledge.search("blue tax", where={"kind": "essay"})) == ["best"]
    assert len(knowledge.search("tax", limit=250)) == 250
    knowledge.remove("forms")
    assert knowledge.search("blue tax") == Knowledge(db=db).search("blue tax")


def test_each_kind_of_file_is_split_on_its_structure(docs):
    page = "<title>Shop</title><nav>menu</nav><script>tracker()</script><h2>Hours</h2><p>From <b>nine</b>.</p>"
    folder = docs(
        {
            "guide.md": "---\nteam: sales\n---\n# Guide\n## Returns\n```\n# comment\n```\n## Gifts\nWrapped.",
            "deep/page.HTML": page,
            "terms.pdf": pdf("First things.", "Warranty lasts two years."),
            "windows.txt": "Crème brûlée\r\nis served.\r\n".encode("utf-16"),
        }
    )
    knowledge = Knowledge(folder)
    assert [knowledge.search(query)[0].source for query in ("comment", "wrapped", "nine", "warranty", "creme")] == [
        "docs/guide.md: Guide > Returns",
        "docs/guide.md: Guide > Gifts",
        "docs/deep/page.HTML: Shop > Hours",
        "docs/terms.pdf: page 2",
        "docs/windows.txt",
    ]
    assert knowledge.search("creme")[0].text == "Crème brûlée\nis served."
    assert knowledge.search("tracker menu") == []
    assert ids(knowledge.search("nine wrapped", where={"team": "sales"})) == ["docs/guide.md"]


def test_splitting_loses_no_word_and_keeps_passages_short():
    rng, words = random.Random(1), [f"word{n}" for n in range(3_000)]
    breaks = [" "] * 150 + [". ", "\n", "\n\n", "\n# ", "\n- ", "\n```\n", "\n> ", "。", "\n[a]: "]
    knowledge = Knowledge()
    knowledge.add("".join(f"{word} every{rng.choice(breaks)}" for word in words), id="long")
    texts = [hit.text for hit in knowledge.search("every", limit=1_000)]
    assert max(map(len, texts)) <= 1_000 and set(words) <= set(" ".join(texts).replace("。", " ").split())


def test_each_part_of_a_long_table_has_its_header():
    knowledge = Knowledge()
    knowledge.add("| Part | Price |\n|---|---|\n" + "".join(f"| bolt{n} | {n} |\n" for n in range(300)), id="prices")
    assert knowledge.search("bolt250")[0].text.startswith("| Part | Price |\n|---|---|\n| bolt")


def test_a_file_that_cannot_be_read_is_named_and_the_rest_are_indexed(docs, tmp_path, caplog):
    bad = {
        "cut.pdf": pdf("Lost.")[:200],
        "scan.pdf": pdf(""),
        "locked.pdf": pdf("Lost.", password="x"),
        "noise.txt": random.Random(0).randbytes(2_000),
        "sheet.xlsx": "Lost.",
        "huge.md": "lost " * 2_000_001,
        "front.md": "---\naccess: [staff\n---\nLost.",
    }
    folder = docs({**bad, "good.md": "Found.", "empty.md": "", ".git/notes.md": "Lost."})
    (tmp_path / "private.md").write_text("Lost.")
    (folder / "link.md").symlink_to(tmp_path / "private.md")
    (folder / "broken.md").symlink_to(folder / "nowhere.md")
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.md")
    knowledge = Knowledge(folder)
    assert ids(knowledge.search("lost found")) == ["docs/good.md"]
    skipped = knowledge.index().skipped
    assert set(skipped) == {f"docs/{name}" for name in (*bad, "link.md", "broken.md", "loop", "pipe.md")}
    assert all(name in caplog.text for name in skipped)
    assert "password" in skipped["docs/locked.pdf"] and "10,000,000" in skipped["docs/huge.md"]


def test_only_what_changed_is_indexed_and_embedded_again(docs, vector_db):
    folder = docs({"a.md": "# Pets\nA dog.\n# Fleet\nA car.", "b.md": "A parcel.", "c.md": "Some cash."})
    Knowledge(folder, db=vector_db, embedder=Topics()).index()
    docs({"a.md": "# Pets\nA dog.\n# Fleet\nA truck."})
    (folder / "c.md").unlink()
    knowledge = Knowledge(folder, db=vector_db, embedder=(embedder := Topics()))
    report = knowledge.index()
    assert (report.indexed, report.unchanged, report.removed) == (["docs/a.md"], ["docs/b.md"], ["docs/c.md"])
    assert (report.embedded, embedder.saw("truck"), embedder.saw("dog")) == (1, 1, 0)
    assert [hit.text for hit in knowledge.search("vehicle money")] == ["# Fleet\nA truck."]


def test_two_folders_in_one_database_stay_apart(docs, tmp_path):
    db = tmp_path / "index.db"
    staff, public = docs({"a.md": "Salary bands."}, "staff/docs"), docs({"a.md": "Salary jobs."}, "public/docs")
    assert [hit.text for hit in Knowledge(staff, db=db).search("salary")] == ["Salary bands."]
    assert [hit.text for hit in Knowledge(public, public / "a.md", db=db).search("salary")] == ["Salary jobs."]
    assert (len(Knowledge(db=db).search("salary")), Knowledge(db=db, name="other").search("salary")) == (2, [])


def test_a_changed_embedder_is_noticed_and_vectors_are_never_mixed(vector_db, caplog):
    old, new = (Knowledge(db=vector_db, embedder=Topics(shift)) for shift in (0, 1))
    old.add("A dog.", id="dog")
    Knowledge(db=vector_db).add("A car.", id="car")
    assert ids(new.search("puppy")) == ["dog"] and "embedded again" in caplog.text
    new.add("Some cash.", id="cash")
    for knowledge in (old, new):
        assert [ids(knowledge.search(query)) for query in ("puppy", "truck", "refund")] == [["dog"], ["car"], ["cash"]]
    old.remove("dog")
    assert new.search("puppy") == []


def test_indexing_that_was_cut_short_is_finished_by_the_next_search():
    def failing(texts):
        if "A dog." in texts and not failing.mended:
            raise OSError("down")
        return Topics()(texts)

    failing.mended, knowledge = False, Knowledge(embedder=failing)
    with pytest.raises(OSError, match="down"):
        knowledge.add("A dog.", id="dog")
    failing.mended = True
    assert ids(knowledge.search("puppy")) == ["dog"]


def test_many_processes_may_index_the_same_folder_at_once(docs, vector_db):
    folder = docs({f"{n}.md": f"A dog called number{n}." for n in range(10)})

    async def race():
        racers = [Knowledge(folder, db=vector_db, embedder=Topics()) for _ in range(3)]
        return await asyncio.gather(*(racer.search_async("puppy", 50) for racer in racers))

    assert [len(hits) for hits in asyncio.run(race())] == [10, 10, 10]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda: Knowledge("no/such/folder"), "no file or folder"),
        (lambda: Knowledge(["a", "b"]), "each by itself"),
        (lambda: Knowledge(name="two words"), "letters, digits"),
        (lambda: Knowledge(embedder="anthropic:claude"), "no embeddings API"),
        (lambda: Knowledge(embedder="text-embedding-3-small"), "provider:model"),
        (lambda: Knowledge().add(Path("a.md"), id="a"), "takes text"),
        (lambda: Knowledge().add("x" * 10_000_001, id="a"), "10,000,000 characters"),
        (lambda: Knowledge().add("x", id=""), "id must be text"),
        (lambda: Knowledge().add("x", id="a", metadata={"f": print}), "not a JSON value"),
        (lambda: Knowledge().search("x", limit=0), "whole number"),
        (lambda: Knowledge().search(None), "must be text"),
        (lambda: Knowledge().search("x", tenant=""), "not empty"),
        (lambda: Knowledge(embedder=lambda texts: [[1.0], [2.0]]).add("x", id="a"), "as many lists"),
        (lambda: Knowledge(embedder=lambda texts: [[float("nan")]]).add("x", id="a"), "finite"),
    ],
)
def test_a_wrong_argument_is_named(wrong, message):
    with pytest.raises(ConfigError, match=message):
        wrong()


def test_an_agent_searches_its_runners_database_as_its_tenant(docs, any_db):
    knowledge = Knowledge(docs({"a.md": "---\nplan: pro\n---\n# Tea\nTea is free."}), where=lambda ctx: ctx.metadata)
    knowledge.add("Tea costs Acme a euro.", id="prices", tenant="acme", metadata={"plan": "basic"})
    agent = Agent(name="a", tools=[knowledge], model=obedient(ask=call("search_knowledge", query="tea")))
    with Runner(agent, db=any_db) as runner:
        found = runner.run("ask", tenant="bolt", metadata={"plan": "pro"}).output
        assert found == '[{"source":"docs/a.md: Tea","text":"# Tea\\nTea is free."}]'
        assert "Acme" in runner.run("ask", tenant="acme", metadata={"plan": "basic"}).output
        assert "No passage" in runner.run("ask", tenant="bolt", metadata={"plan": "basic"}).output
    assert len(Knowledge(db=any_db).search("tea", tenant="acme")) == (0 if any_db == ":memory:" else 2)


def test_what_a_tenants_run_adds_is_that_tenants():
    knowledge = Knowledge()

    def file_note() -> None:
        knowledge.add("Acme's plans.", id="note")

    Agent(name="a", tools=[file_note], model=obedient(go=call("file_note"))).run("go", tenant="acme")
    assert (knowledge.search("plans"), ids(knowledge.search("plans", tenant="acme"))) == ([], ["note"])
