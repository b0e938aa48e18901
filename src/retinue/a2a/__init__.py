"""What the A2A server and `RemoteAgent` share. Only its other modules import the SDK."""

import os
from importlib.util import find_spec

CARD_PATH = "/.well-known/agent-card.json"

# The SDK's own tracing is deprecated and on by default, and its spans would quote what a remote agent said.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")


def has_sdk() -> bool:
    return find_spec("a2a") is not None
