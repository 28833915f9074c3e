"""Commands that move about the tree of answers."""

from bot.branches.branch import Branch
from bot.branches.history import adopt as adoption
from bot.branches.history import undo as travel
from bot.branches.history.points import number_before
from bot.branches.models.metered import costs
from bot.branches.records import Changed, RunStarted
from bot.branches.sandbox.files import missing_note
from bot.chat.commands.forking import fork_thread
from bot.chat.commands.numbers import leading_number, only_number
from bot.chat.intake.request import Request
from bot.chat.jobs.jobs import Showing
from bot.chat.records import Bound
from bot.chat.threads.thread import Thread
from bot.problem import Problem
from bot.render.phrases import count, naming, point
from bot.render.replies.outline import Twig, tree_blocks
from bot.render.text.blocks import Link, Text


async def fork(request: Request) -> None:
    number, text = leading_number(request)
    last = request.thread.branch.latest_number
    await fork_thread(request, last if number is None else number, text)


async def undo(request: Request) -> None:
    branch, number = request.thread.branch, only_number(request, "!undo")
    if number is not None and not request.text:  # in reply to the answer that should go
        number = number_before(branch, number)
    await go_back(request, number)


async def go_back(request: Request, number: int | None) -> None:
    branch = request.thread.branch
    _claim(request, request.thread, "undo")

    def announce() -> None:
        request.reply(
            f"{request.act.author.name} took the conversation and the files back to "
            f"{point(branch.latest_number)}. `!redo` reverses that, until the next run. "
            f"{missing_note(branch) or ''}"
        )

    await travel.undo(branch, number, announce)


async def redo(request: Request) -> None:
    branch, name = request.thread.branch, request.act.author.name
    _claim(request, request.thread, "redo")

    def announce() -> None:
        where = point(branch.latest_number)
        request.reply(f"{name} brought the conversation and the files back to {where}.")

    await travel.redo(branch, announce)


async def adopt(request: Request) -> None:
    thread = request.thread
    parent = request.threads.of(adoption.parent_of(thread.branch))
    assert parent, "a fork is made in its parent's thread"
    if thread.in_mid_run:
        raise Problem("This fork is in mid-run. Wait for its answer, or `!stop` it, then adopt.")
    await adopt_into(request, parent, thread.branch, thread.branch.latest_number)


async def adopt_into(request: Request, parent: Thread, branch: Branch, number: int) -> None:
    _claim(request, parent, "adopt")
    link, bound = request.desk.platform.link, branch.own_entries.latest(Bound)
    source = (
        Link(branch.title, link(bound.place))
        if bound
        else f"“{branch.title}” from `{branch.model}`"
    )

    def announce(adopted: adoption.Adoption) -> None:
        notes: list[Text] = [(f"{request.act.author.name} adopted ", source)]
        if conflicts := adopted.conflicts:
            heading = count(len(conflicts), "conflict")
            notes.append(f"{heading}: {naming(conflicts)}. Ask me to resolve that, or `!undo`.")
        if copies := adopted.copies:
            notes.append(f"The side that could not stay in place is in {naming(copies)}.")
        request.owe(Showing(answer=adopted.answer, notes=tuple(notes)), parent.branch)
        if parent is not request.here:
            request.reply(("Adopted into ", Link(parent.branch.title, link(parent.place))))

    await adoption.adopt(branch, number, announce)


async def tree(request: Request) -> None:
    thread = request.thread
    branches = map(thread.branch.relative, thread.branch.log.tree.heads)
    twigs = [_twig(request, each) for each in branches if _has_begun(each)]
    blocks = tree_blocks(twigs, here=thread.branch.name)
    request.show(request.desk.outbox.pages_of(blocks))


def _claim(request: Request, thread: Thread, action: str) -> None:
    """Make sure that this person may change a thread's files now."""
    request.require_owner(thread, f"{action} there")
    if thread.in_mid_run:
        which = "This thread" if thread is request.here else "The parent thread"
        raise Problem(f"{which} is in mid-run. Wait for its answer, or `!stop` it, then {action}.")
    if thread.pushes:
        raise Problem(f"A push is under way. Wait for it, or `!stop` it, then {action}.")
    thread.stage.watcher = request.act


def _has_begun(branch: Branch) -> bool:
    """A fork whose thread could not be opened has not."""
    return bool(branch.own(Bound)) or bool(branch.own(RunStarted))


def _twig(request: Request, branch: Branch) -> Twig:
    forked, bound = branch.forked, branch.own_entries.latest(Bound)
    changed = branch.path.latest(Changed)
    inherited = forked and branch.relative(forked.parent).model == branch.model
    return Twig(
        name=branch.name,
        parent=forked.parent if forked else None,
        forked_at=forked.number if forked else 0,
        title=branch.title,
        model=None if inherited else branch.model,
        at=branch.latest_number,
        size=changed.total if changed else None,
        costs=costs(branch),
        link=request.desk.platform.link(bound.place) if bound else None,
    )
