"""Tells the thread's own work from what came from upstream by a rebase, a merge or a checkout.

`CloneHistory` finds the upstream commits that the working files build on. The clone's refs and
objects say only where to look: a commit is upstream's if the read-only mirror holds it and it did
not get there by one of the session's pushes.

`Baselines` then takes upstream's changes out of a comparison. A snapshot's baseline is the tree
that it would have without the thread's work: the files of those commits, and what `setup` left.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..git import ABSENT, NO_ENTRY, SUBMODULE, PathChange, as_lines
from ..protocol import MIRROR, WORKSPACE
from .scan import agents_index, read_file, scan
from .snapshots import TreeSnapshot, edit_tree, git, merge_tree, private_git, tree_of

_CLONE = f"{WORKSPACE}/.git"
_BOT_BRANCHES = "refs/heads/forkbot/"
_NEARLY_ALL = 0.9
"""The share of a commit's changed lines that the files must hold to count as having it."""
# Before git 2.43, `merge-tree` has no `-X theirs`. `merge-file` refuses binary files.
_THEIRS_WIN = (
    *("-c", "merge.default=theirs"),
    *("-c", "merge.theirs.driver=git merge-file --theirs %A %O %B || cp %B %A"),
)

_mirror = private_git(GIT_DIR=MIRROR)
# This git also reads the clone's objects. Nothing is written through it, since git would not store
# what the clone already has.
_with_clone = private_git(
    GIT_ALTERNATE_OBJECT_DIRECTORIES=f"{_CLONE}/objects",
    GIT_CONFIG_COUNT="1",
    GIT_CONFIG_KEY_0="core.commitGraph",
    GIT_CONFIG_VALUE_0="false",
)


class Baselines:
    """Works out the baselines of a session's snapshots."""

    def __init__(self, commit: str, start: TreeSnapshot, reruns: Sequence[TreeSnapshot]) -> None:
        self.commit = commit
        """The commit that the session began on."""
        self.start = start
        self.reruns = reruns

    def upstream_of(self, snapshot: TreeSnapshot) -> list[str]:
        """Return the upstream commits that a snapshot builds on."""
        return [*snapshot.upstream] or [self.commit]

    def moved_start(self, upstream: Sequence[str]) -> TreeSnapshot:
        """Return the session's start as it would be on other upstream commits."""
        if [*upstream] == [self.commit]:
            return self.start
        old, new = combined_tree([self.commit]), combined_tree(upstream)
        changes = _tree_changes(old, new)
        # Git leaves the folder of a deleted submodule, whose files must not look new.
        kept = [
            f"{SUBMODULE} {change.old_blob}\t{change.path}"
            for change in changes
            if (change.old_mode, change.new_mode) == (SUBMODULE, ABSENT)
            and not any(other.path.startswith(f"{change.path}/") for other in changes)
        ]
        return self.start._replace(tree=edit_tree(_merge_trees(old, self.start.tree, new), kept))

    def of(self, snapshot: TreeSnapshot) -> str:
        """Return the snapshot's baseline."""
        return with_paths(self._on_upstream(snapshot), snapshot.tree, self.left_by_reruns(snapshot))

    def left_by_reruns(self, snapshot: TreeSnapshot) -> set[str]:
        """Return the paths that a later run of `setup` wrote, and that have not changed since."""
        paths: set[str] = set()
        for rerun in self.reruns:
            written = _changed_paths(self.start.tree, rerun.tree)
            paths |= written - _changed_paths(rerun.tree, snapshot.tree)
        return paths

    def _on_upstream(self, snapshot: TreeSnapshot) -> str:
        """Return the snapshot's baseline, apart from later runs of `setup`."""
        if not snapshot.upstream:
            return self.start.tree
        # To rebase, an agent may keep or discard what `setup` wrote, and may update submodules or
        # not. Such a path holds no work if it is as it was at the start, or as upstream has it.
        upstream = combined_tree(snapshot.upstream)
        moved = _tree_changes(self.commit, upstream)
        either_way = {change.path for change in moved if change.old_mode == SUBMODULE}
        either_way |= _changed_paths(self.commit, self.start.tree)
        if either_way:
            since_start = _changed_paths(self.start.tree, snapshot.tree)
            either_way -= since_start & _changed_paths(upstream, snapshot.tree)
        return with_paths(self.moved_start(snapshot.upstream).tree, snapshot.tree, either_way)

    def rebased(self, old: TreeSnapshot, new: TreeSnapshot) -> TreeSnapshot:
        """Return `old` as it would be on the baseline of `new`, so that only work separates them.

        Upstream wins a conflict, so the thread's resolution of it counts as work.
        """
        if not (old.upstream or new.upstream or self.reruns):
            return old
        baseline = self.of(new)
        tree = _merge_trees(self.of(old), old.tree, baseline)
        if old.upstream != new.upstream and old.git_branch != new.git_branch:
            tree = with_paths(tree, baseline, _left_behind(baseline, tree, new.tree))
        return old._replace(tree=tree)


def combined_tree(commits: Sequence[str]) -> str:
    """Return the tree of one commit, or of the merge of several."""
    *others, last = commits
    tree = tree_of(last)
    if not others:
        return tree
    shared = git.attempt("merge-base", last, *others)[1].strip()
    return _merge_trees(
        combined_tree([shared]) if shared else git("mktree"), combined_tree(others), tree
    )


def _changed_lines(old: str, new: str) -> dict[str, int]:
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
    later, between = _changed_lines(baseline, new), _changed_lines(old, new)
    earlier = _changed_lines(baseline, old).items()
    return {path for path, lines in earlier if between.get(path, 0) >= lines + later.get(path, 0)}


def _merge_trees(base: str, ours: str, theirs: str) -> str:
    """Merge three trees. Wherever the sides conflict, the result has theirs."""
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    root = git("commit-tree", "-m", "base", base)
    sides = [git("commit-tree", "-m", "side", "-p", root, tree) for tree in (ours, theirs)]
    options = ["--write-tree", "-z", "--name-only", "--no-messages", *sides]
    writable = private_git("/tmp", GIT_INDEX_FILE="/tmp/no-index")  # for the merge driver's files
    tree, conflicts = merge_tree(writable, *_THEIRS_WIN, "merge-tree", *options)
    # A file that is in a folder's way has been renamed to PATH~COMMIT.
    originals = (path.removesuffix(f"~{side}") for path in conflicts for side in sides)
    return with_paths(tree, theirs, {*conflicts, *originals})


def with_paths(tree: str, source: str, paths: set[str]) -> str:
    """Return the tree with these paths as `source` has them, or without them if it does not."""
    changes = _tree_changes(tree, source) if paths else []
    return edit_tree(tree, (_new_entry(change) for change in changes if change.path in paths))


def _new_entry(change: PathChange) -> str:
    entry = NO_ENTRY if change.new_mode == ABSENT else f"{change.new_mode} {change.new_blob}"
    return f"{entry}\t{change.path}"


def _tree_changes(old: str, new: str) -> list[PathChange]:
    return git.changes("diff-tree", "-r", old, new)


def _changed_paths(old: str, new: str) -> set[str]:
    return {change.path for change in _tree_changes(old, new)}


class CloneHistory:
    """The agent's repository, read as plain files so that none of its settings take effect."""

    def __init__(
        self,
        baselines: Baselines,
        start_branch: str,
        pushed_commits: Sequence[str],
        pushed_branches: Sequence[str],
    ) -> None:
        self._baselines, self._start_branch = baselines, start_branch
        self._pushed_commits, self._pushed_branches = pushed_commits, pushed_branches
        # A merge that is not yet committed has already brought its files.
        self._heads = [*_resolve_ref("HEAD"), *_resolve_ref("MERGE_HEAD")]

    def snapshot(self, since: TreeSnapshot, branch: str) -> TreeSnapshot:
        """Scan the working files, and note where they stand in upstream's history."""
        baselines = self._baselines
        known = {baselines.commit, *since.upstream}
        ancestors = self._upstream_of(self._heads, known)
        upstream = ancestors or baselines.upstream_of(since)  # the history is gone or unrelated
        files = scan(baselines.moved_start(upstream), branch)
        if ancestors:
            upstream = self._with_rewritten(ancestors, known, since, files)
            if upstream != ancestors:
                files = scan(baselines.moved_start(upstream), branch)
        return files._replace(
            upstream=() if upstream == [baselines.commit] else tuple(upstream),
            git_branch=self._git_branch() if ancestors else since.git_branch,
            unfinished=_is_unfinished(),
        )

    def _git_branch(self) -> str | None:
        """Return the git branch that is checked out, or None if the session began on it."""
        head = _read_git_file("HEAD")
        name = head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else "HEAD"
        return None if name == self._start_branch else name

    def _upstream_of(self, heads: list[str], known: set[str]) -> list[str]:
        """Return the newest ancestors of `heads` that are upstream's, as those in `known` are."""
        if {*heads} == {self._baselines.commit}:
            return [self._baselines.commit]
        if known.issuperset(heads):
            return _newest(heads)
        try:
            rows = [row.split() for row in _rev_list(heads, known, "--parents", "--reverse")]
        except OSError:
            return []
        parents = {commit: rest for commit, *rest in rows}
        own = self._own_commits(parents, known)
        return _newest({*heads, *(parent for commit in own for parent in parents[commit])} - own)

    def _own_commits(self, parents: dict[str, list[str]], known: set[str]) -> set[str]:
        """Return the commits that are the session's work. `parents` lists the oldest first.

        What others add to that work, or make of it on its pushed branch, belongs to it until it
        reaches one of upstream's own branches.
        """
        own = parents.keys() - (_in_mirror(parents) - {*self._pushed_commits})
        if not self._pushed_branches or len(own) == len(parents):
            return own
        listing = _mirror("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads/")
        tips = dict(row.split(" ") for row in listing.split("\n") if row)
        merged = known | {tip for ref, tip in tips.items() if not ref.startswith(_BOT_BRANCHES)}
        pushed = [tips.get(f"refs/heads/{name}") for name in self._pushed_branches]
        own |= parents.keys() & _rev_list(filter(None, pushed), merged)
        unmerged = {*_rev_list(parents, merged)}
        for commit in parents:
            if commit in unmerged and not own.isdisjoint(parents[commit]):
                own.add(commit)
        return own

    def _with_rewritten(
        self, upstream: list[str], known: set[str], since: TreeSnapshot, files: TreeSnapshot
    ) -> list[str]:
        """Add upstream's commits whose changes the clone holds in commits of its own making.

        That is so after a rebase or a squash of the commits that its git branch stood on, and
        after a squashed merge of the branch that it began on. A cherry-pick from elsewhere is work.
        """
        branch = self._git_branch()
        former = self._upstream_of(_former_tips(), known)
        former += self._baselines.upstream_of(since) if since.git_branch == branch else []
        remote_ref = f"refs/remotes/origin/{self._start_branch}"
        tracked = _resolve_ref(remote_ref) if branch is None else []
        for commit in dict.fromkeys([*former, *self._upstream_of(tracked, known)]):
            if commit in upstream or (wider := _newest([*upstream, commit])) == upstream:
                continue
            has_changes = _has_changes(files, upstream, wider, every_path=commit not in former)
            if has_changes or self._has_copies(commit, upstream):
                # If the files had those changes before, it is upstream that has taken them.
                is_own = commit not in known and _has_changes(since, upstream, wider)
                upstream = upstream if is_own else wider
        return upstream

    def _has_copies(self, commit: str, upstream: list[str]) -> bool:
        """Return whether each commit that `commit` adds to `upstream` was rebased or amended."""
        options = ["--no-merges", "--no-commit-header", "--format=%ae %at %s"]
        originals = Counter(_rev_list([commit], [*upstream, *self._heads], *options))
        return bool(originals) and originals <= Counter(_rev_list(self._heads, upstream, *options))


def _has_changes(
    files: TreeSnapshot, upstream: list[str], wider: list[str], *, every_path: bool = False
) -> bool:
    """Return whether the files hold nearly all of the lines that `wider` adds to `upstream`.

    With `every_path`, the files must also have changed each path that `wider` changes.
    """
    old, new = combined_tree(upstream), combined_tree(wider)
    brought = _changed_lines(old, new)
    before, after = _changed_lines(old, files.tree), _changed_lines(new, files.tree)
    if not brought or (every_path and brought.keys() - before.keys()):
        return False
    explained = sum(before.get(path, 0) - after.get(path, 0) for path in brought)
    return explained >= _NEARLY_ALL * sum(brought.values())


def _former_tips() -> list[str]:
    """Return where the branch that is checked out, or that is being rebased, has stood."""
    rebased = _read_git_file("rebase-merge/head-name") or _read_git_file("rebase-apply/head-name")
    ref = rebased or _read_git_file("HEAD").removeprefix("ref: ")
    if not ref.startswith("refs/heads/"):
        return _resolve_ref("ORIG_HEAD")
    reflog = _read_git_file(f"logs/{ref}")
    return sorted(set(re.findall(r"(?m)^[0-9a-f]{40} ([0-9a-f]{40}) ", reflog)))


def _is_unfinished() -> bool:
    """Return whether a rebase is under way, or a merge still has conflicts."""
    if any(os.path.lexists(f"{_CLONE}/{name}") for name in ("rebase-merge", "rebase-apply")):
        return True
    if _resolve_ref("MERGE_HEAD"):
        with suppress(OSError):  # the index is wrecked or gone
            return bool(agents_index(WORKSPACE)("ls-files", "--unmerged"))
    return False


def _rev_list(tips: Iterable[str], without: Iterable[str], *options: str) -> list[str]:
    """Return the lines of `git rev-list` for the commits in `tips` and not in `without`."""
    revisions = as_lines([*tips, *(f"^{commit}" for commit in without)])
    command = ["rev-list", "--topo-order", "--ignore-missing", *options, "--stdin"]
    return os.fsdecode(_with_clone.raw(*command, stdin=revisions)).split("\n")[:-1]


def _newest(commits: Iterable[str]) -> list[str]:
    """Return the commits that the mirror holds, without any that is an ancestor of another."""
    held = sorted(_in_mirror(commits))
    return sorted(git("merge-base", "--independent", *held).split()) if len(held) > 1 else held


def _in_mirror(commits: Iterable[str]) -> set[str]:
    answers = _mirror.raw("cat-file", "--batch-check", stdin=as_lines(commits)).decode()
    return set(re.findall(r"(?m)^(\w+) commit ", answers))


def _resolve_ref(ref: str) -> list[str]:
    """Return what a ref of the clone stands for. Only MERGE_HEAD can hold several commits."""
    text = _read_git_file(ref)
    if text.startswith("ref: "):
        ref = text.removeprefix("ref: ")
        text = _read_git_file(ref)
    if text:
        return re.findall(r"(?m)^[0-9a-f]{40}$", text)
    return re.findall(rf"(?m)^([0-9a-f]{{40}}) {re.escape(ref)}$", _read_git_file("packed-refs"))


def _read_git_file(name: str) -> str:
    return os.fsdecode(read_file(f"{_CLONE}/{name}")).replace("\0", "").strip()
