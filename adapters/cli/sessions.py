"""`forkbot sessions`, `forkbot reindex` and `forkbot delete`.

`forkbot export`. It only reads the session, so it works beside `serve`.
"""

import sys
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from adapters.cli.settings import Config
from adapters.cli.wiring import keep_private, open_services
from adapters.terminal.platform import name_of
from adapters.terminal.store import FOLDER, forget
from bot.branches import cleanup as idle
from bot.branches.branch import Branch
from bot.chat.cursor import note_deleted_session
from bot.chat.export import export_branch, export_session
from bot.chat.records import EventHandled, ThreadBound
from bot.problem import Problem
from bot.render.export.formats import Format
from bot.render.phrases import count, dotted, inert, point
from bot.sessions.entries import Custom, Record
from bot.sessions.store import SessionStore, open_store

R = TypeVar("R", bound=Record)


async def list_sessions(setup: Config, search: str) -> bool:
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


async def reindex(setup: Config) -> bool:
    async with _store(setup) as store:
        print(f"Indexed {count(await store.index.rebuild(), 'session')}.")
        await store.index.scrub()
    return True


async def delete(setup: Config, start_of_id: str) -> bool:
    logs = (setup.data_dir / "sessions").glob("*.jsonl")
    named = [log for log in logs if start_of_id and log.name.startswith(start_of_id)]
    threads = [t for t in _records(named, ThreadBound) if t.platform == name_of(t.place.channel)]
    obeyed = [] if threads else _records(named, EventHandled)  # the terminal has no edits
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


def _store(setup: Config) -> AbstractAsyncContextManager[SessionStore]:
    keep_private(setup.data_dir, setup.file)
    return open_store(setup.data_dir)


async def export(setup: Config, start_of_id: str, form: Format, branch: str | None) -> bool:
    async with open_services(setup, personal=True) as services:
        log = await services.store.open(services.store.resolve(start_of_id))
        branches = [Branch.of(services, log, name) for name in log.tree.heads]
        if branch is not None:
            made = await export_branch(_pick(branches, branch), form)
        else:
            if form in (Format.PATCH, Format.TAU) and len(branches) > 1:
                _tell(f"This is for the first branch. --branch picks one:\n{_listing(branches)}")
            made = await export_session(branches[0], form)
    _put_out(made.data)
    for note in made.notes:
        _tell(note)
    return True


def _put_out(data: bytes) -> None:
    if sys.stdout.isatty():  # a patch has a file's bytes as they are, control codes too
        data = inert(data.decode(errors="replace")).encode()
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            output.write(data)
    except OSError as error:
        raise Problem(f"The export could not be written whole: {error.strerror}.") from None


def _pick(branches: list[Branch], start: str) -> Branch:
    match [each for each in branches if start and each.name.startswith(start)]:
        case [only]:
            return only
    raise Problem(f"Give --branch one of these ids, or a unique start of it:\n{_listing(branches)}")


def _listing(branches: list[Branch]) -> str:
    def line(branch: Branch) -> str:
        facts = dotted(branch.title, branch.model, f"at {point(branch.latest_number)}")
        return inert(branch.secrets.mask(f"  {branch.name}  {facts}"))

    return "\n".join(map(line, branches))


def _tell(text: str) -> None:
    print(inert(text), file=sys.stderr)
