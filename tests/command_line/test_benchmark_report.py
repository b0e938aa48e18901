import json
import shlex
from xml.etree import ElementTree

from programs import ROOT

WORKLOADS = ("cold", "turn", "stream", "paced", "nested", "long", "stored", "concurrent")
FIGURES = ("cpu_ms", "cpu_us_per_delta", "cpu_ms_200", "cpu_s", "peak_rss_mb", "first_answer_cpu_s", "cpu_ms_mean")


def test_the_report_judges_the_medians_of_the_newest_version_and_draws_them(folder):
    taken = [("retinue", "old", 1), ("socket", "1", 10), ("aiohttp", "1", 20), ("agno", "1", 100), ("adk", "1", 300)]
    taken += [("baseline", "last", 12)]
    taken += [("retinue", "new", value) for value in (14, 15, 90)]
    rows = [
        {"peer": peer, "version": version, "workload": workload, "load": 0, "figures": dict.fromkeys(FIGURES, value)}
        for peer, version, value in taken
        for workload in WORKLOADS
    ]
    (folder.path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = folder.sh(f"python {shlex.quote(str(ROOT / 'benchmarks/run.py'))} -n 0 -o in.jsonl --chart c.svg").stdout
    assert "| One tool turn | 10 ms | 20 ms | 15 ms | 100 ms (Agno) | 1.50x | ≤ 2.8x the socket | met |" in report
    assert "| 1.50x | ≤ 1.1x the socket | missed |" in report
    assert "| One tool turn | 12 ms | 15 ms | 1.25x | ≤ 1.1x | missed |" in report
    assert "| 1/6.7 | ≤ 1/7 of the best peer | missed |" in report
    assert list(ElementTree.parse(folder.path / "c.svg").getroot().itertext()).count("Retinue") == 9
