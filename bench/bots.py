"""Runs forkbot and the floor, each as a process of its own with a Slack of its own."""

import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import TypeVar

import anyio

from bench import usage
from bench.repository import generate
from bench.stamped import Model, Slack
from tests.scenarios.installed import COMMAND, Installed

T = TypeVar("T")
B = TypeVar("B", bound="Bot")

SMALL, LARGE = 100, 5_000
_SETTLING_SECONDS = 2
_REPOSITORY = "source.git"


class Broken(Exception):
    """The bot did not do what was to be timed."""


class Bot:
    """A bot's process, with the Slack and the model that it talks to."""

    program: tuple[str | Path, ...]
    patience: float = 120
    """The seconds after which a wait fails."""

    def __init__(self, folder: Path, slack: Slack, model: Model) -> None:
        self.slack, self.model, self.installed = slack, model, Installed(folder)

    @property
    def pid(self) -> int:
        return self.installed.server.pid

    async def start(self) -> float:
        """Start the bot, and return the seconds until it said that it was connected."""
        installed = self.installed
        with (installed.folder / "serve.log").open("w") as log:
            began = perf_counter()
            installed.server = await installed.spawn(program=self.program, stdout=log, stderr=log)
        await self.until(lambda: "Connected to" in installed.log, "a connection", every=0.005)
        seconds = perf_counter() - began
        await self.slack.connected()
        return seconds

    async def start_and_idle(self) -> tuple[float, float]:
        """Return the seconds that the bot takes to start, and the megabytes that it then holds."""
        seconds = await self.start()
        await anyio.sleep(_SETTLING_SECONDS)
        await self.quiet()
        megabytes = usage.megabytes(self.pid)
        await self.installed.shut_down()
        return seconds, megabytes

    async def mention(self, text: str, user: str | None = None, channel: str | None = None) -> str:
        """Start a thread by mentioning the bot, and return the thread."""
        user = user or self.slack.alice
        return (await self.slack.say(user, text, channel=channel, mention=True)).id

    async def reply(self, thread: str, text: str) -> None:
        await self.slack.say(self.slack.alice, text, thread=thread)

    async def shown(self, thread: str, words: str) -> float:
        """Wait until a thread shows some words, and return the moment when it first did."""
        return await self.until(lambda: self.slack.shown_at(thread, words), repr(words))

    async def warm_up(self) -> None:
        """Answer once, so that no sample pays for a late import or a first connection."""
        await self.shown(await self.mention("Say OK."), "OK.")
        await self.rest()

    async def rest(self) -> None:
        """Wait until nothing is left of earlier work, in the bot or on its way to the disk."""
        await self.quiet()
        os.sync()

    async def quiet(self) -> None:
        """Wait until the bot and its children have stopped using the CPU."""
        used, before = self.cpu_seconds(), -1.0
        while abs(used - before) > 0.015:
            await anyio.sleep(0.2)
            used, before = self.cpu_seconds(), used

    async def until(
        self, probe: Callable[[], T | None], what: str, *, within: float = 0, every: float = 0.05
    ) -> T:
        """Return the first true value of `probe`, or raise `Broken` if none comes in time."""
        deadline = perf_counter() + (within or self.patience)
        while not (found := probe()):
            if perf_counter() > deadline or self.installed.server.returncode is not None:
                refused = [*self.slack.refused, *self.model.refused][-5:]
                log = self.installed.log[-2000:]
                raise Broken(f"Waited in vain for {what}.\nRefused: {refused}\nLog:\n{log}")
            await anyio.sleep(every)
        return found

    def cpu_seconds(self) -> float:
        """Return the CPU time of the bot and its children so far."""
        return usage.own_seconds(self.pid) + usage.childrens_seconds(self.pid)


class Floor(Bot):
    """The bare slack-bolt bot."""

    program = (sys.executable, "-P", Path(__file__).with_name("floor.py"))

    def __init__(self, folder: Path, slack: Slack, model: Model) -> None:
        super().__init__(folder, slack, model)
        addresses = {"SLACK_URL": slack.api_url, "MODEL_URL": model.url}
        self.installed.env |= slack.env | model.env | addresses


class Forkbot(Bot):
    """The installed `forkbot serve`."""

    program = (COMMAND, "serve")
    more_settings = ""
    """Lines that follow the repository's `url` in forkbot.toml."""

    def __init__(self, folder: Path, slack: Slack, model: Model) -> None:
        super().__init__(folder, slack, model)
        self.configure(self.more_settings)

    def configure(self, more_settings: str) -> None:
        slack, model, source = self.slack, self.model, self.installed.folder.parent / _REPOSITORY
        repo = f'[repos.source]\nurl = "{source}"\n{more_settings}'
        tables = ['model = "test/test-model"', model.settings("anthropic"), repo, slack.settings()]
        self.installed.configure("\n".join(tables), **slack.env, **model.env)

    async def rest(self) -> None:
        # A run's job ends only after its checkpoint and its last post.
        await self.until(lambda: not self.installed.unfinished_jobs(), "all jobs", every=0.1)
        await super().rest()


class Arena:
    """One repository and one model server, for all the bots that a row compares."""

    def __init__(self, folder: Path, model: Model, stack: AsyncExitStack) -> None:
        self.model, self.repository = model, folder / _REPOSITORY
        self._folder, self._stack = folder, stack

    async def add(self, kind: type[B], name: str = "") -> B:
        """Return a new bot that has not started yet."""
        folder = self._folder / (name or kind.__name__.lower())
        folder.mkdir()
        bot = kind(folder, await self._stack.enter_async_context(Slack()), self.model)
        self._stack.push_async_callback(bot.installed.shut_down)
        return bot

    async def ready(self, kind: type[B], name: str = "") -> B:
        """Return a new bot that has started and has answered once."""
        bot = await self.add(kind, name)
        await bot.start()
        await bot.warm_up()
        return bot


@asynccontextmanager
async def open_arena(files: int) -> AsyncIterator[Arena]:
    """Yield an arena in a temporary folder, with a repository of so many files."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="forkbot-bench-")))
        generate(folder / _REPOSITORY, files)
        yield Arena(folder, await stack.enter_async_context(Model()), stack)
