"""The bot's handle on one pod, from its creation to its deletion."""

import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count

import anyio
from anyio.abc import ByteStream
from cachetools import TTLCache

from bot.problem import Problem
from bot.tasks import BackgroundTasks
from bot.workspace.git.submodules import Extras
from bot.workspace.local import LocalWorkspaces
from bot.workspace.pods.cluster import Cluster, ClusterBusy, ClusterRefused
from bot.workspace.pods.connection import CLOSED, SILENT, ConnectionLost
from bot.workspace.pods.folder import PodFolder
from bot.workspace.pods.listener import PodListener
from bot.workspace.pods.manifest import (
    Json,
    PodTrouble,
    disk_limit,
    pod_manifest,
    trouble_of,
    unheard_node,
)
from bot.workspace.pods.protocol import BotApi, PodApi, PodSettings, peer_on
from bot.workspace.pods.rpc import Peer
from bot.workspace.pods.shipping import Shipper
from bot.workspace.settings import KubernetesSettings

log = logging.getLogger(__name__)

_FIRST_POLL_SECONDS = 0.5
_LONGEST_POLL_SECONDS = 5
_EXPLAIN_SECONDS = 4
"""How long to wait for Kubernetes to say why a pod's connection has ended."""
_DELETE_SECONDS = 3
_SILENT_NODE_SECONDS = 20
"""How long a node may take to acknowledge a pod."""
_OTHER_CODE = (
    "has another version of forkbot in its image `{}`. Build that again from the bot's own version"
)


@dataclass(frozen=True)
class PodFactory:
    """What all the pods of one bot are made with."""

    cluster: Cluster
    listener: PodListener
    bot_id: str
    settings: PodSettings
    local: LocalWorkspaces
    silent_nodes: TTLCache[str, None] = field(default_factory=lambda: TTLCache(100, 120))
    """New pods avoid these. Kubernetes takes a minute to notice that a node is dead."""


class Pod:
    """One pod. It exists while `run` goes on, and can be used once `wait_until_ready` returns."""

    peer: Peer
    shipper: Shipper
    programs: dict[str, bool]

    def __init__(self, factory: PodFactory, settings: KubernetesSettings) -> None:
        self.name = _new_name()
        self.settings = settings
        self.folders: dict[str, PodFolder] = {}
        self.numbers = count(1)
        """Gives each workspace that is opened in the pod its number."""
        self.users = 0
        self.last_used = anyio.current_time()
        self.delay: str | None = None
        """What the pod is waiting for, if that is not just its start. It continues "The pod"."""
        self.end: str | None = None
        """What became of the pod, once it is gone. It continues "The pod"."""
        self.was_lost = False
        """Whether it had connected, and then ended by itself."""
        self._factory = factory
        self._uses_ended = 0
        self._is_ready = False
        self._scope = anyio.CancelScope()
        self._changed = anyio.Event()

    @property
    def is_ready(self) -> bool:
        return self._is_ready and not self.peer.connection.is_lost

    @contextmanager
    def in_use(self, *, ends_idleness: bool = True) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            self._uses_ended += 1
            if ends_idleness:
                self.last_used = anyio.current_time()
            self._wake()

    async def wait_for_use_to_end(self) -> None:
        """Wait until a use of the pod has ended, unless it has none."""
        before = self._uses_ended
        while self.users and self._uses_ended == before:
            await self._changed.wait()

    async def wait_until_ready(self, on_delay: Callable[[str], None]) -> None:
        """Wait for the pod's start, or raise a `Problem` with the cause. A delay is told once."""
        is_told = False
        while not self._is_ready:
            if self.end:
                raise Problem(f"The pod for this work {self.end}. The operator can mend that.")
            if self.delay and not is_told:
                is_told = True
                seconds = self.settings.start_seconds
                on_delay(f"The pod for this work {self.delay}. forkbot waits up to {seconds:g} s.")
            await self._changed.wait()

    async def wait_if_ending(self) -> None:
        """Wait for the cause, if the pod's connection has ended."""
        while self._is_ready and not (self.is_ready or self.end):
            await self._changed.wait()

    def stop(self, end: str) -> None:
        """Give the pod up at once. `run` then deletes it."""
        if self.end is None:
            self.end = end
            for folder in self.folders.values():
                folder.lose(f"This session's pod {end}")
            self.folders.clear()
            self._scope.cancel()
            self._wake()

    def discard(self) -> None:
        """Stop the pod of a session that is deleted, and leave no trace of its folders."""
        self.folders.clear()
        self.stop("was deleted with its session")

    async def run(self) -> None:
        try:
            with self._scope:
                if socket := await self._start():
                    end = await self._explain(await self._serve(socket))
                    self.was_lost = True
                    self._fail(end)
        finally:
            self.stop("was deleted when forkbot stopped")
            await self._delete()

    async def _delete(self) -> None:
        """If this fails, the next search for orphans finds the pod."""
        with anyio.move_on_after(_DELETE_SECONDS, shield=True), suppress(ClusterRefused):
            await self._factory.cluster.delete(self.name)

    async def _start(self) -> ByteStream | None:
        """Create the pod and return its connection. If that fails, stop it."""
        factory, socket, trouble = self._factory, None, None

        def on_arrival(arrived: ByteStream | None) -> None:
            nonlocal socket
            if (socket := arrived) is None:
                self._fail(_OTHER_CODE.format(self.settings.image))
            waiting.cancel()

        with anyio.move_on_after(self.settings.start_seconds) as waiting:
            while not self.end:
                with factory.listener.invite(on_arrival) as invitation:
                    names = self.name, factory.bot_id
                    avoid = [*factory.silent_nodes]
                    trouble = await self._watch(
                        pod_manifest(*names, self.settings, invitation, avoid)
                    )
                if trouble.remedy == "none":
                    self._fail(trouble.text)
                else:
                    await self._delete()
                    self.name, self.delay = _new_name(), trouble.text
                    self._wake()
        if socket is None:
            events = f"`kubectl events --for pod/{self.name}` may say why"
            late = f"did not start in {self.settings.start_seconds:g} s. {events}"
            self._fail(self.delay or (trouble.text if trouble else late))
        self.delay = None
        return socket

    async def _watch(self, manifest: Json) -> PodTrouble:
        """Create the pod and follow its status. Return what keeps it from ever starting."""
        cluster, pause = self._factory.cluster, _FIRST_POLL_SECONDS
        is_created, unheard_since = False, None
        while True:
            pod = trouble = None
            try:
                if is_created:
                    trouble = trouble_of(pod := await cluster.read(self.name))
                else:
                    await cluster.create(manifest)
                    is_created = True
            except ClusterRefused as refusal:
                trouble = PodTrouble(
                    str(refusal), "wait" if isinstance(refusal, ClusterBusy) else "none"
                )
            if trouble and trouble.remedy != "wait":
                return trouble
            if pod and (node := unheard_node(pod)):
                unheard_since = unheard_since or anyio.current_time()
                if anyio.current_time() - unheard_since > _SILENT_NODE_SECONDS:
                    self._factory.silent_nodes[node] = None
                    return PodTrouble(f"got no answer from the node {node}", "replace")
            self.delay = trouble.text if trouble else None
            self._wake()
            await anyio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)

    async def _serve(self, socket: ByteStream) -> str:
        """Serve the pod's connection, and return how that ended."""
        self.peer = peer_on(socket, is_pod=False)
        self.shipper = Shipper(self._factory.local, self.peer)
        self.peer.expose(0, BotApi, _Bot(self))
        tasks = BackgroundTasks()
        async with tasks.running():
            tasks.start(self._configure, "configure a pod")
            return await self.peer.run()

    async def _configure(self) -> None:
        settings = self._factory.settings.model_copy(
            update={"disk_limit": disk_limit(self.settings)}
        )
        try:
            self.programs = await self.peer.remote(0).call(PodApi.configure, settings)
        except ConnectionLost:
            pass  # `run` finds out why
        except Problem as problem:
            self._fail(f"cannot run a sandbox: {str(problem).rstrip('.')}")
        else:
            self._is_ready = True
            self._wake()

    async def _explain(self, how: str) -> str:
        """Return what became of a pod whose connection has ended."""
        node = None
        with anyio.move_on_after(_EXPLAIN_SECONDS), suppress(ClusterRefused):
            while True:
                pod = await self._factory.cluster.read(self.name)
                if trouble := trouble_of(pod):
                    return trouble.text
                node = pod and pod["spec"].get("nodeName")
                if node and how == SILENT:  # a dead node reports nothing
                    self._factory.silent_nodes[node] = None
                if how != CLOSED:
                    break
                await anyio.sleep(_FIRST_POLL_SECONDS / 2)
        return f"was lost{f' on the node {node}' if node else ''}: its connection {how}"

    def _fail(self, end: str) -> None:
        if self.end is None:
            log.warning("The pod %s %s.", self.name, end)
        self.stop(end)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


def _new_name() -> str:
    return f"forkbot-{secrets.token_hex(6)}"


@dataclass(frozen=True)
class _Bot(BotApi):
    pod: Pod

    def log(self, text: str) -> None:
        log.warning("The pod %s says: %s", self.pod.name, text)

    async def extras(self, url: str, commit: str) -> Extras:
        return await self.pod.shipper.send_extras(url, commit)
