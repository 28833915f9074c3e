"""The button that opens a linked thread on another repository."""

from itertools import count

from bot.branches.branch import Branch
from bot.branches.records import AcceptedMessage, ThreadLinked, ThreadProposed
from bot.chat.access import target_in, usable_repos
from bot.chat.events import ButtonEvent
from bot.chat.job_records import LinkBack, OpenThread, RunPrompt
from bot.chat.jobs import unfinished_jobs
from bot.chat.prompts import require_size, which_repo
from bot.chat.records import ThreadBound
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem
from bot.render.text.blocks import Link


async def press_open_linked(request: Request, click: ButtonEvent, entry: str) -> None:
    """Start a session with a proposed prompt as the clicker's own, unless that has been done."""
    parent = request.require_thread()
    if (proposed := parent.branch.own(ThreadProposed).get(entry)) is None:
        raise Problem("That proposal is not this thread's.")
    if proposed.repo not in usable_repos(request.repos, click):
        raise Problem(which_repo(proposed.repo))
    origin = await _unused_origin(request, parent.branch, entry)
    require_size(request, proposed.prompt)
    request.require_budget()

    branch, person = request.branches.create(), click.author
    said = AcceptedMessage(
        origin=origin, speaker=person.name, speaker_id=person.id, text=proposed.prompt
    )
    with branch.log.together():
        own = parent.branch.target.repo
        branch.record(target_in(click, proposed.repo, others=(own,) if own else ()))
        prompt = branch.accept(said)
        back = LinkBack(session=parent.branch.log.id, branch=parent.branch.name, proposal=entry)
        for spec in (_opening(request, click, parent, branch), back, RunPrompt(prompt=prompt)):
            request.jobs.enqueue(branch, click, spec)
    await branch.commit()  # the next click, or this one after a crash, must find the session


def _opening(request: Request, click: ButtonEvent, parent: Thread, branch: Branch) -> OpenThread:
    source = Link(parent.branch.title, request.platform.link(parent.place, click.post))
    lead = f"{click.author.name} opened this thread on `{branch.target.repo}` from "
    return OpenThread(title=branch.title, first=(lead, source, f"\n“{branch.title}”"))


async def _unused_origin(request: Request, parent: Branch, entry: str) -> str:
    """Return the origin for a proposal's prompt, or raise a `Problem` if it has its thread.

    A try whose thread the platform refused has run nothing, so another may follow.
    """
    tries, branches = count(), request.branches
    is_open = ThreadLinked(proposal=entry) in parent.own(ThreadLinked).values()
    while not is_open:
        origin = f"linked:{parent.log.id}:{entry}:{next(tries)}"
        if (found := await branches.index.locate(AcceptedMessage, origin)) is None:
            return origin
        earlier = await branches.open(*found)
        is_open = bool(earlier.own(ThreadBound) or unfinished_jobs(earlier))
    raise Problem("That linked thread has been opened already.")
