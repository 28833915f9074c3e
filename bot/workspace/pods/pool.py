"""Which pod serves which session: it starts them, keeps some warm, and deletes the idle ones."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

import anyio

from bot.problem import Problem
from bot.tasks import BackgroundTasks
from bot.telemetry import log_ids
from bot.workspace.pods.cluster import ClusterRefused
from bot.workspace.pods.pod import Pod, PodFactory
from bot.workspace.settings import KubernetesSettings, SandboxSettings

log = logging.getLogger(__name__)

_QUIET_SECONDS = 2
"""How long a warm pod's replacement waits, so that it does not slow the thread that took it."""
_TIDY_SECONDS = 1
_ORPHAN_SECONDS = 60
_IDLE = "was deleted when it was idle"

WarmUp = Callable[[Pod], Awaitable[None]]
"""Ships to a ready pod what any new session on its repository needs."""


@dataclass(frozen=True)
class IdleTimes:
    """After how many seconds without use a pod goes."""

    saved: float
    """If it holds no folder. The bot saves and removes each folder that is idle for this long."""
    unsaved: float
    """How much longer it stays if a folder cannot be saved, and how long a warm pod stays."""


class PodPool:
    """The pods of one bot. A pod serves one session or one build, and is then deleted."""

    def __init__(
        self,
        factory: PodFactory,
        sandbox: SandboxSettings,
        settings: KubernetesSettings,
        repos: Mapping[str, KubernetesSettings],
        idle: IdleTimes,
    ) -> None:
        """`repos` has the settings for each repository's pods, by the name of its table."""
        self.sandbox = sandbox
        self.idle = idle
        self.warm_ups: dict[str, WarmUp] = {}
        """By repository. One that has had no new session gets warm pods with nothing in them."""
        self._factory = factory
        self._settings = settings
        self._repos = repos
        self._tasks = BackgroundTasks()
        self._pods: set[Pod] = set()
        self._sessions: dict[str, Pod] = {}
        self._warm: dict[str, list[Pod]] = defaultdict(list)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve pods for the block. At its end, all are deleted."""
        async with self._tasks.running():
            self._tasks.start(self._tidy_forever, "tidy pods")
            self._tasks.start(self._delete_orphans_forever, "delete orphaned pods")
            yield

    def settings_of(self, repo: str) -> KubernetesSettings:
        return self._repos.get(repo, self._settings)

    @property
    def sessions(self) -> dict[str, Pod]:
        """The pod of each session that has one."""
        return {session: pod for session, pod in self._sessions.items() if not pod.end}

    def count(self) -> int:
        return len(self._pods)

    def find(self, session: str) -> Pod | None:
        pod = self._sessions.get(session)
        return pod if pod and not pod.end else None

    def assign(self, session: str, repo: str) -> Pod:
        """Return the session's pod. If it has none, give it a warm or a new one."""
        if (pod := self.find(session)) is None:
            pod = self._sessions[session] = self.first_warm(repo)
            self._warm[repo].remove(pod)
            log.info("The session gets the pod %s.", pod.name)
            self._tasks.start(partial(self._keep_warm, repo, pod), "start a warm pod")
        return pod

    def first_warm(self, repo: str) -> Pod:
        """Return the pod that the repository's next session gets, and start it if need be."""
        if not self._live_warm(repo):
            self._warm[repo].append(self._start(repo))
        return self._warm[repo][0]

    @contextmanager
    def single_use(self, repo: str) -> Iterator[Pod]:
        """Yield a new pod that no session ever gets."""
        pod = self._start(repo)
        try:
            with pod.in_use():
                yield pod
        finally:
            pod.stop("has done its work")

    def release_if_empty(self, pod: Pod) -> None:
        if not (pod.users or pod.folders):
            pod.stop(_IDLE)

    def _live_warm(self, repo: str) -> list[Pod]:
        self._warm[repo] = [pod for pod in self._warm[repo] if not pod.end]
        return self._warm[repo]

    def _start(self, repo: str) -> Pod:
        pod = Pod(self._factory, self.settings_of(repo))

        async def run() -> None:
            log_ids.set({})  # the session that caused its start need not be the one that gets it
            try:
                await pod.run()
            finally:
                self._pods.discard(pod)
                self._sessions = self.sessions

        self._pods.add(pod)
        self._tasks.start(run, pod.name)
        return pod

    async def _keep_warm(self, repo: str, taken: Pod) -> None:
        await taken.wait_for_use_to_end()
        await anyio.sleep(_QUIET_SECONDS)
        while len(self._live_warm(repo)) < self._settings.warm_pods and not self._is_crowded():
            self._warm[repo].append(pod := self._start(repo))
            try:
                await pod.wait_until_ready(lambda delay: None)
                if warm_up := self.warm_ups.get(repo):
                    await warm_up(pod)
            except Problem as problem:  # the next session tries again, and is told
                if pod.end is None:
                    log.warning("A pod for `%s` could not be warmed up. %s", repo, problem)
                return

    def _is_crowded(self) -> bool:
        """Return whether somebody waits for room in the cluster."""
        return any(pod.users and pod.delay for pod in self._pods)

    async def _tidy_forever(self) -> None:
        logged = set[str]()
        while True:
            await anyio.sleep(_TIDY_SECONDS)
            warm = {pod for pods in self._warm.values() for pod in pods}
            is_crowded, now = self._is_crowded(), anyio.current_time()
            for pod in [pod for pod in self._pods if not pod.users]:
                limit = self.idle.unsaved if pod in warm else self.idle.saved
                if pod.folders:
                    limit += self.idle.unsaved
                if now - pod.last_used > limit or (is_crowded and not pod.folders):
                    pod.stop(_IDLE)
            logs = self._factory.local.data_dir / "sessions"
            were_logged, sessions = logged, self.sessions
            logged = {session for session in sessions if (logs / f"{session}.jsonl").exists()}
            for session in sessions.keys() & (were_logged - logged):  # as after `forkbot delete`
                sessions[session].discard()

    async def _delete_orphans_forever(self) -> None:
        """Delete the pods of an earlier process, and those whose deletion has failed."""
        cluster = self._factory.cluster
        while True:
            try:
                names = await cluster.names(self._factory.bot_id)
                for name in set(names) - {pod.name for pod in self._pods}:
                    await cluster.delete(name)
            except ClusterRefused as refusal:
                log.warning("Pods %s. forkbot tries again in a minute.", refusal)
            await anyio.sleep(_ORPHAN_SECONDS)
