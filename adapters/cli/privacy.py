"""Keeps the machine's other users out of the data folder."""

import errno
import logging
import os
import stat
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_FOLDERS = (
    "attachments",
    "changes",
    "checkpoints",
    "environments",
    "inbox",
    "mirrors",
    "outboxes",
    "sessions",
    "terminal",
    "workspaces",
)
_FILES = ("index.db", "index.db-shm", "index.db-wal", "serve.lock")
CONTENTS = frozenset({*_FOLDERS, *_FILES})
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def keep_private(data_dir: Path, settings_file: Path) -> None:
    """A folder that is missing or out of reach is left to the store, which makes or reports it."""
    if not os.path.isdir(data_dir) or not _is_open(data_dir):  # noqa: PTH112 - Path's may raise
        return
    try:
        if not (obstacle := _other_use(data_dir, settings_file)):
            _close(data_dir)
            log.warning("Other users had access to %s. Now only its owner has.", data_dir)
            return
    except OSError as error:
        obstacle = f"its mode cannot be changed ({error.strerror})"
    try:
        if _close_contents(data_dir):
            log.warning(
                "%s stays open to other users, because %s. What forkbot keeps in it is now closed "
                "to them. Better, set `data_dir` to a folder of its own.",
                data_dir,
                obstacle,
            )
    except OSError as error:
        log.warning(
            "Other users may be able to read the conversations and code in %s (%s). "
            "Set `data_dir` to a folder that forkbot's user owns.",
            data_dir,
            error,
        )


def _other_use(folder: Path, settings_file: Path) -> str | None:
    """Why closing the folder could lock someone out of what is not forkbot's."""
    folder = folder.resolve()
    if folder == Path(os.path.expanduser("~")).resolve():  # noqa: PTH111 - Path's raises for none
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
    """Returns whether anything had to change. What is missing is made now, before its first use."""
    before = {name for name in CONTENTS if (folder / name).exists()}
    for name in _FOLDERS:
        (folder / name).mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):  # SQLite gives its other two files the mode of this one
        (folder / "index.db").touch(mode=0o600, exist_ok=False)
    (folder / "serve.lock").touch(mode=0o600)
    loose = [folder / name for name in before if _is_open(folder / name)]
    for path in loose:
        _close(path)
    return bool(loose) or "sessions" not in before


def _is_open(path: Path) -> bool:
    return bool(path.stat().st_mode & _OTHERS)


def _close(path: Path) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_OTHERS)
    if _is_open(path):
        raise OSError(errno.ENOTSUP, "the file system ignores modes")
