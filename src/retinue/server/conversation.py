"""Turns the transcript that a chat protocol sends into a run's input."""

import base64
import re

from retinue.core.files import File, viewable_type
from retinue.core.messages import Message
from retinue.server.client import Client
from retinue.server.problems import invalid


def inline_file(encoded: str, media_type: str, name: str | None = None) -> File:
    if not re.fullmatch(r"image/[\w.+-]+|application/pdf", media_type):
        raise invalid(f"A file must be an image or a PDF, not {media_type[:60]!r}.")
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise invalid("A file's data is not base64.") from None
    return File(media_type=viewable_type(data) or media_type, data=data, name=name)


def file_at(url: str, media_type: str, name: str | None = None) -> File:
    """A `data:` URL's file, or a link for the model's provider to fetch. The server itself fetches nothing."""
    if inline := re.match(r"data:([^;,]*)[^,]*;base64,", url[:200]):
        return inline_file(url[inline.end() :], inline[1], name)
    if not url.startswith(("https://", "http://")):
        raise invalid("A file's URL must be http, https, or data with base64.")
    return File(media_type=media_type, url=url, name=name)


async def run_input(client: Client, messages: list[Message], session_id: str | None) -> object:
    """A session that exists has its own history, which is complete and true, so only the last message counts."""
    *earlier, last = messages
    earlier = [message for message in earlier if message.text or message.files]
    if not (last.text or last.files):
        raise invalid("messages: The last one is empty.")
    if earlier and session_id and await client.has_session(session_id):
        earlier = []
    if earlier:
        return [*earlier, last]
    return [last.text, *last.files] if last.files else last.text
