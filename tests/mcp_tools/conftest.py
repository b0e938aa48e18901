from types import SimpleNamespace

import pytest
from mcp_tools.support import Fake, alive


@pytest.fixture
def fake(tmp_path):
    fake = Fake(tmp_path)
    yield fake
    assert not [pid for pid in fake.pids if alive(pid)], "a server was left running"


@pytest.fixture
def depot():
    """The official SDK's server: its `url`, its `log` of effects, and the methods of its `requests`."""
    from mcp_tools.depot import depot, running

    log, requests = [], []
    with running(depot(log), requests) as url:
        yield SimpleNamespace(url=url, log=log, requests=requests)
