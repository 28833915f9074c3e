"""`forkbot sessions`, `forkbot reindex` and `forkbot delete`."""

from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from adapters.cli.privacy import keep_private
from adapters.cli.settings.loading import Setup
from adapters.terminal.archive import FOLDER, forget
from adapters.terminal.platform import name_of
from bot.branches.sandbox import idle
from bot.chat.intake.inbox import note_deleted_session
from bot.chat.records import Bound, Obeyed
from bot.render.phrases import count, inert
from bot.sessions.entries import Custom, Record
from bot.sessions.store import SessionStore, open_store

R = TypeVar("R", bound=Record)


async def list_sessions(setup: Setup, search: str) -> bool:
    async with _store(setup) as store:
        summaries = await store.index.summaries(search)
    if not summaries:
        print("No session has those words." if search else f"No sessions in {setup.data_dir} yet.")
        return True
    print(f"{'ID':12}  {'UPDATED':16}  BRANCHES  TITLE")
    for summary in summaries:
        updated = f"{summary.updated.astimezone():%Y-%m-%d %H:%M}"
        print(f"{summary.id:12}  {updated}  {summary.branches:8}  {inert(summary.title)}")
    return True


async def reindex(setup: Setup) -> bool:
    async with _store(setup) as store:
        print(f"Indexed {count(await store.index.rebuild(), 'session')}.")
        await store.index.scrub()
    return True


async def delete(setup: Setup, start_of_id: str) -> bool:
    logs = (setup.data_dir / "sessions").glob("*.jsonl")
    named = [log for log in logs if start_of_id and log.name.startswith(start_of_id)]
    threads = [t for t in _records(named, Bound) if t.platform == name_of(t.place.channel)]
    obeyed = [] if threads else _records(named, Obeyed)  # the terminal has no edits
    print(f"Deleted session {await idle.delete(setup.data_dir, start_of_id)}.")
    note_deleted_session(setup.data_dir / "inbox", (each.origin for each in obeyed))
    try:
        async with _store(setup) as store:  # opening it drops the session from the index
            await store.index.scrub()
    finally:
        for thread in threads:
            forget(setup.data_dir / FOLDER, thread.place)
    return True


def _records(logs: list[Path], kind: type[R]) -> list[R]:
    """Return the records of one kind. Damaged lines are passed over."""
    records = []
    for log in logs:
        with log.open("rb") as lines:
            for line in lines:
                with suppress(ValidationError):
                    if (entry := Custom.model_validate_json(line)).kind == kind.kind:
                        records.append(kind.model_validate(entry.data))
    return records


def _store(setup: Setup) -> AbstractAsyncContextManager[SessionStore]:
    keep_private(setup.data_dir, setup.file)
    return open_store(setup.data_dir)
