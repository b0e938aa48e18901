"""Turns a file's bytes into text. chardet names the encoding."""

import codecs
import logging
from contextlib import suppress
from pathlib import Path

from retinue.core.errors import ConfigError

logger = logging.getLogger("retinue.files")

# Unicode, and what Windows and Unix editors have saved as. With every encoding in play, short files are misread.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1252", "latin-1", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_ASCII = bytes(range(128))


def encoding_of(data: bytes) -> str | None:
    """The name of a Python codec, or None if the data is binary. "utf-8" leaves a byte-order mark in the text."""
    # chardet takes over a millisecond a file, too long for a search of a repository, and calls a coloured log binary.
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode():
            return "utf-8"
    import chardet

    # Pages of plain ASCII would outvote a few Japanese comments. Only UTF-16, UTF-32 and binary data have zeros.
    lines = data if b"\0" in data else b"\n".join(line for line in data.splitlines() if not line.isascii())
    guesses = chardet.detect_all(
        lines, ignore_threshold=True, include_encodings=_ENCODINGS, prefer_superset=True, compat_names=False
    )
    # An accent or two fit many encodings, so the fewer there are, the more the commonest one is favoured.
    head_start = 0.01 + 0.5 / max(len(lines.translate(None, _ASCII)), 1) ** 2
    best = max(guesses, key=lambda guess: guess["confidence"] + head_start * (guess["encoding"] == "cp1252"))
    return best["encoding"] and codecs.lookup(best["encoding"]).name


def read_text(path: Path) -> str:
    """A settings file's text. Raises ConfigError if it has none."""
    try:
        data = path.read_bytes()
        encoding = encoding_of(data)
        text = data.decode(encoding) if encoding else None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text or text.startswith("{\\rtf"):
        raise ConfigError(f"{path}: this is not a plain text file. Save it as plain text, in UTF-8.")
    if not str(encoding).startswith("utf"):
        logger.warning("%s is not Unicode, and was read as %s. If that is wrong, save it as UTF-8.", path, encoding)
    return text.lstrip("\ufeff").removesuffix("\x1a")
