"""Runs on a fleet. Temporal queues them and moves them off dead workers; the journal alone replays them."""

from retinue.core.errors import missing_extra

try:
    import temporalio  # noqa: F401
except ImportError:
    raise missing_extra("temporal", "Running on Temporal") from None

from retinue.temporal.client import Temporal
from retinue.temporal.worker import Worker

__all__ = ["Temporal", "Worker"]
