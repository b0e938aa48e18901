import pytest
from openapi_tools.support import API


@pytest.fixture
def api():
    with API() as server:
        yield server
