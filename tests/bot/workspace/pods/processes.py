"""A `Cluster` whose pods are plain processes on this machine, each with a folder as its disk."""

import os
import stat
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest

from bot.branches.workspace_events import subscribed
from bot.workspace.api import Owner, SandboxConfig, WorkspaceSpec
from bot.workspace.local import LocalWorkspaces
from bot.workspace.pods.manifest import BOT_LABEL
from bot.workspace.pods.workspaces import IdleTimes, in_pods
from bot.workspace.settings import KubernetesSettings, SandboxSettings

_PROGRAM = """
import sys
from anyio.streams.tls import TLSStream
from bot.workspace.pods.main import main

record, receive = open(sys.argv[1] + ".received", "wb", buffering=0), TLSStream.receive

async def receive_and_record(*arguments):
    record.write(data := await receive(*arguments))
    return data

TLSStream.receive = receive_and_record
main()
"""


@dataclass
class ProcessPod:
    manifest: dict
    disk: Path
    process: subprocess.Popen
    is_deleted: bool = False

    @property
    def received(self):
        """All that the bot has sent it."""
        return self.disk.with_suffix(".received").read_bytes()

    def knows(self, text):
        """Return whether a text is in its manifest, in what it was sent, or on its disk."""
        places = [repr(self.manifest).encode(), self.received]
        for folder, _, names in os.walk(self.disk):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):  # it makes spare copies meanwhile
                    places += [path.read_bytes()] if stat.S_ISREG(path.lstat().st_mode) else []
        return any(text.encode() in place for place in places)

    def kill(self):
        self.process.kill()
        self.process.wait()


class ProcessCluster:
    def __init__(self, folder):
        self.pods = {}
        """Every pod that was made, by its name, oldest first."""
        self._folder = folder

    async def create(self, manifest):
        name, [container] = manifest["metadata"]["name"], manifest["spec"]["containers"]
        (disk := self._folder / name).mkdir(parents=True)
        variables = {each["name"]: each["value"] for each in container["env"]}
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, disk],
            cwd=Path(__file__).parents[4],
            env=variables | {"PATH": os.environ["PATH"]},
        )
        self.pods[name] = ProcessPod(manifest, disk, process)

    async def read(self, name):
        if (pod := self.pods[name]).is_deleted:
            return None
        code = pod.process.poll()
        state = {"running": {}} if code is None else {"terminated": {"exitCode": 128 - code}}
        return pod.manifest | {"status": {"containerStatuses": [{"state": state}]}}

    async def delete(self, name):
        if pod := self.pods.get(name):
            pod.is_deleted = True
            pod.kill()

    async def names(self, bot_id):
        labels = {name: pod.manifest["metadata"]["labels"] for name, pod in self.pods.items()}
        return [
            name
            for name, pod in self.pods.items()
            if labels[name][BOT_LABEL] == bot_id and not pod.is_deleted
        ]

    async def aclose(self):
        pass


class Bot:
    """Opens workspaces in pods. `attend` answers their questions, and `notices` has the rest."""

    def __init__(self, workspaces, cluster):
        self.workspaces, self.cluster = workspaces, cluster
        self.notices, self.attend = [], None

    async def spec(self, url, name="trunk", origin=None, session="session", related=(), **config):
        start = await self.workspaces.fetch(url, None)
        owner = Owner(session, name)
        return WorkspaceSpec(owner, name, url, start, origin, SandboxConfig(**config), related)

    async def open(self, *arguments, **options):
        return self.workspaces.open(await self.spec(*arguments, **options))

    def pod_of(self, session="session"):
        return self.cluster.pods[self.workspaces.pool.find(session).name]

    async def kill_pod(self, session="session"):
        """Kill a session's pod, and return once the bot has noticed."""
        self.pod_of(session).kill()
        with anyio.fail_after(60):
            while self.workspaces.pool.find(session):
                await anyio.sleep(0.01)

    def on_notice(self, owner, notice):
        self.notices.append(notice)

    async def on_question(self, owner, question):
        return self.attend and await self.attend(question)


@pytest.fixture
def in_processes(data_dir, tmp_path):
    """Each block stands for one run of the bot, on the test's data folder."""
    cluster = ProcessCluster(tmp_path / "pods")
    data_dir.mkdir(exist_ok=True)

    async def resolve(name):
        return []

    @asynccontextmanager
    async def in_processes(warm_pods=0, **options):
        local, sandbox = LocalWorkspaces(data_dir, resolve=resolve, **options), SandboxSettings()
        settings = KubernetesSettings(image="any", address="127.0.0.1", port=0, warm_pods=warm_pods)
        async with (
            local.running(),
            in_pods(local, sandbox, settings, {}, IdleTimes(3600, 3600), cluster) as workspaces,
        ):
            bot = Bot(workspaces, cluster)
            async with subscribed(workspaces, bot.on_notice, bot.on_question):
                yield bot
        assert all(pod.is_deleted for pod in cluster.pods.values())

    yield in_processes
    for pod in cluster.pods.values():
        pod.kill()
