"""A virtual environment for each framework, so that none pays for another's imports or versions."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parent.parent
PROJECT = BENCHMARKS.parent
CACHE = PROJECT / ".cache" / "bench"

# Each driver's label, and the package whose version is reported.
FRAMEWORKS = {
    "socket": ("Bare socket loop", "httptools"),
    "aiohttp": ("Bare aiohttp loop", "aiohttp"),
    "retinue": ("Retinue", "retinue"),
    "baseline": ("Retinue's baseline", "retinue"),  # another checkout, such as the last release
    "adk": ("Google ADK", "google-adk"),
    "agno": ("Agno", "agno"),
    "autogen": ("AutoGen", "autogen-agentchat"),
    "langgraph": ("LangGraph", "langgraph"),
    "maf": ("MS Agent Framework", "agent-framework-core"),
    "openai-agents": ("OpenAI Agents SDK", "openai-agents"),
    "pydantic-ai": ("Pydantic AI", "pydantic-ai-slim"),
}
FLOORS = "socket", "aiohttp"
PEERS = tuple(name for name in FRAMEWORKS if name not in (*FLOORS, "retinue", "baseline"))


def python(name):
    return CACHE / name / "bin" / "python"


def pins(name):
    return BENCHMARKS / "peers" / f"{name}.txt"


def install(name, baseline=None):
    """Bring a framework's environment up to date, and return its version. `baseline` is the other checkout's path."""
    if checkout := {"retinue": PROJECT, "baseline": baseline}.get(name):
        code = [path for path in (checkout / "src").rglob("*") if path.suffix in (".py", ".sql")]
        sources = [checkout / "pyproject.toml", pins("socket"), *sorted(code)]
        # As a user would install it, on the floor's own httptools and msgspec.
        packages = ["--reinstall-package", "retinue", "--constraint", pins("socket"), checkout]
    else:
        sources, packages = [pins(name)], ["--exact", "--requirement", pins(name)]
    digest = hashlib.sha256(sys.version.encode() + b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    stamp = CACHE / name / "installed"
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"Installing {name} in {stamp.parent.relative_to(PROJECT)}", file=sys.stderr)
        uv("venv", "--allow-existing", "--python", sys.executable, stamp.parent)
        # With no bytecode, a cold start would measure the compiler.
        uv("pip", "install", "--compile-bytecode", "--python", python(name), *packages)
        stamp.write_text(digest)
    if checkout:
        return f"source {digest}"
    return dict(line.split("==") for line in pins(name).read_text().splitlines() if "==" in line)[FRAMEWORKS[name][1]]


def uv(*arguments):
    program = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if program is None:
        sys.exit(f"The benchmarks need uv. Run: {sys.executable} -m pip install uv")
    if subprocess.run([program, "--quiet", *arguments]).returncode:
        sys.exit(f"This failed: uv {' '.join(map(str, arguments))}")
