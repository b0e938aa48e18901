"""Images and documents in a message."""

import os
import re
from typing import Self

from msgspec import Struct

from retinue.core.errors import ConfigError

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF",
}


def viewable_type(data: bytes) -> str | None:
    """Labels often come from a file's name, and a provider refuses every request that holds a mislabelled file."""
    return next((media_type for media_type, start in _SIGNATURES.items() if re.match(start, data)), None)


class File(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An image or a PDF for a model to look at: its bytes, or a URL that the provider fetches."""

    media_type: str
    data: bytes | None = None
    url: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if (self.data is None) == (self.url is None):
            raise ConfigError("A File takes either data= or url=.")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a PNG, JPEG, GIF, WebP or PDF file. Its content decides its type, not its name."""
        try:
            with open(path, "rb") as file:
                data = file.read()
        except OSError as error:
            raise ConfigError(f"Cannot read {os.fspath(path)!r}: {error.strerror}.") from error
        if (media_type := viewable_type(data)) is None:
            raise ConfigError(f"{os.fspath(path)!r} is not a PNG, JPEG, GIF, WebP or PDF file. Pass text as text.")
        return cls(media_type=media_type, data=data, name=os.path.basename(path))

    def __repr__(self) -> str:
        return f"File({self.media_type}, {self.url if self.data is None else f'{len(self.data)} bytes'})"
