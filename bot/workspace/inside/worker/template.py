"""Fills empty folders with a copy of the prepared environment, moved to a thread's own commit.

Where the two commits differ, the thread's file wins over whatever `setup` put there. All else that
`setup` made stays.
"""

import os
import shutil
import subprocess
from contextlib import suppress

from .. import lfs, worktree
from ..git import Git, as_lines, neutral_git
from ..protocol import HOME, MIRROR, WORKSPACE, JsonDict
from . import stat_cache, store
from .fill import absorb_submodules, add_submodule, note_listings, write_shallow

_REMOTE = "refs/remotes/origin/"


def copy_template(checkpoint: str, old: JsonDict, new: JsonDict, shallow: str) -> None:
    """Copy the folders under /template, and move the copy from the checkout `old` to `new`.

    A checkout has a branch, a commit and submodules. `checkpoint` describes the template's files.
    """
    _copy_folders(checkpoint)
    before, after = _submodules(old), _submodules(new)
    for path in before.keys() - after.keys():
        if _is_repository(path):
            shutil.rmtree(path)
    write_shallow(shallow)
    _move_files(WORKSPACE, old["commit"], new["commit"])
    _update_refs()
    _switch_branch(old["branch"], new["branch"], new["commit"])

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


def _copy_folders(checkpoint: str) -> None:
    """Copy the template. The copy shares its blocks where the disk can, but never an inode."""
    options = ["--recursive", "--no-dereference", "--preserve=mode,timestamps,links"]
    for folder in (WORKSPACE, HOME):
        command = ["cp", *options, "--reflink=auto", f"/template{folder}/.", folder]
        result = subprocess.run(command, capture_output=True)
        if result.returncode:
            raise OSError(result.stderr[-500:].decode(errors="replace"))
    top = stat_cache.walk({})
    note_listings(top, checkpoint, store.read_listings(checkpoint))
    stat_cache.save(top, stat_cache.wait_a_tick(), None, {})


def _submodules(checkout: JsonDict) -> dict[str, dict[str, str]]:
    """Return a checkout's submodules by their folders."""
    return {os.path.join(WORKSPACE, s["parent"], s["path"]): s for s in checkout["submodules"]}


def _is_repository(path: str) -> bool:
    return os.path.realpath(path) == path and os.path.exists(f"{path}/.git")


def _move_submodule(path: str, old: dict[str, str], new: dict[str, str]) -> None:
    if old != new:
        _move_files(path, old["commit"], new["commit"])
        Git(path)("config", "remote.origin.url", new["url"])
        superproject = Git(os.path.join(WORKSPACE, new["parent"]))
        superproject("config", f"submodule.{new['name']}.url", new["url"])


def _move_files(repository: str, old: str, new: str) -> None:
    """Detach HEAD at the commit `new`, and rewrite only the files in which `old` differs."""
    Git(repository)("update-ref", "--no-deref", "HEAD", new)
    if old == new:
        return
    git = _git_without_settings(repository)

    def changed(kinds: str) -> list[str]:
        options = ["-r", "--name-only", "--no-renames", f"--diff-filter={kinds}"]
        return git.records("diff-tree", *options, old, new)

    with worktree.editing() as editor:
        for name in changed("D"):
            with suppress(IsADirectoryError, NotADirectoryError):  # setup put something else there
                editor.remove(os.path.relpath(f"{repository}/{name}", WORKSPACE))
    git("read-tree", "--reset", new)
    git("checkout-index", "--force", "--index", "-z", "--stdin", items=changed("AMT"))


def _fill_in_pointers(repository: str) -> None:
    """Check out the Git LFS content that has reached the mirror since `setup` ran."""
    git, stale = _git_without_settings(repository), []
    for name in git.records("ls-files", ":(attr:filter=lfs)"):
        path = f"{repository}/{name}"
        if os.path.realpath(path) == path and os.path.isfile(path):
            with open(path, "rb") as file:
                pointer = lfs.LfsPointer.parse(file.read(lfs.LONGEST_POINTER))
            if pointer and lfs.find(pointer):
                os.unlink(path)
                stale.append(name)
    git("checkout-index", "--index", "-z", "--stdin", items=stale)


def _git_without_settings(repository: str) -> Git:
    """Return git on a repository's files and index, without the filters that `setup` added."""
    index = Git(repository)("rev-parse", "--path-format=absolute", "--git-path", "index")
    return neutral_git(repository, index)


def _update_refs() -> None:
    """Make the remote branches and the tags those of a fresh clone."""
    git = Git(WORKSPACE)
    git("update-ref", "--no-deref", "-d", f"{_REMOTE}HEAD")
    wanted = _refs(MIRROR, "refs/tags/")
    for name, target in _refs(MIRROR, "refs/heads/").items():
        wanted[_REMOTE + name.removeprefix("refs/heads/")] = target
    present = _refs(WORKSPACE, _REMOTE, "refs/tags/")
    deletions = [f"delete {name}" for name in present.keys() - wanted.keys()]
    updates = [f"update {name} {target}" for name, target in wanted.items() - present.items()]
    for commands in (deletions, updates):  # one after the other, because `a/b` may replace `a`
        git.raw("update-ref", "--stdin", stdin=as_lines(commands))


def _refs(repository: str, *prefixes: str) -> dict[str, str]:
    listed = Git(repository).raw("for-each-ref", "--format=%(objectname) %(refname)", *prefixes)
    return {os.fsdecode(row[41:]): row[:40].decode() for row in listed.splitlines()}


def _switch_branch(old: str, new: str, commit: str) -> None:
    git = Git(WORKSPACE)
    with suppress(OSError):  # setup may have deleted it
        git("branch", "--delete", "--force", "--", old)
    git("update-ref", f"refs/heads/{new}", commit)
    git("symbolic-ref", "HEAD", f"refs/heads/{new}")
    if _REMOTE + new in _refs(WORKSPACE, _REMOTE + new):
        git("symbolic-ref", f"{_REMOTE}HEAD", _REMOTE + new)
        git("config", f"branch.{new}.remote", "origin")
        git("config", f"branch.{new}.merge", f"refs/heads/{new}")
