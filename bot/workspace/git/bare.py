"""The bare repositories that the bot keeps: mirrors and outboxes."""

import re
from pathlib import Path

from bot.workspace.git.command import as_lines, git
from bot.workspace.host.atomic_writes import replace_text
from bot.workspace.host.durability import sync_paths

_CONFIG = """\
[core]
    repositoryFormatVersion = 0
    bare = true
    fsync = all
    fsyncMethod = fsync
[gc]
    auto = 0
[maintenance]
    auto = false
# A checkpoint can share only the objects that are in packs.
[fetch]
    unpackLimit = 1
    writeCommitGraph = false
"""
_FILES = {"HEAD": "ref: refs/heads/main\n", "config": _CONFIG}
_FOLDERS = ("objects/info", "objects/pack", "refs/heads", "refs/tags")


async def create(repository: Path) -> None:
    """Create a repository that never drops an object, or restore its folders and settings.

    `git init` cannot do this, because it fails on a damaged config and keeps a damaged HEAD.
    """
    missing = [repository / name for name in _FOLDERS if not (repository / name).is_dir()]
    for folder in missing:
        folder.mkdir(parents=True, exist_ok=True)
    for name, text in _FILES.items():
        path = repository / name
        if not path.exists() or path.read_bytes() != text.encode():
            replace_text(path, text)
    if missing:
        await sync_paths(repository / "objects", repository, *repository.parents[:2])


def locks_in(repository: Path) -> list[Path]:
    """Git's own, which one that is killed leaves behind."""
    return [*repository.glob("*.lock"), *repository.glob("refs/**/*.lock")]


async def commit_named(repository: Path, name: str) -> str | None:
    reply = await git(repository, "cat-file", "--batch-check", stdin=as_lines([name]))
    found = re.match(rb"([0-9a-f]{40}) commit ", reply)
    return found[1].decode() if found else None
