"""A fork in chat: a new thread beside the old one, each with a link to the other."""

from functools import partial
from itertools import takewhile

from bot.branches.branch import Branch
from bot.branches.history.fork import fork
from bot.branches.records import Accepted
from bot.branches.running.speech import title_of
from bot.branches.sandbox.files import missing_note
from bot.chat.incoming import Clicked, Said
from bot.chat.intake.request import Request
from bot.chat.jobs.jobs import Asking, Opening
from bot.chat.prompts import prompts
from bot.chat.records import ForkedByReply, Posted, Retracted
from bot.chat.threads.thread import Thread
from bot.problem import Problem
from bot.render.phrases import point
from bot.render.text.blocks import Link


async def fork_thread(
    request: Request, number: int, text: str = "", *, by_reply: bool = False
) -> None:
    desk, parent, act = request.desk, request.thread, request.act
    if text.strip():
        prompts.require_size(request, text)
        desk.require_budget(act)
    branch = await fork(parent.branch, number)
    prompt = await prompts.gather(desk, branch, act, *prompts.split(branch, text))
    with request.concluding():
        if missing := missing_note(branch):
            desk.tell(branch, act, missing)
        prompts.store(desk, branch, act, prompt)
        address = desk.platform.link(parent.place, _first_post(parent, number))
        source = Link(parent.branch.title, address)
        what = (
            f"“{branch.title}”" if branch.prompted else "Reply in this thread to go on from there."
        )
        opening = Opening(
            title=title_of(f"Fork: {branch.title}"),
            first=(f"Fork of {point(number)} by {act.author.name}: ", source, f"\n{what}"),
            parent_note=f"{act.author.name} forked {point(number)}",
            by_reply=[*branch.own(Accepted).values()][-1] if by_reply and branch.prompted else None,
        )
        request.owe(opening, branch)


async def fork_by_reply(request: Request, reply: Said) -> None:
    answer = request.thread.answer_of(reply.reply_to)
    assert answer, "only a reply to an answer means a fork"
    await fork_thread(request, answer.number, reply.text, by_reply=True)


async def continue_here(request: Request, click: Clicked, entry: str) -> None:
    """The reply was not meant as a fork: stop that, and give its prompt to this thread."""
    desk, parent = request.desk, request.thread
    forked, origin = parent.branch.own(ForkedByReply).get(entry), f"here:{entry}"
    if forked is None or await desk.services.store.index.locate(Accepted, origin):
        raise Problem("That prompt is already back in this thread.")
    if click.author.id != forked.said.speaker_id:
        raise Problem(f"Only {forked.said.speaker} can bring their prompt back here.")
    child = await request.threads.find(forked.place)
    said = _as_it_reads_now(forked.said, parent.branch, child.branch) if child else forked.said
    with request.concluding():
        if child:
            child.stop("The prompt went back to the thread that this one was forked from.")
        for background in _first_background(child.branch) if child else ():
            parent.branch.accept(background)
        copy = dict.fromkeys(("replaces", "corrects", "original"))
        copy |= {"origin": origin, "copy_of": said.origin}
        prompt = parent.branch.accept(said.model_copy(update=copy))
        parent.meet(click.author, addressed=True)
        request.owe(Asking(prompt=prompt))
    [page] = desk.outbox.pages("Continuing here instead of in the fork.")
    desk.later(click, partial(desk.outbox.edit, parent.place, click.post, page))


def _as_it_reads_now(prompt: Accepted, parent: Branch, child: Branch) -> Accepted:
    """Return the latest wording of a fork's first prompt, which its author may have edited."""
    if any(each.origin == prompt.origin for each in parent.own(Retracted).values()):
        raise Problem("That message has been withdrawn. Write your prompt here instead.")
    wordings = [each for each in child.own(Accepted).values() if each.origin == prompt.origin]
    return wordings[-1] if wordings else prompt


def _first_background(branch: Branch) -> list[Accepted]:
    """Return the background that came with a fork's first prompt."""
    return [*takewhile(lambda said: said.background, branch.own(Accepted).values())]


def _first_post(thread: Thread, number: int) -> str | None:
    runs = [answer.run for answer in thread.branch.all_answers.values() if answer.number == number]
    posts = [each for each in thread.branch.own(Posted).values() if each.run in runs]
    gone = {each.post for each in posts if each.outdated}
    return next((each.post for each in posts if each.post not in gone), None)
