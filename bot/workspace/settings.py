"""The `[sandbox]` and `[kubernetes]` tables of forkbot.toml."""

import re
from collections.abc import Iterable
from contextlib import suppress
from os.path import expanduser, isdir
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator

from bot.phrases import plain
from bot.problem import Problem
from bot.settings import Table, quoted
from bot.workspace.package_mirrors import MirrorSettings
from bot.workspace.proxy.hosts import HostPattern, ProxyTarget, is_plainly_private
from bot.workspace.proxy.upstream import BUNDLE_VARIABLES
from bot.workspace.sandbox.backend import MB, SandboxLimits
from bot.workspace.sandbox.usage import disk_size, memory_size

CA_VARIABLES = BUNDLE_VARIABLES
"""The variables that name a bundle of certificate authorities."""

_MOST = 1 << 32
_AMPLE_DISK_MB = 20_480
_OWN_VARIABLES = {
    "PATH": "list the folder above `bin` in `toolchains`",
    "HOME": "remove it",
    "HTTP_PROXY": "set it in forkbot's own environment",
    "HTTPS_PROXY": "set it in forkbot's own environment",
    "NO_PROXY": "set it in forkbot's own environment",
}


def _checked_hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    for entry in entries:
        try:
            HostPattern.parse(entry)
        except Problem as problem:
            raise ValueError(str(problem).replace(f"`{entry}`", quoted(entry))) from None
    return entries


AllowedHosts = Annotated[tuple[str, ...], AfterValidator(_checked_hosts)]


def forwarded_hosts(entries: Iterable[str]) -> list[str]:
    """Return the entries of `allow_hosts` whose loopback port is forwarded into each sandbox."""
    return [entry for entry in entries if HostPattern.parse(entry).forwarded]


def is_listed(host: str, entries: Iterable[str], *, whole: bool = False) -> bool:
    """Return whether an entry of `allow_hosts` names a host: on any port, or `whole` on all."""
    patterns = (each for each in map(HostPattern.parse, entries) if not (whole and each.port))
    return any(each.matches(ProxyTarget(host, each.port or 443)) for each in patterns)


def public_host_name(text: str) -> str:
    """Return one host in canonical spelling. Raise a `Problem` if it is plainly not a public one.

    Nothing is looked up, since nobody has allowed the host yet.
    """
    pattern = None
    with suppress(Problem):
        pattern = HostPattern.parse(text)
    if pattern is None or pattern.wildcard or pattern.port:
        raise Problem(f"`{plain(text)}` is no host. Give a name alone, such as `example.com`.")
    if is_plainly_private(pattern.host):
        raise Problem(f"`{pattern.host}` is private, so only forkbot.toml can allow it.")
    return pattern.host


class SandboxSettings(Table):
    toolchains: tuple[Path, ...] = ()
    """Folders that the tools see read-only, at their own paths. Each one's `bin` is on PATH."""
    env: dict[str, str] = {}  # noqa: RUF012
    """Variables for every command. They are not masked, so they are no place for secrets."""
    mirrors: MirrorSettings = MirrorSettings()
    allow_hosts: AllowedHosts = ()
    """For every repository, besides its own."""
    ca_files: tuple[Path, ...] = ()
    """PEM files with further certificate authorities."""
    memory_mb: int | None = Field(default=None, ge=32, le=_MOST)
    """For one sandbox's processes and temporary files. Unset, it is 3/4 of what the bot has."""
    processes: int = Field(default=4096, ge=16, le=_MOST)
    """In one sandbox at once. Each thread counts as one."""
    disk_mb: int | None = Field(default=None, ge=1, le=_MOST)
    """For one branch's workspace and home folder. Unset, it is 1/4 of the disk, up to 20 GB."""
    output_mb: int = Field(default=1024, ge=1, le=_MOST)
    """What one command may print, with all that it leaves in the background."""
    keep_free_mb: int = Field(default=2048, ge=0, le=_MOST)
    """What sandboxes must leave free on the data folder's disk, up to a tenth of its size."""
    spares: int = Field(default=4, ge=0, le=100)
    """How many copies of each active prepared environment are kept ready."""

    @property
    def listed_hosts(self) -> list[str]:
        """The hosts that every sandbox may reach, as entries of `allow_hosts`."""
        return [*self.allow_hosts, *self.mirrors.hosts]

    @property
    def with_local_toolchains(self) -> Self:
        """These settings without the toolchains that only pods have, for the bot's sandboxes."""
        here = tuple(path for path in self.toolchains if isdir(expanduser(path)))  # noqa: PTH111, PTH112
        return self.model_copy(update={"toolchains": here})

    def limits(self, data_dir: Path) -> SandboxLimits:
        """Return the limits in bytes, with defaults that suit this machine and this disk."""
        return SandboxLimits(
            memory=self.memory_mb * MB if self.memory_mb else memory_size() * 3 // 4,
            processes=self.processes,
            disk=(self.disk_mb or default_disk_mb(disk_size(data_dir))) * MB,
            output=self.output_mb * MB,
            keep_free=self.keep_free_mb * MB,
        )

    @field_validator("env")
    @classmethod
    def _refuse_unusable_names(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{quoted(name)} is no variable name; use letters, digits and `_`")
            if remedy := _OWN_VARIABLES.get(name.upper()):
                raise ValueError(f"the sandbox sets `{name}` itself; {remedy}")
        return env


ImageName = Annotated[str, Field(pattern=r"^\S+$")]


class PodResources(Table):
    """What a pod's container asks for and may take, in the words of Kubernetes."""

    requests: dict[str, str] = {}  # noqa: RUF012
    limits: dict[str, str] = {}  # noqa: RUF012


class KubernetesSettings(Table):
    """The `[kubernetes]` table. With it, `serve` gives each session a pod."""

    image: ImageName
    resources: PodResources | None = None
    """Unset, a pod gets `pods.manifest.DEFAULT_RESOURCES`."""
    namespace: str | None = Field(default=None, min_length=1)
    """Unset, it is that of the bot's own pod, or of the present context in KUBECONFIG."""
    address: str | None = Field(default=None, min_length=1)
    """Where the bot listens and the pods dial it. Unset, it is the variable POD_IP."""
    port: int = Field(default=7420, ge=0, le=65534, strict=True)
    """`doctor` takes the next one. With 0, both take any that is free."""
    warm_pods: int = Field(default=1, ge=0, le=100)
    """How many pods are kept ready for each active repository."""
    start_seconds: float = Field(default=300, gt=0, le=86_400)
    """How long a thread waits for room in the cluster, and for its pod to start."""
    pod_spec: dict[str, Any] = {}  # noqa: RUF012
    """Further fields for each pod's `spec`, such as `nodeSelector`."""
    security_context: dict[str, Any] | None = None
    """Replaces the container's `securityContext`."""

    def for_repo(self, image: str | None, resources: PodResources | None) -> Self:
        """Return the settings for the pods of a repository, which may have these of its own."""
        own = {"image": image or self.image, "resources": resources or self.resources}
        return self.model_copy(update=own)

    @field_validator("pod_spec")
    @classmethod
    def _refuse_own_fields(cls, spec: dict[str, Any]) -> dict[str, Any]:
        for name in spec.keys() & {"containers", "volumes", "restartPolicy"}:
            raise ValueError(f"forkbot sets `{name}` itself; remove it")
        return spec


def default_disk_mb(size: int | None) -> int:
    """Return `sandbox.disk_mb` for a disk of so many bytes."""
    return min(max(size // 4 // MB, 1), _AMPLE_DISK_MB) if size else _AMPLE_DISK_MB
