import pytest
from storage.services import fresh_schema

from retinue import Runner

POSTGRES = pytest.param("postgres", marks=pytest.mark.xdist_group("services"))


@pytest.fixture
def opened():
    """Makes runners, and after the test leaves whatever they still run and closes them."""
    runners = []
    yield lambda member=None, **options: runners.append(Runner(member, **options)) or runners[-1]
    for runner in runners:
        runner.__exit__(Exception)


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture(params=["memory", "sqlite", POSTGRES])
def db(request, file):
    return fresh_schema() if request.param == "postgres" else file if request.param == "sqlite" else None


@pytest.fixture(params=["sqlite", POSTGRES])
def shared_db(request, file):
    return fresh_schema() if request.param == "postgres" else file
