import pytest
from serving.desk import desk
from serving.hosting import TOKENS, Api, Latch, served


@pytest.fixture
def api(tmp_path):
    with served(desk, tmp_path / "runs.db") as api:
        yield api


@pytest.fixture
def users(tmp_path):
    """Clients for Ada, for Bob and for nobody."""
    with (
        served(desk, tmp_path / "runs.db", tokens=TOKENS) as nobody,
        Api(nobody.url, "token-of-ada") as ada,
        Api(nobody.url, "token-of-bob") as bob,
    ):
        yield ada, bob, nobody


@pytest.fixture
def latch(tmp_path):
    return Latch(tmp_path)
