"""Commands and buttons that push."""

from collections.abc import Sequence
from functools import partial

from bot.branches.records import Accepted
from bot.chat.agenda import Ask
from bot.chat.hearing import accepted
from bot.chat.incoming import Act, Clicked
from bot.chat.publishing import Publication, is_as_at, require_unpushed
from bot.chat.records import Fixable, Unfollowed
from bot.chat.request import Request
from bot.problem import Problem
from bot.render.page import Button

_FIX_RULES = "Do not commit or push: that is done for you once you have answered."


async def pull_request(request: Request) -> None:
    title = request.desk.services.secrets.mask(" ".join(request.text.split()))
    publication = _publication(request, title or None)
    publication.start(publication.publish)


async def from_answer(request: Request, answer: str) -> None:
    publication = _publication(request)
    if not is_as_at(request.thread.branch, answer):
        raise Problem(
            "The files have changed since that answer. `!pr` takes them as they are now. "
            "For that answer's, fork it first."
        )
    publication.start(publication.publish)


async def confirm(request: Request, entry: str) -> None:
    publication = _publication(request)
    require_unpushed(request.thread.branch, entry)
    publication.start(partial(publication.confirm, entry))


async def fix(request: Request, click: Clicked, entry: str) -> None:
    """Hands a failed check or a review to the agent, and pushes what it makes of that."""
    desk, thread, branch = request.desk, request.thread, request.thread.branch
    request.require_maintainer("have a fix pushed")
    fixable, origin = branch.own(Fixable).get(entry), f"fix:{entry}"
    if fixable is None or await desk.services.store.index.locate(Accepted, origin):
        raise Problem("I have been given that already. Write here to go on, then `!pr`.")
    if Unfollowed(pull=fixable.pull) in branch.own(Unfollowed).values():
        raise Problem("That pull request is over.")
    desk.require_budget(click)
    for key in fixable.quotes:
        if key not in branch.pending:  # it went with an earlier prompt, which may be undone
            branch.accept(branch.own(Accepted)[key])
    said = accepted(desk, click, f"{fixable.task} {_FIX_RULES}")
    prompt = branch.accept(said.model_copy(update={"origin": origin}))
    thread.meet(click.author, addressed=True)
    await branch.commit()
    when = "once this run has ended" if thread.in_mid_run else "now"
    request.reply(f"{click.author.name} asked me to fix that and push. I start {when}.")
    thread.agenda.add(prompt, Ask(click, queued=True, then=partial(_push_fix, request)))


async def _push_fix(request: Request, had_a_say: Sequence[Act]) -> None:
    desk, thread = request.desk, request.thread
    if all(desk.access.trusts(act.author) for act in had_a_say):
        publication = Publication(desk, thread, request.act)
        await publication.carry_out(publication.publish)
    else:
        text = "Someone who may not push had a say in that run, so I have not pushed it."
        button = Button("Pull request", f"pr:{next(reversed(thread.branch.answers))}")
        desk.later(request.act, partial(desk.outbox.say, thread.place, text, button))


def _publication(request: Request, title: str | None = None) -> Publication:
    thread = request.thread
    request.require_maintainer("push")
    if thread.in_mid_run:
        raise Problem("This thread is in mid-run. Wait for its answer, or `!stop` it, then push.")
    return Publication(request.desk, thread, request.act, title)
