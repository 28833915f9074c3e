"""A prepared environment that is built in a pod of its own, and kept by the bot as a checkpoint.

No session's pod builds one. It would learn `setup_env`, and decide what other sessions start with.
"""

from dataclasses import replace

from bot.problem import Problem
from bot.workspace.api import Owner, StartPoint, WorkspaceSpec
from bot.workspace.checkpointer import Template
from bot.workspace.environments import Environment, Failure, Show, environment_folder
from bot.workspace.local import LocalWorkspaces
from bot.workspace.pods.connection import ConnectionLost
from bot.workspace.pods.link import PodLink
from bot.workspace.pods.pod import Pod
from bot.workspace.pods.pool import PodPool
from bot.workspace.pods.protocol import WorkspaceInPod
from bot.workspace.proxy.rules import deny_everything
from bot.workspace.workspace import LocalWorkspace

_NOBODY = Owner("warm", "warm")


class PodEnvironment(Environment):
    """The environment for a workspace's repository. The bot has no folders for it."""

    def __init__(self, pool: PodPool, workspaces: LocalWorkspaces, asker: LocalWorkspace) -> None:
        local = asker.setup.environment
        assert local, "the repository has a `setup`"
        # What was built on the bot's own machine has other toolchains, and stays for `forkbot ask`.
        table = f"{local.runner.setup.name}\0pods"
        root = environment_folder(workspaces.data_dir, local.mirror, table)
        super().__init__(root, local.mirror, local.config, local.runner)
        self._pool = pool
        self._workspaces = workspaces
        self._asker = asker

    async def build(self, start: StartPoint, show: Show) -> Template:
        spec = replace(self._asker.spec, start=start, related=())
        local, mirror = self._workspaces.open(spec, self._asker.bot), self.mirror
        show("Starting a pod…")
        with self._pool.single_use(self.config.repo) as pod:
            await pod.wait_until_ready(show)
            try:
                link = PodLink(pod, self._workspaces, local, self.permit, builds=True)
                await link.open(origin=None)
                async with link.remote.open(WorkspaceInPod.build_environment) as channel:
                    template = await channel.follow(str, show)
                await pod.shipper.fetch_checkpoint(template.checkpoint, mirror.prepared, mirror)
            except ConnectionLost:
                await pod.wait_if_ending()
                raise Problem(f"The pod that ran the repository's `setup` {pod.end}.") from None
        return template

    def _describe_machine(self) -> str:
        sandbox = self._pool.sandbox
        image = self._pool.settings_of(self.config.repo).image
        toolchains, variables = [*map(str, sandbox.toolchains)], sorted(sandbox.env.items())
        return ascii((image, toolchains, variables, sandbox.mirrors.addresses))

    def _has_folders(self) -> bool:
        return True

    async def _restore(self, outcome: Template | Failure) -> Template | None:
        return outcome if isinstance(outcome, Template) else None


async def warm_up(
    pod: Pod, pool: PodPool, workspaces: LocalWorkspaces, like: WorkspaceSpec
) -> None:
    """Ship a repository's mirror and environment to a pod that has no session yet."""
    config, setup = like.config, like.config.setup
    if setup and setup.is_withdrawn:
        config = replace(config, setup=None)
    start = await workspaces.mirror(like.url).default()
    local = workspaces.open(WorkspaceSpec(_NOBODY, _NOBODY.branch, like.url, start, config=config))
    environment = PodEnvironment(pool, workspaces, local) if config.setup else None
    link = PodLink(pod, workspaces, local, deny_everything, environment)
    await link.open(origin=None)
    try:
        await link.remote.call(WorkspaceInPod.warm_up)
    finally:
        await link.discard()
