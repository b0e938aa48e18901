"""Follows the tutorial: saves each file that it shows, runs each command, and compares what that prints."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

from programs import ROOT

BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)".*?)?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def start_server(command, port, options, exits):
    server = exits.enter_context(subprocess.Popen(f"exec {command}", stderr=subprocess.DEVNULL, **options))
    exits.callback(server.terminate)
    while server.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)


def test_each_step_of_the_tutorial_prints_what_it_says(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"shell": True, "cwd": tmp_path, "env": {**os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}}
    page, commands = (ROOT / "docs/tutorial.md").read_text().replace("8000", str(port)), 0
    with contextlib.ExitStack() as exits:
        for language, file, text in BLOCK.findall(page):
            if file:
                (tmp_path / file).write_text(text)
            for step in re.split(r"(?m)^\$ ", text)[1:] if language == "console" else ():
                command, _, expected = step.partition("\n")
                if command.startswith("retinue serve"):
                    start_server(command, port, options, exits)
                else:
                    done = subprocess.run(command, capture_output=True, text=True, **options)
                    assert (done.returncode, done.stdout) == (0, expected), f"{command}\n{done.stderr}"
                    commands += 1
    assert commands > 10
