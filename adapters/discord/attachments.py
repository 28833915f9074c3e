"""Attachments. Their addresses are signed, so a download takes no token."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import aiohttp
import anyio
import discord

from adapters.discord.failures import CONNECTION_ERRORS
from adapters.discord.proxy import proxy_for
from bot.chat.incoming import Attachment
from bot.problem import Problem

MAX_PASTE_BYTES = 200_000
DOWNLOAD_SECONDS = 30.0
_PASTE = "message.txt"
"""What Discord's apps make of a text that is too long for a message."""
_PASTE_SECONDS = 10
"""Shorter, because the thread's later messages wait for it."""


async def with_paste(
    text: str, uploads: Sequence[discord.Attachment]
) -> tuple[str, tuple[Attachment, ...]]:
    """A message's text with its long paste put back, and the attachments that remain."""
    parts, attachments = [text], []
    for upload in uploads:
        if (paste := await _read_paste(upload)) is None:
            fetch = partial(_download, upload.url)
            attachments.append(Attachment(upload.filename, upload.size, fetch))
        else:
            parts.append(paste)
    return "\n\n".join(filter(None, parts)), tuple(attachments)


async def _read_paste(upload: discord.Attachment) -> str | None:
    if upload.filename == _PASTE and upload.size <= MAX_PASTE_BYTES:
        with anyio.move_on_after(_PASTE_SECONDS), suppress(Problem, UnicodeDecodeError):
            data = await _download(upload.url, MAX_PASTE_BYTES)
            if len(data) <= MAX_PASTE_BYTES:
                return data.decode("utf-8-sig")
    return None


async def _download(url: str, limit: int) -> bytes:
    """discord.py's own download reads a file whole, and Discord takes files of 500 MB."""
    try:
        with anyio.fail_after(DOWNLOAD_SECONDS):
            request = aiohttp.request("GET", url, allow_redirects=False, proxy=proxy_for(url))
            async with request as response:
                if response.status == 404:
                    raise Problem("Discord no longer has it")
                if response.status != 200:
                    raise Problem(f"Discord answered with status {response.status}")
                return await response.content.readexactly(limit + 1)
    except asyncio.IncompleteReadError as end:
        return end.partial
    except TimeoutError:
        raise Problem(f"the download took more than {DOWNLOAD_SECONDS:g} s") from None
    except CONNECTION_ERRORS:
        raise Problem("the connection to Discord failed") from None
