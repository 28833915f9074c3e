"""A three-way merge of snapshots. Git merges the trees, and the result is then put in place."""

import os
import re
from collections import defaultdict

from .. import lfs, worktree
from ..git import ABSENT, SUBMODULE, PathChange
from ..worktree import FileContent, WorktreeEditor
from .snapshots import GIT_DIR, TreeSnapshot, git, merge_tree, merging_git, private_git

_OUR_LABEL = "this thread"
_STAGING = "/tmp/merged"


class WorktreeMerge:
    """Merges their snapshot into the working files, which `ours` describes.

    Git names each side by its commit, in conflict markers and in the names of files that it moves
    aside. Both get a label instead: "this thread" for our side, and `label` for theirs.
    """

    def __init__(
        self, base: TreeSnapshot, ours: TreeSnapshot, theirs: TreeSnapshot, label: str
    ) -> None:
        self._ours, self._theirs = ours, theirs
        root = git("commit-tree", "-m", "base", base.tree)
        self._our_commit = git("commit-tree", "-m", "ours", "-p", root, ours.tree)
        self._their_commit = git("commit-tree", "-m", "theirs", "-p", root, theirs.tree)
        self._labels = {self._our_commit: _OUR_LABEL, self._their_commit: " ".join(label.split())}
        os.mkdir(_STAGING)
        self._staging = private_git(_STAGING, GIT_INDEX_FILE="/tmp/merged-index")
        self._names_beside: dict[str, str] = {}
        self.conflicts = set(theirs.left_out_since(base))
        self.copies: set[str] = set()
        """The files named `PATH~LABEL`, which hold a side that found no room at its own path."""

    def run(self, baseline: str) -> str:
        """Change the working files, and return the merged tree. `baseline` is that of `theirs`."""
        tree = self._merge_trees()
        changes = git.changes("diff-tree", "-r", self._ours.tree, tree)
        changes = [change for change in changes if self._can_apply(change)]
        written = [change for change in changes if change.new_mode != ABSENT]
        removed = {change.path for change in changes if change.new_mode == ABSENT}
        # Git writes the files, so that each gets the line ends that its attributes ask for.
        paths = [change.path for change in written]
        self._staging("checkout-index", "-z", "--stdin", items=paths)
        removed -= self._newly_ignored(baseline)
        self.conflicts |= removed & self._ours.left_out.keys()
        with worktree.editing(durable=True) as editor:
            for path in removed.difference(self._ours.left_out):
                editor.remove(path)
            # Copies go last, so that they take no name that another file needs.
            written.sort(key=lambda change: self._moved_side(change.path) is not None)
            for change in written:
                self._write(change, editor)
        return tree

    def _merge_trees(self) -> str:
        """Return the merged tree, and leave it in the staging index."""
        options = ["--write-tree", "-z", "--no-messages", self._our_commit, self._their_commit]
        tree, records = merge_tree(merging_git, "merge-tree", *options)
        stages: dict[str, dict[str, str]] = defaultdict(dict)
        for record in records:
            details, _, path = record.partition("\t")
            entry, _, stage = details.rpartition(" ")
            stages[path][stage] = entry
        self.conflicts |= {self._original_path(path) for path in stages}
        self._staging("read-tree", tree)
        self._staging.update_index(self._copies_of_theirs(stages))
        return self._staging("write-tree")

    def _copies_of_theirs(self, stages: dict[str, dict[str, str]]) -> list[str]:
        """Return index entries for copies of their files, where git has kept only our side.

        Git does that with a file that cannot hold conflict markers. In `stages`, "2" is our side
        of a path and "3" is theirs.
        """
        rows = (row.partition("\t") for row in self._staging.records("ls-files", "--stage"))
        kept = {path: details.split()[1] for details, _, path in rows if path in stages}
        entries = []
        for path, sides in stages.items():
            if "2" in sides and "3" in sides:
                our_blob, their_blob = sides["2"].split()[1], sides["3"].split()[1]
                if kept.get(path) == our_blob != their_blob:
                    entries.append(f"{sides['3']}\t{path}~{self._their_commit}")
        return entries

    def _can_apply(self, change: PathChange) -> bool:
        """Return whether a change can be made, and note it as a conflict if not all of it can."""
        if SUBMODULE in (change.old_mode, change.new_mode):
            self.conflicts.add(self._original_path(change.path))
        if change.path in self._theirs.left_out:  # their tree is wrong about it
            self.conflicts.add(change.path)
            return False
        if change.new_mode == ABSENT:
            return change.old_mode != SUBMODULE
        return change.new_mode != SUBMODULE

    def _newly_ignored(self, baseline: str) -> set[str]:
        """Return our untracked files that the merged rules ignore.

        Such a file is missing from their tree without having been deleted.
        """
        paths = self._staging.records("ls-files")
        rules = [path for path in paths if os.path.basename(path) == ".gitignore"]
        self._staging("checkout-index", "-z", "--force", "--stdin", items=rules)
        ours = private_git(_STAGING, GIT_INDEX_FILE="/tmp/our-index")
        ours("read-tree", self._ours.tree)
        ignored = set(ours.records("ls-files", "--cached", "--ignored", "--exclude-standard"))
        return ignored.difference(git.records("ls-tree", "-r", "--name-only", baseline))

    def _write(self, change: PathChange, editor: WorktreeEditor) -> None:
        """Write a merged file, or a copy beside whatever is in its way."""
        path, file = change.path, FileContent.read(f"{_STAGING}/{change.path}")
        for commit, label in self._labels.items():
            marked = file.data.replace(commit.encode(), label.encode(errors="replace"))
            file = file._replace(data=marked)
        replacing = change.old_mode != ABSENT and path not in self._ours.left_out
        if side := self._moved_side(path):
            file = _with_lfs_content(file)
            original = self._original_path(path)
            obstacle = worktree.find_obstacle(original, replacing=False) or original
            path = self._name_beside(obstacle, side) + original.removeprefix(obstacle)
        elif in_the_way := worktree.find_obstacle(path, replacing=replacing):
            if in_the_way == path and worktree.has_content(path, file):
                return
            self.conflicts.add(path)
            path = self._name_beside(in_the_way, self._their_commit) + path.removeprefix(in_the_way)
        if path != change.path:
            path = worktree.unused_path(path)
            self.copies.add(path)
        editor.write(path, file)

    def _name_beside(self, obstacle: str, side: str) -> str:
        """Return a free name next to an obstacle. All the files of a blocked folder share one."""
        suffix = re.sub(r"[^\w-]+", "-", self._labels[side], flags=re.ASCII).strip("-")[:40]
        wanted = f"{obstacle}~{suffix or 'theirs'}"
        return self._names_beside.setdefault(f"{obstacle}~{side}", worktree.unused_path(wanted))

    def _moved_side(self, path: str) -> str | None:
        """Return the commit whose file this is, if it was moved out of the other side's way."""
        suffix = path.rpartition("~")[2]
        return suffix if suffix in self._labels else None

    def _original_path(self, path: str) -> str:
        return path.rpartition("~")[0] if self._moved_side(path) else path


def _with_lfs_content(copy: FileContent) -> FileContent:
    """Replace a Git LFS pointer with its content. Git does not, as a copy has another name."""
    pointer = lfs.LfsPointer.parse(copy.data)
    content = pointer and lfs.find(pointer, GIT_DIR)
    if not content:
        return copy
    with open(content, "rb") as file:
        return copy._replace(data=file.read())
