"""Fills an empty workspace with a fresh clone.

The stat cache learns the blob of each file, so that no checkpoint need read it.
"""

import os
from contextlib import suppress

from ..git import Git, use_mirror_objects
from ..protocol import MIRROR, WORKSPACE
from . import stat_cache
from .stat_cache import FolderStatus

# This pathspec excludes the attributes with which a file may differ from its blob.
_UNCONVERTED = [":(attr:!filter !ident !working-tree-encoding)", ":(exclude,attr:eol=crlf)"]


def clone(branch: str, commit: str, shallow: str, submodules: list[dict[str, str]]) -> int:
    """Check out a commit and its submodules. Nothing that the model wrote is there yet.

    Each submodule is listed after the one that holds it, and the mirror has the objects of all.
    Return how many bytes a checkpoint would have to store.
    """
    git = Git(WORKSPACE)
    git("clone", "--quiet", "--shared", "--no-checkout", MIRROR, ".")
    write_shallow(shallow)  # only now, because git copies a shallow repository and shares none
    git("checkout", "--quiet", "--force", "-B", branch, commit, "--")
    with suppress(OSError):  # the branch that is made for a tag or a commit has no upstream
        if not git("branch", "--remotes", "--list", f"origin/{branch}"):
            git("branch", "--unset-upstream")
    repositories = [WORKSPACE, *(add_submodule(**submodule) for submodule in submodules)]
    if submodules:
        absorb_submodules()

    blobs: dict[str, str] = {}
    for repository in repositories:
        blobs |= _checked_out_blobs(repository)
    with stat_cache.lasting_a_tick() as moment:
        top = stat_cache.walk({})
        _note_blobs(top, "", blobs)
        stat_cache.save(top.records(moment), None)
    return top.unstored_size()


def write_shallow(shallow: str) -> None:
    """Tell the clone where its history is cut off, if the mirror's is."""
    if shallow:
        with open(f"{WORKSPACE}/.git/shallow", "w") as file:
            file.write(shallow)


def add_submodule(parent: str, name: str, path: str, url: str, commit: str) -> str:
    """Check out a submodule of the repository at `parent`, and return its folder."""
    superproject = os.path.join(WORKSPACE, parent)
    folder = os.path.join(superproject, path)
    if os.path.realpath(folder) != folder:
        raise OSError(f"the submodule {path} lies behind a link")
    git = Git(folder)
    git("init", "--quiet")
    use_mirror_objects(f"{folder}/.git")
    git("remote", "add", "--", "origin", url)
    git("checkout", "--quiet", "--force", "--detach", commit)
    Git(superproject)("config", f"submodule.{name}.url", url)
    Git(superproject)("config", f"submodule.{name}.active", "true")
    return folder


def absorb_submodules() -> None:
    """Move the submodules' git directories into the clone's, where git itself would put them."""
    with suppress(OSError):  # if their names clash, each keeps its own `.git`, and works
        Git(WORKSPACE)("submodule", "--quiet", "absorbgitdirs")


def _checked_out_blobs(repository: str) -> dict[str, str]:
    """Return the blob id of each file that was checked out exactly as the mirror holds it."""
    records = Git(repository).records("ls-files", "--stage", "--", *_UNCONVERTED)
    rows = (row.partition("\t") for row in records if row.startswith("100"))
    return {f"{repository}/{path}": details.split()[1] for details, _, path in rows}


def _note_blobs(folder: FolderStatus, path: str, blobs: dict[str, str]) -> None:
    for name, status in folder.statuses.items():
        inner = os.path.join(path, name)
        if name in folder.folders:
            _note_blobs(folder.folders[name], inner, blobs)
        elif inner in blobs and status.st_size:
            folder.contents[name] = [blobs[inner]], True
