"""The options that say how to reach Temporal. `serve` and `worker` share them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.core.errors import ConfigError

if TYPE_CHECKING:
    from temporalio.service import TLSConfig

    from retinue.temporal import Temporal

_TLS_FILES = {
    "server_root_ca_cert": "TEMPORAL_TLS_SERVER_CA_CERT_PATH",
    "client_cert": "TEMPORAL_TLS_CLIENT_CERT_PATH",
    "client_private_key": "TEMPORAL_TLS_CLIENT_KEY_PATH",
}

TemporalAddress = Annotated[
    str | None,
    typer.Option(
        "--temporal",
        metavar="HOST:PORT",
        help="The Temporal server that queues runs for workers. An API key is read from $TEMPORAL_API_KEY.",
    ),
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", metavar="NAME", help="Default: $TEMPORAL_NAMESPACE, or default."),
]
TaskQueue = Annotated[
    str | None,
    typer.Option("--task-queue", metavar="NAME", help="Default: retinue-<the member's name>."),
]
TemporalTls = Annotated[
    bool,
    typer.Option("--temporal-tls", help="Use TLS. An API key or a certificate turns it on."),
]


def read_temporal(address: str | None, namespace: str | None, task_queue: str | None, tls: bool) -> "Temporal | None":
    if address is None:
        for flag, value in {"--namespace": namespace, "--task-queue": task_queue, "--temporal-tls": tls}.items():
            if value:
                raise ConfigError(f"{flag} needs --temporal HOST:PORT.")
        return None
    from retinue.temporal import Temporal

    return Temporal(
        address,
        namespace=namespace or os.environ.get("TEMPORAL_NAMESPACE") or "default",
        task_queue=task_queue,
        tls=_certificates() or tls or None,
        api_key=os.environ.get("TEMPORAL_API_KEY") or None,
    )


def _certificates() -> "TLSConfig | None":
    from temporalio.service import TLSConfig

    config = TLSConfig()
    for field, variable in _TLS_FILES.items():
        if path := os.environ.get(variable):
            try:
                setattr(config, field, Path(path).read_bytes())
            except OSError as error:
                raise ConfigError(f"Cannot read the file that ${variable} names: {error.strerror}.") from None
    return None if config == TLSConfig() else config
