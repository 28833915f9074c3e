"""Moves a copy of the prepared environment to a thread's own commit and branch.

Where the two commits differ, the thread's wins over whatever setup put there. The rest stays.
"""

import os
import shutil
from contextlib import suppress

from .. import lfs, worktree
from ..frames import Header
from ..hookless import git
from ..places import MIRROR, WORKSPACE
from . import scratch
from .cloning import absorb_submodules, add_submodule, write

_REMOTE = "refs/remotes/origin/"


def move(old: Header, new: Header, shallow: str) -> None:
    """Each checkout has a branch, a commit and submodules."""
    before, after = _submodules(old), _submodules(new)
    for path in before.keys() - after.keys():
        if _is_repository(path):
            shutil.rmtree(path)
    if shallow:
        write(f"{WORKSPACE}/.git/shallow", shallow)
    _move_files(WORKSPACE, old["commit"], new["commit"])
    _update_refs()
    _switch(old["branch"], new["branch"], new["commit"])

    for path, submodule in after.items():
        if path in before and _is_repository(path):
            _move_submodule(path, before[path], submodule)
        else:
            add_submodule(**submodule)
    if after.keys() - before.keys():
        absorb_submodules()
    if os.listdir(f"{MIRROR}/lfs"):
        for repository in filter(_is_repository, [WORKSPACE, *after]):
            _fill_in_pointers(repository)


def _submodules(checkout: Header) -> dict[str, dict[str, str]]:
    return {os.path.join(WORKSPACE, s["parent"], s["path"]): s for s in checkout["submodules"]}


def _is_repository(path: str) -> bool:
    return os.path.realpath(path) == path and os.path.exists(f"{path}/.git")


def _move_submodule(path: str, old: dict[str, str], new: dict[str, str]) -> None:
    if old != new:
        _move_files(path, old["commit"], new["commit"])
        git(path, "config", "remote.origin.url", new["url"])
        holder = os.path.join(WORKSPACE, new["parent"])
        git(holder, "config", f"submodule.{new['name']}.url", new["url"])


def _move_files(repository: str, old: str, new: str) -> None:
    git(repository, "update-ref", "--no-deref", "HEAD", new)
    if old == new:
        return
    places = _places(repository)

    def changed(kinds: str) -> bytes:
        options = ["-r", "-z", "--name-only", "--no-renames", f"--diff-filter={kinds}"]
        return git(repository, "diff-tree", *options, old, new, env=places)

    with worktree.editing() as edits:
        for name in changed("D").split(b"\0")[:-1]:
            with suppress(IsADirectoryError, NotADirectoryError):  # setup put something else there
                edits.remove(os.path.relpath(f"{repository}/{os.fsdecode(name)}", WORKSPACE))
    git(repository, "read-tree", "--reset", new, env=places)
    options = ["--force", "--index", "-z", "--stdin"]
    git(repository, "checkout-index", *options, env=places, given=changed("AMT"))


def _fill_in_pointers(repository: str) -> None:
    """Check out the Git LFS content that has reached the mirror since `setup` ran."""
    places, stale = _places(repository), b""
    for name in git(repository, "ls-files", "-z", ":(attr:filter=lfs)", env=places).split(b"\0"):
        path = f"{repository}/{os.fsdecode(name)}"
        if os.path.realpath(path) == path and os.path.isfile(path):
            with open(path, "rb") as file:
                pointer = lfs.Pointer.parse(file.read(lfs.LONGEST_POINTER))
            if pointer and lfs.find(pointer):
                os.unlink(path)
                stale += name + b"\0"
    git(repository, "checkout-index", "--index", "-z", "--stdin", env=places, given=stale)


def _places(repository: str) -> dict[str, str]:
    index = git(repository, "rev-parse", "--path-format=absolute", "--git-path", "index")
    return scratch.variables(repository, os.fsdecode(index).removesuffix("\n"))


def _update_refs() -> None:
    """Make the remote branches and the tags those of a fresh clone."""
    git(WORKSPACE, "update-ref", "--no-deref", "-d", f"{_REMOTE}HEAD")
    wanted = _refs(MIRROR, "refs/tags/")
    for name, target in _refs(MIRROR, "refs/heads/").items():
        wanted[_REMOTE + name.removeprefix("refs/heads/")] = target
    present = _refs(WORKSPACE, _REMOTE, "refs/tags/")
    deletions = [f"delete {name}\n" for name in present.keys() - wanted.keys()]
    updates = [f"update {name} {target}\n" for name, target in wanted.items() - present.items()]
    for orders in (deletions, updates):  # apart, because `a/b` may take the place of `a`
        git(WORKSPACE, "update-ref", "--stdin", given=os.fsencode("".join(orders)))


def _refs(repository: str, *prefixes: str) -> dict[str, str]:
    listed = git(repository, "for-each-ref", "--format=%(objectname) %(refname)", *prefixes)
    return {os.fsdecode(row[41:]): row[:40].decode() for row in listed.splitlines()}


def _switch(old: str, new: str, commit: str) -> None:
    with suppress(OSError):  # setup may have deleted it
        git(WORKSPACE, "branch", "--delete", "--force", "--", old)
    git(WORKSPACE, "update-ref", f"refs/heads/{new}", commit)
    git(WORKSPACE, "symbolic-ref", "HEAD", f"refs/heads/{new}")
    if _REMOTE + new in _refs(WORKSPACE, _REMOTE + new):
        git(WORKSPACE, "symbolic-ref", f"{_REMOTE}HEAD", _REMOTE + new)
        git(WORKSPACE, "config", f"branch.{new}.remote", "origin")
        git(WORKSPACE, "config", f"branch.{new}.merge", f"refs/heads/{new}")
