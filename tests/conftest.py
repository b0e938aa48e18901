import os

import pytest

PROVIDER_SETTINGS = ("_API_KEY", "_BASE_URL", "RETINUE_MODEL")


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in [name for name in os.environ if name.endswith(PROVIDER_SETTINGS)]:
        monkeypatch.delenv(name)
