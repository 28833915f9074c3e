"""All that the bot and a pod ask of each other. `rpc.py` explains the three kinds of method.

The number 0 stands for the pod and for the bot as a whole. Each workspace that the bot opens in a
pod gets a further number, under which the pod exposes `api.Workspace` and `WorkspaceInPod`, and
the bot exposes `WorkspaceInBot`.

The pod believes the bot. The bot checks what a pod says as it checks what a sandbox says.
"""

import hashlib
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Protocol

from anyio.abc import ByteStream
from pydantic import Field

import bot.workspace
from bot.agent.messages import Frozen
from bot.workspace import api
from bot.workspace.api import SandboxTrouble, SetupProgress, Verdict, WorkspaceSpec
from bot.workspace.checkpointer import Template
from bot.workspace.environments import SetupFailed
from bot.workspace.git import submodules
from bot.workspace.local import TemporaryKind
from bot.workspace.pods import file_sync
from bot.workspace.pods.connection import Connection
from bot.workspace.pods.encoding import Codec
from bot.workspace.pods.file_sync import FileSet
from bot.workspace.pods.rpc import Channel, Peer
from bot.workspace.sandbox.backend import LimitReached, SandboxEnded
from bot.workspace.sandbox.channel import RequestRefused
from bot.workspace.setup import StoredStart

DATA_DIR = "/var/lib/forkbot"
"""Where a pod has its disk, which is laid out as the bot's data folder is."""
INVITATION_VARIABLE = "FORKBOT_INVITATION"
WELCOME = b"welcome\n"
"""The bot's reply to a pod's first line, which has the pod's token and its `source_digest`."""

Text = Annotated[str, Field(max_length=10_000)]


class Invitation(Frozen):
    """What a pod needs to dial the bot."""

    address: str
    port: int
    certificate: str
    """The only one that the pod accepts from the bot."""
    token: str
    """It is good for one connection, of this pod."""


class PodSettings(Frozen):
    """What a pod gets of the operator's settings."""

    sandbox: str
    """The `[sandbox]` table as JSON."""
    checkpoint_budget: int
    authorities: bytes | None
    bundle_variables: tuple[str, ...]
    """The operator's variables that name a file with those authorities."""
    disk_limit: int | None = None
    """Kubernetes evicts the pod if it writes more. The size of its disk does not show that."""


class PodApi(Protocol):
    """A pod as a whole. A `folder` is relative to its disk."""

    async def configure(self, settings: PodSettings) -> dict[str, bool]:
        """Try a sandbox, and return whether it has each of the common programs."""

    async def open(self, number: int, spec: WorkspaceSpec, kind: TemporaryKind | None) -> None: ...

    async def discard(self, number: int) -> None:
        """Close a workspace for good. A temporary one is deleted."""

    def use_skills(self, folders: dict[str, str]) -> None:
        """Take note of the folder of each skill, by its path in a sandbox."""

    def hosts_allowed(self, folder: str, hosts: Sequence[str]) -> None:
        """Do what `Workspace.hosts_allowed` does, for a workspace that need not be open."""

    async def receive_files(self, channel: Channel[Any], folder: str, files: FileSet) -> None: ...

    async def send_files(self, channel: Channel[Any], folder: str, files: FileSet) -> None: ...

    async def store_worker(self, channel: Channel[Any], url: str, store: str) -> None:
        """Connect the channel to a worker on a checkpoint store of a repository."""


class WorkspaceInPod(Protocol):
    """What the bot needs of a workspace besides the plain methods of `api.Workspace`."""

    async def run(self, channel: Channel[Any], command: str, timeout: float) -> None:
        """Send each `Printed` of a command."""

    async def run_program(self, channel: Channel[Any], command: Sequence[str]) -> None:
        """Send None once the program has started, and then connect the channel to it."""

    async def stay_in_flux(self, channel: Channel[Any]) -> None:
        """Send None once the files are marked, and unmark them when None comes back."""

    async def clone_worker(self, channel: Channel[Any], writable: bool) -> None:
        """Send None once a worker runs on the clone, and then connect the channel to it."""

    async def leftovers(self) -> list[str]: ...

    async def stored_start(self) -> StoredStart | None: ...

    async def build_environment(self, channel: Channel[Any]) -> Template:
        """Run the shared `setup` at the workspace's start, and send the latest lines of it."""

    async def warm_up(self) -> None:
        """Do now what a new session on the repository would otherwise wait for."""


class BotApi(Protocol):
    """The bot as a whole."""

    def log(self, text: Text) -> None: ...

    async def extras(self, url: str, commit: str) -> submodules.Extras:
        """Fetch and ship the submodules and LFS content of an open workspace's start."""


class WorkspaceInBot(Protocol):
    """What a workspace in a pod needs of the bot."""

    def notify(self, notice: SetupProgress | SandboxTrouble) -> None: ...

    def report(self, running: bool, notes: list[Text]) -> None:
        """Say whether the sandbox runs, and hand over the notes for the model."""

    async def may_reach(self, host: str) -> Verdict: ...

    async def serve(self, request: bytes) -> str:
        """Answer a request of the `forkbot` command."""

    async def proxy(self, channel: Channel[Any], client: int) -> None:
        """Serve a connection to the proxy. The pod exposes a `ProxyClient` under that number."""

    async def environment(self, channel: Channel[Any]) -> tuple[Template, str]:
        """Ship the prepared environment's checkpoint. Send the latest lines of a build meanwhile.

        Return its template and its manifests' fingerprint.
        """


class ProxyClient(Protocol):
    """The sandbox in a pod that has made a connection to the proxy."""

    async def permit(self, host: str) -> Verdict:
        """Judge an unlisted host. This can only narrow what the bot allows."""

    def note(self, text: str) -> None:
        """Keep the text of a refusal for the model."""


def peer_on(socket: ByteStream, *, is_pod: bool) -> Peer:
    errors = [RequestRefused, LimitReached, SandboxEnded, SetupFailed]
    return Peer(Connection(socket, has_dialled=is_pod), _codec(), errors)


@cache
def _codec() -> Codec:
    return Codec([api, file_sync, submodules, sys.modules[__name__]])


@cache
def source_digest() -> str:
    """Return a digest of the code that a pod runs. The bot admits only pods that have its own."""
    digest = hashlib.sha256()
    for path in sorted(Path(bot.workspace.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
