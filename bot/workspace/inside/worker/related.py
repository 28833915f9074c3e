"""Checks out one commit of a repository that other repositories' threads may read."""

import os

from ..git import Git, use_mirror_objects
from ..protocol import WORKSPACE
from .clone import write_shallow

_BLOCK = 4096
# These win over the tree's own attributes, so every file is written exactly as it was committed.
_NO_CONVERSIONS = "* -text !eol !filter !ident !working-tree-encoding\n"


def begin_related(commit: str, limit: int) -> int:
    """Make an empty repository, and return about how many bytes the commit's files would take.

    Counting stops past `limit`, since a few small trees can name billions of files.
    """
    git = Git(WORKSPACE)
    git("init", "--quiet", "--template=")
    use_mirror_objects(f"{WORKSPACE}/.git")
    size = 0
    with git.start("ls-tree", "-r", "-t", "--long", commit) as listing:
        assert listing.stdout
        for row in listing.stdout:
            length = row.split(maxsplit=4)[3]
            size += _BLOCK + (int(length) // _BLOCK * _BLOCK if length.isdigit() else 0)
            if size > limit:
                listing.kill()
                break
    return size


def finish_related(commit: str, shallow: str, objects: str) -> None:
    """Write the commit's files. `objects` is where their readers will see the mirror's objects.

    The repository gets no branch, tag or remote, so nothing in it depends on when it was made.
    """
    os.makedirs(f"{WORKSPACE}/.git/info", exist_ok=True)
    with open(f"{WORKSPACE}/.git/info/attributes", "w") as file:
        file.write(_NO_CONVERSIONS)
    write_shallow(shallow)
    Git(WORKSPACE)(
        "-c", "core.logAllRefUpdates=false", "checkout", "--quiet", "--force", "--detach", commit
    )
    with open(f"{WORKSPACE}/.git/objects/info/alternates", "w") as file:
        file.write(f"{objects}\n")
