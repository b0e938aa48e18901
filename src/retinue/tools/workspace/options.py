"""Which folder the tools work in, and what they may do there."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from retinue.core.context import Context
from retinue.core.errors import ConfigError
from retinue.tools.baselines import baselines_folder

OWN_FOLDER = ".retinue"  # the journal's default home
# Those that hold real keys. Projects commit others, such as .env.test, and their tests need them.
_ENV_FILES = (".env", ".env*.local", ".env.prod", ".env.production", ".env.staging")


@dataclass(frozen=True)
class Workspace:
    """A folder for the workspace tools, with options. Pass it as the dependency "workspace".

    `hidden` names what no tool may see, as paths or as lines of a .gitignore. The other options are the shell's:
    `readable` adds folders from outside, `env` adds variables, and `timeout` bounds each command, in seconds. Without
    a sandbox, each command needs approval unless `approve_unsandboxed` is True.
    """

    path: str | os.PathLike[str] = "."
    _: KW_ONLY
    network: bool = False
    timeout: float = 120
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    readable: Sequence[str | os.PathLike[str]] = ()
    hidden: Sequence[str | os.PathLike[str]] = _ENV_FILES
    write_git: bool = False
    sandbox: bool = True
    approve_unsandboxed: bool = False
    _hidden_paths: tuple[Path, ...] = field(init=False, repr=False)
    _hidden_patterns: GitIgnoreSpec = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not os.fspath(self.path):
            raise ConfigError(f"The workspace must be a folder's path or a Workspace, not {self.path!r}.")
        for name in ("network", "write_git", "sandbox", "approve_unsandboxed"):
            if not isinstance(getattr(self, name), bool):
                raise ConfigError(f"Workspace: {name} must be True or False.")
        if type(self.timeout) not in (int, float) or not self.timeout > 0:
            raise ConfigError("Workspace: timeout must be a number of seconds above 0.")
        if not isinstance(self.env, Mapping) or not all(isinstance(x, str) for x in (*self.env, *self.env.values())):
            raise ConfigError("Workspace: env must map names to text.")
        for name in ("readable", "hidden"):
            if isinstance(getattr(self, name), str | os.PathLike):
                raise ConfigError(f"Workspace: {name} must be a list of paths.")
        object.__setattr__(self, "path", _real(self.path))
        object.__setattr__(self, "env", dict(self.env))
        object.__setattr__(self, "readable", tuple(map(_real, self.readable)))
        object.__setattr__(self, "hidden", tuple(self.hidden))
        object.__setattr__(self, "_hidden_patterns", _patterns(tuple(x for x in self.hidden if isinstance(x, str))))
        # Each is also taken as a path, and resolved now: a command could remove a link to uncover its target.
        paths = tuple(_real(self._root / os.path.expanduser(path)) for path in self.hidden)
        object.__setattr__(self, "_hidden_paths", paths)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def _root(self) -> Path:
        return Path(self.path)

    def _out_of_sight(self) -> list[Path]:
        """The real paths inside the folder that tools must neither read nor change."""
        own = [self._root / OWN_FOLDER, Path.cwd() / OWN_FOLDER, baselines_folder(), Path.home()]
        return [path for path in (*map(_real, own), *self._hidden_paths) if self._root in path.parents]

    def _matches_hidden(self, path: str) -> bool:
        """`path` starts from the root, and a folder's ends in a slash."""
        return self._hidden_patterns.match_file(path.casefold())

    def _also_hiding(self, paths: list[Path]) -> "Workspace":
        workspace = copy.copy(self)
        object.__setattr__(workspace, "_hidden_paths", (*self._hidden_paths, *paths))
        return workspace


@lru_cache(maxsize=64)
def _patterns(lines: tuple[str, ...]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(re.sub(r"^\./", "/", line.casefold()) for line in lines)
    except Exception as error:  # pathspec raises ValueError or its regex engine's error
        raise ConfigError(f"Workspace: hidden takes paths and .gitignore patterns ({error}).") from None


def _real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def root_of(ctx: Context) -> str | None:
    """The real path of the workspace, with none of the checks of `workspace_of`."""
    given = ctx.dependencies.get("workspace")
    if isinstance(given, Workspace):
        return os.fspath(given)
    if given is None:
        return os.getcwd()
    return os.path.realpath(os.path.expanduser(given)) if given and isinstance(given, str | os.PathLike) else None


def workspace_of(ctx: Context) -> Workspace:
    if os.name != "posix":
        raise ConfigError("The workspace tools need Linux or macOS. On Windows, use WSL.")
    given = ctx.dependencies.get("workspace")
    workspace = given if isinstance(given, Workspace) else Workspace("." if given is None else given)
    if not workspace._root.is_dir():
        raise ConfigError(f"The workspace {workspace.path} is not a folder. Create it, or name another.")
    if given is None and _real("~").is_relative_to(workspace._root):
        raise ConfigError(
            f"The current folder, {workspace.path}, holds your home files, so it is not taken as the workspace. "
            'Name a folder with --workspace or dependencies={"workspace": ...}.'
        )
    if database := getattr(ctx.db, "path", None):
        # Even to open and close these would drop the locks that SQLite holds on them in this process.
        journal = [Path(f"{_real(database)}{part}") for part in ("", "-wal", "-shm", "-journal", "-owners")]
        return workspace._also_hiding(journal)
    return workspace
