"""Reads from the logs what deleting must know: what each session needs, and whether it is in use.

The logs are read rather than the index, which lacks whatever follows a damaged line.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from bot.branches import attachments
from bot.branches.records import Checkpoint, ReposPinned, SessionBase
from bot.disk import try_lock
from bot.problem import Problem
from bot.sessions.entries import Custom
from bot.sessions.log import read_entries
from bot.workspace.api import Needs, SessionNeeds

_DAY_SECONDS = 86400


@dataclass(frozen=True)
class LogFacts:
    """What an intact log says of its session."""

    size: int
    """The file's length before it was read. Any later activity makes it grow."""
    needs: SessionNeeds


def read_logs(data_dir: Path) -> dict[str, LogFacts | None]:
    """Return the facts of every session, or None for one whose log is damaged."""
    logs: dict[str, LogFacts | None] = {}
    for path in data_dir.glob("sessions/*.jsonl"):
        with suppress(FileNotFoundError):  # the session has just been deleted
            logs[path.stem] = _read_log(path)
    return logs


def read_needs(data_dir: Path, logs: dict[str, LogFacts | None] | None = None) -> Needs:
    """Return what each session needs, from `logs` or else from a new reading."""
    needs: dict[str, SessionNeeds | None] = {}
    for session, facts in (read_logs(data_dir) if logs is None else logs).items():
        if facts and facts.needs.urls:
            needs[session] = facts.needs
        # A session that is at work may have fetched a repository that its log has yet to name.
        elif facts is None or is_at_work(data_dir, session) or _has_grown(data_dir, session, facts):
            needs[session] = None
    return needs


def is_older_than(updated: datetime, days: float) -> bool:
    return (datetime.now(UTC) - updated).total_seconds() > days * _DAY_SECONDS


def is_at_work(data_dir: Path, session: str) -> bool:
    """Return whether a process holds the session's log, as it does throughout a run."""
    with suppress(FileNotFoundError), _log_of(data_dir, session).open("rb") as file:
        return not try_lock(file)
    return False


def size_of_conversation(data_dir: Path, session: str) -> int:
    """Return the bytes in a session's log and its attachments."""
    folder = attachments.folder_of(data_dir, session)
    return _size_of([_log_of(data_dir, session), *(folder.iterdir() if folder.is_dir() else ())])


def _read_log(path: Path) -> LogFacts | None:
    size, urls, checkpoints = path.stat().st_size, set[str](), set[str]()
    try:
        for entry, _ in read_entries(path, 0):
            match entry:
                case Custom(kind=SessionBase.kind):
                    urls.add(SessionBase.model_validate(entry.data).url)
                case Custom(kind=ReposPinned.kind):
                    urls.update(each.url for each in ReposPinned.model_validate(entry.data).repos)
                case Custom(kind=Checkpoint.kind, data={"files": str(checkpoint)}):
                    checkpoints.add(checkpoint)
    except FileNotFoundError:
        raise
    except (Problem, OSError, ValueError):
        return None
    return LogFacts(size, SessionNeeds(frozenset(urls), frozenset(checkpoints)))


def _has_grown(data_dir: Path, session: str, facts: LogFacts) -> bool:
    return _size_of([_log_of(data_dir, session)]) > facts.size


def _size_of(files: Iterable[Path]) -> int:
    total = 0
    for file in files:
        with suppress(FileNotFoundError):
            total += file.lstat().st_size
    return total


def _log_of(data_dir: Path, session: str) -> Path:
    return data_dir / "sessions" / f"{session}.jsonl"
