"""Checks out a commit and its submodules. Nothing that the model wrote is there yet."""

import os
from contextlib import suppress

from ..hookless import git
from ..places import BORROWING, MIRROR, WORKSPACE
from . import cache
from .survey import Folder, after_a_tick, survey

# With any of these attributes, a file may differ from its blob.
_UNCONVERTED = [":(attr:!filter !ident !working-tree-encoding)", ":(exclude,attr:eol=crlf)"]


def clone(branch: str, commit: str, shallow: str, submodules: list[dict[str, str]]) -> None:
    """A submodule comes after the one that holds it, and the mirror has the objects of all."""
    git(WORKSPACE, "clone", "--quiet", "--shared", "--no-checkout", MIRROR, ".")
    if shallow:  # only now, because git copies a shallow repository instead of sharing it
        write(f"{WORKSPACE}/.git/shallow", shallow)
    git(WORKSPACE, "checkout", "--quiet", "--force", "-B", branch, commit, "--")
    with suppress(OSError):  # the branch that is made for a tag or a commit has no upstream
        if not git(WORKSPACE, "branch", "--remotes", "--list", f"origin/{branch}"):
            git(WORKSPACE, "branch", "--unset-upstream")
    repositories = [WORKSPACE, *(add_submodule(**submodule) for submodule in submodules)]
    if submodules:
        absorb_submodules()

    blobs: dict[str, str] = {}
    for repository in repositories:
        blobs |= _blobs(repository)
    top = survey({})
    _recognise(top, "", blobs)
    cache.keep(top, after_a_tick(), None, {})


def add_submodule(parent: str, name: str, path: str, url: str, commit: str) -> str:
    holder = os.path.join(WORKSPACE, parent)
    folder = os.path.join(holder, path)
    if os.path.realpath(folder) != folder:
        raise OSError(f"the submodule {path} lies behind a link")
    git(folder, "init", "--quiet")
    borrow_from_mirror(f"{folder}/.git")
    git(folder, "remote", "add", "--", "origin", url)
    git(folder, "checkout", "--quiet", "--force", "--detach", commit)
    git(holder, "config", f"submodule.{name}.url", url)
    git(holder, "config", f"submodule.{name}.active", "true")
    return folder


def borrow_from_mirror(git_dir: str) -> None:
    """Let a new repository read the mirror's objects."""
    write(f"{git_dir}/objects/info/alternates", BORROWING)


def absorb_submodules() -> None:
    with suppress(OSError):  # if their names clash, each keeps its own `.git`, and works
        git(WORKSPACE, "submodule", "--quiet", "absorbgitdirs")


def _blobs(repository: str) -> dict[str, str]:
    """The id of each file that was checked out exactly as the mirror holds it."""
    listed = os.fsdecode(git(repository, "ls-files", "-z", "--stage", "--", *_UNCONVERTED))
    rows = (row.partition("\t") for row in listed.split("\0") if row.startswith("100"))
    return {f"{repository}/{path}": details.split()[1] for details, _, path in rows}


def _recognise(folder: Folder, path: str, blobs: dict[str, str]) -> None:
    """Tell a survey what was just written, so that the first checkpoint need not read it."""
    for name, status in folder.statuses.items():
        inner = os.path.join(path, name)
        if name in folder.folders:
            _recognise(folder.folders[name], inner, blobs)
        elif inner in blobs and status.st_size:
            folder.contents[name] = [blobs[inner]], True


def write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)
