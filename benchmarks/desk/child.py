"""Runs in a framework's own environment. It reads a task's text on each line, and writes what came of it."""

import asyncio
import importlib
import json
import sys

from desk import shop


async def main(framework, url):
    results, sys.stdout = sys.stdout, sys.stderr
    ask = importlib.import_module(f"desk.drivers.{framework.replace('-', '_')}").build(shop.MEMBERS, url)
    for line in sys.stdin:
        shop.calls.clear()
        try:
            ending = {"answer": await ask(json.loads(line))}
        except Exception as error:
            ending = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps({"calls": shop.calls, **ending}), file=results, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
