"""A three-way merge of snapshots. Git merges the trees, and the result is then put in place."""

import os
import re
from collections import defaultdict
from pathlib import Path

from .. import lfs, worktree
from ..places import WORKSPACE
from ..worktree import Edits, File
from .repository import ABSENT, GIT_DIR, SUBMODULE, Difference, Git, git
from .snapshots import Snapshot

_OUR_LABEL = "this thread"
_STAGING = "/tmp/merged"


class Merge:
    """Git names each side by its commit, in markers and in file names. The labels replace that."""

    def __init__(self, base: Snapshot, ours: Snapshot, theirs: Snapshot, label: str) -> None:
        self._ours, self._theirs = ours, theirs
        root = git("commit-tree", "-m", "base", base.tree)
        self._our_commit = git("commit-tree", "-m", "ours", "-p", root, ours.tree)
        self._their_commit = git("commit-tree", "-m", "theirs", "-p", root, theirs.tree)
        self._labels = {self._our_commit: _OUR_LABEL, self._their_commit: " ".join(label.split())}
        os.mkdir(_STAGING)
        self._staging = Git(_STAGING, GIT_INDEX_FILE="/tmp/merged-index")
        self._detours: dict[str, str] = {}
        self.conflicts = set(theirs.left_out_since(base))
        self.copies: set[str] = set()

    def run(self, baseline: str) -> str:
        """Change the working files, and return the merged tree. `baseline` is their side's."""
        tree = self._merge_trees()
        changes = git.differences("diff-tree", "-r", self._ours.tree, tree)
        changes = [change for change in changes if self._can_bring(change)]
        written = [change for change in changes if change.new_mode != ABSENT]
        removed = {change.path for change in changes if change.new_mode == ABSENT}
        # By way of git, which gives each file the line ends that its attributes ask for.
        paths = [change.path for change in written]
        self._staging("checkout-index", "-z", "--stdin", given=paths)
        removed -= self._merely_ignored(baseline)
        self.conflicts |= removed & self._ours.left_out.keys()
        with worktree.editing(durable=True) as edits:
            for path in removed.difference(self._ours.left_out):
                edits.remove(path)
            # Copies go last, so that they take no name that another file needs.
            for change in sorted(written, key=lambda change: self._side(change.path) is not None):
                self._write(change, edits)
        return tree

    def _merge_trees(self) -> str:
        """Leaves the result in the staging index."""
        options = ["--write-tree", "-z", "--no-messages", self._our_commit, self._their_commit]
        in_workspace = Git(WORKSPACE, GIT_INDEX_FILE="/tmp/no-index")  # for its merge attributes
        code, output, errors = in_workspace.attempt("merge-tree", *options)
        if code not in (0, 1) or not output:
            raise OSError(errors[-500:].strip())
        tree, *records = output.rstrip("\0").split("\0")
        stages: dict[str, dict[str, str]] = defaultdict(dict)
        for record in records:
            details, _, path = record.partition("\t")
            entry, _, stage = details.rpartition(" ")
            stages[path][stage] = entry
        self.conflicts |= {self._original(path) for path in stages}
        self._staging("read-tree", tree)
        self._staging("update-index", "-z", "--index-info", given=self._losers(stages))
        return self._staging("write-tree")

    def _losers(self, stages: dict[str, dict[str, str]]) -> list[str]:
        """Index entries for copies. Where markers cannot go, git keeps only our side."""
        rows = (row.partition("\t") for row in self._staging.records("ls-files", "--stage"))
        kept = {path: details.split()[1] for details, _, path in rows if path in stages}
        losers = []
        for path, sides in stages.items():
            if "2" in sides and "3" in sides:
                our_blob, their_blob = sides["2"].split()[1], sides["3"].split()[1]
                if kept.get(path) == our_blob != their_blob:
                    losers.append(f"{sides['3']}\t{path}~{self._their_commit}")
        return losers

    def _can_bring(self, change: Difference) -> bool:
        if SUBMODULE in (change.old_mode, change.new_mode):
            self.conflicts.add(self._original(change.path))
        if change.path in self._theirs.left_out:  # their tree is wrong about it
            self.conflicts.add(change.path)
            return False
        if change.new_mode == ABSENT:
            return change.old_mode != SUBMODULE
        return change.new_mode != SUBMODULE

    def _merely_ignored(self, baseline: str) -> set[str]:
        """Untracked files that the merged rules ignore: they left their tree, not their disk."""
        paths = self._staging.records("ls-files")
        rules = [path for path in paths if os.path.basename(path) == ".gitignore"]
        self._staging("checkout-index", "-z", "--force", "--stdin", given=rules)
        ours = Git(_STAGING, GIT_INDEX_FILE="/tmp/our-index")
        ours("read-tree", self._ours.tree)
        ignored = set(ours.records("ls-files", "--cached", "--ignored", "--exclude-standard"))
        return ignored.difference(git.records("ls-tree", "-r", "--name-only", baseline))

    def _write(self, change: Difference, edits: Edits) -> None:
        path, file = change.path, File.read(f"{_STAGING}/{change.path}")
        for commit, label in self._labels.items():
            marked = file.data.replace(commit.encode(), label.encode(errors="replace"))
            file = file._replace(data=marked)
        replacing = change.old_mode != ABSENT and path not in self._ours.left_out
        if side := self._side(path):
            file = _with_lfs_content(file)
            original = self._original(path)
            obstacle = worktree.obstacle(original, replacing=False) or original
            path = self._beside(obstacle, side) + original.removeprefix(obstacle)
        elif in_the_way := worktree.obstacle(path, replacing=replacing):
            if in_the_way == path and worktree.holds(path, file):
                return
            self.conflicts.add(path)
            path = self._beside(in_the_way, self._their_commit) + path.removeprefix(in_the_way)
        if path != change.path:
            path = worktree.unused(path)
            self.copies.add(path)
        edits.write(path, file)

    def _beside(self, obstacle: str, side: str) -> str:
        """A free name next to it. All the files of a blocked folder share one."""
        suffix = re.sub(r"[^\w-]+", "-", self._labels[side], flags=re.ASCII).strip("-")[:40]
        wanted = f"{obstacle}~{suffix or 'theirs'}"
        return self._detours.setdefault(f"{obstacle}~{side}", worktree.unused(wanted))

    def _side(self, path: str) -> str | None:
        """The commit whose file this is, if it was moved out of the other side's way."""
        suffix = path.rpartition("~")[2]
        return suffix if suffix in self._labels else None

    def _original(self, path: str) -> str:
        return path.rpartition("~")[0] if self._side(path) else path


def _with_lfs_content(copy: File) -> File:
    """A copy's name has lost the attribute by which git would have replaced a pointer."""
    pointer = lfs.Pointer.parse(copy.data)
    content = pointer and lfs.find(pointer, GIT_DIR)
    return copy._replace(data=Path(content).read_bytes()) if content else copy
