"""`forkbot export`. It only reads the session, so it works beside `serve`."""

import sys

from adapters.cli.settings.loading import Setup
from adapters.cli.wiring import open_services
from bot.branches.branch import Branch
from bot.chat.export.exporting import export_branch, export_session
from bot.problem import Problem
from bot.render.export.formats import Format
from bot.render.phrases import dotted, inert, point


async def export(setup: Setup, start_of_id: str, form: Format, branch: str | None) -> bool:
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
