"""Files as people save and type them."""

from datetime import date
from typing import Literal

import pytest
from agent_files.support import loaded

from retinue import ConfigError, load

CLEAN = """---
name: reviewer
description: Reviews a café's menu
tools: read_file, search
read_only: true
limits:
  model_calls: 1000
---
Check the prices.

---
name: this rule and this line are instructions
"""

SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "ansi": CLEAN.encode("cp1252"),
    "blank first line": f" \n\n{CLEAN}".encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "indented": "".join(f"  {line}" for line in CLEAN.splitlines(True)).encode(),
}
TYPED = [
    ("name: r", "Name: r"),
    ("name: r", "NAME : r"),
    ("name: r", "name:r"),
    ("name: r", "name:\tr"),
    ("name: r", "name:\u00a0r"),
    ("name: r", "# a comment\n\nname: r"),
    ("---\nname: r", "--- \nname: r"),
    ("---\nname: r", "\u2014\nname: r"),
    ("reviewer", "\u201creviewer\u201d"),
    ("reviewer", "'reviewer' # a comment"),
    ("reviewer", "reviewer\nname: reviewer"),
    ("menu", "menu  # a comment"),
    ("Reviews a", ">\n  Reviews\n  a"),
    ("Reviews a", "Reviews\n  a"),
    ("Reviews a", "Reviews\u00a0a"),
    ("Reviews a", "\n  Reviews a"),
    ("read_only: true", "Read-Only: Yes"),
    ("read_only: true", "readOnly: TRUE\nmodel:"),
    ("read_only: true", 'read only: "on"\nmodel: inherit'),
    ("read_file, search", "[read_file, search]"),
    ("read_file, search", "[\u201cread_file\u201d, \u2018search\u2019]"),
    ("read_file, search", "Read_File,search,"),
    ("read_file, search", "\n- read_file\n- search"),
    ("read_file, search", "\n\t* read_file\n\t* search"),
    ("read_file, search", "\n\t- read_file\n  - search"),
    ("  model_calls", "\tModel Calls"),
    ("1000", "1,000"),
    ("1000", "1e3"),
]


def facts(path):
    member = load(path)
    tools = [tool.name for tool in member.tools]
    return member.name, member.description, tools, member.read_only, member.limits, member.model, member.instructions


@pytest.mark.parametrize(
    "data", [*SAVED.values(), *(CLEAN.replace(*pair, 1).encode() for pair in TYPED)], ids=[*SAVED, *map(ascii, TYPED)]
)
def test_a_file_loads_the_same_however_it_was_saved_or_typed(tmp_path, data):
    (tmp_path / "clean.md").write_bytes(CLEAN.encode())
    (tmp_path / "other.md").write_bytes(data)
    assert data != CLEAN.encode() and facts(tmp_path / "other.md") == facts(tmp_path / "clean.md")


@pytest.mark.parametrize(
    "text",
    [
        "Use when: the tests fail: always",
        "Fixes bug #12 in C#",
        "[beta] Checks {things}",
        '"Quick" checks',
        "*Really* good & fast",
        "@mentions and `code`",
        r"Reads C:\new\table",
        "Does this:",
        "no",
        "1.10",
        "2024-01-01",
        "\U0001f680 \u5ba1\u67e5\uff1a\u4ee3\u7801",
    ],
)
def test_a_description_is_the_text_as_typed(tmp_path, text):
    assert loaded(tmp_path, a=f"description: {text}").description == text


@pytest.mark.parametrize("name", ["no", "007", "null", "1.0", "Agent #2"])
def test_a_name_is_never_taken_for_another_type(tmp_path, name):
    assert loaded(tmp_path, a=f"name: {name}").name == name


@pytest.mark.parametrize(
    ("front", "line", "message"),
    [
        ("name: a\ndescripton: x", 3, "Did you mean 'description'?"),
        ("tools: shell\nname: a\nTools: diff", 4, "already set on line 2"),
        ("description: Counts the # of rows", 2, "Put the description in quotes"),
        ("description: Reads\n read_only: true", 3, "remove the spaces before 'read_only'"),
        ('description: "Reads', 2, "never closed"),
        ("tools:\n  - shell\n  - red_file", 4, "Did you mean 'read_file'?"),
        ("tools:\n  write: false", 3, "List those that it may use"),
        ("mode: subagent", 2, "Remove this line"),
        ("temperature: 0.1", 2, "model object"),
        ("instructions: Be brief", 2, "below the second line"),
        ("output: json", 2, "list the fields"),
        ("output: int | null", 2, "only a field can be optional"),
        ("tools: shell diff", 2, "Put commas"),
        ("tools: [shell\nname: a", 2, "not valid YAML"),
        ("read_only: maybe", 2, "true or false"),
        ("limits:\n  token: 5", 3, "Did you mean 'tokens'?"),
        ("limits:\n  cost: 0,50", 3, "plain number"),
        ("limits:\n  tokens: 10.000", 3, "whole number"),
        ("limits:\n  tokens: -1", 3, "tokens"),
        ("limits: 5", 2, "key: value"),
        ("on_error: reprot", 2, "Did you mean 'report'?"),
        ("model: antropic:claude", 2, "Did you mean 'anthropic'?"),
        ("pattern: pipline", 2, "Did you mean 'pipeline'?"),
        ("pattern: handoff", 2, "needs members"),
        ("speaker: model", 2, "the pattern group_chat"),
        ("disallowedTools: Wrte", 2, "Did you mean 'Write'?"),
        ("inputs:\n  title: str", 2, "Did you mean 'input'?"),
        ("maxTurns: 5\nlimits: {model_calls: 6}", 2, "Keep one"),
        ("skills: nowhere", 2, "no skill of that name"),
        ("output:\n  done: bol", 3, "Did you mean 'bool'?"),
        ("tools:\n  - s: &x {command: x, args: [*x]}", 3, "contains itself"),
        ("name = a", 1, "key: value"),
    ],
)
def test_a_mistake_gets_the_file_the_line_and_what_to_do(tmp_path, front, line, message):
    with pytest.raises(ConfigError) as caught:
        loaded(tmp_path, a=front)
    assert str(caught.value).startswith(f"{tmp_path / 'a.md'}:{line}: ") and message in str(caught.value)


def test_all_the_faults_of_a_file_and_its_members_are_told_at_once_in_order(tmp_path):
    lead = """
        tools: teleport, red_file
        histroy: 3
        limits:
          cost: lots
          tokens: -1
        output:
          a: bol
          b: nmber
        description: Counts the # of rows
        members: b, nobody
        verbatim: b
    """
    with pytest.raises(ConfigError) as caught:
        loaded(tmp_path, a=lead, b="corrections: -1\ntool_choice: fly\nread_only: maybe")
    places = [line.removeprefix(f"{tmp_path}/").partition(": ")[0] for line in str(caught.value).splitlines()]
    assert places == [*(f"a.md:{line}" for line in (2, 2, 3, 5, 6, 8, 9, 10, 11)), "b.md:2", "b.md:3", "b.md:4"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"---\nname: a\nBe brief.", "never closed"),
        (b"read_only: true\n---\nBe brief.", "does not begin with"),
        (b"# Reviewer\n\n---\nread_only: true\n---\nBe brief.", "does not begin with"),
        (b"+++\nname = 'a'\n+++", "not TOML"),
        (b"PK\3\4\x14\0\6\0", "not a plain text file"),
    ],
)
def test_a_file_that_cannot_be_understood_is_not_guessed_at(tmp_path, data, message):
    (tmp_path / "a.md").write_bytes(data)
    with pytest.raises(ConfigError, match=message):
        load(tmp_path / "a.md")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("shift_jis", "日本語で答えてください。"),
        ("gbk", "请用中文回答问题。"),
        ("cp1251", "Отвечай по-русски."),
        ("cp1250", "Zażółć gęślą jaźń"),
        ("cp1252", "Be naïve."),
        ("cp1252", "Cook à la carte."),
    ],
)
def test_a_file_in_an_older_encoding_is_read_and_the_guess_is_named(tmp_path, caplog, encoding, text):
    (tmp_path / "a.md").write_bytes(f"---\nname: reviewer\ntools: read_file\n---\n{text}\n".encode(encoding))
    assert load(tmp_path / "a.md").instructions == text and "save it as UTF-8" in caplog.text


def test_a_file_without_front_matter_is_all_instructions(tmp_path):
    (tmp_path / "poet.md").write_text("# Poet\nRhyme.\n")
    poet = load(str(tmp_path / "poet.md"))
    assert (poet.name, poet.kind, poet.instructions) == ("poet", "agent", "# Poet\nRhyme.")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("int | null", int | None),
        ("str | none", str | None),
        ("Optional[list[int]]", list[int] | None),
        ("low | high | none", Literal["low", "high", "none"]),
        ("low | high | None", Literal["low", "high"] | None),
        ("low | 'very high'", Literal["low", "very high"]),
        ("true | false", bool),
        ("1 | 2 | 3", Literal[1, 2, 3]),
    ],
)
def test_a_fields_type_is_what_was_meant(tmp_path, written, meant):
    assert loaded(tmp_path, a=f"output:\n  x: {written}").output_type.model_fields["x"].annotation == meant


@pytest.mark.parametrize(
    ("written", "meant"), [("list", list[str]), ("list[int]", list[int]), ("date", date), ("a | b", Literal["a", "b"])]
)
def test_a_type_alone_is_the_whole_output_and_not_a_fields_name(tmp_path, written, meant):
    assert loaded(tmp_path, a=f"output: {written}").output_type == meant


def test_a_model_file_is_found_from_the_agent_file(tmp_path):
    (tmp_path / "own.gguf").touch()
    assert loaded(tmp_path, a="model: local:own.gguf").model == f"local:{tmp_path / 'own.gguf'}"


def test_tool_choice_takes_any_letter_case(tmp_path):
    assert loaded(tmp_path, a="tools: search\ntool_choice: Required").tool_choice == "required"


@pytest.mark.parametrize("written", ["list[str | None]", "str | list[str]", "list[str] | list[int]"])
def test_a_union_of_types_is_not_taken_for_a_choice_of_words(tmp_path, written):
    with pytest.raises(ConfigError, match=r"a\.md:3: .* is not a type\. Give one type"):
        loaded(tmp_path, a=f"output:\n  x: {written}")


@pytest.mark.parametrize(
    "written", ["int, such as #12 or #7", "int, such as #12 or #7  # a comment", "\n    description: such as #12 or #7"]
)
def test_a_fields_description_keeps_its_numbers(tmp_path, written):
    assert (
        loaded(tmp_path, a=f"output:\n  x: {written}").output_type.model_fields["x"].description == "such as #12 or #7"
    )
