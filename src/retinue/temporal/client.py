import logging
import re
import threading
import time
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from retinue.core.errors import ConfigError, RetinueError
from retinue.stores.keys import Key, id_of
from retinue.stores.sql.columns import KEY_LENGTH, pack, pack_key
from retinue.temporal.workflow import WAKE, WORKFLOW

log = logging.getLogger("retinue.temporal")

_PASSING = (
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
)
_REPEAT_SECONDS = 60.0  # how long a run that has been handed over is trusted to be in Temporal's queue


class Temporal:
    """Give it as `Runner(workers=...)`, and background runs go to whichever `Worker` has room.

    `task_queue` defaults to "retinue-" and the member's name. `tls` defaults to on if there is an `api_key`; a
    `temporalio.service.TLSConfig` gives certificates.
    """

    def __init__(
        self,
        address: str = "localhost:7233",
        *,
        namespace: str = "default",
        task_queue: str | None = None,
        tls: bool | TLSConfig | None = None,
        api_key: str | None = None,
    ) -> None:
        if not isinstance(address, str) or not re.fullmatch(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}", address):
            raise ConfigError("Temporal's address must be HOST:PORT, such as localhost:7233, with no scheme or user.")
        if not namespace or task_queue == "":
            raise ConfigError("Temporal's namespace and task queue cannot be empty.")
        if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
            raise ConfigError("Temporal's API key is empty, or has a space or a character outside ASCII.")
        self.address = address
        self.namespace = namespace
        self.task_queue = task_queue
        self._tls = api_key is not None if tls is None else tls
        self._api_key = api_key
        self._connected: Client | None = None
        self._sent: dict[tuple[Key, int], float] = {}
        self._sent_lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Temporal({self.address!r}, namespace={self.namespace!r}, task_queue={self.task_queue!r})"

    def _queue(self, member: str) -> str:
        return self.task_queue or f"retinue-{pack(member)[:KEY_LENGTH]}"

    async def _client(self, outcome: str = "") -> Client:
        """A client belongs to no event loop, so one serves them all."""
        if self._connected is None:
            try:
                self._connected = await Client.connect(
                    self.address, namespace=self.namespace, tls=self._tls, api_key=self._api_key
                )
            except (RuntimeError, ValueError) as error:
                advice = f"Check that it is running, and the address, TLS and API key. {outcome}"
                raise self._explain(error, advice.rstrip()) from None
        return self._connected

    def _explain(self, error: BaseException, advice: str) -> RetinueError:
        reason = str(error)
        if innermost := re.findall(r'(?:message|error): "([^"]+)"', reason):  # the rest is a dump of Rust structures
            reason = innermost[-1]
        if self._api_key:
            reason = reason.replace(self._api_key, "***")
        return RetinueError(f"Cannot use Temporal at {self.address}: {reason.rstrip('.')}. {advice}")

    async def _dispatch(self, run: Key, epoch: int, member: str, *, again: bool = False) -> None:
        """`again` means that the run was found waiting, and has probably been handed over already."""
        key, now = (run, epoch), time.monotonic()
        with self._sent_lock:
            while self._sent and self._sent[oldest := next(iter(self._sent))] < now - _REPEAT_SECONDS:
                del self._sent[oldest]
            if again and key in self._sent:
                return
        stored = f"The run {id_of(run)!r} is stored, and will be handed over later."
        client, queue, packed = await self._client(stored), self._queue(member), pack_key(run)
        try:
            await client.start_workflow(
                WORKFLOW,
                packed,
                id=f"{queue}/{packed[:KEY_LENGTH]}",
                task_queue=queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                # A run that has never been claimed cannot be between a pause and a resume.
                start_signal=WAKE if epoch else None,
                rpc_timeout=timedelta(seconds=5),
            )
        except RPCError as error:
            if again or error.status not in _PASSING:
                raise self._explain(error, stored) from None
            log.warning("%s", self._explain(error, stored))  # an error would invite the caller to start a second run
            return
        with self._sent_lock:
            self._sent[key] = now

    async def _close(self) -> None:
        self._connected = None
