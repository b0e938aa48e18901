"""The errors that both stores raise in the same words."""

from retinue.core.errors import BusyError, NotFoundError, StoreError


def no_run(run_id: str) -> NotFoundError:
    return NotFoundError(f"There is no run {run_id!r}.")


def no_session(session_id: str | None) -> NotFoundError:
    return NotFoundError(f"There is no session {session_id!r}.")


def alive(run_id: str) -> BusyError:
    return BusyError(f"Run {run_id!r} is still running. Wait for it, or cancel it.")


def newer_format(where: str, found: int, known: int) -> StoreError:
    return StoreError(
        f"{where} has format {found}, and this Retinue reads formats up to {known}. Upgrade Retinue to open it."
    )
