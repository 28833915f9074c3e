"""Copies a prepared environment, and moves a copy to a thread's own commit.

Where the two commits differ, the thread's file wins over whatever `setup` put there. All else that
`setup` made stays.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from ..git import ABSENT, Git, as_lines, neutral_git
from ..protocol import HOME, MIRROR, WORKSPACE, JsonDict
from .clone import absorb_submodules, add_submodule, write_shallow

_REMOTE = "refs/remotes/origin/"
_RULE_FILES = {".gitignore", ".gitattributes"}
_LOWEST_PRIORITY = 19


def copy_template(checkpoint: str, is_spare: bool) -> None:
    """Copy the folders under /template, whose files `checkpoint` describes.

    The copy shares its blocks where the disk can, but never an inode.
    """
    import subprocess  # these imports would slow `move_checkout`, for which every new thread waits

    from . import store
    from .restore import update_stat_cache

    if is_spare:
        os.nice(_LOWEST_PRIORITY)
    options = ["--recursive", "--no-dereference", "--preserve=mode,timestamps,links"]
    for folder in (WORKSPACE, HOME):
        command = ["cp", *options, "--reflink=auto", f"/template{folder}/.", folder]
        result = subprocess.run(command, capture_output=True)
        if result.returncode:
            raise OSError(result.stderr[-500:].decode(errors="replace"))
    with store.ListingReader() as listings:
        update_stat_cache(checkpoint, listings, {}, shallow=False)


def has_leftovers(commit: str) -> bool:
    """Return whether `setup` has changed any source file, as `git add -A` would see it."""
    from . import snapshots
    from .scan import scan

    snapshots.create_repository()
    untouched = snapshots.TreeSnapshot(snapshots.tree_of(commit), {})
    return scan(untouched, "template") != untouched


def move_checkout(old: JsonDict, new: JsonDict, shallow: str) -> bool:
    """Move a copy from the checkout `old` to `new`. Each has a branch, a commit and submodules.

    Return whether the move was contained: it affected only the paths that it wrote. A shallow walk
    then finds all that it changed, and nothing that `setup` made has become a source file.
    """
    before, after = _submodules(old), _submodules(new)
    for path in filter(_is_repository, before.keys() - after.keys()):
        import shutil

        shutil.rmtree(path)
    write_shallow(shallow)
    is_contained = _move_files(WORKSPACE, old["commit"], new["commit"]) and before == after
    _update_refs(old["branch"], new["branch"], new["commit"])

    for path, submodule in after.items():
        if path in before and _is_repository(path):
            _move_submodule(path, before[path], submodule)
        else:
            add_submodule(**submodule)
            is_contained = False
    if after.keys() - before.keys():
        absorb_submodules()
    if os.listdir(f"{MIRROR}/lfs"):
        for repository in filter(_is_repository, [WORKSPACE, *after]):
            is_contained &= not _fill_in_pointers(repository)
    for folder, _, _ in os.walk(f"{WORKSPACE}/.git"):
        _renew_stamp(folder)
    _renew_stamp(WORKSPACE)
    return is_contained and _is_plain_folder(f"{WORKSPACE}/.git")


def _submodules(checkout: JsonDict) -> dict[str, dict[str, str]]:
    """Return a checkout's submodules by their folders."""
    return {os.path.join(WORKSPACE, s["parent"], s["path"]): s for s in checkout["submodules"]}


def _is_repository(path: str) -> bool:
    return os.path.realpath(path) == path and os.path.exists(f"{path}/.git")


def _move_submodule(path: str, old: dict[str, str], new: dict[str, str]) -> None:
    if old != new:
        _move_files(path, old["commit"], new["commit"])
        Git(path)("update-ref", "--no-deref", "HEAD", new["commit"])
        Git(path)("config", "remote.origin.url", new["url"])
        superproject = Git(os.path.join(WORKSPACE, new["parent"]))
        superproject("config", f"submodule.{new['name']}.url", new["url"])


def _move_files(repository: str, old: str, new: str) -> bool:
    """Rewrite only the files in which two commits differ. Return whether that was contained."""
    if old == new:
        return True
    git = _git_without_settings(repository)
    changes = git.changes("diff-tree", "-r", "--no-renames", old, new)
    is_contained = all(_affects_only_itself(f"{repository}/{change.path}") for change in changes)
    if deleted := [change.path for change in changes if change.new_mode == ABSENT]:
        _delete_files(repository, deleted)
    git("read-tree", "--reset", new)
    written = [change.path for change in changes if change.new_mode != ABSENT]
    git("checkout-index", "--force", "--index", "-z", "--stdin", items=written)
    for folder in {folder for change in changes for folder in _parents(change.path)}:
        _renew_stamp(f"{repository}/{folder}")
    return is_contained


def _delete_files(repository: str, names: list[str]) -> None:
    from .. import worktree  # it is slow to import, and most pushes delete nothing

    with worktree.editing() as editor:
        for name in names:
            with suppress(IsADirectoryError, NotADirectoryError):  # setup put something else there
                editor.remove(os.path.relpath(f"{repository}/{name}", WORKSPACE))


def _affects_only_itself(path: str) -> bool:
    """Return whether replacing or deleting what is at a path affects no other path."""
    if os.path.basename(path) in _RULE_FILES:
        return False
    try:
        return os.lstat(path).st_nlink == 1 and not _is_plain_folder(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _is_plain_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _parents(path: str) -> Iterator[str]:
    while path := os.path.dirname(path):
        yield path


def _renew_stamp(folder: str) -> None:
    """Change a folder's ctime and nothing else, so that a shallow walk enters it."""
    if _is_plain_folder(folder):
        os.chmod(folder, stat.S_IMODE(os.stat(folder).st_mode))


def _fill_in_pointers(repository: str) -> list[str]:
    """Check out the Git LFS content that has reached the mirror since, and return its paths."""
    from .. import lfs

    git, stale = _git_without_settings(repository), []
    for name in git.records("ls-files", ":(attr:filter=lfs)"):
        path = f"{repository}/{name}"
        if os.path.realpath(path) == path and os.path.isfile(path):
            with open(path, "rb") as file:
                pointer = lfs.LfsPointer.parse(file.read(lfs.LONGEST_POINTER))
            if pointer and lfs.find(pointer):
                os.unlink(path)
                stale.append(name)
    if stale:
        git("checkout-index", "--index", "-z", "--stdin", items=stale)
    return stale


def _git_without_settings(repository: str) -> Git:
    """Return git on a repository's files and index, without the filters that `setup` added."""
    index = Git(repository)("rev-parse", "--path-format=absolute", "--git-path", "index")
    return neutral_git(repository, index)


def _update_refs(old_branch: str, branch: str, commit: str) -> None:
    """Make the refs those of a fresh clone that has `branch` checked out at `commit`."""
    git = Git(WORKSPACE)
    wanted = {
        name.replace("refs/heads/", _REMOTE, 1) if name.startswith("refs/heads/") else name: target
        for name, target in _refs(MIRROR, "refs/heads/", "refs/tags/").items()
    }
    has_upstream = _REMOTE + branch in wanted
    wanted[f"refs/heads/{branch}"] = commit
    present = _refs(WORKSPACE, _REMOTE, "refs/tags/", f"refs/heads/{old_branch}")
    is_switch = branch != old_branch or not has_upstream or not _is_checked_out(branch)
    if is_switch:
        git("update-ref", "--no-deref", "HEAD", commit)
        git("update-ref", "--no-deref", "-d", f"{_REMOTE}HEAD")
        with suppress(OSError):  # setup may have deleted it
            git("branch", "--delete", "--force", "--", old_branch)
        present.pop(f"refs/heads/{old_branch}", None)
    present.pop(f"{_REMOTE}HEAD", None)

    deletions = [f"delete {name}" for name in present.keys() - wanted.keys()]
    updates = [f"update {name} {target}" for name, target in wanted.items() - present.items()]
    for commands in filter(None, (deletions, updates)):  # in turn, because `a/b` may replace `a`
        git.raw("update-ref", "--stdin", stdin=as_lines(commands))
    if is_switch:
        git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
    if is_switch and has_upstream:
        git("symbolic-ref", f"{_REMOTE}HEAD", _REMOTE + branch)
        git("config", f"branch.{branch}.remote", "origin")
        git("config", f"branch.{branch}.merge", f"refs/heads/{branch}")


def _is_checked_out(branch: str) -> bool:
    with suppress(OSError), open(f"{WORKSPACE}/.git/HEAD", "rb") as file:
        return file.read() == os.fsencode(f"ref: refs/heads/{branch}\n")
    return False


def _refs(repository: str, *prefixes: str) -> dict[str, str]:
    listed = Git(repository).raw("for-each-ref", "--format=%(objectname) %(refname)", *prefixes)
    return {os.fsdecode(row[41:]): row[:40].decode() for row in listed.splitlines()}
