"""Sandboxes like a thread's, for trying the settings. They belong to no session."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import anyio

from bot.problem import Problem
from bot.workspace.config import Notes, SandboxConfig
from bot.workspace.environments import Environment
from bot.workspace.git.fetching import ShowCloning
from bot.workspace.git.remote import Login
from bot.workspace.host import erase
from bot.workspace.launcher import SandboxLauncher
from bot.workspace.proxy.rules import look_up
from bot.workspace.proxy.server import EgressProxy, Visit, watched
from bot.workspace.sandbox import bubblewrap
from bot.workspace.sandbox.backend import WORKSPACE, Mount, SandboxEnded, SandboxSpec
from bot.workspace.sandbox.channel import Channel, Printed, RequestRefused
from bot.workspace.settings import SandboxSettings
from bot.workspace.setup import SessionSetup
from bot.workspace.workspace import Workspace
from bot.workspace.workspaces import Workspaces


class TrialWorkspace(SandboxLauncher):
    def __init__(
        self,
        settings: SandboxSettings,
        data_dir: Path,
        variables: Mapping[str, str],
        hidden: Sequence[Path],
        *,
        allow_unlisted: bool = False,
    ) -> None:
        """With `allow_unlisted`, its sandboxes reach hosts that a thread would be refused."""
        self._allow_unlisted = allow_unlisted
        self.visits: list[Visit] = []
        """Each connection that its sandboxes have asked for."""
        self._settings, self._data_dir, self._variables = settings, data_dir, variables
        self._hidden = [data_dir, *hidden]
        super().__init__(settings, data_dir, variables, self._hidden, look_up)

    async def run(self, command: str, seconds: float) -> Printed:
        """In an empty folder, with the toolchains, and no hosts but those of `[sandbox]`."""
        launch = self.outfitted(
            partial(bubblewrap.launch, hidden=self._hidden), SandboxConfig(), Notes()
        )
        with TemporaryDirectory() as folder:
            plan = SandboxSpec("tool_server", [Mount(Path(folder), WORKSPACE)])
            async with Channel.for_a_while(launch, plan) as helper:
                try:
                    return await helper.run(command, seconds)
                except (RequestRefused, SandboxEnded) as error:
                    raise Problem(f"The sandbox could not run `{command}` ({error}).") from None

    @asynccontextmanager
    async def workspace(
        self, url: str, outfit: SandboxConfig, logins: Sequence[Login], show: ShowCloning
    ) -> AsyncIterator[Workspace]:
        """On the default branch. It has a mirror of its own, so `setup` really runs."""
        async with _scratch(self._data_dir) as root:
            workspaces = Workspaces(
                root, self._hidden, sandbox=self._settings, variables=self._variables, logins=logins
            )
            start = await workspaces.fetch(url, None, show)
            folders = workspaces.open("rehearsal", "main", url, start, None).folders
            environment = None
            if outfit.setup:
                environment = Environment(
                    root / "environment", folders.mirror, folders.launch, self, outfit, outfit.setup
                )
            beginning = SessionSetup(folders.store / "start", "main", outfit, environment)
            workspace = Workspace(replace(folders, begin=beginning.fill), beginning, self, outfit)
            try:
                yield workspace
            finally:
                with anyio.CancelScope(shield=True):
                    await workspace.close()

    def _gate(self, outfit: SandboxConfig, notes: Notes) -> EgressProxy:
        """The visits tell of each refusal, so the notes do not."""
        gate = super()._gate(outfit, Notes())
        return watched(gate, self.visits, allow_unlisted=self._allow_unlisted)


def nearest_existing(path: Path) -> Path:
    """Or the folder above it that this user may not open."""
    return next(each for each in (path, *path.parents) if os.access(each, os.F_OK))


@asynccontextmanager
async def _scratch(data_dir: Path) -> AsyncIterator[Path]:
    """On the data folder's disk: the temporary folder may be small, or allow no programs."""
    try:
        folder = Path(mkdtemp(prefix=".forkbot-rehearsal-", dir=nearest_existing(data_dir)))
    except OSError as error:
        raise Problem(f"Cannot write to {data_dir} ({error.strerror}). Check `data_dir`.") from None
    try:
        yield folder
    finally:
        with anyio.CancelScope(shield=True):
            await erase(folder)
