"""The commands for stored sessions: `sessions`, `export`, `reindex` and `delete`.

All of them work while `forkbot serve` is running.
"""

import sys
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from adapters.cli.data_dir import make_private
from adapters.cli.settings import Config
from adapters.cli.wiring import open_branches
from adapters.terminal.platform import platform_name
from adapters.terminal.store import FOLDER, delete_thread
from bot.branches import cleanup
from bot.branches.branch import Branch
from bot.chat.cursor import note_deleted_session
from bot.chat.export import export_branch, export_session
from bot.chat.records import EventHandled, ThreadBound
from bot.problem import Problem
from bot.render.export.formats import ExportFormat
from bot.render.phrases import answer_label, count, dotted, strip_controls
from bot.sessions.entries import Custom, Record
from bot.sessions.store import SessionStore, open_store
from bot.workspace.local import LocalWorkspaces

R = TypeVar("R", bound=Record)


async def list_sessions(config: Config, search: str) -> bool:
    """Print a table of the sessions that have the words in `search`, latest first."""
    async with _open_store(config) as store:
        summaries = await store.index.summaries(search)
    if not summaries:
        print("No session has those words." if search else f"No sessions in {config.data_dir} yet.")
        return True
    print(f"{'ID':12}  {'UPDATED':16}  BRANCHES  TITLE")
    for summary in summaries:
        updated = f"{summary.updated.astimezone():%Y-%m-%d %H:%M}"
        print(f"{summary.id:12}  {updated}  {summary.branches:8}  {strip_controls(summary.title)}")
    return True


async def export(config: Config, id_prefix: str, form: ExportFormat, branch: str | None) -> bool:
    """Write a session, or one branch of it, to standard output. Notes go to standard error."""
    async with open_branches(config, personal=True) as registry:
        log = await registry.open_log(id_prefix)
        branches = [registry.of(log, name) for name in log.tree.heads]
        if branch is not None:
            exported = await export_branch(_find_branch(branches, branch), form)
        else:
            if form in (ExportFormat.PATCH, ExportFormat.TAU) and len(branches) > 1:
                choices = _list_branches(branches)
                _print_note(f"This is for the first branch. --branch picks one:\n{choices}")
            exported = await export_session(branches[0], form)
    _write_stdout(exported.data)
    for note in exported.notes:
        _print_note(note)
    return True


async def reindex(config: Config) -> bool:
    """Rebuild the SQLite index from the session logs."""
    async with _open_store(config) as store:
        print(f"Indexed {count(await store.index.rebuild(), 'session')}.")
        await store.index.scrub()
    return True


async def delete(config: Config, id_prefix: str) -> bool:
    """Delete a session's files, its text in the index and its threads in `forkbot chat`."""
    all_logs = (config.data_dir / "sessions").glob("*.jsonl")
    logs = [log for log in all_logs if id_prefix and log.name.startswith(id_prefix)]
    terminal_threads = [
        thread
        for thread in _read_records(logs, ThreadBound)
        if thread.platform == platform_name(thread.place.channel)
    ]
    # The messages are noted so that an edit of one starts nothing. The terminal has no edits.
    handled = [] if terminal_threads else _read_records(logs, EventHandled)
    session = await cleanup.delete(LocalWorkspaces(config.data_dir), config.data_dir, id_prefix)
    print(f"Deleted session {session}.")
    note_deleted_session(config.data_dir / "inbox", (each.origin for each in handled))
    try:
        async with _open_store(config) as store:  # Opening it drops the session from the index.
            await store.index.scrub()
    finally:
        for thread in terminal_threads:
            delete_thread(config.data_dir / FOLDER, thread.place)
    return True


def _open_store(config: Config) -> AbstractAsyncContextManager[SessionStore]:
    make_private(config.data_dir, config.file)
    return open_store(config.data_dir)


def _read_records(logs: list[Path], kind: type[R]) -> list[R]:
    """Return the records of one kind in these logs, skipping damaged lines."""
    records = []
    for log in logs:
        with log.open("rb") as lines:
            for line in lines:
                with suppress(ValidationError):
                    if (entry := Custom.model_validate_json(line)).kind == kind.kind:
                        records.append(kind.model_validate(entry.data))
    return records


def _find_branch(branches: list[Branch], prefix: str) -> Branch:
    match [each for each in branches if prefix and each.name.startswith(prefix)]:
        case [only]:
            return only
    choices = _list_branches(branches)
    raise Problem(f"Give --branch one of these ids, or a unique start of it:\n{choices}")


def _list_branches(branches: list[Branch]) -> str:
    def line(branch: Branch) -> str:
        facts = dotted(branch.title, branch.model, f"at {answer_label(branch.latest_number)}")
        return strip_controls(branch.secrets.mask(f"  {branch.name}  {facts}"))

    return "\n".join(map(line, branches))


def _write_stdout(data: bytes) -> None:
    if sys.stdout.isatty():  # A patch holds a file's bytes as they are, control codes too.
        data = strip_controls(data.decode(errors="replace")).encode()
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            output.write(data)
    except OSError as error:
        raise Problem(f"The export could not be written whole: {error.strerror}.") from None


def _print_note(text: str) -> None:
    print(strip_controls(text), file=sys.stderr)
