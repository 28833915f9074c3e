"""A person at a terminal, who answers the installed command's questions."""

import asyncio
import os
import pty
from contextlib import asynccontextmanager

from tests.scenarios.installed import COMMAND, PATIENCE


class Keyboard:
    def __init__(self, terminal):
        self.screen, self._seen = "", 0
        self._terminal = terminal
        self._changed = asyncio.Event()

    def read(self):
        self.screen += os.read(self._terminal, 1 << 16).decode(errors="replace")
        self._changed.set()

    async def sees(self, text):
        try:
            async with asyncio.timeout(PATIENCE):
                while text not in self.screen[self._seen :]:
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise AssertionError(f"No {text!r} in:\n{self.screen}") from None
        self._seen = self.screen.index(text, self._seen) + len(text)

    async def answers(self, question, keys, end="\n"):
        await self.sees(question)
        os.write(self._terminal, f"{keys}{end}".encode())

    async def status(self):
        return await asyncio.wait_for(self.process.wait(), PATIENCE)


@asynccontextmanager
async def at_a_terminal(bot, *arguments):
    outer, inner = pty.openpty()
    keyboard, loop = Keyboard(outer), asyncio.get_running_loop()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    # A shell's background job ignores SIGINT, and would pass that on.
    program = ("setsid", "--ctty", "env", "--default-signal=INT", COMMAND)
    process = keyboard.process = await bot.spawn(*arguments, program=program, **streams)
    loop.add_reader(outer, keyboard.read)
    try:
        yield keyboard
    finally:
        loop.remove_reader(outer)
        if process.returncode is None:
            process.kill()
        os.close(inner)
        os.close(outer)
    assert "Traceback" not in keyboard.screen, keyboard.screen
