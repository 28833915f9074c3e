"""What a commit's `.gitmodules` declares. Anyone who can push a commit can write that."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bot.workspace.git.command import GitFailed, git
from bot.workspace.mirrors.submodule_sources import Forbidden, absolute


@dataclass(frozen=True)
class Submodule:
    parent: str
    """The path of the submodule that holds it, or nothing."""
    name: str
    path: str
    """Within its parent."""
    url: str
    commit: str


@dataclass(frozen=True)
class Gitmodules:
    holder: str
    """The address of the repository that the file came from."""
    by_path: Mapping[str, tuple[str, str]]
    """The name and the address of each submodule."""

    @classmethod
    async def read(cls, mirror: Path, commit: str, holder: str) -> Self:
        options = ["-z", "--list", "--no-includes", f"--blob={commit}:.gitmodules"]
        try:
            listed = os.fsdecode(await git(mirror, "config", *options))
        except GitFailed:
            return cls(holder, {})
        values = dict(row.partition("\n")[::2] for row in listed.split("\0"))
        by_path = {
            path: (found[1], url)
            for key, path in values.items()
            if (found := re.fullmatch(r"submodule\.(.*)\.path", key))
            and (url := values.get(f"submodule.{found[1]}.url"))
        }
        return cls(holder, by_path)

    def submodule(self, path: str, commit: str, parent: str = "") -> Submodule:
        """Raises `Forbidden`."""
        if path not in self.by_path:
            raise Forbidden(".gitmodules gives no address for it")
        name, url = self.by_path[path]
        # Git makes a folder of that name.
        if {"", ".", ".."} & set(re.split(r"[/\\]", name)) or not (name + url).isprintable():
            raise Forbidden("its name or address in .gitmodules is not valid")
        return Submodule(parent, name, path, absolute(url, self.holder), commit)
