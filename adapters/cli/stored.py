"""`forkbot sessions`, `forkbot reindex` and `forkbot delete`."""

from contextlib import AbstractAsyncContextManager, suppress

from adapters.cli.privacy import keep_private
from adapters.cli.settings.loading import Setup
from adapters.terminal.archive import FOLDER, forget
from adapters.terminal.platform import name_of
from bot.branches.sandbox import idle
from bot.chat.records import Bound
from bot.problem import Problem
from bot.render.phrases import count, inert
from bot.sessions.store import SessionStore, open_store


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
    return True


async def delete(setup: Setup, start_of_id: str) -> bool:
    threads = await _threads_of(setup, start_of_id)
    print(f"Deleted session {await idle.delete(setup.data_dir, start_of_id)}.")
    async with _store(setup):  # opening it drops the session from the index
        for thread in threads:
            forget(setup.data_dir / FOLDER, thread.place)
    return True


async def _threads_of(setup: Setup, start_of_id: str) -> list[Bound]:
    """Those whose posts the data folder holds. A damaged log or a full disk stops no deletion."""
    with suppress(Problem):
        async with _store(setup) as store:
            log = await store.open(store.resolve(start_of_id))
            threads = log.tree.everything.records(Bound).values()
            return [each for each in threads if each.platform == name_of(each.place.channel)]
    return []


def _store(setup: Setup) -> AbstractAsyncContextManager[SessionStore]:
    keep_private(setup.data_dir, setup.file)
    return open_store(setup.data_dir)
