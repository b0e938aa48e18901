"""Takes one sample and prints it as JSON: `python -m rig.sample PEER WORKLOAD BASE_URL`."""

import asyncio
import importlib
import json
import os
import socket
import sys

from rig.workloads import WORKLOADS

NO_TELEMETRY = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AGNO_TELEMETRY": "false",
    "AUTOGEN_DISABLE_RUNTIME_TRACING": "true",
    "DO_NOT_TRACK": "1",
    "ENABLE_INSTRUMENTATION": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def loopback_only(call, host_of):
    def guarded(*args, **kwargs):
        if host_of(*args, **kwargs) not in ("127.0.0.1", b"127.0.0.1"):
            print(f"rig: refused non-loopback {args!r}", file=sys.stderr)
            raise PermissionError("rig: loopback only")
        return call(*args, **kwargs)

    return guarded


def isolate(url):
    """Must come before a framework is imported."""
    if not url.startswith("http://127.0.0.1:"):
        sys.exit("BASE_URL must be http://127.0.0.1:PORT/v1")
    os.environ.update(NO_TELEMETRY, OPENAI_BASE_URL=url, OPENAI_API_BASE=url, NO_PROXY="*", no_proxy="*")
    os.environ.update(OPENAI_API_KEY="dummy", GOOGLE_API_KEY="dummy")
    # In case a later version adds telemetry that the switches miss.
    socket.getaddrinfo = loopback_only(socket.getaddrinfo, lambda host, *_, **__: host)
    socket.socket.connect = loopback_only(socket.socket.connect, lambda _, address: address[0])


async def sample(driver, workload):
    if workload in ("nested", "stored") and not hasattr(driver, workload):
        return None
    try:
        return {name: round(value, 4) for name, value in (await WORKLOADS[workload](driver)).items()}
    finally:
        if hasattr(driver, "close"):
            await driver.close()


if __name__ == "__main__":
    peer, workload, url = sys.argv[1:]
    isolate(url)
    driver = importlib.import_module(f"rig.drivers.{peer.replace('-', '_')}")
    print(json.dumps(asyncio.run(sample(driver, workload))))
