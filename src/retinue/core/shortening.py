"""What a model is shown in place of messages that are too long or too old."""

from msgspec import Struct
from msgspec.structs import replace

from retinue.core.messages import Message

READ_RESULT = "read_result"


class Summary(Struct, frozen=True):
    """A message that stands for the first `covers` messages of a conversation."""

    message: Message
    covers: int
    after_overflow: bool


def handle_of(message: Message) -> str:
    """The name by which `read_result` finds the whole message. It is stored in events, so it must not change."""
    if (handle := message._wire.get(READ_RESULT)) is None:
        from hashlib import blake2b

        known_by = f"{message.role} {message.call_id} {message.text}".encode(errors="surrogatepass")
        handle = message._wire[READ_RESULT] = blake2b(known_by, digest_size=4).hexdigest()
    return str(handle)


def shortened(message: Message, characters: int) -> Message:
    """The message with only so many characters of its text, and a line that says what it stands for."""
    # The line must stay short, or shortening would never end. A model can make up a tool's name of any length.
    what = f"result of {message.tool!s:.64}" if message.role == "tool" else "message"
    files = f" and {len(message.files)} file(s)" if message.files else ""
    size, handle = f"{len(message.text):,} characters{files}", f"{READ_RESULT} handle: {handle_of(message)}"
    if not characters:
        return replace(message, text=f"[Old {what} left out: {size}. {handle}]", files=())
    # The end is kept too, as that is where logs and tables have their errors and totals.
    text, tail = message.text, characters // 4
    preview = text if len(text) <= characters else f"{text[: characters - tail]}\n[...]\n{text[len(text) - tail :]}"
    return replace(message, text=f"[Only part of this {what} is shown. It has {size}. {handle}]\n{preview}", files=())
