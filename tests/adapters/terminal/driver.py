"""Drives `forkbot chat` as a person would, through Textual's pilot, with the whole bot behind."""

import asyncio
from contextlib import asynccontextmanager

from textual.events import Key
from textual.widgets import Button, Static

from adapters.cli.chat import chat_through
from adapters.cli.settings import load
from adapters.terminal.widgets import CodeView, Composer, PostView, ProseView, ThreadList


class TerminalSetup:
    """A repository and settings in which the chat can be opened."""

    def __init__(self, folder):
        self.folder = folder
        self.shop = folder / "shop"
        self.config = None

    def use(self, model, more=""):
        self.config = self.folder / "forkbot.toml"
        self.config.write_text(f'model = "test/test-model"\n{model.settings("anthropic")}{more}')
        (self.folder / ".env").write_text("".join(f"{k}={v}\n" for k, v in model.env.items()))

    @asynccontextmanager
    async def open(self, repo=None, size=(80, 24)):
        started, done = asyncio.Future(), asyncio.Event()

        async def drive(pilot):
            await pilot.pause()
            started.set_result(pilot)
            await done.wait()
            pilot.app.exit()

        async def show(app):
            await app.run_async(headless=True, size=size, auto_pilot=drive)

        chat = asyncio.create_task(chat_through(show, load(self.config), repo, None))
        await asyncio.wait([started, chat], return_when=asyncio.FIRST_COMPLETED)
        try:
            yield ChatDriver(started.result() if started.done() else chat.result())
        finally:
            done.set()
            await chat


class ChatDriver:
    """Types, clicks and reads the screen of an open chat."""

    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app
        self.press = pilot.press
        self.area = self.app.query_one(Composer)

    async def say(self, text, until=None):
        """Send a message, and return the text of the posts that have come since."""
        before = len(self.posts())
        self.area.insert(text)
        await self.press("enter")
        if until:
            await self.until(lambda: until in "\n".join(self.posts()[before + 1 :]))
        return "\n".join(self.posts()[before + 1 :])

    def burst(self, *keys):
        """Press keys without the pause that the pilot makes after each."""
        for key in keys:
            self.app.post_message(Key(key, key if len(key) == 1 else None))

    async def sees(self, text):
        await self.until(lambda: text in "\n".join(self.posts()))

    async def click(self, label, which=-1):
        """Click a button of that name, by default the latest."""

        def buttons():
            return [each for each in self.app.query(Button) if str(each.label) == label]

        await self.until(buttons)
        await self.pilot.pause()
        assert await self.pilot.click(buttons()[which])

    async def until(self, condition):
        try:
            async with asyncio.timeout(30):
                while not condition():
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise AssertionError("\n---\n".join([*self.threads(), *self.posts()])) from None

    def posts(self):
        """Return the text of each post as it is drawn, but with no line wrapped."""
        return [
            "\n".join(filter(None, map(_words, view.query("ProseView, Static, Button"))))
            for view in self.app.screen_stack[0].query(PostView)
        ]

    def threads(self):
        options = self.app.screen_stack[0].query_one(ThreadList).options
        return [str(option.prompt) for option in options]

    def screen(self):
        with self.app._context():
            return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())


def _words(widget):
    match widget:
        case ProseView():
            return "\n".join("".join(span.text for span in line.spans) for line in widget.section)
        case CodeView() | Static():
            return str(widget.content)
    return f"[{widget.label}]"
