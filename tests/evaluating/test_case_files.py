import json

import pytest

from retinue import ConfigError
from retinue.evals import Case, add_cases, read_cases

CASES = [
    Case("Refund order #7, café", "no", id="007", calls=["look", "refund"], max_cost=0.05, approve=True),
    Case("Two\nlines", "1.10", id="b"),
]
CSV = "id,input,expected,calls,max_cost,approve\n"
CSV += '007,"Refund order #7, café",no,"look,refund",0.05,true\nb,"Two\nlines",1.10,,,\n'
YAML = """\
- id: 007
  input: "Refund order #7, café"
  expected: no
  calls: [look, refund]
  max_cost: 0.05
  approve: yes
- {id: b, input: "Two\\nlines", expected: 1.10}
"""
JSONL = "".join(json.dumps(case.to_dict(), ensure_ascii=False) + "\n" for case in CASES)
SEMICOLONS = "ID; Input ;Expected;Calls;Max Cost;Approve;\n\n"
SEMICOLONS += '007;Refund order #7, café;no;look, refund;0,05;TRUE;\n;;;\nb;"Two\nlines";1.10\n'


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", CSV.encode()),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", f"sep=;\nOur cases\n{SEMICOLONS}".encode("cp1252")),
        ("a.tsv", SEMICOLONS.replace(";", "\t").encode("utf-16")),
        ("a.yaml", YAML.encode()),
        ("a.yml", ("Cases:\n" + YAML.replace("max_cost", "Max-Cost")).replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.jsonl", JSONL.encode()),
        ("a.jsonl", JSONL.replace("\n", "\r\n\r\n").replace('"input"', '"Input"').encode("utf-8-sig")),
        ("a.json", json.dumps([case.to_dict() for case in CASES], indent=2).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_cases(tmp_path / name) == CASES


@pytest.mark.parametrize(
    ("name", "text", "faults"),
    [
        (
            "a.csv",
            'input,max_cost\n"a\nb",1\n\nc,lots\nd,1,2\n,1',
            [":5: max_cost", ":6: this row has more", ":7: input"],
        ),
        ("a.csv", "input,expcted\na,b", [":1: a case has no column 'expcted'. Did you mean 'expected'"]),
        ("a.csv", 'input,expected\na,"b\nc,d\n', [":2: this row is not valid CSV"]),
        ("a.csv", "question,answer\na,b", [":1: there is no header row"]),
        ("a.csv", "id,input\nx,a\nx,b", [":3: Two cases have the id 'x'"]),
        (
            "a.jsonl",
            '{"input": "a"\n\n{"input": "b", "cals": []}\n7',
            [":1: this case is not", ":3: a case has no", ":4:"],
        ),
        ("a.jsonl", '{"input": "a", "input": "b"}', [":1: input is given twice"]),
        ("a.jsonl", '{"input":' + "[" * 100_000, [":1: this case is not valid JSON (it is nested too deeply"]),
        (
            "a.jsonl",
            '{"input": "a", "tool_results": [{"tool": "t", "reslt": 1}]}',
            [":1: tool_results: there is no key"],
        ),
        ("a.yaml", "- input: a\n- input: Refund order #7\n", [":2: YAML takes the #"]),
        ("a.yaml", "- input: a\n- input: b: c\n", [":2: this is not valid YAML"]),
        ("a.yaml", "- &a {input: [*a]}", [":1: this case is nested too deeply"]),
        ("a.yaml", "# none yet\n", [": there are no cases"]),
        ("a.xlsx", "", [": a file of cases ends in"]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_each_wrong_row_is_named_by_file_and_line(tmp_path, name, text, faults):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(ConfigError) as raised:
        read_cases(path)
    lines = str(raised.value).splitlines()
    assert [line[: len(f"{path}{fault}")] for line, fault in zip(lines, faults, strict=True)] == [
        f"{path}{fault}" for fault in faults
    ]


def test_other_columns_are_metadata_and_a_case_keeps_its_id_when_others_move(tmp_path):
    (path := tmp_path / "a.csv").write_text("input,Topic\nHello there,greeting\nBye,\nBye,\n")
    hello, bye, again = read_cases(path)
    assert (hello.metadata, bye.id, again.id) == ({"topic": "greeting"}, Case("Bye").id, f"{bye.id}-2")


@pytest.mark.parametrize("name", ["a.yaml", "a.jsonl"])
def test_what_is_added_reads_back_whole(tmp_path, name):
    texts = [
        "1e3",
        "null",
        "yes",
        "007",
        " a\n b \n",
        "#x",
        "a #b",
        "2024-01-01",
        "\x00\x85\u2028\r",
        "\ud800",
        "~",
        "TRUE",
    ]
    result = {"tool": "t", "arguments": {"n": 1e-07, "big": 1e22, "on": True}, "result": [*texts, "", None, {}]}
    cases = [Case(text, expected, id=str(n)) for n, text in enumerate(texts) for expected in [texts[-n]]]
    cases.append(Case({"order": 7}, [7], id="typed", calls=[], tool_results=[result]))
    assert add_cases(tmp_path / name, cases[:3]) == cases[:3]
    assert add_cases(tmp_path / name, cases) == cases[3:]
    assert read_cases(tmp_path / name) == cases


def test_adding_keeps_what_a_person_wrote_or_changes_nothing(tmp_path):
    (path := tmp_path / "a.yaml").write_text(text := "# Ours\ncases:\n  - input: a  # why")
    add_cases(path, [Case("b")])
    assert (path.read_text().startswith(text), read_cases(path)) == (True, [Case("a"), Case("b")])
    path.write_text("[{input: a}]")
    with pytest.raises(ConfigError, match="plain list"):
        add_cases(path, [Case("b")])
    assert path.read_text() == "[{input: a}]"
