import pytest
from mcp_tools.support import Fake, alive


@pytest.fixture
def fake(tmp_path):
    fake = Fake(tmp_path)
    yield fake
    assert not [pid for pid in fake.pids if alive(pid)], "a server was left running"
