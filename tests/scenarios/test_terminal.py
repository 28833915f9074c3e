"""`forkbot chat` as its own process, on a pseudo-terminal."""

import asyncio
import os
import pty
import signal
import sys
from contextlib import suppress
from functools import partial

import pytest

from tests.scenarios.installed import COMMAND, PATIENCE, make_repo


class Terminal:
    def __init__(self, bot, **options):
        self._spawn = partial(bot.spawn, **options)
        self._drawn = bytearray()

    async def __aenter__(self):
        self._ours, self._theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self.process = await self._spawn(**streams)
        asyncio.get_running_loop().add_reader(self._ours, self._read)
        return self

    async def __aexit__(self, *exception):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
        self.close()
        os.close(self._theirs)

    async def after(self, text, keys=""):
        """Types once the text has been drawn. Returns all that was drawn until then."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while text.encode() not in self._drawn:
                    await asyncio.sleep(0.02)
        drawn = self._drawn.decode(errors="replace")
        assert text in drawn
        self._drawn.clear()
        os.write(self._ours, keys.encode())
        return drawn

    def close(self):
        if asyncio.get_running_loop().remove_reader(self._ours):
            os.close(self._ours)

    async def status(self):
        return await asyncio.wait_for(self.process.wait(), PATIENCE)

    def _read(self):
        self._drawn += os.read(self._ours, 65536)


async def test_on_a_terminal_make_run_opens_the_chat_and_closing_it_stops_the_run(
    bot,
):
    shop = make_repo(bot.folder / "shop")
    tour = {"program": [sys.executable, "-m", "adapters.cli.tour"], "cwd": shop}
    bot.data = bot.folder / "home/.local/share/forkbot"
    async with Terminal(bot, **tour) as terminal:
        await terminal.after("for a command", "$ expr 6 '*' 707; sleep 600\r")
        await terminal.after("4242")
        terminal.close()
        terminal.process.send_signal(signal.SIGHUP)
        await terminal.status()
    assert [each["data"]["outcome"] for each in bot.recorded("run_ended")] == ["stopped"]
    assert bot.unfinished_jobs() == {} and bot.strays() == []


@pytest.mark.slow
async def test_after_a_crash_the_run_goes_on_at_the_next_start(bot):
    chat = {"program": [COMMAND, "chat"], "cwd": make_repo(bot.folder / "shop")}
    async with Terminal(bot, **chat) as terminal:
        await terminal.after("for a command", "$ expr 6 '*' 707; sleep 600\r")
        await terminal.after("4242")
    async with Terminal(bot, **chat) as terminal:
        await terminal.after("$ expr", "\x14\x1b[B\r")  # Ctrl+T, down and enter
        await terminal.after("answer 1", "\x11")  # Ctrl+Q
        assert await terminal.status() == 0


async def test_without_a_terminal_chat_names_the_command_that_needs_none(bot):
    result = await bot.run("chat")
    assert result.status == 1 and "forkbot ask" in result.err
