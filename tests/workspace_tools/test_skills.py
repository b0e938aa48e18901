"""Agent Skills and micro-agents."""

import asyncio
import os

import pytest
from programs import need
from workspace_tools.support import put, results

from retinue import Agent, ConfigError, Message, ModelRequest
from retinue.testing import ScriptedModel, call
from retinue.tools import Skills, shell


def skill(description="Writes invoices.", more="", body="Number them from 7001."):
    return f"---\ndescription: {description}\n{more}---\n{body}\n"


def read(file=None, name="invoices", **more):
    return call("read_skill", name=name, file=file, **more)


def use(skills, *replies, tools=(), **options):
    agent = Agent(name="a", tools=[skills, *tools], model=ScriptedModel(*replies, "done"), corrections=50)
    agent.run("go", **options)
    return results(agent)


def instructions(skills, *messages):
    request = ModelRequest(instructions=asyncio.run(skills.instructions(None)), messages=list(messages))
    for hooks in skills.hooks:
        hooks.before_model(None, request)
    return request.instructions


def test_the_agent_is_told_of_a_skill_and_reads_the_rest_on_demand(tmp_path):
    put(tmp_path, {"deep/invoices/SKILL.md": skill(), "deep/invoices/references/vat.md": "20% é".encode("utf-16")})
    skills = Skills(tmp_path)
    assert instructions(skills).endswith("\n- invoices: Writes invoices.") and "7001" not in instructions(skills)
    seen = use(skills, read(), read("references/vat.md"), read("references/vta.md"), read(name="invoice"))
    assert seen[:2] == ["Number them from 7001.\n\n[Its files, for read_skill: references/vat.md.]", "20% é"]
    assert "Did you mean 'references/vat.md'?" in seen[2] and "Did you mean 'invoices'?" in seen[3]


def test_nothing_outside_the_skills_folder_or_hidden_in_it_is_read(tmp_path):
    put(tmp_path, {"s/invoices/SKILL.md": skill(), "s/invoices/.env": "fake-secret", "s/key": "fake-secret"})
    folder = tmp_path / "s/invoices"
    (folder / "link").symlink_to("../key")
    (folder / "up").symlink_to("..")
    (folder / "env").symlink_to(".env")
    os.mkfifo(folder / "pipe")
    paths = ["../key", "..\\key", str(tmp_path / "s/key"), "link", "up/key", ".env", "env", "pipe", ".", "a\0b"]
    seen = use(Skills(tmp_path / "s"), [read(path) for path in paths])
    assert len(seen) == len(paths) and "fake-secret" not in "".join(seen) and "outside" in seen[3]


def test_a_bad_skill_is_named_and_the_rest_are_kept(tmp_path, caplog):
    bad = {"mute": "---\nname: mute\n---\nx", "open": "---\nname: x", "huge": skill(body="x" * 999)}
    put(tmp_path, {f"s/{name}/SKILL.md": text for name, text in {**bad, "good": skill()}.items()})
    put(tmp_path, {"t/good/SKILL.md": skill("Second."), "far/SKILL.md": skill(), "s/leaky/a": ""})
    (tmp_path / "s/leaky/SKILL.md").symlink_to("../../far/SKILL.md")
    (tmp_path / "s/installed").symlink_to("../far")
    (tmp_path / "s/circle").symlink_to(".")
    assert repr(Skills(tmp_path / "s", tmp_path / "t", max_bytes=500)) == "<Skills: good, installed>"
    assert all(f"{name}/SKILL.md" in caplog.text for name in (*bad, "leaky", "t/good"))


def test_a_long_file_comes_in_pages_and_one_past_the_limit_is_refused(tmp_path):
    files = {"SKILL.md": skill(), "long": "0123456789\n" * 3000, "huge": "x" * 40_001}
    put(tmp_path / "invoices", files)
    seen = use(Skills(tmp_path, max_bytes=40_000), read("long"), read("long", start_line=3000), read("huge"))
    assert "Go on with start_line=2728" in seen[0] and seen[1] == "0123456789\n" and "40,000" in seen[2]


def test_wrong_arguments_are_refused(tmp_path):
    put(tmp_path, {"a/SKILL.md": skill(), "b/SKILL.md": skill()})
    for folders, options, words in [
        ([], {}, "one or more folders"),
        ([tmp_path / "absent"], {}, "no folder"),
        ([tmp_path], {"max_skills": 1}, "raise max_skills"),
    ]:
        with pytest.raises(ConfigError, match=words):
            Skills(*folders, **options)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (Message("user", "Count the digits."), ""),
        (Message("user", "Push it to GitHub."), "Never force."),
        (Message("user", "これを請求書にして"), "Never force."),
        (Message("user", "/release now"), "Tag it."),
        (Message("tool", "git"), ""),
    ],
)
def test_a_micro_agent_joins_the_instructions_when_the_user_says_its_trigger(tmp_path, message, expected):
    files = {
        "microagents/repo.md": "Use tabs.",
        "microagents/README.md": "About these.",
        "microagents/release.md": "---\ninputs:\n- name: VERSION\n---\nTag it.",
        "git.md": "---\ntriggers:\n- Git\n- 請求書\n---\nNever force.",
        "CHANGELOG.md": "Old news.",
    }
    put(tmp_path, files)
    text = instructions(Skills(tmp_path), message, Message("assistant", "git /release"), Message("user", "Go on."))
    assert text.startswith("Use tabs.") and text.endswith(expected or "Use tabs.") and text.count("applies") <= 1
    assert "Old news" not in text and "About" not in text


def test_a_script_runs_only_through_the_shell_which_cannot_change_the_skill(root):
    need("bwrap")
    folder = root.parent / "skills/invoices"
    put(folder, {"SKILL.md": skill(more="allowed-tools: Bash\n"), "next.sh": "echo 7002", ".env": "fake-secret"})
    skills, model = Skills(folder), ScriptedModel("done")
    Agent(name="a", tools=[skills], model=model).run("go")
    assert [tool.name for tool in model.requests[0].tools] == ["read_skill"]
    commands = [call("shell", command=f"cd {folder}; {line}") for line in ("sh next.sh", "cat .env; rm next.sh")]
    seen = use(skills, read(), *commands, tools=[shell], dependencies={"workspace": root})
    assert str(folder) in seen[0] and seen[1] == "7002\n[exit code 0]"
    assert "fake-secret" not in seen[2] and (folder / "next.sh").exists()
