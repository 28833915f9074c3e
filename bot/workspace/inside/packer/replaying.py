"""Merges and replays commits in the scratch repository. The workspace stays as it is."""

from ..differ.repository import Git, git
from ..frames import Header
from ..places import WORKSPACE
from .drafting import commit
from .unready import Unready, named


def merge(ours: str, theirs: str, message: str) -> Header:
    if not git.attempt("merge-base", "--is-ancestor", ours, theirs)[0]:
        return {"head": ours, "commit": theirs}
    return {"head": ours, "commit": commit(_merged_tree(ours, theirs), message, ours, theirs)}


def replay(head: str, base: str, merged: str, message: str) -> Header:
    """Put what `head` adds to `merged` on top of `base`, which has that work in other commits."""
    tree = _merged_tree(_with_parents(base, base, merged), head)
    if tree == _tree(base):
        return {"head": head, "commit": base}
    tip = _one_by_one(head, base, merged)
    return {"head": head, "commit": tip if _tree(tip) == tree else commit(tree, message, base)}


def _one_by_one(head: str, base: str, merged: str) -> str:
    """As far as that goes. A conflict that was resolved in a merge cannot be replayed so."""
    options = ["--reverse", "--topo-order", "--no-merges", "--min-parents=1"]
    tip = base
    for each in git("rev-list", *options, head, f"^{base}", f"^{merged}").split():
        try:
            tree = _merged_tree(_with_parents(tip, f"{each}^"), each)
        except Unready:
            break
        if tree != _tree(tip):
            tip = _copy(each, tree, tip)
    return tip


def _copy(original: str, tree: str, parent: str) -> str:
    details = git("log", "-1", "--date=raw", "--format=%an%n%ae%n%ad%n%B", original)
    name, email, date, message = details.split("\n", 3)
    author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
    return commit(tree, message, parent, **author)


def _with_parents(files: str, *parents: str) -> str:
    """Before git 2.40, this is the only way to give `merge-tree` a merge base."""
    return commit(_tree(files), "Stand-in", *parents)


def _merged_tree(ours: str, theirs: str) -> str:
    in_workspace = Git(WORKSPACE, GIT_INDEX_FILE="/tmp/no-index")  # for its merge attributes
    options = ["--write-tree", "-z", "--name-only", "--no-messages"]
    code, output, errors = in_workspace.attempt("merge-tree", *options, ours, theirs)
    tree, *conflicts = output.rstrip("\0").split("\0")
    if code:
        raise Unready(f"they conflict in {named(conflicts)}" if conflicts else errors.strip())
    return tree


def _tree(of: str) -> str:
    return git("rev-parse", f"{of}^{{tree}}")
