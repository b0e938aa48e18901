"""A floor: the bare loop on aiohttp, as one would write it by hand."""

import functools

import aiohttp

from rig import bare_loop
from rig.bare_loop import HEADERS, URL


@functools.cache
def session():  # the connection cap is the openai SDK's
    return aiohttp.ClientSession(headers=HEADERS, connector=aiohttp.TCPConnector(limit=1000), raise_for_status=True)


async def close():
    await session().close()


async def whole(body):
    async with session().post(URL, data=body) as response:
        return await response.read()


async def pieces(body):
    async with session().post(URL, data=body) as response:
        async for piece in response.content.iter_any():
            yield piece


plain = functools.partial(bare_loop.plain, whole)
streamed = functools.partial(bare_loop.streamed, pieces)
