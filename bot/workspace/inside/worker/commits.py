"""The operations of a push: committing the working files, merging, replaying and exporting.

New commits are made in a temporary repository, which reads the clone's objects but none of its
settings, refs or grafts. Only `commit`, `check_out` and `set_ref` change the clone, and they run
none of its hooks or filters. One worker serves all the operations of a push.
"""

import os
import time
from contextlib import suppress
from functools import cache

from .. import lfs
from ..fs import printable
from ..git import NO_ENTRY, SUBMODULE, Git, as_lines
from ..protocol import MIRROR_ALTERNATE, WORKSPACE, BotConnection, JsonDict, OperationRefused
from . import snapshots
from .attribution import Attribution
from .scan import scan
from .snapshots import GIT_DIR, TreeSnapshot, edit_tree, git, merging_git, private_git, tree_of

_CLONE_VARIABLES = {
    "GIT_DIR": f"{WORKSPACE}/.git",
    "GIT_WORK_TREE": WORKSPACE,
    "GIT_NO_REPLACE_OBJECTS": "1",
}
_UNFINISHED = {
    "rebase-merge": "A rebase",
    "rebase-apply": "A rebase",
    "MERGE_HEAD": "A merge",
    "CHERRY_PICK_HEAD": "A cherry-pick",
    "REVERT_HEAD": "A revert",
    "sequencer": "A cherry-pick or a revert",
}
"""The names in `.git` that show that git is in the middle of something."""
_ADOPTED_CONFLICT = "^<<<<<<< this thread"
_MAX_NAMED = 5
_PIECE_BYTES = 4 << 20


def begin_push(shallow: str, body: bytes = b"") -> None:
    """Create the temporary repository. `body` is a pack with the remote branch's commits."""
    snapshots.create_repository()
    alternates = f"{MIRROR_ALTERNATE}{WORKSPACE}/.git/objects\n"
    snapshots.write_file("objects/info/alternates", alternates.encode())
    if shallow:
        snapshots.write_file("shallow", shallow.encode())
    if body:
        git.raw("index-pack", "--stdin", stdin=body)


def finished_head() -> str:
    """Return the clone's HEAD, or refuse if a rebase, a merge or a conflict is unfinished."""
    for name, what in _UNFINISHED.items():
        if os.path.lexists(f"{WORKSPACE}/.git/{name}"):
            raise OperationRefused(f"{what} is unfinished. Ask the agent to finish or abort it.")
    try:
        head = _clone_git()("rev-parse", "--verify", "HEAD^{commit}")
    except OSError:
        reason = "The clone has no commit checked out. Ask the agent to mend it."
        raise OperationRefused(reason) from None
    if unmerged := _clone_git().records("ls-files", "--unmerged"):
        raise _still_in_conflict({row.partition("\t")[2] for row in unmerged})
    return head


def draft(
    message: str,
    start: str,
    base: str,
    tip: str | None,
    leftovers: list[str],
    attribution: JsonDict,
) -> JsonDict:
    """Make a commit of the working files on top of HEAD, and leave the workspace as it is.

    `start` is the session's first commit, and `base` and `tip` are the tips of the base branch and
    of the remote branch. `leftovers` are the paths that are still as `setup` left them.
    """
    head, untouched = finished_head(), set(leftovers)
    now = scan(TreeSnapshot(tree_of(head), {}), "draft", without=untouched)
    if left_out := sorted(now.left_out.keys() - untouched):
        raise OperationRefused(
            f"{_list_paths(left_out)} cannot be committed: too big, unreadable, or a submodule "
            "with edits inside. Ask the agent to ignore, revert or commit that."
        )
    tree = edit_tree(now.tree, _corrections(now.tree, head, start, base, tip, untouched))
    result = {"head": head, "left_out": _uncommitted_leftovers(head, tree, untouched)}
    authors = Attribution(**attribution)
    parent = authors.apply(head)
    if not (changed := git.records("diff-tree", "-r", "--name-only", head, tree)):
        return result | {"commit": parent}
    _, found, _ = git.attempt("grep", "-lIz", "-e", _ADOPTED_CONFLICT, tree)
    if marked := {name.removeprefix(f"{tree}:") for name in found.split("\0")} & {*changed}:
        raise _still_in_conflict(marked)

    # After an undo, the work that was pushed as a commit can be uncommitted again.
    pushed = git("log", "--format=%H %T %P", tip, f"^{parent}").splitlines() if tip else []
    same = next((row[:40] for row in pushed if row[41:] == f"{tree} {parent}"), None)
    return result | {"commit": same or authors.apply(_commit_tree(tree, message, parent))}


def _corrections(
    tree: str, head: str, start: str, base: str, tip: str | None, leftovers: set[str]
) -> list[str]:
    """Return the index entries that undo what differs in a tree without being the thread's work."""
    working, committed, original = _entries(tree), _entries(head), _entries(start)
    wanted = {path: committed.get(path) for path in leftovers}
    # The agent's `git add -A` may have committed files that `setup` made.
    if swept_in := [path for path in leftovers if working.get(path) == committed.get(path)]:
        upstream = _upstream_entries(head, start, base, original)
        pushed = _entries(tip) if tip else upstream
        untracked = (path for path in swept_in if path not in upstream)
        wanted |= {path: None for path in untracked if pushed.get(path) != committed.get(path)}

    # A rebase neither moves a submodule nor deletes one.
    for path, entry in original.items():
        if entry.startswith(SUBMODULE) and working.get(path) == entry:
            wanted[path] = committed.get(path)
        elif entry.startswith(SUBMODULE) and os.path.lexists(f"{WORKSPACE}/{path}/.git"):
            wanted |= {p: committed.get(p) for p in working if p.startswith(f"{path}/")}
    return [f"{new or NO_ENTRY}\t{p}" for p, new in wanted.items() if new != working.get(p)]


def _upstream_entries(head: str, start: str, base: str, original: dict[str, str]) -> dict[str, str]:
    """Return the files as the thread got them: the `original` ones, and what a rebase changed."""
    with suppress(OSError):
        old, new = (_entries(git("merge-base", end, base)) for end in (start, head))
        moved = {path for path, _ in old.items() ^ new.items()}
        kept = {path: entry for path, entry in original.items() if path not in moved}
        return kept | {path: new[path] for path in moved & new.keys()}
    return original


def _uncommitted_leftovers(head: str, tree: str, leftovers: set[str]) -> list[str]:
    """Return the first few leftovers that HEAD tracks, and that the tree lacks as they are now."""
    tracked = leftovers & _entries(head).keys() if leftovers else set()
    if not tracked:
        return []
    drafted, index = _entries(tree), private_git(WORKSPACE, GIT_INDEX_FILE="/tmp/leftover-index")
    index.update_index(f"{drafted[path]}\t{path}" for path in tracked & drafted.keys())
    differing = index.records("diff", "--name-only", "--ignore-submodules")
    paths = sorted({*differing, *(tracked - drafted.keys())})[: _MAX_NAMED + 1]
    return [printable(path, "replace") for path in paths]


def differences(pushed: str, start: str, base: str, leftovers: list[str]) -> list[str]:
    """Return the first few paths at which the working files are not those of a commit.

    Ignored files do not count. Nor do `leftovers`, if the commit has them as upstream does.
    """
    # The model can write any content under any id in the clone, so its objects must not be read.
    snapshots.write_file("objects/info/alternates", MIRROR_ALTERNATE.encode())
    committed, upstream = _entries(pushed), _upstream_entries(pushed, start, base, _entries(start))
    excused = {path for path in leftovers if committed.get(path) == upstream.get(path)}
    now = scan(TreeSnapshot(tree_of(pushed), {}), "differences", without=excused)
    differing = {*git.records("diff-tree", "-r", "--name-only", pushed, now.tree), *now.left_out}
    return [printable(path, "replace") for path in sorted(differing - excused)[: _MAX_NAMED + 1]]


def _entries(tree: str) -> dict[str, str]:
    """Return the mode, type and id of each file in a tree, by its path."""
    rows = (row.partition("\t") for row in git.records("ls-tree", "-r", tree))
    return {path: details for details, _, path in rows}


def merge_commits(ours: str, theirs: str, message: str, attribution: JsonDict) -> JsonDict:
    """Merge `theirs` into `ours`, with a fast-forward if that is possible."""
    is_ancestor = git.attempt("merge-base", "--is-ancestor", ours, theirs)[0] == 0
    tip = theirs if is_ancestor else _commit_tree(_merged_tree(ours, theirs), message, ours, theirs)
    return {"head": ours, "commit": Attribution(**attribution).apply(tip)}


def replay(head: str, base: str, merged: str, message: str, attribution: JsonDict) -> JsonDict:
    """Put what `head` adds to `merged` on top of `base`, which has `merged` in other commits.

    If that cannot be done commit by commit, the work becomes one commit with `message`.
    """
    tree = _merged_tree(_with_parents(base, base, merged), head)
    tip = base if tree == tree_of(base) else _replay_each(head, base, merged)
    if tree_of(tip) != tree:
        tip = _commit_tree(tree, message, base)
    return {"head": head, "commit": Attribution(**attribution).apply(tip)}


def _replay_each(head: str, base: str, merged: str) -> str:
    """Replay commits up to the first conflict, such as one that a merge commit had resolved."""
    options = ["--reverse", "--topo-order", "--no-merges", "--min-parents=1"]
    tip = base
    for each in git("rev-list", *options, head, f"^{base}", f"^{merged}").split():
        try:
            tree = _merged_tree(_with_parents(tip, f"{each}^"), each)
        except OperationRefused:
            break
        if tree != tree_of(tip):
            tip = _copy_commit(each, tree, tip)
    return tip


def _copy_commit(original: str, tree: str, parent: str) -> str:
    details = git("log", "-1", "--date=raw", "--format=%an%n%ae%n%ad%n%B", original)
    name, email, date, message = details.split("\n", 3)
    author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
    return _commit_tree(tree, message, parent, **author)


def _with_parents(original: str, *parents: str) -> str:
    """Return a commit with the same files and other parents.

    Before git 2.40, this is the only way to give `merge-tree` a merge base.
    """
    return _commit_tree(tree_of(original), "Stand-in", *parents)


def _merged_tree(ours: str, theirs: str) -> str:
    """Return the tree that merges two commits, or refuse if they conflict."""
    options = ["--write-tree", "-z", "--name-only", "--no-messages"]
    code, output, errors = merging_git.attempt("merge-tree", *options, ours, theirs)
    tree, *conflicts = output.rstrip("\0").split("\0")
    if code:
        reason = f"they conflict in {_list_paths(conflicts)}" if conflicts else errors.strip()
        raise OperationRefused(reason)
    return tree


def _commit_tree(tree: str, message: str, *parents: str, **variables: str) -> str:
    with open("/tmp/message", "w", errors="replace") as file:
        file.write(message.replace("\0", "").strip() + "\n")
    now = f"@{int(time.time())} +0000"
    dated = private_git(**{"GIT_AUTHOR_DATE": now, "GIT_COMMITTER_DATE": now} | variables)
    return dated("commit-tree", "-F", file.name, *(f"-p{parent}" for parent in parents), tree)


def export_pack(connection: BotConnection, revisions: list[str]) -> None:
    """Send a pack of the objects that the revisions select."""
    _send_file(connection, _write_pack(revisions))


def export_lfs(connection: BotConnection, oid: str, length: int) -> None:
    """Send the content that a Git LFS pointer stands for, if it can be found."""
    if path := lfs.find(lfs.LfsPointer(oid, length), GIT_DIR):
        _send_file(connection, path)


def _write_pack(revisions: list[str], *options: str) -> str:
    """Write a pack of the objects that the revisions select, and return its path."""
    command = ["pack-objects", "--quiet", "--revs", *options, f"{GIT_DIR}/out"]
    name = git.raw(*command, stdin=as_lines(revisions)).decode().strip()
    return f"{GIT_DIR}/out-{name}.pack"


def _send_file(connection: BotConnection, path: str) -> None:
    with open(path, "rb") as file:
        while piece := file.read(_PIECE_BYTES):
            connection.send_data(piece)


def commit(old: str, new: str) -> None:
    """Move the clone's HEAD and index from `old` to a commit of the working files."""
    _copy_objects_to_clone(new)
    _clone_git()("read-tree", "--reset", new)
    _move_head(old, new)


def check_out(old: str, new: str) -> None:
    """Move HEAD, the index and the working files. Git changes no file unless it can change all."""
    _copy_objects_to_clone(new)
    _refresh_index()
    try:
        _clone_git()("read-tree", "--no-recurse-submodules", "-mu", old, new)
    except OSError as error:
        raise OperationRefused(str(error).removeprefix("error: ").rstrip(".")) from None
    _move_head(old, new)


def set_ref(ref: str, target: str) -> None:
    """Point a ref of the clone at a commit."""
    _copy_objects_to_clone(target)
    _clone_git()("update-ref", "--no-deref", ref, target)


def _move_head(old: str, new: str) -> None:
    _clone_git()("update-ref", "-m", "forkbot: publish", "HEAD", new, old)
    _refresh_index()


def _refresh_index() -> None:
    with suppress(OSError):
        _clone_git()("update-index", "-q", "--ignore-submodules", "--refresh")


def _copy_objects_to_clone(tip: str) -> None:
    """Give the clone the objects of a commit that only the temporary repository has."""
    head = _clone_git()("rev-parse", "HEAD")
    with open(_write_pack([tip, f"^{head}"], "--local"), "rb") as file:
        _clone_git().raw("unpack-objects", "-q", stdin=file.read())


@cache
def _clone_git() -> Git:
    """Return git in the model's clone, with its filters off but for the sandbox's own for LFS."""

    def filters(*scope: str) -> dict[str, str]:
        rows = Git(WORKSPACE, _CLONE_VARIABLES).records("config", *scope, "--list")
        return dict(row.partition("\n")[::2] for row in rows if row.startswith("filter."))

    settings = dict.fromkeys(filters(), "") | filters("--system")
    env = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return Git(WORKSPACE, _CLONE_VARIABLES | env)


def _still_in_conflict(paths: set[str]) -> OperationRefused:
    listed = _list_paths(sorted(paths))
    return OperationRefused(f"{listed} still has a conflict. Ask the agent to resolve it.")


def _list_paths(paths: list[str]) -> str:
    """Return the first few paths, for use in a sentence."""
    names = (printable(path, "replace")[:100] for path in paths[:_MAX_NAMED])
    return ", ".join(f"`{name}`" for name in names) + " and more" * (len(paths) > _MAX_NAMED)
