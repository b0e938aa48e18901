"""Whose runs a call may find."""

from msgspec import Struct

from retinue.core.errors import ConfigError
from retinue.engine.options import as_id, as_tenant


class Scope(Struct, frozen=True):
    """One tenant's runs, or with no tenant those that have none. With a `user_id`, only that user's among them."""

    tenant: str | None
    user_id: str | None = None


def scope_of(tenant: object, user_id: object = None, *, all_tenants: bool = False) -> Scope:
    """From a caller's arguments."""
    if all_tenants and tenant is not None:
        raise ConfigError("Give tenant= or all_tenants=True, not both.")
    return Scope(as_tenant(tenant), as_id("user_id", user_id))
