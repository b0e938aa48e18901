import json
import subprocess
import sys
import tarfile

import pytest
from programs import ROOT

TAU = ROOT.parent / "shared" / "data" / "tau-bench.tar.gz"


def benchmark(script, *arguments):
    done = subprocess.run([sys.executable, ROOT / "benchmarks" / script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not TAU.exists(), reason="needs a copy of τ-bench")
@pytest.mark.parametrize(("model", "score"), [("recorded", 1), ("idle", 0)])
def test_tau_bench_passes_its_own_solution_and_fails_an_idle_agent(tmp_path, model, score):
    with tarfile.open(TAU) as archive:
        archive.extractall(tmp_path, filter="data")
    report = json.loads(benchmark("tau.py", tmp_path, "--model", model, "--tasks", "2", "--json"))
    assert (report["overall"]["score"], report["overall"]["errors"]) == (score, 0)


def test_the_desk_scores_effects_and_goes_on_where_it_was(tmp_path):
    def desk(model, *tasks):
        return benchmark("success.py", *tasks, "--model", model, "-o", tmp_path / "out", "--frameworks", "retinue")

    assert "| Retinue | 0 of 2 |" in desk("idle", "t01", "t14")
    (tmp_path / "out").write_text((tmp_path / "out").read_text().replace('"idle"', '"solver"') + '\n{"cut sho')
    assert "| Retinue | 40 of 42 |" in desk("solver", "test", "tuning")
