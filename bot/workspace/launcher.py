"""Starts sandboxes: bare ones for forkbot's own work, and equipped ones for commands.

A sandbox that runs commands also gets the toolchains, the variables and the egress proxy.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from anyio.abc import SocketListener

from bot.problem import Problem
from bot.tasks import BackgroundTask, BackgroundTasks
from bot.workspace.api import WORKSPACE, Printed, SandboxConfig
from bot.workspace.inside.tool_server import relay
from bot.workspace.proxy import clients, upstream
from bot.workspace.proxy.hosts import HostPattern, ProxyRefusal
from bot.workspace.proxy.rules import Permit, ProxyRules, Resolve, Visit, deny_everything
from bot.workspace.proxy.server import EgressProxy
from bot.workspace.sandbox import bubblewrap, rootfs
from bot.workspace.sandbox.backend import Launch, Mount, Sandbox, SandboxSpec
from bot.workspace.sandbox.channel import SandboxChannel
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.watchdog import Watchdogs
from bot.workspace.settings import SandboxSettings

_CA_BUNDLE = f"{rootfs.PROGRAMS}/authorities.pem"
_MOST_NOTES = 10


class ModelNotes:
    """What happened around a sandbox that no command's output shows, kept for the model.

    A note is kept only once, so a client that retries a refused connection makes no flood.
    """

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._overflowed = False

    def add(self, note: str) -> None:
        if note in self._notes:
            return
        if len(self._notes) < _MOST_NOTES:
            self._notes.append(note)
        else:
            self._overflowed = True

    def take(self) -> list[str]:
        """Return the notes, and forget them."""
        notes = self._notes + (["[More notes were left out.]"] if self._overflowed else [])
        self._notes, self._overflowed = [], False
        return notes


@dataclass(frozen=True)
class NetworkAudit:
    """Makes the proxy list every connection for `doctor`, in place of its notes for the model."""

    allow_unlisted: bool
    """Whether sandboxes may reach hosts that a thread would be refused."""
    visits: list[Visit] = field(default_factory=list)


class SandboxLauncher:
    """Starts the sandboxes of one data folder, with the operator's `[sandbox]` settings."""

    def __init__(
        self,
        settings: SandboxSettings,
        data_dir: Path,
        variables: Mapping[str, str],
        hidden: Sequence[Path],
        resolve: Resolve,
        tasks: BackgroundTasks,
        audit: NetworkAudit | None = None,
    ) -> None:
        """Raises a `Problem` for an unusable toolchain, upstream proxy or CA bundle."""
        self.launch: Launch = partial(bubblewrap.launch, hidden=hidden, watchdogs=Watchdogs(tasks))
        """Starts a bare sandbox, with no network."""
        self.limits = settings.limits(data_dir)
        self.toolchains = rootfs.checked_toolchains(settings.toolchains, hidden)
        self.tasks = tasks
        self.make_proxy: Callable[..., EgressProxy] = EgressProxy
        """In a pod it makes proxies that pass each connection on to the bot."""
        self._settings = settings
        self._upstream = upstream.UpstreamProxies.named_in(variables)
        self.authorities = upstream.certificate_bundle(variables, settings.ca_files)
        self.named_bundles = [name for name in upstream.BUNDLE_VARIABLES if name in variables]
        self._resolve = resolve
        self._audit = audit

    def for_tools(
        self,
        config: SandboxConfig,
        notes: ModelNotes,
        permit: Permit = deny_everything,
        on_refusal: Callable[[ProxyRefusal], None] = lambda refusal: None,
    ) -> Launch:
        """Return a function that starts equipped sandboxes. `permit` judges the unlisted hosts."""
        proxy = self.proxy_for(config, notes.add, permit, on_refusal)

        async def launch(spec: SandboxSpec) -> Sandbox:
            spec = self._equipped(spec, config)
            spec = clients.configured(spec, proxy.rules.allowed, self.authorities)
            return await self._launch_behind(proxy, self._settings.mirrors.configured(spec))

        return launch

    def proxy_for(
        self,
        config: SandboxConfig,
        note: Callable[[str], None],
        permit: Permit,
        on_refusal: Callable[[ProxyRefusal], None],
    ) -> EgressProxy:
        """Return the proxy for a repository's sandboxes. `note` gets the text of each refusal."""
        entries = (*config.allow_hosts, *self._settings.listed_hosts)
        allowed = [HostPattern.parse(entry) for entry in entries]
        audit = self._audit
        rules = ProxyRules(
            allowed, permit, self._upstream, self._resolve, bool(audit and audit.allow_unlisted)
        )
        proxy = self.make_proxy(rules, note, self.authorities, on_refusal)
        if audit:
            return replace(proxy, note=lambda note: None, on_connection=audit.visits.append)
        return proxy

    async def run_once(self, command: str, seconds: float, *, ignores_modes: bool) -> Printed:
        """Run a command in an empty folder, with no variables or hosts but those of `[sandbox]`."""
        launch = self.for_tools(SandboxConfig(), ModelNotes())
        with TemporaryDirectory() as folder:
            mounts = [Mount(Path(folder), WORKSPACE)]
            spec = SandboxSpec("tool_server", mounts, ignores_modes=ignores_modes)
            async with SandboxChannel.temporary(launch, spec) as channel:
                return await channel.run(command, seconds)

    def describe(self) -> str:
        """Return a text that changes with the variables, the mirrors, and each toolchain.

        Prepared environments store its hash, so any change to its form outdates them all.
        """
        settings, toolchains = self._settings, self.toolchains
        places = [rootfs.python(), *toolchains, *(folder / "bin" for folder in toolchains)]
        times = [(str(path.resolve()), path.stat().st_mtime_ns) for path in places if path.exists()]
        return ascii((times, sorted(settings.env.items()), *settings.mirrors.addresses))

    def _equipped(self, spec: SandboxSpec, config: SandboxConfig) -> SandboxSpec:
        env, files = {**spec.env, **self._settings.env, **config.env}, dict(spec.files)
        for name in ("PATH", "HOME"):  # the host's would name folders that are not there
            env.pop(name, None)
        if self.authorities:
            env = dict.fromkeys(upstream.BUNDLE_VARIABLES, _CA_BUNDLE) | env
            # `env` may pass on the host's path under one of these names.
            env |= dict.fromkeys(self.named_bundles, _CA_BUNDLE)
            files[_CA_BUNDLE] = self.authorities
        return replace(spec, env=env, files=files, toolchains=self.toolchains)

    async def _launch_behind(self, proxy: EgressProxy, spec: SandboxSpec) -> Sandbox:
        """Start a sandbox with a socket to the proxy, which is served until its `kill`."""
        # A mount keeps the socket alive, so its name goes as soon as the sandbox has started.
        # No other process can then find it, and a crash leaves nothing behind.
        try:
            with TemporaryDirectory(prefix="forkbot-") as folder:
                socket = Mount(Path(folder, "proxy"), relay.SOCKET)
                listener = await listen_at(socket.source)
                try:
                    sandbox = await self.launch(replace(spec, mounts=[*spec.mounts, socket]))
                except BaseException:
                    await anyio.aclose_forcefully(listener)
                    raise
                serving = self.tasks.start(partial(proxy.listen, listener), "proxy")
                return _ProxiedSandbox(sandbox, serving)
        except OSError as error:
            raise Problem(
                f"The sandbox cannot start ({error}). Check that the host's temporary folder is "
                "writable and not full, and that forkbot may open enough files."
            ) from None


async def listen_at(path: Path) -> SocketListener:
    """Create a unix socket by way of its open folder, since its path may have only 108 bytes."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        with anyio.CancelScope(shield=True):
            listener = await anyio.create_unix_listener(f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)
    return listener


class _ProxiedSandbox:
    """A sandbox whose `kill` also ends its proxy, with every connection."""

    def __init__(self, sandbox: Sandbox, serving: BackgroundTask) -> None:
        self._sandbox = sandbox
        self._serving = serving

    @property
    def running(self) -> bool:
        return self._sandbox.running

    @property
    def background(self) -> BackgroundProcesses:
        return self._sandbox.background

    async def send(self, data: bytes) -> None:
        await self._sandbox.send(data)

    async def receive(self) -> bytes:
        return await self._sandbox.receive()

    async def kill(self) -> None:
        self._serving.cancel()
        await self._sandbox.kill()
        await self._serving.wait()
