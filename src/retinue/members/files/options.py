"""How each key of the front matter becomes a member's argument."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from retinue.core.jsonio import as_text
from retinue.core.limits import ErrorPolicy, Limits
from retinue.core.messages import Message
from retinue.core.values import to_json
from retinue.members.files import foreign, python
from retinue.members.history import History
from retinue.models.resolve import resolve_model
from retinue.textfiles.settings import Setting, each

_ACTIONS = ("raise", "report", "ignore")
_ON_ANSWER = ("finish", "stay", "next", "ask_user")


def _model(setting: Setting) -> object:
    if python.is_reference(setting):
        return python.referent(setting)
    text = foreign.claude_model(setting) if foreign.is_claude_model(setting.text()) else setting.text()
    if text.lower() == "inherit":
        return None
    provider, colon, name = map(str.strip, text.partition(":"))
    if provider.lower() == "local" and name:
        name = str(setting.beside(name).absolute())
    text = provider.lower() + colon + name
    resolve_model(text)  # so that a slip is reported with its line; no key is needed yet
    return text


def _limits(setting: Setting) -> Limits:
    return Limits(**setting.options({field.name: _limit for field in dataclasses.fields(Limits)}))


def _limit(entry: Setting) -> Any:
    if entry.is_text and entry.text().lower() in ("none", "null", "~"):
        return None
    value: Any = entry.number() if entry.key in ("cost", "seconds") else entry.whole_number()
    Limits(**{entry.key: value})  # so that a value out of range is reported with its own line
    return value


def _on_error(setting: Setting) -> object:
    if not setting.is_mapping:
        return setting.choice(_ACTIONS)
    readers: dict[str, Callable[[Setting], Any]] = {
        "action": lambda entry: entry.choice(_ACTIONS),
        "retries": Setting.whole_number,
        "delay": Setting.number,
        "siblings": lambda entry: entry.choice(("cancel", "finish")),
    }
    return ErrorPolicy(**setting.options(readers))


def _until(setting: Setting) -> object:
    if python.is_reference(setting):
        return python.referent(setting)
    words = setting.text()

    def is_said(value: object) -> bool:
        if isinstance(value, Sequence) and value and isinstance(value[-1], Message):
            return value[-1].role == "assistant" and words in value[-1].text  # the task may well mention the words
        return words in as_text(to_json(value))

    return is_said


def _tool_choice(setting: Setting) -> str:
    text = setting.text()
    return text.lower() if text.lower() in ("auto", "required", "none") else text


def _speaker(setting: Setting) -> object:
    return python.referent(setting) if python.is_reference(setting) else setting.choice(("round_robin", "model"))


def _names(setting: Setting, members: list[str]) -> list[str]:
    return each(lambda item: item.choice(members, "a member"), setting.items())


def _routes(setting: Setting, members: list[str]) -> object:
    return setting.options(dict.fromkeys(members, lambda entry: _names(entry, members)))


def _on_answer(setting: Setting, members: list[str]) -> object:
    if setting.is_mapping:
        return setting.options(dict.fromkeys(members, lambda entry: entry.choice(_ON_ANSWER)))
    return setting.choice(_ON_ANSWER)


def _history(setting: Setting) -> object:
    if not setting.is_mapping:
        return setting.whole_number()
    numbers = dict.fromkeys(("last", "condense_at", "result_limit", "keep_results"), Setting.whole_number)
    return History(**setting.options({**numbers, "model": _model}))


def _verbatim(setting: Setting, members: list[str]) -> object:
    return setting.flag() if setting.is_flag else _names(setting, members)


_READERS: dict[str, Callable[[Setting], object]] = {
    "description": Setting.text,
    "model": _model,
    "read_only": Setting.flag,
    "on_error": _on_error,
    "limits": _limits,
    "tool_choice": _tool_choice,
    "history": _history,
    "corrections": Setting.whole_number,
    "partial_output": Setting.flag,
    "max_turns": Setting.whole_number,
    "max_rounds": Setting.whole_number,
    "speaker": _speaker,
    "until": _until,
}
NAMING_MEMBERS = {"routes": _routes, "on_answer": _on_answer, "verbatim": _verbatim}


def argument(setting: Setting, members: list[str]) -> object:
    with setting.blamed():
        if setting.key in NAMING_MEMBERS:
            return NAMING_MEMBERS[setting.key](setting, members)
        return _READERS[setting.key](setting)
