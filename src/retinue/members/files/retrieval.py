"""The keys `knowledge`, `memory` and `tool_search` of an agent file. Each is short, or a mapping of options."""

from typing import Any

from retinue.members.files import python, toolbox
from retinue.textfiles.settings import Setting
from retinue.tools.toolset import Toolset

_CLAUDE_CODE_SCOPES = ("user", "project", "local")


def knowledge(setting: Setting) -> list[Toolset]:
    from retinue.tools.retrieval.knowledge import Knowledge

    if setting.is_empty:
        return []
    if not setting.is_mapping:
        return [Knowledge(*_paths(setting))]
    readers = {"paths": _paths, "db": _db, "name": Setting.text, "description": Setting.text, **_SEARCHING}
    options = setting.options(readers)
    return [Knowledge(*options.pop("paths", ()), **options)]


def memory(setting: Setting) -> list[Toolset]:
    from retinue.tools.retrieval.memory import Memory

    if setting.is_mapping:
        readers = {"db": _db, "auto_recall": Setting.flag, "extract_with": _model, **_SEARCHING}
        return [Memory(**setting.options(readers))]
    if setting.is_text and setting.text().lower() in _CLAUDE_CODE_SCOPES:
        setting.warn("Claude Code's memory folders are not read. For Retinue's own memory, write `memory: true`.")
        return []
    return [Memory()] if not setting.is_empty and setting.flag() else []


def tool_search(setting: Setting) -> list[Toolset]:
    from retinue.tools.retrieval.tool_search import ToolSearch

    readers = {"tools": toolbox.tools_of, "description": Setting.text, **_SEARCHING}
    options = setting.options(readers) if setting.is_mapping else {"tools": toolbox.tools_of(setting)}
    if not options.get("tools"):
        raise setting.error("tool_search takes the tools to search among, as `tools` lists them.")
    return [ToolSearch(**options)]


def _paths(setting: Setting) -> list[Any]:
    return [item.beside(item.text()) for item in setting.items()]


def _db(setting: Setting) -> Any:
    from retinue.stores.open import open_store

    open_store(setting.text())  # refuses a mistyped URL, which must not become a file's name
    return setting.text() if "://" in setting.text() else setting.beside(setting.text())


def _model(setting: Setting) -> Any:
    return python.referent(setting) if python.is_reference(setting) else setting.text()


_SEARCHING = {"embedder": _model, "limit": Setting.whole_number}
