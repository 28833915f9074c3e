"""Reads and moves the model's own repository, without its own hooks and filters."""

import os
from contextlib import suppress
from functools import cache

from .. import hookless
from ..places import WORKSPACE
from .packs import pack
from .unready import Unready, named

_CLONE = {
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


def finished_head() -> str:
    for name, what in _UNFINISHED.items():
        if os.path.lexists(f"{WORKSPACE}/.git/{name}"):
            raise Unready(f"{what} is unfinished. Ask the agent to finish or abort it.")
    try:
        head = _git("rev-parse", "--verify", "HEAD^{commit}")
    except OSError:
        raise Unready("The clone has no commit checked out. Ask the agent to mend it.") from None
    if unmerged := _git("ls-files", "-z", "--unmerged"):
        paths = sorted({row.partition("\t")[2] for row in unmerged.split("\0") if row})
        raise Unready(f"{named(paths)} still has a conflict. Ask the agent to resolve it.")
    return head


def name(ref: str, commit: str) -> None:
    _hand_over(commit)
    _git("update-ref", "--no-deref", ref, commit)


def take_commit(head: str, commit: str) -> None:
    """The working files are those of the commit already."""
    _hand_over(commit)
    _git("read-tree", "--reset", commit)
    _move_head(head, commit)


def check_out(head: str, commit: str) -> None:
    """Git changes no file unless it can change all."""
    _hand_over(commit)
    _refresh_index()
    try:
        _git("read-tree", "--no-recurse-submodules", "-mu", head, commit)
    except OSError as error:
        raise Unready(str(error).strip().removeprefix("error: ").rstrip(".")) from None
    _move_head(head, commit)


def _move_head(head: str, commit: str) -> None:
    _git("update-ref", "-m", "forkbot: publish", "HEAD", commit, head)
    _refresh_index()


def _refresh_index() -> None:
    with suppress(OSError):
        _git("update-index", "-q", "--ignore-submodules", "--refresh")


def _hand_over(tip: str) -> None:
    """Give the clone the objects that only the scratch repository has."""
    head = _git("rev-parse", "HEAD")
    with open(pack([tip, f"^{head}"], "--local"), "rb") as file:
        _git("unpack-objects", "-q", given=file.read())


def _git(*arguments: str, given: bytes = b"") -> str:
    env = _CLONE | _own_filters()
    return os.fsdecode(hookless.git(WORKSPACE, *arguments, given=given, env=env)).rstrip("\n")


@cache
def _own_filters() -> dict[str, str]:
    """Return the variables that turn off the clone's filters, and keep the sandbox's for LFS."""

    def filters(*scope: str) -> dict[str, str]:
        listed = hookless.git(WORKSPACE, "config", *scope, "-z", "--list", env=_CLONE)
        rows = os.fsdecode(listed).split("\0")
        return dict(row.partition("\n")[::2] for row in rows if row.startswith("filter."))

    settings = dict.fromkeys(filters(), "") | filters("--system")
    env = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env
