"""The bubblewrap command line and the environment that a shell command gets.

The sandbox starts empty and is given what is listed here, so a secret in an unexpected place stays out of sight.
Nothing that a command can write (a link, a virtual environment, a program on PATH) decides what is mounted or run.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from retinue.core.errors import ConfigError
from retinue.tools.workspace.options import Workspace
from retinue.tools.workspace.walk import Walk

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/sys/devices/system/cpu")
_SYSTEM_SECRETS = ("shadow", "shadow-", "gshadow", "gshadow-", "environment", "ssh", "ssl/private", "secrets")
# Programs and downloaded packages in the home folder. Their settings files, which may hold tokens, are not among them.
_TOOLCHAINS = """
    .pyenv .rbenv .nvm/versions .volta .asdf .sdkman/candidates .rustup .cargo/bin .cargo/registry go/pkg/mod
    .local/share/uv/python .local/share/uv/tools .local/share/mise .local/share/pipx/venvs .local/pipx/venvs
""".split()  # noqa: SIM905
_INSTALLATION = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_VARIABLES = """
    PATH LANG LANGUAGE LC_ALL LC_CTYPE TZ USER LOGNAME VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION NVM_DIR
    JAVA_HOME GOROOT GOPATH CARGO_HOME RUSTUP_HOME
""".split()  # noqa: SIM905
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")


def environment(workspace: Workspace) -> dict[str, str]:
    kept = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    quiet = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
    return {"PATH": os.defpath, "HOME": str(Path.home()), **kept, **quiet, **workspace.env}


def shell_program() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


def find_sandbox(workspace: Workspace) -> str | None:
    """bubblewrap's path, if it is wanted, installed and allowed to run."""
    if not workspace.sandbox:
        return None
    program = shutil.which("bwrap", path=os.pathsep.join(map(str, _search_path(workspace))))
    return program if program and _works(program) else None


@lru_cache(maxsize=256)
def _works(program: str, *options: str) -> bool:
    command = [program, *_ISOLATION, *_system(), *options, shell_program(), "-c", ":"]
    try:
        return subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    except OSError:
        return False


def wrapper(workspace: Workspace, *, read_only: bool, git: list[Path], skills: list[Path]) -> list[str]:
    """What goes before a command to run it in the sandbox. `git` and `skills` are paths to mount read-only."""
    if (program := find_sandbox(workspace)) is None:
        raise ConfigError("bubblewrap was on PATH when this agent started, and no longer is.")
    root, home, private = workspace._root, Path.home(), _private(workspace)
    words = [program, *_ISOLATION, *_system(), "--tmpfs", "/tmp", "--tmpfs", "/var/tmp"]
    if workspace.network and not read_only:  # what is sent over a network cannot be discarded afterwards
        resolver = os.path.realpath("/etc/resolv.conf")
        words += ["--share-net", "--ro-bind-try", resolver, resolver]
    for name in _SYSTEM_SECRETS:
        words += _cover(Path("/etc", name))
    if not any(Path(needed).is_relative_to(home) for needed in (*_SYSTEM, "/usr/bin", "/usr/sbin")):
        words += ["--tmpfs", str(home)]
    for folder in skills:
        if _is_beyond_reach(folder, workspace):
            words += ["--ro-bind-try", str(folder), str(folder)]
            words += [word for path in (*folder.glob(".env*"), folder / ".git") for word in _cover(path)]
    for path in (*_toolchains(workspace), *workspace.readable):
        words += ["--ro-bind-try", str(path), str(path)]
    if read_only:
        # Tests write caches and build output, so they get a throwaway layer where the system has them.
        overlay = "--overlay-src", str(root), "--tmp-overlay", str(root)
        words += overlay if _works(program, *overlay) else ["--ro-bind", str(root), str(root)]
    else:
        words += ["--bind", str(root), str(root)]
        git = _outermost([path for path in git if path == path.resolve()])
        # A mount point cannot be renamed, which would uncover what it holds or make room for a substitute.
        for folder in _holders(workspace, private, git):
            words += ["--bind", str(folder), str(folder)]
        for path in git:
            words += ["--ro-bind-try", str(path), str(path)]
    for path in _outermost(private):
        words += _cover(path)
    return [*words, "--remount-ro", "/", "--chdir", str(root), "--"]


def _private(workspace: Workspace) -> list[Path]:
    matched = [Path(os.path.realpath(workspace._root / path)) for path in Walk(workspace).hidden()]
    return [*workspace._out_of_sight(), *(path for path in matched if workspace._root in path.parents)]


def _holders(workspace: Workspace, private: list[Path], git: list[Path]) -> list[Path]:
    """The folders between the workspace's root and its repositories, or the private paths known only by their place."""
    placed = [path for path in private if not workspace._matches_hidden(f"moved/{path.name}")]
    folders = {folder for path in (*placed, *git) if os.path.exists(path) for folder in path.parents}
    return sorted(folder for folder in folders if workspace._root in folder.parents and folder == folder.resolve())


def _system() -> list[str]:
    words = ["--proc", "/proc", "--ro-bind-try", "/proc/sys", "/proc/sys", "--dev", "/dev"]
    for path in _SYSTEM:
        words += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind-try", path, path]
    return words


def _cover(path: Path) -> list[str]:
    if path.is_symlink() or not os.path.exists(path):
        return []
    return ["--tmpfs", str(path), "--remount-ro", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]


def _outermost(paths: list[Path]) -> list[Path]:
    distinct = set(paths)
    return sorted(path for path in distinct if distinct.isdisjoint(path.parents))


def _is_beyond_reach(path: Path, workspace: Workspace) -> bool:
    steps = (path, *path.parents)
    return path.is_absolute() and not any(Path(os.path.realpath(s)).is_relative_to(workspace._root) for s in steps)


def _search_path(workspace: Workspace) -> list[Path]:
    return [folder for folder in map(Path, os.get_exec_path()) if _is_beyond_reach(folder, workspace)]


def _toolchains(workspace: Workspace) -> list[Path]:
    """What the programs on PATH need, outside the system's folders."""
    home = Path.home()
    paths = [home / name for name in _TOOLCHAINS]
    paths += [Path(os.environ[name]) for name in ("JAVA_HOME", "GOROOT", "RUSTUP_HOME") if name in os.environ]
    for folder in (*_search_path(workspace), Path(sys.base_prefix, "bin")):
        paths += _installation(folder, home)
    return _outermost(
        [
            path
            for path in paths
            if os.path.exists(path)
            and not home.resolve().is_relative_to(path.resolve())
            and _is_beyond_reach(path, workspace)
            and not any(path.is_relative_to(system) and not home.is_relative_to(system) for system in _SYSTEM)
        ]
    )


def _installation(folder: Path, home: Path) -> Iterator[Path]:
    yield folder
    if folder.name == "shims":  # a version manager's
        yield folder.parent
    elif folder.name == "bin" and folder.parent != home:
        yield from (folder.parent / name for name in _INSTALLATION)
