"""The bare repositories that the bot keeps: mirrors and outboxes."""

import re
from pathlib import Path

from bot.workspace.git.command import as_lines, git

_CONFIG = """\
[core]
    repositoryFormatVersion = 0
    bare = true
[gc]
    auto = 0
[maintenance]
    auto = false
# A checkpoint can share only the objects that are in packs.
[fetch]
    unpackLimit = 1
"""


async def create(repository: Path) -> None:
    """It never drops an object."""
    await git(repository, "init", "--quiet", "--bare", "--template=")
    (repository / "config").write_text(_CONFIG)


def locks_in(repository: Path) -> list[Path]:
    """Git's own, which one that is killed leaves behind."""
    return [*repository.glob("*.lock"), *repository.glob("refs/**/*.lock")]


async def commit_named(repository: Path, name: str) -> str | None:
    reply = await git(repository, "cat-file", "--batch-check", stdin=as_lines([name]))
    found = re.match(rb"([0-9a-f]{40}) commit ", reply)
    return found[1].decode() if found else None
