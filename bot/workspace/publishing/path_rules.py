"""What a commit's own `.gitignore` and `.gitattributes` files say of some paths."""

import os
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from bot.workspace.git.trees import Tracked
from bot.workspace.publishing.outbox import Outbox


async def ignored(outbox: Outbox, tree: list[Tracked], paths: Collection[str]) -> list[str]:
    return await _ask(outbox, tree, ".gitignore", paths, "check-ignore", "--no-index")


async def in_lfs(outbox: Outbox, tree: list[Tracked], paths: Collection[str]) -> list[str]:
    said = await _ask(outbox, tree, ".gitattributes", paths, "check-attr", "filter")
    return [path for path, value in zip(said[::3], said[2::3], strict=True) if value == "lfs"]


async def _ask(
    outbox: Outbox, tree: list[Tracked], name: str, paths: Collection[str], *command: str
) -> list[str]:
    folders = {folder for path in paths for folder in PurePosixPath(path).parents}
    files = [entry for entry in tree if entry.path.endswith(name) and _applies(entry, folders)]
    if not files:
        return []
    with TemporaryDirectory() as top:
        for entry in files:
            place = Path(top, entry.path)
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(await outbox.git("cat-file", "blob", entry.id))
        query = os.fsencode("".join(f"./{path}\0" for path in sorted(paths)))
        arguments = ["-C", top, "--work-tree=.", *command, "-z", "--stdin"]
        found = await outbox.git(*arguments, stdin=query, codes=(0, 1))
    return [record.removeprefix("./") for record in os.fsdecode(found).split("\0")[:-1]]


def _applies(entry: Tracked, folders: set[PurePosixPath]) -> bool:
    place = PurePosixPath(entry.path)
    # Git does not check the names in what a mirror fetches.
    is_inside = ".." not in place.parts and not place.is_absolute()
    return place.parent in folders and is_inside and entry.is_file
