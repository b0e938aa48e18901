"""Who is acting."""

from collections.abc import Iterable
from dataclasses import dataclass

from retinue.core.errors import ConfigError
from retinue.core.pauses import Request

ADMIN = "admin"


@dataclass(frozen=True, slots=True, init=False)
class Caller:
    """A signed-in person or program: a `user_id`, the `tenant` that it belongs to, and its `roles` there.

    Build it from credentials that you have checked, never from what a request's body says. A role lets its holder
    answer the requests that name it in `approvers`. The role "admin" sees every run of its tenant.
    """

    user_id: str
    tenant: str | None
    roles: tuple[str, ...]

    def __init__(self, user_id: str, *, tenant: str | None = None, roles: Iterable[str] = ()) -> None:
        if not _is_name(user_id):
            raise ConfigError(f"A caller's user_id must be text that is not empty, not {user_id!r}.")
        if tenant is not None and not _is_name(tenant):
            raise ConfigError(f"A caller's tenant must be None or text that is not empty, not {tenant!r}.")
        if isinstance(roles, str) or not isinstance(roles, Iterable):
            raise ConfigError(f"A caller's roles are a list of names. Write roles=[{roles!r}].")
        roles = tuple(roles)
        if not all(map(_is_name, roles)):
            raise ConfigError(f"Each of a caller's roles must be text that is not empty, not {list(roles)!r}.")
        object.__setattr__(self, "user_id", user_id)
        object.__setattr__(self, "tenant", tenant)
        object.__setattr__(self, "roles", tuple(dict.fromkeys(roles)))

    def may_answer(self, request: Request, user_id: str | None) -> bool:
        """Whether the caller may answer a request in a run of its tenant that belongs to `user_id`."""
        if not request.is_for_person:
            return False
        if request.approvers:
            return self.user_id != user_id and any(role in self.roles for role in request.approvers)
        return self.user_id == user_id or ADMIN in self.roles


def _is_name(value: object) -> bool:
    return isinstance(value, str) and value != ""
