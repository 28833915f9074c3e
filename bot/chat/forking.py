"""A fork in chat: a new thread beside the old one, each with a link to the other."""

from functools import partial

from bot.branches.files import missing_note
from bot.branches.fork import fork
from bot.branches.records import Accepted
from bot.branches.speech import title_of
from bot.chat import prompts
from bot.chat.incoming import Clicked
from bot.chat.records import ForkedByReply, Posted
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem
from bot.render.page import Button
from bot.render.phrases import point


async def fork_thread(
    request: Request, number: int, text: str = "", *, by_reply: bool = False
) -> None:
    desk, parent, act = request.desk, request.thread, request.act
    if text.strip():
        desk.require_budget(act)
    branch = await fork(parent.branch, number)
    prompt = await prompts.store(desk, branch, act, text)
    missing = missing_note(branch)

    async def open_thread() -> None:
        source = desk.platform.link(parent.place, _first_post(parent, number))
        what = f"“{branch.title}”" if prompt.entry else "Reply in this thread to go on from there."
        first = desk.outbox.pages(
            f"Fork of {point(number)} by {act.author.name}: {source}\n{what}"
        )[0]
        title = title_of(f"Fork: {branch.title}")
        child = await request.threads.open_beside(act, branch, title, first)
        if missing:
            await desk.outbox.say(child.place, missing)
        prompts.pursue(desk, child, act, prompt, greet=False)
        buttons = []
        if prompt.entry and by_reply:
            forked = ForkedByReply(place=child.place, said=branch.own(Accepted)[prompt.entry])
            buttons = [Button("Continue here instead", f"here:{parent.branch.record(forked)}")]
        note = f"{act.author.name} forked {point(number)}: {desk.platform.link(child.place)}"
        await desk.outbox.say(parent.place, note, *buttons)

    desk.later(act, open_thread)  # under a rate limit it takes minutes, and the parent must go on


async def continue_here(request: Request, click: Clicked, entry: str) -> None:
    """The reply was not meant as a fork: stop that, and give its prompt to this thread."""
    desk, parent = request.desk, request.thread
    forked, origin = parent.branch.own(ForkedByReply).get(entry), f"here:{entry}"
    if forked is None or await desk.services.store.index.locate(Accepted, origin):
        raise Problem("That prompt is already back in this thread.")
    if click.author.id != forked.said.speaker_id:
        raise Problem(f"Only {forked.said.speaker} can bring their prompt back here.")
    if child := await request.threads.find(forked.place):
        child.stop(f"The prompt went back to {desk.platform.link(parent.place)}")
    prompt = parent.branch.accept(forked.said.model_copy(update={"origin": origin}))
    parent.meet(click.author, addressed=True)
    await parent.branch.commit()
    parent.ask(prompt, click)
    [page] = desk.outbox.pages("Continuing here instead of in the fork.")
    desk.later(click, partial(desk.outbox.edit, parent.place, click.post, page))


def _first_post(thread: Thread, number: int) -> str | None:
    runs = [answer.run for answer in thread.branch.all_answers.values() if answer.number == number]
    return next((p.post for p in thread.branch.own(Posted).values() if p.run in runs), None)
