"""Makes a commit of the working files in a scratch repository. The workspace stays as it is."""

import os
import time
from contextlib import suppress

from ..differ.repository import SUBMODULE, Git, git
from ..differ.scanning import scan
from ..differ.snapshots import Snapshot
from ..frames import Header
from ..places import WORKSPACE
from .attribution import Attribution
from .clone import finished_head
from .unready import MOST_NAMED, Unready, named

_ADOPTED_CONFLICT = "^<<<<<<< this thread"
_NO_ENTRY = f"0 {'0' * 40}"


def draft(request: Header, leftovers: set[str]) -> Header:
    """`leftovers` are the paths that are still as `setup` left them."""
    head, tip = finished_head(), request["tip"]
    now = scan(Snapshot(git("rev-parse", f"{head}^{{tree}}"), {}), "draft", without=leftovers)
    if left_out := sorted(now.left_out.keys() - leftovers):
        raise Unready(
            f"{named(left_out)} cannot be committed: too big, unreadable, or a submodule with "
            "edits inside. Ask the agent to ignore, revert or commit that."
        )
    index = Git(WORKSPACE, GIT_INDEX_FILE="/tmp/draft-index")
    index("read-tree", now.tree)
    corrections = _corrections(request, head, now.tree, leftovers)
    index("update-index", "-z", "--index-info", given=corrections)
    tree = index("write-tree")
    drafted = {"head": head, "left_out": _left_out(head, tree, leftovers)}
    attribution = Attribution(request["attribution"])
    parent = attribution.apply(head)
    if not (changed := git.records("diff-tree", "-r", "--name-only", head, tree)):
        return drafted | {"commit": parent}
    _, found, _ = git.attempt("grep", "-lIz", "-e", _ADOPTED_CONFLICT, tree)
    if marked := {name.removeprefix(f"{tree}:") for name in found.split("\0")} & {*changed}:
        raise Unready(f"{named(sorted(marked))} still has a conflict. Ask the agent to resolve it.")

    # After an undo, the work that was pushed as a commit can be uncommitted again.
    pushed = git("log", "--format=%H %T %P", tip, f"^{parent}").splitlines() if tip else []
    twin = next((row[:40] for row in pushed if row[41:] == f"{tree} {parent}"), None)
    return drafted | {"commit": twin or attribution.apply(commit(tree, request["message"], parent))}


def commit(tree: str, message: str, *parents: str, **author: str) -> str:
    with open("/tmp/message", "w", errors="replace") as file:
        file.write(message.replace("\0", "").strip() + "\n")
    now = f"@{int(time.time())} +0000"
    dated = Git(**{"GIT_AUTHOR_DATE": now, "GIT_COMMITTER_DATE": now} | author)
    return dated("commit-tree", "-F", file.name, *(f"-p{parent}" for parent in parents), tree)


def _corrections(request: Header, head: str, tree: str, leftovers: set[str]) -> list[str]:
    """Index entries that take back what differs without being the thread's work."""
    working, committed, start = _entries(tree), _entries(head), _entries(request["start"])
    wanted = {path: committed.get(path) for path in leftovers}
    if swept_in := [path for path in leftovers if working.get(path) == committed.get(path)]:
        upstream = _upstream(head, request, start)
        pushed = _entries(request["tip"]) if request["tip"] else upstream
        untracked = (path for path in swept_in if path not in upstream)
        wanted |= {path: None for path in untracked if pushed.get(path) != committed.get(path)}

    # A rebase neither moves a submodule nor deletes one.
    for path, entry in start.items():
        if entry.startswith(SUBMODULE) and working.get(path) == entry:
            wanted[path] = committed.get(path)
        elif entry.startswith(SUBMODULE) and os.path.lexists(f"{WORKSPACE}/{path}/.git"):
            wanted |= {p: committed.get(p) for p in working if p.startswith(f"{path}/")}
    return [f"{new or _NO_ENTRY}\t{p}" for p, new in wanted.items() if new != working.get(p)]


def _left_out(head: str, tree: str, leftovers: set[str]) -> list[str]:
    """The first few leftovers that HEAD tracks, and that the tree does not have as they are."""
    tracked = leftovers & _entries(head).keys() if leftovers else set()
    if not tracked:
        return []
    drafted, index = _entries(tree), Git(WORKSPACE, GIT_INDEX_FILE="/tmp/leftover-index")
    entries = [f"{drafted[path]}\t{path}" for path in tracked & drafted.keys()]
    index("update-index", "-z", "--index-info", given=entries)
    differing = index.records("diff", "--name-only", "--ignore-submodules")
    paths = sorted({*differing, *(tracked - drafted.keys())})[: MOST_NAMED + 1]
    return [os.fsencode(path).decode(errors="replace") for path in paths]


def _upstream(head: str, request: Header, start: dict[str, str]) -> dict[str, str]:
    """The files as the thread got them: those of its start, and what a rebase has changed."""
    with suppress(OSError):
        old, new = (
            _entries(git("merge-base", end, request["base"])) for end in (request["start"], head)
        )
        moved = {path for path, _ in old.items() ^ new.items()}
        kept = {path: entry for path, entry in start.items() if path not in moved}
        return kept | {path: new[path] for path in moved & new.keys()}
    return start


def _entries(tree: str) -> dict[str, str]:
    rows = (row.partition("\t") for row in git.records("ls-tree", "-r", tree))
    return {path: details for details, _, path in rows}
