"""Receives the address at which a sign-in ends: from the browser on localhost, or pasted."""

import asyncio
import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs

import anyio
from aiohttp import web

from adapters.cli.console import Console
from bot.problem import Problem

_WAIT_MINUTES = 15
_STDIN = 0


class RedirectReceiver:
    """Waits for the final address of one sign-in."""

    def __init__(self, port: int, console: Console) -> None:
        self.port = port
        self._console = console
        self._state, self._unfinished_line = "", b""
        self._pages: dict[str, str] = {}
        self._address: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def authorize(self, url: str) -> str:
        """Show the address to open, and return the one that the browser is sent back to."""
        self._state = _state_of(url)
        self._console.print(f"Open this address in a browser, and sign in:\n\n{url}\n")
        return await self.final_address(self._state)

    def serve(self, page: str) -> str:
        """Serve a page at an address that the machine's other users cannot guess, and return it."""
        self._pages[path := f"/{secrets.token_urlsafe(16)}"] = page
        return f"http://localhost:{self.port}{path}"

    async def final_address(self, state: str) -> str:
        """Wait for the browser to come back with `state`, or for a person to paste its address."""
        self._state = state
        self._console.print(
            "If the browser is on another machine, it ends at a page on localhost that does not "
            "load. Paste that page's address here, and press Enter."
        )
        loop = self._address.get_loop()
        try:
            loop.add_reader(_STDIN, self._read_pasted_lines)
        except OSError:  # a plain file or /dev/null, which has all that it will ever have
            self._read_pasted_lines()
        try:
            with anyio.move_on_after(_WAIT_MINUTES * 60):
                return await self._address
        finally:
            loop.remove_reader(_STDIN)  # `init` has further questions
        raise Problem(f"Nobody signed in within {_WAIT_MINUTES} minutes. Run the command again.")

    async def on_request(self, request: web.BaseRequest) -> web.Response:
        if page := self._pages.get(request.path):
            return web.Response(text=page, content_type="text/html")
        if self._accept(request.raw_path):
            return web.Response(text="You can close this page. The terminal shows the result.")
        return web.Response(status=400, text="This is not the sign-in that forkbot is waiting for.")

    def _on_paste(self, line: str) -> None:
        # Some browsers leave the scheme out of an address that is copied.
        found = re.fullmatch(rf"(?:http://)?(?:localhost|127\.0\.0\.1):{self.port}(/.*)", line)
        if line and not (found and self._accept(found[1])):
            self._console.print(
                "That is not where this sign-in ends. Paste the whole address, which starts with "
                f"http://localhost:{self.port}/."
            )

    def _accept(self, path_and_query: str) -> bool:
        """Take an address if it ends this sign-in, so that no other page can end or spoil it."""
        # ChatGPT appends a suffix to the state for some accounts.
        if not self._state or not _state_of(path_and_query).startswith(self._state):
            return False
        if not self._address.done():
            self._address.set_result(f"http://localhost:{self.port}{path_and_query}")
        return True

    def _read_pasted_lines(self) -> None:
        data = b""
        with suppress(OSError):
            data = os.read(_STDIN, 1 << 16)
        if not data:
            self._address.get_loop().remove_reader(_STDIN)
        *lines, self._unfinished_line = (self._unfinished_line + (data or b"\n")).split(b"\n")
        for line in lines:
            self._on_paste(line.decode(errors="replace").strip().strip("'\"<>"))


@asynccontextmanager
async def receiving_redirect(port: int, console: Console) -> AsyncIterator[RedirectReceiver]:
    """Listen on a port of localhost, or on any free one for 0. A taken port leaves pasting."""
    receiver = RedirectReceiver(port, console)
    runner = web.ServerRunner(web.Server(receiver.on_request, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            receiver.port = runner.addresses[0][1]
        except OSError:
            console.print(f"forkbot cannot listen on port {port}, so paste the final address.")
        yield receiver
    finally:
        await runner.cleanup()


def _state_of(address: str) -> str:
    return parse_qs(address.partition("?")[2].partition("#")[0]).get("state", [""])[0]
