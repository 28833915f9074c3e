"""What the bot asks of the packer, the sandbox through which commits leave and enter a clone.

It reads the model's repository, so its word counts for nothing: the outbox checks what it sends.
"""

import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated

import anyio
from anyio.lowlevel import checkpoint
from pydantic import Field, ValidationError

from bot.agent.messages import Frozen, JsonObject
from bot.problem import Problem
from bot.workspace.checkpoints.changes import Changes
from bot.workspace.checkpoints.folders import Folders
from bot.workspace.inside.lfs import Pointer
from bot.workspace.sandbox.channel import Channel, Data
from bot.workspace.sandbox.protocol import WORKSPACE, Mount, Plan, SandboxEnded

MAX_PACK = 100 << 20
_PACKER_SECONDS = 600

_Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


@dataclass(frozen=True)
class Authorship:
    """What the commits that were made in a sandbox get before they are pushed."""

    author: str | None = None
    """As `Name <address>`, and the committer too. None keeps the sandbox's placeholder."""
    trailers: tuple[str, ...] = ()
    former_authors: tuple[str, ...] = ()
    """Those of earlier tries. They are replaced too, since the remote may have refused them."""


UNATTRIBUTED = Authorship()


class Draft(Frozen):
    head: _Commit
    commit: _Commit
    """What HEAD would move to. The clone does not have it yet."""
    left_out: tuple[str, ...] = ()
    """The first few tracked files of which it lacks what `setup` did to them."""


class Packer:
    """A `Refused` says why the work, as it stands, cannot be committed or merged."""

    def __init__(self, folders: Folders, channel: Channel) -> None:
        self._folders = folders
        self._channel = channel
        self._attribution: JsonObject = {}

    @classmethod
    @asynccontextmanager
    async def open(
        cls, folders: Folders, pack: bytes, *, writable: bool
    ) -> AsyncIterator["Packer"]:
        """`pack` has the remote branch's commits, which a clone lacks if they are in a fork."""
        await folders.fill()
        mounts = [Mount(folders.root / "workspace", WORKSPACE, writable), *folders.mirror.mounts()]
        env = {"FORKBOT_SNAPSHOTS": "/tmp/scratch.git"}
        plan = Plan("packer", mounts, ignores_modes=True, env=env)
        async with Channel.for_a_while(folders.launch, plan) as channel:
            packer = cls(folders, channel)
            await packer._ask({"type": "begin", "shallow": folders.mirror.shallow().decode()}, pack)
            yield packer

    def attribute(self, to: Authorship, *, upstream: Sequence[str], pushed: Sequence[str]) -> None:
        """Set whom drafts, merges and replays are by, and the tips of what must stay as it is."""
        self._attribution = {
            "author": to.author,
            "former_authors": [*to.former_authors],
            "trailers": [*to.trailers],
            "start": self._folders.start.commit,
            "upstream": [*upstream],
            "pushed": [*pushed],
        }

    async def head(self) -> str:
        return _draft(await self._ask({"type": "head"})).head

    async def draft(self, message: str, *, base: str, tip: str | None) -> Draft:
        ends: JsonObject = {"start": self._folders.start.commit, "base": base, "tip": tip}
        leftovers = await Changes(self._folders).leftovers()
        return await self._make({"type": "draft", "message": message, **ends}, leftovers)

    async def merge(self, commit: str, theirs: str, message: str) -> Draft:
        sides: JsonObject = {"commit": commit, "theirs": theirs}
        return await self._make({"type": "merge", "message": message, **sides})

    async def replay(self, commit: str, base: str, merged: str, message: str) -> Draft:
        """The message is for work that cannot be replayed commit by commit."""
        ends: JsonObject = {"commit": commit, "base": base, "merged": merged}
        return await self._make({"type": "replay", "message": message, **ends})

    async def export(self, commit: str, without: Sequence[str]) -> bytes:
        revisions = [commit, *(f"^{known}" for known in without)]
        return await self._export({"type": "export", "revisions": [*revisions]})

    async def export_lfs(self, pointer: Pointer) -> bytes | None:
        """Return the content that a pointer stands for, or None if the workspace lacks it."""
        content = await self._export({"type": "export_lfs", "pointer": [*pointer]})
        digest = await anyio.to_thread.run_sync(hashlib.sha256, content)
        return content if (digest.hexdigest(), len(content)) == pointer else None

    async def _export(self, request: JsonObject) -> bytes:
        await self._channel.send(request)
        pack = bytearray()
        while piece := (await self._channel.receive(Data, patience=_PACKER_SECONDS)).body:
            pack += piece
            if len(pack) > MAX_PACK:
                raise Problem(
                    f"The new commits take over {MAX_PACK >> 20} MB, which is too much to push. "
                    "Ask the agent to take the big files out of them."
                )
        return bytes(pack)

    async def commit(self, draft: Draft) -> None:
        """Move HEAD and the index to a commit of the working files."""
        await self._change({"type": "commit", "head": draft.head, "commit": draft.commit})

    async def check_out(self, draft: Draft) -> None:
        """Move the working files too."""
        await self._change({"type": "check_out", "head": draft.head, "commit": draft.commit})

    async def name(self, ref: str, commit: str) -> None:
        await self._change({"type": "name", "ref": ref, "commit": commit})

    async def _make(self, request: JsonObject, body: bytes = b"") -> Draft:
        return _draft(await self._ask(request | {"attribution": self._attribution}, body))

    async def _change(self, request: JsonObject) -> None:
        """Killed halfway, git would leave its locks in the clone, and only some files changed."""
        await checkpoint()
        with anyio.CancelScope(shield=True):
            await self._ask(request)

    async def _ask(self, request: JsonObject, body: bytes = b"") -> bytes:
        return (await self._channel.ask(request, Data, body, patience=_PACKER_SECONDS)).body


def _draft(reply: bytes) -> Draft:
    try:
        return Draft.model_validate_json(reply)
    except ValidationError:
        raise SandboxEnded("a garbled reply") from None
