"""Reads a reply from a server that may send any amount."""

import aiohttp


class ReplyTooLong(Exception):
    pass


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    reply = bytearray()
    async for chunk in response.content.iter_any():
        reply += chunk
        if len(reply) > limit:
            raise ReplyTooLong(f"the reply is over {limit} bytes long")
    return bytes(reply)
