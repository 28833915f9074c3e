"""The commands that read stored sessions: `sessions`, `export` and `reindex`.

All of them work while `forkbot serve` is running.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from adapters.cli.data_dir import make_private
from adapters.cli.settings import Config
from adapters.cli.wiring import open_branches
from bot.branches.branch import Branch
from bot.branches.pruning import size_of_conversation
from bot.chat.export import export_branch, export_session
from bot.problem import Problem
from bot.render.export.formats import ExportFormat
from bot.render.phrases import answer_label, count, dotted, strip_controls
from bot.sessions.index import SessionSummary
from bot.sessions.store import SessionStore, open_store
from bot.workspace.local import LocalWorkspaces


async def list_sessions(config: Config, search: str) -> bool:
    """Print a table of the sessions that have the words in `search`, latest first.

    The totals go to standard error, so that each line of the output but the first is a session.
    """
    async with open_sessions(config) as store:
        summaries = await store.index.summaries(search)
    if not summaries:
        print("No session has those words." if search else f"No sessions in {config.data_dir} yet.")
        return True
    workspaces = LocalWorkspaces(config.data_dir)
    own, sizes = await own_sizes(config, workspaces, summaries), workspaces.sizes()
    print_table(summaries, {"SIZE": own, "SHARED": sizes.added_to_shared(own)})
    sys.stdout.flush()
    print_note(
        f"\nSIZE is what a session has to itself: {describe_bytes(sum(own.values()))} in all.\n"
        "SHARED is what it added to its repository's store, which other sessions may use too.\n"
        f"The repositories take {describe_bytes(await sizes.of_repositories())} in all, with "
        "those stores, their mirrors and their environments."
    )
    return True


async def own_sizes(
    config: Config, workspaces: LocalWorkspaces, summaries: Sequence[SessionSummary]
) -> dict[str, int]:
    """Return the bytes that each session shares with no other."""
    folders = await workspaces.sizes().of_sessions({each.id: each.updated for each in summaries})
    return {
        session: size + size_of_conversation(config.data_dir, session)
        for session, size in folders.items()
    }


def print_table(
    summaries: Sequence[SessionSummary], sizes: Mapping[str, Mapping[str, int]]
) -> None:
    """Print a line for each session. `sizes` has further columns of bytes, by their headings."""
    headings = "".join(f"{heading:>9}" for heading in sizes)
    print(f"{'ID':12}  {'UPDATED':16}  BRANCHES{headings}  TITLE")
    for each in summaries:
        updated, title = f"{each.updated.astimezone():%Y-%m-%d %H:%M}", strip_controls(each.title)
        cells = "".join(f"{describe_bytes(column.get(each.id, 0)):>9}" for column in sizes.values())
        print(f"{each.id:12}  {updated}  {each.branches:8}{cells}  {title}")


def describe_bytes(size: int) -> str:
    """Return a rounded size, such as "12 KB" or "1.5 GB"."""
    for unit, length in (("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20)):
        if size >= length:
            return f"{size / length:.{1 if size < 10 * length else 0}f} {unit}"
    return f"{math.ceil(size / 1024)} KB"


async def export(config: Config, id_prefix: str, form: ExportFormat, branch: str | None) -> bool:
    """Write a session, or one branch of it, to standard output. Notes go to standard error."""
    # An export runs no command, and with `[kubernetes]` the toolchains are not on this machine.
    async with open_branches(config.with_toolchains(()), personal=True) as registry:
        log = await registry.open_log(id_prefix)
        branches = [registry.of(log, name) for name in log.tree.heads]
        if branch is not None:
            exported = await export_branch(_find_branch(branches, branch), form)
        else:
            if form in (ExportFormat.PATCH, ExportFormat.TAU) and len(branches) > 1:
                choices = _list_branches(branches)
                print_note(f"This is for the first branch. --branch picks one:\n{choices}")
            exported = await export_session(branches[0], form)
    _write_stdout(exported.data)
    for note in exported.notes:
        print_note(note)
    return True


async def reindex(config: Config) -> bool:
    """Rebuild the SQLite index from the session logs."""
    async with open_sessions(config) as store:
        print(f"Indexed {count(await store.index.rebuild(), 'session')}.")
        await store.index.scrub()
    return True


def open_sessions(config: Config) -> AbstractAsyncContextManager[SessionStore]:
    make_private(config.data_dir, config.file)
    return open_store(config.data_dir)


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


def print_note(text: str) -> None:
    print(strip_controls(text), file=sys.stderr)
