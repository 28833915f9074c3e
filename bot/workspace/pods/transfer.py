"""Copies a checkpoint from one store to another, with a worker on each.

Only blobs that the checkpoint needs are sent. So a pod gets nothing of what other sessions keep in
a repository's shared store.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from types import NoneType

from bot.workspace.checkpointer import writable_stores
from bot.workspace.git.mirror import Mirror
from bot.workspace.sandbox.backend import Launch
from bot.workspace.worker import Worker

TRANSFER_SECONDS = 1800
_MAX_ID_BYTES = 100 << 20
"""Enough for five million blobs."""


@asynccontextmanager
async def store_worker(store: Path, mirror: Mirror, launch: Launch) -> AsyncIterator[Worker]:
    """Run a worker on a checkpoint store for the block. A store that is missing is created."""
    for folder in (store.parent, store):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    mounts = [*await writable_stores(store, mirror), *mirror.mounts()]
    async with Worker.start(launch, mounts, timeout=TRANSFER_SECONDS) as worker:
        yield worker


async def copy_checkpoint(
    source: Worker, target: Worker, checkpoint: str, base: str | None, room: int | None
) -> None:
    """Copy a checkpoint, and have the target verify and pin it, or raise `RequestRefused`.

    `base` is a checkpoint that both have: what it holds is not looked at. `room` is the most bytes
    of the target's disk that the copy may take, or None if the target is a pod.
    """
    names = {"checkpoint": checkpoint, "base": base}
    _, needed = await source.download("list_blobs", NoneType, _MAX_ID_BYTES, **names)
    _, lacking = await target.download("missing_blobs", NoneType, _MAX_ID_BYTES, needed)
    if lacking:
        await target.channel.send({"type": "import_blobs", "room": room})
        async with aclosing(source.stream("export_blobs", lacking)) as pieces:
            async for piece in pieces:
                await target.channel.send({}, piece)
        await target.channel.send({})
        await target.receive(NoneType)
    await target.call("accept_checkpoint", NoneType, **names)
