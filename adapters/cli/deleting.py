"""The commands that delete sessions: `delete` and `prune`. Both work while `serve` is running."""

import signal
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from adapters.cli.sessions import describe_bytes, open_sessions, own_sizes, print_note, print_table
from adapters.cli.settings import Config
from adapters.terminal.platform import platform_name
from adapters.terminal.store import FOLDER, delete_thread
from bot.branches import cleanup, pruning
from bot.chat.cursor import note_deleted_session
from bot.chat.job_records import JobDone, JobQueued
from bot.chat.records import EventHandled, ThreadBound
from bot.phrases import first_few
from bot.problem import Problem
from bot.render.phrases import count
from bot.sessions.entries import Custom, Record
from bot.sessions.index import SessionSummary
from bot.sessions.store import find_log
from bot.workspace.api import Freed
from bot.workspace.local import LocalWorkspaces

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class _Plan:
    """What `prune` would delete."""

    sessions: list[SessionSummary]
    log_sizes: Mapping[str, int]
    """The length of each log when the plan was made."""
    session_sizes: Mapping[str, int]
    repository_sizes: Mapping[str, int]
    shared: Freed
    notes: list[str]
    """What stays although it might go, and why."""

    @property
    def size(self) -> int:
        return sum(
            [*self.session_sizes.values(), *self.repository_sizes.values(), self.shared.size]
        )


async def delete(config: Config, id_prefix: str) -> bool:
    """Delete a session, and then the shared content that only it used."""
    session = find_log(config.data_dir / "sessions", id_prefix).stem
    workspaces = LocalWorkspaces(config.data_dir, config.secret_files)
    storage = workspaces.storage()
    async with _deleting(config, workspaces) as deleted:
        needs = pruning.read_needs(config.data_dir)
        used = storage.users(needs).get(session, set())
        await _delete_session(config, workspaces, session)
        deleted.append(session)
        print(f"Deleted session {session}.")
        freed = await storage.sweep(
            storage.repositories() if used is None else used,
            {other: need for other, need in needs.items() if other != session},
        )
        return _report_troubles(freed.troubles)


async def prune(config: Config, days: float, *, ask: bool) -> bool:
    """Show the sessions that are older than `days` and all that only they use, then delete them."""
    workspaces = LocalWorkspaces(config.data_dir, config.secret_files)
    plan = await _make_plan(config, workspaces, days)
    _show(plan, days)
    if ask and (plan.sessions or plan.size):
        _report_troubles(plan.shared.troubles)
        if not _confirm("Delete all this for good?"):
            print("Nothing was deleted.")
            return True
    # Even an empty plan is carried out, to clear up after a command that was killed.
    return await _carry_out(config, workspaces, plan)


async def _make_plan(config: Config, workspaces: LocalWorkspaces, days: float) -> _Plan:
    data_dir, storage, sizes = config.data_dir, workspaces.storage(), workspaces.sizes()
    logs = pruning.read_logs(data_dir)  # first, so that all that the index may miss is new activity
    async with open_sessions(config) as store:
        summaries = await store.index.summaries()
        unfinished = await store.index.branches_with(JobQueued, "", unless=JobDone)
    with_jobs = {session for session, _ in unfinished}
    with_sandboxes = storage.sessions_with_sandboxes()

    old, log_sizes, notes = [], {}, []
    for summary in summaries:
        session = summary.id
        if session not in logs or not pruning.is_older_than(summary.updated, days):
            continue
        if (facts := logs[session]) is None:
            notes.append(f"Session {session} stays: its log is damaged, so its age is unknown.")
        elif session in with_sandboxes or pruning.is_at_work(data_dir, session):
            notes.append(f"Session {session} stays: it is in use.")
        elif session in with_jobs:
            notes.append(f"Session {session} stays: it has unfinished work.")
        else:
            old.append(summary)
            log_sizes[session] = facts.size

    needs = pruning.read_needs(data_dir, logs)
    named = [repo.url for repo in config.repos.values()]
    unused, unknown = storage.unused(needs, named, without=log_sizes)
    if unused and unknown:
        notes.append(
            f"The mirrors of {first_few(sorted(unused))} stay, because it is not known which "
            f"repository these sessions use: {first_few(unknown)}."
        )
        unused = set()
    return _Plan(
        sessions=old,
        log_sizes=log_sizes,
        session_sizes=await own_sizes(config, workspaces, old),
        repository_sizes={
            name: await sizes.of_folders(storage.folders_of(name)) for name in sorted(unused)
        },
        shared=await storage.sweep(storage.repositories() - unused, needs, preview=log_sizes),
        notes=notes,
    )


def _show(plan: _Plan, days: float) -> None:
    unused_for = f"unused for more than {days:g} day{'' if days == 1 else 's'}"
    rows = []
    if plan.sessions:
        print_table(plan.sessions, {"SIZE": plan.session_sizes})
        print()
        sessions = f"{count(len(plan.sessions), 'session')}, {unused_for}"
        rows.append((sum(plan.session_sizes.values()), sessions))
    else:
        print(f"There is no session to delete that is {unused_for}.")
    if plan.shared.size:
        rows.append((plan.shared.size, "shared content that nothing else needs"))
    for name, size in plan.repository_sizes.items():
        rows.append((size, f"the repository {name}, which is not in the settings"))
    if rows:
        print(f"This would free {describe_bytes(plan.size)}:")
    for size, what in rows:
        print(f"{describe_bytes(size):>10}  {what}")
    for note in plan.notes:
        print(note)
    sys.stdout.flush()


def _confirm(question: str) -> bool:
    # The event loop's own handler would let the wait for an answer go on after Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except (EOFError, KeyboardInterrupt):
        print()
        raise Problem("Nothing was deleted. To delete without being asked, add --yes.") from None
    finally:
        signal.signal(signal.SIGINT, handler)


async def _carry_out(config: Config, workspaces: LocalWorkspaces, plan: _Plan) -> bool:
    storage, read_needs = workspaces.storage(), partial(pruning.read_needs, config.data_dir)
    size, troubles = 0, []
    async with _deleting(config, workspaces) as deleted:
        for session, log_size in plan.log_sizes.items():
            try:
                await _delete_session(config, workspaces, session, log_size)
                deleted.append(session)
                size += plan.session_sizes[session]
            except Problem as problem:
                troubles.append(str(problem))
        await storage.finish_deleting()
        for name, repository_size in plan.repository_sizes.items():
            try:
                await storage.delete_repository(name, read_needs)
                size += repository_size
            except Problem as problem:
                troubles.append(str(problem))
        shared = await storage.sweep(storage.repositories(), read_needs())
        if size := size + shared.size:
            print(f"Deleted {count(len(deleted), 'session')}, and freed {describe_bytes(size)}.")
        return _report_troubles((*troubles, *shared.troubles))


@asynccontextmanager
async def _deleting(config: Config, workspaces: LocalWorkspaces) -> AsyncIterator[list[str]]:
    """Yield a list for the sessions that the block deletes. They leave the index at its end."""
    deleted: list[str] = []
    say_once = cache(lambda: print_note("Waiting for a backup or another clean-up to end…"))
    try:
        async with workspaces.storage().deleting(on_wait=say_once):
            yield deleted
    except OSError as error:
        raise Problem(f"Could not delete everything ({error}). Try again.") from None
    finally:
        if deleted:
            workspaces.sizes().forget(deleted)
            async with open_sessions(config) as store:  # Opening it drops them from the index.
                await store.index.scrub()


async def _delete_session(
    config: Config, workspaces: LocalWorkspaces, session: str, log_size: int | None = None
) -> None:
    """Delete a session's files and its threads in `forkbot chat`."""
    log = find_log(config.data_dir / "sessions", session)
    terminal_threads = [
        thread
        for thread in _read_records(log, ThreadBound)
        if thread.platform == platform_name(thread.place.channel)
    ]
    # The messages are noted so that an edit of one starts nothing. The terminal has no edits.
    handled = [] if terminal_threads else _read_records(log, EventHandled)
    await cleanup.delete(workspaces, config.data_dir, session, log_size)
    note_deleted_session(config.data_dir / "inbox", (each.origin for each in handled))
    for thread in terminal_threads:
        delete_thread(config.data_dir / FOLDER, thread.place)


def _read_records(log: Path, kind: type[R]) -> list[R]:
    """Return a log's records of one kind, skipping damaged lines."""
    records = []
    with log.open("rb") as lines:
        for line in lines:
            with suppress(ValidationError):
                if (entry := Custom.model_validate_json(line)).kind == kind.kind:
                    records.append(kind.model_validate(entry.data))
    return records


def _report_troubles(troubles: tuple[str, ...]) -> bool:
    """Print each trouble, and return whether there was none."""
    for trouble in troubles:
        print_note(trouble)
    return not troubles
