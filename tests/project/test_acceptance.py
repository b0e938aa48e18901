import subprocess
import sys

import pytest
from programs import ROOT

CHECKS = ROOT.parent / "shared" / "acceptance"


@pytest.mark.skipif(not CHECKS.exists(), reason="the black-box checks are kept outside the project")
def test_the_black_box_checks_pass():
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", CHECKS]
    done = subprocess.run(command, cwd=CHECKS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
