"""The errors that both stores raise in the same words."""

from retinue.core.errors import BusyError, NotFoundError, StoreError
from retinue.stores.keys import Key, id_of


def no_run(run: Key) -> NotFoundError:
    return NotFoundError(f"There is no run {id_of(run)!r}.")


def no_session(session_id: str | None) -> NotFoundError:
    return NotFoundError(f"There is no session {session_id!r}.")


def alive(run: Key) -> BusyError:
    return BusyError(f"Run {id_of(run)!r} is still running. Wait for it, or cancel it.")


def newer_format(where: str, found: int, known: int) -> StoreError:
    return StoreError(
        f"{where} has format {found}, and this Retinue reads formats up to {known}. Upgrade Retinue to open it."
    )
