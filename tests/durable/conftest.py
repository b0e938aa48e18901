import subprocess
import sys
from pathlib import Path

import pytest

from retinue import Runner


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture
def opened():
    """Makes runners, and after the test leaves whatever they still run and closes them."""
    runners = []

    def make(member=None, **options):
        runners.append(Runner(member, **options))
        return runners[-1]

    yield make
    for runner in runners:
        runner.__exit__(Exception)


@pytest.fixture(params=["memory", "sqlite"])
def make(request, opened, file):
    """Makes a runner, once with no db and once on SQLite."""
    return lambda member, **options: opened(member, db=file if request.param == "sqlite" else None, **options)


@pytest.fixture
def spawn(tmp_path):
    """Starts other_process.py on this test's folder."""
    processes = []

    def start(*arguments):
        command = [sys.executable, str(Path(__file__).with_name("other_process.py")), str(tmp_path), *arguments]
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
