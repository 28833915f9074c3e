"""Takes upstream's changes out of a comparison, by rebasing the older side's files first.

A snapshot's baseline is the tree that it would have without the thread's work: the files of the
upstream commits that it builds on, and what `setup` left in them.
"""

from collections.abc import Iterable, Sequence

from .repository import ABSENT, SUBMODULE, Difference, Git, git
from .snapshots import Snapshot

_NO_ENTRY = f"0 {'0' * 40}"
# Before git 2.43, `merge-tree` has no `-X theirs`. `merge-file` refuses binary files.
_THEIRS_WIN = (
    *("-c", "merge.default=theirs"),
    *("-c", "merge.theirs.driver=git merge-file --theirs %A %O %B || cp %B %A"),
)


class Baselines:
    def __init__(self, commit: str, start: Snapshot, reruns: Sequence[Snapshot]) -> None:
        self.commit = commit
        """The commit that the session began on."""
        self.start = start
        self.reruns = reruns

    def upstream_of(self, snapshot: Snapshot) -> list[str]:
        return [*snapshot.upstream] or [self.commit]

    def moved_start(self, upstream: Sequence[str]) -> Snapshot:
        """Return the session's start as it would be on other commits of upstream's."""
        if [*upstream] == [self.commit]:
            return self.start
        old, new = combined_tree([self.commit]), combined_tree(upstream)
        changes = _differences(old, new)
        # Git leaves the folder of a deleted submodule, whose files must not look new.
        kept = [
            f"{SUBMODULE} {change.old_blob}\t{change.path}"
            for change in changes
            if (change.old_mode, change.new_mode) == (SUBMODULE, ABSENT)
            and not any(other.path.startswith(f"{change.path}/") for other in changes)
        ]
        return self.start._replace(tree=_edited(_merged(old, self.start.tree, new), kept))

    def of(self, snapshot: Snapshot) -> str:
        """Return the snapshot's baseline."""
        return _with_paths(
            self._on_upstream(snapshot), snapshot.tree, self.left_by_reruns(snapshot)
        )

    def left_by_reruns(self, snapshot: Snapshot) -> set[str]:
        """Return the paths that a later run of `setup` wrote, and that have not changed since."""
        return {
            path
            for rerun in self.reruns
            for path in _paths(self.start.tree, rerun.tree) - _paths(rerun.tree, snapshot.tree)
        }

    def _on_upstream(self, snapshot: Snapshot) -> str:
        if not snapshot.upstream:
            return self.start.tree
        # To rebase, an agent may keep or discard what `setup` wrote, and may update submodules or
        # not. Such a path holds no work if it is as it was at the start, or as upstream has it.
        upstream = combined_tree(snapshot.upstream)
        moved = _differences(self.commit, upstream)
        either_way = {change.path for change in moved if change.old_mode == SUBMODULE}
        either_way |= _paths(self.commit, self.start.tree)
        if either_way:
            either_way -= _paths(self.start.tree, snapshot.tree) & _paths(upstream, snapshot.tree)
        return _with_paths(self.moved_start(snapshot.upstream).tree, snapshot.tree, either_way)

    def rebased(self, old: Snapshot, new: Snapshot) -> Snapshot:
        """Return `old` as it would be on the baseline of `new`, so that only work separates them.

        Upstream wins a conflict, so the thread's resolution of it counts as work.
        """
        if not (old.upstream or new.upstream or self.reruns):
            return old
        baseline = self.of(new)
        tree = _merged(self.of(old), old.tree, baseline)
        if old.upstream != new.upstream and old.git_branch != new.git_branch:
            tree = _with_paths(tree, baseline, _left_behind(baseline, tree, new.tree))
        return old._replace(tree=tree)


def combined_tree(commits: Sequence[str]) -> str:
    """Return the tree of one commit, or of the merge of several."""
    *others, last = commits
    tree = git("rev-parse", f"{last}^{{tree}}")
    if not others:
        return tree
    shared = git.attempt("merge-base", last, *others)[1].strip()
    return _merged(
        combined_tree([shared]) if shared else git("mktree"), combined_tree(others), tree
    )


def changed_lines(old: str, new: str) -> dict[str, int]:
    """Return how many lines differ in each changed file. A change without lines counts as one."""
    rows = (row.split("\t", 2) for row in git.records("diff-tree", "-r", "--numstat", old, new))
    return {
        path: 1 if added == "-" else max(int(added) + int(removed), 1)
        for added, removed, path in rows
    }


def _left_behind(baseline: str, old: str, new: str) -> set[str]:
    """Return the paths where `new` has none of the work in `old`.

    After a checkout, that work has stayed on the other git branch, and was not taken back.
    """
    later, between = changed_lines(baseline, new), changed_lines(old, new)
    earlier = changed_lines(baseline, old).items()
    return {path for path, lines in earlier if between.get(path, 0) >= lines + later.get(path, 0)}


def _merged(base: str, ours: str, theirs: str) -> str:
    """Merge three trees. Wherever the sides conflict, the result has theirs."""
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    root = git("commit-tree", "-m", "base", base)
    sides = [git("commit-tree", "-m", "side", "-p", root, tree) for tree in (ours, theirs)]
    options = ["--write-tree", "-z", "--name-only", "--no-messages", *sides]
    writable = Git("/tmp", GIT_INDEX_FILE="/tmp/no-index")  # for the merge driver's files
    code, output, errors = writable.attempt(*_THEIRS_WIN, "merge-tree", *options)
    if code not in (0, 1) or not output:
        raise OSError(errors[-500:].strip())
    tree, *conflicts = output.rstrip("\0").split("\0")
    # A file that is in a folder's way has been renamed to PATH~COMMIT.
    originals = (path.removesuffix(f"~{side}") for path in conflicts for side in sides)
    return _with_paths(tree, theirs, {*conflicts, *originals})


def _with_paths(tree: str, source: str, paths: set[str]) -> str:
    """Return the tree with these paths as `source` has them, or without them if it does not."""
    changes = _differences(tree, source) if paths else []
    return _edited(tree, (_new_entry(change) for change in changes if change.path in paths))


def _new_entry(change: Difference) -> str:
    entry = _NO_ENTRY if change.new_mode == ABSENT else f"{change.new_mode} {change.new_blob}"
    return f"{entry}\t{change.path}"


def _edited(tree: str, entries: Iterable[str]) -> str:
    if not (entries := [*entries]):
        return tree
    index = Git(GIT_INDEX_FILE="/tmp/baseline-index")
    index("read-tree", tree)
    index("update-index", "-z", "--index-info", given=entries)
    return index("write-tree")


def _differences(old: str, new: str) -> list[Difference]:
    return git.differences("diff-tree", "-r", old, new)


def _paths(old: str, new: str) -> set[str]:
    return {change.path for change in _differences(old, new)}
