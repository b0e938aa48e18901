"""Unpacks a reply. Requests ask for no compression, but some gateways compress all the same."""

import zlib
from collections.abc import Callable

from retinue.core.errors import missing_extra
from retinue.models.connection import NotHttp
from retinue.models.faults import Fault

# Takes the body's next bytes, and a size near which to stop, so that a small reply cannot fill the memory.
Unpack = Callable[[bytes, int], bytes]

_ANY_ZLIB_HEADER = 32 + zlib.MAX_WBITS


def unpacker(content_encoding: bytes) -> Unpack | None:
    match content_encoding.strip().lower():
        case b"gzip" | b"x-gzip" | b"deflate":
            return _Gzip().unpack
        case b"br":
            return _brotli()
        case b"zstd":
            raise Fault("protocol", "the reply is compressed with zstd", advice="Turn that off at the gateway.")
    return None


class _Gzip:
    """A gzip body is a series of members. A gateway may make one of each event."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_ANY_ZLIB_HEADER)

    def unpack(self, chunk: bytes, most: int) -> bytes:
        data = bytearray()
        while chunk and len(data) < most:
            if self._member.eof:
                if not (chunk := chunk.lstrip(b"\0\r\n")):  # padding
                    break
                self._member = zlib.decompressobj(_ANY_ZLIB_HEADER)
            try:
                data += self._member.decompress(chunk, most - len(data))
            except zlib.error as error:
                raise NotHttp(f"its reply cannot be decompressed ({error})") from None
            chunk = self._member.unused_data
        return bytes(data)


def _brotli() -> Unpack:
    try:
        import brotli  # type: ignore[import-untyped]
    except ImportError:
        advice = str(missing_extra("brotli", "Reading it"))
        raise Fault("protocol", "the reply is compressed with Brotli", advice=advice) from None
    stream = brotli.Decompressor()

    def unpack(chunk: bytes, most: int) -> bytes:
        try:
            return bytes(stream.process(chunk, output_buffer_limit=most))
        except brotli.error as error:
            raise NotHttp(f"its reply cannot be decompressed ({error})") from None

    return unpack
