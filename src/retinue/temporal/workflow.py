"""One workflow for each run, with the run as its one activity. Only its tenant and id pass through Temporal.

Workflows in progress are replayed against this code, so its names and its order of commands must not change.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW = "retinue.run"
ACTIVITY = "retinue.drive"
WAKE = "wake"

# A worker that is silent for this long loses what it was given. A run waits it out twice if the next one is frozen.
SILENCE = timedelta(seconds=3)


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        """The run was resumed, perhaps just as the activity that paused it was ending."""
        self._woken = True

    @workflow.run
    async def run(self, packed_run_id: str) -> None:
        while True:
            self._woken = False
            await workflow.execute_activity(
                ACTIVITY,
                packed_run_id,
                start_to_close_timeout=timedelta(days=3650),
                heartbeat_timeout=SILENCE,
                # Unbounded: the activity fails only when a worker does, and itself ends a run that keeps killing them.
                retry_policy=RetryPolicy(
                    initial_interval=timedelta(milliseconds=100), maximum_interval=timedelta(seconds=2)
                ),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            if not self._woken:
                return
