"""What `doctor` and `init` need to examine this machine. No running bot uses it."""

import os
import ssl
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import anyio

from bot.disk import erase, nearest_existing
from bot.git_urls import Login, is_local
from bot.problem import Problem
from bot.workspace.api import (
    MayReach,
    NoticeBody,
    Owner,
    Printed,
    SandboxConfig,
    Workspace,
    WorkspaceNotice,
    WorkspaceQuestion,
    WorkspaceSpec,
)
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed, create_bare_repository
from bot.workspace.git.fetching import CHECK_THE_ADDRESS
from bot.workspace.git.remote import LoginRefused, Remote
from bot.workspace.launcher import NetworkAudit
from bot.workspace.local import LocalWorkspaces
from bot.workspace.package_mirrors import MirrorSettings, checked_address, target_of
from bot.workspace.proxy.hosts import HostPattern, is_loopback
from bot.workspace.proxy.rules import Resolve, Visit, has_private_address, look_up
from bot.workspace.proxy.upstream import adds_authority, certificate_bundle, tls_context
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import RequestRefused, last_lines
from bot.workspace.sandbox.usage import DiskSpace
from bot.workspace.settings import SandboxSettings

# The checks must judge hosts, certificates and disks by the very code that sandboxes meet.
__all__ = [
    "DiskSpace",
    "HostPattern",
    "MirrorSettings",
    "Resolve",
    "SandboxTrial",
    "Visit",
    "adds_authority",
    "check_default_sandbox",
    "checked_address",
    "has_private_address",
    "is_loopback",
    "last_lines",
    "look_up",
    "require_fetchable",
    "require_pushable",
    "sandbox_tls_context",
    "target_of",
]

_GIT_SECONDS = 30
_OWNER = Owner("trial", "main")


class SandboxTrial:
    """Runs sandboxes like a thread's, to try the settings. They belong to no session."""

    def __init__(
        self,
        settings: SandboxSettings,
        data_dir: Path,
        variables: Mapping[str, str],
        hidden: Sequence[Path],
        *,
        allow_unlisted: bool = False,
    ) -> None:
        """With `allow_unlisted`, the sandboxes reach hosts that a thread would be refused.

        Raises a `Problem` for a toolchain, a proxy or a CA bundle that `serve` would refuse.
        """
        audit = NetworkAudit(allow_unlisted)
        self.visits = audit.visits
        """Each connection that the sandboxes have asked for."""
        self._data_dir = data_dir
        self._service_in = partial(
            LocalWorkspaces,
            hidden=[data_dir, *hidden],
            sandbox=settings,
            variables=variables,
            audit=audit,
        )
        self._service = self._service_in(data_dir)

    async def run(self, command: str, seconds: float) -> Printed:
        """Run a command in an empty folder, with the toolchains and the hosts of `[sandbox]`."""
        async with self._service.running() as service:
            try:
                return await service.launcher.run_once(command, seconds, ignores_modes=False)
            except (RequestRefused, SandboxEnded) as error:
                raise Problem(f"The sandbox could not run `{command}` ({error}).") from None

    @asynccontextmanager
    async def service(self, logins: Sequence[Login] = ()) -> AsyncIterator[LocalWorkspaces]:
        """Yield workspaces on a data folder of their own, which is deleted after the block."""
        async with (
            _scratch_folder(self._data_dir) as root,
            self._service_in(root, logins=logins).running() as service,
        ):
            yield service

    @asynccontextmanager
    async def workspace(
        self,
        url: str,
        config: SandboxConfig,
        logins: Sequence[Login],
        on_notice: Callable[[NoticeBody], None],
        granted: Sequence[str] = (),
    ) -> AsyncIterator[Workspace]:
        """Yield a workspace on the default branch. Its mirror is new, so `setup` really runs.

        It may also reach the public hosts in `granted`.
        """
        async with self.service(logins) as service:
            is_subscribed = anyio.Event()
            listen = partial(_listen, service, on_notice, granted, is_subscribed)
            service.launcher.tasks.start(listen, "trial")
            await is_subscribed.wait()
            start = await service.fetch(url, None, _OWNER)
            yield service.open(WorkspaceSpec(_OWNER, _OWNER.branch, url, start, config=config))


async def check_default_sandbox() -> None:
    """Run a sandbox with no settings, and raise a `Problem` with the remedy if that fails."""
    with TemporaryDirectory() as folder:
        async with LocalWorkspaces(Path(folder)).running() as service:
            await service.check()


def sandbox_tls_context(settings: SandboxSettings, variables: Mapping[str, str]) -> ssl.SSLContext:
    """Return a TLS context that trusts the authorities that sandboxes trust."""
    return tls_context(certificate_bundle(variables, settings.ca_files))


async def require_fetchable(url: str, logins: Sequence[Login]) -> str:
    """Raise a `Problem` unless git can list a branch there. Return the address as it is shown."""
    remote = Remote(url, logins)
    try:
        with TemporaryDirectory() as folder:
            command = ("ls-remote", "--symref", "--", remote.url)
            listing = await remote.read(Path(folder), *command, timeout=_GIT_SECONDS)
    except GitFailed as error:
        advice = error.advice if isinstance(error, LoginRefused) else CHECK_THE_ADDRESS
        raise Problem(f"Cannot fetch {remote.url} ({error}). {advice}") from None
    if refs.default_ref(listing.decode(errors="replace")) is None:
        raise Problem(f"{remote.url} has no branch yet. It needs a first commit.")
    return remote.url


async def require_pushable(url: str, logins: Sequence[Login]) -> str:
    """Raise a `Problem` unless git may push there. Return the address as it is shown.

    A dry run asks the server for the right to push, and then sends nothing.
    """
    if is_local(url) and not os.access(_git_folder(Path(url)), os.W_OK):  # git would not notice
        remedy = "It must be a repository that forkbot's user may write to."
        raise Problem(f"`!pr` cannot push to {url}. {remedy}")
    remote = Remote(url, logins)
    try:
        with TemporaryDirectory() as folder:
            await create_bare_repository(Path(folder))
            command = ("push", "--dry-run", "--", remote.url, ":refs/heads/forkbot/doctor")
            await remote.write(Path(folder), *command, timeout=_GIT_SECONDS)
    except GitFailed as error:
        remedy = (
            'Give the token or key write access ("Contents: write" for a fine-grained token), '
            "or push to a fork, as docs/reference/pull-requests.md describes."
        )
        if isinstance(error, LoginRefused) and error.is_for_issued_token:
            remedy = error.advice
        raise Problem(f"`!pr` cannot push to {remote.url} ({error}). {remedy}") from None
    return remote.url


def _git_folder(repository: Path) -> Path:
    return repository / ".git" if (repository / ".git").is_dir() else repository


async def _listen(
    service: LocalWorkspaces,
    on_notice: Callable[[NoticeBody], None],
    granted: Sequence[str],
    is_subscribed: anyio.Event,
) -> None:
    """Pass the notices on, and decline all but the granted hosts: a trial has no thread to ask."""
    async with service.events() as events:
        is_subscribed.set()
        async for event in events:
            if isinstance(event, WorkspaceNotice):
                with suppress(OSError):  # the terminal may be gone, and the trial must still end
                    on_notice(event.body)
            elif isinstance(event, WorkspaceQuestion):
                is_granted = isinstance(event.body, MayReach) and event.body.host in granted
                service.answer(event.id, "allow" if is_granted else None)


@asynccontextmanager
async def _scratch_folder(data_dir: Path) -> AsyncIterator[Path]:
    """Yield a folder on the data folder's disk. The temporary one may be small, or noexec."""
    try:
        folder = Path(mkdtemp(prefix=".forkbot-trial-", dir=nearest_existing(data_dir)))
    except OSError as error:
        raise Problem(f"Cannot write to {data_dir} ({error.strerror}). Check `data_dir`.") from None
    try:
        yield folder
    finally:
        with anyio.CancelScope(shield=True):
            await erase(folder)
