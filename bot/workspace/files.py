"""One way to read a few small files, whether a commit, a sandbox or the host holds them."""

import io
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio.to_thread

from bot.workspace.git.command import as_lines, git
from bot.workspace.inside.tool_server.files import LEADS_NOWHERE, look

MAX_BYTES = 512 << 10
"""Of a longer file, a shelf gives only the start."""

_TREE_ENTRY = re.compile(rb"(\d+) ([^\0]+)\0.{20}", re.DOTALL)
_SIZED_REPLY = re.compile(rb"(?:[0-9a-f]{40} )?(\w+) (\d+)\n")


@dataclass(frozen=True)
class Listing:
    names: Sequence[str]
    """Sorted. Those of folders and of links end in a slash."""


@dataclass(frozen=True)
class Unreadable:
    reason: str


DANGLING = Unreadable(LEADS_NOWHERE)

Found = bytes | Listing | Unreadable | None
FileReader = Callable[[Sequence[str]], Awaitable[list[Found]]]
"""Says what is at each of some relative paths, following links. None stands for nothing."""


def as_found(looked: bytes) -> Found:
    """From what `look` returns."""
    match looked[:1], looked[1:]:
        case b"f", content:
            return content
        case b"d", names:
            return Listing([os.fsdecode(name) for name in names.split(b"\0") if name])
        case b"!", reason:
            return Unreadable(reason.decode(errors="replace"))
    return None


def remembering(shelf: FileReader) -> FileReader:
    """For one whose files never change."""
    known: dict[str, Found] = {}
    reading = anyio.Lock(fast_acquire=True)

    async def look_up(paths: Sequence[str]) -> list[Found]:
        async with reading:
            if new := [path for path in paths if path not in known]:
                known.update(zip(new, await shelf(new), strict=True))
        return [known[path] for path in paths]

    return look_up


async def on_host(folder: Path, paths: Sequence[str]) -> list[Found]:
    return await anyio.to_thread.run_sync(
        lambda: [as_found(look(str(folder / path), MAX_BYTES)) for path in paths]
    )


async def in_commit(repository: Path, commit: str, paths: Sequence[str]) -> list[Found]:
    """One git process, which opens only the trees on the way to these paths."""
    askable = [path for path in paths if not re.search(r"[\0\r\n]", path)]
    if not askable:
        return [None] * len(paths)
    queries = as_lines(f"{commit}:{path}" for path in askable)
    output = await git(repository, "cat-file", "--batch", "--follow-symlinks", stdin=queries)
    replies = io.BytesIO(output)
    found = {path: _next_reply(replies) for path in askable}
    return [found.get(path) for path in paths]


def _next_reply(replies: io.BytesIO) -> Found:
    heading = _SIZED_REPLY.fullmatch(replies.readline())
    if heading is None:
        return None
    content = replies.read(int(heading[2]) + 1)[:-1]
    match heading[1]:
        case b"blob":
            return content[:MAX_BYTES]
        case b"tree":
            names = (
                os.fsdecode(name) + ("" if mode.startswith(b"100") else "/")
                for mode, name in _TREE_ENTRY.findall(content)
            )
            return Listing(sorted(names))
        case b"symlink":
            return Unreadable("it is a link that leads out of the repository")
        case b"dangling" | b"loop":
            return DANGLING
    return None
