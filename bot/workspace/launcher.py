"""Adds to a tool sandbox what the operator and the repository give it, and a gate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bot.workspace.config import Notes, SandboxConfig
from bot.workspace.proxy import clients
from bot.workspace.proxy import upstream as trust
from bot.workspace.proxy.hosts import HostPattern
from bot.workspace.proxy.rules import Resolve, Rules
from bot.workspace.proxy.server import EgressProxy
from bot.workspace.proxy.upstream import Upstream
from bot.workspace.sandbox import rootfs as toolchains
from bot.workspace.sandbox.backend import Launch, Sandbox, SandboxSpec
from bot.workspace.sandbox.network import launch_behind
from bot.workspace.sandbox.rootfs import PROGRAMS, python
from bot.workspace.settings import SandboxSettings

_BUNDLE = f"{PROGRAMS}/authorities.pem"


class SandboxLauncher:
    def __init__(
        self,
        settings: SandboxSettings,
        data_dir: Path,
        variables: Mapping[str, str],
        hidden: Sequence[Path],
        resolve: Resolve,
    ) -> None:
        self.limits = settings.limits(data_dir)
        self._env = settings.env
        self._mirrors, self._listed_hosts = settings.mirrors, settings.listed_hosts
        self.toolchains = toolchains.checked(settings.toolchains, hidden)
        self._upstream = Upstream.named_in(variables)
        self._authorities = trust.bundle(variables, settings.ca_files)
        self._named_bundles = [name for name in trust.VARIABLES if name in variables]
        self._resolve = resolve

    def outfitted(self, launch: Launch, outfit: SandboxConfig, notes: Notes) -> Launch:
        gate = self._gate(outfit, notes)

        async def launch_outfitted(plan: SandboxSpec) -> Sandbox:
            plan = self._furnished(plan, outfit)
            plan = clients.configured(plan, gate.rules.allowed, self._authorities)
            return await launch_behind(gate, launch, self._mirrors.configured(plan))

        return launch_outfitted

    def describe(self) -> str:
        """Changes with the plain variables, the mirrors, and a toolchain's place or version."""
        places = [python(), *self.toolchains, *(folder / "bin" for folder in self.toolchains)]
        times = [(str(path.resolve()), path.stat().st_mtime_ns) for path in places if path.exists()]
        return ascii((times, sorted(self._env.items()), *self._mirrors.addresses))

    def _gate(self, outfit: SandboxConfig, notes: Notes) -> EgressProxy:
        allowed = [HostPattern.parse(entry) for entry in (*outfit.allow_hosts, *self._listed_hosts)]
        rules = Rules(allowed, outfit.permit, self._upstream, self._resolve)
        return EgressProxy(rules, notes.add, self._authorities, outfit.on_refusal)

    def _furnished(self, plan: SandboxSpec, outfit: SandboxConfig) -> SandboxSpec:
        env, files = {**plan.env, **self._env, **outfit.env}, dict(plan.files)
        for name in ("PATH", "HOME"):  # the host's would name folders that are not there
            env.pop(name, None)
        if self._authorities:
            env = dict.fromkeys(trust.VARIABLES, _BUNDLE) | env
            env |= dict.fromkeys(self._named_bundles, _BUNDLE)  # `env` may pass on the host's path
            files[_BUNDLE] = self._authorities
        return replace(plan, env=env, files=files, toolchains=self.toolchains)
