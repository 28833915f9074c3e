"""Reads a few small files of a commit, with no checkout."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

from bot.workspace.api import DANGLING, MAX_LOOK_BYTES, Found, Listing, Unreadable
from bot.workspace.git.command import as_lines, git

_TREE_ENTRY = re.compile(rb"(\d+) ([^\0]+)\0.{20}", re.DOTALL)
_SIZED_REPLY = re.compile(rb"(?:[0-9a-f]{40} )?(\w+) (\d+)\n")


async def in_commit(repository: Path, commit: str, paths: Sequence[str]) -> list[Found]:
    """Return what is at each path, following links.

    It takes one git process, which opens only the trees on the way to these paths.
    """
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
            return content[:MAX_LOOK_BYTES]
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
