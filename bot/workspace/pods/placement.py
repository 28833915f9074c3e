"""Opens one workspace in its session's pod when it is first needed, and again in each new pod."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio

from bot.problem import Problem
from bot.workspace.api import SandboxTrouble, Workspace
from bot.workspace.launcher import ModelNotes
from bot.workspace.local import LocalWorkspaces, TemporaryKind
from bot.workspace.pods.connection import ConnectionLost
from bot.workspace.pods.environment import PodEnvironment, warm_up
from bot.workspace.pods.folder import PodFolder
from bot.workspace.pods.link import PodLink
from bot.workspace.pods.pod import Pod
from bot.workspace.pods.pool import PodPool
from bot.workspace.proxy.rules import allow_everything
from bot.workspace.workspace import LocalWorkspace

P = ParamSpec("P")
R = TypeVar("R")


class PodLost(Problem):
    """The session's pod is gone. The next operation gets another, unless work was lost."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. Try again: a new pod starts from the last checkpoint.")


class Placement:
    """The way from one handle to its files.

    Once a pod has been lost with unsaved changes, it refuses to go on until the loss has been
    reported, so that nothing is done in the belief that those changes are there.
    """

    def __init__(
        self,
        pool: PodPool,
        workspaces: LocalWorkspaces,
        local: LocalWorkspace,
        kind: TemporaryKind | None,
    ) -> None:
        """`local` is a handle on the bot's own part of the workspace."""
        self.shares_session = kind in (None, "temporary")
        """Whether its checkpoints and snapshots are the session's, and so go to the bot."""
        self.origin = local.spec.origin
        """The checkpoint that fills the folder in a new pod."""
        self.link: PodLink | None = None
        self.folder = PodFolder(None)
        self.notes = ModelNotes()
        self._pool = pool
        self._workspaces = workspaces
        self._local = local
        self._kind = kind
        self._opening = anyio.Lock()

    @property
    def pod(self) -> Pod | None:
        """The session's pod, if it has one."""
        return self._pool.find(self._local.spec.owner.session)

    async def is_in_pod(self) -> bool:
        """Return whether a live pod has the folder, from this handle or from an earlier one."""
        if pod := self.pod:
            await pod.wait_if_ending()
        return pod is not None and self._local.spec.folder in pod.folders

    async def refuse_after_loss(self) -> None:
        """Raise `PodLost` if the folder, which no pod has, was lost with unsaved changes."""
        if self._kind and self.folder.loss:
            raise PodLost(self.folder.loss)
        if not self._kind and (recovery := await self._local.recover()):
            raise PodLost(recovery.cause)

    @asynccontextmanager
    async def using(self, *, writes: bool = False) -> AsyncIterator[PodLink]:
        """Yield the link to the session's pod, for one operation."""
        if not await self.is_in_pod():
            await self.refuse_after_loss()
        spec = self._local.spec
        warm_another = partial(warm_up, pool=self._pool, workspaces=self._workspaces, like=spec)
        pod = self._pool.assign(spec.owner.session, spec.config.repo, warm_another)
        async with self._local.bot.delivering():
            with pod.in_use():
                try:
                    link = await self._link_to(pod)
                    async with self.folder.changing() if writes else nullcontext():
                        yield link
                except ConnectionLost:
                    await pod.wait_if_ending()
                    raise PodLost(f"This session's pod {pod.end}") from None
                finally:
                    self.folder.last_used = anyio.current_time()

    async def retrying(self, operation: Callable[[PodLink], Awaitable[R]]) -> R:
        """Do something that changes no file. If the pod is lost, try once more in a new one."""
        with suppress(PodLost):
            async with self.using() as link:
                return await operation(link)
        async with self.using() as link:
            return await operation(link)

    async def ask(
        self,
        method: Callable[Concatenate[Any, P], Awaitable[R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Call a method in the pod that changes no file."""
        return await self.retrying(lambda link: link.remote.call(method, *args, **kwargs))

    async def change(
        self,
        method: Callable[Concatenate[Any, P], Awaitable[R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Call a method in the pod that may change files."""
        async with self.using(writes=True) as link:
            return await link.remote.call(method, *args, **kwargs)

    async def leave(self) -> None:
        """Have the pod forget the workspace. A temporary one is deleted with that."""
        link, self.link = self.link, None
        if link:
            link.pod.folders.pop(self._local.spec.folder, None)
            async with self._local.bot.delivering():
                await link.discard()

    async def _link_to(self, pod: Pod) -> PodLink:
        async with self._opening:
            # Another handle may have removed the folder.
            if self.link is None or pod.folders.get(self._local.spec.folder) is not self.folder:
                self.link = None
                self.link = await self._open_in(pod)
            return self.link

    async def _open_in(self, pod: Pod) -> PodLink:
        local, name = self._local, self._local.spec.folder
        await pod.wait_until_ready(lambda text: local.bot.notify(SandboxTrouble(text)))
        link, known = self._new_link(pod), pod.folders.get(name)
        # The data folder has the files if they were last used without Kubernetes.
        is_moving = local.folders.is_filled() and not (known and known.is_also_in_bot)
        if is_moving and (saved := await replace(local.folders, budget=sys.maxsize).save()):
            self.origin = saved.files
        await link.open(self.origin, self._kind)
        await pod.shipper.send_skills()
        if self.shares_session:
            await pod.shipper.send_session(local, self.origin)
        if is_moving and known:  # `forkbot ask` has gone on from the pod's last checkpoint
            await link.remote.call(Workspace.remove)
        if pod.end:
            raise ConnectionLost
        new = PodFolder(None if self._kind else local.folders.recovery_file)
        self.folder = pod.folders.setdefault(name, new)
        self.folder.is_also_in_bot |= is_moving
        return link

    def _new_link(self, pod: Pod) -> PodLink:
        """Return a link that allows the pod what the same workspace could do on one machine."""
        local, setup = self._local, self._local.spec.config.setup
        environment, permit = None, local.bot.may_reach
        if setup and setup.is_adopted and self._kind == "trial":  # see `trials.py`
            permit = allow_everything if setup.hosts is None else permit
        elif setup and not setup.is_withdrawn:
            environment = PodEnvironment(self._pool, self._workspaces, local)
        return PodLink(pod, self._workspaces, local, permit, environment, self.notes)
