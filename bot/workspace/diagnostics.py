"""What `doctor` and `init` need to examine this machine and a cluster. No running bot uses it."""

import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING

import anyio

from bot.disk import erase, nearest_existing
from bot.git_urls import Login, is_local
from bot.problem import Problem
from bot.tasks import BackgroundTasks
from bot.workspace.api import (
    MayReach,
    NoticeBody,
    Owner,
    Printed,
    SandboxConfig,
    Workspace,
    WorkspaceNotice,
    WorkspaceQuestion,
    Workspaces,
    WorkspaceSpec,
)
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed, create_bare_repository, git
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

if TYPE_CHECKING:  # these need the `kubernetes` extra
    from bot.workspace.pods.cluster import Cluster
    from bot.workspace.pods.pod import Pod
    from bot.workspace.pods.workspaces import PodWorkspaces

# The checks must judge hosts, certificates and disks by the very code that sandboxes meet.
__all__ = [
    "ClusterTrial",
    "DiskSpace",
    "HostPattern",
    "MirrorSettings",
    "Resolve",
    "SandboxTrial",
    "TrialPod",
    "Visit",
    "adds_authority",
    "check_default_sandbox",
    "checked_address",
    "cluster_trial",
    "has_private_address",
    "is_loopback",
    "last_lines",
    "look_up",
    "require_fetchable",
    "require_pushable",
    "sandbox_tls_context",
    "target_of",
    "trial_workspace_in",
]

_GIT_SECONDS = 30
_DELETE_SECONDS = 20
_NO_SUCH_POD = "forkbot-doctor"
_EMPTY_COMMIT = b"commit refs/heads/main\ncommitter forkbot <forkbot@localhost> 0 +0000\ndata 0\n"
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
async def trial_workspace_in(
    service: Workspaces,
    url: str,
    config: SandboxConfig,
    on_notice: Callable[[NoticeBody], None],
    granted: Sequence[str] = (),
) -> AsyncIterator[Workspace]:
    """Yield a workspace on the default branch. A trial's mirror is new, so `setup` really runs.

    It may also reach the public hosts in `granted`.
    """
    tasks, is_subscribed = BackgroundTasks(), anyio.Event()
    async with tasks.running():
        tasks.start(partial(_listen, service, on_notice, granted, is_subscribed), "trial")
        await is_subscribed.wait()
        start = await service.fetch(url, None, _OWNER)
        yield service.open(WorkspaceSpec(_OWNER, _OWNER.branch, url, start, config=config))


@asynccontextmanager
async def cluster_trial(
    local: LocalWorkspaces,
    pods: "AbstractAsyncContextManager[PodWorkspaces]",
    namespace: str | None,
) -> AsyncIterator["ClusterTrial"]:
    """Enter `pods`, which serves from the scratch folder of `local`, and leave no pod behind.

    Raises a `Problem` before any pod is created if one could not be found or deleted again.
    """
    from bot.workspace.pods.cluster import KubernetesCluster

    async with AsyncExitStack() as after_pods, pods as service:
        after_pods.push_async_callback((cluster := KubernetesCluster(namespace)).aclose)
        await _require_rights(cluster)
        bot_id = (local.data_dir / "bot-id").read_text("ascii")
        after_pods.push_async_callback(_delete_leftovers, cluster, bot_id)
        yield ClusterTrial(service, local.data_dir)


async def _require_rights(cluster: "Cluster") -> None:
    """Kubernetes checks the right before it looks for the pod, so none has to exist."""
    refusals: dict[str, str] = {}
    requests: dict[str, Callable[[str], Awaitable[object]]]
    requests = {"get": cluster.read, "list": cluster.names, "delete": cluster.delete}
    for verb, request in requests.items():
        try:
            await request(_NO_SUCH_POD)
        except Problem as refusal:
            if f"cannot {verb} resource" not in str(refusal):
                raise Problem(f"Pods {refusal}.") from None
            refusals[verb] = str(refusal)
    if refusals:
        first = next(iter(refusals.values()))
        raise Problem(f"Pods {first}. forkbot lacks the right to: {', '.join(refusals)}.")


async def _delete_leftovers(cluster: "Cluster", bot_id: str) -> None:
    """Delete a trial's last pods. No later process has its id, so none would find them."""
    from bot.workspace.pods.manifest import BOT_LABEL

    with anyio.move_on_after(_DELETE_SECONDS, shield=True), suppress(Problem):
        for name in await cluster.names(bot_id):
            await cluster.delete(name)
        return
    remedy = f"Run `kubectl delete pods -l {BOT_LABEL}={bot_id}` in the namespace."
    raise Problem(f"A pod of this check may be left, since Kubernetes did not delete it. {remedy}")


class ClusterTrial:
    """Starts pods like a session's, one at a time, to try the settings."""

    def __init__(self, service: "PodWorkspaces", data_dir: Path) -> None:
        self.service = service
        self._empty_repository = data_dir / "empty.git"

    @asynccontextmanager
    async def pod(self, repo: str) -> AsyncIterator["TrialPod"]:
        """Start a pod for a repository. The next workspace on that repository is opened in it."""
        pod = self.service.pool.first_warm(repo)
        try:
            with pod.in_use():
                yield TrialPod(pod)
        finally:
            pod.stop("has done its work")

    @asynccontextmanager
    async def empty_workspace(self, repo: str) -> AsyncIterator[Workspace]:
        """Yield a workspace in a repository's pod, with none of its files, variables or hosts."""
        if not (folder := self._empty_repository).exists():
            await create_bare_repository(folder)
            await git(folder, "fast-import", stdin=_EMPTY_COMMIT, anonymous=True)
            await git(folder, "symbolic-ref", "HEAD", "refs/heads/main", anonymous=True)
        config = SandboxConfig(runs_programs=True, repo=repo)
        async with (
            trial_workspace_in(self.service, str(folder), config, lambda notice: None) as template,
            self.service.open_fresh(template.spec) as workspace,
        ):
            await workspace.prepare()
            yield workspace


class TrialPod:
    """What a check may know of a pod. Each text continues "The pod"."""

    def __init__(self, pod: "Pod") -> None:
        self._pod = pod

    @property
    def delay(self) -> str | None:
        """What the pod is waiting for, if that is not just its start."""
        return self._pod.delay

    @property
    def end(self) -> str | None:
        """What became of the pod, if it has failed."""
        return self._pod.end

    @property
    def programs(self) -> list[str]:
        """The common programs that the sandboxes of a ready pod have."""
        return [name for name, is_there in self._pod.programs.items() if is_there]

    async def is_ready_within(self, seconds: float) -> bool:
        with anyio.move_on_after(seconds), suppress(Problem):
            await self._pod.wait_until_ready(lambda delay: None)
            return True
        return False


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
    service: Workspaces,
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
