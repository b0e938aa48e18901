import pytest
from command_line.conftest import folder  # noqa: F401
from evaluating import shop
from tenants.conftest import db, file, opened, shared_db  # noqa: F401


@pytest.fixture
def paid():
    """The orders that the shop's real tool has refunded."""
    shop.paid.clear()
    return shop.paid
