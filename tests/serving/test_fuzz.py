import os
import subprocess
import sys

import pytest
from serving.desk import desk
from serving.hosting import TOKENS, served


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(tmp_path):
    """FUZZ_EXAMPLES=500 looks harder."""
    with served(desk, tmp_path / "runs.db", tokens=TOKENS) as api:
        options = {
            "--header": "Authorization: Bearer token-of-ada",
            "--checks": "not_a_server_error,response_schema_conformance,content_type_conformance",
            "--phases": "examples,fuzzing",
            "--max-examples": os.environ.get("FUZZ_EXAMPLES", "15"),
            "--seed": "1",
            "--generation-database": "none",
            "--suppress-health-check": "all",
        }
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        command += [f"{api.url}/openapi.json", *(word for option in options.items() for word in option)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        api.headers["Authorization"] = "Bearer token-of-ada"
        assert done.returncode == 0, done.stdout + done.stderr
        # From the ledger, as the fuzzer may have deleted every run that it made.
        assert api.get("/v1/usage").json()["total"]["model_calls"], "no generated request got as far as a run"
