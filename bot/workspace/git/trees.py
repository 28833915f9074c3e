"""What a commit tracks."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from bot.workspace.git.command import git

_ROW = re.compile(r"(\d+) \w+ (\w+)\t([^\0]+)\0")


class Tracked(NamedTuple):
    """Stored fingerprints hash its `repr`: any change to that outdates every environment."""

    mode: str
    id: str
    path: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")

    @property
    def is_executable(self) -> bool:
        return self.mode == "100755"

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"


async def tracked(repository: Path, commit: str) -> list[Tracked]:
    return parse_tree(await git(repository, "ls-tree", "-r", "-z", commit))


def parse_tree(listing: bytes) -> list[Tracked]:
    """The output of `ls-tree -r -z`."""
    return [Tracked(*row) for row in _ROW.findall(os.fsdecode(listing))]
