"""Reads the command line's bearer tokens. No error repeats an entry, which holds a secret."""

import os
import re
from pathlib import Path

from retinue.core.errors import ConfigError

VARIABLE = "RETINUE_TOKENS"


def read_tokens(file: Path | None) -> dict[str, str] | None:
    """Each token's user id, from the file's lines and the variable's comma-separated entries."""
    sources = {}
    if VARIABLE in os.environ:
        # Taken out of the environment, so that no tool's subprocess inherits it.
        sources[VARIABLE] = re.split(r"[,\n]", os.environ.pop(VARIABLE))
    if file is not None:
        try:
            sources[str(file)] = file.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "It is not UTF-8"
            raise ConfigError(f"Cannot read the file given to --tokens: {reason}.") from None
    tokens: dict[str, str] = {}
    for source, entries in sources.items():
        for position, entry in enumerate(map(str.strip, entries), 1):
            if not entry or entry.startswith("#"):
                continue
            user_id, _, token = map(str.strip, entry.rpartition(":"))
            if not user_id or not re.fullmatch(r"[!-~]+", token):
                raise ConfigError(f"{source}: entry {position} is not USER:TOKEN.")
            if tokens.setdefault(token, user_id) != user_id:
                raise ConfigError(f"{source}: entry {position} has another user's token. Give each their own.")
    if sources and not tokens:
        raise ConfigError(f"{' and '.join(sources)}: there is no token. Add USER:TOKEN, or leave the setting out.")
    return tokens or None
