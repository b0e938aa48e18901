import time

import pytest
from tenants.conftest import db, file, opened, shared_db  # noqa: F401


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the wall clock on by so many seconds."""
    real, ahead = time.time, [0.0]
    monkeypatch.setattr(time, "time", lambda: real() + sum(ahead))
    return ahead.append
