"""Finds the real programs that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".cache"  # where scripts/install-tools puts things


def missing(reason):
    """Skip on a developer's machine. In CI, where everything is installed, fail."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(program):
    folders = [
        TOOLS / "conda" / "bin",
        TOOLS / "node" / "node_modules" / ".bin",
        Path("/usr/sbin"),
        *Path("/usr/lib/postgresql").glob("*/bin"),
    ]
    found = shutil.which(program, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return found or missing(f"{program} is not installed; see scripts/install-tools")
