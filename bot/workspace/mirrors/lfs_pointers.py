"""Finds the files for which a commit holds only a Git LFS pointer."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from bot.workspace.git.command import as_lines, git
from bot.workspace.git.trees import Tracked

_POINTER = re.compile(rb"(?m)^(\w{40}) blob \d+\nversion https://git-lfs\.github\.com/spec/v1\n")
_POINTER_SIZES = range(120, 1024)


async def pointers_in(repository: Path, tree: list[Tracked]) -> list[str]:
    async def cat_file(mode: str, blobs: Iterable[str]) -> bytes:
        return await git(repository, "cat-file", mode, "--buffer", stdin=as_lines(blobs))

    files = [entry for entry in tree if entry.is_file]
    rules = [file.id for file in files if posixpath.basename(file.path) == ".gitattributes"]
    if not rules or b"filter=lfs" not in await cat_file("--batch", rules):
        return []
    listing = await cat_file("--batch-check", (file.id for file in files))
    sizes = re.findall(r"(\w{40}) blob (\d+)\n", listing.decode())
    small = await cat_file("--batch", (blob for blob, size in sizes if int(size) in _POINTER_SIZES))
    pointers = {blob.decode() for blob in _POINTER.findall(small)}
    return [file.path for file in files if file.id in pointers]
