"""Adapts `LocalWorkspaces` to a pod, which asks the bot for all that lies outside it.

The mirrors and the prepared environments are copies, and the proxy only passes connections on.
"""

import copy
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from anyio.abc import ByteStream

from bot.disk import file_lock, mount_id
from bot.problem import Problem
from bot.workspace.api import (
    NoticeBody,
    Owner,
    SandboxConfig,
    SandboxTrouble,
    SetupProgress,
    Verdict,
)
from bot.workspace.environments import Attempt, Environment, SetupRunner, Show, SingleFlight
from bot.workspace.events import BotLink, EventQueue
from bot.workspace.git.mirror import Mirror
from bot.workspace.git.submodules import Extras
from bot.workspace.launcher import SandboxLauncher
from bot.workspace.local import LocalWorkspaces
from bot.workspace.pods.protocol import BotApi, ProxyClient, WorkspaceInBot
from bot.workspace.pods.rpc import ChannelBytes, Peer, Remote, pump
from bot.workspace.proxy.server import EgressProxy
from bot.workspace.spares import Spares

_clients = count(1)


class RemoteBotLink(BotLink):
    """One workspace's notices and questions, which go to the bot's process."""

    def __init__(self, peer: Peer, number: int, owner: Owner, spares: Spares) -> None:
        super().__init__(EventQueue(), owner)
        self.peer = peer
        self.remote = peer.remote(number)
        self._spares = spares

    def notify(self, notice: NoticeBody) -> None:
        assert isinstance(notice, SetupProgress | SandboxTrouble), "the others arise in the bot"
        self.remote.post(WorkspaceInBot.notify, notice)

    async def may_reach(self, host: str) -> Verdict:
        return await self.remote.call(WorkspaceInBot.may_reach, host)

    async def serve(self, request: bytes) -> str:
        return await self.remote.call(WorkspaceInBot.serve, request)

    async def make_room(self) -> bool:
        if await self._spares.discard_one():
            return True
        raise Problem("The disk of the node on which this session's pod runs is full.")


class CachedWorkspaces(LocalWorkspaces):
    """The workspaces on a pod's disk. Each must be opened with a `RemoteBotLink`."""

    bot: Remote

    def _new_mirror(self, folder: Path, url: str) -> Mirror:
        return _MirrorCopy(folder, url, self.bot)

    def _launcher_for(self, bot: BotLink) -> SandboxLauncher:
        assert isinstance(bot, RemoteBotLink)
        launcher = copy.copy(self.launcher)
        launcher.make_proxy = partial(_RelayingProxy, bot=bot)
        return launcher

    def _environment(
        self, root: Path, mirror: Mirror, config: SandboxConfig, runner: SetupRunner, bot: BotLink
    ) -> Environment:
        assert isinstance(bot, RemoteBotLink)
        return _EnvironmentCopy(root, mirror, config, runner, bot.remote)


class _MirrorCopy(Mirror):
    """A mirror whose files the bot ships. It never fetches."""

    def __init__(self, folder: Path, url: str, bot: Remote) -> None:
        super().__init__(folder, url)
        self._bot = bot

    async def repair(self) -> None:
        pass  # the bot repairs its own before it ships it

    async def extras(self, commit: str, listed: Container[str]) -> Extras:
        return await self._bot.call(BotApi.extras, self.url, commit)


class _EnvironmentCopy(Environment):
    """A prepared environment that the bot has had built, restored from its checkpoint."""

    def __init__(
        self, root: Path, mirror: Mirror, config: SandboxConfig, runner: SetupRunner, bot: Remote
    ) -> None:
        super().__init__(root, mirror, config, runner)
        self._bot = bot

    async def _up_to_date(self, show: Show) -> Attempt:
        async with self._bot.open(WorkspaceInBot.environment) as channel:
            template, manifests = await channel.follow(str, show)
        flight, mount = SingleFlight(self.root), mount_id(self.root)
        attempt = Attempt(recipe="", manifests=manifests, outcome=template, mount=mount)
        if flight.result(Attempt) != attempt:
            async with file_lock(self._copying):
                flight.forget()
                checkpointer = self.checkpointer(template.start)
                await checkpointer.erase()
                await checkpointer.restore(template.checkpoint)
            await flight.store(attempt)
        return attempt


@dataclass(frozen=True)
class _RelayingProxy(EgressProxy):
    """Passes each connection to the bot's proxy, which decides on it and reaches the host."""

    bot: RemoteBotLink = field(kw_only=True)

    async def serve(self, stream: ByteStream) -> None:
        peer, number = self.bot.peer, next(_clients)
        peer.expose(number, ProxyClient, _Client(self))
        try:
            with suppress(Problem):
                async with self.bot.remote.open(WorkspaceInBot.proxy, number) as channel:
                    await pump(stream, ChannelBytes(channel))
        finally:
            peer.withdraw(number, ProxyClient)


@dataclass(frozen=True)
class _Client(ProxyClient):
    proxy: EgressProxy

    async def permit(self, host: str) -> Verdict:
        return await self.proxy.rules.permit(host)

    def note(self, text: str) -> None:
        self.proxy.note(text)
