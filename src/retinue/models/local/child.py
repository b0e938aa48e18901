"""The server's process. It reads its settings from stdin, and writes what happens to stdout as JSON lines.

It exits when stdin closes, which the system does for us however the parent dies.
"""

import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

from retinue.core.errors import ConfigError, ModelError
from retinue.models.local.fetch import Fetcher

# Prompts of agents that are not speaking are kept here, so that each finds its prefix when its turn comes again.
_PROMPT_CACHE_MIB = 2048
_ERRORS_ONLY = 1


def main() -> None:
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints goes to the log.

    def report(**fields: object) -> None:
        print(json.dumps(fields), file=reports, flush=True)

    settings = json.loads(sys.stdin.readline())
    fetcher = Fetcher(Path(settings["path"]), report)
    watcher = threading.Thread(target=_exit_with_parent, args=[fetcher], daemon=True)
    watcher.start()
    try:
        if settings["default"]:
            fetcher.fetch()
        server = _serve(settings)
    except ConfigError as error:
        report(error=str(error))
    except ModelError as error:
        report(error=str(error), kind=error.kind)
    else:
        report(address=server.listening_address)
        watcher.join()


def _exit_with_parent(fetcher: Fetcher) -> None:
    while os.read(0, 1024):
        pass
    fetcher.abandon()
    os._exit(0)


def _serve(settings: dict[str, Any]) -> Any:
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = _ERRORS_ONLY
    params.n_ctx = settings["context"]
    params.n_parallel = 1
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"] or _usable_cores()
    params.use_jinja = True
    params.prefill_assistant = False  # A conversation that ends with an agent's turn asks for a new reply.
    if settings["default"]:
        params.chat_template = Path(__file__).with_name("smollm3.jinja").read_text(encoding="utf-8")
    return xllamacpp.Server(params)


def _usable_cores() -> int:
    """llama.cpp's threads spin while they wait for each other, so one too many is far worse than one too few."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = cpus if cpus <= 4 else max(4, cpus // 2)  # Larger counts usually include hyperthreads.
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, int(quota) // int(period)))
    except (OSError, ValueError):  # No container limit.
        return cores


if __name__ == "__main__":
    main()
