"""Opens one workspace in one pod, and answers what it asks of the bot.

Every answer follows from the bot's own spec of the workspace, and none from what the pod claims.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio

from bot.problem import Problem
from bot.workspace.api import (
    Fetch,
    FetchLfs,
    SandboxTrouble,
    SetupProgress,
    Verdict,
    WorkspaceSpec,
)
from bot.workspace.checkpointer import Template
from bot.workspace.environments import Environment
from bot.workspace.folders import explained
from bot.workspace.host_requests import parse_request
from bot.workspace.launcher import ModelNotes
from bot.workspace.local import LocalWorkspaces, TemporaryKind
from bot.workspace.pods.encoding import Garbled
from bot.workspace.pods.pod import Pod
from bot.workspace.pods.protocol import PodApi, ProxyClient, WorkspaceInBot
from bot.workspace.pods.rpc import Channel, ChannelBytes
from bot.workspace.proxy.hosts import ProxyTarget
from bot.workspace.proxy.rules import Permit
from bot.workspace.workspace import LocalWorkspace

_DISCARD_SECONDS = 10


class PodLink(WorkspaceInBot):
    """One workspace, as it is open in one pod. The Protocol describes what the pod may call."""

    def __init__(
        self,
        pod: Pod,
        workspaces: LocalWorkspaces,
        local: LocalWorkspace,
        permit: Permit,
        environment: Environment | None = None,
        notes: ModelNotes | None = None,
        *,
        builds: bool = False,
    ) -> None:
        """`local` is a handle on the bot's own part of the workspace. `permit` judges hosts.

        Only a pod that `builds` an environment gets `setup_env`.
        """
        self.pod = pod
        self.running = False
        self._connections = 0
        self._number = next(pod.numbers)
        self.remote = pod.peer.remote(self._number)
        self._workspaces = workspaces
        self._local = local
        self._permit = permit
        self._environment = environment
        self._notes = notes or ModelNotes()
        self._builds = builds

    async def open(self, origin: str | None, kind: TemporaryKind | None = None) -> None:
        """Ship the mirrors and open the workspace."""
        await self.pod.shipper.send_repositories(self._local)
        spec = without_credentials(self._local.spec, self._public_url, keep_setup_env=self._builds)
        self.pod.peer.expose(self._number, WorkspaceInBot, self)
        spec = replace(spec, origin=origin)
        await self.pod.peer.remote(0).call(PodApi.open, self._number, spec, kind)

    async def discard(self) -> None:
        with anyio.move_on_after(_DISCARD_SECONDS, shield=True), suppress(Problem):
            await self.pod.peer.remote(0).call(PodApi.discard, self._number)
        self.pod.peer.withdraw(self._number, WorkspaceInBot)

    async def send_mirror(self) -> None:
        await self.pod.shipper.send_mirror(self._local.folders.mirror)

    def notify(self, notice: SetupProgress | SandboxTrouble) -> None:
        self._local.bot.notify(notice)

    def report(self, running: bool, notes: Sequence[str]) -> None:
        self.running = running
        for note in notes:
            self._notes.add(note)

    async def may_reach(self, host: str) -> Verdict:
        self._require_session()
        with suppress(ValueError):
            if ProxyTarget.parse(str(ProxyTarget(host, 443))).host == host:
                return await self._local.bot.may_reach(host)
        raise Garbled

    async def serve(self, request: bytes) -> str:
        self._require_session()
        text = await self._local.bot.serve(request)
        if isinstance(parse_request(request), Fetch | FetchLfs):
            await self.send_mirror()
        return text

    async def proxy(self, channel: Channel[Any], client: int) -> None:
        sandbox, local = self.pod.peer.remote(client), self._local

        async def permit(host: str) -> Verdict:
            verdict = await sandbox.call(ProxyClient.permit, host)
            return await self._permit(host) if verdict == "allow" else verdict

        def note(text: str) -> None:
            sandbox.post(ProxyClient.note, text)

        launcher, config = self._workspaces.launcher, local.spec.config
        proxy = launcher.proxy_for(config, note, permit, local.bot.report_refusal)
        # The pod turns away those past the limit, but may begin one before another's end arrives.
        if self._connections >= 2 * proxy.most_connections:
            raise Garbled
        self._connections += 1
        try:
            await proxy.serve(ChannelBytes(channel))
        finally:
            self._connections -= 1

    async def environment(self, channel: Channel[Any]) -> tuple[Template, str]:
        if (environment := self._environment) is None:
            raise Garbled
        mirror, shipper = environment.mirror, self.pod.shipper
        with explained("prepare the environment"):
            async with environment.held(channel.send_now) as (template, manifests):
                await shipper.send_mirror(mirror)
                await shipper.send_checkpoint(template.checkpoint, mirror.prepared, mirror)
        return template, manifests

    def _require_session(self) -> None:
        """A pod that builds an environment must not act for the session that waits for it."""
        if self._builds:
            raise Garbled

    def _public_url(self, url: str) -> str:
        return self._workspaces.mirror(url).url


def without_credentials(
    spec: WorkspaceSpec, public_url: Callable[[str], str], *, keep_setup_env: bool
) -> WorkspaceSpec:
    """Return a spec with no more secrets than the operator has given to its sandboxes."""
    setup = spec.config.setup
    if setup and not keep_setup_env:
        setup = replace(setup, env={})
    return replace(
        spec,
        url=public_url(spec.url),
        config=replace(spec.config, setup=setup, submodules=()),
        related=tuple(replace(each, url=public_url(each.url)) for each in spec.related),
    )
