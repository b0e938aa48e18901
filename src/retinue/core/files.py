"""Images and documents in a message."""

import os
from typing import Self

from msgspec import Struct

from retinue.core.errors import ConfigError

_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"%PDF": "application/pdf"}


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
        media_type = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
        if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
            media_type = "image/webp"
        if media_type is None:
            raise ConfigError(f"{os.fspath(path)!r} is not a PNG, JPEG, GIF, WebP or PDF file. Pass text as text.")
        return cls(media_type=media_type, data=data, name=os.path.basename(path))

    def __repr__(self) -> str:
        return f"File({self.media_type}, {self.url if self.data is None else f'{len(self.data)} bytes'})"
