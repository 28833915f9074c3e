"""Keeps the machine's other users out of the data folder, and other processes out of a lock."""

import errno
import logging
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bot.disk import try_lock
from bot.problem import Problem

log = logging.getLogger(__name__)

_FOLDERS = (
    "attachments",
    "changes",
    "checkouts",
    "checkpoints",
    "environments",
    "inbox",
    "logins",
    "memory",
    "mirrors",
    "outboxes",
    "temporary",
    "schedules",
    "sessions",
    "setups",
    "terminal",
    "workspaces",
)
_FILES = ("bot-id", "index.db", "index.db-shm", "index.db-wal", "serve.lock")
CONTENTS = frozenset({*_FOLDERS, *_FILES})
"""Every name that forkbot creates at the top of the data folder."""
_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def make_private(data_dir: Path, settings_file: Path) -> None:
    """Close the data folder to other users, and log a warning if it was open.

    If the folder has another use too, only forkbot's own contents are closed. A folder that is
    missing or out of reach is left to the session store, which creates or reports it.
    """
    if not os.path.isdir(data_dir) or not _is_open(data_dir):  # noqa: PTH112 - Path's may raise
        return
    try:
        if not (reason := _reason_to_leave_open(data_dir, settings_file)):
            _close_to_others(data_dir)
            log.warning("Other users had access to %s. Now only its owner has.", data_dir)
            return
    except OSError as error:
        reason = f"its mode cannot be changed ({error.strerror})"
    try:
        if _close_contents(data_dir):
            log.warning(
                "%s stays open to other users, because %s. What forkbot keeps in it is now closed "
                "to them. Better, set `data_dir` to a folder of its own.",
                data_dir,
                reason,
            )
    except OSError as error:
        log.warning(
            "Other users may be able to read the conversations and code in %s (%s). "
            "Set `data_dir` to a folder that forkbot's user owns.",
            data_dir,
            error,
        )


@contextmanager
def exclusive_lock(path: Path, message_if_held: str) -> Iterator[None]:
    """Hold a lock on a file, or raise a `Problem` at once if another process holds it."""
    with path.open("w") as file:
        if not try_lock(file):
            raise Problem(message_if_held)
        yield


def _reason_to_leave_open(folder: Path, settings_file: Path) -> str | None:
    """Return why closing the folder could lock someone out of files that are not forkbot's."""
    folder = folder.resolve()
    if folder == Path(os.path.expanduser("~")).resolve():  # noqa: PTH111 - Path's may raise
        return "it is the home folder"
    if folder == settings_file.parent.resolve():
        return "it is the folder of the settings"
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
        return "it is another user's, or everyone's"
    if foreign := {path.name for path in folder.iterdir()} - CONTENTS - {"lost+found"}:
        return f"it also holds `{min(foreign)}`"
    return None


def _close_contents(folder: Path) -> bool:
    """Close forkbot's own files and folders, and return whether anything had to change.

    Missing ones are created now, so that they are private before their first use.
    """
    existing = {name for name in CONTENTS if (folder / name).exists()}
    for name in _FOLDERS:
        (folder / name).mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):  # SQLite gives its other two files the mode of this one.
        (folder / "index.db").touch(mode=0o600, exist_ok=False)
    (folder / "serve.lock").touch(mode=0o600)
    open_paths = [folder / name for name in existing if _is_open(folder / name)]
    for path in open_paths:
        _close_to_others(path)
    return bool(open_paths) or "sessions" not in existing


def _is_open(path: Path) -> bool:
    return bool(path.stat().st_mode & _GROUP_AND_OTHERS)


def _close_to_others(path: Path) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_GROUP_AND_OTHERS)
    if _is_open(path):
        raise OSError(errno.ENOTSUP, "the file system ignores modes")
