"""A forkbot that gives each session a pod, and its counterpart on one machine."""

from time import perf_counter

import anyio

from bench.bots import Broken
from bench.project import PreparedBot
from bot.workspace.pods.manifest import BOT_LABEL
from bot.workspace.pods.protocol import DATA_DIR
from tests.cluster.cluster import Cluster

_PATIENCE = 4 * PreparedBot.patience  # a first thread waits for `setup`, and for two pods
_HAS_SPARE = f"ls -d {DATA_DIR}/environments/*/spares/ready-* 2>/dev/null; true"


class LocalBot(PreparedBot):
    """It keeps one spare, which is all that a sample takes."""

    spares, patience = 1, _PATIENCE


class PodBot(PreparedBot):
    """Its pods keep one spare each, or none if it has no warm pod. Call `join` before `start`."""

    patience = _PATIENCE

    def join(self, cluster: Cluster, repo_settings: str, *, warm_pods: int) -> None:
        self.spares = self._warm_pods = warm_pods
        self.installed.cluster = self._cluster = cluster
        cluster.settings["warm_pods"] = warm_pods
        self.configure(settings(repo_settings, self.spares))

    async def wait_for_spares(self) -> None:
        """Wait until a pod is warm, every pod has its spare, and the bot is at rest."""
        deadline = perf_counter() + self.patience
        while self._warm_pods and not await anyio.to_thread.run_sync(self._are_pods_ready):
            if perf_counter() > deadline:
                raise Broken(f"Waited in vain for a warm pod.\n{self.installed.log[-2000:]}")
            await anyio.sleep(1)
        await self.rest()

    def _are_pods_ready(self) -> bool:
        data = self.installed.data
        pods = self._cluster.pods({BOT_LABEL: (data / "bot-id").read_text()})
        sessions = len(list(data.glob("sessions/*.jsonl")))
        return len(pods) == sessions + self._warm_pods and all(
            pod.phase == "Running"
            and self._cluster.kubectl("exec", pod.name, "--", "sh", "-c", _HAS_SPARE)
            for pod in reversed(pods)
        )


def settings(repo_settings: str, spares: int) -> str:
    return f"{repo_settings}\n[sandbox]\nspares = {spares}\n"
