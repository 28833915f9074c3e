"""Finds the commits of upstream's that the workspace's files build on.

The clone's refs and objects say only where to look. A commit is upstream's if the read-only mirror
holds it and it did not get there by one of the session's pushes.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..places import MIRROR, WORKSPACE
from .baselines import Baselines, changed_lines, combined_tree
from .repository import Git, git
from .scanning import agents_index, read_file, scan
from .snapshots import Snapshot

_CLONE = f"{WORKSPACE}/.git"
_BOT_BRANCHES = "refs/heads/forkbot/"
_NEARLY_ALL = 0.9

_mirror = Git(GIT_DIR=MIRROR)
# Nothing is written through this one, since git would not store what the clone already has.
_with_clone = Git(
    GIT_ALTERNATE_OBJECT_DIRECTORIES=f"{_CLONE}/objects",
    GIT_CONFIG_COUNT="1",
    GIT_CONFIG_KEY_0="core.commitGraph",
    GIT_CONFIG_VALUE_0="false",
)


class Pushes(NamedTuple):
    commits: Sequence[str] = ()
    branches: Sequence[str] = ()


class Clone:
    """The agent's repository, read as plain files so that none of its settings take effect."""

    def __init__(self, baselines: Baselines, start_branch: str, pushes: Pushes) -> None:
        self._baselines, self._start_branch, self._pushes = baselines, start_branch, pushes
        # A merge that is not yet committed has already brought its files.
        self._heads = [*_commits("HEAD"), *_commits("MERGE_HEAD")]

    def snapshot(self, since: Snapshot, folder: str) -> Snapshot:
        """Scan the working files, and note where they stand in upstream's history."""
        baselines = self._baselines
        known = {baselines.commit, *since.upstream}
        ancestors = self._upstream_of(self._heads, known)
        upstream = ancestors or baselines.upstream_of(since)  # the history is gone or unrelated
        files = scan(baselines.moved_start(upstream), folder)
        if ancestors:
            upstream = self._with_rewritten(ancestors, known, since, files)
            if upstream != ancestors:
                files = scan(baselines.moved_start(upstream), folder)
        return files._replace(
            upstream=() if upstream == [baselines.commit] else tuple(upstream),
            git_branch=self._branch() if ancestors else since.git_branch,
            unfinished=_is_unfinished(),
        )

    def _branch(self) -> str | None:
        head = _text("HEAD")
        name = head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else "HEAD"
        return None if name == self._start_branch else name

    def _upstream_of(self, heads: list[str], known: set[str]) -> list[str]:
        """Return the newest ancestors of `heads` that are upstream's, as those in `known` are."""
        if known.issuperset(heads):
            return _newest(heads)
        try:
            rows = [row.split() for row in _walk(heads, known, "--parents", "--reverse")]
        except OSError:
            return []
        parents = {commit: rest for commit, *rest in rows}
        own = self._own(parents, known)
        return _newest({*heads, *(parent for commit in own for parent in parents[commit])} - own)

    def _own(self, parents: dict[str, list[str]], known: set[str]) -> set[str]:
        """Return the commits that are the session's work. `parents` lists the oldest first.

        What others add to that work, or make of it on its pushed branch, belongs to it until it
        reaches one of upstream's own branches.
        """
        own = parents.keys() - (_in_mirror(parents) - {*self._pushes.commits})
        if not self._pushes.branches or len(own) == len(parents):
            return own
        listing = _mirror("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads/")
        tips = dict(row.split(" ") for row in listing.split("\n") if row)
        merged = known | {tip for ref, tip in tips.items() if not ref.startswith(_BOT_BRANCHES)}
        pushed = [tips.get(f"refs/heads/{name}") for name in self._pushes.branches]
        own |= parents.keys() & _walk(filter(None, pushed), merged)
        unmerged = {*_walk(parents, merged)}
        for commit in parents:
            if commit in unmerged and not own.isdisjoint(parents[commit]):
                own.add(commit)
        return own

    def _with_rewritten(
        self, upstream: list[str], known: set[str], since: Snapshot, files: Snapshot
    ) -> list[str]:
        """Add upstream's commits whose changes the clone holds in commits of its own making.

        That is so after a rebase or a squash of the commits that its git branch stood on, and
        after a squashed merge of the branch that it began on. A pick from elsewhere is work.
        """
        branch = self._branch()
        former = self._upstream_of(_former_tips(), known)
        former += self._baselines.upstream_of(since) if since.git_branch == branch else []
        tracked = _commits(f"refs/remotes/origin/{self._start_branch}") if branch is None else []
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
        originals = Counter(_walk([commit], [*upstream, *self._heads], *options))
        return bool(originals) and originals <= Counter(_walk(self._heads, upstream, *options))


def _has_changes(
    files: Snapshot, upstream: list[str], wider: list[str], *, every_path: bool = False
) -> bool:
    """Return whether the files hold nearly all of the lines that `wider` adds to `upstream`."""
    old, new = combined_tree(upstream), combined_tree(wider)
    brought = changed_lines(old, new)
    before, after = changed_lines(old, files.tree), changed_lines(new, files.tree)
    if not brought or (every_path and brought.keys() - before.keys()):
        return False
    explained = sum(before.get(path, 0) - after.get(path, 0) for path in brought)
    return explained >= _NEARLY_ALL * sum(brought.values())


def _former_tips() -> list[str]:
    """Return where the branch that is checked out, or that is being rebased, has stood."""
    rebased = _text("rebase-merge/head-name") or _text("rebase-apply/head-name")
    ref = rebased or _text("HEAD").removeprefix("ref: ")
    if not ref.startswith("refs/heads/"):
        return _commits("ORIG_HEAD")
    return sorted(set(re.findall(r"(?m)^[0-9a-f]{40} ([0-9a-f]{40}) ", _text(f"logs/{ref}"))))


def _is_unfinished() -> bool:
    """Return whether a rebase is under way, or a merge still has conflicts."""
    if any(os.path.lexists(f"{_CLONE}/{name}") for name in ("rebase-merge", "rebase-apply")):
        return True
    with suppress(OSError):  # the index is wrecked or gone
        return bool(_commits("MERGE_HEAD") and agents_index(WORKSPACE)("ls-files", "--unmerged"))
    return False


def _walk(tips: Iterable[str], without: Iterable[str], *options: str) -> list[str]:
    revisions = _lines([*tips, *(f"^{commit}" for commit in without)])
    command = ["rev-list", "--topo-order", "--ignore-missing", *options, "--stdin"]
    return os.fsdecode(_with_clone.feed(revisions, *command)).split("\n")[:-1]


def _newest(commits: Iterable[str]) -> list[str]:
    """Return those that the mirror holds, without any that is an ancestor of another."""
    held = sorted(_in_mirror(commits))
    return sorted(git("merge-base", "--independent", *held).split()) if len(held) > 1 else held


def _in_mirror(commits: Iterable[str]) -> set[str]:
    answers = _mirror.feed(_lines(commits), "cat-file", "--batch-check").decode()
    return set(re.findall(r"(?m)^(\w+) commit ", answers))


def _commits(ref: str) -> list[str]:
    """Return what a ref of the clone stands for. Only MERGE_HEAD can hold several commits."""
    text = _text(ref)
    if text.startswith("ref: "):
        ref = text.removeprefix("ref: ")
        text = _text(ref)
    if text:
        return re.findall(r"(?m)^[0-9a-f]{40}$", text)
    return re.findall(rf"(?m)^([0-9a-f]{{40}}) {re.escape(ref)}$", _text("packed-refs"))


def _text(name: str) -> str:
    return os.fsdecode(read_file(f"{_CLONE}/{name}")).replace("\0", "").strip()


def _lines(items: Iterable[str]) -> bytes:
    return "".join(f"{item}\n" for item in items).encode()
