"""Fills the workspace of a trial as a new session's would be filled, but saves nothing."""

from bot.workspace.api import SandboxTrouble
from bot.workspace.environments import SetupFailed, Show
from bot.workspace.folders import Folders
from bot.workspace.proxy.rules import allow_everything
from bot.workspace.setup import SessionSetup


class TrialSetup(SessionSetup):
    """Makes a trial's files. If `setup` fails, that is reported as a `SandboxTrouble`."""

    async def fill(self, folders: Folders) -> None:
        with self._showing() as show:
            try:
                await self._fill(folders, show)
            except SetupFailed as failure:
                self._bot.notify(SandboxTrouble(f"`setup` {failure}"))

    async def _fill(self, folders: Folders, show: Show) -> None:
        checkpointer, environment = folders.checkpointer, self.environment
        submodules = await self._submodules(folders)
        if environment is None:
            await checkpointer.clone(submodules)
        elif (setup := environment.runner.setup).is_adopted:
            await checkpointer.clone(submodules)
            permit = allow_everything if setup.hosts is None else self._bot.may_reach
            await environment.runner.run(checkpointer, self._config, permit, show)
        else:  # only the shared run gets `setup_env`, and is searched for what it left of that
            async with environment.held(show) as (template, _):
                await self._copy(template, checkpointer, submodules)
