"""Opens one workspace in its session's pod when it is first needed, and again in each new pod."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio

from bot.problem import Problem
from bot.workspace.api import Recovery, SandboxTrouble, Workspace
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

    async def recover(self) -> Recovery | None:
        """Return the loss that has yet to be reported, if there is one."""
        if await self.is_in_pod():
            return None
        if self._kind:
            end = self.folder.end
            return Recovery(cause=end) if end and self.folder.is_unsaved else None
        async with self._local.bot.delivering():
            return await replace(self._local.folders, origin=self.origin).recover()

    async def refuse_after_loss(self) -> None:
        if recovery := await self.recover():
            raise PodLost(recovery.cause)

    @asynccontextmanager
    async def using(
        self, *, writes: bool = False, ends_idleness: bool = True
    ) -> AsyncIterator[PodLink]:
        """Yield the link to the session's pod, for one operation."""
        await self.refuse_after_loss()
        pod = self.pod or self._assign_pod()
        async with self._local.bot.delivering():
            with pod.in_use(ends_idleness=ends_idleness):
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

    def _assign_pod(self) -> Pod:
        pool, spec = self._pool, self._local.spec
        # Only a new session is sure to have the repository's present address and `setup`.
        if not (self._kind or spec.origin or self._local.setup.stored_start()):
            like_this = partial(warm_up, pool=pool, workspaces=self._workspaces, like=spec)
            pool.warm_ups[spec.config.repo] = like_this
        return pool.assign(spec.owner.session, spec.config.repo)

    def _is_newer_in_bot(self, in_pod: PodFolder | None) -> bool:
        """Return whether the files were last used without Kubernetes, as by `forkbot ask`."""
        return not (in_pod and in_pod.is_also_in_bot) and self._local.folders.is_filled()

    async def _link_to(self, pod: Pod) -> PodLink:
        async with self._opening:
            known = pod.folders.get(self._local.spec.folder)  # another handle may have removed it
            if self.link is None or known is not self.folder or self._is_newer_in_bot(known):
                stale, self.link = self.link, None
                if stale and stale.pod is pod:
                    await stale.discard()
                self.link = await self._open_in(pod)
            return self.link

    async def _open_in(self, pod: Pod) -> PodLink:
        local, name = self._local, self._local.spec.folder
        try:
            await pod.wait_until_ready(lambda text: local.bot.notify(SandboxTrouble(text)))
        except Problem:
            if pod.was_lost:  # it did start, so another is worth a try
                raise ConnectionLost from None
            raise
        link, known = self._new_link(pod), pod.folders.get(name)
        is_moving = self._is_newer_in_bot(known)
        if is_moving and (saved := await replace(local.folders, budget=sys.maxsize).save()):
            self.origin = saved.files
        await link.open(self.origin, self._kind)
        await pod.shipper.send_skills()
        if self.shares_session:
            await pod.shipper.send_session(local, self.origin)
        if is_moving and known:  # the pod's files are out of date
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
