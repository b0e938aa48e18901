import os

import pytest

PROVIDER_SETTINGS = ("_API_KEY", "_BASE_URL", "RETINUE_MODEL")


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in [name for name in os.environ if name.endswith(PROVIDER_SETTINGS)]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def private_cache(request, monkeypatch, tmp_path_factory):
    if not request.node.get_closest_marker("local"):  # those need the downloaded model
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
